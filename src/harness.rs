//! A database of its own for each test, on a throwaway Postgres.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> anyhow::Result<()> {
//! use rebase::{Caller, Query, harness::TestDatabase};
//!
//! let database = TestDatabase::with_schema(
//!     "CREATE TABLE notes (id int PRIMARY KEY, owner text);
//!      ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
//!      CREATE POLICY own ON notes USING (owner = rebase.uid());
//!      INSERT INTO notes VALUES (1, 'ann');",
//! )
//! .await?;
//! let count = async |uid| database.session(Caller::user(uid)).count("notes", &Query::default()).await;
//! assert_eq!(count("ann").await?, r#"{"count":1}"#);
//! assert_eq!(count("bo").await?, r#"{"count":0}"#);
//! # Ok(()) }
//! ```

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::manage::Workbench;
use crate::project::Project;
use crate::schema::Consent;
use crate::{
    Address, Binaries, Caller, Engine, EphemeralServer, Exposure, PoolOptions, Session,
    SetupOptions, Source,
};

/// Never dropped: its watchdog stops and removes it when this process ends.
static SHARED_SERVER: LazyLock<Result<EphemeralServer>> =
    LazyLock::new(|| EphemeralServer::start(Binaries::from_environment(), &[]));

/// One database, with a superuser's connection to it and an engine on it.
pub struct TestDatabase {
    url: String,
    address: Arc<Address>,
    superuser: Client,
    engine: Engine,
}

impl TestDatabase {
    /// A database that is set up, with `schema` run in it. Its policies may use `rebase.uid()`.
    pub async fn with_schema(schema: &str) -> Result<Self> {
        let database = Self::empty().await?;
        database.engine.set_up(SetupOptions::default()).await?;
        database.migrate(schema).await?;
        Ok(database)
    }

    /// A database with the collection files of the project in `directory` pushed to it.
    pub async fn with_project(directory: &Path) -> Result<Self> {
        Self::empty().await?.for_project(directory).await
    }

    /// Pushes a project's collection files to this database, and serves it by them from now on.
    pub async fn for_project(self, directory: &Path) -> Result<Self> {
        let files = Arc::new(Project::at(directory.canonicalize()?)?.files()?);
        let source = Source::External(Arc::clone(&self.address));
        let engine =
            Engine::of_project(source, Exposure::default(), PoolOptions::default(), Some(files));
        Workbench::on(engine.clone()).push(Consent::Withheld).await?;
        Ok(Self { engine, ..self })
    }

    /// A database that is empty and not set up, on the server that this process's tests share.
    pub async fn empty() -> Result<Self> {
        let server = tokio::task::spawn_blocking(|| SHARED_SERVER.as_ref()).await?;
        Self::empty_on(server.map_err(|error| anyhow!("{error:#}"))?).await
    }

    /// The same on a server of the test's own, for one that needs its settings or its roles.
    pub async fn empty_on(server: &EphemeralServer) -> Result<Self> {
        static CREATED: AtomicU32 = AtomicU32::new(0);

        let name = format!("test_{}", CREATED.fetch_add(1, Ordering::Relaxed));
        connect(&server.url()).await?.batch_execute(&format!("CREATE DATABASE {name}")).await?;
        let url = server.url_of(&name);
        let address = Arc::new(Address::parse(&url)?);
        let engine = Engine::new(
            Source::External(Arc::clone(&address)),
            Exposure::default(),
            PoolOptions::default(),
        );
        Ok(Self { superuser: connect(&url).await?, url, address, engine })
    }

    /// The superuser's URL, fit for `DATABASE_URL` or psql.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// An engine with the default settings.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Another engine, with its own pool and catalog.
    pub fn engine_with(&self, exposure: Exposure, pool: PoolOptions) -> Engine {
        Engine::new(Source::External(Arc::clone(&self.address)), exposure, pool)
    }

    /// Calls as one caller, under row-level security.
    pub fn session(&self, caller: Caller) -> Session {
        self.engine.session(caller)
    }

    /// Runs a script as the superuser, then grants what it created.
    pub async fn migrate(&self, script: &str) -> Result<()> {
        self.sql(script).await?;
        self.engine.set_up(SetupOptions::default()).await?;
        Ok(())
    }

    /// Runs a script past row-level security, and returns its rows as `psql -At` prints them.
    pub async fn sql(&self, script: &str) -> Result<String> {
        let messages = self.superuser.simple_query(script).await.context("The script failed")?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len())
                    .map(|cell| row.get(cell).unwrap_or_default())
                    .collect::<Vec<_>>()
                    .join("|"),
            ),
            _ => None,
        });
        Ok(rows.collect::<Vec<_>>().join("\n"))
    }
}

async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}
