//! One test's database.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::McpClient;
use super::supplier::Receipt;
use crate::db::Loose;
use crate::engine::Attempt;
use crate::loader::ProjectFiles;
use crate::manage::Workbench;
use crate::model::Overrides;
use crate::project::Project;
use crate::schema::Consent;
use crate::scratch::{Blueprint, Nursery, Scratch, Script, Server, connect};
use crate::{
    Address, Binaries, Caller, Engine, EphemeralServer, Explanation, Exposure, Operation,
    PoolOptions, Session, SetupOptions, Source,
};

/// Never dropped: its watchdog stops and removes it when this process ends.
static SHARED_SERVER: LazyLock<Result<EphemeralServer>> = LazyLock::new(|| {
    // Autovacuum would keep visiting the databases of all the tests that have ended.
    EphemeralServer::start(Binaries::from_environment(), &[("autovacuum", "off")])
});

/// One database, with a superuser's connection to it and an engine on it.
///
/// A [`Harness`](super::Harness) is the quick way to many that start alike. The constructors here
/// suit tests that each have a schema of their own, and share one throwaway server for the process.
pub struct TestDatabase {
    scratch: Scratch,
    _receipt: Option<Receipt>,
}

impl TestDatabase {
    pub(super) fn of(receipt: Option<Receipt>, scratch: Scratch) -> Self {
        Self { scratch, _receipt: receipt }
    }

    /// A database that is set up, with `schema` run in it. Its policies may use `rebase.uid()`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> anyhow::Result<()> {
    /// let database = rebase::harness::TestDatabase::with_schema("CREATE TABLE notes (id int)").await?;
    /// assert_eq!(database.sql("SELECT count(*) FROM notes").await?, "0");
    /// # Ok(()) }
    /// ```
    pub async fn with_schema(schema: &str) -> Result<Self> {
        let scripts = vec![Script::of(schema)];
        let blueprint = Blueprint::of_sql(
            scripts,
            &ProjectFiles::new("".as_ref(), Overrides::default()),
            Exposure::default(),
        )?;
        let server = shared_server().await?;
        let nursery = Nursery::open(blueprint, Server::Url(server.url())).await?;
        // One of the nursery's own clones would pass for a leftover once that has closed.
        Self::copy_of(&nursery.template, server, &nursery.keeper).await
    }

    /// A database with the collection files of the project in `directory` pushed to it.
    pub async fn with_project(directory: &Path) -> Result<Self> {
        Self::empty().await?.for_project(directory).await
    }

    /// Pushes a project's collection files to this database, and serves it by them from now on.
    pub async fn for_project(mut self, directory: &Path) -> Result<Self> {
        let files = Arc::new(Project::at(directory.canonicalize()?)?.files()?);
        let source = Source::External(Arc::clone(&self.scratch.address));
        self.scratch.engine =
            Engine::of_project(source, Exposure::default(), PoolOptions::default(), Some(files));
        Workbench::on(self.engine().clone()).push(Consent::Withheld).await?;
        Ok(self)
    }

    /// A database that is empty and not set up.
    pub async fn empty() -> Result<Self> {
        Self::empty_on(shared_server().await?).await
    }

    /// The same on a server of the test's own, for one that needs its settings or its roles.
    pub async fn empty_on(server: &EphemeralServer) -> Result<Self> {
        Self::copy_of("template1", server, &connect(&Address::parse(&server.url())?).await?).await
    }

    async fn copy_of(template: &str, server: &EphemeralServer, login: &Loose) -> Result<Self> {
        static CREATED: AtomicU32 = AtomicU32::new(0);

        let name = format!("test_{}", CREATED.fetch_add(1, Ordering::Relaxed));
        login.owner().execute(&format!("CREATE DATABASE {name} TEMPLATE {template}")).await?;
        Ok(Self::of(None, Scratch::open(server.url_of(&name), name, &Blueprint::default()).await?))
    }

    /// The superuser's URL, fit for `DATABASE_URL` or psql.
    pub fn url(&self) -> &str {
        &self.scratch.url
    }

    /// An engine with the default settings, or with its project's.
    pub fn engine(&self) -> &Engine {
        &self.scratch.engine
    }

    /// Another engine, with its own pool and catalog.
    pub fn engine_with(&self, exposure: Exposure, pool: PoolOptions) -> Engine {
        Engine::new(Source::External(Arc::clone(&self.scratch.address)), exposure, pool)
    }

    /// Calls as one caller, under row-level security.
    pub fn session(&self, caller: Caller) -> Session {
        self.engine().session(caller)
    }

    /// The same through MCP, as an agent makes them.
    pub async fn mcp(&self, caller: Caller) -> Result<McpClient> {
        McpClient::connect(self.session(caller)).await
    }

    /// Each policy's verdict on a row, and what would come of `operation` for `caller`.
    pub async fn explain(
        &self,
        caller: Caller,
        operation: Operation,
        collection: &str,
        id: &Value,
    ) -> Result<Explanation> {
        Ok(self.engine().explain_as_login(caller, Attempt { collection, id, operation }).await?)
    }

    /// Runs a script as the superuser, then grants what it created.
    pub async fn migrate(&self, script: &str) -> Result<()> {
        self.sql(script).await?;
        self.engine().set_up(SetupOptions::default()).await?;
        Ok(())
    }

    /// Runs a script past row-level security, and returns its rows as `psql -At` prints them.
    pub async fn sql(&self, script: &str) -> Result<String> {
        let rows = self
            .scratch
            .login
            .owner()
            .script(script)
            .await
            .map_err(|(_, error)| error)
            .context("The script failed")?;
        Ok(rows.iter().map(|row| row.join("|")).collect::<Vec<_>>().join("\n"))
    }
}

async fn shared_server() -> Result<&'static EphemeralServer> {
    tokio::task::spawn_blocking(|| SHARED_SERVER.as_ref())
        .await?
        .map_err(|error| anyhow!("{error:#}"))
}
