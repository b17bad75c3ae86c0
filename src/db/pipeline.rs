//! The only way to a user's rows: the caller's identity and then one statement, as one
//! transaction in one round trip, on a pooled connection.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, Object, Pool, RecycleError, RecycleResult};
use postgres_protocol::escape::escape_literal;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::connection::{Connection, Fault, Step};
use super::failure::CREDENTIAL_CHANGED;
use super::login::Login;
use super::replica::Replica;
use super::{Failure, PoolOptions, Source, pool};
use crate::caller::{Caller, Proviso};
use crate::error::{Code, Error, Result};
use crate::plan::Statement;
use crate::value::wire::Row;

/// How long past the statement timeout to wait for a server that may be gone.
const SILENCE_GRACE: Duration = Duration::from_secs(5);

/// The statement that makes a transaction a caller's. It lasts only for that transaction.
#[derive(Clone)]
pub(crate) struct Identity {
    /// Each takes the values, then the role.
    for_writes: String,
    for_reads: String,
    values: Vec<String>,
}

impl Identity {
    pub fn of(caller: &Caller) -> Self {
        let (mut calls, mut values) = (Vec::new(), Vec::new());
        if let Some(Proviso { sql, parameters, expected }) = caller.proviso.as_deref() {
            values.extend(parameters.iter().chain([expected]).cloned());
            calls.push(format!(
                "CASE WHEN ({sql})::text = ${} THEN '' ELSE pg_catalog.current_setting('{CREDENTIAL_CHANGED}') END",
                values.len()
            ));
        }
        for (name, value) in caller.settings() {
            values.push(value);
            calls.push(set_config(&name, &format!("${}", values.len()), true));
        }
        calls.push(set_config("role", &format!("${}", values.len() + 1), true));
        // One number comes back, in place of every value.
        let select =
            |calls: &[String]| format!("SELECT pg_catalog.num_nulls({})", calls.join(", "));
        let for_writes = select(&calls);
        calls.push(set_config("transaction_read_only", "'on'", true));
        let for_reads = select(&calls);
        Self { for_writes, for_reads, values }
    }

    pub(super) fn for_writes(&self) -> &str {
        &self.for_writes
    }

    pub(super) fn values_as<'a>(&'a self, role: &'a str) -> Vec<&'a str> {
        self.values.iter().map(String::as_str).chain([role]).collect()
    }
}

/// The connections on which callers' statements run.
pub(crate) struct Pipeline {
    pub(super) pool: Pool<Connector>,
    replica: Option<Box<Replica>>,
    /// Goes up when the schema has changed, which outdates every prepared statement.
    schema_epoch: AtomicU64,
    /// The leases, and the cancellations that follow some of them.
    activity: TaskTracker,
}

impl Pipeline {
    pub fn new(source: Source, options: PoolOptions) -> Self {
        Self::tracked(source, options, TaskTracker::new())
    }

    /// One that is settled together with this one.
    pub fn sibling(&self, source: Source, options: PoolOptions) -> Self {
        Self::tracked(source, options, self.activity.clone())
    }

    fn tracked(source: Source, options: PoolOptions, activity: TaskTracker) -> Self {
        let PoolOptions { statement_timeout, .. } = options;
        let replica = source
            .replica()
            .map(|own| Box::new(Replica::new(Self::tracked(own, options, activity.clone()))));
        let local_settings = settings(statement_timeout, true);
        let pool = pool::build(Connector { source, statement_timeout, local_settings }, options);
        Self { pool, replica, schema_epoch: AtomicU64::new(0), activity }
    }

    pub fn forget_statements(&self) {
        self.schema_epoch.fetch_add(1, Ordering::Relaxed);
        self.replica.iter().for_each(|replica| replica.pipeline.forget_statements());
    }

    /// Waits until no statement is running, be it of a call that was cancelled.
    pub async fn settle(&self) {
        self.activity.close();
        self.activity.wait().await;
    }

    /// Runs a statement as a caller, and returns how many rows it touched. Dropping the future
    /// cancels the statement.
    pub async fn run(
        &self,
        identity: &Identity,
        role: &str,
        statement: &Statement,
        on_row: &mut (impl FnMut(Row) + Send),
    ) -> Result<u64, Failure> {
        if let Some(replica) = self.replica.as_ref().filter(|_| !statement.writes())
            && let Some(rows) = Box::pin(replica.read(self, identity, role, statement)).await?
        {
            let count = rows.len() as u64;
            rows.into_iter().for_each(on_row);
            return Ok(count);
        }
        self.run_here(identity, role, statement, on_row).await
    }

    pub(super) async fn run_here(
        &self,
        identity: &Identity,
        role: &str,
        statement: &Statement,
        on_row: &mut (impl FnMut(Row) + Send),
    ) -> Result<u64, Failure> {
        let mut may_retry = true;
        loop {
            let mut lease = self.lease().await?;
            let mut on_row = |row| {
                may_retry = false;
                on_row(row);
            };
            let exchange =
                self.exchange(lease.connection(), None, identity, role, statement, &mut on_row);
            let (cause, may_have_committed) =
                match tokio::time::timeout(self.patience(), exchange).await {
                    Ok(Ok(count)) => return Ok(count),
                    Ok(Err(fault @ Fault::Raised(_)))
                        if may_retry && statement.writes() && fault.outdates_connections() =>
                    {
                        (fault.into_cause(), false)
                    }
                    Ok(Err(Fault::Raised(raised))) => return Err(raised.into()),
                    Ok(Err(Fault::Lost { cause, may_have_committed })) => {
                        lease.discard();
                        (cause, may_have_committed)
                    }
                    Err(_) => {
                        may_retry = false;
                        ("the server did not answer".to_owned(), true)
                    }
                };

            pool::discard_idle(&self.pool);
            if statement.writes() && may_have_committed {
                return Err(outcome_unknown(&cause).into());
            }
            if !std::mem::take(&mut may_retry) {
                return Err(lost(&cause).into());
            }
        }
    }

    pub(super) async fn lease(&self) -> Result<Lease> {
        let mut connection = pool::take(&self.pool).await?;
        connection.follow_schema(self.schema_epoch.load(Ordering::Relaxed));
        Ok(Lease { connection: Some(connection), activity: self.activity.token() })
    }

    pub(super) fn patience(&self) -> Duration {
        self.pool.manager().statement_timeout + SILENCE_GRACE
    }

    /// The statement that takes the identity on this connection.
    pub(super) fn claim<'i>(
        &self,
        connection: &Connection,
        identity: &'i Identity,
        writes: bool,
    ) -> Cow<'i, str> {
        let claim = if writes { &identity.for_writes } else { &identity.for_reads };
        if connection.is_pooled() {
            format!("{claim}, {}", self.pool.manager().local_settings).into()
        } else {
            claim.into()
        }
    }

    /// `condition` comes first, and stops the rest by failing.
    pub(super) async fn exchange(
        &self,
        connection: &mut Connection,
        condition: Option<Step<'_>>,
        identity: &Identity,
        role: &str,
        statement: &Statement,
        on_row: &mut (impl FnMut(Row) + Send),
    ) -> Result<u64, Fault> {
        let (claim, values) =
            (self.claim(connection, identity, statement.writes()), identity.values_as(role));
        let parameters: Vec<_> = statement.parameters().iter().map(String::as_str).collect();
        let main = 1 + usize::from(condition.is_some());
        let own = [
            Step { text: &claim, parameters: &values },
            Step { text: statement.text(), parameters: &parameters },
        ];
        let steps: Vec<_> = condition
            .into_iter()
            .chain(own)
            .chain(statement.check.as_deref().map(Step::bare))
            .collect();
        connection.exchange(&steps, main, on_row).await
    }
}

pub(super) fn lost(cause: &str) -> Error {
    Code::DatabaseUnavailable
        .because(format!("The database connection was lost ({cause}). Nothing changed; try again."))
}

pub(super) fn outcome_unknown(cause: &str) -> Error {
    Code::WriteOutcomeUnknown.because(format!(
        "The connection was lost during the write ({cause}), so it may or may not have been stored. \
         It was not repeated: read the row before trying again."
    ))
}

/// A connection in use. Unless its work is finished when the lease ends, it is stopped and closed instead
/// of reused, so work that was cut short can never reach the next caller.
pub(super) struct Lease {
    connection: Option<Object<Connector>>,
    activity: TaskTrackerToken,
}

impl Lease {
    pub fn connection(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("a lease holds its connection until it ends")
    }

    /// After one connection is lost, the idle ones have probably gone with it.
    pub fn discard_others(&self) {
        self.connection.iter().filter_map(Object::pool).for_each(|pool| pool::discard_idle(&pool));
    }

    fn discard(mut self) {
        self.connection.take().map(Object::take);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let is_unfinished = |connection: &mut Object<_>| !Connection::is_reusable(connection);
        if let Some(busy) = self.connection.take_if(is_unfinished).map(Object::take)
            && !busy.is_idle
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            self.activity.task_tracker().spawn_on(busy.cancel_and_close(), &runtime);
        }
    }
}

pub(super) struct Connector {
    source: Source,
    statement_timeout: Duration,
    /// What every transaction repeats behind a pooler.
    local_settings: String,
}

impl Connector {
    async fn connect(&self) -> Result<Connection> {
        let failed = |cause: &str| {
            Code::DatabaseUnavailable.because(format!("A new connection failed: {cause}."))
        };
        let login = Login::open(self.source.address().await?).await?;
        let mut connection =
            Connection::take_over(login).await.map_err(|cause| failed(&cause.to_string()))?;
        if !connection.is_pooled() {
            let text = format!("SELECT {}", settings(self.statement_timeout, false));
            let outcome = connection.exchange(&[Step::bare(&text)], 0, &mut drop).await;
            outcome.map_err(|fault| failed(&fault.into_cause()))?;
        }
        Ok(connection)
    }
}

impl Manager for Connector {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        // Boxed, or the handshake's large state would be part of every call's future.
        Box::pin(self.connect()).await
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        if connection.is_alive() { Ok(()) } else { Err(RecycleError::message("closed")) }
    }
}

fn set_config(name: &str, value: &str, is_local: bool) -> String {
    format!("pg_catalog.set_config({}, {value}, {is_local})", escape_literal(name))
}

/// Set once for the session or, behind a pooler, in every transaction. The time zone and the
/// search path stay as they are, since the app's policies and defaults depend on them.
fn settings(statement_timeout: Duration, is_local: bool) -> String {
    [
        ("statement_timeout", statement_timeout.as_millis().to_string().as_str()),
        ("row_security", "on"),
        // Text forms that read back as the same value.
        ("DateStyle", "ISO"),
        ("IntervalStyle", "postgres"),
        ("extra_float_digits", "1"),
        ("array_nulls", "on"),
        // Policies inflate cost estimates, and compiling then takes longer than the query.
        ("jit", "off"),
    ]
    .map(|(name, value)| set_config(name, &escape_literal(value), is_local))
    .join(", ")
}
