//! The loopback gate, for each tool. Every target here is called remote, and is reached on loopback if at all.

use serde_json::json;

use super::every_tool::{OURS, REBASES, classes};
use crate::server::mocks::WebHost;
use crate::support::{Agent, App, assert_mentions};

/// Calls each tool with an argument that none has, so that one which passes the gate does nothing.
async fn assert_refuses(command: tokio::process::Command, gated: &str, reason: &str) {
    let agent = Agent::by(command).await;
    for (class, tool) in classes(REBASES).into_iter().chain(classes(OURS)) {
        let code = if gated.contains(class) { "REMOTE_WRITE_REFUSED" } else { "BAD_REQUEST" };
        let refusal = agent.refused(tool, json!({ "stray": 1 }), code).await;
        if gated.contains(class) {
            assert_mentions(
                &refusal,
                &[
                    &format!("Error: Refusing to run {tool:?}: {reason}"),
                    "REBASE_MCP_ALLOW_REMOTE_WRITES=true",
                ],
            );
        }
    }
}

const REMOTE_DATABASE: &str = "postgres://u:p@db.example.test:1/d?hostaddr=127.0.0.1";

#[tokio::test]
async fn each_tool_is_judged_by_where_its_write_lands() {
    let app = App::bare().await;
    let with = |settings: &[(&str, &str)]| {
        let mut command = app.stdio(&[]);
        command.envs(settings.iter().copied());
        command
    };
    let (database, backend) =
        (("DATABASE_URL", REMOTE_DATABASE), ("REBASE_BASE_URL", "https://app.example.test"));
    let of_database = r#"DATABASE_URL for project "default" points at"#;
    assert_refuses(with(&[database]), "DB", of_database).await;
    assert_refuses(
        with(&[backend]),
        "B",
        r#"project "default" points at https://app.example.test,"#,
    )
    .await;
    assert_refuses(
        with(&[database, ("REBASE_BASE_URL", "http://app.localhost:1")]),
        "D",
        of_database,
    )
    .await;
    assert_refuses(with(&[database, backend, ("REBASE_MCP_ALLOW_REMOTE_WRITES", "Yes")]), "", "")
        .await;

    app.files.write("/.env", "REBASE_MCP_ALLOW_REMOTE_WRITES=true");
    for url in ["http://0.0.0.0:1", "http://127.0.0.1.example.test"] {
        assert_refuses(with(&[("REBASE_BASE_URL", url)]), "B", "project").await;
    }
    let bucket = [
        ("STORAGE_TYPE", "s3"),
        ("S3_BUCKET", "b"),
        ("S3_ACCESS_KEY_ID", "i"),
        ("S3_SECRET_ACCESS_KEY", "s"),
        ("S3_ENDPOINT", "https://s3.example.test"),
    ];
    let refusal = Agent::by(with(&bucket))
        .await
        .refused("storage_delete_object", json!({ "stray": 1 }), "REMOTE_WRITE_REFUSED")
        .await;
    assert_mentions(&refusal, &["the storage of project", "https://s3.example.test"]);
}

#[tokio::test]
async fn a_local_server_cannot_send_a_write_on_elsewhere() {
    let (app, local, elsewhere) =
        (App::bare().await, WebHost::start().await, WebHost::start().await);
    local.answer(&format!("307 Temporary Redirect\r\nlocation: http://{}/", elsewhere.address), "");
    let mut command = app.stdio(&[]);
    command.env("REBASE_BASE_URL", format!("http://{}", local.address));
    Agent::by(command)
        .await
        .refused(
            "delete_document",
            json!({ "collection": "notes", "id": 1 }),
            "BACKEND_UNREACHABLE",
        )
        .await;
    assert_eq!((local.connections(), elsewhere.connections()), (1, 0));
}
