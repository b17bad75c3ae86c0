//! One server's directory: creating its data, and starting and stopping the server on it.
//!
//! ```text
//! server.json    the format, the password and the port
//! server.log     locked for as long as any process of the server lives
//! cluster/data   Postgres's own directory, owned by the account that it runs as
//! ```

use std::fs::{self, File, Permissions, TryLockError};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::Binaries;
use super::account::Account;

pub(super) const DATABASE: &str = "rebase";
pub(super) const SUPERUSER: &str = "postgres";

/// The newest layout of the directory that this build understands.
const FORMAT: u32 = 1;
const POLL: Duration = Duration::from_millis(2);
/// Recovery after a crash and the checkpoint of a shutdown both grow with the data.
const PATIENCE: Duration = Duration::from_mins(5);
const LOCALE: &str = if cfg!(target_os = "linux") { "C.UTF-8" } else { "en_US.UTF-8" };

#[derive(Debug)]
pub(super) struct Cluster {
    pub directory: PathBuf,
    pub binaries: Binaries,
    pub durability: Durability,
    /// As `name=value`.
    pub settings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Durability {
    Durable,
    Throwaway,
}

/// The contents of `server.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct Login {
    format: u32,
    pub password: String,
    /// Reused while it stays free, so that a URL keeps working.
    pub port: u16,
}

impl std::fmt::Debug for Login {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Login").field("port", &self.port).finish_non_exhaustive()
    }
}

impl Cluster {
    /// Creates the directory, closed to other users and to git.
    pub fn prepare_directory(&self) -> Result<()> {
        let prepare = || {
            fs::create_dir_all(&self.directory)?;
            fs::set_permissions(&self.directory, Permissions::from_mode(0o700))?;
            let mut ignore = self.open(".gitignore")?;
            if ignore.metadata()?.len() == 0 { ignore.write_all(b"*\n") } else { Ok(()) }
        };
        prepare().with_context(|| {
            format!(
                "cannot write to {}. Set REBASE_PROJECT_DIR to a directory of yours",
                self.directory.display()
            )
        })
    }

    /// Opens one of our files, creating it if need be.
    pub fn open(&self, name: &str) -> std::io::Result<File> {
        let file = File::options().create(true).append(true).open(self.directory.join(name))?;
        self.leave_to_owner(&file)?;
        Ok(file)
    }

    /// Keeps a run under `sudo` from locking the project's owner out.
    pub fn leave_to_owner(&self, file: &File) -> std::io::Result<()> {
        let (directory, file_owner) = (self.directory.metadata()?, file.metadata()?.uid());
        if file_owner == directory.uid() || !nix::unistd::geteuid().is_root() {
            return Ok(());
        }
        std::os::unix::fs::fchown(file, Some(directory.uid()), Some(directory.gid()))
    }

    pub fn login(&self) -> Result<Login> {
        let path = self.directory.join("server.json");
        let read = || anyhow::Ok(serde_json::from_slice::<serde_json::Value>(&fs::read(&path)?)?);
        let unreadable = || {
            format!(
                "{} holds the database's password, and cannot be read. Restore it from a backup",
                path.display()
            )
        };
        let saved = read().with_context(unreadable)?;
        ensure!(
            saved["format"].as_u64().is_some_and(|format| format <= FORMAT.into()),
            "{} has format {}, and this release knows formats up to {FORMAT}. Upgrade rebase-mcp",
            path.display(),
            saved["format"]
        );
        serde_json::from_value(saved).with_context(unreadable)
    }

    /// Starts the server, which runs until nobody holds `fifo` open for writing.
    pub fn start(&self, fifo: &File) -> Result<Login> {
        let log = self.wait_until_stopped()?;
        log.set_len(0)?;
        let (home, data) = (self.home(), self.home().join("data"));
        let existing = data.exists().then(|| self.login()).transpose()?;
        let major = existing.as_ref().map(|_| major_version(&data)).transpose()?;
        let account = Account::for_data(&data)?;
        let launcher = Launcher {
            cluster: self,
            programs: self.binaries.locate(major, account)?,
            account,
            log,
        };
        fs::create_dir_all(&home)?;
        if existing.is_some() {
            // A copy may have opened it up, and Postgres would then refuse it.
            fs::set_permissions(&data, Permissions::from_mode(0o700))?;
        }
        account.take_over(&home)?;
        let mut login = existing.map_or_else(|| launcher.create_data(), Ok)?;

        // Another program can take the port between our look and the server's start.
        for _ in 0..3 {
            login.port = free_port(login.port)?;
            self.save(&login)?;
            if launcher.serve(login.port, fifo)? {
                return Ok(login);
            }
        }
        bail!("Postgres did not start:\n{}", self.log_tail())
    }

    /// Waits for every process of a server to end, and returns the log, locked.
    pub fn wait_until_stopped(&self) -> Result<File> {
        const WATCHDOG_DELAY: Duration = Duration::from_secs(1);

        let (log, started) = (self.open("server.log")?, Instant::now());
        let mut has_signalled = false;
        loop {
            match log.try_lock() {
                Ok(()) => return Ok(log),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) => std::thread::sleep(POLL),
            }
            ensure!(
                started.elapsed() < PATIENCE,
                "the previous server does not stop:\n{}",
                self.log_tail()
            );
            // Its watchdog may have been killed.
            if started.elapsed() > WATCHDOG_DELAY
                && !std::mem::replace(&mut has_signalled, true)
                && let Some(pid) =
                    self.pid_file_line(0).and_then(|pid| pid.parse().ok()).filter(|pid| *pid > 1)
            {
                kill(Pid::from_raw(pid), Signal::SIGINT).ok();
            }
        }
    }

    pub fn is_ready(&self) -> bool {
        self.pid_file_line(7).is_some_and(|status| status.trim() == "ready")
    }

    fn home(&self) -> PathBuf {
        self.directory.join("cluster")
    }

    fn pid_file(&self) -> PathBuf {
        self.home().join("data/postmaster.pid")
    }

    fn pid_file_line(&self, index: usize) -> Option<String> {
        fs::read_to_string(self.pid_file()).ok()?.lines().nth(index).map(str::to_owned)
    }

    fn save(&self, login: &Login) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        serde_json::to_writer(&mut file, login)?;
        self.leave_to_owner(file.as_file())?;
        self.sync(file.as_file())?;
        file.persist(self.directory.join("server.json"))?;
        Ok(self.sync(&File::open(&self.directory)?)?)
    }

    fn sync(&self, file: &File) -> std::io::Result<()> {
        if self.durability == Durability::Durable { file.sync_all() } else { Ok(()) }
    }

    fn log_tail(&self) -> String {
        let log = fs::read(self.directory.join("server.log")).unwrap_or_default();
        String::from_utf8_lossy(&log[log.len().saturating_sub(1500)..]).trim().to_owned()
    }
}

/// Runs Postgres's programs on a cluster. They inherit the locked log.
struct Launcher<'a> {
    cluster: &'a Cluster,
    programs: PathBuf,
    account: Account,
    log: File,
}

impl Launcher<'_> {
    /// Builds the data under another name, so that it is whole or absent.
    fn create_data(&self) -> Result<Login> {
        let (home, staging) = (self.cluster.home(), self.cluster.home().join("partial"));
        if staging.exists() {
            fs::remove_dir_all(&staging)?;
        }
        let random = || uuid::Uuid::new_v4().simple().to_string();
        let login = Login { format: FORMAT, password: random() + &random(), port: 0 };
        self.cluster.save(&login)?;

        let mut password_file = tempfile::NamedTempFile::new_in(&home)?;
        password_file.write_all(login.password.as_bytes())?;
        self.account.take_over(password_file.path())?;
        let is_durable = self.cluster.durability == Durability::Durable;
        let mut initdb = self.command("exec \"$@\"", "initdb", "partial")?;
        initdb.args([
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale",
            LOCALE,
            "--username",
            SUPERUSER,
        ]);
        initdb.arg("--pwfile").arg(self.reachable(password_file.path().strip_prefix(&home)?));
        initdb.args((!is_durable).then_some("--no-sync"));

        let create = format!(
            "echo 'CREATE DATABASE {DATABASE}' | \"$1\" --single \"$2\" \"$3\" -c exit_on_error=on -c fsync={is_durable} postgres"
        );
        for mut step in [initdb, self.command(&create, "postgres", "partial")?] {
            ensure!(
                step.status()?.success(),
                "the data directory could not be made:\n{}",
                self.cluster.log_tail()
            );
        }
        fs::rename(&staging, home.join("data"))?;
        self.cluster.sync(&File::open(&home)?)?;
        Ok(login)
    }

    /// Whether the server came up.
    fn serve(&self, port: u16, fifo: &File) -> Result<bool> {
        // No process of the last server is left, but its id may be another program's by now.
        fs::remove_file(self.cluster.pid_file()).ok();
        let tuning: &[&str] = match self.cluster.durability {
            Durability::Durable => &["fsync=on", "max_connections=200"],
            Durability::Throwaway => &[
                "fsync=off",
                "synchronous_commit=off",
                "full_page_writes=off",
                "max_connections=500",
            ],
        };
        let port = format!("port={port}");
        let fixed =
            ["listen_addresses=127.0.0.1", "unix_socket_directories=", "timezone=UTC", &port];
        let settings = fixed
            .iter()
            .chain(tuning)
            .copied()
            .chain(self.cluster.settings.iter().map(String::as_str));

        let mut command = self.command(include_str!("watchdog.sh"), "postgres", "data")?;
        let mut watchdog = command
            .args(settings.flat_map(|setting| ["-c", setting]))
            .stdin(fifo.try_clone()?)
            .spawn()?;
        let started = Instant::now();
        while !self.cluster.is_ready() {
            if watchdog.try_wait()?.is_some() {
                return Ok(false);
            }
            ensure!(
                started.elapsed() < PATIENCE,
                "Postgres is not getting ready:\n{}",
                self.cluster.log_tail()
            );
            std::thread::sleep(POLL);
        }
        std::thread::spawn(move || watchdog.wait());
        Ok(true)
    }

    /// A shell script that gets `program -D data` as its arguments, and `cluster/` open as file 4.
    /// Its process group is its own, so Ctrl-C on one user does not stop the others' server.
    fn command(&self, script: &str, program: &str, data: &str) -> Result<Command> {
        let mut command = self.account.command(Path::new("/bin/sh"));
        command
            .args(["-c", &format!("exec 4<&1 1>&2\n{script}"), "rebase-postgres"])
            .arg(self.programs.join(program))
            .arg("-D")
            .arg(self.reachable(Path::new(data)))
            .stdin(Stdio::null())
            .stdout(File::open(self.cluster.home())?)
            .stderr(self.log.try_clone()?)
            .process_group(0);
        Ok(command)
    }

    /// A path inside `cluster/`. Root's Postgres gets there through the open file, since it may
    /// not pass the directories above.
    fn reachable(&self, inside: &Path) -> PathBuf {
        match self.account {
            Account::Unprivileged { .. } if cfg!(target_os = "linux") => {
                Path::new("/proc/self/fd/4").join(inside)
            }
            _ => self.cluster.home().join(inside),
        }
    }
}

fn major_version(data: &Path) -> Result<u32> {
    let path = data.join("PG_VERSION");
    let read = || anyhow::Ok(fs::read_to_string(&path)?.trim().parse()?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn free_port(preferred: u16) -> std::io::Result<u16> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    Ok(bind(preferred).or_else(|_| bind(0))?.local_addr()?.port())
}
