//! Postgres run by us: a durable server for a project, or a throwaway one for tests.

mod account;
mod binaries;
mod cached;
mod cluster;
mod download;
mod launch;
mod membership;
mod new_data;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;

pub use binaries::Binaries;
pub(crate) use cached::CachedServer;
use cluster::{Cluster, Durability};
use membership::Membership;

/// The database of one project, in its `.rebase/postgres`. All of the project's processes share
/// one server, which starts with the first and stops with the last, however that one ends.
#[derive(Debug, Clone)]
pub struct ProjectDatabase {
    cluster: Arc<Cluster>,
    membership: Arc<Mutex<Option<Membership>>>,
}

impl ProjectDatabase {
    /// Nothing is created or started until the URL is asked for.
    pub fn new(project_directory: &Path, binaries: Binaries) -> Self {
        let directory = project_directory.join(".rebase/postgres");
        let cluster =
            Cluster { directory, binaries, durability: Durability::Durable, settings: Vec::new() };
        Self { cluster: Arc::new(cluster), membership: Arc::default() }
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.cluster.directory
    }

    /// The URL of the running server, with its password. A server that has died is started again.
    pub async fn url(&self) -> Result<String> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || {
            let mut current = this.membership.lock();
            let joined =
                Membership::join(&this.cluster).context("Cannot start the embedded Postgres")?;
            Ok(current.insert(joined).url(cluster::DATABASE))
        })
        .await?
    }
}

/// A server tuned for speed instead of safety. It is stopped and removed when this is dropped, or
/// when the process ends in any way.
#[derive(Debug)]
pub struct EphemeralServer {
    // Fields drop in this order: the server stops before its directory goes.
    membership: Membership,
    scratch: Scratch,
}

impl EphemeralServer {
    /// Starts one, with more `postgresql.conf` settings if need be. This blocks for up to a second.
    pub fn start(binaries: Binaries, settings: &[(&str, &str)]) -> Result<Self> {
        let scratch = Scratch::create()?;
        let cluster = Cluster {
            directory: scratch.path.clone(),
            binaries,
            durability: Durability::Throwaway,
            settings: settings.iter().map(|(name, value)| format!("{name}={value}")).collect(),
        };
        let membership =
            Membership::join(&Arc::new(cluster)).context("Cannot start an ephemeral Postgres")?;
        Ok(Self { membership, scratch })
    }

    /// The superuser's URL for the database that every server starts with.
    pub fn url(&self) -> String {
        self.url_of(cluster::DATABASE)
    }

    /// The superuser's URL for any database.
    pub fn url_of(&self, database: &str) -> String {
        self.membership.url(database)
    }

    /// The loopback port that it listens on.
    pub fn port(&self) -> u16 {
        self.membership.port()
    }

    /// The directory that holds its data and `server.log`.
    pub fn directory(&self) -> &Path {
        &self.scratch.path
    }
}

/// A temporary directory, and the process that removes it once we close its input or die.
#[derive(Debug)]
struct Scratch {
    path: PathBuf,
    janitor: Child,
}

impl Scratch {
    fn create() -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("rebase-postgres-").tempdir()?;
        let janitor = Command::new("/bin/sh")
            .args(["-c", include_str!("janitor.sh"), "rebase-janitor"])
            .arg(directory.path())
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { path: directory.keep(), janitor })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes its input first.
        drop(self.janitor.wait());
    }
}
