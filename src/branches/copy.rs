//! Copying a database while our own processes are connected to it.

use std::time::Duration;

use postgres_protocol::escape::escape_literal;

use crate::db::{APPLICATION_NAME, Control, Owner};
use crate::error::{Code, Result, listed};
use crate::model::identifier;

/// Whose connections may be ended to get at a database.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Evict {
    /// They come back by themselves.
    OurOwn,
    Everybody,
}

pub(super) async fn refuse_if_in_use(
    owner: &Owner<'_>,
    database: &str,
    evict: Evict,
) -> Result<()> {
    let clients: Vec<String> = owner
        .json(include_str!("../../sql/branches/clients.sql"), &[database, APPLICATION_NAME])
        .await?;
    if clients.is_empty() || evict == Evict::Everybody {
        return Ok(());
    }
    Err(Code::DatabaseInUse.because(format!(
        "{database} is in use by {}. Close those connections; or a person can end them with --force.",
        listed(&clients)
    )))
}

/// Creates `copy`, closed to connections until [`open`] has run.
///
/// Postgres locks new connections out of the source, and then gives the present ones five
/// seconds to leave. Meanwhile `bystander`, which is connected elsewhere, shows them out.
pub(super) async fn create(
    owner: &Owner<'_>,
    bystander: &Control,
    source: &str,
    copy: &str,
    evict: Evict,
) -> Result<()> {
    const POLL: Duration = Duration::from_millis(5);

    let own_pid = owner.json::<i32>("SELECT to_json(pg_backend_pid())", &[]).await?.to_string();
    let is_forced = (evict == Evict::Everybody).to_string();
    let bystander = bystander.connection().await?;
    let evicting = async {
        loop {
            let parameters = [source, APPLICATION_NAME, &is_forced, &own_pid];
            if let Err(error) = bystander
                .owner()
                .json::<u64>(include_str!("../../sql/branches/disconnect.sql"), &parameters)
                .await
            {
                return error;
            }
            tokio::time::sleep(POLL).await;
        }
    };
    let statement = format!(
        "CREATE DATABASE {} TEMPLATE {} ALLOW_CONNECTIONS false",
        identifier(copy),
        identifier(source)
    );
    let mut creating = std::pin::pin!(owner.execute(&statement));
    tokio::select! {
        created = &mut creating => created,
        // The copy may still succeed, and must not be left half known.
        error = evicting => creating.await.map_err(|_| error),
    }
}

/// Gives the copy the source's access rules and settings, opens it, and runs `recording`, all or nothing.
pub(super) async fn open(
    owner: &Owner<'_>,
    source: &str,
    copy: &str,
    mark: &str,
    recording: String,
) -> Result<()> {
    let inherited: Vec<String> =
        owner.json(include_str!("../../sql/branches/inherit.sql"), &[source, copy]).await?;
    let copy = identifier(copy);
    let own = [
        recording,
        format!("COMMENT ON DATABASE {copy} IS {}", escape_literal(mark)),
        format!("ALTER DATABASE {copy} ALLOW_CONNECTIONS true"),
    ];
    owner.execute(&[&own[..], &inherited].concat().join(";\n")).await
}

pub(super) async fn drop_database(owner: &Owner<'_>, database: &str) -> Result<()> {
    owner.execute(&format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", identifier(database))).await
}
