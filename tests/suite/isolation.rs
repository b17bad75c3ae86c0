//! Every way to a row, tried by a user who must get nothing.

use rebase::harness::TestDatabase;
use rebase::{Caller, Code, SetupOptions};
use serde_json::json;

use crate::support::{Agent, admin, assert_mentions, column, notes};

#[tokio::test]
async fn no_read_reveals_another_users_row() {
    let database = notes().await;
    let (ann, bo) = (Agent::user(&database, "ann").await, Agent::user(&database, "bo").await);
    let reads = json!([
        ["list_documents", {"collection": "notes"}],
        ["list_documents", {"collection": "notes", "limit": 1, "offset": 1}],
        ["list_documents", {"collection": "notes", "searchString": "plan"}],
        ["count_documents", {"collection": "notes", "where": {"body": ["like", "%plan"]}}],
        ["get_document", {"collection": "notes", "id": 1}],
        ["list_documents", {"collection": "folders", "include": {"notes": {"count": true}}}],
        ["list_documents", {"collection": "folders", "where": {"notes.body": ["like", "%plan"]}}],
        ["list_documents", {"collection": "folders", "where": {"notes": ["is-null", null]}}],
        ["list_documents", {"collection": "folders", "orderBy": "min(notes.id)", "limit": 1}],
        ["list_documents", {"collection": "labels", "include": "notes"}],
        ["list_documents", {"collection": "notes", "where": {"labels.name": "urgent"}}],
    ]);
    let answers = async |agent: &Agent| {
        let calls = reads
            .as_array()
            .unwrap()
            .iter()
            .map(|read| agent.call(read[0].as_str().unwrap(), read[1].clone()));
        futures_util::future::join_all(calls).await
    };

    // Each read depends on ann's private rows for her, and is the same for bo with or without them.
    let (hers, his) = (answers(&ann).await, answers(&bo).await);
    database.sql("DELETE FROM note_labels; DELETE FROM notes WHERE id = 1").await.unwrap();
    assert_eq!(answers(&bo).await, his);
    for (before, after) in hers.iter().zip(answers(&ann).await) {
        assert_ne!(*before, after);
    }
}

#[tokio::test]
async fn a_silent_refusal_is_told_from_a_hidden_row() {
    let database = notes().await;
    let bo = Agent::user(&database, "bo").await;
    let before = database.sql("SELECT * FROM notes").await.unwrap();
    let edit = || json!({"body": "mine now"});

    assert_eq!(bo.update("notes", 2, edit()).await.unwrap_err().code, "WRITE_DENIED");
    assert_eq!(bo.update("notes", 2, json!({"id": 2})).await.unwrap_err().code, "WRITE_DENIED");
    assert_eq!(bo.delete("notes", 2).await.unwrap_err().code, "WRITE_DENIED");
    let missing = bo.update("notes", 9, edit()).await.unwrap_err().text.replace('9', "1");
    assert_mentions(&missing, &["NOT_FOUND"]);
    assert_eq!(bo.update("notes", 1, edit()).await.unwrap_err().text, missing);
    assert_eq!(bo.update("notes", 1, json!({"id": 5})).await.unwrap_err().text, missing);
    assert_eq!(bo.delete("notes", 1).await.unwrap_err().text, missing);

    assert_eq!(
        bo.create("notes", json!({"ownerId": "ann"})).await.unwrap_err().code,
        "WRITE_DENIED"
    );
    assert_eq!(
        bo.update("notes", 3, json!({"ownerId": "ann"})).await.unwrap_err().code,
        "WRITE_DENIED"
    );
    assert_eq!(database.sql("SELECT * FROM notes").await.unwrap(), before);
}

#[tokio::test]
async fn an_insert_only_table_stores_the_row_once_and_says_so() {
    let database = notes().await;
    let bo = Agent::user(&database, "bo").await;
    let reply = bo.create("inbox", json!({"message": "hello"})).await.unwrap();
    assert_mentions(reply.as_str().unwrap(), &["was stored in inbox", "cannot be read back"]);
    assert_eq!(
        bo.create("inbox", json!({"message": "spam"})).await.unwrap_err().code,
        "WRITE_DENIED"
    );
    assert_eq!(database.sql("SELECT message FROM inbox").await.unwrap(), "hello");
    assert_eq!(bo.ids("inbox", json!({})).await, json!([]));
}

#[tokio::test]
async fn an_error_quotes_no_hidden_value() {
    let database = notes().await;
    database
        .migrate(
            "
        CREATE UNIQUE INDEX one_body ON notes (body);
        CREATE TABLE tallies (id int PRIMARY KEY, raw text);
        ALTER TABLE tallies ENABLE ROW LEVEL SECURITY;
        CREATE POLICY careless ON tallies USING (raw::int > 0);
        INSERT INTO tallies VALUES (1, 'secret')",
        )
        .await
        .unwrap();
    let bo = Agent::user(&database, "bo").await;
    let clash = bo.create("notes", json!({"id": 1})).await.unwrap_err().text;
    let cast = bo.list_refused("tallies", json!({}), "PG_22P02").await;
    assert!(!format!("{clash}{cast}").contains("secret"), "{clash}\n{cast}");
}

#[tokio::test]
async fn what_policies_cannot_guard_is_for_admins_only() {
    let database = notes().await;
    database
        .migrate(
            "
        CREATE TABLE salaries (id int PRIMARY KEY, folder_id int REFERENCES folders, amount text);
        INSERT INTO salaries VALUES (1, 1, 'secret');
        CREATE VIEW as_owner AS SELECT * FROM notes;
        CREATE MATERIALIZED VIEW copied AS SELECT * FROM notes;
        GRANT SELECT ON salaries, as_owner, copied TO PUBLIC",
        )
        .await
        .unwrap();
    let (bo, boss) =
        (Agent::user(&database, "bo").await, Agent::of(database.session(admin("boss"))).await);

    assert_eq!(
        bo.collection_names().await,
        json!(["folders", "inbox", "labels", "note_labels", "notes"])
    );
    assert_mentions(
        &bo.list_refused("salaries", json!({}), "FORBIDDEN").await,
        &["ENABLE ROW LEVEL SECURITY"],
    );
    for query in [
        json!({"include": "salaries"}),
        json!({"where": {"salaries.amount": "secret"}}),
        json!({"orderBy": "max(salaries.amount)"}),
    ] {
        bo.list_refused("folders", query, "FORBIDDEN").await;
    }
    assert!(!bo.list("folders", json!({"include": "*"})).await.to_string().contains("salaries"));
    assert_eq!(bo.create("salaries", json!({"id": 2})).await.unwrap_err().code, "FORBIDDEN");
    for view in ["as_owner", "copied"] {
        bo.list_refused(view, json!({}), "VIEW_NOT_READABLE").await;
        assert_eq!(boss.ids(view, json!({})).await, json!([3, 2, 1]));
        assert_eq!(boss.create(view, json!({})).await.unwrap_err().code, "COLLECTION_READ_ONLY");
    }
    assert_eq!(
        boss.update("salaries", 1, json!({"amount": "more"})).await.unwrap()["amount"],
        "more"
    );
}

/// `security_invoker` came with Postgres 15.
pub async fn has_invoker_views(database: &TestDatabase) -> bool {
    database.sql("SELECT current_setting('server_version_num')::int >= 150000").await.unwrap()
        == "t"
}

#[tokio::test]
async fn a_view_with_the_callers_rights_is_served_only_over_guarded_tables() {
    let database = notes().await;
    if !has_invoker_views(&database).await {
        return;
    }
    database
        .migrate(
            "
        CREATE VIEW mine WITH (security_invoker = on) AS SELECT * FROM notes;
        CREATE VIEW as_owner AS SELECT * FROM notes;
        CREATE VIEW laundered WITH (security_invoker) AS SELECT * FROM as_owner;
        GRANT SELECT ON as_owner, laundered TO PUBLIC",
        )
        .await
        .unwrap();
    let bo = Agent::user(&database, "bo").await;
    assert_eq!(bo.ids("mine", json!({})).await, json!([3, 2]));
    assert_mentions(
        &bo.list_refused("laundered", json!({}), "VIEW_NOT_READABLE").await,
        &["as_owner"],
    );
}

#[tokio::test]
async fn admins_are_bound_by_policies_and_told_so() {
    let database = notes().await;
    let (service, cy) = (Agent::service(&database).await, Agent::user(&database, "cy").await);
    let private = || json!({"where": {"isShared": false}});

    let page = service.list("notes", private()).await;
    assert_eq!(page["data"], json!([]));
    assert_mentions(
        page["meta"]["note"].as_str().unwrap(),
        &["own, shared", "--as UID", "--admin-policies"],
    );
    assert_mentions(service.get("notes", 1).await.as_str().unwrap(), &["not found", "--as UID"]);
    assert!(
        service.call("count_documents", json!({"collection": "inbox"})).await["note"].is_string()
    );
    assert!(service.list("folders", json!({"where": {"id": 9}})).await["meta"]["note"].is_null());
    assert!(cy.list("notes", private()).await["meta"]["note"].is_null());

    database
        .engine()
        .set_up(SetupOptions { admin_policies: true, ..SetupOptions::default() })
        .await
        .unwrap();
    assert_eq!(column(&service.list("notes", private()).await, "id"), json!([3, 1]));
    service.update("notes", 1, json!({"body": "seen"})).await.unwrap();
    assert_eq!(cy.ids("notes", private()).await, json!([]));
}

#[tokio::test]
async fn policies_see_the_whole_identity_and_reads_cannot_write() {
    let database = TestDatabase::with_schema("
        CREATE TABLE identity (
            uid text DEFAULT rebase.uid(), roles text DEFAULT rebase.roles(), jwt jsonb DEFAULT rebase.jwt(),
            guest boolean DEFAULT rebase.is_anonymous(), role text DEFAULT current_user
        );
        CREATE SEQUENCE counter;
        CREATE TABLE sly (id int);
        INSERT INTO sly VALUES (1);
        ALTER TABLE identity ENABLE ROW LEVEL SECURITY;
        ALTER TABLE sly ENABLE ROW LEVEL SECURITY;
        CREATE POLICY open ON identity USING (true);
        CREATE POLICY counting ON sly USING (nextval('counter') > 0)").await.unwrap();
    let claims = json!({"org": 7, "sub": "forged"}).as_object().unwrap().clone();
    let agent = Agent::of(
        database
            .session(Caller::user("o'hara").with_roles(["a", "b"]).unwrap().with_claims(claims)),
    )
    .await;
    assert_eq!(
        agent.create("identity", json!({})).await.unwrap(),
        json!({
            "uid": "o'hara", "roles": "a,b", "guest": false, "role": "rebase_user",
            "jwt": {"org": 7, "sub": "o'hara", "roles": ["a", "b"], "is_anonymous": false},
        })
    );
    assert_eq!(
        Agent::user(&database, " ").await.create("identity", json!({})).await.unwrap()["uid"],
        "anonymous"
    );
    assert_eq!(
        Agent::service(&database).await.create("identity", json!({})).await.unwrap()["role"],
        "rebase_user_admin"
    );
    agent.list_refused("sly", json!({}), "PG_25006").await;
}

#[tokio::test]
async fn a_statement_fails_unless_the_identity_is_in_force() {
    let database = notes().await;
    let catalog = database.session(Caller::user("bo")).catalog().await.unwrap();
    let statement = catalog.translate("notes", &rebase::Query::default()).unwrap();
    let run_after = async |prelude: &str| database.sql(&format!("{prelude}; {statement}")).await;

    for half_done in ["", "SET LOCAL app.uid = 'bo'", "SET LOCAL ROLE rebase_user"] {
        assert_mentions(
            &format!("{:#}", run_after(half_done).await.unwrap_err()),
            &["rebase.guard_failed"],
        );
    }
    assert_eq!(
        run_after("SET LOCAL ROLE rebase_user; SET LOCAL app.uid = 'bo'")
            .await
            .unwrap()
            .lines()
            .count(),
        2
    );
}

#[tokio::test]
async fn an_identity_cannot_be_widened() {
    assert!(Caller::user("bo").with_roles(["x,admin"]).is_err());
    for setting in
        ["role", "row_security", "APP.UID", "app.user_roles", "rebase.guard_failed", "a.b'c"]
    {
        assert!(Caller::user("bo").with_setting(setting, "x").is_err(), "{setting}");
    }
    let database = notes().await;
    let refusal = database
        .session(Caller::user("bo").read_only())
        .delete("notes", &json!(3))
        .await
        .unwrap_err();
    assert_eq!(refusal.code, Code::ReadOnly);
}

#[tokio::test]
async fn a_view_cannot_reach_further_through_a_function() {
    let database = notes().await;
    if !has_invoker_views(&database).await {
        return;
    }
    database.migrate("
        CREATE TABLE salaries AS SELECT 1 AS id;
        CREATE FUNCTION pay() RETURNS SETOF salaries LANGUAGE sql STABLE AS 'SELECT * FROM salaries';
        CREATE FUNCTION indirect() RETURNS int LANGUAGE sql STABLE AS 'SELECT (pay()).id';
        CREATE FUNCTION all_notes() RETURNS SETOF notes LANGUAGE sql IMMUTABLE SECURITY DEFINER AS 'TABLE notes';
        CREATE FUNCTION me() RETURNS text LANGUAGE sql STABLE AS 'SELECT rebase.uid()';
        CREATE VIEW one WITH (security_invoker) AS SELECT * FROM pay();
        CREATE VIEW two WITH (security_invoker) AS SELECT indirect();
        CREATE VIEW three WITH (security_invoker) AS SELECT * FROM all_notes();
        CREATE VIEW mine WITH (security_invoker) AS SELECT * FROM notes WHERE owner_id IN (me(), rebase.uid())").await.unwrap();
    let bo = Agent::user(&database, "bo").await;
    for view in ["one", "two", "three"] {
        assert_mentions(
            &bo.list_refused(view, json!({}), "VIEW_NOT_READABLE").await,
            &["calls a function"],
        );
    }
    assert_eq!(bo.ids("mine", json!({})).await, json!([3]));
}

#[tokio::test]
async fn a_delete_never_takes_or_unlinks_other_rows() {
    let database = notes().await;
    database.migrate("
        CREATE TABLE replies (id int PRIMARY KEY, note_id int REFERENCES notes ON DELETE CASCADE, owner_id text)
            PARTITION BY RANGE (id);
        CREATE TABLE all_replies PARTITION OF replies DEFAULT;
        CREATE TABLE pins (note_id int REFERENCES notes ON DELETE CASCADE, label_id int REFERENCES labels);
        ALTER TABLE replies ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON replies USING (owner_id = rebase.uid());
        ALTER TABLE notes ADD parent_id int REFERENCES notes ON DELETE SET NULL;
        INSERT INTO notes (owner_id) SELECT 'bo' FROM generate_series(4, 6);
        INSERT INTO replies VALUES (1, 3, 'ann'), (2, 4, 'bo');
        UPDATE notes SET parent_id = 5 WHERE id = 1;
        INSERT INTO pins VALUES (6, 1)").await.unwrap();
    let bo = Agent::user(&database, "bo").await;
    let everything = async || database.sql("TABLE notes; TABLE replies").await.unwrap();
    let before = everything().await;
    for (id, is_seen) in [(3, false), (4, true), (5, false)] {
        let refusal = bo.delete("notes", id).await.unwrap_err();
        assert_eq!(
            (refusal.code.as_str(), refusal.text.contains("relations: replies.")),
            ("DELETE_CASCADES", is_seen),
            "{id}"
        );
    }
    assert_eq!(everything().await, before);

    bo.delete("replies", 2).await.unwrap();
    for id in [4, 6] {
        bo.delete("notes", id).await.unwrap();
    }
    assert_eq!(database.sql("SELECT count(*) FROM pins").await.unwrap(), "0");
}
