//! `init`, the start of an embedded database, `doctor` and `db backup`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rebase::harness::TestDatabase;
use serde_json::{Value, json};

use crate::support::{
    App, Files, Outcome, RawServer, Running, assert_mentions, command, eventually,
    is_server_running,
};

async fn call(files: &Files, tool: &str, arguments: Value) -> Outcome {
    Outcome::of(&mut command(files.root(), &["call", tool, &arguments.to_string(), "--as", "ann"]))
        .await
}

async fn hold(files: &Files) -> Running {
    let mut holder =
        Running::start(command(files.root(), &["db", "start"]).stderr(std::process::Stdio::null()));
    holder.line().await.unwrap();
    holder
}

#[tokio::test]
async fn a_new_project_serves_its_blog_with_no_other_step() {
    let parent = Files::none();
    assert_mentions(parent.run("init app").await.failure(), &["--yes"]);
    parent.run("init app --yes").await.success();
    assert_mentions(parent.run("init app --yes").await.failure(), &["already"]);
    let app = parent.path("/app");
    assert_eq!(app.join(".env").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let mut servers =
        ["ann", "bo"].map(|uid| RawServer::start(&mut command(&app, &["mcp", "--as", uid])));
    let mut texts = Vec::new();
    for server in &mut servers {
        server.shake_hands("2025-06-18").await;
        server
            .call(
                1,
                "create_document",
                json!({ "collection": "posts", "data": { "title": "Draft" } }),
            )
            .await;
        assert_mentions(&server.text().await, &["\"status\":\"draft\""]);
        server.call(2, "count_documents", json!({ "collection": "posts" })).await;
        texts.push(server.text().await);
    }
    assert!(texts.iter().all(|text| text.contains(r#"{"count":1}"#)), "{texts:?}");
}

#[tokio::test]
async fn each_template_pushes_and_is_healthy() {
    for (template, names) in [
        ("ecommerce", json!(["categories", "orders", "products", "users"])),
        ("blank", json!(["users"])),
    ] {
        let files = Files::new(&[
            ("/.gitignore", "node_modules"),
            ("/.env", "REBASE_SERVICE_KEY=mine\nJWT_SECRET=too\n"),
        ]);
        std::fs::remove_file(files.path("/rebase.json")).unwrap();
        files.run(&format!("init --yes --template {template}")).await.success();
        assert_eq!(
            (files.read("/.gitignore"), files.read("/.env")),
            (
                "node_modules\n.env\n.rebase/\nbackups/\nuploads/\n".into(),
                "REBASE_SERVICE_KEY=mine\nJWT_SECRET=too\n".into()
            )
        );
        let app = App { database: TestDatabase::with_project(files.root()).await.unwrap(), files };
        assert_eq!(app.user("ann").await.collection_names().await, names);
        assert!(!app.run("doctor").await.success().contains("warning"));
    }
}

#[tokio::test]
async fn a_project_can_start_from_a_database() {
    let (database, files) = (crate::support::notes().await, Files::none());
    assert_mentions(files.run("init --yes --introspect").await.failure(), &["--database-url"]);
    files
        .run(&format!("init --yes --introspect --database-url {}", database.url()))
        .await
        .success();
    assert_eq!(
        files.run(r#"call count_documents {"collection":"notes"} --as bo"#).await.success(),
        crate::support::rebase(database.url(), &crate::support::COUNT_NOTES).await.success()
    );
    assert_mentions(&files.read("notes.ts"), &["defineCollection", "securityRules"]);
}

#[tokio::test]
async fn a_start_adds_to_the_embedded_database_and_never_takes_away() {
    let files = Files::new(&[(
        "a.ts",
        "export default { slug: 'a', securityRules: [{ access: 'public' }], properties: { id: { type: 'number' }, old: { type: 'string', validation: { required: true } } } };",
    )]);
    let _holder = hold(&files).await;
    call(
        &files,
        "create_document",
        json!({ "collection": "a", "data": { "id": 1, "old": "kept" } }),
    )
    .await
    .success();

    files.edit("a.ts", "old:", "renamed:");
    let created = call(
        &files,
        "create_document",
        json!({ "collection": "a", "data": { "id": 2, "renamed": "x" } }),
    )
    .await;
    assert_eq!(created.json(), json!({ "id": 2, "renamed": "x" }));
    assert_mentions(
        &created.stderr,
        &[
            "the column old has no property, and is kept",
            "columnName: \"old\"",
            "not done: a: make renamed required",
        ],
    );

    files.edit("a.ts", "id: { type: 'number' }", "id: { type: 'number', columnType: 'smallint' }");
    assert_mentions(
        call(&files, "list_collections", json!({})).await.failure(),
        &["DESTRUCTIVE_CHANGE", "--allow-destructive"],
    );
    files.write("a.ts", "export default { slug: 'a', securityRules: [{ using: '{id} = 1' }], properties: { id: { type: 'number' }, old: { type: 'string' } } };");
    assert_eq!(
        call(&files, "list_documents", json!({ "collection": "a" })).await.json()["data"],
        json!([{ "id": 1, "old": "kept" }])
    );

    // A branch is brought up to the files too, and the main database stays as it was.
    files.run("db branch create trial").await.success();
    files.run("db branch switch trial").await.success();
    files.run("db push --allow-destructive").await.success();
    files.run("db branch switch --off").await.success();
    assert_mentions(files.run("db push --dry-run").await.success(), &["drop column renamed"]);
}

#[tokio::test]
async fn the_doctor_names_each_drift_and_mends_none() {
    let app = App::of("define({ slug: 'a', properties: { id } });").await;
    for generate in ["schema generate", "generate-sdk"] {
        app.run(generate).await.success();
    }
    assert_eq!(
        app.run("doctor").await.success(),
        "collections: ok\ngenerated schema: ok\nSDK types: ok\ndatabase: ok\npolicies: ok"
    );
    app.edit("{ id }", "{ id, more: text }, securityRules: open");
    for _ in 0..2 {
        let outcome = app.run("doctor").await;
        assert_eq!(outcome.code, Some(1));
        assert_mentions(
            &outcome.stdout,
            &[
                "Run `rebase schema generate`",
                "Run `rebase generate-sdk`",
                "add column more",
                "add the policy a_all_",
            ],
        );
    }
    app.files.write("/.env", "DATABASE_URL=postgres://nobody@127.0.0.1:1/none");
    for line in ["doctor --json", "doctor --policies --json"] {
        let outcome = app.files.run(line).await;
        assert!(
            outcome.code == Some(1)
                && outcome.stdout.starts_with(r#"{"ok":false"#)
                && outcome.stdout.contains("127.0.0.1"),
            "{outcome:?}"
        );
    }
}

#[tokio::test]
async fn generating_can_watch_the_files() {
    let files = Files::new(&[("/elsewhere/a.ts", "export default { slug: 'a', properties: {} };")]);
    let mut watcher = Running::start(
        command(files.root(), &["schema", "generate", "-w", "-c", "elsewhere", "-o", "out.ts"])
            .stderr(std::process::Stdio::null()),
    );
    watcher.line().await.unwrap();
    files.write("/elsewhere/b.ts", "export default {");
    files.write("/elsewhere/b.ts", "export default { slug: 'later', properties: {} };");
    eventually("the new table was written", async || {
        files.read("/out.ts").contains("pgTable(\"later\"")
    })
    .await;
}

#[tokio::test]
async fn a_backup_restores_with_pg_dump_and_without_it() {
    let files = Files::none();
    files.run("init --yes").await.success();
    let holder = hold(&files).await;
    let post = json!({ "collection": "posts", "data": { "title": "Saved" } });
    call(&files, "create_document", post.clone()).await.success();
    let url = files.run("db url").await.success().to_owned();

    // A directory of programs like a download's, which has no pg_dump.
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    let driver = tokio::spawn(connection);
    let programs: String = client
        .query_one("SELECT setting FROM pg_config WHERE name = 'BINDIR'", &[])
        .await
        .unwrap()
        .get(0);
    driver.abort();
    let bare =
        tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir().unwrap();
    for name in ["postgres", "initdb"] {
        std::os::unix::fs::symlink(Path::new(&programs).join(name), bare.path().join(name))
            .unwrap();
    }
    let without = async |url: &str| {
        Outcome::of(
            command(files.root(), &["db", "backup", "--json"])
                .env("REBASE_PG_BIN", bare.path())
                .env("DATABASE_URL", url),
        )
        .await
    };
    assert_mentions(without(&url).await.failure(), &["needs pg_dump"]);
    let saved = |outcome: Outcome| outcome.json()["path"].as_str().unwrap().to_owned();
    let (copy, dump) = (saved(without("").await), saved(files.run("db backup --json").await));
    let count = async || {
        call(&files, "count_documents", json!({ "collection": "posts" })).await.json()["count"]
            .take()
    };

    call(&files, "create_document", post).await.success();
    drop(holder);
    let data = files.path("/.rebase/postgres");
    let lose_the_database = async || {
        eventually("the server stopped", async || !is_server_running(&data)).await;
        std::fs::remove_dir_all(&data).unwrap();
    };
    lose_the_database().await;
    std::fs::rename(copy, &data).unwrap();
    assert_eq!(count().await, 1);

    lose_the_database().await;
    let _holder = hold(&files).await;
    let mut restore = tokio::process::Command::new(Path::new(&programs).join("pg_restore"));
    let url = files.run("db url").await.success().to_owned();
    Outcome::of(restore.args([
        "--clean",
        "--if-exists",
        "--single-transaction",
        "--dbname",
        &url,
        &dump,
    ]))
    .await
    .success();
    assert_eq!(count().await, 1);
    assert_mentions(files.run("doctor").await.success(), &["policies: ok"]);
}
