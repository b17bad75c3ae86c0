//! What `rebase dev` keeps in `.rebase`: the secrets that it made up, and where it is listening.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::accounts::secret;
use crate::text_file;

const SECRETS: &str = ".rebase/secrets.json";
const STATE: &str = ".rebase/state.json";

/// They last, or each restart would sign everybody out and lose their second factors.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DevSecrets {
    pub jwt_secret: String,
    pub service_key: String,
}

impl DevSecrets {
    pub fn of(directory: &Path) -> Result<Self> {
        let path = directory.join(SECRETS);
        if let Some(text) = text_file::read(&path)? {
            return serde_json::from_str(&text).ok().with_context(|| {
                format!("{SECRETS} is damaged. Delete it, and new secrets are made")
            });
        }
        let secrets =
            Self { jwt_secret: secret::random_hex(32), service_key: secret::random_hex(32) };
        text_file::write_private(&path, &json!(secrets).to_string())?;
        Ok(secrets)
    }
}

/// The record of a running `rebase dev`. Dropping it removes the file.
pub(crate) struct DevState(PathBuf);

impl DevState {
    pub fn announce(directory: &Path, port: u16, service_key: Option<&str>) -> Result<Self> {
        let state = json!({
            "port": port, "baseUrl": format!("http://localhost:{port}"), "pid": std::process::id(),
            "startedAt": format!("{:.3}", jiff::Timestamp::now()), "serviceKey": service_key,
        });
        let path = directory.join(STATE);
        text_file::write_private(&path, &state.to_string())?;
        Ok(Self(path))
    }

    pub(super) fn service_key(directory: &Path) -> Option<String> {
        let read = |file: &str| {
            serde_json::from_str::<Value>(&text_file::read(&directory.join(file)).ok()??).ok()
        };
        [STATE, SECRETS]
            .into_iter()
            .find_map(|file| Some(read(file)?["serviceKey"].as_str()?.to_owned()))
    }
}

impl Drop for DevState {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).ok();
    }
}
