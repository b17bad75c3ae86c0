//! Making a server's data for the first time.
//!
//! `initdb` takes most of a start, so what it made for one throwaway server is archived for the
//! next. A durable server always gets its own, and with it an identity that no other has.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::unistd::geteuid;
use tempfile::NamedTempFile;

use super::cluster::{DATABASE, Durability, Login, SUPERUSER};
use super::launch::Launcher;
use crate::model::names::digest;

const LOCALE: &str = if cfg!(target_os = "linux") { "C.UTF-8" } else { "en_US.UTF-8" };
/// The data is built under this name, so that it is whole or absent.
const STAGING: &str = "partial";
const ARCHIVE_PREFIX: &str = "initdb-";
/// An archive holds the system's collations, which may change.
const ARCHIVE_LIFE: Duration = Duration::from_hours(7 * 24);

impl Launcher<'_> {
    pub fn create_data(&self) -> Result<Login> {
        let (home, login) = (self.cluster.home(), Login::random());
        self.cluster.save(&login)?;
        // The archive only saves time, so no failure of it fails the start.
        let archive = self.archive_path();
        if archive.as_ref().is_none_or(|archive| self.unpack(archive, &login).is_err()) {
            self.initialise(&login)?;
            archive.inspect(|archive| drop(self.pack(archive)));
        }
        fs::rename(home.join(STAGING), home.join("data"))?;
        self.cluster.sync(&File::open(&home)?)?;
        Ok(login)
    }

    fn initialise(&self, login: &Login) -> Result<()> {
        self.clear_staging()?;
        let home = self.cluster.home();
        let mut password_file = NamedTempFile::new_in(&home)?;
        password_file.write_all(login.password.as_bytes())?;
        self.account.take_over(password_file.path())?;
        let mut initdb = self.command(r#"exec "$@""#, "initdb", STAGING)?;
        initdb.args(["--auth=scram-sha-256", "--encoding=UTF8", "--locale", LOCALE]);
        initdb.args(["--username", SUPERUSER, "--pwfile"]);
        initdb.arg(self.reachable(password_file.path().strip_prefix(&home)?));
        self.run(initdb.args((!self.is_durable()).then_some("--no-sync")))?;
        self.execute(&format!("CREATE DATABASE {DATABASE}"))
    }

    /// Postgres's account runs `tar`, so that root follows no link of that account's making.
    fn pack(&self, archive: &Path) -> Result<()> {
        let file = NamedTempFile::with_prefix_in(ARCHIVE_PREFIX, self.cluster.binaries.cache()?)?;
        let mut tar = self.command(r#"exec tar -C "$3" -cf - . >&0"#, "postgres", STAGING)?;
        self.run(tar.stdin(file.as_file().try_clone()?))?;
        file.as_file().sync_all()?;
        Ok(file.persist(archive).map(drop)?)
    }

    fn unpack(&self, archive: &Path, login: &Login) -> Result<()> {
        let archive = File::open(archive)?;
        ensure!(archive.metadata()?.uid() == geteuid().as_raw(), "somebody else wrote it");
        self.clear_staging()?;
        let script = r#"mkdir -m 700 "$3" && exec tar -C "$3" -xf -"#;
        self.run(self.command(script, "postgres", STAGING)?.stdin(archive))?;
        self.execute(&format!("ALTER ROLE {SUPERUSER} PASSWORD '{}'", login.password))
    }

    /// Of these very programs. The archives that have grown old are removed.
    fn archive_path(&self) -> Option<PathBuf> {
        if self.is_durable() {
            return None;
        }
        let cache = self.cluster.binaries.cache().ok()?;
        let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
        for entry in cache.read_dir().ok()?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(ARCHIVE_PREFIX)
                && age(&entry.path()).is_some_and(|age| age > ARCHIVE_LIFE)
            {
                fs::remove_file(entry.path()).ok();
            }
        }
        let program = self.programs.join("postgres");
        let built = program.metadata().and_then(|own| Ok((own.modified()?, own.len()))).ok()?;
        let maker = (env!("CARGO_PKG_VERSION"), geteuid(), program, built);
        Some(cache.join(format!("{ARCHIVE_PREFIX}{}.tar", digest(&format!("{maker:?}"), 16))))
    }

    /// Runs one statement with no server. It is no argument, which other users could read.
    fn execute(&self, statement: &str) -> Result<()> {
        let mut input = tempfile::tempfile_in(&self.cluster.directory)?;
        writeln!(input, "{statement}")?;
        input.rewind()?;
        let script = format!(
            r#"exec "$1" --single "$2" "$3" -c exit_on_error=on -c fsync={} postgres"#,
            self.is_durable()
        );
        self.run(self.command(&script, "postgres", STAGING)?.stdin(input))
    }

    fn run(&self, step: &mut Command) -> Result<()> {
        ensure!(
            step.status()?.success(),
            "the data directory could not be made:\n{}",
            self.cluster.log_tail()
        );
        Ok(())
    }

    fn clear_staging(&self) -> std::io::Result<()> {
        let staging = self.cluster.home().join(STAGING);
        if staging.exists() { fs::remove_dir_all(staging) } else { Ok(()) }
    }

    fn is_durable(&self) -> bool {
        self.cluster.durability == Durability::Durable
    }
}
