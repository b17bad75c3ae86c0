//! The schema's tools and resources, through an MCP client.

use rmcp::model::ReadResourceRequestParams;
use serde_json::{Value, json};

use crate::support::{Agent, App, Outcome, assert_mentions, command, structure};

const NOTES: &str = "export default { slug: 'notes', securityRules: [{ access: 'public' }], properties: { id: { type: 'number' }, title: { type: 'string' } } };";

async fn with_a_note() -> (App, Agent) {
    let app = App::new(&[("notes.ts", NOTES)]).await;
    app.sql("INSERT INTO notes VALUES (1, 'kept')").await;
    let service = app.service().await;
    (app, service)
}

async fn report(agent: &Agent, tool: &str) -> String {
    let (text, is_error) = agent.raw(tool, json!({})).await;
    assert!(!is_error, "{text}");
    rebase::mcp::unwrap_envelope(&text).unwrap().to_owned()
}

#[tokio::test]
async fn an_agent_edits_a_file_pushes_it_and_uses_the_new_field() {
    let (app, service) = with_a_note().await;
    assert_eq!(service.ids("notes", json!({})).await, json!([1]));
    app.files.edit("notes.ts", "title:", "done: { type: 'boolean' }, title:");
    assert_mentions(
        &service.refused("rebase_doctor", json!({}), "SCHEMA_DRIFT").await,
        &["add column done"],
    );
    assert_mentions(&report(&service, "rebase_db_push").await, &["add column done"]);
    assert_eq!(service.update("notes", 1, json!({ "done": true })).await.unwrap()["done"], true);
    assert_mentions(
        &report(&service, "rebase_schema_generate").await,
        &["backend/src/schema.generated.ts"],
    );
    assert_mentions(
        &report(&service, "rebase_generate_sdk").await,
        &["generated/sdk/database.types.ts"],
    );
    assert_mentions(
        &report(&service, "rebase_doctor").await,
        &["generated schema: ok", "SDK types: ok"],
    );
    app.sql("CREATE TABLE found (id int PRIMARY KEY)").await;
    assert_mentions(&report(&service, "rebase_schema_introspect").await, &["found.ts"]);
}

#[tokio::test]
async fn no_tool_can_lose_data() {
    let (app, service) = with_a_note().await;
    assert_mentions(&report(&service, "rebase_db_generate").await, &["_initial.sql"]);
    let version = app.files.read("/backend/drizzle/migrations/atlas.sum").lines().nth(1).unwrap()
        [..14]
        .to_owned();
    app.run(&format!("db migrate --baseline {version}")).await.success();
    assert_mentions(&report(&service, "rebase_db_migrate").await, &["Nothing to do"]);

    app.files.edit("notes.ts", ", title: { type: 'string' }", "");
    assert_mentions(&report(&service, "rebase_db_generate").await, &["destructive"]);
    for tool in ["rebase_db_push", "rebase_db_migrate"] {
        assert_mentions(
            &service.refused(tool, json!({}), "DESTRUCTIVE_CHANGE").await,
            &["column title", "Only a person"],
        );
        service.refused(tool, json!({ "allowDestructive": true }), "BAD_REQUEST").await;
    }
    assert_eq!(app.sql("SELECT title FROM notes").await, "kept");
}

#[tokio::test]
async fn a_plan_gives_a_verdict_and_runs_nothing_that_it_is_given() {
    let (app, service) = with_a_note().await;
    let before = structure(&app.database).await;
    let plan = async |slug: &str, properties: Value, rules: Value| {
        service.call("rebase_schema_plan", json!({ "collectionId": slug, "collection": { "properties": properties, "securityRules": rules } })).await
    };
    let (id, title, public) =
        (json!({ "type": "number" }), json!({ "type": "string" }), json!([{ "access": "public" }]));

    assert_eq!(
        plan("notes", json!({ "id": id, "title": title }), public.clone()).await["changes"],
        json!([])
    );
    let added =
        plan("notes", json!({ "id": id, "title": title, "more": title }), public.clone()).await;
    let change = json!({ "kind": "add-column", "verdict": "safe", "collection": "notes", "property": "more", "detail": "add column more (text)" });
    assert_eq!(
        [&added["applicable"], &added["changes"], &added["files"]],
        [&json!(true), &json!([change]), &json!(["config/collections/notes.ts"])]
    );
    let required = plan("notes", json!({ "id": id, "title": title, "more": { "type": "string", "validation": { "required": true } } }), public.clone()).await;
    assert_eq!(
        [&required["verdict"], &required["withheldConstraints"][0]["target"]],
        ["diverges", "notes.more"]
    );
    assert_eq!(plan("notes", json!({ "id": id }), public).await["verdict"], "needs-migration");
    let linked = plan("tags", json!({ "note": { "type": "relation", "relation": { "kind": "belongsTo", "target": "notes" } } }), json!([])).await;
    assert_mentions(&linked["statements"].to_string(), &["CREATE TABLE", "REFERENCES"]);

    // Had Postgres been shown this, it would have found it to be the present policy.
    let name = app.sql("SELECT policyname FROM pg_policies WHERE qual = 'true'").await;
    let respelled = plan(
        "notes",
        json!({ "id": id, "title": title }),
        json!([{ "name": name, "using": "(TRUE)" }]),
    )
    .await;
    assert_mentions(&respelled["statements"].to_string(), &["USING ((TRUE))"]);
    assert_eq!(structure(&app.database).await, before);
}

#[tokio::test]
async fn they_are_for_the_service_identity_and_writes_stay_on_this_machine() {
    let (app, _) = with_a_note().await;
    for line in [
        "call rebase_db_push --as ann --roles admin",
        "call rebase_doctor --as service",
        "call rebase_doctor --tools documents",
    ] {
        assert_mentions(app.run(line).await.failure(), &["UNKNOWN_TOOL"]);
    }
    for tool in ["rebase_db_push", "rebase_db_generate", "rebase_schema_introspect"] {
        assert_mentions(
            app.run(&format!("call {tool} --read-only")).await.failure(),
            &["READ_ONLY"],
        );
    }
    let remote = format!(
        "{}?hostaddr=127.0.0.1",
        app.database.url().split('?').next().unwrap().replace("127.0.0.1", "db.example.test")
    );
    let call = async |tool| {
        Outcome::of(command(app.files.root(), &["call", tool]).env("DATABASE_URL", &remote)).await
    };
    for tool in ["rebase_db_push", "rebase_db_migrate"] {
        assert_mentions(call(tool).await.failure(), &["REMOTE_WRITE_REFUSED"]);
    }
    for tool in ["rebase_schema_generate", "rebase_doctor"] {
        call(tool).await.success();
    }
}

#[tokio::test]
async fn resources_are_the_files_that_hide_nothing_from_agents() {
    let (app, service) = with_a_note().await;
    let uris = async |agent: &Agent| {
        agent
            .0
            .peer()
            .list_all_resources()
            .await
            .unwrap()
            .into_iter()
            .map(|resource| resource.uri)
            .collect::<Vec<_>>()
    };
    let read = async |agent: &Agent, uri: &str| {
        agent
            .0
            .peer()
            .read_resource(ReadResourceRequestParams::new(uri))
            .await
            .map(|read| json!(read.contents))
    };
    assert_eq!(uris(&service).await, ["rebase://collections/notes"]);
    report(&service, "rebase_schema_generate").await;
    let uri = "rebase://collections/notes";
    assert_eq!(
        read(&service, uri).await.unwrap(),
        json!([{ "uri": uri, "mimeType": "text/typescript", "text": NOTES }])
    );
    assert_mentions(&read(&service, "rebase://schema").await.unwrap().to_string(), &["pgTable"]);
    for wrong in
        ["rebase://collections/../../rebase", "rebase://collections/index", "file:///etc/hosts"]
    {
        assert!(read(&service, wrong).await.is_err());
    }
    let ann = app.user("ann").await;
    assert!(uris(&ann).await.is_empty() && read(&ann, uri).await.is_err());

    app.files.write(
        "vault.ts",
        "export default { slug: 'vault', exposeToAgents: false, properties: {} };",
    );
    assert_eq!(uris(&service).await, [uri]);
}
