//! `rebase dev`, and the tools that run it.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::server::site::{Site, listening, serving, text};
use crate::support::{Agent, RawServer, assert_mentions, command, eventually, has_node};

async fn developing(files: &[(&str, &str)]) -> Site {
    let app = Site::app().await;
    for (name, text) in files {
        app.files.write(name, text);
    }
    app.files.install_packages();
    let (process, url) = listening(&mut serving(&app, "dev", &[])).await;
    Site { process, url, app }
}

async fn complains(site: &Site, of: &str) {
    eventually(of, async || {
        site.log().rsplit_once("last good version").is_some_and(|(_, cause)| cause.contains(of))
    })
    .await;
}

#[tokio::test]
async fn a_saved_collection_is_served_and_a_bad_edit_leaves_the_last_good_one() {
    let site = developing(&[]).await;
    let has_hue =
        async || site.service().get("/api/data/tags/1").await.is(200).get("hue").is_some();
    site.app.edit("id, name: text", "id, name: text, hue: text");
    eventually("the new field is served", has_hue).await;
    eventually("the types are written", async || {
        site.app.files.read("/generated/sdk/database.types.ts").contains("hue")
    })
    .await;

    site.app.edit("hue: text", "hue: text,,");
    complains(&site, "index.ts").await;
    assert!(has_hue().await);
    site.app.edit("name: text, hue: text,,", "hue: { type: 'boolean' }");
    complains(&site, "hue").await;
    assert_eq!(site.service().get("/api/data/tags/1").await.is(200)["name"], "fruit");
}

#[tokio::test]
async fn so_it_is_with_a_function() {
    if !has_node() {
        return;
    }
    let (file, answering) = ("/backend/functions/f.ts", |word: &str| {
        format!(
            "import {{ Hono }} from 'hono'; export default new Hono().get('/', (c) => c.text('{word}'));"
        )
    });
    let site = developing(&[(file, &answering("one"))]).await;
    let answer = async || site.stranger().get("/api/functions/f").await.body;
    assert_eq!(answer().await, "one");
    site.app.files.write(file, "throw new Error('half done');");
    complains(&site, "half done").await;
    assert_eq!(answer().await, "one");
    site.app.files.write(file, answering("three"));
    eventually("the mended one answers", async || answer().await == "three").await;

    let with_mask = site.app.files.read("index.ts").replace(
        "slug: 'tags',",
        "callbacks: { afterRead: ({ row }) => mask(row) }, slug: 'tags',",
    );
    site.app.files.write("index.ts", format!("import mask from 'not-installed'; {with_mask}"));
    complains(&site, "not-installed").await;
    site.service().get("/api/data/tags").await.is(200);
}

#[tokio::test]
async fn the_tools_report_a_failure_and_leave_a_server_that_is_not_theirs_alone() {
    let site = developing(&[]).await;
    let agent = Agent::by(site.app.stdio(&[])).await;
    let pid = format!("PID {}", site.process.child.id().unwrap());
    for tool in ["rebase_dev_start", "rebase_dev_logs", "rebase_dev_stop"] {
        assert_mentions(text(&agent.call(tool, json!({})).await), &[&pid]);
    }
    site.stranger().get("/health").await.is(200);

    site.process.signal(Signal::SIGTERM);
    eventually("it has gone", async || {
        agent.call("rebase_dev_logs", json!({})).await == "Dev server is not running."
    })
    .await;
    site.app.files.write("/.env", "PORT=0\nJWT_SECRET=weak");
    assert_mentions(
        &agent.refused("rebase_dev_start", json!({}), "DEV_SERVER_FAILED").await,
        &["JWT_SECRET is too weak"],
    );

    // The database is judged as the dev server finds it, and not as it was when the tools started.
    site.app.files.write("/.env", format!("DATABASE_URL='{}'", site.app.database.url()));
    let agent = Agent::by(command(site.app.files.root(), &["mcp"])).await;
    site.app
        .files
        .write("/.env", "DATABASE_URL='postgres://u@db.example.test:1/d?hostaddr=127.0.0.1'");
    assert_mentions(
        &agent.refused("rebase_dev_start", json!({}), "DEV_SERVER_FAILED").await,
        &["which is not local"],
    );
}

#[tokio::test]
async fn a_dev_server_does_not_outlive_the_server_that_started_it() {
    let app = Site::app().await;
    let mut server = RawServer::start(app.stdio(&[]).env("PORT", "0"));
    server.shake_hands("2025-11-25").await;
    server.call(1, "rebase_dev_start", json!({})).await;
    assert_mentions(&server.text().await, &["Dev server started"]);
    assert!(app.files.path("/.rebase/state.json").exists());
    server.0.signal(Signal::SIGKILL);
    eventually("it has stopped", async || !app.files.path("/.rebase/state.json").exists()).await;
}
