//! Sessions whose calls share one transaction: to be committed together, or only rehearsed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use super::{Session, refusal};
use crate::caller::Caller;
use crate::catalog::Catalog;
use crate::db::{Failure, Identity, Isolation, Transaction};
use crate::error::{Error, Result};
use crate::plan::Statement;
use crate::value::wire::Row;

/// What Postgres answers after an earlier statement of the transaction has failed.
const ALREADY_FAILED: &str = "25P02";
const COLLISIONS: [&str; 2] = ["40001", "40P01"];

pub(super) struct Joint {
    /// It begins with the first write, if it has not yet.
    transaction: Mutex<Option<Open>>,
    /// Whether the transaction goes on after a statement fails, which costs a savepoint for each.
    pub is_careful: bool,
    /// Why it must not be committed, even if code has caught that error.
    doom: OnceLock<Error>,
    /// Work that outlasts it makes its calls one by one.
    has_ended: AtomicBool,
}

struct Open {
    transaction: Transaction,
    /// Whose identity is in force. A callback can act as the service in between.
    claimed: Arc<Identity>,
}

impl Joint {
    pub async fn run(
        &self,
        session: &Session,
        catalog: &Catalog,
        statement: &Statement,
        on_row: &mut (impl FnMut(Row) + Send),
    ) -> Result<u64, Failure> {
        match self.transaction(session, catalog, statement.writes()).await? {
            Some(mut transaction) if self.is_careful => {
                transaction.attempt(statement, on_row).await
            }
            Some(mut transaction) => transaction.run(statement, on_row).await,
            None => {
                session
                    .engine
                    .0
                    .pipeline
                    .run(&session.identity(catalog), &catalog.role, statement, on_row)
                    .await
            }
        }
    }

    /// The transaction that a statement must run in, if there is one.
    pub async fn transaction(
        &self,
        session: &Session,
        catalog: &Catalog,
        writes: bool,
    ) -> Result<Option<MappedMutexGuard<'_, Transaction>>> {
        let mut slot = self.transaction.lock().await;
        if slot.is_none() && writes && !self.has_ended.load(Ordering::Relaxed) {
            *slot = Some(session.open(session.begin(catalog, Isolation::Usual).await?));
        }
        if let Some(open) =
            slot.as_mut().filter(|open| !Arc::ptr_eq(&open.claimed, &session.identity))
        {
            // The credential was read when the transaction began, and this role could not read it.
            let mut caller = Caller::clone(&session.caller);
            caller.proviso = None;
            open.transaction
                .reclaim(&session.engine.session(caller).identity(catalog), &catalog.role)
                .await?;
            open.claimed = Arc::clone(&session.identity);
        }
        Ok(MutexGuard::try_map(slot, |slot| Some(&mut slot.as_mut()?.transaction)).ok())
    }
}

impl Session {
    /// Runs `work` on a session whose writes are all committed, or none. It may run more than once.
    pub(crate) async fn atomically<T, F>(
        &self,
        isolation: Isolation,
        work: impl Fn(Self) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.jointly(isolation, false, work).await
    }

    /// The same. If it is careful from the start, a statement that fails is no reason to run it again.
    pub(super) async fn jointly<T, F>(
        &self,
        isolation: Isolation,
        mut is_careful: bool,
        work: impl Fn(Self) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        const RETRIES: usize = 3;
        if self.joint.as_ref().is_some_and(|joint| !joint.has_ended.load(Ordering::Relaxed)) {
            return work(self.clone()).await;
        }
        let mut retries = 0;
        loop {
            let catalog = self.current_catalog().await?;
            let transaction = self.begin(&catalog, isolation).await?;
            let session = self.joined(Some(transaction), is_careful);
            let mut outcome = work(session.clone()).await;
            if let Some(joint) = session.joint.as_ref().filter(|_| outcome.is_ok()) {
                // Deferred triggers must run as the caller, whoever made the last statement.
                outcome = joint.transaction(&session, &catalog, false).await.and(outcome);
                outcome = joint.doom.get().cloned().map_or(outcome, Err);
            }
            match session.take_transaction().await {
                Some(transaction) if outcome.is_ok() => {
                    outcome = transaction
                        .commit()
                        .await
                        .map_err(|failure| refusal::of_commit(failure, &catalog))
                        .and(outcome);
                }
                Some(transaction) => transaction.roll_back().await,
                None => {}
            }
            match &outcome {
                Err(error) if error.code.is_postgres(ALREADY_FAILED) && !is_careful => {
                    is_careful = true;
                }
                Err(error)
                    if COLLISIONS.iter().any(|state| error.code.is_postgres(state))
                        && retries < RETRIES =>
                {
                    retries += 1;
                }
                _ => return outcome,
            }
        }
    }

    /// For a write that has been made, and has then been refused.
    pub(super) fn doom(&self, error: &Error) {
        if let Some(joint) = &self.joint {
            joint.doom.get_or_init(|| error.clone());
        }
    }

    /// A session whose calls are real, and are all undone at its end.
    pub(crate) fn rehearsal(&self) -> Self {
        self.joined(None, true)
    }

    /// Undoes the calls. It fails if a deferred constraint would have kept them from being committed.
    pub(crate) async fn end_rehearsal(self) -> Result<()> {
        let Some(transaction) = self.take_transaction().await else { return Ok(()) };
        Ok(transaction.check_and_roll_back().await?)
    }

    fn joined(&self, transaction: Option<Transaction>, is_careful: bool) -> Self {
        Self {
            joint: Some(Arc::new(Joint {
                transaction: Mutex::new(transaction.map(|transaction| self.open(transaction))),
                doom: OnceLock::new(),
                has_ended: AtomicBool::new(false),
                is_careful,
            })),
            ..self.clone()
        }
    }

    async fn take_transaction(&self) -> Option<Transaction> {
        let joint = self.joint.as_ref()?;
        let mut slot = joint.transaction.lock().await;
        joint.has_ended.store(true, Ordering::Relaxed);
        Some(slot.take()?.transaction)
    }

    fn open(&self, transaction: Transaction) -> Open {
        Open { transaction, claimed: Arc::clone(&self.identity) }
    }
}
