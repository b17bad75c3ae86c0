//! A branch's name, and the file that says which branch a project is on.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Code, Error, Result, quoted};

const PREFIX: &str = "rb_";
/// Postgres cuts a longer database name short, and two branches could then be one.
const MAX_NAME: usize = 63 - PREFIX.len();

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct BranchName(String);

impl BranchName {
    pub fn parse(name: &str) -> Result<Self> {
        let is_valid = (1..=MAX_NAME).contains(&name.len())
            && !name.starts_with('-')
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if !is_valid {
            return Err(Code::BadRequest.because(format!(
                "Invalid branch name: {}. Use up to {MAX_NAME} letters, digits, _ and -, not starting with -.",
                quoted(name)
            )));
        }
        Ok(Self(name.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn database(&self) -> String {
        format!("{PREFIX}{}", self.0)
    }
}

/// `.rebase/branch.json`.
#[derive(Debug, Clone)]
pub(crate) struct Switch(PathBuf);

#[derive(Serialize, Deserialize)]
struct Saved {
    name: String,
    #[serde(default)]
    database: String,
}

impl Switch {
    pub fn of(project_directory: &Path) -> Self {
        Self(project_directory.join(".rebase/branch.json"))
    }

    /// A file that cannot be understood is an error, as the main database is no safe guess.
    pub fn read(&self) -> Result<Option<BranchName>> {
        let text = crate::text_file::read(&self.0).map_err(|cause| self.unusable(&cause))?;
        let Some(text) = text else { return Ok(None) };
        let saved: Saved = serde_json::from_str(&text).map_err(|cause| self.unusable(&cause))?;
        let name = BranchName::parse(&saved.name)?;
        if saved.database != name.database() {
            return Err(self.unusable(&format!("its database is not {}", name.database())));
        }
        Ok(Some(name))
    }

    pub fn write(&self, branch: Option<&BranchName>) -> Result<()> {
        let Some(branch) = branch else {
            let removed = if self.0.exists() { std::fs::remove_file(&self.0) } else { Ok(()) };
            return removed.map_err(|cause| {
                Code::BadRequest.because(format!("Cannot remove {}: {cause}.", self.0.display()))
            });
        };
        let saved = Saved { name: branch.0.clone(), database: branch.database() };
        crate::text_file::write(&self.0, &format!("{}\n", serde_json::json!(saved)))
    }

    fn unusable(&self, cause: &dyn std::fmt::Display) -> Error {
        Code::BadRequest.because(format!(
            "{} cannot be used ({cause:#}). Run `rebase db branch switch NAME`, or `rebase db branch switch --off`.",
            self.0.display()
        ))
    }
}
