//! A server for tests that is kept on disk between runs, so that only the first pays for `initdb`.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::Binaries;
use super::cluster::{Cluster, DATABASE, Durability};
use super::membership::Membership;

/// Beside the one in use, so that going back to a recent schema is quick.
const KEPT: usize = 3;
/// One that was used this lately may be starting.
const GRACE: Duration = Duration::from_mins(1);

/// Processes that ask for the same one share it. It stops with the last of them.
#[derive(Debug)]
pub(crate) struct CachedServer(Membership);

impl CachedServer {
    pub fn join(shelf: &Path, key: &str, binaries: Binaries) -> Result<Self> {
        let directory =
            shelf.join(crate::model::names::digest(&format!("{key} {:?}", binaries.directory), 16));
        File::open(&directory).and_then(|present| present.set_modified(SystemTime::now())).ok();
        clear_idle(shelf, &directory);
        let settings = vec!["max_locks_per_transaction=256".to_owned()];
        let cluster =
            Arc::new(Cluster { directory, binaries, durability: Durability::Throwaway, settings });
        let joined = Membership::join(&cluster);
        joined.map(Self).with_context(|| {
            format!(
                "Cannot start the Postgres for tests. It is only a cache: try deleting {}",
                shelf.display()
            )
        })
    }

    pub fn url(&self) -> String {
        self.0.url(DATABASE)
    }
}

fn clear_idle(shelf: &Path, in_use: &Path) {
    let entries = shelf.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
    let is_other_server =
        |path: &std::path::PathBuf| path != in_use && path.join("server.json").exists();
    let mut others: Vec<_> =
        entries.filter(is_other_server).filter_map(|path| Some((age(&path)?, path))).collect();
    others.sort();
    for (_, path) in others.into_iter().skip(KEPT).filter(|(age, _)| *age > GRACE) {
        if File::open(path.join("server.log")).is_ok_and(|log| log.try_lock().is_ok()) {
            std::fs::remove_dir_all(path).ok();
        }
    }
}
