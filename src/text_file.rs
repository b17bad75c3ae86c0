//! Reading the text files that people write.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};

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
