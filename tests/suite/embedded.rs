//! The life of the embedded server: starting anywhere, being shared, and never being left behind.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rebase::{Binaries, EphemeralServer};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, NoTls};

use crate::support::{
    Outcome, RawServer, Running, assert_mentions, command, eventually, first_cells,
    is_server_running, own_server,
};

const LIST: [&str; 2] = ["call", "list_collections"];

struct Project(tempfile::TempDir);

impl Project {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn server(&self) -> PathBuf {
        self.path().join(".rebase/postgres")
    }

    /// `rebase db start`, and a connection to the URL that it prints.
    async fn hold_open(&self) -> (Running, Client) {
        let mut holder = hold(self.path());
        let (client, connection) =
            tokio_postgres::connect(&holder.line().await.unwrap(), NoTls).await.unwrap();
        tokio::spawn(connection);
        (holder, client)
    }

    async fn run(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(&mut command(self.path(), arguments)).await
    }

    /// The postmaster that this test's own processes started.
    fn postmaster(&self) -> Pid {
        let pid_file =
            fs::read_to_string(self.server().join("cluster/data/postmaster.pid")).unwrap();
        Pid::from_raw(pid_file.lines().next().unwrap().parse().unwrap())
    }

    async fn wait_until_stopped(&self) {
        eventually("the server stopped", async || !is_server_running(&self.server())).await;
    }
}

fn hold(project: &Path) -> Running {
    Running::start(command(project, &["db", "start"]).stderr(Stdio::null()))
}

async fn ask(client: &Client, sql: &str) -> String {
    client.query_one(sql, &[]).await.unwrap().get(0)
}

#[tokio::test]
async fn it_is_durable_private_and_gone_when_its_last_user_is() {
    let project = Project::new();
    let (mut holder, client) = project.hold_open().await;
    let settings = "SELECT concat_ws(' ', current_setting('fsync'), current_setting('synchronous_commit'), current_setting('listen_addresses'))";
    assert_eq!(ask(&client, settings).await, "on on 127.0.0.1");
    client
        .batch_execute("CREATE TABLE kept (id int PRIMARY KEY, owner text DEFAULT rebase.uid())")
        .await
        .unwrap();
    project.run(&["db", "setup"]).await.success();
    project
        .run(&["call", "create_document", r#"{"collection": "kept", "data": {"id": 1}}"#])
        .await
        .success();

    let url = project.run(&["db", "url"]).await.success().to_owned();
    let guessed = format!("postgres://postgres:postgres@{}", url.split_once('@').unwrap().1);
    assert_eq!(
        tokio_postgres::connect(&guessed, NoTls).await.err().unwrap().code().unwrap().code(),
        "28P01"
    );
    assert_eq!(fs::metadata(project.server()).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(fs::read_to_string(project.server().join(".gitignore")).unwrap(), "*\n");

    assert!(is_server_running(&project.server()));
    holder.signal(Signal::SIGINT);
    assert!(holder.child.wait().await.unwrap().success());
    assert!(!is_server_running(&project.server()));
    let row =
        project.run(&["call", "get_document", r#"{"collection": "kept", "id": 1}"#]).await.json();
    assert_eq!(row, json!({"id": 1, "owner": "service"}));
}

#[tokio::test]
async fn eight_first_starts_in_an_awkward_place_share_one_server() {
    let scratch = tempfile::tempdir().unwrap();
    // As root, Postgres's own account cannot enter this.
    fs::set_permissions(&scratch, fs::Permissions::from_mode(0o700)).unwrap();
    let project = scratch.path().join(format!("it's a \"long\" $path {}", "x".repeat(150)));
    fs::create_dir(&project).unwrap();

    let mut holders: Vec<_> = (0..8).map(|_| hold(&project)).collect();
    let urls = futures_util::future::join_all(holders.iter_mut().map(Running::line)).await;
    assert!(urls.iter().all(|url| url.is_some() && *url == urls[0]), "{urls:?}");

    let server = project.join(".rebase/postgres");
    let mut last = holders.pop().unwrap();
    for mut holder in holders {
        holder.child.kill().await.unwrap();
    }
    assert!(tokio_postgres::connect(urls[0].as_ref().unwrap(), NoTls).await.is_ok());
    last.child.kill().await.unwrap();
    eventually("the server stopped", async || !is_server_running(&server)).await;
}

#[tokio::test]
async fn a_start_right_after_a_kill_recovers() {
    let project = Project::new();
    for round in 1..=3 {
        let (mut holder, client) = project.hold_open().await;
        client
            .batch_execute(
                "CREATE TABLE IF NOT EXISTS rounds (); INSERT INTO rounds DEFAULT VALUES",
            )
            .await
            .unwrap();
        assert_eq!(ask(&client, "SELECT count(*)::text FROM rounds").await, round.to_string());
        holder.child.kill().await.unwrap();
    }
    project.wait_until_stopped().await;

    // A stale lock whose process id now belongs to a program that is alive: this one.
    fs::write(
        project.server().join("cluster/data/postmaster.pid"),
        format!("{}\n\n\n\n\n\n\nready\n", std::process::id()),
    )
    .unwrap();
    project.run(&LIST).await.success();
}

#[tokio::test]
async fn a_first_start_that_is_killed_part_way_leaves_no_damage() {
    let project = Project::new();
    let mut first = hold(project.path());
    eventually("initdb began", async || project.server().join("cluster/partial").exists()).await;
    first.child.kill().await.unwrap();
    assert_eq!(project.run(&LIST).await.json(), json!({"collections": []}));
}

#[tokio::test]
async fn a_running_server_restarts_a_postgres_that_was_killed() {
    let project = Project::new();
    let mut server = RawServer::start(&mut command(project.path(), &["mcp"]));
    server.shake_hands("2025-06-18").await;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    assert!(!project.server().exists(), "nothing starts before the first call");
    for id in 1..=2 {
        server.call(id, "list_collections", json!({})).await;
        assert_mentions(&server.text().await, &[r#"{"collections":[]}"#]);
        kill(project.postmaster(), Signal::SIGKILL).unwrap();
        project.wait_until_stopped().await;
    }
}

#[tokio::test]
async fn data_is_opened_only_by_its_own_version_and_format() {
    let project = Project::new();
    project.run(&LIST).await.success();
    let version = project.server().join("cluster/data/PG_VERSION");
    let major = fs::read_to_string(&version).unwrap();
    fs::write(&version, "99\n").unwrap();
    assert_mentions(project.run(&LIST).await.failure(), &["made by Postgres 99", "REBASE_PG_BIN"]);
    fs::write(&version, major).unwrap();

    let login = project.server().join("server.json");
    let saved = fs::read_to_string(&login).unwrap();
    fs::write(&login, saved.replace("\"format\":1", "\"format\":2")).unwrap();
    assert_mentions(project.run(&LIST).await.failure(), &["format 2", "Upgrade"]);
    fs::write(&login, saved).unwrap();
    let misdirected =
        Outcome::of(command(project.path(), &LIST).env("REBASE_PG_BIN", project.path())).await;
    assert_mentions(misdirected.failure(), &["REBASE_PG_BIN must name"]);
    project.run(&LIST).await.success();
}

#[test]
fn an_ephemeral_server_is_removed_when_dropped() {
    let server = own_server(&[]);
    let (directory, port) = (server.directory().to_owned(), server.port());
    assert!(is_server_running(&directory));
    drop(server);
    assert!(!directory.exists() && std::net::TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[tokio::test]
async fn throwaway_servers_share_one_initdb_but_no_password_and_no_rows() {
    let cache = tempfile::tempdir().unwrap();
    let binaries =
        Binaries { cache: Some(cache.path().to_owned()), ..Binaries::from_environment() };
    let start = || EphemeralServer::start(binaries.clone(), &[]).unwrap();
    let identity = async |server: &EphemeralServer| {
        let script = "CREATE TABLE own (); SELECT system_identifier FROM pg_control_system()";
        first_cells(&server.url(), script).await
    };
    let (first, second) = (start(), start());
    let shared = identity(&first).await;
    assert_eq!(identity(&second).await, shared);
    let mut stolen = url::Url::parse(&first.url()).unwrap();
    stolen.set_port(Some(second.port())).unwrap();
    let refusal = tokio_postgres::connect(stolen.as_str(), NoTls).await.err().unwrap();
    assert_eq!(refusal.code(), Some(&SqlState::INVALID_PASSWORD));

    let archive = fs::read_dir(&cache).unwrap().next().unwrap().unwrap().path();
    fs::File::options().write(true).open(&archive).unwrap().set_len(100_000).unwrap();
    let anew = identity(&start()).await;
    assert_ne!(anew, shared);
    assert_eq!(identity(&start()).await, anew);
}

/// Runs this test again in a child, which starts a server and then ends badly.
#[tokio::test]
async fn an_ephemeral_server_is_removed_however_its_process_ends() {
    const ENDING: &str = "TEST_ENDING";
    if let Ok(ending) = std::env::var(ENDING) {
        let server = std::mem::ManuallyDrop::new(own_server(&[]));
        // A shell starts a background job with SIGINT ignored.
        let mut interrupt = signal(SignalKind::interrupt()).unwrap();
        println!("\nserver: {}", server.directory().display());
        assert_ne!(ending, "panic");
        interrupt.recv().await;
        std::process::exit(130);
    }

    for (ending, signal) in
        [("panic", None), ("signal", Some(Signal::SIGINT)), ("signal", Some(Signal::SIGKILL))]
    {
        let mut test = tokio::process::Command::new(std::env::current_exe().unwrap());
        test.args(["--nocapture", "removed_however_its_process_ends"])
            .env(ENDING, ending)
            .stderr(Stdio::null());
        let mut child = Running::start(test.kill_on_drop(true));
        let directory = loop {
            if let Some(directory) = child.line().await.unwrap().strip_prefix("server: ") {
                break PathBuf::from(directory);
            }
        };
        // Held open, so that its lock can still be asked about once the file is gone.
        let log = signal.map(|_| fs::File::open(directory.join("server.log")).unwrap());
        signal.inspect(|signal| child.signal(*signal));
        eventually("it was removed", async || {
            !directory.exists() && log.as_ref().is_none_or(|log| log.try_lock().is_ok())
        })
        .await;
    }
}

#[tokio::test]
async fn a_run_as_root_leaves_a_project_to_its_owner() {
    if !nix::unistd::geteuid().is_root() {
        return;
    }
    let (project, owner) =
        (Project::new(), nix::unistd::User::from_name("nobody").unwrap().unwrap().uid);
    fs::create_dir_all(project.server()).unwrap();
    nix::unistd::chown(&project.server(), Some(owner), None).unwrap();
    let _held = project.hold_open().await;
    for file in ["server.json", "server.log", "door.lock", "users.lock", "users.fifo"] {
        assert_eq!(
            fs::metadata(project.server().join(file)).unwrap().uid(),
            owner.as_raw(),
            "{file}"
        );
    }
}

#[tokio::test]
async fn a_user_of_a_deleted_database_leaves_the_new_one_alone() {
    let project = Project::new();
    let (mut old, _) = project.hold_open().await;
    fs::remove_dir_all(project.path().join(".rebase")).unwrap();
    let (_new, client) = project.hold_open().await;
    old.signal(Signal::SIGTERM);
    old.child.wait().await.unwrap();
    assert_eq!(ask(&client, "SELECT 'up'").await, "up");
}
