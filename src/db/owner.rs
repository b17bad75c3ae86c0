//! A transaction as the login itself, for reading and preparing the schema. It bypasses
//! row-level security, so nothing that a caller sent is ever run on it.

use futures_util::future::BoxFuture;
use postgres_types::{Json, ToSql, Type};
use serde::de::DeserializeOwned;
use tokio_postgres::{Client, IsolationLevel};

use super::failure::refusal;
use super::pipeline::Text;
use super::{Database, describe};
use crate::error::{Code, Error, Result};

pub(crate) struct Owner<'a>(&'a Client);

impl Database {
    /// Runs `work` on one read-only snapshot.
    pub async fn inspect<T>(
        &self,
        work: impl for<'a> Fn(&'a Owner<'a>) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let had_connections = self.pool.status().size > 0;
        match self.as_owner(IsolationLevel::RepeatableRead, &work).await {
            Err(error) if error.code == Code::DatabaseUnavailable && had_connections => {
                self.discard_idle();
                self.as_owner(IsolationLevel::RepeatableRead, &work).await
            }
            result => result,
        }
    }

    /// Runs `work`, and commits all of it or none.
    pub async fn alter<T>(
        &self,
        work: impl for<'a> Fn(&'a Owner<'a>) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        self.as_owner(IsolationLevel::ReadCommitted, &work).await
    }

    async fn as_owner<T>(
        &self,
        isolation: IsolationLevel,
        work: &impl for<'a> Fn(&'a Owner<'a>) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let mut lease = self.lease().await?;
        let client: &mut Client = &mut lease.connection().client;
        let transaction = client
            .build_transaction()
            .isolation_level(isolation)
            .start()
            .await
            .map_err(|e| to_error(&e))?;
        let owner = Owner(transaction.client());
        // With no other schema in reach, no user's function can stand in for a built-in one.
        owner.execute("SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL jit = off").await?;
        let result = work(&owner).await;
        let ended =
            if result.is_ok() { transaction.commit().await } else { transaction.rollback().await };
        ended.map_err(|e| to_error(&e))?;
        lease.release();
        result
    }
}

impl Owner<'_> {
    /// Runs a query that answers with one JSON value.
    pub async fn json<T: DeserializeOwned>(&self, sql: &str, parameters: &[&str]) -> Result<T> {
        let texts: Vec<_> = parameters.iter().map(|text| Text(text)).collect();
        let typed: Vec<_> =
            texts.iter().map(|text| (text as &(dyn ToSql + Sync), Type::UNKNOWN)).collect();
        let row = self.0.query_typed_one(sql, &typed).await.map_err(|e| to_error(&e))?;
        row.try_get::<_, Json<T>>(0).map(|json| json.0).map_err(|e| to_error(&e))
    }

    pub async fn execute(&self, script: &str) -> Result<()> {
        self.0.batch_execute(script).await.map_err(|e| to_error(&e))
    }
}

fn to_error(error: &tokio_postgres::Error) -> Error {
    match refusal(error) {
        Some(raised) => Code::Postgres(raised.code().code().to_owned()).because(raised.message()),
        None => Code::DatabaseUnavailable
            .because(format!("The database connection failed: {}.", describe(error))),
    }
}
