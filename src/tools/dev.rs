//! The tools for the development server.

use std::collections::HashMap;
use std::path::PathBuf;

use tokio::sync::Mutex;

use super::arguments::{Arguments, Kind, optional};
use super::{Effect, Handler, Reply, Tool};
use crate::dev::{DevServer, DevState, Launch};
use crate::error::Result;
use crate::scope::{LOGS_READ, SCHEMA_WRITE};

const USUAL_LINES: usize = 50;

/// The ones that this server has started, by their project's directory.
#[derive(Default)]
pub(super) struct Servers(Mutex<HashMap<PathBuf, DevServer>>);

pub(super) static TOOLS: [Tool; 3] = [
    Tool {
        name: "rebase_dev_start",
        title: "Start the dev server",
        description: "Run `rebase dev`, and return when it is ready. It adds what is new in the collection files to the database, and reloads on save.",
        effect: Effect::Adds,
        scope: SCHEMA_WRITE,
        arguments: &[],
        handler: Handler::Dev(|servers, launch, _| Box::pin(start(servers, launch))),
        over_rest: None,
    },
    Tool {
        name: "rebase_dev_logs",
        title: "Read the dev server's log",
        description: "Get the last lines that the dev server has printed.",
        effect: Effect::Reads,
        scope: LOGS_READ,
        arguments: &[optional("lines", Kind::Integer, "Up to 500. Default: 50.")],
        handler: Handler::Dev(|servers, launch, arguments| {
            Box::pin(logs(servers, launch, arguments))
        }),
        over_rest: None,
    },
    Tool {
        name: "rebase_dev_stop",
        title: "Stop the dev server",
        description: "Stop the dev server that rebase_dev_start began.",
        effect: Effect::ChangesProject,
        scope: SCHEMA_WRITE,
        arguments: &[],
        handler: Handler::Dev(|servers, launch, _| Box::pin(stop(servers, launch))),
        over_rest: None,
    },
];

async fn start(servers: &Servers, launch: &Launch) -> Result<Reply> {
    let mut servers = servers.0.lock().await;
    let own = servers.get_mut(&launch.directory).and_then(DevServer::pid).map(i64::from);
    if let Some(pid) = own.or_else(|| Some(DevState::live(&launch.directory)?.1.into())) {
        return Ok(Reply::Message(format!("Dev server is already running (PID {pid})")));
    }
    let mut server = DevServer::start(launch).await?;
    let report = format!(
        "Dev server started (PID {})\n{}",
        server.pid().unwrap_or_default(),
        server.tail(USUAL_LINES)
    );
    servers.insert(launch.directory.clone(), server);
    Ok(Reply::Data(report))
}

/// Those of a server that has crashed are still there.
async fn logs(servers: &Servers, launch: &Launch, mut arguments: Arguments) -> Result<Reply> {
    let count = arguments
        .optional_count("lines")?
        .map_or(USUAL_LINES, |count| usize::try_from(count).unwrap_or(usize::MAX));
    Ok(servers
        .0
        .lock()
        .await
        .get(&launch.directory)
        .map_or_else(|| not_ours(launch), |server| Reply::Data(server.tail(count))))
}

async fn stop(servers: &Servers, launch: &Launch) -> Result<Reply> {
    let Some(server) = servers.0.lock().await.remove(&launch.directory) else {
        return Ok(not_ours(launch));
    };
    server.stop().await;
    Ok(Reply::Message("Dev server stopped.".to_owned()))
}

fn not_ours(launch: &Launch) -> Reply {
    Reply::Message(match DevState::live(&launch.directory) {
        Some((url, pid)) => {
            format!("A dev server that was started elsewhere is running at {url} (PID {pid}).")
        }
        None => "Dev server is not running.".to_owned(),
    })
}
