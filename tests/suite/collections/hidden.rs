//! A field that a caller may not read gives itself away nowhere.

use rebase::harness::TestDatabase;
use serde_json::{Value, json};

use crate::support::{Agent, App, Files, OPEN_TO_ALL, assert_mentions};

const SECRET: &str = "hunter2";

/// `staff.pin`, `staff.vault` and `staff.boss` are hidden by `option`, or by the overlay if that is empty.
async fn office(option: &str) -> App {
    let app = App::of_common(&format!(
        "const teams = define({{ slug: 'teams', securityRules: open, properties: {{ id,
           staff: link('hasMany', () => staff), led: link('hasMany', () => staff, {{ foreignKeyOnTarget: 'boss_id' }}) }} }});
         const staff = define({{ slug: 'staff', securityRules: open, properties: {{ id, name: text, team: link('belongsTo', () => teams),
           pin: {{ ...text, {option} }}, vault: {{ type: 'map', {option} }}, boss: {{ ...link('belongsTo', () => teams), {option} }} }} }});"
    ))
    .await;
    if option.is_empty() {
        app.files.write("/rebase.json", json!({ "overlay": { "collections": { "staff": { "hiddenFields": ["pin", "vault", "boss"] } } } }).to_string());
    }
    app.sql(&format!(
        "INSERT INTO teams VALUES (1); INSERT INTO staff (id, name, team_id, pin, vault, boss_id) \
         VALUES (1, 'Ada', 1, '{SECRET}', '{{\"a\": \"{SECRET}\"}}', 1), (2, 'Bea', 1, NULL, NULL, NULL); \
         ALTER TABLE staff ADD CHECK (name <> 'bad' OR pin IS NULL)"
    ))
    .await;
    app
}

/// Every call that names a hidden thing.
fn probes() -> Vec<(&'static str, Value)> {
    let mut queries = Vec::new();
    for name in ["pin", "vault->>a", "boss", "bossId", "boss_id"] {
        queries.extend([
            ("staff", json!({ "where": { name: ["!=", "1"] } })),
            ("staff", json!({ "or": [{ "id": 0 }, { name: ["is-null", null] }] })),
            ("staff", json!({ "orderBy": name })),
            ("staff", json!({ "fields": [name] })),
            ("teams", json!({ "where": { format!("staff.{name}"): "1" } })),
            ("teams", json!({ "orderBy": format!("max(staff.{name})") })),
            ("teams", json!({ "include": { "staff": { "where": { name: "1" } } } })),
            ("teams", json!({ "include": { "staff": { "orderBy": name } } })),
            ("teams", json!({ "include": { "staff": { "fields": [name] } } })),
        ]);
    }
    queries.extend([
        ("staff", json!({ "include": "boss" })),
        ("staff", json!({ "where": { "boss.id": 1 } })),
        ("teams", json!({ "include": "led" })),
        ("teams", json!({ "where": { "led": 1 } })),
        ("teams", json!({ "orderBy": "count(led)" })),
    ]);
    queries
}

async fn assert_shows_nothing(agent: &Agent) {
    for (collection, mut query) in probes() {
        query["collection"] = collection.into();
        let refusal =
            agent.try_call("list_documents", query.clone()).await.expect_err(&query.to_string());
        let valid = refusal.text.split("Valid:").nth(1).unwrap_or_default();
        assert!(
            !["pin", "vault", "boss", "led"].iter().any(|name| valid.contains(name)),
            "{refusal:?}"
        );
    }
    assert_eq!(agent.ids("staff", json!({ "searchString": SECRET })).await, json!([]));
    let replies = [
        agent.list("staff", json!({ "include": "*", "limit": 1, "orderBy": "id" })).await,
        agent.list("teams", json!({ "include": { "*": { "include": "*" } } })).await,
        agent.get("staff", 1).await,
        agent.update("staff", 1, json!({ "name": "Eva" })).await.unwrap(),
        agent.update("staff", 1, json!({ "name": "bad" })).await.unwrap_err().text.into(),
        agent.describe("staff").await["row"].take(),
        agent.describe("teams").await["relations"].take(),
    ];
    for reply in replies.map(|reply| reply.to_string()) {
        assert!(
            ![SECRET, "\"pin", "vault", "boss", "\"led"].iter().any(|word| reply.contains(word)),
            "{reply}"
        );
    }
    assert!(agent.update("staff", 1, json!({ "vault": { "$merge": {} } })).await.is_err());
}

#[tokio::test]
async fn a_field_for_some_roles_is_kept_from_the_others() {
    let app = office("access: { read: ['hr'] }").await;
    let ann = app.holder("ann", "sales").await;
    assert_shows_nothing(&ann).await;
    ann.list_refused("staff", json!({ "orderBy": "pin" }), "FIELD_NOT_READABLE").await;
    ann.list_refused("staff", json!({ "include": "boss" }), "FIELD_NOT_READABLE").await;
    // It can still be written, and that tells nothing either.
    assert_eq!(
        ann.update("staff", 1, json!({ "pin": "new", "boss": 1 })).await.unwrap(),
        json!({ "id": 1, "name": "Eva", "teamId": 1 })
    );
    for reader in [app.holder("bo", "hr").await, app.service().await] {
        assert_eq!(reader.get("staff", 1).await["pin"], "new");
        assert_eq!(reader.ids("teams", json!({ "where": { "led": 1 } })).await, json!([1]));
    }
}

#[tokio::test]
async fn a_field_for_nobody_is_kept_from_admins_too() {
    for (option, on_read, on_write) in [
        ("excludeFromApi: true", "UNKNOWN_FILTER_FIELD", "VALIDATION_EXCLUDED_FIELDS"),
        ("access: { read: [], write: [] }", "FIELD_NOT_READABLE", "VALIDATION_EXCLUDED_FIELDS"),
        ("exposeToAgents: false", "UNKNOWN_FILTER_FIELD", "VALIDATION_UNKNOWN_FIELDS"),
        ("", "UNKNOWN_FILTER_FIELD", "VALIDATION_UNKNOWN_FIELDS"),
    ] {
        let app = office(option).await;
        let service = app.service().await;
        assert_shows_nothing(&service).await;
        service.list_refused("staff", json!({ "where": { "pin": "x" } }), on_read).await;
        // The right guess and the wrong one get the same answer.
        for data in [
            json!({ "pin": SECRET }),
            json!({ "pin": "x" }),
            json!({ "boss": 1 }),
            json!({ "boss_id": 1 }),
        ] {
            assert_eq!(
                service.update("staff", 1, data.clone()).await.unwrap_err().code,
                on_write,
                "{option} {data}"
            );
            assert_eq!(service.create("staff", data).await.unwrap_err().code, on_write);
        }
    }
}

#[tokio::test]
async fn a_field_that_some_roles_write_can_be_repeated_by_the_others() {
    let app = office("access: { write: ['hr'] }").await;
    let ann = app.user("ann").await;
    let row = ann.get("staff", 1).await;
    assert_eq!(ann.update("staff", 1, row.clone()).await.unwrap(), row);
    for data in [json!({ "pin": "x" }), json!({ "boss": null })] {
        assert_eq!(
            ann.update("staff", 1, data.clone()).await.unwrap_err().code,
            "FIELD_NOT_WRITABLE"
        );
        assert_eq!(ann.create("staff", data).await.unwrap_err().code, "FIELD_NOT_WRITABLE");
    }
    assert_eq!(
        ann.update("teams", 1, json!({ "led": [1, 2] })).await.unwrap_err().code,
        "FIELD_NOT_WRITABLE"
    );
    app.holder("bo", "hr").await.update("teams", 1, json!({ "led": [2] })).await.unwrap();
}

#[tokio::test]
async fn a_search_block_cannot_cover_a_hidden_field() {
    let source = "export default { slug: 'a', search: { fields: ['pin'] }, properties: { pin: { type: 'string', access: { read: ['hr'] } } } };";
    assert_mentions(
        Files::new(&[("a.ts", source)]).run("schema generate").await.failure(),
        &["give its words away"],
    );

    let app = App::of("define({ slug: 'a', securityRules: open, search: { fields: ['pin'] }, properties: { pin: text } });").await;
    app.files
        .write("/rebase.json", r#"{"overlay": {"collections": {"a": {"hiddenFields": ["pin"]}}}}"#);
    app.service().await.list_refused("a", json!({ "searchString": "x" }), "INVALID_PROJECT").await;
}

#[tokio::test]
async fn the_overlay_needs_no_collection_file() {
    let schema = "CREATE TABLE payroll (id int PRIMARY KEY);
                  CREATE TABLE staff (id int PRIMARY KEY, full_name text, tax_id text, payroll_id int REFERENCES payroll);
                  INSERT INTO payroll VALUES (1); INSERT INTO staff VALUES (1, 'Ada', 'hunter2', 1);";
    let (database, files) = (
        TestDatabase::with_schema(&format!("{schema} {OPEN_TO_ALL}")).await.unwrap(),
        Files::none(),
    );
    let call = async |overlay: Value, line: &str| {
        files.write("/rebase.json", json!({ "overlay": overlay }).to_string());
        files.run_on(&database, &format!("call {line}")).await
    };
    let staff = json!({ "hiddenFields": ["tax_id"], "title": "People", "displayField": "full_name", "color": "#3366CC", "icon": "user" });
    let overlay = json!({ "name": "office", "collections": { "payroll": { "hidden": true }, "staff": staff } });
    let listing = json!({ "collections": [{ "name": "staff", "title": "People", "description": null }], "base": "office" });
    assert_eq!(call(overlay.clone(), "list_collections").await.json(), listing);
    let page = call(overlay.clone(), r#"list_documents {"collection":"staff","include":"*"}"#)
        .await
        .json();
    assert_eq!(page["data"], json!([{ "id": 1, "fullName": "Ada", "payrollId": 1 }]));
    let detail =
        call(overlay.clone(), r#"describe_collection {"collection":"staff"}"#).await.json();
    assert_eq!(
        [&detail["displayField"], &detail["color"], &detail["relations"]],
        [&json!("fullName"), &json!("#3366CC"), &json!([])]
    );
    assert_mentions(
        call(overlay, r#"count_documents {"collection":"payroll"}"#).await.failure(),
        &["UNKNOWN_COLLECTION"],
    );

    // A misspelling would otherwise leave something in the open.
    for collections in [
        json!({ "staff": { "hiddenFields": ["taxid"] } }),
        json!({ "staf": { "hidden": true } }),
        json!({ "staff": { "hide": true } }),
    ] {
        let outcome =
            call(json!({ "collections": collections }), r#"list_documents {"collection":"staff"}"#)
                .await;
        assert_mentions(outcome.failure(), &["rebase.json", "INVALID_PROJECT"]);
    }
}

#[tokio::test]
async fn links_that_one_side_hides_are_hidden_from_the_other() {
    for option in ["access: { read: ['hr'], write: ['hr'] }", "exposeToAgents: false", ""] {
        let app = App::of(&format!(
            "const posts = define({{ slug: 'posts', securityRules: open, properties: {{ id, tags: {{ ...link('manyToMany', () => tags), {option} }} }} }});
             const tags = define({{ slug: 'tags', securityRules: open, properties: {{ id, posts: link('manyToMany', () => posts) }} }});"
        ))
        .await;
        if option.is_empty() {
            app.files.write(
                "/rebase.json",
                r#"{"overlay": {"collections": {"posts": {"hiddenFields": ["tags"]}}}}"#,
            );
        }
        app.sql("INSERT INTO posts VALUES (1); INSERT INTO tags VALUES (1); INSERT INTO posts_tags VALUES (1, 1)").await;
        let bo = app.user("bo").await;
        for collection in ["posts", "tags"] {
            assert_eq!(
                bo.list(collection, json!({ "include": "*" })).await["data"],
                json!([{ "id": 1 }])
            );
        }
        bo.update("tags", 1, json!({ "posts": [] })).await.unwrap_err();
        assert_eq!(app.sql("SELECT count(*) FROM posts_tags").await, "1");
    }
}

#[tokio::test]
async fn neither_a_constraint_nor_a_default_tells_of_something_hidden() {
    let app = App::of(
        "const posts = define({ slug: 'posts', securityRules: open, properties: { id,
           code: { ...text, excludeFromApi: true, defaultValue: 'x', validation: { unique: true } },
           pay: { type: 'number', defaultValue: 50123, access: { read: ['hr'] } } } });
         define({ slug: 'vaults', exposeToAgents: false, properties: { id, post: link('belongsTo', () => posts, { onDelete: 'restrict' }) } });",
    )
    .await;
    app.sql("INSERT INTO posts (id) VALUES (7); INSERT INTO vaults VALUES (1, 7)").await;
    let bo = app.user("bo").await;
    let (taken, held) = (
        bo.create("posts", json!({})).await.unwrap_err(),
        bo.delete("posts", 7).await.unwrap_err(),
    );
    assert_eq!(taken.code, "PG_23505");
    let told = format!("{} {} {}", taken.text, held.text, bo.describe("posts").await);
    assert!(!["_code", "vault", "50123"].iter().any(|word| told.contains(word)), "{told}");
}
