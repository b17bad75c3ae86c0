//! Answers requests: it plans against the current catalog, runs the plan as the caller, and
//! writes the rows as JSON. Every interface calls this, and nothing else reaches a row.

mod atomic;
mod batch;
mod bridge;
mod bulk;
mod callbacks;
mod catalogs;
mod explain;
mod explanation;
mod history;
mod links;
mod nested;
mod page;
mod project;
mod read;
mod refusal;
mod row;
mod undo;
mod write;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use bridge::Services;
pub(crate) use catalogs::Known;
pub(crate) use explain::{Attempt, Image};
pub use explanation::{Explanation, Outcome};
pub(crate) use nested::Place;
pub(crate) use row::{entity_tag, is_among};
pub use write::Written;

use crate::caller::{Caller, Channel};
use crate::catalog::{Catalog, Collection};
use crate::db::{Control, Identity, Isolation, Pipeline, PoolOptions, Source, Transaction};
use crate::error::{Code, Result};
use crate::introspect::{Exposure, Served};
use crate::loader::ProjectFiles;
use crate::plan::Statement;
use crate::setup::{self, SetupOptions, SetupReport};
use crate::value::wire::Row;
use atomic::Joint;
use bridge::ProjectCode;
use callbacks::Reading;
use catalogs::Catalogs;

/// One database, ready for any number of callers. Clones share its pool and its catalog.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    pipeline: Pipeline,
    control: Control,
    exposure: Exposure,
    pool: PoolOptions,
    catalogs: Catalogs,
    files: Option<Arc<ProjectFiles>>,
    /// Whether the embedded database has been brought up to the files. It is locked meanwhile.
    has_started: tokio::sync::Mutex<bool>,
    /// Shared with the branches.
    code: Arc<ProjectCode>,
    /// For the `sql` of the project's code.
    unchecked: Control,
}

impl Engine {
    /// Nothing connects until the first call.
    pub fn new(source: Source, exposure: Exposure, pool: PoolOptions) -> Self {
        Self::of_project(source, exposure, pool, None)
    }

    pub(crate) fn of_project(
        source: Source,
        exposure: Exposure,
        pool: PoolOptions,
        files: Option<Arc<ProjectFiles>>,
    ) -> Self {
        let code = Arc::new(ProjectCode::of(files.clone()));
        Self::with_pipeline(
            Pipeline::new(source.clone(), pool),
            source,
            exposure,
            pool,
            files,
            code,
        )
    }

    /// An engine like this one, for another database of the same server.
    pub(crate) fn on_database(&self, name: &str) -> Self {
        let (source, Shared { pipeline, exposure, pool, files, code, .. }) =
            (self.source().on_database(name), &*self.0);
        Self::with_pipeline(
            pipeline.sibling(source.clone(), *pool),
            source,
            exposure.clone(),
            *pool,
            files.clone(),
            Arc::clone(code),
        )
    }

    fn with_pipeline(
        pipeline: Pipeline,
        source: Source,
        exposure: Exposure,
        pool: PoolOptions,
        files: Option<Arc<ProjectFiles>>,
        code: Arc<ProjectCode>,
    ) -> Self {
        Self(Arc::new(Shared {
            pipeline,
            unchecked: Control::with(source.clone(), pool),
            control: Control::new(source),
            code,
            exposure,
            pool,
            catalogs: Catalogs::default(),
            files,
            has_started: false.into(),
        }))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn has_connected(&self) -> bool {
        self.0.control.has_connections()
    }

    pub(crate) fn pool_options(&self) -> PoolOptions {
        self.0.pool
    }

    pub(crate) fn exposure(&self) -> &Exposure {
        &self.0.exposure
    }

    pub(crate) fn control(&self) -> &Control {
        &self.0.control
    }

    /// The way to make calls as one caller.
    pub fn session(&self, caller: Caller) -> Session {
        let (identity, caller) = (Arc::new(Identity::of(&caller)), Arc::new(caller));
        Session {
            engine: self.clone(),
            identity,
            caller,
            is_confirmed: Arc::default(),
            joint: None,
            depth: 0,
        }
    }

    /// Where the database is.
    pub fn source(&self) -> &Source {
        self.0.control.source()
    }

    /// Prepares the database: roles, schema `rebase` and grants. It is safe to run again.
    pub async fn set_up(&self, options: SetupOptions) -> Result<SetupReport> {
        let definitions = self.amended_definitions().await?;
        setup::run(&self.0.control, Served::of(&self.0.exposure, definitions.as_deref()), options)
            .await
    }

    /// Waits until no query is running, not even one of a cancelled call. Call it before exiting.
    pub async fn settle(&self) {
        self.0.pipeline.settle().await;
    }
}

/// An engine and a caller. Rows come back as JSON text.
#[derive(Clone)]
pub struct Session {
    engine: Engine,
    caller: Arc<Caller>,
    identity: Arc<Identity>,
    /// Whether a statement has run, which shows that the caller's proviso held.
    is_confirmed: Arc<AtomicBool>,
    joint: Option<Arc<Joint>>,
    /// How many callbacks this call is inside of.
    depth: u8,
}

impl Session {
    /// Who the calls are made as.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The engine that answers them.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The same caller, for another request.
    pub(crate) fn anew(&self) -> Self {
        Self { is_confirmed: Arc::default(), ..self.clone() }
    }

    /// The same caller in the same request, arriving another way.
    pub(crate) fn by(&self, channel: Channel) -> Self {
        let mut caller = Caller::clone(&self.caller);
        caller.channel = channel;
        Self { caller: Arc::new(caller), ..self.clone() }
    }

    pub(crate) fn reading_only(&self) -> Self {
        Self { caller: Arc::new(Caller::clone(&self.caller).read_only()), ..self.clone() }
    }

    pub(crate) fn confirm(&self) {
        self.is_confirmed.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        self.is_confirmed.load(Ordering::Relaxed)
    }

    /// What this caller can query, as of now.
    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        self.engine.verified_catalog(&self.caller).await
    }

    /// The same as of the last check, which costs no round trip.
    pub(crate) async fn current_catalog(&self) -> Result<Arc<Catalog>> {
        match self.engine.cached_catalog(&self.caller) {
            Some(cached) => Ok(cached),
            None => Box::pin(self.catalog()).await,
        }
    }

    /// Runs `attempt` on the cached catalog. If it fails in a way that a schema change would
    /// explain, and the schema has changed, it runs again. Such a failure has written nothing.
    async fn with_catalog<T, F>(&self, attempt: impl Fn(Arc<Catalog>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.reading(Reading::ONE, attempt).await
    }

    /// The same. It also runs again for each `beforeQuery` that turns out to be needed, which is told of `reading`.
    async fn reading<T, F>(
        &self,
        reading: Reading<'_>,
        attempt: impl Fn(Arc<Catalog>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        const RETRIES: usize = 3;

        let mut catalog = self.current_catalog().await?;
        let mut retries = 0;
        loop {
            let error = match attempt(Arc::clone(&catalog)).await {
                Err(error) if error.code == Code::NarrowingPending => {
                    catalog = Box::pin(self.narrowed(&catalog, error, reading)).await?;
                    continue;
                }
                Err(error) if retries < RETRIES && may_follow_ddl(&error.code) => error,
                result => return result,
            };
            let stale = std::mem::replace(&mut catalog, Box::pin(self.catalog()).await?);
            if stale.is_same_version(&catalog) {
                return Err(error);
            }
            retries += 1;
        }
    }

    async fn run(
        &self,
        catalog: &Catalog,
        collection: &Collection,
        statement: &Statement,
        mut on_row: impl FnMut(Row) + Send,
    ) -> Result<u64> {
        self.refuse_if_read_only(statement)?;
        let ran = if let Some(joint) = &self.joint {
            Box::pin(joint.run(self, catalog, statement, &mut on_row)).await
        } else {
            self.engine
                .0
                .pipeline
                .run(&self.identity(catalog), &catalog.role, statement, &mut on_row)
                .await
        };
        let count = ran.map_err(|failure| refusal::of(failure, catalog, collection, statement))?;
        self.confirm();
        Ok(count)
    }

    async fn begin(&self, catalog: &Catalog, isolation: Isolation) -> Result<Transaction> {
        let transaction =
            self.engine.0.pipeline.begin(&self.identity(catalog), &catalog.role, isolation).await?;
        self.confirm();
        Ok(transaction)
    }

    fn identity(&self, catalog: &Catalog) -> Cow<'_, Identity> {
        match &catalog.claimed_role {
            Some(role) => Cow::Owned(Identity::of(&self.caller.for_supabase(role))),
            None => Cow::Borrowed(&*self.identity),
        }
    }

    fn refuse_if_read_only(&self, statement: &Statement) -> Result<()> {
        if statement.writes() && self.caller.is_read_only() {
            return Err(Code::ReadOnly.because("This caller is read-only."));
        }
        Ok(())
    }

    /// Runs a statement that returns one row at most.
    async fn run_for_row(
        &self,
        catalog: &Catalog,
        collection: &Collection,
        statement: &Statement,
    ) -> Result<(u64, Option<Row>)> {
        let mut only = None;
        let count = self.run(catalog, collection, statement, |row| only = Some(row)).await?;
        Ok((count, only))
    }
}

fn may_follow_ddl(code: &Code) -> bool {
    !matches!(
        code,
        Code::NotFound
            | Code::WriteDenied
            | Code::NothingWritten
            | Code::DeleteCascades
            | Code::ReadOnly
            | Code::ScopeMissing
            | Code::CredentialChanged
            | Code::CallbackRejected
            | Code::FunctionTimeout
            | Code::RowInTrash
            | Code::ChangedSince
            | Code::UndoUnsupported
            | Code::ReplyTooLarge
            | Code::StatementTimeout
            | Code::DbPoolExhausted
            | Code::DatabaseUnavailable
            | Code::WriteOutcomeUnknown
    )
}
