//! What the two pools have in common.

use std::time::Duration;

use deadpool::managed::{Manager, Object, Pool, PoolError, QueueMode};

use crate::error::{Code, Error, Result};

/// How connections for callers' statements are used.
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

/// A pool that connects on first use.
pub(super) fn build<M: Manager>(manager: M, options: PoolOptions) -> Pool<M> {
    Pool::builder(manager)
        .max_size(options.size.max(1))
        .wait_timeout(Some(options.statement_timeout))
        .runtime(deadpool_postgres::Runtime::Tokio1)
        // The connection used last is the likeliest to have the statement prepared.
        .queue_mode(QueueMode::Lifo)
        .build()
        .expect("only a missing runtime fails the build")
}

pub(super) async fn take<M: Manager<Error = Error>>(pool: &Pool<M>) -> Result<Object<M>> {
    pool.get().await.map_err(|error| match error {
        PoolError::Backend(error) => error,
        _ => Code::DbPoolExhausted
            .because("Every database connection stayed busy. Make fewer calls at once, or raise REBASE_POOL_SIZE."),
    })
}

/// After one connection is lost, the idle ones have probably gone with it.
pub(super) fn discard_idle<M: Manager>(pool: &Pool<M>) {
    pool.retain(|_, _| false);
}
