//! Starts each job at its times.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use super::job::Job;
use super::run::Start;
use super::{Cron, Jobs};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const STOPPING_TIME: Duration = Duration::from_secs(3);

impl Cron {
    /// It never returns. After a pause, only a job's latest slot is run.
    pub async fn schedule(&self) {
        let (mut seen, mut complaints, mut since) = (HashMap::new(), Vec::new(), Timestamp::now());
        loop {
            let (found, now) = (self.jobs().await, Timestamp::now());
            let faults =
                found.as_ref().map_or_else(|error| vec![error.message.clone()], Jobs::faults);
            for fault in faults.iter().filter(|fault| !complaints.contains(*fault)) {
                tracing::error!(fault, "A cron job is not scheduled");
            }
            complaints = faults;
            let Ok(Jobs { usable, .. }) = found else {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                continue;
            };
            let mut looked = HashMap::new();
            for job in usable {
                let last_look = seen.get(&job.id).copied().unwrap_or(since - job.catch_up);
                looked.insert(job.id.clone(), now.max(last_look));
                if let Some(slot) = job.last_slot(now).filter(|slot| *slot > last_look) {
                    self.0.runs.spawn(self.clone().run_slot(job, slot));
                }
            }
            (seen, since) = (looked, now);
            tokio::time::sleep(Duration::from_millis(
                1005 - u64::from(now.subsec_millisecond().unsigned_abs()),
            ))
            .await;
        }
    }

    /// Stops the runs under way, and waits for their logs.
    pub async fn stop(&self) {
        self.0.stopping.cancel();
        self.0.runs.close();
        tokio::time::timeout(STOPPING_TIME, self.0.runs.wait()).await.ok();
    }

    async fn run_slot(self, job: Job, slot: Timestamp) {
        let id = job.id.clone();
        let running = async {
            match self.start(&job, Some(slot)).await? {
                Start::Leased(lease) => self.run(job, Some(slot), lease).await.map(drop),
                _ => Ok(()),
            }
        };
        if let Err(error) = running.await {
            tracing::error!(job = id, code = %error.code, "A cron slot could not be claimed or logged");
        }
    }
}
