//! What `rebase dev` does on a save. A version that does not work is reported, and the last good one stays.

use std::sync::Arc;
use std::time::Duration;

use crate::branches::Branches;
use crate::error::Result;
use crate::manage::Generated;

const POLL: Duration = Duration::from_millis(200);
/// A refusal by the database may be mended there, with no save.
const RETRY: Duration = Duration::from_secs(2);

/// It never returns.
pub(super) async fn watch(branches: &Branches) {
    let (mut told, mut engine) = (None, branches.engine_in_use().ok());
    loop {
        let reloading = async {
            let in_use = branches.engine_in_use()?;
            if let Some(pinned) = in_use
                .definitions()
                .await?
                .filter(|_| engine.as_ref().is_none_or(|last| !last.is(&in_use)))
            {
                in_use.catch_up(&pinned).await?;
            }
            engine = Some(in_use);
            catch_up(branches).await
        };
        let outcome: Result<bool> = reloading.await;
        match &outcome {
            Ok(true) => tracing::info!("Reloaded"),
            Err(error) if told.as_ref() != Some(&error.message) => {
                tracing::error!("The last good version is still served. {}", error.message);
            }
            _ => {}
        }
        tokio::time::sleep(if outcome.is_ok() { POLL } else { RETRY }).await;
        told = outcome.err().map(|error| error.message);
    }
}

/// Moves to the files as they are now, once the database has what they add. Returns whether they were new.
pub(super) async fn catch_up(branches: &Branches) -> Result<bool> {
    let engine = branches.engine_in_use()?;
    let Some(files) = engine.files() else { return Ok(false) };
    let (reading, pinned) = (Arc::clone(files), files.pinned());
    let latest = crate::task::apart(move || reading.latest()).await?;
    let is_new = pinned.is_none_or(|pinned| !Arc::ptr_eq(&pinned, &latest));
    if is_new {
        engine.catch_up(&latest).await?;
    }
    let has_new_code = engine.worker().reload(&latest.code()).await?;
    if !is_new {
        return Ok(has_new_code);
    }
    files.pin(Arc::clone(&latest));
    engine.forget_catalogs();
    branches.main.forget_catalogs();
    for generated in [Generated::DrizzleSchema, Generated::SdkTypes]
        .into_iter()
        .filter(|_| latest.model.is_some())
    {
        generated.write(&latest, None)?;
    }
    Ok(true)
}
