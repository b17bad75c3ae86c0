//! How processes share one server.
//!
//! ```text
//! door.lock    held while joining or leaving, so that one process does so at a time
//! users.lock   shared by the members, so that the first and the last can tell that they are
//! users.fifo   held open by the members; the server's watchdog waits for its end
//! ```

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

use super::cluster::{Cluster, Login, SUPERUSER};
use super::launch;

/// Keeps the server running.
#[derive(Debug)]
pub(super) struct Membership {
    cluster: Arc<Cluster>,
    login: Login,
    users: File,
    fifo: Option<File>,
}

impl Membership {
    /// Joins the running server, or starts it.
    pub fn join(cluster: &Arc<Cluster>) -> Result<Self> {
        cluster.prepare_directory()?;
        let _door = Door::lock(cluster)?;
        let users = cluster.open("users.lock")?;
        // A server with no members is on its way out, even if it still answers.
        let has_members = users.try_lock().is_err();
        users.lock_shared()?;

        // Opening a FIFO to write fails at once if no watchdog is reading it.
        let fifo_path = fifo_path(cluster);
        let open = |write: bool| {
            File::options()
                .read(!write)
                .write(write)
                .custom_flags(OFlag::O_NONBLOCK.bits())
                .open(&fifo_path)
        };
        let running = has_members.then(|| open(true).ok()).flatten().filter(|_| cluster.is_ready());
        let (fifo, login) = if let Some(fifo) = running {
            (fifo, cluster.login()?)
        } else {
            drop(cluster.wait_until_stopped()?);
            if !fifo_path.exists() {
                nix::unistd::mkfifo(&fifo_path, Mode::S_IRUSR | Mode::S_IWUSR)
                    .with_context(|| format!("cannot make the FIFO {}", fifo_path.display()))?;
            }
            let (_first_reader, fifo) = (open(false)?, open(true)?);
            cluster.leave_to_owner(&fifo)?;
            (fifo, launch::start(cluster, &File::open(&fifo_path)?)?)
        };
        Ok(Self { cluster: Arc::clone(cluster), login, users, fifo: Some(fifo) })
    }

    pub fn port(&self) -> u16 {
        self.login.port
    }

    pub fn url(&self, database: &str) -> String {
        let Login { password, port, .. } = &self.login;
        format!("postgres://{SUPERUSER}:{password}@127.0.0.1:{port}/{database}?sslmode=disable")
    }

    /// The last member waits for the server, so that its files are at rest once we have exited.
    fn leave(&mut self) -> Result<()> {
        // If the directory was deleted or replaced, the server that is there now is not ours.
        if self.users.metadata()?.ino()
            != self.cluster.directory.join("users.lock").metadata()?.ino()
        {
            return Ok(());
        }
        let _door = Door::lock(&self.cluster)?;
        self.fifo = None;
        self.users.unlock()?;
        if self.users.try_lock().is_ok() {
            self.users.unlock()?;
            self.cluster.wait_until_stopped()?;
            std::fs::remove_file(fifo_path(&self.cluster))?;
        }
        Ok(())
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        // If this fails, closing the FIFO still stops the server.
        self.leave().ok();
    }
}

fn fifo_path(cluster: &Cluster) -> PathBuf {
    cluster.directory.join("users.fifo")
}

struct Door(File);

impl Door {
    fn lock(cluster: &Cluster) -> std::io::Result<Self> {
        let file = cluster.open("door.lock")?;
        file.lock()?;
        Ok(Self(file))
    }
}

impl Drop for Door {
    /// Closing would not do: a child that another thread has forked may still share the file.
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}
