//! Downloading Postgres, once for all projects. Of pg-embed, only the fetch and the unpacking
//! are used: its own cache counts a half-unpacked directory as complete.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use pg_embed::pg_fetch::{
    PG_V14, PG_V15, PG_V16, PG_V17, PG_V18, PgFetchSettings, PostgresVersion,
};

use super::binaries::{Binaries, open_to_all};
use crate::progress;

/// Newest first.
const VERSIONS: [PostgresVersion; 5] = [PG_V18, PG_V17, PG_V16, PG_V15, PG_V14];
const PATIENCE: Duration = Duration::from_mins(10);

/// The directory of programs for `major`, or for the newest version.
pub(super) fn provide(binaries: &Binaries, major: Option<u32>) -> Result<PathBuf> {
    let prefix = major.map_or_default(|major| format!("{major}."));
    let advice = match major {
        Some(major) => format!(
            "This data was made by Postgres {major}. Install that version, or name its directory in REBASE_PG_BIN"
        ),
        None => {
            "Install Postgres 14 or newer, name its directory in REBASE_PG_BIN, or set DATABASE_URL"
                .to_owned()
        }
    };
    let version = VERSIONS
        .into_iter()
        .find(|version| version.0.starts_with(&prefix))
        .context(advice.clone())?;
    let mut settings = PgFetchSettings { version, ..PgFetchSettings::default() };
    if let Some(mirror) = &binaries.mirror {
        mirror.trim_end_matches('/').clone_into(&mut settings.host);
    }

    let cache = binaries.cache()?;
    let home = cache.join(format!("{}-{}", version.0, settings.platform()));
    if !home.exists() {
        let lock = File::create(cache.join("download.lock"))?;
        lock.lock()?;
        if !home.exists() {
            let fetched =
                std::thread::scope(|scope| scope.spawn(|| fetch(&settings, &cache, &home)).join());
            let fetched = fetched.unwrap_or_else(|_| Err(anyhow!("the download panicked")));
            fetched.map_err(|cause| {
                anyhow!("Postgres {} could not be downloaded ({cause:#}). {advice}", version.0)
            })?;
        }
    }
    Ok(home.join("bin"))
}

/// Unpacks beside `home` and then renames, so that `home` is whole or absent. It has a runtime of
/// its own, and so must have a thread of its own.
fn fetch(settings: &PgFetchSettings, cache: &Path, home: &Path) -> Result<()> {
    let staging = cache.join("partial");
    if staging.exists() {
        fs::remove_dir_all(&staging)?;
    }
    let (archive, unpacked) = (staging.join("bundle.jar"), staging.join("unpacked"));
    fs::create_dir_all(&unpacked)?;

    progress::notice(format_args!(
        "Downloading Postgres {} into {}, once.",
        settings.version.0,
        cache.display()
    ));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let fetching = tokio::time::timeout(PATIENCE, settings.fetch_postgres());
        fs::write(&archive, progress::during("Downloading", fetching).await??)?;
        let unpacking = pg_embed::pg_unpack::unpack_postgres(&archive, &unpacked);
        anyhow::Ok(progress::during("Unpacking", unpacking).await?)
    })?;

    let is_whole =
        ["bin/postgres", "bin/initdb"].iter().all(|program| unpacked.join(program).exists());
    ensure!(is_whole, "the bundle holds no Postgres");
    open_to_all(&unpacked)?;
    fs::rename(&unpacked, home)?;
    Ok(fs::remove_dir_all(&staging)?)
}
