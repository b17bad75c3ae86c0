//! DDL while the server runs. Each test first makes calls, so that plans are cached and prepared.

use serde_json::json;

use crate::isolation::has_invoker_views;
use crate::support::{Agent, OPEN_TO_ALL, assert_mentions, eventually, notes, open_database};

async fn warm_up(agent: &Agent, collection: &str) {
    for _ in 0..8 {
        agent.list(collection, json!({})).await;
    }
}

#[tokio::test]
async fn the_next_call_follows_a_change_of_columns() {
    let (database, agent) = open_database(
        "
        CREATE TYPE size AS ENUM ('small');
        CREATE TABLE things (id int PRIMARY KEY, a int);
        INSERT INTO things VALUES (1, 2)",
    )
    .await;
    for (change, expected) in [
        ("ADD b size DEFAULT 'small'", json!({"id": 1, "a": 2, "b": "small"})),
        ("RENAME a TO c", json!({"id": 1, "c": 2, "b": "small"})),
        ("ALTER c TYPE text", json!({"id": 1, "c": "2", "b": "small"})),
        ("ALTER c TYPE interval USING '1 day'", json!({"id": 1, "c": "1 day", "b": "small"})),
        ("DROP c", json!({"id": 1, "b": "small"})),
    ] {
        warm_up(&agent, "things").await;
        database.sql(&format!("ALTER TABLE things {change}")).await.unwrap();
        assert_eq!(agent.list("things", json!({})).await["data"], json!([expected]), "{change}");
    }
    database.sql("ALTER TYPE size ADD VALUE 'large'").await.unwrap();
    assert_eq!(agent.update("things", 1, json!({"b": "large"})).await.unwrap()["b"], "large");
}

#[tokio::test]
async fn tables_come_and_go() {
    let (database, agent) = open_database("CREATE TABLE old (id int PRIMARY KEY)").await;
    warm_up(&agent, "old").await;
    database
        .sql(&format!("DROP TABLE old; CREATE TABLE new (id int PRIMARY KEY); {OPEN_TO_ALL}"))
        .await
        .unwrap();
    agent.list_refused("old", json!({}), "UNKNOWN_COLLECTION").await;
    assert_mentions(
        &agent.list_refused("new", json!({}), "NOT_SET_UP").await,
        &["`rebase db setup`"],
    );
    assert_mentions(
        agent.call("list_collections", json!({})).await["note"].as_str().unwrap(),
        &["new", "`rebase db setup`"],
    );

    database.migrate("").await.unwrap();
    assert_eq!(agent.create("new", json!({"id": 1})).await.unwrap(), json!({"id": 1}));
}

#[tokio::test]
async fn a_table_that_loses_its_security_closes_at_once() {
    let database = notes().await;
    let bo = Agent::user(&database, "bo").await;
    for (table, probe) in [("note_labels", json!({"include": "labels"})), ("notes", json!({}))] {
        for _ in 0..8 {
            bo.list("notes", probe.clone()).await;
        }
        database.sql(&format!("ALTER TABLE {table} DISABLE ROW LEVEL SECURITY")).await.unwrap();
        bo.list_refused("notes", probe, "FORBIDDEN").await;
    }
}

#[tokio::test]
async fn a_view_that_loses_its_callers_rights_closes_at_once() {
    let database = notes().await;
    if !has_invoker_views(&database).await {
        return;
    }
    database
        .migrate("CREATE VIEW mine WITH (security_invoker) AS SELECT * FROM notes")
        .await
        .unwrap();
    let bo = Agent::user(&database, "bo").await;
    warm_up(&bo, "mine").await;
    // Replacing a view silently resets its options.
    database.sql("CREATE OR REPLACE VIEW mine AS SELECT * FROM notes").await.unwrap();
    bo.list_refused("mine", json!({}), "VIEW_NOT_READABLE").await;
}

#[tokio::test]
async fn a_write_never_relies_on_a_key_that_is_gone() {
    let (database, agent) =
        open_database("CREATE TABLE things (id int PRIMARY KEY); INSERT INTO things VALUES (1)")
            .await;
    warm_up(&agent, "things").await;
    database
        .sql("ALTER TABLE things DROP CONSTRAINT things_pkey; INSERT INTO things VALUES (1)")
        .await
        .unwrap();
    assert_eq!(agent.delete("things", 1).await.unwrap_err().code, "NO_KEY");
    assert_eq!(database.sql("SELECT count(*) FROM things").await.unwrap(), "2");
}

#[tokio::test]
async fn a_change_that_breaks_no_statement_is_found_in_the_background() {
    let database = notes().await;
    let bo = Agent::user(&database, "bo").await;
    let folders = async || bo.list("folders", json!({"include": "*"})).await["data"][0].take();
    assert!(folders().await["notes"].is_array());
    database.sql("ALTER TABLE notes DROP CONSTRAINT notes_folder_id_fkey").await.unwrap();
    eventually("the relation was dropped", async || folders().await["notes"].is_null()).await;
}

#[tokio::test]
async fn a_table_that_takes_anothers_name_is_not_trusted_as_it() {
    let database = notes().await;
    let bo = Agent::user(&database, "bo").await;
    warm_up(&bo, "notes").await;
    let swap = "CREATE TABLE copy AS TABLE notes; ALTER TABLE notes RENAME TO old; ALTER TABLE copy RENAME TO notes; GRANT ALL ON notes TO PUBLIC";
    database.sql(swap).await.unwrap();
    bo.list_refused("notes", json!({}), "FORBIDDEN").await;
}

#[tokio::test]
async fn a_lock_on_one_table_does_not_hold_up_the_others() {
    let database = notes().await;
    database.sql("BEGIN; LOCK notes").await.unwrap();
    assert_eq!(Agent::service(&database).await.ids("labels", json!({})).await, json!([1]));
}
