//! Which policy decided a case that failed.

use anyhow::Result;
use serde_json::Value;

use super::action::{Action, Observation, Seen, id_of, parsed};
use super::mutation::Mutation;
use super::stage::Stage;
use super::suite::Case;
use crate::engine::{Attempt, Image, Session, Written};
use crate::error::Code;
use crate::model::policy::Operation;
use crate::plan::{Key, Table};

/// Of the rows that a list should or should not have had.
const ROWS_EXPLAINED: usize = 5;

impl Stage<'_> {
    pub async fn diagnose(&self, case: &Case, observation: &Observation) -> Result<Vec<String>> {
        let (session, action) = (&self.sessions[case.user.as_str()], &case.action);
        let ids: Vec<Value> = match (&case.expected, &observation.seen, &observation.error) {
            (.., Some(error)) if !matches!(error.code, Code::WriteDenied | Code::NotFound) => {
                return Ok(vec![error.message.clone()]);
            }
            (Seen::Ids(expected), Seen::Ids(seen), _) => {
                expected.symmetric_difference(seen).map(|id| id.as_str().into()).collect()
            }
            (_, Seen::Count(_), _) => {
                let own = self.fixtures.iter().filter(|row| row.collection == action.collection);
                own.filter_map(|row| row.id.clone()).collect()
            }
            _ => {
                let written = Box::pin(self.image_after(session, action)).await?;
                let reason =
                    self.reason(session, action, action.id.as_ref(), written.as_ref()).await;
                return Ok(reason
                    .into_iter()
                    .chain(observation.error.clone().map(|error| error.message))
                    .collect());
            }
        };
        let mut reasons = Vec::new();
        for id in ids.iter().take(ROWS_EXPLAINED) {
            let reason = self.reason(session, action, Some(id), None).await;
            reasons.extend(reason.map(|reason| format!("row {}: {reason}", Key(id))));
        }
        Ok(reasons)
    }

    async fn reason(
        &self,
        session: &Session,
        action: &Action,
        id: Option<&Value>,
        written: Option<&Image>,
    ) -> Option<String> {
        let attempt = Attempt {
            collection: &action.collection,
            id: id.unwrap_or(&Value::Null),
            operation: action.operation,
        };
        let stored = match id {
            Some(_) => match self.scratch.engine.image(&self.catalog, attempt).await.ok()? {
                None => return Some("There is no such row.".to_owned()),
                stored => stored,
            },
            None => None,
        };
        let judged = session.judge(attempt, stored.as_ref().or(written)?, written, &[]).await;
        judged.ok().map(|explanation| explanation.reason)
    }

    /// The row that a write would leave, with its defaults and its triggers' work. Postgres does
    /// not show a row that it refuses, so the write is rehearsed with the table open.
    async fn image_after(&self, session: &Session, action: &Action) -> Result<Option<Image>> {
        if !matches!(action.operation, Operation::Insert | Operation::Update) {
            return Ok(None);
        }
        let Action { collection, data, .. } = action;
        let writing = Box::pin(async {
            let (rehearsal, catalog) = (session.rehearsal(), session.catalog().await.ok()?);
            let written = match &action.id {
                Some(id) => rehearsal.update(collection, id, data).await,
                None => rehearsal.create(collection, data).await,
            };
            let image = async {
                let Written::Row(row) = written.ok()? else { return None };
                let id = id_of(&parsed(&row).ok()?, &rehearsal.key_names(collection).await.ok()?);
                rehearsal
                    .own_image(Table::unnarrowed(&catalog, collection).ok()?, &id.into())
                    .await
                    .ok()?
            };
            let image = image.await;
            rehearsal.end_rehearsal().await.ok();
            image
        });
        self.under(&Mutation::opening(self, collection).await?, writing).await
    }
}
