//! Creating, updating and deleting one row. A write that touched nothing is an error.

use serde_json::{Map, Value};

use super::{Session, row};
use crate::catalog::Catalog;
use crate::error::{Code, Error, Result};
use crate::plan::write::{self, Returning, Write};
use crate::plan::{Key, Shape};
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
                (0, _) => Err(Code::NothingWritten.because(format!(
                    "A trigger or a rule on {collection:?} took the row, so none was stored there."
                ))),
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
                    Err(Box::pin(self.why_untouched(&catalog, collection, id, data, "update"))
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
            match self.run_write(&catalog, &write::delete(&catalog, collection, id)?).await? {
                (0, _) => Err(Box::pin(self.why_untouched(
                    &catalog,
                    collection,
                    id,
                    &Map::new(),
                    "delete",
                ))
                .await?),
                _ => Ok(()),
            }
        })
        .await
    }

    async fn run_write(&self, catalog: &Catalog, write: &Write<'_>) -> Result<(u64, Option<Row>)> {
        self.run_for_row(catalog, write.collection, &write.statement).await
    }

    /// Policies make an update or a delete match nothing instead of failing. Reading the row as
    /// the same caller tells a refusal from a row that, for this caller, does not exist.
    async fn why_untouched(
        &self,
        catalog: &Catalog,
        name: &str,
        id: &Value,
        data: &Map<String, Value>,
        verb: &str,
    ) -> Result<Error> {
        let (probe, collection) =
            (write::probe(catalog, name, id, data)?, catalog.collection(name)?);
        let (_, Some(row)) = self.run_for_row(catalog, collection, &probe.statement).await? else {
            return Ok(self.not_found(collection, id));
        };
        let unmet = row.cells().zip(probe.refusals).find(|(holds, _)| !holds.is_true());
        Ok(unmet.map_or_else(|| {
            Code::WriteDenied.because(format!(
                "Row-level security lets {:?} read document {} of {name:?}, but not {verb} it. Nothing changed.",
                self.caller.uid(),
                Key(id)
            ))
        }, |(_, refusal)| refusal))
    }
}

/// The write is committed by now, so nothing here may turn it into a failure.
fn shown(shape: &Shape<'_>, row: Option<&Row>) -> Written {
    match row.filter(|_| !shape.fields.is_empty()).map(|row| row::to_json(shape, row)) {
        Some(Ok(json)) => Written::Row(json),
        Some(Err(error)) => Written::Unshown(error.message),
        None => Written::Unshown("This caller may write the row, but not read it.".to_owned()),
    }
}
