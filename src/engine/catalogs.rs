//! Keeps the catalogs in step with the database, with no restart and no event trigger.
//!
//! A change that matters to a statement makes it fail, by itself or through its guard, and the
//! call then verifies the catalog. The rest, such as a comment or a dropped foreign key, is found
//! by a check that calls start in the background.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::Engine;
use crate::catalog::Catalog;
use crate::db::Source;
use crate::error::{Code, Result};
use crate::introspect::{self, facts};
use crate::setup::SetupOptions;

const BACKGROUND_CHECK_EVERY: Duration = Duration::from_secs(2);

/// One for users and one for admins.
#[derive(Default)]
pub(super) struct Catalogs([Slot; 2]);

#[derive(Default)]
struct Slot {
    loaded: Mutex<Option<Loaded>>,
    verifying: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Loaded {
    catalog: Arc<Catalog>,
    fingerprint: Arc<str>,
    /// When the last check began.
    verified: Instant,
    next_check: Instant,
}

impl Slot {
    fn loaded(&self) -> MutexGuard<'_, Option<Loaded>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Engine {
    pub(super) fn cached_catalog(&self, for_admins: bool) -> Option<Arc<Catalog>> {
        let mut loaded = self.slot(for_admins).loaded();
        let loaded = loaded.as_mut()?;
        let now = Instant::now();
        if now >= loaded.next_check {
            loaded.next_check = now + BACKGROUND_CHECK_EVERY;
            let engine = self.clone();
            // A failure here is met again, and reported, by the call that it matters to.
            tokio::spawn(async move { engine.verified_catalog(for_admins).await.ok() });
        }
        Some(Arc::clone(&loaded.catalog))
    }

    /// The catalog as of now. It is the same `Arc` as before unless the schema has changed.
    pub(super) async fn verified_catalog(&self, for_admins: bool) -> Result<Arc<Catalog>> {
        let (slot, asked) = (self.slot(for_admins), Instant::now());
        let _turn = slot.verifying.lock().await;
        let known = slot.loaded().clone();
        // Calls that queued up together share one check.
        if let Some(known) = known.as_ref().filter(|known| known.verified >= asked) {
            return Ok(Arc::clone(&known.catalog));
        }

        let mut loaded = self.load(for_admins, known.as_ref()).await;
        // The embedded database is ours to prepare.
        if loaded.as_ref().is_err_and(|error| error.code == Code::NotSetUp)
            && matches!(self.source(), Source::Embedded(_))
        {
            self.set_up(SetupOptions::default()).await?;
            loaded = self.load(for_admins, None).await;
        }
        let loaded = loaded?;
        if known.is_some_and(|known| known.fingerprint != loaded.fingerprint) {
            self.0.pipeline.forget_statements();
        }
        Ok(Arc::clone(&slot.loaded().insert(loaded).catalog))
    }

    async fn load(&self, for_admins: bool, known: Option<&Loaded>) -> Result<Loaded> {
        let verified = Instant::now();
        let loading = self.0.control.inspect(|owner| {
            let (engine, known) = (self.clone(), known.cloned());
            Box::pin(async move {
                let fingerprint: Arc<str> = facts::fingerprint(owner).await?.into();
                let catalog = match known.filter(|known| known.fingerprint == fingerprint) {
                    Some(known) => known.catalog,
                    None => {
                        Arc::new(introspect::catalog(owner, &engine.0.exposure, for_admins).await?)
                    }
                };
                Ok(Loaded {
                    catalog,
                    fingerprint,
                    verified,
                    next_check: Instant::now() + BACKGROUND_CHECK_EVERY,
                })
            })
        });
        loading.await
    }

    fn slot(&self, for_admins: bool) -> &Slot {
        &self.0.catalogs.0[usize::from(for_admins)]
    }
}
