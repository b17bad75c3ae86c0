//! Related rows inside their parents.

use serde_json::json;

use crate::support::{assert_mentions, column, library, open_database};

#[tokio::test]
async fn each_kind_of_relation_is_embedded() {
    let (_database, agent) = library().await;
    let page = agent
        .list(
            "books",
            json!({"where": {"id": [1, 4]}, "fields": ["id"], "include": "shelf,covers,topics"}),
        )
        .await;
    assert_eq!(
        page["data"],
        json!([
            {"id": 4, "shelf": null, "covers": null, "topics": []},
            {"id": 1, "shelf": {"id": 1, "name": "North"}, "covers": {"bookId": 1, "colour": "blue"}, "topics": [{"id": 1, "name": "nature"}]},
        ])
    );
    assert_eq!(
        agent.describe("books").await["relations"],
        json!([
            {"name": "bookTopics", "kind": "hasMany", "target": "book_topics", "on": {"id": "bookId"}},
            {"name": "topics", "kind": "manyToMany", "target": "topics"},
            {"name": "shelf", "kind": "belongsTo", "target": "shelves", "on": {"shelfId": "id"}},
            {"name": "covers", "kind": "hasOne", "target": "covers", "on": {"id": "bookId"}},
            {"name": "reviews", "kind": "hasMany", "target": "reviews", "on": {"id": "bookId"}},
        ])
    );
}

#[tokio::test]
async fn an_included_row_looks_as_it_does_by_itself() {
    let (_database, agent) = library().await;
    let review =
        agent.call("get_document", json!({"collection": "reviews", "id": 1, "include": "*"})).await;
    assert_eq!(review["book"], agent.get("books", 1).await);
}

#[tokio::test]
async fn options_apply_to_each_parent() {
    let (_database, agent) = library().await;
    let reviews = json!({"where": {"stars": [">", 2]}, "orderBy": "stars:desc", "limit": 1, "fields": ["stars"], "count": true});
    let query = json!({"orderBy": "id", "limit": 2, "offset": 0, "fields": ["id"], "include": {"reviews": reviews}});
    assert_eq!(
        agent.list("books", query).await["data"],
        json!([
            {"id": 1, "reviews": [{"id": 1, "stars": 5}], "_count": {"reviews": 2}},
            {"id": 2, "reviews": [{"id": 3, "stars": 4}], "_count": {"reviews": 1}},
        ])
    );
    let skipping =
        agent.list("books", json!({"offset": 3, "count": "none", "include": ["reviews"]})).await;
    assert_eq!(column(&json!({"data": skipping["data"][0]["reviews"]}), "id"), json!([1, 2, 4]));
}

#[tokio::test]
async fn includes_nest_three_deep() {
    let (_database, agent) = library().await;
    let innermost = json!({"books.reviews.book": {"where": {"topics.name": "home"}}});
    let shelf = agent
        .call("get_document", json!({"collection": "shelves", "id": 1, "include": innermost}))
        .await;
    assert_eq!(shelf["books"][0]["reviews"][0]["book"], json!(null));
    assert_eq!(shelf["books"][1]["reviews"][0]["book"]["title"], "Bread");
    agent
        .list_refused("shelves", json!({"include": "books.reviews.book.shelf"}), "INCLUDE_TOO_DEEP")
        .await;
}

#[tokio::test]
async fn a_wrong_include_fails_even_with_no_rows() {
    let (_database, agent) = library().await;
    let query = |include| json!({"where": {"id": 99}, "include": include});
    assert_mentions(
        &agent.list_refused("books", query(json!("review")), "UNKNOWN_RELATION").await,
        &["\"reviews\"?"],
    );
    agent.list_refused("books", query(json!({"shelf": {"count": true}})), "INVALID_INCLUDE").await;
    agent.list_refused("books", query(json!({"reviews": {"take": 1}})), "INVALID_INCLUDE").await;
    agent
        .list_refused("books", query(json!({"reviews": {"fields": ["x"]}})), "UNKNOWN_FIELD")
        .await;
}

#[tokio::test]
async fn competing_foreign_keys_get_names_of_their_own() {
    let (_database, agent) = open_database("
        CREATE TABLE people (id int PRIMARY KEY, reports_to int REFERENCES people);
        CREATE TABLE letters (id int PRIMARY KEY, sender_id int REFERENCES people, reader_id int REFERENCES people);
        CREATE TABLE rooms (site int, number int, PRIMARY KEY (site, number));
        CREATE TABLE desks (id int PRIMARY KEY, site int, room int, FOREIGN KEY (site, room) REFERENCES rooms);
        INSERT INTO people VALUES (1, NULL), (2, 1);
        INSERT INTO letters VALUES (7, 1, 2);
        INSERT INTO rooms VALUES (1, 2), (2, 1);
        INSERT INTO desks VALUES (5, 1, 2)").await;
    let boss =
        agent.call("get_document", json!({"collection": "people", "id": 1, "include": "*"})).await;
    assert_eq!(
        boss,
        json!({
            "id": 1, "reportsTo": null, "reportsToPeople": null, "peopleByReportsTo": [{"id": 2, "reportsTo": 1}],
            "lettersBySenderId": [{"id": 7, "senderId": 1, "readerId": 2}], "lettersByReaderId": [],
        })
    );
    assert_eq!(
        agent.list("desks", json!({"include": "rooms"})).await["data"][0]["rooms"],
        json!({"site": 1, "number": 2})
    );
}
