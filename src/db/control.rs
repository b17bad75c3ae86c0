//! Work as the login itself: on the schema, and on whole databases. It bypasses row-level security,
//! so it has connections of its own, and no caller's query is ever run on them.

use bytes::BytesMut;
use deadpool::managed::{Manager, Metrics, Pool, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use futures_util::future::BoxFuture;
use postgres_types::{Format, IsNull, Json, ToSql, Type, to_sql_checked};
use serde::de::DeserializeOwned;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::{Client, IsolationLevel};

use super::login::Login;
use super::{PoolOptions, Source, describe, pool};
use crate::error::{Code, Error, Result};

const POOL_SIZE: usize = 2;

pub(crate) struct Control(Pool<Connector>);

/// The login's hold on the database: in a transaction, unless it comes from a [`Loose`] connection.
pub(crate) struct Owner<'a>(&'a Client);

/// A connection outside any transaction, for statements such as `CREATE DATABASE`.
pub(crate) struct Loose(ClientWrapper);

impl Loose {
    pub fn owner(&self) -> Owner<'_> {
        Owner(&self.0)
    }
}

impl Control {
    pub fn new(source: Source) -> Self {
        Self(pool::build(
            Connector(source),
            PoolOptions { size: POOL_SIZE, ..PoolOptions::default() },
        ))
    }

    pub fn source(&self) -> &Source {
        &self.0.manager().0
    }

    /// It is a new one, which no other process can have just ended.
    pub async fn connection(&self) -> Result<Loose> {
        Ok(Loose(self.0.manager().create().await?))
    }

    /// Runs `work` on one snapshot.
    pub async fn inspect<T>(
        &self,
        work: impl for<'a> Fn(&'a Owner<'a>) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let had_connections = self.0.status().size > 0;
        match self.transact(IsolationLevel::RepeatableRead, &work).await {
            Err(error) if error.code == Code::DatabaseUnavailable && had_connections => {
                pool::discard_idle(&self.0);
                self.transact(IsolationLevel::RepeatableRead, &work).await
            }
            result => result,
        }
    }

    /// Runs `work`, and commits all of it or none.
    pub async fn alter<T>(
        &self,
        work: impl for<'a> Fn(&'a Owner<'a>) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        self.transact(IsolationLevel::ReadCommitted, &work).await
    }

    async fn transact<T>(
        &self,
        isolation: IsolationLevel,
        work: &impl for<'a> Fn(&'a Owner<'a>) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let mut pooled = pool::take(&self.0).await?;
        let client: &mut Client = &mut pooled;
        // Dropping it, on an error or a cancellation, rolls it back.
        let transaction = client.build_transaction().isolation_level(isolation).start().await?;
        let owner = Owner(transaction.client());
        // With no other schema in reach, no user's function can stand in for a built-in one.
        owner.execute("SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL jit = off; SET LOCAL lock_timeout = '10s'").await?;
        let result = work(&owner).await?;
        transaction.commit().await?;
        Ok(result)
    }
}

impl Owner<'_> {
    /// Runs a query that answers with one JSON value. It stays unnamed, for the sake of poolers.
    pub async fn json<T: DeserializeOwned>(&self, sql: &str, parameters: &[&str]) -> Result<T> {
        let texts: Vec<_> = parameters.iter().map(|text| Text(text)).collect();
        let typed: Vec<_> =
            texts.iter().map(|text| (text as &(dyn ToSql + Sync), Type::UNKNOWN)).collect();
        Ok(self.0.query_typed_one(sql, &typed).await?.try_get::<_, Json<T>>(0)?.0)
    }

    /// The result of `reading`, unless somebody's lock would keep it waiting.
    pub async fn unless_locked<T>(
        &self,
        reading: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        self.execute("SAVEPOINT impatient; SET LOCAL lock_timeout = '100ms'").await?;
        let result = reading.await;
        self.execute("ROLLBACK TO impatient").await?;
        match result {
            Err(error) if error.code == Code::of(&SqlState::LOCK_NOT_AVAILABLE) => Ok(None),
            result => result.map(Some),
        }
    }

    pub async fn execute(&self, script: &str) -> Result<()> {
        Ok(self.0.batch_execute(script).await?)
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error().filter(|raised| raised.parsed_severity() == Some(Severity::Error))
        {
            Some(raised) => Code::of(raised.code()).because(raised.message()),
            None => Code::DatabaseUnavailable
                .because(format!("The database connection failed: {}.", describe(&error))),
        }
    }
}

struct Connector(Source);

impl Manager for Connector {
    type Type = ClientWrapper;
    type Error = Error;

    async fn create(&self) -> Result<ClientWrapper> {
        let Login { client, driver, .. } = Login::open(self.0.address().await?).await?;
        // A failure of the connection reaches its users through the client.
        Ok(ClientWrapper::new(client, tokio::spawn(async { drop(driver.await) })))
    }

    async fn recycle(&self, client: &mut ClientWrapper, _: &Metrics) -> RecycleResult<Error> {
        if client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

/// A parameter in text form, which Postgres reads as whatever type it inferred.
#[derive(Debug)]
struct Text<'a>(&'a str);

impl ToSql for Text<'_> {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(self.0.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
