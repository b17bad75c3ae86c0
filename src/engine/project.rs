//! The engine's part in a project: its files, and keeping the embedded database up to them.

use std::sync::Arc;

use super::Engine;
use crate::caller::Standing;
use crate::error::{Code, Result};
use crate::introspect::{Served, facts, roles};
use crate::loader::{Definitions, Layout, ProjectFiles};
use crate::schema::Schema;
use crate::setup::SetupOptions;

impl Engine {
    pub(crate) fn files(&self) -> Option<&Arc<ProjectFiles>> {
        self.0.files.as_ref()
    }

    /// What the project's files say now.
    pub(crate) async fn definitions(&self) -> Result<Option<Arc<Definitions>>> {
        let Some(files) = self.0.files.clone() else { return Ok(None) };
        crate::task::apart(move || files.current()).await.map(Some)
    }

    /// The same, with the proposals that this database has had.
    pub(crate) async fn amended_definitions(&self) -> Result<Option<Arc<Definitions>>> {
        let Some(definitions) = self.definitions().await? else { return Ok(None) };
        self.amend(&definitions).await.map(Some)
    }

    pub(crate) async fn amend(&self, files: &Arc<Definitions>) -> Result<Arc<Definitions>> {
        let reading = self.0.control.inspect(|owner| Box::pin(facts::amendments(owner)));
        Ok(files.amended(reading.await?))
    }

    /// Where the project keeps things, which is known even while a collection file is broken.
    pub(crate) fn layout(&self) -> Result<Option<Layout>> {
        self.files()
            .map(|files| {
                files.pinned().map_or_else(|| files.layout(), |pinned| Ok(pinned.layout.clone()))
            })
            .transpose()
    }

    /// Gives the database the additive changes of these files.
    pub(crate) async fn catch_up(&self, files: &Arc<Definitions>) -> Result<()> {
        // With no collection files there is no reason to start the database.
        let definitions = match files.model {
            Some(_) => self.amend(files).await?,
            None => return Ok(()),
        };
        let notes = self.schema(&definitions).catch_up(definitions.require_model()?).await?;
        notes.into_iter().for_each(crate::progress::notice);
        Ok(())
    }

    pub(crate) fn schema<'a>(&'a self, definitions: &'a Definitions) -> Schema<'a> {
        let overrides = self.files().map_or_default(|files| files.overrides().clone());
        Schema {
            control: &self.0.control,
            served: Served::of(&self.0.exposure, Some(definitions)),
            definitions,
            grants: overrides.grants,
            lock_timeout: overrides.lock_timeout,
        }
    }

    /// Gives the embedded database the files' additive changes, once.
    pub(crate) async fn start(&self) -> Result<()> {
        let mut has_started = self.0.has_started.lock().await;
        if !*has_started
            && let Some(definitions) = self.definitions().await?
            && self.source().is_embedded()
        {
            Box::pin(self.catch_up(&definitions)).await?;
        }
        *has_started = true;
        Ok(())
    }

    /// A start that is under way has read the files already, and must not come after a push of newer ones.
    pub(crate) async fn let_start_end(&self) {
        drop(self.0.has_started.lock().await);
    }

    /// Fails if the database is not set up, unless it is the embedded one, which is ours to prepare.
    pub(crate) async fn require_setup(&self) -> Result<()> {
        let checking = self.0.control.inspect(|owner| {
            let exposure = self.0.exposure.clone();
            Box::pin(async move {
                roles::request_role(owner, Served::of(&exposure, None), Standing::User).await
            })
        });
        match checking.await {
            Err(error) if error.code == Code::NotSetUp && self.source().is_embedded() => {
                self.set_up(SetupOptions::default()).await.map(drop)
            }
            checked => checked.map(drop),
        }
    }
}
