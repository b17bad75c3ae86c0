//! Soft delete: the trash, the way back, and who may put a row there.

use serde_json::json;

use crate::support::{App, assert_mentions};

async fn board() -> App {
    let app = App::of_common(
        "const lists = define({ slug: 'lists', securityRules: open, properties: { id, cards: link('hasMany', () => cards) } });
         const cards = define({ slug: 'cards', softDelete: { field: 'goneAt' },
           properties: { id, owner: text, locked: { type: 'boolean' }, goneAt: { type: 'date' }, list: link('belongsTo', () => lists) },
           securityRules: [
             { operations: ['select', 'insert', 'update'], using: \"rebase.uid() <> 'cy'\" },
             { operation: 'delete', ownerField: 'owner' },
             { operation: 'delete', mode: 'restrictive', using: 'NOT EXISTS (SELECT FROM lists WHERE lists.id = {id} AND {locked})' },
           ] });",
    )
    .await;
    app.sql("INSERT INTO lists VALUES (1), (3); INSERT INTO cards (id, owner, locked, list_id) VALUES (1, 'ann', false, 1), (2, 'ann', false, 1), (3, 'ann', true, 1)").await;
    app
}

#[tokio::test]
async fn a_deleted_row_is_in_no_read_until_it_is_restored() {
    let app = board().await;
    let ann = app.user("ann").await;
    assert_mentions(
        ann.delete("cards", 1).await.unwrap().as_str().unwrap(),
        &["Deleted document 1", "trash"],
    );
    assert_eq!(ann.ids("cards", json!({})).await, json!([3, 2]));
    assert_eq!(ann.ids("cards", json!({ "deleted": "only" })).await, json!([1]));
    assert_eq!(
        ann.call("count_documents", json!({ "collection": "cards", "deleted": "include" })).await,
        json!({ "count": 3 })
    );
    assert_eq!(ann.get("cards", 1).await, "Document 1 not found in cards");
    assert_eq!(ann.ids("lists", json!({ "where": { "cards": 1 } })).await, json!([]));
    let counted = async |deleted| {
        ann.list("lists", json!({ "where": { "id": 1 }, "include": { "cards": { "count": true } }, "deleted": deleted })).await
    };
    assert_eq!(counted(None).await["data"][0]["_count"]["cards"], 2);
    assert_eq!(counted(Some("include")).await["data"][0]["_count"]["cards"], 3);
    assert_eq!(app.user("cy").await.ids("cards", json!({ "deleted": "include" })).await, json!([]));

    assert_eq!(ann.delete("cards", 1).await.unwrap_err().code, "NOT_FOUND");
    assert_eq!(
        ann.update("cards", 1, json!({ "locked": true })).await.unwrap_err().code,
        "NOT_FOUND"
    );
    assert_eq!(
        app.user("cy").await.update("cards", 1, json!({ "goneAt": null })).await.unwrap_err().code,
        "NOT_FOUND"
    );
    assert_eq!(
        ann.update("cards", 1, json!({ "goneAt": null })).await.unwrap(),
        ann.get("cards", 1).await
    );
}

#[tokio::test]
async fn the_update_policy_alone_deletes_nothing() {
    let app = board().await;
    let (ann, bo) = (app.user("ann").await, app.user("bo").await);
    bo.update("cards", 1, json!({ "locked": false })).await.unwrap();
    assert_eq!(bo.delete("cards", 1).await.unwrap_err().code, "WRITE_DENIED");
    assert_eq!(ann.delete("cards", 3).await.unwrap_err().code, "WRITE_DENIED");
    assert_eq!(app.user("cy").await.delete("cards", 1).await.unwrap_err().code, "NOT_FOUND");
    let stamp = json!({ "goneAt": "2030-01-01T00:00:00Z" });
    assert_eq!(bo.update("cards", 1, stamp.clone()).await.unwrap_err().code, "FIELD_NOT_WRITABLE");
    assert_eq!(bo.create("cards", stamp).await.unwrap_err().code, "FIELD_NOT_WRITABLE");
    assert_eq!(app.sql("SELECT count(gone_at) FROM cards").await, "0");
    app.service().await.delete("cards", 1).await.unwrap();

    // A policy that is added behind the server's back binds the very next call.
    app.sql("CREATE POLICY frozen ON cards AS RESTRICTIVE FOR DELETE USING (false)").await;
    assert_eq!(ann.delete("cards", 2).await.unwrap_err().code, "WRITE_DENIED");
}

#[tokio::test]
async fn a_hard_delete_takes_a_row_out_of_the_trash_too() {
    let app = board().await;
    let (ann, bo) = (app.user("ann").await, app.user("bo").await);
    let purge = |id: u32| json!({ "collection": "cards", "id": id, "hard": true });
    ann.delete("cards", 1).await.unwrap();
    bo.refused("delete_document", purge(1), "WRITE_DENIED").await;
    for id in [1, 2] {
        assert_eq!(
            ann.call("delete_document", purge(id)).await,
            format!("Deleted document {id} from cards")
        );
    }
    assert_eq!(app.sql("SELECT id FROM cards").await, "3");
}
