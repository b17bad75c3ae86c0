//! `rebase db backup`: a dump, or for the embedded database with no `pg_dump`, a copy of its files.

use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::db::{Source, libpq_environment};
use crate::embedded::Binaries;
use crate::engine::Engine;

/// Backs up the database at `url`, into `directory`. Nothing has the result's name until it is whole.
pub(crate) async fn run(main: &Engine, url: &str, directory: &Path) -> Result<PathBuf> {
    let unwritable = || format!("Cannot write to {}", directory.display());
    if !directory.exists() {
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(directory)
            .with_context(unwritable)?;
        std::fs::write(directory.join(".gitignore"), "*\n")?;
    }
    let moment = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string();
    match (Binaries::from_environment().client("pg_dump"), main.source()) {
        (Some(program), _) => {
            let (file, path) = (
                tempfile::NamedTempFile::new_in(directory).with_context(unwritable)?,
                directory.join(format!("{moment}.dump")),
            );
            dump(&program, url, file.path()).await?;
            file.as_file().sync_all()?;
            file.persist_noclobber(&path)?;
            Ok(path)
        }
        (None, Source::Embedded(database)) => {
            let private = std::fs::Permissions::from_mode(0o700);
            let copy = tempfile::Builder::new()
                .permissions(private)
                .tempdir_in(directory)
                .with_context(unwritable)?;
            copy_running(main, database.directory(), copy.path()).await?;
            let path = directory.join(format!("{moment}.postgres"));
            std::fs::rename(copy.keep(), &path)?;
            Ok(path)
        }
        (None, _) => bail!(
            "A backup of this database needs pg_dump. Install Postgres's client programs, or name their directory in REBASE_PG_BIN"
        ),
    }
}

/// How to restore what [`run`] saved.
pub(crate) fn way_back(backup: &Path) -> &'static str {
    if backup.is_dir() {
        "To restore it, stop the project's processes and put it in the place of .rebase/postgres."
    } else {
        // A dump holds no roles.
        "To restore it: rebase db setup, and then pg_restore --clean --if-exists --single-transaction --dbname URL FILE"
    }
}

async fn dump(program: &Path, url: &str, file: &Path) -> Result<()> {
    let mut command = tokio::process::Command::new(program);
    // On the command line, any user of this machine could read the password.
    command
        .envs(libpq_environment(url)?)
        .args(["--format=custom", "--no-password", "--file"])
        .arg(file);
    let output = command
        .kill_on_drop(true)
        .output()
        .await
        .with_context(|| format!("Cannot run {}", program.display()))?;
    ensure!(
        output.status.success(),
        "Nothing was backed up. {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

/// Postgres's own way to copy a running server: the files, and then the log that mends them.
async fn copy_running(main: &Engine, from: &Path, to: &Path) -> Result<()> {
    let connection = main.control().connection().await?;
    let owner = connection.owner();
    let is_modern: bool = owner
        .json("SELECT to_json(current_setting('server_version_num')::int >= 150000)", &[])
        .await?;
    let (start, stop) = if is_modern {
        ("pg_backup_start('rebase', true)", "pg_backup_stop(false)")
    } else {
        ("pg_start_backup('rebase', true, false)", "pg_stop_backup(false, false)")
    };
    // The slot keeps the log from being recycled, until this connection ends.
    owner.execute(&format!("SELECT pg_create_physical_replication_slot('backup_' || pg_backend_pid(), true, true); SELECT {start}")).await?;
    let (data, log) = (Path::new("cluster/data"), Path::new("cluster/data/pg_wal"));
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(to.join("cluster"))?;
    copy_tree(&from.join(data), &to.join(data))?;
    let label: String = owner.json(&format!("SELECT to_json(labelfile) FROM {stop}"), &[]).await?;
    copy_tree(&from.join(log), &to.join(log))?;
    std::fs::write(to.join(data).join("backup_label"), label)?;
    std::fs::copy(from.join("server.json"), to.join("server.json"))?;
    nix::unistd::sync();
    Ok(())
}

fn copy_tree(from: &Path, to: &Path) -> std::io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(to)?;
    if from.ends_with("pg_replslot") {
        return Ok(());
    }
    for entry in from.read_dir()? {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type()?);
        let copied = match name.to_str() {
            Some("postmaster.pid" | "postmaster.opts" | "pg_wal" | "pg_internal.init") => Ok(()),
            _ if kind.is_dir() => copy_tree(&entry.path(), &to.join(&name)),
            _ if kind.is_file() => std::fs::copy(entry.path(), to.join(&name)).map(drop),
            _ => Err(std::io::Error::other(format!(
                "{} is a link, such as a tablespace's. Install pg_dump",
                entry.path().display()
            ))),
        };
        // The log says what became of a file that went away meanwhile.
        copied.or_else(
            |error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) },
        )?;
    }
    Ok(())
}
