//! A session whose calls are real, and are all undone at its end.

use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use super::Session;
use crate::catalog::Catalog;
use crate::db::{Failure, Transaction};
use crate::error::{Code, Result};

/// The one transaction that all the calls share, from the first that writes.
#[derive(Default)]
pub(super) struct Rehearsal(Mutex<Option<Transaction>>);

impl Session {
    pub(crate) fn rehearsal(&self) -> Self {
        Self { rehearsal: Some(Box::default()), ..self.engine.session(self.caller.clone()) }
    }

    /// Undoes the calls. It fails if a deferred constraint would have kept them from being committed.
    pub(crate) async fn end_rehearsal(self) -> Result<()> {
        let Some(transaction) = self.rehearsal.and_then(|rehearsal| rehearsal.0.into_inner())
        else {
            return Ok(());
        };
        transaction.check_and_roll_back().await.map_err(|failure| match failure {
            Failure::Refused(raised) => Code::of(&raised.state).because(raised.message),
            Failure::Other(error) => error,
        })
    }

    /// The transaction that a statement must run in, if there is one.
    pub(super) async fn rehearsing(
        &self,
        catalog: &Catalog,
        writes: bool,
    ) -> Result<Option<MappedMutexGuard<'_, Transaction>>> {
        let Some(rehearsal) = &self.rehearsal else { return Ok(None) };
        let mut slot = rehearsal.0.lock().await;
        if slot.is_none() && writes {
            *slot = Some(self.begin(catalog).await?);
        }
        Ok(MutexGuard::try_map(slot, Option::as_mut).ok())
    }
}
