//! Branches of the embedded database, through the commands and the tools.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

use crate::support::{COUNT_NOTES, NOTES, Outcome, RawServer, Running, assert_mentions, command};

/// A project with the notes in it, held open.
struct Project {
    _holder: Running,
    directory: TempDir,
}

impl Project {
    async fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut holder = Running::start(
            command(directory.path(), &["db", "start"]).stderr(std::process::Stdio::null()),
        );
        holder.line().await.unwrap();
        let project = Self { _holder: holder, directory };
        project.sql(NOTES).await;
        project.run(&["db", "setup"]).await.success();
        project
    }

    async fn run(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(&mut command(self.directory.path(), arguments)).await
    }

    async fn branch(&self, arguments: &str) -> Outcome {
        self.run(&["db", "branch"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
            .await
    }

    /// To whichever database is in use.
    async fn connect(&self) -> (Client, tokio::task::JoinHandle<bool>) {
        let (client, connection) =
            tokio_postgres::connect(self.run(&["db", "url"]).await.success(), NoTls).await.unwrap();
        (client, tokio::spawn(async { connection.await.is_ok() }))
    }

    async fn sql(&self, script: &str) {
        let (client, connection) = self.connect().await;
        client.batch_execute(script).await.unwrap();
        drop(client);
        connection.await.unwrap();
    }

    async fn names(&self) -> Value {
        self.branch("list --json").await.json()["branches"]
            .as_array()
            .unwrap()
            .iter()
            .map(|branch| branch["name"].clone())
            .collect()
    }

    async fn server(&self, flags: &[&str]) -> RawServer {
        let mut server =
            RawServer::start(&mut command(self.directory.path(), &[&["mcp"], flags].concat()));
        server.shake_hands("2025-06-18").await;
        server
    }
}

async fn ask(server: &mut RawServer, tool: &str, arguments: Value) -> String {
    server.call(1, tool, arguments).await;
    server.text().await
}

#[tokio::test]
async fn a_branch_is_a_copy_with_the_same_policies_and_a_life_of_its_own() {
    let project = Project::new().await;
    assert_eq!(project.branch("create try-1 --json").await.json()["database"], "rb_try-1");
    assert_eq!(project.branch("switch").await.success(), "On the main database.");
    assert_eq!(project.branch("switch try-1").await.success(), "On branch try-1.");
    assert_eq!(project.run(&COUNT_NOTES).await.json(), json!({"count": 2}));
    project.sql("DELETE FROM notes WHERE id = 3").await;
    assert_eq!(project.run(&COUNT_NOTES).await.json(), json!({"count": 1}));

    assert_eq!(project.branch("create child --json").await.json()["parent"], "rb_try-1");
    assert_eq!(
        project.branch("create fresh --from rebase --json").await.json()["parent"],
        "rebase"
    );
    assert_mentions(
        project.branch("list").await.success(),
        &["* try-1: database rb_try-1, copied from rebase", "  child: "],
    );
    for (arguments, cause) in [
        ("delete try-1 --yes", "active branch"),
        ("delete child", "--yes"),
        ("create child", "exists already"),
        ("create other --from postgres", "no branch \"postgres\""),
        ("switch chlid", "Did you mean \"child\"?"),
    ] {
        assert_mentions(project.branch(arguments).await.failure(), &[cause]);
    }

    project.branch("switch --off").await.success();
    assert_eq!(project.run(&COUNT_NOTES).await.json(), json!({"count": 2}));
    project.branch("delete try-1 --yes").await.success();
    assert_eq!(project.names().await, json!(["child", "fresh"]));
}

#[tokio::test]
async fn a_busy_server_loses_no_write_while_its_database_is_copied() {
    let project = Project::new().await;
    let mut server = project.server(&["--as", "bo"]).await;
    let (is_done, mut written, mut unknown) = (std::cell::Cell::new(false), 0, 0);
    let writing = async {
        while !is_done.get() {
            let reply =
                ask(&mut server, "create_document", json!({"collection": "notes", "data": {}}))
                    .await;
            // A connection can be ended in the very moment that it takes up a call.
            if reply.contains("WRITE_OUTCOME_UNKNOWN") {
                unknown += 1;
            } else {
                assert_mentions(&reply, &["\"ownerId\":\"bo\""]);
                written += 1;
            }
        }
    };
    tokio::join!(writing, async {
        for name in ["one", "two", "three"] {
            project.branch(&format!("create {name}")).await.success();
        }
        is_done.set(true);
    });
    let stored = project.run(&COUNT_NOTES).await.json()["count"].as_u64().unwrap() - 2;
    assert!(
        unknown <= 3 && (written..=written + unknown).contains(&stored),
        "{written} + {unknown} against {stored}"
    );
}

#[tokio::test]
async fn another_programs_connection_is_ended_only_by_force() {
    let project = Project::new().await;
    let (client, connection) = project.connect().await;
    client.batch_execute("SET application_name = 'psql'").await.unwrap();
    assert_mentions(
        project.branch("create one").await.failure(),
        &["in use by psql (pid", "--force"],
    );
    client.batch_execute("SELECT").await.unwrap();
    project.branch("create one --force").await.success();
    assert!(!connection.await.unwrap());
}

#[tokio::test]
async fn a_branch_keeps_the_databases_settings_and_who_may_connect() {
    let project = Project::new().await;
    project.sql("REVOKE CONNECT ON DATABASE rebase FROM PUBLIC; ALTER DATABASE rebase SET app.region = 'it''s';
                 ALTER DATABASE rebase SET search_path = \"My App\", public").await;
    project.branch("create one").await.success();
    project.branch("switch one").await.success();
    let facts = "SELECT concat_ws('|', current_database(), current_setting('app.region'), current_setting('search_path'),
                 has_database_privilege('public', current_database(), 'CONNECT'))";
    let row = project.connect().await.0.query_one(facts, &[]).await.unwrap();
    assert_eq!(row.get::<_, &str>(0), "rb_one|it's|\"My App\", public|f");
}

#[tokio::test]
async fn pruning_takes_orphans_and_old_branches_but_nobody_elses_database() {
    let project = Project::new().await;
    for name in ["lost", "unrecorded", "old", "young"] {
        project.branch(&format!("create {name}")).await.success();
    }
    for script in [
        "DROP DATABASE rb_lost",
        "CREATE DATABASE rb_theirs",
        "DELETE FROM rebase.branches WHERE name = 'unrecorded'",
        "UPDATE rebase.branches SET created_at = now() - interval '15 days' WHERE name = 'old'",
    ] {
        project.sql(script).await;
    }
    assert_mentions(project.branch("prune").await.failure(), &["lost", "unrecorded", "--yes"]);
    assert_eq!(project.branch("prune --yes").await.success(), "Deleted lost, unrecorded.");
    assert_eq!(project.branch("prune --older-than 14d --yes").await.success(), "Deleted old.");
    assert_mentions(
        project.branch("create theirs").await.failure(),
        &["rb_theirs", "another name"],
    );
    project.sql("DROP DATABASE rb_theirs").await;
    assert_eq!(project.names().await, json!(["young"]));
}

#[tokio::test]
async fn running_servers_follow_a_switch_and_only_the_service_has_the_tools() {
    let project = Project::new().await;
    let (mut service, mut bo) =
        (project.server(&[]).await, project.server(&["--as", "bo", "--roles", "admin"]).await);
    let name = || json!({"name": "draft"});
    assert_mentions(&ask(&mut bo, "rebase_db_branch_create", name()).await, &["Unknown tool"]);
    assert_mentions(
        &ask(&mut service, "rebase_db_branch_create", json!({"name": "a b"})).await,
        &["Error: Invalid branch name: "],
    );
    assert_mentions(
        &ask(&mut service, "rebase_db_branch_create", name()).await,
        &["<<<UNTRUSTED_DATA", "rb_draft"],
    );
    assert_mentions(
        &ask(&mut service, "rebase_db_branch_switch", name()).await,
        &[r#"{"active":"draft"}"#],
    );
    assert_mentions(
        &ask(&mut service, "rebase_db_branch_info", name()).await,
        &[r#""isActive":true"#],
    );

    let note = |id: u32| json!({"collection": "notes", "id": id});
    assert_mentions(&ask(&mut bo, "get_document", note(1)).await, &["not found"]);
    assert_mentions(&ask(&mut bo, "delete_document", note(3)).await, &["Deleted"]);
    assert_mentions(
        &ask(&mut service, "rebase_db_branch_switch", json!({"name": "draft", "off": true})).await,
        &[r#"{"active":null}"#],
    );
    assert_mentions(&ask(&mut bo, "get_document", note(3)).await, &["a list"]);
    assert_mentions(
        &ask(&mut service, "rebase_db_branch_delete", name()).await,
        &[r#"{"deleted":"draft"}"#],
    );
    assert_mentions(
        &ask(&mut service, "rebase_db_branch_list", json!({})).await,
        &[r#"{"branches":[]}"#],
    );

    let mut read_only = project.server(&["--read-only"]).await;
    for tool in ["rebase_db_branch_create", "rebase_db_branch_switch", "rebase_db_branch_delete"] {
        assert_mentions(&ask(&mut read_only, tool, name()).await, &["READ_ONLY"]);
    }
}

#[tokio::test]
async fn a_branch_that_cannot_be_found_is_never_taken_for_the_main_database() {
    let project = Project::new().await;
    let url = project.run(&["db", "url"]).await.success().to_owned();
    let file = project.directory.path().join(".rebase/branch.json");
    for (contents, cause) in [
        ("{", "branch.json"),
        (r#"{"name": "x", "database": "rebase"}"#, "branch.json"),
        (r#"{"name": "x", "database": "rb_x"}"#, "rb_x"),
    ] {
        fs::write(&file, contents).unwrap();
        assert_mentions(project.run(&COUNT_NOTES).await.failure(), &[cause]);
    }

    // The shell's own URL overrides the branch, and a remote one closes the gate.
    let remote = format!("{}&hostaddr=127.0.0.1", url.replace("127.0.0.1", "db.example.test"));
    let with_url = async |arguments: &[&str]| {
        Outcome::of(command(project.directory.path(), arguments).env("DATABASE_URL", &remote)).await
    };
    assert_eq!(with_url(&COUNT_NOTES).await.json(), json!({"count": 2}));
    assert_mentions(
        with_url(&["db", "branch", "switch", "--off"]).await.failure(),
        &["overrides any branch"],
    );
    assert_mentions(
        with_url(&["call", "rebase_db_branch_create", r#"{"name": "y"}"#]).await.failure(),
        &["not local"],
    );
    project.branch("switch --off").await.success();
    assert!(!file.exists());
}
