//! Cron jobs.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::server::site::{Site, listening, serving};
use crate::support::{App, assert_mentions, eventually, has_node};

/// It notes each slot with the server that runs it. The first to begin never ends.
const TICK: &str = r#"
import { defineCron } from "@rebasepro/server";
export default defineCron({
  schedule: "* * * * * *",
  async handler({ rebase, scheduledAt }) {
    const [{ id }] = await rebase.sql("INSERT INTO runs (slot, server) VALUES ($1, $2) RETURNING id", { params: [scheduledAt, process.ppid] });
    if (id === 1) await new Promise(() => {});
  },
});"#;

async fn with_jobs(jobs: &[(&str, &str)]) -> App {
    let app = Site::app().await;
    app.sql("CREATE TABLE runs (id serial, slot timestamptz, server int)").await;
    for (id, source) in jobs {
        app.files.write(&format!("/backend/crons/{id}.ts"), source);
    }
    app
}

#[tokio::test]
async fn of_three_instances_one_runs_each_slot_even_if_one_is_killed_in_a_run() {
    if !has_node() {
        return;
    }
    let app = with_jobs(&[("tick", TICK)]).await;
    let mut servers = Vec::new();
    for _ in 0..3 {
        servers.push(listening(&mut serving(&app, "serve", &[])).await.0);
    }
    let count = async |rows: &str| {
        app.sql(&format!("SELECT count(*) FROM {rows}")).await.parse::<u32>().unwrap()
    };
    eventually("later slots find it running", async || {
        count("rebase.cron_logs WHERE result->>'reason' = 'already_executing'").await > 1
    })
    .await;
    let runner = app.sql("SELECT server FROM runs").await;
    servers
        .iter()
        .find(|server| server.child.id().unwrap().to_string() == runner)
        .unwrap()
        .signal(Signal::SIGKILL);

    // The lease runs out by itself, but only after half a minute.
    assert_eq!(app.sql("UPDATE rebase.cron_job_state SET running_until = now(); SELECT count(*) FROM runs WHERE id = 1").await, "1");
    eventually("the others go on", async || count("runs").await > 4).await;
    assert_eq!(count("(SELECT FROM runs GROUP BY slot HAVING count(*) > 1) twice").await, 0);
    assert_eq!(
        count(&format!(
            "runs WHERE server = {runner} OR slot NOT IN (SELECT slot FROM rebase.cron_claims)"
        ))
        .await,
        1
    );
}

#[tokio::test]
async fn only_the_latest_missed_slot_is_caught_up_and_only_once() {
    if !has_node() {
        return;
    }
    let yearly = |more: &str| {
        format!(
            "export default {{ schedule: '0 0 1 1 *', timezone: 'Asia/Tokyo', handler: (run) => run.scheduledAt, {more} }}"
        )
    };
    let (window, tick) =
        ("catchUpWindowSeconds: 1e8", "export default { schedule: '* * * * * *', handler() {} }");
    let app = with_jobs(&[
        ("due", &yearly(window)),
        ("missed", &yearly("")),
        ("off", &yearly(&format!("{window}, enabled: false"))),
        ("tick", tick),
    ])
    .await;
    for _ in 0..2 {
        let _server = listening(&mut serving(&app, "serve", &[])).await;
        app.sql("UPDATE rebase.cron_job_state SET running_until = NULL, total_runs = 0 WHERE job_id = 'tick'").await;
        eventually("the scheduler is at work", async || app.sql("SELECT count(*) FROM rebase.cron_job_state WHERE job_id = 'tick' AND total_runs > 1").await == "1").await;
    }
    let runs = app.sql("SELECT string_agg(job_id || substr(result #>> '{}', 5), ' ') FROM rebase.cron_logs WHERE job_id <> 'tick'").await;
    assert_eq!(runs, "due-12-31T15:00:00.000Z");
}

#[tokio::test]
async fn runs_are_logged_limited_and_never_overlap() {
    if !has_node() {
        return;
    }
    let job = |more: &str| format!("export default {{ schedule: '0 0 29 2 *', {more} }}");
    let app = with_jobs(&[
        ("chatty", &job("handler({ log }) { for (let n = 0; n < 600; n++) log('\\0\\ud83d\\u2028', { n }); throw new Error('It broke.'); }")),
        ("stuck", &job("timeoutSeconds: 2, handler: ({ log }) => (log('begun'), new Promise(() => {}))")),
        ("zoneless", &job("timezone: 'Mars/Olympus', handler() {}")),
        ("timeless", "export default { schedule: 'daily', handler() {} }"),
        ("never", "export default { schedule: '0 0 31 2 *', handler() {} }"),
        ("unparsed", "export default {"),
    ])
    .await;
    let site = Site::of(app, &[("REBASE_CRON_SCHEDULER", "off")]).await;
    let service = site.service();
    let listing = service.get("/api/admin/cron").await.is(200);
    assert_eq!((&listing["skipped"], &listing["jobs"][0]["state"]), (&json!(4), &json!("idle")));
    assert_mentions(
        &listing["rejected"].to_string(),
        &["Mars/Olympus", "15 4 * * *", "never comes", "unparsed.ts:1"],
    );

    let failed = service.send("POST /api/admin/cron/chatty/trigger", "").await.is(200);
    assert_eq!(
        (&failed["log"]["error"], failed["log"]["logs"].as_array().unwrap().len()),
        (&json!("It broke."), 500)
    );
    assert_eq!(
        (&failed["job"]["state"], &failed["job"]["totalFailures"]),
        (&json!("error"), &json!(1))
    );

    assert_eq!(
        service.send("POST /api/admin/cron/stuck/trigger?async=1", "").await.is(202)["job"]["state"],
        "running"
    );
    service
        .send("POST /api/admin/cron/stuck/trigger", "")
        .await
        .fails(409, "CRON_JOB_ALREADY_EXECUTING");
    eventually("it has timed out", async || {
        service.get("/api/admin/cron/stuck").await.is(200)["job"]["state"] == "error"
    })
    .await;
    let log = service.get("/api/admin/cron/stuck/logs").await.is(200)["logs"][1].take();
    assert_eq!(
        (&log["error"], &log["logs"]),
        (&json!("Cron job \"stuck\" timed out after 2000ms"), &json!(["begun"]))
    );

    for (enabled, state) in [(json!(false), "disabled"), (json!(null), "error")] {
        assert_eq!(
            service.send("PUT /api/admin/cron/stuck", json!({ "enabled": enabled })).await.is(200)
                ["job"]["state"],
            state
        );
    }
    service.send("PUT /api/admin/cron/stuck", "{}").await.is(400);
}

#[tokio::test]
async fn a_slot_that_is_paused_or_cannot_be_claimed_is_not_run() {
    if !has_node() {
        return;
    }
    let app = with_jobs(&[("tick", TICK), ("paused", TICK)]).await;
    app.sql("ALTER TABLE rebase.cron_claims ADD CHECK (job_id <> 'tick'); INSERT INTO rebase.cron_job_state (job_id, enabled) VALUES ('paused', false)").await;
    let site = Site::of(app, &[]).await;
    eventually("two slots have passed", async || {
        site.log().matches("could not be claimed").count() > 1
    })
    .await;
    assert_eq!(site.app.sql("SELECT count(*) FROM runs").await, "0");
}
