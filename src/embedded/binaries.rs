//! Finding the Postgres programs to run.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::account::Account;
use super::download;
use crate::progress;

const OLDEST_MAJOR: u32 = 14;

/// Where packages put one directory for each version: the parent, and how its entries start.
const PACKAGE_HOMES: [(&str, &str); 7] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/usr/libexec", "postgresql"),
    ("/usr/local", "pgsql"),
    ("/usr/local/opt", "postgresql"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/Applications/Postgres.app/Contents/Versions", ""),
];

/// Where to get Postgres. The default is the newest one installed, or else a download.
#[derive(Debug, Clone, Default)]
pub struct Binaries {
    /// A directory with `postgres` and `initdb`, or the word `download` to skip installed ones.
    pub directory: Option<PathBuf>,
    /// Where downloads are kept, and the empty data that throwaway servers start from.
    pub cache: Option<PathBuf>,
    /// A Maven repository's origin to download from, in place of pg-embed's default.
    pub mirror: Option<String>,
}

impl Binaries {
    /// Reads `REBASE_PG_BIN`, `REBASE_PG_CACHE` and `REBASE_PG_MIRROR`.
    pub fn from_environment() -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        Self {
            directory: variable("REBASE_PG_BIN").map(PathBuf::from),
            cache: variable("REBASE_PG_CACHE").map(PathBuf::from),
            mirror: variable("REBASE_PG_MIRROR"),
        }
    }

    /// A client program: the one in the chosen directory, or else the newest that is installed.
    pub(crate) fn client(&self, name: &str) -> Option<PathBuf> {
        match self.directory.as_ref().filter(|directory| directory.as_os_str() != "download") {
            Some(directory) => Some(directory.join(name)).filter(|program| program.is_file()),
            None => installed(name)
                .map(|directory| directory.join(name))
                .max_by_key(|program| version(program, Account::Ours).ok()),
        }
    }

    /// Creates it if need be.
    pub(super) fn cache(&self) -> Result<PathBuf> {
        let cache = match &self.cache {
            Some(cache) => std::path::absolute(cache)?,
            // Root's home is closed to the account that will run the programs.
            None if nix::unistd::geteuid().is_root() => PathBuf::from("/var/cache/rebase-postgres"),
            None => dirs::cache_dir()
                .context("There is no home directory: set REBASE_PG_CACHE")?
                .join("rebase/postgres"),
        };
        if !cache.exists() {
            fs::create_dir_all(&cache).with_context(|| {
                format!("Cannot create {}: set REBASE_PG_CACHE", cache.display())
            })?;
            open_to_all(&cache)?;
        }
        Ok(cache)
    }

    /// The directory of programs for data of version `major`, or for new data.
    pub(super) fn locate(&self, major: Option<u32>, account: Account) -> Result<PathBuf> {
        let fits = |found: u32| major.map_or(found >= OLDEST_MAJOR, |major| found == major);
        match &self.directory {
            Some(word) if word.as_os_str() == "download" => return download::provide(self, major),
            Some(directory) => {
                let directory = std::path::absolute(directory)?;
                let found = version(&directory.join("postgres"), account).context(
                    "REBASE_PG_BIN must name a directory with `postgres` and `initdb` that an \
                     unprivileged user can run",
                )?;
                ensure!(
                    found >= OLDEST_MAJOR,
                    "REBASE_PG_BIN holds Postgres {found}, and {OLDEST_MAJOR} or newer is needed"
                );
                if fits(found) {
                    return Ok(directory);
                }
                progress::notice(format_args!(
                    "REBASE_PG_BIN holds Postgres {found}, which cannot open this data. Looking for the version that made it."
                ));
            }
            None => {}
        }
        let usable = installed("initdb").filter_map(|directory| {
            Some((version(&directory.join("postgres"), account).ok()?, directory))
        });
        match usable.filter(|(found, _)| fits(*found)).max_by_key(|(found, _)| *found) {
            Some((_, directory)) => Ok(directory),
            None => download::provide(self, major),
        }
    }
}

pub(super) fn open_to_all(directory: &Path) -> std::io::Result<()> {
    fs::set_permissions(directory, Permissions::from_mode(0o755))
}

/// The directories that have this program.
fn installed(program: &str) -> impl Iterator<Item = PathBuf> {
    let packaged = PACKAGE_HOMES.into_iter().flat_map(|(parent, prefix)| {
        let entries = Path::new(parent).read_dir().into_iter().flatten().flatten();
        let versions =
            entries.filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix));
        versions.flat_map(|entry| [entry.path().join("bin"), entry.path()])
    });
    let on_path: Vec<_> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    packaged
        .chain(on_path)
        .filter(move |directory| directory.is_absolute() && directory.join(program).is_file())
}

fn version(program: &Path, account: Account) -> Result<u32> {
    let output = account.command(program).arg("--version").output();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    // "postgres (PostgreSQL) 15.18 (Debian ...)"
    let text = String::from_utf8_lossy(&output.stdout);
    let major = text.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok());
    major.with_context(|| {
        format!(
            "{} gave no version: {}",
            program.display(),
            String::from_utf8_lossy(&output.stderr)
        )
    })
}
