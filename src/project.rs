//! A project's directory and settings: the environment first, then its `.env`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::branches::{Branches, Switch};
use crate::db::{Address, PoolOptions, Source};
use crate::embedded::{Binaries, ProjectDatabase};
use crate::engine::Engine;
use crate::introspect::Exposure;
use crate::tools::Gate;

const MANIFEST: &str = "rebase.json";
const COLLECTION_DIRECTORIES: [&str; 3] =
    ["config/collections", "app/config/collections", "collections"];
/// An earlier one wins.
const ENV_FILES: [&str; 2] = [".env", "app/.env"];

pub(crate) struct Project {
    directory: PathBuf,
    from_files: HashMap<String, Setting>,
}

#[derive(Clone)]
struct Setting {
    value: String,
    origin: &'static str,
}

impl Project {
    /// `REBASE_PROJECT_DIR`, else the nearest directory upwards that is a project, else this one.
    pub fn discover() -> Result<Self> {
        let directory = if let Some(Setting { value, .. }) = from_environment("REBASE_PROJECT_DIR")?
        {
            Path::new(&value).canonicalize().with_context(|| {
                format!("REBASE_PROJECT_DIR names {value}, which cannot be opened")
            })?
        } else {
            let here = std::env::current_dir().context("The current directory is gone")?;
            here.ancestors()
                .find(|directory| directory.join(MANIFEST).is_file())
                .unwrap_or(&here)
                .to_owned()
        };
        let mut from_files = HashMap::new();
        for file in ENV_FILES.into_iter().rev() {
            read_env_file(&directory, file, &mut from_files)?;
        }
        Ok(Self { directory, from_files })
    }

    /// This project's database with its branches, and the gate that guards writes to them.
    pub fn open(
        &self,
        database_url: Option<String>,
        request_role: Option<String>,
    ) -> Result<(Branches, Gate)> {
        self.refuse_unusable_credentials()?;
        self.refuse_collection_files()?;
        let given = |value: Option<String>, origin| value.map(|value| Setting { value, origin });
        let url = given(database_url, "--database-url").or(self.setting("DATABASE_URL")?);
        let is_overridden = url.as_ref().is_some_and(|url| !ENV_FILES.contains(&url.origin));
        let (source, mut gate) = match url {
            Some(Setting { value, origin }) => {
                let address = Address::parse(&value)
                    .with_context(|| format!("DATABASE_URL (from {origin}) cannot be used"))?;
                let gate = Gate::for_database(&address, origin);
                (Source::External(Arc::new(address)), gate)
            }
            None => (
                Source::Embedded(ProjectDatabase::new(
                    &self.directory,
                    Binaries::from_environment(),
                )),
                Gate::default(),
            ),
        };
        // Never from `.env`: whoever can write a project's files must not be able to lift the gate.
        let lifts = |setting: Setting| {
            ["true", "1", "yes"].contains(&setting.value.to_lowercase().as_str())
        };
        if from_environment("REBASE_MCP_ALLOW_REMOTE_WRITES")?.is_some_and(lifts) {
            gate = Gate::default();
        }

        let mut exposure = Exposure::default();
        if let Some(schemas) = self.value("REBASE_SCHEMAS")? {
            exposure.schemas = schemas
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .map(str::to_owned)
                .collect();
        }
        exposure.request_role = request_role
            .or(self.value("REBASE_RLS_REQUEST_ROLE")?)
            .map(checked_role)
            .transpose()?;

        let mut pool = PoolOptions::default();
        pool.size = self.number("REBASE_POOL_SIZE", 1000)?.map_or(pool.size, |size| size as usize);
        let timeout = self.number("REBASE_STATEMENT_TIMEOUT_MS", 86_400_000)?;
        pool.statement_timeout =
            timeout.map_or(pool.statement_timeout, |ms| Duration::from_millis(ms.into()));
        let switch = (!is_overridden).then(|| Switch::of(&self.directory));
        Ok((Branches { main: Engine::new(source, exposure, pool), switch }, gate))
    }

    pub fn database_url(&self) -> Result<Option<String>> {
        self.value("DATABASE_URL")
    }

    /// `REBASE_RLS_GRANTS`, if set.
    pub fn manages_grants(&self) -> Result<Option<bool>> {
        match self.value("REBASE_RLS_GRANTS")?.map(|value| value.to_lowercase()).as_deref() {
            None => Ok(None),
            Some("managed") => Ok(Some(true)),
            Some("none") => Ok(Some(false)),
            Some(_) => bail!(
                "REBASE_RLS_GRANTS must be `managed` or `none`: nothing is granted for a whole schema"
            ),
        }
    }

    /// Whoever sets these expects less than the database's own login, and must not get it silently.
    fn refuse_unusable_credentials(&self) -> Result<()> {
        ensure!(
            self.value("REBASE_BASE_URL")?.is_none(),
            "REBASE_BASE_URL is set, but this server talks only to a database. Unset it, and set DATABASE_URL"
        );
        for name in ["REBASE_API_TOKEN", "REBASE_TOKEN"] {
            let token = self.value(name)?;
            ensure!(
                token.is_none() || token == self.value("REBASE_SERVICE_KEY")?,
                "{name} is not the project's service key, and no other key can be checked here. \
                 Unset it, and narrow the server with --as and --read-only"
            );
        }
        Ok(())
    }

    /// Such files can hide fields and filter rows, which serving the bare tables would undo.
    fn refuse_collection_files(&self) -> Result<()> {
        let found = COLLECTION_DIRECTORIES.iter().find(|path| self.directory.join(path).is_dir());
        match found.filter(|_| self.directory.join(MANIFEST).is_file()) {
            Some(path) => bail!(
                "This project defines collections in {path}, which this release cannot load. To serve \
                 its tables without their field rules and callbacks, start outside the project with DATABASE_URL set"
            ),
            None => Ok(()),
        }
    }

    fn setting(&self, name: &str) -> Result<Option<Setting>> {
        Ok(from_environment(name)?
            .or_else(|| self.from_files.get(name).filter(|s| !s.value.is_empty()).cloned()))
    }

    fn value(&self, name: &str) -> Result<Option<String>> {
        Ok(self.setting(name)?.map(|setting| setting.value))
    }

    fn number(&self, name: &str, max: u32) -> Result<Option<u32>> {
        let parse = |text: String| text.parse().ok().filter(|number| (1..=max).contains(number));
        self.value(name)?
            .map(|text| {
                parse(text)
                    .with_context(|| format!("{name} must be a whole number from 1 to {max}"))
            })
            .transpose()
    }
}

fn from_environment(name: &str) -> Result<Option<Setting>> {
    let Some(value) = std::env::var_os(name) else { return Ok(None) };
    let value = value.to_str().with_context(|| format!("{name} is not valid UTF-8"))?.trim();
    Ok((!value.is_empty()).then(|| Setting { value: value.to_owned(), origin: "the environment" }))
}

fn read_env_file(
    directory: &Path,
    file: &'static str,
    settings: &mut HashMap<String, Setting>,
) -> Result<()> {
    let Some(text) = crate::text_file::read(&directory.join(file))? else { return Ok(()) };
    // Only our lines are parsed. The rest are the app's, whose parser may accept what ours does not.
    for (line, number) in text.replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
        let declared = line.trim_start().trim_start_matches("export ").trim_start().to_uppercase();
        let name: String =
            declared.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '_').collect();
        if name != "DATABASE_URL" && !name.starts_with("REBASE_") {
            continue;
        }
        // The parser's own message would quote the line, password and all.
        let (_, value) = dotenvy::from_read_iter(line.as_bytes()).next().and_then(Result::ok).with_context(|| {
            format!("{file}, line {number}: cannot read {name}. Write it on one line as {name}='value'")
        })?;
        // It also expands `$word`, which in a password is never meant.
        let is_literal = !line.contains('$') || value.contains('$');
        ensure!(
            is_literal,
            "{file}, line {number}: {name} holds a $. Put the value in single quotes, with no variables in it"
        );
        settings.insert(name, Setting { value: value.trim().to_owned(), origin: file });
    }
    Ok(())
}

fn checked_role(name: String) -> Result<String> {
    // Room must be left for the suffixes of the roles that go with it.
    const MAX_BYTES: usize = 55;
    let is_valid = name.len() <= MAX_BYTES
        && name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_$".contains(c))
        && name != "none";
    ensure!(
        is_valid,
        "The request role must be one name of up to {MAX_BYTES} lower-case letters, digits, _ and $"
    );
    Ok(name)
}
