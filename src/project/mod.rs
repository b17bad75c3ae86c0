//! A project's directory and settings: the environment first, then its `.env`.

mod serving;
mod sign_in;
mod site;
mod storage;
mod values;
mod variables;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

pub(crate) use site::Connection;

use crate::branches::{Branches, Switch};
use crate::db::{Address, PoolOptions, Source};
use crate::embedded::{Binaries, ProjectDatabase};
use crate::engine::Engine;
use crate::introspect::Exposure;
use crate::loader::{MANIFEST, ProjectFiles};
use crate::model::{Overrides, checked_role, rls_variable};
use crate::tools::Gate;
use variables::{Setting, from_environment, read_env_file};

const REQUEST_ROLE: &str = "REBASE_RLS_REQUEST_ROLE";
/// An earlier one wins.
const ENV_FILES: [&str; 2] = [".env", "app/.env"];

#[derive(Clone)]
pub(crate) struct Project {
    directory: PathBuf,
    /// Whether it is one from the registry, which the settings in the environment are not for.
    is_registered: bool,
    /// A line that cannot be read is an error only once its setting is needed.
    from_files: HashMap<String, Result<Setting, String>>,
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
        Self::at(directory)
    }

    pub fn at(directory: PathBuf) -> Result<Self> {
        let mut from_files = HashMap::new();
        // With no directory, it is only a database.
        for file in ENV_FILES.into_iter().rev().filter(|_| directory.is_absolute()) {
            read_env_file(&directory, file, &mut from_files)?;
        }
        Ok(Self { directory, is_registered: false, from_files })
    }

    /// This project's database with its branches, and the gate that guards writes to them.
    pub fn open(
        &self,
        database_url: Option<String>,
        request_role: Option<String>,
    ) -> Result<(Branches, Gate)> {
        let given = |value: Option<String>, origin| value.map(|value| Setting { value, origin });
        let url =
            given(database_url, if self.is_registered { "the registry" } else { "--database-url" })
                .or(self.setting("DATABASE_URL")?);
        let is_overridden = url.as_ref().is_some_and(|url| !ENV_FILES.contains(&url.origin));
        let overrides = Overrides {
            database_url: url.as_ref().map(|url| url.value.clone()),
            ..self.overrides()?
        };
        let (source, gate) = match url {
            Some(Setting { value, origin }) => {
                let mut address = Address::parse(&value)
                    .with_context(|| format!("DATABASE_URL (from {origin}) cannot be used"))?;
                if let Some(url) = self.value("DATABASE_READ_URL")? {
                    address = address.with_replica(
                        Address::parse(&url).context("DATABASE_READ_URL cannot be used")?,
                    );
                }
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
        let exposure = self.exposure(request_role)?;
        let mut pool = PoolOptions::default();
        pool.size = self.number("REBASE_POOL_SIZE", 1000)?.map_or(pool.size, |size| size as usize);
        let timeout = self.number("REBASE_STATEMENT_TIMEOUT_MS", 86_400_000)?;
        pool.statement_timeout =
            timeout.map_or(pool.statement_timeout, |ms| Duration::from_millis(ms.into()));
        let switch = (!is_overridden).then(|| Switch::of(&self.directory));
        let files = Arc::new(ProjectFiles::new(&self.directory, overrides));
        Ok((
            Branches::of(Engine::of_project(source, exposure, pool, Some(files)), switch),
            gate.lifted_if(lifts_gate()?),
        ))
    }

    pub fn exposure(&self, request_role: Option<String>) -> Result<Exposure> {
        let mut exposure = Exposure::default();
        let schemas = self.list("REBASE_SCHEMAS", "names", |name| Some(name.to_owned()))?;
        if !schemas.is_empty() {
            exposure.schemas = schemas;
        }
        let named =
            request_role.or(self.value(REQUEST_ROLE)?.filter(|role| !role.starts_with('{')));
        exposure.request_role = named
            .map(checked_role)
            .transpose()
            .map_err(|rule| anyhow!("The request role {rule}"))?;
        Ok(exposure)
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn files(&self) -> Result<ProjectFiles> {
        Ok(ProjectFiles::new(&self.directory, self.overrides()?))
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

    /// What the variables say about collections and their policies.
    fn overrides(&self) -> Result<Overrides> {
        let mut overrides = Overrides { grants: self.manages_grants()?, ..Overrides::default() };
        for key in ["provisionRole", "policyTarget", "adminPolicies", "defaultPolicies", "identity"]
        {
            if let Some(text) = self.value(rls_variable(key))? {
                overrides.rls[key] =
                    text.to_lowercase().parse::<bool>().map_or_else(|_| text.into(), Into::into);
            }
        }
        if let Some(roles) = self.value(REQUEST_ROLE)?.filter(|role| role.starts_with('{')) {
            let form = r#"{"anonymous": "anon", "signedIn": "authenticated"}"#;
            overrides.rls["requestRole"] = serde_json::from_str(&roles)
                .ok()
                .with_context(|| format!("{REQUEST_ROLE} must be a role, or '{form}'"))?;
        }
        overrides.test_schema =
            self.value("REBASE_TEST_SCHEMA")?.map(|path| self.directory.join(path));
        overrides.withheld_variables = self.withheld_variables();
        if let Some(text) = self.value("REBASE_FUNCTIONS_TIMEOUT_MS")? {
            let ms: u32 = text
                .parse()
                .ok()
                .context("REBASE_FUNCTIONS_TIMEOUT_MS must be a whole number, or 0 for no limit")?;
            overrides.function_timeout =
                Duration::from_millis(if ms == 0 { u32::MAX } else { ms }.into());
        }
        overrides.is_strict = self
            .value("REBASE_STRICT_COLLECTION_CONFIG")?
            .is_some_and(|mode| mode.eq_ignore_ascii_case("error"));
        let timeout = self.number("REBASE_LOCK_TIMEOUT_MS", 86_400_000)?;
        overrides.lock_timeout =
            timeout.map_or(overrides.lock_timeout, |ms| Duration::from_millis(ms.into()));
        Ok(overrides)
    }

    /// A registered project's programs get only what any program needs, and nothing that could be another's secret.
    fn withheld_variables(&self) -> Vec<String> {
        const HARMLESS: [&str; 11] = [
            "PATH",
            "HOME",
            "USER",
            "LOGNAME",
            "TMPDIR",
            "TZ",
            "LANG",
            "LC_",
            "XDG_",
            "REBASE_PG_",
            "REBASE_MCP_ALLOW_REMOTE_WRITES",
        ];
        let is_harmless = |name: &String| {
            HARMLESS.iter().any(|own| name == own || own.ends_with('_') && name.starts_with(own))
        };
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        names.filter(|name| self.is_registered && !is_harmless(name)).collect()
    }
}

/// Never from `.env`: whoever can write a project's files must not be able to lift the gate.
fn lifts_gate() -> Result<bool> {
    let setting = from_environment("REBASE_MCP_ALLOW_REMOTE_WRITES")?;
    Ok(setting.is_some_and(|setting| {
        ["true", "1", "yes"].contains(&setting.value.to_lowercase().as_str())
    }))
}
