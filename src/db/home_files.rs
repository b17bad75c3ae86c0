//! libpq's password file and connection service file.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::conninfo::Keywords;

pub(super) fn in_home(path: &str) -> Option<PathBuf> {
    Some(dirs::home_dir()?.join(path))
}

/// The first entry for a host, port, database and user. libpq ignores a file that others can read.
pub(super) fn password(path: &Path, wanted: [&str; 4]) -> Option<String> {
    path.metadata().ok().filter(|file| file.permissions().mode().trailing_zeros() >= 6)?;
    let text = crate::text_file::read(path).ok()??;
    text.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        // Control characters stand in for the two escapes while the line is split.
        let line = line.replace("\\\\", "\u{1}").replace("\\:", "\u{2}");
        let mut parts =
            line.splitn(5, ':').map(|part| part.replace('\u{1}', "\\").replace('\u{2}', ":"));
        let matches = wanted
            .iter()
            .all(|wanted| parts.next().is_some_and(|part| part == "*" || part == *wanted));
        parts.next().filter(|_| matches)
    })
}

/// Adds the entries of the section that `service` names in the connection service file.
pub(super) fn add_service(keywords: &mut Keywords) -> Result<()> {
    let Some(name) = keywords.remove("service").or_else(|| std::env::var("PGSERVICE").ok()) else {
        return Ok(());
    };
    let path = std::env::var_os("PGSERVICEFILE")
        .map(PathBuf::from)
        .or_else(|| in_home(".pg_service.conf"));
    let text = crate::text_file::read(&path.unwrap_or_default())?
        .context("There is no connection service file")?;
    let heading = format!("[{name}]");
    let mut lines = text.lines().map(str::trim).skip_while(|line| *line != heading);
    lines.next().context("The connection service file has no such service")?;
    for line in
        lines.take_while(|line| !line.starts_with('[')).filter(|line| !line.starts_with('#'))
    {
        if let Some((key, value)) = line.split_once('=') {
            keywords.entry(key.trim().to_owned()).or_insert_with(|| value.trim().to_owned());
        }
    }
    Ok(())
}
