//! History tells nobody of a row or a field that they could not read.

use rebase::harness::TestDatabase;
use serde_json::json;

use super::{changes, latest, undo};
use crate::server::site::Site;
use crate::support::{Agent, App};

async fn clinic() -> App {
    App::of_common(
        "define({ slug: 'records', disableDefaultPolicies: true, securityRules: own, properties: { id, owner: text, finding: text } });
         define({ slug: 'posts', properties: { id, owner: text, body: text, isDraft: { type: 'boolean' },
             score: { type: 'number', access: { read: ['judge'] } }, token: { ...text, exposeToAgents: false, defaultValue: 'tulip' } },
           securityRules: [...own, { operation: 'select', using: 'NOT coalesce({isDraft}, false)' }, { operation: 'update', roles: ['judge'] }] });
         define({ slug: 'letters', properties: { id, body: text }, securityRules: [{ operation: 'insert', access: 'public' }] });",
    )
    .await
}

#[tokio::test]
async fn the_service_and_other_users_get_nothing_of_a_private_collection() {
    let app = clinic().await;
    let ann = app.user("ann").await;
    for finding in ["kept", "gone"] {
        ann.create("records", json!({ "owner": "ann", "finding": finding })).await.unwrap();
    }
    ann.update("records", 1, json!({ "finding": "changed" })).await.unwrap();
    ann.delete("records", 2).await.unwrap();
    let own = changes(&ann, json!({})).await;
    assert_eq!(own.len(), 4);
    for other in [app.service().await, app.user("bo").await, app.holder("cy", "admin").await] {
        for asked in [
            json!({}),
            json!({ "collection": "records", "limit": 1 }),
            json!({ "collection": "records", "id": 2 }),
        ] {
            let page = other.call("list_changes", asked).await;
            assert_eq!((&page["data"], &page["meta"]["hasMore"]), (&json!([]), &json!(false)));
        }
        for change in &own {
            assert_eq!(undo(&other, change).await.unwrap_err().code, "NOT_FOUND");
        }
    }

    // The key passes to somebody else's row.
    app.sql("INSERT INTO records VALUES (2, 'bo', 'new')").await;
    assert_eq!(changes(&app.user("bo").await, json!({})).await.len(), 0);
}

#[tokio::test]
async fn a_change_is_shown_only_while_the_row_is_and_if_both_its_sides_are() {
    let app = clinic().await;
    let (ann, bo) = (app.user("ann").await, app.user("bo").await);
    ann.create("posts", json!({ "owner": "ann", "body": "rough", "isDraft": true })).await.unwrap();
    ann.update("posts", 1, json!({ "body": "fair", "isDraft": false })).await.unwrap();
    ann.update("posts", 1, json!({ "body": "fine" })).await.unwrap();
    let seen = changes(&bo, json!({})).await;
    assert_eq!((seen.len(), &seen[0]["previous_values"]), (1, &json!({ "body": "fair" })));
    assert_eq!(undo(&bo, &seen[0]).await.unwrap_err().code, "WRITE_DENIED");

    app.sql("UPDATE posts SET is_draft = true").await;
    assert_eq!(changes(&bo, json!({})).await.len(), 0);
    ann.delete("posts", 1).await.unwrap();
    assert_eq!(changes(&bo, json!({})).await.len(), 0);
    assert_eq!(changes(&ann, json!({})).await.len(), 4);

    // Old images lack the new column, which the policy would read as "no draft".
    app.sql(
        "ALTER TABLE posts RENAME is_draft TO was_draft; ALTER TABLE posts ADD is_draft boolean",
    )
    .await;
    assert_eq!(changes(&bo, json!({})).await.len(), 0);
}

#[tokio::test]
async fn a_hidden_field_is_absent_and_so_is_a_change_to_that_alone() {
    let app = clinic().await;
    let (ann, judge) = (app.user("ann").await, app.holder("jo", "judge").await);
    ann.create("posts", json!({ "owner": "ann", "body": "a" })).await.unwrap();
    judge.update("posts", 1, json!({ "score": 71_717 })).await.unwrap();
    let scoring = latest(&judge).await;
    assert_eq!(scoring["changed_fields"], json!(["score"]));
    judge.update("posts", 1, json!({ "score": 72_727, "body": "b" })).await.unwrap();
    let updates = changes(&ann, json!({})).await;
    assert_eq!((updates.len(), &updates[0]["changed_fields"]), (2, &json!(["body"])));
    ann.delete("posts", 1).await.unwrap();
    let deletion = latest(&ann).await;
    let shown = json!([updates, deletion, undo(&ann, &deletion).await.unwrap()]).to_string();
    assert!(
        ["score", ":71717", ":72727", "token", "tulip"]
            .iter()
            .all(|secret| !shown.contains(secret)),
        "{shown}"
    );
    assert_eq!(undo(&ann, &scoring).await.unwrap_err().code, "NOT_FOUND");
    assert_eq!(app.sql("SELECT concat(score, token) FROM posts").await, "72727tulip");
}

#[tokio::test]
async fn a_row_that_its_author_may_not_read_is_recorded_and_not_shown_to_them() {
    let app = clinic().await;
    let ann = app.user("ann").await;
    ann.create("letters", json!({ "id": 7, "body": "anonymous" })).await.unwrap();
    assert_eq!(changes(&ann, json!({})).await.len(), 0);
    assert_eq!(
        latest(&app.service().await).await["values"],
        json!({ "id": 7, "body": "anonymous" })
    );
}

#[tokio::test]
async fn neither_a_password_nor_the_table_itself_is_within_reach() {
    let site = Site::start(&[]).await;
    site.person("ann", &[]).await;
    let service = site.app.service().await;
    service.update("users", "ann", json!({ "displayName": "Ann" })).await.unwrap();
    assert_eq!(undo(&service, &latest(&service).await).await.unwrap_err().code, "UNDO_UNSUPPORTED");
    let stored = site.app.sql("SELECT after::text FROM rebase.mcp_history").await;
    assert!(stored.contains("Ann") && !stored.contains("password"), "{stored}");

    let as_another_login = "DO $$ DECLARE own text := (SELECT split_part(value, ',', 1) FROM rebase.schema_meta WHERE key = 'request_roles');
        BEGIN EXECUTE format('SET LOCAL SESSION AUTHORIZATION %I', own); END $$; SELECT count(*) FROM rebase.mcp_history";
    assert_eq!(site.app.sql(as_another_login).await, "0");
}

/// Each is a select policy that keeps ann's row from bo, and then what would make an old image pass it.
const MISJUDGED: [(&str, &str); 5] = [
    ("NOT EXISTS (SELECT FROM locks WHERE locks.level = docs.level)", "DELETE FROM locks"),
    ("EXISTS (SELECT FROM locks WHERE locks.doc = docs.id AND locks.holder = rebase.uid())", "DELETE FROM docs; INSERT INTO docs VALUES (1, 'bo'); UPDATE locks SET holder = 'bo'"),
    ("level IS DISTINCT FROM 'secret'", "UPDATE docs SET level = 'open', body = ''; ALTER TYPE level RENAME VALUE 'secret' TO 'private'"),
    ("tableoid <> 'docs'::regclass", "CREATE POLICY blank ON docs USING (body = ''); UPDATE docs SET body = ''"),
    ("false", "ALTER TABLE docs RENAME TO old; CREATE TABLE docs AS SELECT id, owner, level, '' AS body FROM old; ALTER TABLE docs ADD PRIMARY KEY (id), ENABLE ROW LEVEL SECURITY;
               CREATE POLICY p ON docs USING (true); GRANT SELECT ON docs TO PUBLIC"),
];

#[tokio::test]
async fn no_later_turn_of_events_opens_an_old_row() {
    for (case, (policy, later)) in MISJUDGED.into_iter().enumerate() {
        let database = TestDatabase::with_schema(&format!(
            "CREATE TYPE level AS ENUM ('open', 'secret'); CREATE TABLE docs (id int PRIMARY KEY, owner text, level level, body text);
             CREATE TABLE locks AS SELECT 1 AS doc, 'secret'::level, 'ann' AS holder;
             ALTER TABLE docs ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON docs USING (owner = rebase.uid() OR {policy})"
        ))
        .await
        .unwrap();
        let (ann, bo) = (Agent::user(&database, "ann").await, Agent::user(&database, "bo").await);
        ann.create("docs", json!({ "id": 1, "owner": "ann", "level": "secret", "body": "tulip" }))
            .await
            .unwrap();
        if case == 0 {
            ann.delete("docs", 1).await.unwrap();
        }
        assert!(!changes(&ann, json!({})).await.is_empty(), "{policy}");
        database.sql(later).await.unwrap();
        assert_eq!(changes(&bo, json!({ "collection": "docs" })).await.len(), 0, "{policy}");
    }
}
