//! Connections to Postgres, and the two ways to use one: a statement run as a caller
//! ([`Database::run`]), and work on the schema as the login itself ([`Owner`]).

mod address;
mod connection;
mod conninfo;
mod failure;
mod owner;
mod pipeline;
mod pooler;
mod tls;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use deadpool::managed::{self, Metrics, PoolError, QueueMode, RecycleError, RecycleResult};
use tokio_util::task::TaskTracker;

pub use address::Address;
pub(crate) use connection::Connection;
pub(crate) use failure::{Failure, describe};
pub(crate) use owner::Owner;
pub(crate) use pipeline::Identity;

use crate::embedded::ProjectDatabase;
use crate::error::{Code, Error, Result};

/// Where the database is.
#[derive(Debug, Clone)]
pub enum Source {
    /// A server that somebody else runs.
    External(Arc<Address>),
    /// The project's own, which starts when it is first needed.
    Embedded(ProjectDatabase),
}

impl Source {
    /// The address to connect to. This starts the embedded server if it is not running.
    pub async fn address(&self) -> Result<Arc<Address>> {
        let unavailable =
            |error: anyhow::Error| Code::DatabaseUnavailable.because(format!("{error:#}"));
        match self {
            Self::External(address) => Ok(Arc::clone(address)),
            Self::Embedded(database) => {
                let url = database.url().await.map_err(unavailable)?;
                Address::parse(&url).map(Arc::new).map_err(unavailable)
            }
        }
    }
}

/// How connections are used.
#[derive(Debug, Clone, Copy)]
pub struct PoolOptions {
    /// The most connections to hold.
    pub size: usize,
    /// How long a statement may run, and a call may wait for a connection.
    pub statement_timeout: Duration,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self { size: 10, statement_timeout: Duration::from_secs(30) }
    }
}

/// A pool of connections to one database. It connects on first use.
pub(crate) struct Database {
    pool: managed::Pool<Connector>,
    /// Goes up when the schema has changed, which outdates every prepared statement.
    schema_epoch: AtomicU64,
    cancellations: TaskTracker,
}

impl Database {
    pub fn new(source: Source, options: PoolOptions) -> Self {
        let pool = managed::Pool::builder(Connector { source, options })
            .max_size(options.size.max(1))
            .wait_timeout(Some(options.statement_timeout))
            .runtime(deadpool_postgres::Runtime::Tokio1)
            // The connection used last is the likeliest to have the statement prepared.
            .queue_mode(QueueMode::Lifo)
            .build()
            .expect("only a missing runtime fails the build");
        Self { pool, schema_epoch: AtomicU64::new(0), cancellations: TaskTracker::new() }
    }

    pub fn source(&self) -> &Source {
        &self.pool.manager().source
    }

    pub fn forget_statements(&self) {
        self.schema_epoch.fetch_add(1, Ordering::Relaxed);
    }

    /// Waits for the queries of cancelled calls to stop.
    pub async fn settle(&self) {
        self.cancellations.close();
        self.cancellations.wait().await;
    }

    async fn lease(&self) -> Result<Lease<'_>> {
        let pooled = self.pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            _ => Code::DbPoolExhausted.because(
                "Every database connection stayed busy. Make fewer calls at once, or raise REBASE_POOL_SIZE.",
            ),
        })?;
        Ok(Lease { pooled: Some(pooled), cancellations: &self.cancellations })
    }

    /// After one connection is lost, the idle ones have probably gone with it.
    fn discard_idle(&self) {
        self.pool.retain(|_, _| false);
    }
}

/// A connection in use. Unless it is released, it is stopped and closed instead of reused, so
/// work that was cut short can never reach the next caller.
struct Lease<'a> {
    pooled: Option<managed::Object<Connector>>,
    cancellations: &'a TaskTracker,
}

impl Lease<'_> {
    fn connection(&mut self) -> &mut Connection {
        self.pooled.as_mut().expect("a lease holds its connection until it ends")
    }

    fn release(mut self) {
        self.pooled = None;
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let Some(connection) = self.pooled.take().map(managed::Object::take) else { return };
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && !connection.client.is_closed()
        {
            self.cancellations.spawn_on(connection.cancel_and_close(), &runtime);
        }
    }
}

struct Connector {
    source: Source,
    options: PoolOptions,
}

impl managed::Manager for Connector {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        // Boxed, or the handshake's large state would be part of every call's future.
        Box::pin(async {
            Connection::open(&*self.source.address().await?, self.options.statement_timeout).await
        })
        .await
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        if connection.client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}
