//! Starting a server.

use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::account::Account;
use super::cluster::{Cluster, Durability, Login, PATIENCE, POLL};

/// Starts the server, which runs until nobody holds `fifo` open for writing.
pub(super) fn start(cluster: &Cluster, fifo: &File) -> Result<Login> {
    let log = cluster.wait_until_stopped()?;
    log.set_len(0)?;
    let (home, data) = (cluster.home(), cluster.home().join("data"));
    let existing = data.exists().then(|| cluster.login()).transpose()?;
    let major = existing.as_ref().map(|_| major_version(&data)).transpose()?;
    let account = Account::for_data(&data)?;
    let launcher =
        Launcher { cluster, programs: cluster.binaries.locate(major, account)?, account, log };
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
        cluster.save(&login)?;
        if launcher.serve(login.port, fifo)? {
            return Ok(login);
        }
    }
    bail!("Postgres did not start:\n{}", cluster.log_tail())
}

/// Runs Postgres's programs on a cluster. They inherit the locked log.
pub(super) struct Launcher<'a> {
    pub cluster: &'a Cluster,
    pub programs: PathBuf,
    pub account: Account,
    log: File,
}

impl Launcher<'_> {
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
    pub fn command(&self, script: &str, program: &str, data: &str) -> Result<Command> {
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
    pub fn reachable(&self, inside: &Path) -> PathBuf {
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
