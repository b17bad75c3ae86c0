//! The system account that Postgres runs as. It refuses to run as root.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd::{User, geteuid};

#[derive(Debug, Clone, Copy)]
pub(super) enum Account {
    Ours,
    /// We are root.
    Unprivileged {
        uid: u32,
        gid: u32,
    },
}

impl Account {
    /// For root, the owner of `existing` if there is one, as Postgres opens only its own data.
    pub fn for_data(existing: &Path) -> Result<Self> {
        if !geteuid().is_root() {
            return Ok(Self::Ours);
        }
        if let Some(owner) = existing.metadata().ok().filter(|data| data.uid() != 0) {
            return Ok(Self::Unprivileged { uid: owner.uid(), gid: owner.gid() });
        }
        let user =
            ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok()?);
        let user = user
            .context("Postgres cannot run as root, and there is no user `postgres` or `nobody`")?;
        Ok(Self::Unprivileged { uid: user.uid.as_raw(), gid: user.gid.as_raw() })
    }

    /// A command that runs as this account, and sees none of our secrets or `PG*` variables.
    pub fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        let is_kept =
            |(name, _): &(std::ffi::OsString, _)| name == "PATH" || name == "LD_LIBRARY_PATH";
        command
            .env_clear()
            .envs(std::env::vars_os().filter(is_kept))
            .env("LC_ALL", "C")
            .current_dir("/");
        if let Self::Unprivileged { uid, gid } = self {
            command.uid(uid).gid(gid);
        }
        command
    }

    /// Hands over what root owns, which is everything after a copy made by root. It does not enter
    /// what the account owns already, where a link could lead root astray.
    pub fn take_over(self, path: &Path) -> std::io::Result<()> {
        let Self::Unprivileged { uid, gid } = self else { return Ok(()) };
        let metadata = path.symlink_metadata()?;
        if metadata.uid() != 0 {
            return Ok(());
        }
        if metadata.is_dir() {
            for entry in path.read_dir()? {
                self.take_over(&entry?.path())?;
            }
        }
        std::os::unix::fs::lchown(path, Some(uid), Some(gid))
    }
}
