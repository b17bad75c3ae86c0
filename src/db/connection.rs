//! One connection: opening it, the statements it keeps prepared, and stopping what it runs.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use deadpool_postgres::ClientWrapper;
use futures_util::future::try_join4;
use lru::LruCache;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::{Address, Endpoint, Wanted};
use super::{describe, pooler};
use crate::error::{Code, Result};
use crate::limits;

pub(super) const BEGIN_READ: &str = "BEGIN READ ONLY";
pub(super) const BEGIN_WRITE: &str = "BEGIN";
pub(super) const COMMIT: &str = "COMMIT";

pub(crate) struct Connection {
    pub client: ClientWrapper,
    pub(super) route: Route,
    tls: MakeRustlsConnect,
}

pub(super) enum Route {
    Direct(Box<Prepared>),
    /// Nothing outlasts a transaction, so each repeats these `set_config` calls.
    Pooled {
        settings: String,
    },
}

pub(super) struct Prepared {
    pub begin_read: Statement,
    pub begin_write: Statement,
    pub commit: Statement,
    /// By text. `None` marks a statement that has run once, which is not yet worth preparing.
    pub recent: LruCache<String, Option<Statement>>,
    pub schema_epoch: u64,
}

impl Connection {
    /// Tries the hosts in turn, as libpq does.
    pub async fn open(address: &Address, statement_timeout: Duration) -> Result<Self> {
        let mut endpoints = address.endpoints.clone();
        if address.shuffles {
            fastrand::shuffle(&mut endpoints);
        }
        let passes = match address.wanted {
            Wanted::PreferStandby => vec![Wanted::Standby, Wanted::Any],
            wanted => vec![wanted],
        };
        let mut causes = Vec::new();
        for wanted in passes {
            for endpoint in &endpoints {
                let opening = Self::open_at(address, endpoint, wanted, statement_timeout);
                let opened =
                    tokio::time::timeout(address.connect_timeout.unwrap_or(Duration::MAX), opening)
                        .await;
                match opened.unwrap_or_else(|_| Err(anyhow!("no answer within connect_timeout"))) {
                    Ok(connection) => return Ok(connection),
                    Err(cause) => causes.push(format!("{cause:#}")),
                }
            }
        }
        causes.dedup();
        Err(Code::DatabaseUnavailable.because(format!(
            "Cannot connect to {address}: {}. Check that the server is running and that DATABASE_URL is right.",
            causes.join("; ")
        )))
    }

    async fn open_at(
        address: &Address,
        endpoint: &Endpoint,
        wanted: Wanted,
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let mut causes = Vec::new();
        for &attempt in address.tls.attempts(endpoint.is_socket()) {
            match handshake(address, address.config(endpoint), attempt).await {
                Ok((client, tls)) => {
                    return Ok(Self { route: greet(&client, wanted, timeout).await?, client, tls });
                }
                Err(cause) => causes.push(format!("{cause:#}")),
            }
        }
        causes.dedup();
        Err(anyhow!(causes.join("; then ")))
    }

    /// Stops whatever is running, then closes. The connection is never used again, because a
    /// cancel request can arrive late and hit the next statement.
    pub(super) async fn cancel_and_close(self) {
        const PATIENCE: Duration = Duration::from_millis(100);
        const TRIES: usize = 20;

        // A request that arrives between two statements is ignored, so ask until it is idle.
        let token = self.client.cancel_token();
        let mut idle = std::pin::pin!(self.client.check_connection());
        for _ in 0..TRIES {
            let asked =
                tokio::time::timeout(PATIENCE * 10, token.cancel_query(self.tls.clone())).await;
            if !matches!(asked, Ok(Ok(())))
                || tokio::time::timeout(PATIENCE, &mut idle).await.is_ok()
            {
                return;
            }
        }
    }
}

async fn handshake(
    address: &Address,
    mut config: Config,
    attempt: SslMode,
) -> anyhow::Result<(ClientWrapper, MakeRustlsConnect)> {
    let tls = address.tls.connector(attempt)?;
    let connected = config.ssl_mode(attempt).connect(tls.clone()).await;
    let (client, connection) = connected.map_err(|error| anyhow!(describe(&error)))?;
    // A failure of the connection reaches its users through the client.
    let driver = tokio::spawn(async { drop(connection.await) });
    Ok((ClientWrapper::new(client, driver), tls))
}

/// Finds out what is at the other end, and readies it.
async fn greet(
    client: &ClientWrapper,
    wanted: Wanted,
    statement_timeout: Duration,
) -> anyhow::Result<Route> {
    let facts = "SELECT pg_backend_pid(), pg_is_in_recovery(), current_setting('transaction_read_only') = 'on', \
                 current_setting('server_version_num')::int";
    let row = client.query_typed_one(facts, &[]).await?;
    let (pid, is_standby, is_read_only, version): (i32, bool, bool, i32) =
        (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
    ensure!(
        version >= 140_000,
        "the server is Postgres {}, and 14 or newer is needed",
        version / 10_000
    );
    let is_wanted = match wanted {
        Wanted::Any | Wanted::PreferStandby => true,
        Wanted::ReadWrite => !is_read_only,
        Wanted::ReadOnly => is_read_only,
        Wanted::Primary => !is_standby,
        Wanted::Standby => is_standby,
    };
    ensure!(is_wanted, "the server is not {wanted}");

    if pooler::is_behind_one(client, pid).await {
        return Ok(Route::Pooled { settings: settings(statement_timeout, true) });
    }
    let (begin_read, begin_write, commit, ()) = try_join4(
        client.prepare(BEGIN_READ),
        client.prepare(BEGIN_WRITE),
        client.prepare(COMMIT),
        client.batch_execute(&format!("SELECT {}", settings(statement_timeout, false))),
    )
    .await?;
    let recent = LruCache::new(
        NonZeroUsize::new(limits::PREPARED_STATEMENTS).context("no room for statements")?,
    );
    Ok(Route::Direct(Box::new(Prepared {
        begin_read,
        begin_write,
        commit,
        recent,
        schema_epoch: 0,
    })))
}

/// The time zone and the search path stay as they are, since the app's policies and defaults
/// depend on them.
fn settings(statement_timeout: Duration, is_local: bool) -> String {
    [
        ("statement_timeout", statement_timeout.as_millis().to_string().as_str()),
        // Text forms that read back as the same value.
        ("DateStyle", "ISO"),
        ("IntervalStyle", "postgres"),
        ("extra_float_digits", "1"),
        // Policies inflate cost estimates, and compiling then takes longer than the query.
        ("jit", "off"),
    ]
    .map(|(name, value)| format!("pg_catalog.set_config('{name}', '{value}', {is_local})"))
    .join(", ")
}
