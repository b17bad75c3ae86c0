//! The tools for cron jobs.

use serde_json::{Value, json};

use super::arguments::{Argument, Arguments, Kind, optional, required};
use super::{Effect, Handler, Reply, Rest, Tool};
use crate::accounts::Actor;
use crate::backend::Backend;
use crate::backend::cron::NO_JOBS;
use crate::error::Result;
use crate::scope::{CRON_READ, CRON_WRITE};

const JOB: Argument = required("jobId", Kind::Text, "An id from cron_list_jobs.");

pub(super) static TOOLS: [Tool; 5] = [
    Tool {
        name: "cron_list_jobs",
        title: "List cron jobs",
        description: "List the scheduled jobs with their state, and the files that were rejected.",
        effect: Effect::Reads,
        scope: CRON_READ,
        arguments: &[],
        handler: Handler::Backend(|backend, _, _| {
            Box::pin(async { Ok(listing(&backend.cron.list().await?)) })
        }),
        over_rest: Some(|rest, _| {
            Box::pin(async { Ok(listing(&rest.get(&["admin", "cron"]).value().await?)) })
        }),
    },
    Tool {
        name: "cron_get_job",
        title: "Get a cron job",
        description: "Get one job's schedule, state and last outcome.",
        effect: Effect::Reads,
        scope: CRON_READ,
        arguments: &[JOB],
        handler: Handler::Backend(|backend, _, arguments| Box::pin(get(backend, arguments))),
        over_rest: Some(|rest, arguments| Box::pin(on_job(rest, "GET", None, arguments))),
    },
    Tool {
        name: "cron_get_job_logs",
        title: "Get a cron job's logs",
        description: "Get a job's runs, the newest first, with what each logged and returned.",
        effect: Effect::Reads,
        scope: CRON_READ,
        arguments: &[JOB, optional("limit", Kind::Integer, "Default: 50.")],
        handler: Handler::Backend(|backend, _, arguments| Box::pin(logs(backend, arguments))),
        over_rest: Some(|rest, arguments| Box::pin(on_job(rest, "GET", Some("logs"), arguments))),
    },
    Tool {
        name: "cron_trigger_job",
        title: "Run a cron job",
        description: "Run a job now, and wait for it to end.",
        effect: Effect::Runs,
        scope: CRON_WRITE,
        arguments: &[JOB],
        handler: Handler::Backend(|backend, _, arguments| Box::pin(trigger(backend, arguments))),
        over_rest: Some(|rest, arguments| {
            Box::pin(on_job(rest, "POST", Some("trigger"), arguments))
        }),
    },
    Tool {
        name: "cron_toggle_job",
        title: "Pause or resume a cron job",
        description: "Pause or resume a job's schedule, on every instance.",
        effect: Effect::Destroys,
        scope: CRON_WRITE,
        arguments: &[JOB, required("enabled", Kind::Boolean, "false pauses it.")],
        handler: Handler::Backend(|backend, actor, arguments| {
            Box::pin(toggle(backend, actor, arguments))
        }),
        over_rest: Some(|rest, arguments| Box::pin(toggle_over(rest, arguments))),
    },
];

fn listing(jobs: &Value) -> Reply {
    if jobs["jobs"] == json!([]) && jobs["rejected"].is_null() {
        Reply::Message(NO_JOBS.to_owned())
    } else {
        Reply::of(jobs)
    }
}

async fn get(backend: &Backend, mut arguments: Arguments) -> Result<Reply> {
    Ok(Reply::of(&backend.cron.get(&arguments.text("jobId")?).await?))
}

async fn logs(backend: &Backend, mut arguments: Arguments) -> Result<Reply> {
    Ok(Reply::of(
        &backend.cron.logs(&arguments.text("jobId")?, arguments.optional_count("limit")?).await?,
    ))
}

async fn trigger(backend: &Backend, mut arguments: Arguments) -> Result<Reply> {
    Ok(Reply::of(&backend.cron.trigger(&arguments.text("jobId")?, true).await?))
}

async fn toggle(backend: &Backend, actor: &Actor, mut arguments: Arguments) -> Result<Reply> {
    Ok(Reply::of(
        &backend
            .cron
            .toggle(&arguments.text("jobId")?, Some(arguments.flag("enabled")?), actor.uid())
            .await?,
    ))
}

async fn on_job(
    rest: &Rest,
    method: &str,
    route: Option<&str>,
    mut arguments: Arguments,
) -> Result<Reply> {
    let id = arguments.text("jobId")?;
    let segments: Vec<_> = ["admin", "cron", &id].into_iter().chain(route).collect();
    rest.to(method, &segments).query(&arguments.into_rest()).reply().await
}

async fn toggle_over(rest: &Rest, mut arguments: Arguments) -> Result<Reply> {
    rest.to("PUT", &["admin", "cron", &arguments.text("jobId")?])
        .json(&json!({ "enabled": arguments.flag("enabled")? }))
        .reply()
        .await
}
