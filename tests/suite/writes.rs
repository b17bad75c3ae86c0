//! Create, update and delete.

use serde_json::json;

use crate::support::{assert_mentions, library, open_database};

#[tokio::test]
async fn a_row_is_created_changed_and_deleted() {
    let (database, agent) = library().await;
    let created = agent
        .create("books", json!({"title": "Tides", "pages": "10", "shelfId": ""}))
        .await
        .unwrap();
    assert_eq!(
        json!([created["id"], created["state"], created["sheets"], created["shelfId"]]),
        json!([100, "draft", 5, null])
    );
    assert_eq!(agent.get("books", "100").await, created);

    agent
        .update("books", 100, json!({"pages": null, "blurb": "{\"not\": \"json\"}"}))
        .await
        .unwrap();
    let stored =
        database.sql("SELECT title, pages IS NULL, blurb FROM books WHERE id = 100").await.unwrap();
    assert_eq!(stored, "Tides|t|{\"not\": \"json\"}");

    assert_eq!(agent.delete("books", "100").await.unwrap(), "Deleted document 100 from books");
    assert_eq!(agent.get("books", "100").await, "Document 100 not found in books");
    assert_eq!(agent.delete("books", "100").await.unwrap_err().code, "NOT_FOUND");
}

#[tokio::test]
async fn field_operations_work_on_the_stored_value() {
    let (_database, agent) = library().await;
    for (id, field, operation, expected) in [
        (1, "pages", json!({"$inc": -50}), json!(250)),
        (4, "pages", json!({"$inc": 2}), json!(2)),
        (2, "price", json!({"$inc": "0.02"}), json!(10.01)),
        (1, "tags", json!({"$push": ["maps", "old"]}), json!(["maps", "water", "maps", "old"])),
        (1, "tags", json!({"$pull": "maps"}), json!(["water", "old"])),
        (4, "tags", json!({"$pull": "x"}), json!(null)),
        (4, "tags", json!({"$push": "x"}), json!(["x"])),
        (
            2,
            "meta",
            json!({"$merge": {"size": 1, "new": true}}),
            json!({"size": 1, "lang": "fr", "new": true}),
        ),
        (4, "meta", json!({"$push": {"k": 3}}), json!([1, "2", {"k": 3}, {"k": 3}])),
        (4, "meta", json!({"$pull": [{"k": 3}, 2]}), json!([1, "2"])),
        (3, "meta", json!({"$ref": "data", "$inc": 1}), json!({"$ref": "data", "$inc": 1})),
    ] {
        let row = agent.update("books", id, json!({ field: operation })).await.unwrap();
        assert_eq!(row[field], expected, "{field} {operation}");
    }
}

#[tokio::test]
async fn concurrent_increments_all_count() {
    let (_database, agent) = library().await;
    let increments = (0..40).map(|_| agent.update("books", 1, json!({"pages": {"$inc": 1}})));
    futures_util::future::try_join_all(increments).await.unwrap();
    assert_eq!(agent.get("books", 1).await["pages"], 340);
}

#[tokio::test]
async fn a_refused_write_names_the_cause_and_changes_nothing() {
    let (database, agent) = library().await;
    let snapshot = async || database.sql("SELECT * FROM books ORDER BY id").await.unwrap();
    let before = snapshot().await;
    for (data, code, hint) in [
        (json!({}), "NOTHING_WRITTEN", "empty"),
        (json!({"titel": "x"}), "VALIDATION_UNKNOWN_FIELDS", "Did you mean \"title\"?"),
        (json!({"pages": 1.5}), "VALIDATION_INVALID_VALUE", "whole number"),
        (json!({"tags": "one"}), "VALIDATION_INVALID_VALUE", "an array"),
        (json!({"title": ["x"]}), "VALIDATION_INVALID_VALUE", "a single value"),
        (json!({"title": "x", "id": 9}), "KEY_IMMUTABLE", "repeated but not changed"),
        (json!({"title": "x", "sheets": 1}), "FIELD_NOT_WRITABLE", "generated"),
        (json!({"shelf": {"id": 2, "name": "x"}}), "RELATION_NOT_WRITABLE", "by itself"),
        (json!({"shelfId": 1, "shelf_id": 2}), "BAD_REQUEST", "same field"),
        (json!({"title": {"$inc": 1}}), "INVALID_FIELD_OPERATION", "adds to a number"),
        (json!({"pages": {"$add": 1}}), "INVALID_FIELD_OPERATION", "$inc"),
        (json!({"meta": {"$push": 1}}), "INVALID_FIELD_OPERATION", "change an array"),
        (json!({"meta": {"$inc": 1}}), "INVALID_FIELD_OPERATION", "adds to a number"),
        (json!({"title": null}), "PG_23502", "Give \"title\" a value"),
        (json!({"pages": -1}), "PG_23514", "books_pages_check"),
        (json!({"shelfId": 9}), "PG_23503", "books_shelf_id_fkey"),
        (
            json!({"blurb": "x".repeat(41)}),
            "VALIDATION_INVALID_VALUE",
            "\"blurb\" takes at most 40",
        ),
        (json!({"price": 1e9}), "PG_22003", "overflow"),
    ] {
        let refusal = agent.update("books", 1, data.clone()).await.unwrap_err();
        assert_eq!(refusal.code, code, "{data}: {}", refusal.text);
        assert_mentions(&refusal.text, &[hint]);
    }
    assert_eq!(
        agent.create("books", json!({"id": 1, "title": "x"})).await.unwrap_err().code,
        "PG_23505"
    );
    assert_eq!(
        agent.create("books", json!({"title": "x", "sheets": 1})).await.unwrap_err().code,
        "FIELD_NOT_WRITABLE"
    );
    assert_eq!(
        agent.create("books", json!({"pages": {"$inc": 1}})).await.unwrap_err().code,
        "INVALID_FIELD_OPERATION"
    );
    assert_eq!(agent.delete("books", 1).await.unwrap_err().code, "PG_23503");
    assert_eq!(
        agent.update("books", "x", json!({"title": "x"})).await.unwrap_err().code,
        "NOT_FOUND"
    );
    assert_eq!(snapshot().await, before);
}

#[tokio::test]
async fn a_write_that_postgres_does_not_keep_is_no_success() {
    let (database, agent) = open_database("
        CREATE TABLE seats (id serial PRIMARY KEY, number int UNIQUE DEFERRABLE INITIALLY DEFERRED);
        CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER unlucky BEFORE INSERT ON seats FOR EACH ROW WHEN (new.number = 13) EXECUTE FUNCTION skip()").await;
    assert_eq!(agent.create("seats", json!({})).await.unwrap(), json!({"id": 1, "number": null}));
    agent.create("seats", json!({"number": 1})).await.unwrap();
    assert_eq!(agent.create("seats", json!({"number": 1})).await.unwrap_err().code, "PG_23505");
    assert_eq!(
        agent.create("seats", json!({"number": 13})).await.unwrap_err().code,
        "NOTHING_WRITTEN"
    );
    assert_eq!(database.sql("SELECT count(*) FROM seats").await.unwrap(), "2");
}

#[tokio::test]
async fn a_trigger_that_takes_a_write_is_not_mistaken_for_a_policy() {
    let (database, agent) = open_database("
        CREATE TABLE posts (id int PRIMARY KEY, state text);
        CREATE FUNCTION retire() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
            UPDATE posts SET state = CASE state WHEN 'live' THEN 'old' ELSE 'gone' END WHERE id = old.id; RETURN NULL;
        END $$;
        CREATE TRIGGER retire BEFORE DELETE ON posts FOR EACH ROW EXECUTE FUNCTION retire();
        CREATE TRIGGER lazy BEFORE UPDATE ON posts FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
        CREATE POLICY not_gone ON posts AS RESTRICTIVE USING (state <> 'gone');
        INSERT INTO posts VALUES (1, 'live')").await;
    assert_eq!(
        agent.update("posts", 1, json!({"state": "live"})).await.unwrap_err().code,
        "NOTHING_WRITTEN"
    );
    assert_mentions(&agent.delete("posts", 1).await.unwrap_err().text, &["still in", "trigger"]);
    assert_eq!(agent.delete("posts", 1).await.unwrap(), "Deleted document 1 from posts");
    assert_eq!(agent.delete("posts", 1).await.unwrap_err().code, "NOT_FOUND");
    assert_eq!(database.sql("SELECT state FROM posts").await.unwrap(), "gone");
}

#[tokio::test]
async fn every_kind_of_dependent_row_is_kept() {
    let (_database, agent) = open_database("
        CREATE TABLE teams (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE all_teams PARTITION OF teams DEFAULT;
        CREATE TABLE desks (team_id int REFERENCES all_teams ON DELETE CASCADE);
        CREATE TABLE people (id int PRIMARY KEY, code text UNIQUE);
        CREATE TABLE offices (id int PRIMARY KEY);
        CREATE TABLE seats (id int PRIMARY KEY REFERENCES people, office_id int REFERENCES offices ON DELETE CASCADE);
        CREATE TABLE badges (code text REFERENCES people (code) ON UPDATE SET NULL);
        CREATE TABLE steps (id int PRIMARY KEY, place int, parent_id int REFERENCES steps ON DELETE CASCADE);
        CREATE FUNCTION renumber() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE steps SET place = place - 1; RETURN NULL; END';
        CREATE TRIGGER renumber AFTER DELETE ON steps FOR EACH ROW EXECUTE FUNCTION renumber();
        INSERT INTO teams VALUES (1); INSERT INTO desks VALUES (1); INSERT INTO people VALUES (1, 'a');
        INSERT INTO offices VALUES (1); INSERT INTO seats VALUES (1, 1); INSERT INTO steps VALUES (1, 1), (2, 2)").await;
    for parent in ["teams", "offices"] {
        assert_eq!(agent.delete(parent, 1).await.unwrap_err().code, "DELETE_CASCADES", "{parent}");
    }
    assert_eq!(
        agent.update("people", 1, json!({"code": "b"})).await.unwrap_err().code,
        "FIELD_NOT_WRITABLE"
    );
    agent.delete("steps", 1).await.unwrap();
}
