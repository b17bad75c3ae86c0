//! What a throwaway database is to hold: plain SQL, or a project's migrations and collections.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::{Scratch, connect};
use crate::db::{Address, Owner, PoolOptions, Source};
use crate::engine::Engine;
use crate::error::Code;
use crate::introspect::Exposure;
use crate::loader::{Definitions, ProjectFiles};
use crate::model::identifier;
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

#[derive(Debug, Clone)]
pub(crate) struct Script {
    pub name: String,
    pub sql: String,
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
                .map(|script| &script.sql)
                .chain(self.migrations.iter().map(|migration| &migration.sql));
            let (common, _) = SUPABASE.split_once("-- The rest").unwrap_or_default();
            let prelude = if texts.any(|sql| makes_auth(sql)) { common } else { SUPABASE };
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
            run(script, &connect(address).await?.owner()).await?;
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

const SUPABASE: &str = include_str!("../../sql/supabase.sql");

fn makes_auth(sql: &str) -> bool {
    let words: Vec<_> = sql
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect();
    words.windows(3).any(|three| three == ["create", "schema", "auth"])
        || words.windows(5).any(|five| five == ["schema", "if", "not", "exists", "auth"])
}

/// A schema names roles that live on its own server, outside any dump. They are made as they come up.
async fn run(Script { name, sql }: &Script, owner: &Owner<'_>) -> Result<()> {
    let mut made = Vec::new();
    loop {
        let Err((line, error)) = owner.script(sql).await else { return Ok(()) };
        let role = error
            .message
            .strip_prefix("role \"")
            .and_then(|rest| rest.strip_suffix("\" does not exist"));
        match role.filter(|role| {
            !made.contains(&(*role).to_owned()) && error.code == Code::Postgres("42704".to_owned())
        }) {
            Some(role) => {
                owner
                    .execute(&format!(
                        "ROLLBACK; CREATE ROLE {}",
                        identifier(made.push_mut(role.to_owned()))
                    ))
                    .await?
            }
            None if error.message.contains("schema \"auth\"") => {
                bail!("{name}: {error}. For a Supabase schema, set REBASE_RLS_IDENTITY=supabase")
            }
            None => {
                bail!("{name}{}: {error}", line.map(|line| format!(":{line}")).unwrap_or_default())
            }
        }
    }
}

/// One file, or every `.sql` file under a directory in the order of their paths.
pub(crate) fn sql_files_at(path: &Path) -> Result<Vec<PathBuf>> {
    let is_forward = |name: &str| {
        name.rsplit('.').next() == Some("sql") && name.rsplit('.').nth(1) != Some("down")
    };
    crate::text_file::find(path, is_forward)
}

pub(crate) fn scripts_at(path: &Path) -> Result<Vec<Script>> {
    let files = sql_files_at(path)?;
    ensure!(!files.is_empty(), "There is no .sql file in {}", path.display());
    let script = |file: &PathBuf| {
        let name = file.display().to_string();
        let text = crate::text_file::read(file)?.with_context(|| format!("There is no {name}"))?;
        // pg_dump's own two commands for psql.
        let is_for_psql =
            |line: &str| line.starts_with("\\restrict ") || line.starts_with("\\unrestrict ");
        let lines: Vec<_> =
            text.lines().map(|line| if is_for_psql(line) { "" } else { line }).collect();
        Ok(Script { name, sql: lines.join("\n") })
    };
    files.iter().map(script).collect()
}
