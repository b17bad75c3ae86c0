//! Reading the text files that people write, and writing those that they read.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::error::Code;

/// The file's text, or `None` if there is no such file. A byte order mark picks the encoding.
pub(crate) fn read(path: &Path) -> Result<Option<String>> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())),
        // A Python environment is often a directory named `.env`.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::IsADirectory
            ) =>
        {
            Ok(None)
        }
        Err(error) => Err(error).with_context(|| format!("Cannot read {}", path.display())),
    }
}

/// The same with an error for a caller, and no text if there is no file.
pub(crate) fn read_for_call(path: &Path) -> crate::Result<String> {
    read(path)
        .map(Option::unwrap_or_default)
        .map_err(|error| Code::InvalidProject.because(format!("{error:#}.")))
}

/// Replaces the file whole, so that nobody reads half of it. One that has this text is left alone.
pub(crate) fn write(path: &Path, text: &str) -> crate::Result<()> {
    let directory = path.parent().unwrap_or(path);
    let write = || {
        if std::fs::read(path).is_ok_and(|present| present == text.as_bytes()) {
            return Ok(());
        }
        std::fs::create_dir_all(directory)?;
        let mut file = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(directory)?;
        file.write_all(text.as_bytes())?;
        std::io::Result::Ok(drop(file.persist(path)?))
    };
    write().map_err(|cause| {
        Code::BadRequest.because(format!("Cannot write {}: {cause}.", path.display()))
    })
}
