//! Why a caller may or may not do something to a row: each policy's verdict on it, from Postgres.
//! Nothing is written.

use serde_json::Value;

use super::explanation::{Explanation, Judgement, Outcome, Stage, Verdict};
use super::{Engine, Session};
use crate::caller::Caller;
use crate::catalog::Catalog;
use crate::error::{Code, Result};
use crate::introspect::policies::{self, Dependency, Version};
use crate::model::policy::Operation;
use crate::plan::{Key, Table, verdict};
use crate::value::wire::Unexpected;

/// A row, whoever may see it. It is sent back to Postgres, and never shown.
#[derive(serde::Deserialize)]
pub(crate) struct Image(String, bool);

/// What is to be explained.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub collection: &'a str,
    pub id: &'a Value,
    pub operation: Operation,
}

impl Engine {
    /// The database's login reads the row, so this is only for whoever holds that.
    pub(crate) async fn explain_as_login(
        &self,
        subject: Caller,
        attempt: Attempt<'_>,
    ) -> Result<Explanation> {
        let catalog = self.session(Caller::service()).catalog().await?;
        let image = self
            .image(&catalog, attempt)
            .await?
            .ok_or_else(|| Key(attempt.id).not_found(attempt.collection))?;
        self.session(subject).judge(attempt, &image, None, &[]).await
    }

    pub(crate) async fn image(
        &self,
        catalog: &Catalog,
        attempt: Attempt<'_>,
    ) -> Result<Option<Image>> {
        let (sql, parameters) = verdict::image_for_login(
            Table::even_if_closed(catalog, attempt.collection)?,
            attempt.id,
        )?;
        let reading = self.control().inspect(|owner| {
            let (sql, parameters) = (sql.clone(), parameters.clone());
            Box::pin(async move {
                // If policies bind the login too, that is an error, and not a missing row.
                owner.execute("SET TRANSACTION READ ONLY; SET LOCAL row_security = off").await?;
                owner.json(&sql, &parameters.iter().map(String::as_str).collect::<Vec<_>>()).await
            })
        });
        reading.await
    }
}

impl Session {
    /// Explains for `subject`, or for this caller. It tells nothing of any row or field that this
    /// caller cannot read: a verdict that may depend on one is withheld.
    pub(crate) async fn explain_access(
        &self,
        subject: Option<Caller>,
        attempt: Attempt<'_>,
    ) -> Result<Explanation> {
        let catalog = self.catalog().await?;
        let table = Table::unnarrowed(&catalog, attempt.collection)?;
        let finding = self.with_catalog(|catalog| async move {
            self.own_image(Table::root(&catalog, attempt.collection)?, attempt.id).await
        });
        let image = finding.await?.ok_or_else(|| self.not_found(table.collection, attempt.id))?;
        let oid = table.collection.oid;
        let mut depends = self
            .engine
            .control()
            .inspect(|owner| Box::pin(policies::dependencies(owner, oid)))
            .await?;
        depends.retain(|dependency| !is_in_sight(&catalog, dependency, subject.is_none()));
        let withheld: Vec<_> = depends.into_iter().map(|dependency| dependency.policy).collect();
        let is_own = subject.is_none();
        let mut explanation = self
            .engine
            .session(subject.unwrap_or_else(|| self.caller().clone()))
            .judge(attempt, &image, None, &withheld)
            .await?;
        explanation.keep_only_verdicts();
        if is_own && explanation.outcome == Outcome::Unknown {
            explanation.conclude(true);
        }
        Ok(explanation)
    }

    pub(crate) async fn own_image(&self, table: Table<'_>, id: &Value) -> Result<Option<Image>> {
        let (_, row) =
            self.run_for_row(table.catalog, table.collection, &verdict::image(table, id)?).await?;
        let read = |row: crate::value::wire::Row| {
            let text = String::from_utf8_lossy(row.cell_from_end(1)?.bytes.ok_or(Unexpected)?)
                .into_owned();
            Ok(Image(text, row.cell_from_end(0)?.is_true()))
        };
        row.map(read).transpose()
    }

    /// With no `written`, the new row is the stored one with its stamps renewed.
    pub(crate) async fn judge(
        &self,
        attempt: Attempt<'_>,
        stored: &Image,
        written: Option<&Image>,
        withheld: &[String],
    ) -> Result<Explanation> {
        let (catalog, operation) = (self.catalog().await?, attempt.operation);
        let mut explanation = Explanation::of(attempt, &self.caller);
        let table = match Table::unnarrowed(&catalog, attempt.collection) {
            Err(closed) if matches!(closed.code, Code::Forbidden | Code::NotSetUp) => {
                return Ok(explanation.denied(closed.message));
            }
            opened => opened?,
        };
        if table.collection.is_view {
            return Err(Code::BadRequest.because(format!(
                "{:?} is a view, which has no policies. Explain a row of its table.",
                attempt.collection
            )));
        }
        let (oid, role) = (table.collection.oid, &catalog.role);
        let reading = self.engine.control().inspect(|owner| {
            let role = role.clone();
            Box::pin(async move { policies::of_tables(owner, &[oid], &role).await })
        });
        let found = reading.await?.remove(&oid).unwrap_or_default();

        let stages = stages(operation, table.collection.rules.soft_delete.is_some());
        if let Some((lacking, _)) =
            stages.iter().find(|(command, _)| !found.granted.contains(command))
        {
            return Ok(explanation
                .denied(format!("The role {role} is not granted {lacking} on this table.")));
        }
        if stored.1 && operation != Operation::Insert {
            return Ok(explanation.in_trash());
        }
        for &(command, row) in stages.iter().filter(|_| found.is_enforced) {
            let (image, after) = match (row, written) {
                (Version::Stored, _) => (stored, None),
                (Version::New, Some(written)) => (written, None),
                (Version::New, None) => (stored, Some(operation)),
            };
            let mut judgements = Vec::new();
            for (policy, condition) in found.on(command, row) {
                let verdict = match () {
                    () if !policy.binds => Verdict::ForOtherRoles,
                    () if withheld.contains(&policy.name) => Verdict::Withheld,
                    () => {
                        self.verdict(table, &verdict::judge(table, &image.0, after, condition)?)
                            .await?
                    }
                };
                judgements.push(Judgement {
                    name: policy.name.clone(),
                    is_restrictive: policy.is_restrictive,
                    verdict,
                    condition: Some(condition.to_owned()),
                });
            }
            explanation.stages.push(Stage { command, row, policies: judgements });
        }
        explanation.conclude(false);
        Ok(explanation)
    }

    async fn verdict(
        &self,
        table: Table<'_>,
        statement: &crate::plan::Statement,
    ) -> Result<Verdict> {
        match self.run_for_row(table.catalog, table.collection, statement).await {
            Ok((_, Some(row))) if row.cell_from_end(0)?.is_true() => Ok(Verdict::Passes),
            Ok(_) => Ok(Verdict::Fails),
            Err(error)
                if matches!(
                    error.code,
                    Code::DatabaseUnavailable | Code::DbPoolExhausted | Code::SchemaDrift
                ) =>
            {
                Err(error)
            }
            Err(_) => Ok(Verdict::Raises),
        }
    }
}

/// The policies that Postgres asks for an operation by id, in its order.
fn stages(operation: Operation, keeps_deleted: bool) -> Vec<(Operation, Version)> {
    use Operation::{Delete, Insert, Select, Update};
    use Version::{New, Stored};

    match operation {
        Insert => vec![(Insert, New)],
        Update => vec![(Select, Stored), (Update, Stored), (Update, New), (Select, New)],
        Delete if keeps_deleted => {
            vec![(Select, Stored), (Delete, Stored), (Update, Stored), (Update, New), (Select, New)]
        }
        Delete => vec![(Select, Stored), (Delete, Stored)],
        Select | Operation::All => vec![(Select, Stored)],
    }
}

fn is_in_sight(catalog: &Catalog, dependency: &Dependency, is_own: bool) -> bool {
    // A caller's own policies read only what those let it read.
    let is_own = is_own && !dependency.is_elevated;
    let Some(collection) = catalog.of_table(dependency.table) else { return false };
    let is_readable = |column: &String| collection.readable_column(column).is_some();
    dependency.column.as_ref().is_none_or(is_readable)
        && (is_own || !dependency.is_read || collection.is_read_whole)
}
