//! The Node process that runs a project's own code: functions, cron jobs and callbacks.
//!
//! It starts at the first job. One that has died, gone silent, timed out or been outdated by an
//! edit gets no further job, and is ended once those that it has are done.

mod launch;
mod process;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::error::{Code, Result};
use crate::loader::ProjectFiles;
use process::Process;

const LOAD_TIME: Duration = Duration::from_secs(30);

/// Answers, in JSON, what a job asks for while it runs.
pub(crate) type Host = Arc<dyn Fn(Ask) -> BoxFuture<'static, Result<String>> + Send + Sync>;

pub(crate) struct Ask {
    pub op: String,
    with: Box<serde_json::value::RawValue>,
}

impl Ask {
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.with.get()).map_err(|cause| {
            Code::BadRequest.because(format!("The arguments of {} do not fit: {cause}.", self.op))
        })
    }
}

/// A module as Node found it.
#[derive(serde::Deserialize)]
pub(crate) struct Loaded {
    /// Why it cannot be used.
    pub fault: Option<String>,
    /// Its default export, less its functions.
    #[serde(default)]
    pub declared: Value,
}

pub(crate) struct Worker {
    files: Option<Arc<ProjectFiles>>,
    current: Mutex<Option<Arc<Process>>>,
    /// The last version that was turned down, which knows the files that could mend it.
    refused: Mutex<Option<Arc<Process>>>,
}

impl Worker {
    pub fn new(files: Option<Arc<ProjectFiles>>) -> Self {
        Self { files, current: Mutex::default(), refused: Mutex::default() }
    }

    /// Returns the job's result, as JSON. Once it has failed or been dropped, nothing that it asks for is done.
    pub async fn call(
        &self,
        kind: &str,
        user: &Value,
        job: &(impl Serialize + Sync),
        patience: Duration,
        host: Host,
    ) -> Result<String> {
        self.process().await?.call(kind, user, job, patience, host).await
    }

    /// Imports each file, as a function, a job, or else a plain module.
    pub async fn load(&self, modules: &[(&str, PathBuf)]) -> Result<Vec<Loaded>> {
        if modules.is_empty() {
            Ok(Vec::new())
        } else {
            load_in(&self.process().await?, modules).await
        }
    }

    /// For a project whose files are pinned: moves to its code as it is now, unless a module that
    /// worked no longer does. Returns whether it has moved.
    pub async fn reload(&self, modules: &[(&str, PathBuf)]) -> Result<bool> {
        let (known, mut refused) = (self.current.lock().await.clone(), self.refused.lock().await);
        let is_as_tried =
            refused.as_ref().or(known.as_ref()).is_some_and(|last| last.has_current_files());
        if is_as_tried || modules.is_empty() {
            return Ok(false);
        }
        let fresh = Process::start(self.files()?)?;
        let faults = |loaded: Vec<Loaded>| loaded.into_iter().map(|module| module.fault);
        let now: Vec<_> = match load_in(&fresh, modules).await {
            Ok(loaded) => faults(loaded).collect(),
            Err(error) => vec![Some(error.message); modules.len()],
        };
        if let Some(known) = known.filter(|known| known.is_fit() && now.iter().any(Option::is_some))
        {
            let before = faults(load_in(&known, modules).await?);
            if let Some(fault) =
                before.zip(&now).find_map(|(before, now)| now.clone().filter(|_| before.is_none()))
            {
                fresh.end();
                *refused = Some(fresh);
                return Err(Code::CodeFailed.because(fault));
            }
        }
        (*self.current.lock().await, *refused) = (Some(fresh), None);
        now.into_iter().flatten().for_each(crate::notice);
        Ok(true)
    }

    async fn process(&self) -> Result<Arc<Process>> {
        let (files, mut current) = (self.files()?, self.current.lock().await);
        // Callbacks must never be older than the collections that are served.
        let is_current = |process: &Process| {
            files.pinned().map_or_else(
                || process.has_current_files(),
                |pinned| process.has_current_files() || pinned.loaded <= process.started,
            )
        };
        match current.as_ref().filter(|process| process.is_fit() && is_current(process)) {
            Some(process) => Ok(Arc::clone(process)),
            None => Ok(Arc::clone(current.insert(Process::start(files)?))),
        }
    }

    fn files(&self) -> Result<&ProjectFiles> {
        self.files.as_deref().ok_or_else(|| {
            Code::InvalidProject.because("There is no project, and so no code to run.")
        })
    }
}

async fn load_in(process: &Arc<Process>, modules: &[(&str, PathBuf)]) -> Result<Vec<Loaded>> {
    let job: Value = modules
        .iter()
        .map(|(role, file)| json!({ "role": role, "file": file.to_string_lossy() }))
        .collect();
    let host: Host = Arc::new(|_| {
        Box::pin(async {
            Err(Code::CodeFailed
                .because("`rebase` cannot be used while a module loads. Use it in a handler."))
        })
    });
    let loaded = process.call("load", &Value::Null, &job, LOAD_TIME, host).await?;
    serde_json::from_str(&loaded).map_err(|cause| Code::CodeFailed.because(cause.to_string()))
}
