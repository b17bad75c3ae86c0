//! Creating, updating and deleting one row. A write that touched nothing is an error.

use serde_json::{Map, Value};

use super::{Session, row};
use crate::catalog::{Catalog, Collection};
use crate::error::{Code, Error, Result, listed};
use crate::plan::write::{self, Returning, Write};
use crate::plan::{Key, Shape, cascade};
use crate::value::wire::Row;

/// A write that was committed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Written {
    /// The stored row, as JSON.
    Row(String),
    /// The row is stored but cannot be shown, for this reason.
    Unshown(String),
}

impl Session {
    /// Inserts a row.
    pub async fn create(&self, collection: &str, data: &Map<String, Value>) -> Result<Written> {
        self.with_catalog(|catalog| async move {
            let mut write = write::create(&catalog, collection, data, Returning::Row)?;
            let mut ran = self.run_write(&catalog, &write).await;
            // Postgres gives the same error whether the insert policy or the select policy objects.
            if ran.as_ref().is_err_and(|error| error.code == Code::WriteDenied) {
                write = write::create(&catalog, collection, data, Returning::Nothing)?;
                ran = self.run_write(&catalog, &write).await;
            }
            match ran? {
                (0, _) => Err(taken_by_trigger(collection)),
                (_, row) => Ok(shown(&write.shape, row.as_ref())),
            }
        })
        .await
    }

    /// Changes the fields named in `data`, and no others.
    pub async fn update(
        &self,
        collection: &str,
        id: &Value,
        data: &Map<String, Value>,
    ) -> Result<Written> {
        self.with_catalog(|catalog| async move {
            let write = write::update(&catalog, collection, id, data)?;
            match self.run_write(&catalog, &write).await? {
                (0, _) => {
                    Err(Box::pin(self.why_not_updated(&catalog, write.collection, id, data))
                        .await?)
                }
                (_, row) => Ok(shown(&write.shape, row.as_ref())),
            }
        })
        .await
    }

    /// Deletes a row.
    pub async fn delete(&self, collection: &str, id: &Value) -> Result<()> {
        self.with_catalog(|catalog| async move {
            let (write, nothing) = (write::delete(&catalog, collection, id)?, Map::new());
            let look = || Box::pin(self.obstacle(&catalog, write.collection, id, &nothing));
            // A trigger may hide the row instead of deleting it, so whether it was there has to
            // be known beforehand.
            let is_intercepted = write.collection.intercepts_deletes;
            if is_intercepted && let Some(missing) = look().await? {
                return Err(missing);
            }
            match self.run_write(&catalog, &write).await {
                Ok((0, _)) => {}
                Err(error) if error.code == Code::DeleteCascades => {
                    return Err(Box::pin(self.naming_dependents(error, &catalog, write.collection, id)).await);
                }
                result => return result.map(drop),
            }
            match look().await? {
                Some(_) if is_intercepted => Ok(()),
                Some(missing) => Err(missing),
                None if is_intercepted => Err(Code::NothingWritten.because(format!(
                    "Document {} is still in {collection:?}. Either a policy refused the delete, or a \
                     trigger did something else in its place. Read the row to see.",
                    Key(id)
                ))),
                None => Err(self.denied("delete", collection, id)),
            }
        })
        .await
    }

    async fn run_write(&self, catalog: &Catalog, write: &Write<'_>) -> Result<(u64, Option<Row>)> {
        self.run_for_row(catalog, write.collection, &write.statement).await
    }

    async fn why_not_updated(
        &self,
        catalog: &Catalog,
        collection: &Collection,
        id: &Value,
        data: &Map<String, Value>,
    ) -> Result<Error> {
        if let Some(obstacle) = self.obstacle(catalog, collection, id, data).await? {
            return Ok(obstacle);
        }
        let lock = write::lock(catalog, &collection.name, id)?;
        Ok(match self.run_for_row(catalog, collection, &lock).await? {
            (0, _) => self.denied("update", &collection.name, id),
            _ => taken_by_trigger(&collection.name),
        })
    }

    /// Policies make an update or a delete match nothing instead of failing. Reading the row as
    /// the same caller tells a refusal from a row that, for this caller, does not exist.
    async fn obstacle(
        &self,
        catalog: &Catalog,
        collection: &Collection,
        id: &Value,
        data: &Map<String, Value>,
    ) -> Result<Option<Error>> {
        let probe = write::probe(catalog, &collection.name, id, data)?;
        let (_, Some(row)) = self.run_for_row(catalog, collection, &probe.statement).await? else {
            return Ok(Some(self.not_found(collection, id)));
        };
        Ok(row
            .cells()
            .zip(probe.refusals)
            .find(|(holds, _)| !holds.is_true())
            .map(|(_, refusal)| refusal))
    }

    async fn naming_dependents(
        &self,
        mut error: Error,
        catalog: &Catalog,
        collection: &Collection,
        id: &Value,
    ) -> Error {
        let Ok((statement, relations)) = cascade::visible_dependents(catalog, &collection.name, id)
        else {
            return error;
        };
        if let Ok((_, Some(row))) = self.run_for_row(catalog, collection, &statement).await {
            let seen = row.cells().zip(relations).filter(|(is_seen, _)| is_seen.is_true());
            let names: Vec<_> = seen.map(|(_, relation)| relation.name.as_str()).collect();
            if !names.is_empty() {
                error.message = format!("{} See its relations: {}.", error.message, listed(&names));
            }
        }
        error
    }

    fn denied(&self, verb: &str, collection: &str, id: &Value) -> Error {
        Code::WriteDenied.because(format!(
            "Row-level security lets {:?} read document {} of {collection:?}, but not {verb} it. Nothing changed.",
            self.caller.uid(),
            Key(id)
        ))
    }
}

fn taken_by_trigger(collection: &str) -> Error {
    Code::NothingWritten.because(format!(
        "A trigger or a rule on {collection:?} skipped this write, or did something else in its place."
    ))
}

/// The write is committed by now, so nothing here may turn it into a failure.
fn shown(shape: &Shape<'_>, row: Option<&Row>) -> Written {
    match row.filter(|_| !shape.fields.is_empty()).map(|row| row::to_json(shape, row)) {
        Some(Ok(json)) => Written::Row(json),
        Some(Err(error)) => Written::Unshown(error.message),
        None => Written::Unshown("This caller may write the row, but not read it.".to_owned()),
    }
}
