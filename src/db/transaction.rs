//! Several statements as one caller, for work that must look before it commits.

use super::connection::{Fault, Step};
use super::pipeline::{Identity, Lease, Pipeline, lost, outcome_unknown};
use super::{Failure, pool};
use crate::error::{Code, Result};
use crate::plan::Statement;
use crate::value::wire::Row;

/// Dropping it closes its connection, which rolls it back.
pub(crate) struct Transaction<'a> {
    pipeline: &'a Pipeline,
    lease: Lease,
}

impl Pipeline {
    /// The transaction has taken the caller's identity by the time that anybody holds it.
    pub async fn begin(&self, identity: &Identity, role: &str) -> Result<Transaction<'_>> {
        let mut transaction = Transaction { pipeline: self, lease: self.lease().await? };
        let claim = self.claim(transaction.lease.connection(), identity, true);
        let steps =
            [Step::bare("BEGIN"), Step { text: &claim, parameters: &identity.values_as(role) }];
        match transaction.exchange(&steps, &mut drop).await {
            Ok(_) => Ok(transaction),
            Err(Fault::Raised(raised)) => Err(Code::of(&raised.state).because(raised.message)),
            Err(Fault::Lost { cause, .. }) => Err(lost(&cause)),
        }
    }
}

impl Transaction<'_> {
    /// Returns how many rows the statement touched.
    pub async fn run(
        &mut self,
        statement: &Statement,
        on_row: &mut (impl FnMut(Row) + Send),
    ) -> Result<u64, Failure> {
        let parameters: Vec<_> = statement.parameters().iter().map(String::as_str).collect();
        let mut steps = vec![Step { text: statement.text(), parameters: &parameters }];
        steps.extend(statement.check.as_deref().map(Step::bare));
        self.exchange(&steps, on_row).await.map_err(|fault| match fault {
            Fault::Raised(raised) => Failure::Refused(raised),
            Fault::Lost { cause, .. } => lost(&cause).into(),
        })
    }

    pub async fn commit(mut self) -> Result<(), Failure> {
        match self.exchange(&[Step::bare("COMMIT")], &mut drop).await {
            Ok(_) => Ok(()),
            Err(Fault::Raised(raised)) => Err(Failure::Refused(raised)),
            Err(Fault::Lost { cause, .. }) => Err(outcome_unknown(&cause).into()),
        }
    }

    /// Keeps the connection, if it still answers.
    pub async fn roll_back(mut self) {
        if self.lease.connection().is_idle {
            self.exchange(&[Step::bare("ROLLBACK")], &mut drop).await.ok();
        }
    }

    async fn exchange(
        &mut self,
        steps: &[Step<'_>],
        on_row: &mut (impl FnMut(Row) + Send),
    ) -> Result<u64, Fault> {
        let exchange = self.lease.connection().exchange(steps, 0, on_row);
        let silence =
            Fault::Lost { cause: "the server did not answer".to_owned(), may_have_committed: true };
        let outcome =
            tokio::time::timeout(self.pipeline.patience(), exchange).await.unwrap_or(Err(silence));
        if matches!(outcome, Err(Fault::Lost { .. })) {
            pool::discard_idle(&self.pipeline.pool);
        }
        outcome
    }
}
