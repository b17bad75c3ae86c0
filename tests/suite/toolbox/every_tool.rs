//! Each tool, through a real client, with its effect.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::server::site::{SERVICE_KEY, Site, Visitor, text};
use crate::support::{Agent, App, Files, assert_mentions, column, command, has_node};

/// Rebase's 42, each with its gate: it **R**eads, is **L**ocal, or is checked against the **D**atabase or the **B**ackend.
pub const REBASES: &str = "
    L rebase_schema_generate  D rebase_db_push  L rebase_schema_introspect  L rebase_db_generate  D rebase_db_migrate
    L rebase_generate_sdk  R rebase_doctor  D rebase_db_branch_create  R rebase_db_branch_list  D rebase_db_branch_delete
    R rebase_db_branch_info  L rebase_db_branch_switch  R rebase_schema_plan
    R list_documents  R get_document  B create_document  B update_document  B delete_document
    R list_users  B create_user  B update_user  B delete_user  R list_roles  B rebase_auth_reset_password
    R storage_list_objects  R storage_get_download_url  B storage_delete_object
    R cron_list_jobs  R cron_get_job  R cron_get_job_logs  B cron_trigger_job  B cron_toggle_job  B invoke_function
    D rebase_dev_start  R rebase_dev_logs  L rebase_dev_stop
    L rebase_project_list  L rebase_project_switch  L rebase_project_add  L rebase_project_remove  L rebase_project_current  L rebase_project_status";
pub const OURS: &str = "R list_collections  R describe_collection  R count_documents  R explain_access  R rebase_policy_test  R list_changes  B undo_change";

pub fn classes(table: &str) -> Vec<(&str, &str)> {
    table.split_whitespace().collect::<Vec<_>>().chunks(2).map(|pair| (pair[0], pair[1])).collect()
}

/// Notes which tools have been called with success.
struct Tour {
    agent: Agent,
    visited: Mutex<BTreeSet<String>>,
}

impl Tour {
    async fn of(command: tokio::process::Command) -> Self {
        Self { agent: Agent::by(command).await, visited: Mutex::default() }
    }

    async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.visited.lock().unwrap().insert(tool.to_owned());
        let reply = self.agent.call(tool, arguments).await;
        reply.as_str().and_then(|plain| serde_json::from_str(plain).ok()).unwrap_or(reply)
    }

    async fn run(&self, tool: &str) -> Value {
        self.call(tool, json!({})).await
    }
}

async fn served_project() -> Site {
    let app = Site::app().await;
    app.files.install_packages();
    app.edit("slug: 'tags',", "slug: 'tags', callbacks: { afterRead: ({ row }) => ({ ...row, name: row.name?.replace('jam', '***') }) },");
    app.edit("rating: {", "secret: { ...text, exposeToAgents: false }, rating: {");
    app.run("db push").await.success();
    app.files.write(
        "/backend/functions/sum.ts",
        "import { defineFunction } from '@rebasepro/server/functions'; import { z } from 'zod';
         export default defineFunction((app, { rebase }) => app.post('/of/:unit', async (c) => {
           const total = z.object({ parts: z.array(z.number()) }).parse(await c.req.json()).parts.reduce((a, b) => a + b);
           await rebase.storage.putObject({ key: 'sums/last.txt', file: new Blob([`${total}`]) });
           return c.json({ total, unit: c.req.param('unit') });
         }));",
    );
    app.files.write("/backend/crons/tag.ts", "export default { schedule: '0 0 29 2 *', handler: ({ rebase, log }) => (log('go'), rebase.dataAsAdmin.tags.create({ name: 'jam' })) };");
    Site::of(app, &[("FORCE_LOCAL_STORAGE", "true")]).await
}

async fn visit_documents(tour: &Tour, site: &Site) {
    assert_mentions(&tour.run("list_collections").await.to_string(), &["notes", "tags"]);
    let fields = tour.call("describe_collection", json!({ "collection": "notes" })).await["row"]["properties"].take();
    assert!(fields.get("title").is_some() && fields.get("secret").is_none());
    let query =
        json!({ "collection": "tags", "where": { "id": ["<", 3] }, "orderBy": "id", "limit": 5 });
    assert_eq!(column(&tour.call("list_documents", query).await, "name"), json!(["fruit", "***"]));
    let id = tour
        .call("create_document", json!({ "collection": "notes", "data": { "title": "New" } }))
        .await["id"]
        .take();
    tour.call(
        "update_document",
        json!({ "collection": "notes", "id": id, "data": { "stars": { "$inc": 2 } } }),
    )
    .await;
    let note = json!({ "collection": "notes", "id": id, "fields": ["stars"], "include": "tags" });
    assert_eq!(
        tour.call("get_document", note.clone()).await,
        json!({ "id": id, "stars": 2, "tags": [] })
    );
    assert_eq!(
        tour.call("count_documents", json!({ "collection": "notes", "where": { "stars": 2 } }))
            .await["count"],
        1
    );
    assert_eq!(
        tour.call("delete_document", json!({ "collection": "notes", "id": id })).await,
        "Deleted document 5 from notes"
    );
    assert_eq!(tour.call("get_document", note).await, "Document 5 not found in notes");
    for (tool, arguments, code) in [
        ("get_document", json!({ "collection": "nots", "id": 1 }), "UNKNOWN_COLLECTION"),
        ("delete_document", json!({ "collection": "notes", "id": 1 }), "DELETE_CASCADES"),
        (
            "update_document",
            json!({ "collection": "notes", "id": "bulk", "data": { "stars": 1 } }),
            "NOT_FOUND",
        ),
        ("create_document", json!({ "collection": "notes", "data": { "code": "a1" } }), "PG_23505"),
    ] {
        tour.agent.refused(tool, arguments, code).await;
    }
    assert_eq!(site.app.sql("SELECT count(*) FROM notes").await, "4");
    let wider = json!({ "collectionId": "extra", "collection": { "slug": "extra", "properties": { "name": { "type": "string" } } } });
    assert_mentions(
        &tour.call("rebase_schema_plan", wider).await["statements"].to_string(),
        &["CREATE TABLE"],
    );
}

async fn visit_history(tour: &Tour) {
    let mut tag = json!({ "collection": "tags" });
    tag["id"] = tour
        .call("create_document", json!({ "collection": "tags", "data": { "name": "slip" } }))
        .await["id"]
        .take();
    let change = tour.call("list_changes", tag.clone()).await["data"][0]["id"].take();
    tour.call("undo_change", json!({ "change": change })).await;
    assert_mentions(text(&tour.call("get_document", tag).await), &["not found"]);
}

async fn visit_users(tour: &Tour, site: &Site) {
    tour.call("create_user", json!({ "email": "xdi@app.test", "uid": "xdi" })).await;
    tour.call("create_user", json!({ "email": "di@app.test", "uid": "di", "roles": "auditor" }))
        .await;
    assert_eq!(
        tour.call("update_user", json!({ "uid": "di", "displayName": "Di" })).await["user"]["roles"],
        json!(["auditor"])
    );
    let reset = tour.call("rebase_auth_reset_password", json!({ "email": "DI@app.test" })).await;
    assert_eq!(
        site.sign_in("di", text(&reset["temporaryPassword"])).await.is(200)["user"]["displayName"],
        "Di"
    );
    assert_eq!(tour.run("list_roles").await["roles"][1]["id"], "support");
    tour.call("delete_user", json!({ "uid": "di" })).await;
    assert_eq!(tour.call("list_users", json!({ "limit": 5 })).await["total"], 1);
}

async fn visit_backend(tour: &Tour, site: &Site) {
    let sum = json!({ "name": "sum", "path": "/of/kg", "payload": { "parts": [1, 2] } });
    assert_eq!(tour.call("invoke_function", sum).await, json!({ "total": 3, "unit": "kg" }));
    tour.agent
        .refused(
            "invoke_function",
            json!({ "name": "sum", "path": "../../admin/users" }),
            "BAD_REQUEST",
        )
        .await;
    assert_eq!(
        tour.call("storage_list_objects", json!({ "prefix": "sums" })).await["items"][0]["fullPath"],
        "sums/last.txt"
    );
    let object = json!({ "key": "local://sums/last.txt" });
    let url = tour.call("storage_get_download_url", object.clone()).await["url"].take();
    assert_eq!(Visitor::at(text(&url)).get("").await.body, "3");
    tour.call("storage_delete_object", object.clone()).await;
    assert_eq!(
        tour.call("storage_get_download_url", object).await,
        json!({ "url": null, "fileNotFound": true })
    );

    let job = json!({ "jobId": "tag" });
    assert_eq!(
        tour.call("cron_trigger_job", job.clone()).await["log"]["result"],
        json!({ "id": 3, "name": "***" })
    );
    assert_eq!(site.app.sql("SELECT name FROM tags WHERE id = 3").await, "jam");
    assert_eq!(
        tour.call("cron_get_job_logs", json!({ "jobId": "tag", "limit": 1 })).await["logs"][0]["logs"],
        json!(["go"])
    );
    tour.call("cron_toggle_job", json!({ "jobId": "tag", "enabled": false })).await;
    assert_eq!(tour.call("cron_get_job", job).await["job"]["state"], "disabled");
    assert_eq!(tour.run("cron_list_jobs").await["jobs"][0]["totalRuns"], 1);
    assert_eq!(tour.run("rebase_project_status").await["status"], "healthy");
}

async fn visit_what_goes_both_ways(
    site: &Site,
    command: tokio::process::Command,
) -> BTreeSet<String> {
    let tour = Tour::of(command).await;
    visit_documents(&tour, site).await;
    visit_users(&tour, site).await;
    visit_backend(&tour, site).await;
    visit_history(&tour).await;
    tour.visited.into_inner().unwrap()
}

async fn visit_schema(tour: &Tour, files: &Files) {
    tour.run("rebase_db_generate").await;
    files.edit("tags.ts", "properties: {", "properties: { hue: { type: 'string' },");
    assert_mentions(text(&tour.run("rebase_db_push").await), &["hue"]);
    tour.call(
        "create_document",
        json!({ "collection": "tags", "data": { "name": "a", "hue": "red" } }),
    )
    .await;
    for (tool, file) in [
        ("rebase_schema_generate", "/backend/src/schema.generated.ts"),
        ("rebase_generate_sdk", "/generated/sdk/database.types.ts"),
    ] {
        tour.run(tool).await;
        assert_mentions(&files.read(file), &["hue"]);
    }
    assert_mentions(text(&tour.run("rebase_doctor").await), &["policies"]);
    assert_mentions(
        text(&tour.call("rebase_policy_test", json!({ "filter": "users" })).await),
        &["passed"],
    );
    assert_eq!(
        tour.call(
            "explain_access",
            json!({ "collection": "tags", "id": 1, "as": "ann", "operation": "delete" })
        )
        .await["outcome"],
        "denied"
    );

    let (branch, tags) = (json!({ "name": "try" }), async || {
        tour.call("count_documents", json!({ "collection": "tags" })).await["count"].take()
    });
    tour.call("rebase_db_branch_create", branch.clone()).await;
    tour.call("rebase_db_branch_switch", branch.clone()).await;
    tour.call("delete_document", json!({ "collection": "tags", "id": 1 })).await;
    assert_eq!(
        (tags().await, tour.call("rebase_db_branch_info", branch.clone()).await["isActive"].take()),
        (json!(0), json!(true))
    );
    tour.call("rebase_db_branch_switch", json!({ "off": true })).await;
    tour.call("rebase_db_branch_delete", branch).await;
    assert_eq!(
        (tags().await, tour.run("rebase_db_branch_list").await),
        (json!(1), json!({ "branches": [] }))
    );

    let started = tour.run("rebase_dev_start").await;
    let server =
        Visitor::at(text(&started).rsplit_once("Listening on ").unwrap().1.lines().next().unwrap());
    server.get("/health").await.is(200);
    crate::support::eventually("the request is logged", async || {
        text(&tour.call("rebase_dev_logs", json!({ "lines": 1 })).await).contains("/health")
    })
    .await;
    assert_eq!(tour.run("rebase_dev_stop").await, "Dev server stopped.");
    assert!(!files.path("/.rebase/state.json").exists());
}

async fn visit_projects(tour: &Tour, files: &Files) {
    let (other, empty) = (App::bare().await, rebase::harness::TestDatabase::empty().await.unwrap());
    tour.call(
        "rebase_project_add",
        json!({ "name": "copy", "projectDir": files.root(), "databaseUrl": empty.url() }),
    )
    .await;
    tour.call("rebase_project_switch", json!({ "name": "copy" })).await;
    tour.run("rebase_db_migrate").await;
    assert_eq!(empty.sql("SELECT count(*) FROM posts").await.unwrap(), "0");

    other.sql("CREATE TABLE shelves (id int PRIMARY KEY)").await;
    tour.call("rebase_project_add", json!({ "name": "other", "projectDir": other.files.root(), "databaseUrl": other.database.url() })).await;
    tour.call("rebase_project_switch", json!({ "name": "other" })).await;
    tour.run("rebase_schema_introspect").await;
    assert_mentions(&other.files.read("shelves.ts"), &["defineCollection"]);
    assert_eq!(tour.run("rebase_project_current").await["name"], "other");
    tour.call("rebase_project_remove", json!({ "name": "other" })).await;
    let listing = tour.run("rebase_project_list").await;
    assert_eq!(
        (&listing["activeProject"], listing["projects"].as_array().unwrap().len()),
        (&json!("default"), 2)
    );
}

#[tokio::test]
async fn each_tool_has_its_effect() {
    if !has_node() {
        return;
    }
    let site = served_project().await;
    let mut direct = site.app.stdio(&[]);
    direct
        .envs([("JWT_SECRET", crate::server::site::JWT_SECRET), ("REBASE_PUBLIC_URL", &site.url)]);
    let mut visited = visit_what_goes_both_ways(&site, direct).await;

    let files = Files::none();
    files.run("init . --yes").await.success();
    let mut in_project = command(files.root(), &["mcp"]);
    in_project.env("PORT", "0");
    let tour = Tour::of(in_project).await;
    visit_schema(&tour, &files).await;
    visit_projects(&tour, &files).await;

    let offered: BTreeSet<_> = tour.agent.tool_names().await.into_iter().collect();
    visited.append(&mut tour.visited.lock().unwrap());
    assert_eq!(visited, offered);
}

#[tokio::test]
async fn those_that_go_over_rest_pass_the_same_test_there() {
    if !has_node() {
        return;
    }
    let (site, nowhere) = (served_project().await, Files::none());
    let mut remote = command(nowhere.root(), &["mcp"]);
    remote.envs([("REBASE_BASE_URL", &*site.url), ("REBASE_API_TOKEN", SERVICE_KEY)]);
    let visited = visit_what_goes_both_ways(&site, remote).await;
    for row in rebase::Toolbox::reference().lines().filter(|row| row.ends_with("| yes |")) {
        assert!(visited.contains(row.split('`').nth(1).unwrap()), "{row}");
    }
    assert!(!nowhere.path("/.rebase").exists());
}

#[tokio::test]
async fn all_of_rebases_names_are_listed_and_a_group_lists_only_itself() {
    let app = App::bare().await;
    let named = |table| {
        classes(table).into_iter().map(|(_, name)| name.to_owned()).collect::<BTreeSet<_>>()
    };
    assert_eq!(named(REBASES).len(), 42);
    assert_eq!(
        BTreeSet::from_iter(Agent::by(app.stdio(&[])).await.tool_names().await),
        &named(REBASES) | &named(OURS)
    );

    let agent = Agent::by(app.stdio(&["--tools", "documents"])).await;
    // At 4.3 bytes a token, which is what this text has, that is 1,500 tokens.
    assert!(json!(agent.0.peer().list_all_tools().await.unwrap()).to_string().len() < 6400);
    let documents = agent.tool_names().await;
    assert!(
        documents.len() == 8
            && documents
                .iter()
                .all(|name| name.contains("_document") || name.contains("_collection"))
    );
    let of_user = Agent::by(app.stdio(&["--as", "ann"])).await.tool_names().await;
    assert_eq!(
        of_user[8..],
        [
            "list_changes",
            "undo_change",
            "explain_access",
            "storage_list_objects",
            "storage_get_download_url",
            "storage_delete_object",
            "invoke_function"
        ]
    );
}

#[test]
fn the_manuals_reference_is_current() {
    let (path, page) = (
        concat!(env!("CARGO_MANIFEST_DIR"), "/docs/tool-reference.md"),
        rebase::Toolbox::reference(),
    );
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::write(path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run `just snapshots`");
}
