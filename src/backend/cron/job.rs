//! A job as its file declares it, and its times.

use std::path::PathBuf;
use std::time::Duration;

use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::Value;

const USUAL_TIMEOUT_SECONDS: f64 = 300.0;
const FOREVER: Duration = Duration::from_hours(24 * 365);

#[derive(Clone)]
pub(super) struct Job {
    pub id: String,
    pub file: PathBuf,
    pub name: String,
    pub description: Option<String>,
    pub is_enabled: bool,
    pub timeout: Duration,
    pub catch_up: Duration,
    pub schedule: String,
    times: croner::Cron,
    zone: TimeZone,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Declared {
    name: Option<String>,
    description: Option<String>,
    schedule: String,
    #[serde(alias = "timeZone")]
    timezone: Option<String>,
    enabled: Option<bool>,
    timeout_seconds: Option<f64>,
    catch_up_window_seconds: Option<f64>,
}

impl Job {
    /// The error is why the job is rejected.
    pub fn read(id: &str, file: PathBuf, declared: &Value) -> Result<Self, String> {
        let declared: Declared = serde_json::from_str(&declared.to_string())
            .map_err(|cause| format!("It does not fit: {cause}."))?;
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .sloppy_ranges(true)
            .build();
        let times = parser
            .parse(&declared.schedule)
            .map_err(|cause| format!("The schedule is not like \"15 4 * * *\": {cause}"))?;
        let zone = match &declared.timezone {
            Some(name) => TimeZone::get(name).map_err(|_| {
                format!("There is no time zone {name:?}. Name one like Europe/Lisbon.")
            })?,
            None => TimeZone::system(),
        };
        let timeout = Some(declared.timeout_seconds.unwrap_or(USUAL_TIMEOUT_SECONDS))
            .filter(|seconds| *seconds > 0.0);
        let duration =
            |seconds: f64| Duration::from_secs_f64(seconds.clamp(0.0, FOREVER.as_secs_f64()));
        let job = Self {
            id: id.to_owned(),
            file,
            name: declared.name.unwrap_or(id.to_owned()),
            description: declared.description,
            is_enabled: declared.enabled.unwrap_or(true),
            timeout: duration(timeout.ok_or("timeoutSeconds must be over 0.")?),
            catch_up: duration(declared.catch_up_window_seconds.unwrap_or(0.0)),
            schedule: declared.schedule,
            times,
            zone,
        };
        job.next_slot(Timestamp::now())
            .map(|_| job)
            .ok_or_else(|| "The schedule names a day that never comes.".to_owned())
    }

    pub fn next_slot(&self, after: Timestamp) -> Option<Timestamp> {
        Some(self.times.find_next_occurrence(&self.on_the_second(after)?, false).ok()?.timestamp())
    }

    /// The last one that is not later than `now`.
    pub fn last_slot(&self, now: Timestamp) -> Option<Timestamp> {
        Some(self.times.find_previous_occurrence(&self.on_the_second(now)?, true).ok()?.timestamp())
    }

    /// A slot is the key of a claim, so every instance must get the very same moment.
    fn on_the_second(&self, moment: Timestamp) -> Option<jiff::ZonedDateTime> {
        Some(Timestamp::from_second(moment.as_second()).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The slots that a scheduler finds by looking each minute.
    fn slots(schedule: &str, from: &str, hours: i64) -> Vec<String> {
        let job = Job::read(
            "job",
            PathBuf::new(),
            &json!({ "schedule": schedule, "timezone": "Europe/Berlin" }),
        )
        .unwrap();
        let start: Timestamp = from.parse().unwrap();
        let looks = (0..hours * 60)
            .map(|minute| start + jiff::SignedDuration::from_millis(minute * 60_000 + 7));
        let mut found: Vec<_> = looks
            .filter_map(|now| job.last_slot(now).filter(|slot| *slot >= start))
            .map(|slot| slot.to_string())
            .collect();
        found.dedup();
        found
    }

    #[test]
    fn a_fixed_time_runs_once_when_the_clocks_change() {
        assert_eq!(slots("30 2 * * *", "2031-03-29T22:00:00Z", 8), ["2031-03-30T01:00:00Z"]);
        assert_eq!(slots("30 2 * * *", "2031-10-25T22:00:00Z", 8), ["2031-10-26T00:30:00Z"]);
        assert_eq!(slots("30 * * * *", "2031-10-25T22:00:00Z", 8).len(), 8);
    }

    #[test]
    fn a_day_and_a_weekday_each_suffice() {
        assert_eq!(
            slots("0 12 1 * 5", "2031-01-01T00:00:00Z", 96),
            ["2031-01-01T11:00:00Z", "2031-01-03T11:00:00Z"]
        );
    }
}
