//! What a throwaway database is to hold: plain SQL, or a project's migrations and collections.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::{Scratch, Script, connect};
use crate::db::{Address, PoolOptions, Source};
use crate::engine::Engine;
use crate::introspect::Exposure;
use crate::loader::{Definitions, ProjectFiles};
use crate::model::names::digest;
use crate::schema::migrations::{self, Migration};
use crate::schema::{Consent, migrate};
use crate::setup::{self, SetupOptions};

#[derive(Default)]
pub(crate) struct Blueprint {
    /// It changes with anything that would change the database.
    pub hash: String,
    files: Option<Arc<ProjectFiles>>,
    exposure: Exposure,
    scripts: Vec<Script>,
    migrations: Vec<Migration>,
}

impl Blueprint {
    /// The project's migrations, if it has any, and then its collections.
    pub fn of_project(files: Arc<ProjectFiles>, exposure: Exposure) -> Result<Self> {
        let definitions = files.current()?;
        let migrations = migrations::read(&definitions.layout.migrations)?;
        ensure!(
            definitions.model.is_some() || !migrations.is_empty(),
            "There are no collection files or migrations to build a database from. Name your SQL with --schema FILE or --schema DIR"
        );
        Self { files: Some(files), exposure, migrations, ..Self::default() }.hashed(&definitions)
    }

    /// Of `files`, only the settings count.
    pub fn of_sql(scripts: Vec<Script>, files: &ProjectFiles, exposure: Exposure) -> Result<Self> {
        let files = Arc::new(files.only_settings());
        let definitions = files.current()?;
        Self { files: Some(files), exposure, scripts, ..Self::default() }.hashed(&definitions)
    }

    fn hashed(mut self, definitions: &Definitions) -> Result<Self> {
        let model = definitions.model.as_ref().map(crate::schema::summary).transpose()?;
        let migrations = self.migrations.last().map(|last| &last.hash);
        let grants = self.files.as_ref().map(|files| files.overrides().grants);
        let ours = (env!("CARGO_PKG_VERSION"), setup::MIGRATIONS, SUPABASE);
        self.hash = digest(
            &format!(
                "{:?}",
                (
                    ours,
                    model,
                    migrations,
                    &self.scripts,
                    &definitions.settings,
                    &self.exposure,
                    grants
                )
            ),
            20,
        );
        Ok(self)
    }

    pub fn engine(&self, address: &Arc<Address>) -> Engine {
        let source = Source::External(Arc::clone(address));
        Engine::of_project(
            source,
            self.exposure.clone(),
            PoolOptions::default(),
            self.files.clone(),
        )
    }

    pub(super) async fn apply(
        &self,
        Scratch { engine, login, address, .. }: &Scratch,
    ) -> Result<()> {
        let definitions = engine.definitions().await?.context("A blueprint has files")?;
        let (schema, owner) = (engine.schema(&definitions), login.owner());
        if definitions.settings.is_supabase {
            let mut texts = self
                .scripts
                .iter()
                .map(Script::sql)
                .chain(self.migrations.iter().map(|migration| migration.sql.as_str()));
            let (common, _) = SUPABASE.split_once("-- The rest").unwrap_or_default();
            let prelude = if texts.any(makes_auth) { common } else { SUPABASE };
            setup::despite_races(|| owner.execute(prelude)).await?;
        }
        schema.provide_roles(&owner).await?;
        // First, so that policies can call `rebase.uid()`. The schemas to be served may not exist yet.
        let bare = Exposure { schemas: Vec::new(), ..self.exposure.clone() };
        setup::run(
            schema.control,
            crate::introspect::Served { exposure: &bare, model: None, ..schema.served },
            SetupOptions::default(),
        )
        .await?;
        for script in &self.scripts {
            // A connection each, as a dump changes its session's settings.
            script.run(&connect(address).await?.owner()).await?;
        }
        if !self.migrations.is_empty() {
            schema.migrate(&self.migrations, migrate::Options::default()).await?;
        }
        match &definitions.model {
            Some(model) => drop(schema.push(model, Consent::ToAll).await?),
            None => drop(
                engine
                    .set_up(SetupOptions { grants: schema.grants, ..SetupOptions::default() })
                    .await?,
            ),
        }
        Ok(())
    }
}

const SUPABASE: &str = include_str!("../../sql/scratch/supabase.sql");

fn makes_auth(sql: &str) -> bool {
    let words: Vec<_> = sql
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect();
    words.windows(3).any(|three| three == ["create", "schema", "auth"])
        || words.windows(5).any(|five| five == ["schema", "if", "not", "exists", "auth"])
}
