//! The five kinds of relation, read and written.

use serde_json::{Value, json};

use crate::support::{Agent, App, assert_mentions};

async fn blog() -> (App, Agent) {
    let app = App::of_common(
        "const people = define({ slug: 'people', securityRules: open, properties: { id, name: text,
           posts: link('hasMany', () => posts, { foreignKeyOnTarget: 'author_id' }),
           card: link('hasOne', () => cards),
           topics: link('via', () => tags, { cardinality: 'many', joinPath: [
             { table: 'posts', on: { from: 'id', to: 'author_id' } },
             { table: 'posts_tags', on: { from: 'posts.id', to: 'posts_tags.post_id' } },
             { table: 'tags', on: { from: 'tag_id', to: 'id' } }] }),
           letters: link('via', () => letters, { cardinality: 'many', joinPath: [
             { table: 'letters', on: [{ from: 'id', to: 'sender' }, { from: 'id', to: 'reader' }] }] }) } });
         const cards = define({ slug: 'cards', securityRules: open, properties: { id, person: link('belongsTo', () => people) } });
         const letters = define({ slug: 'letters', securityRules: open, properties: { id, sender: { type: 'number' }, reader: { type: 'number' } } });
         const posts = define({ slug: 'posts', securityRules: [...own, { operation: 'select', using: '{shared}' }], properties: {
           id, owner: { ...text, autoValue: 'user_on_create' }, shared: { type: 'boolean', defaultValue: false },
           author: link('belongsTo', () => people),
           lines: link('hasMany', () => lines),
           tags: link('manyToMany', () => tags, { through: { properties: { rank: { type: 'number', validation: { min: 1 } } } } }) } });
         const lines = define({ slug: 'lines', securityRules: open, properties: { id, post: { ...link('belongsTo', () => posts), validation: { required: true } } } });
         const tags = define({ slug: 'tags', securityRules: [{ operation: 'select', using: '{owner} IS NULL OR {owner} = auth.uid()' }],
           properties: { id, owner: text }, relations: [{ kind: 'manyToMany', target: () => posts }] });",
    )
    .await;
    app.sql("INSERT INTO people VALUES (1, 'Ada'), (2, 'Bea'); INSERT INTO tags VALUES (1), (2), (3); INSERT INTO tags VALUES (9, 'bo')").await;
    let ann = app.user("ann").await;
    (app, ann)
}

async fn included(agent: &Agent, collection: &str, id: u32, relation: &str) -> Value {
    agent
        .call("get_document", json!({ "collection": collection, "id": id, "include": relation }))
        .await[relation]
        .take()
}

const LINKS: &str = "SELECT string_agg(concat_ws(':', post_id, tag_id, rank), ' ' ORDER BY post_id, tag_id) FROM posts_tags";

#[tokio::test]
async fn a_foreign_key_is_written_in_each_of_its_spellings() {
    let (_app, ann) = blog().await;
    ann.create("posts", json!({})).await.unwrap();
    for (data, stored) in [
        (json!({ "authorId": 1 }), json!(1)),
        (json!({ "author": 2 }), json!(2)),
        (json!({ "author": "" }), Value::Null),
        (json!({ "author": { "id": 1 }, "authorId": 1 }), json!(1)),
    ] {
        assert_eq!(ann.update("posts", 1, data).await.unwrap()["authorId"], stored);
    }
    assert_eq!(included(&ann, "posts", 1, "author").await, json!({ "id": 1, "name": "Ada" }));
    assert_eq!(
        ann.update("posts", 1, json!({ "author": 1, "authorId": 2 })).await.unwrap_err().code,
        "BAD_REQUEST"
    );
    let nested = ann.update("posts", 1, json!({ "author": { "id": 1, "name": "New" } })).await;
    assert_eq!(nested.unwrap_err().code, "RELATION_NOT_WRITABLE");
}

#[tokio::test]
async fn a_list_replaces_the_links_that_the_caller_can_see() {
    let (app, ann) = blog().await;
    ann.create("posts", json!({ "tags": [1, { "id": 2, "_pivot": { "rank": 5 } }] }))
        .await
        .unwrap();
    app.sql("INSERT INTO posts_tags VALUES (1, 9)").await;
    let tags = included(&ann, "posts", 1, "tags").await;
    assert_eq!(
        tags,
        json!([{ "id": 1, "owner": null, "_pivot": { "rank": null } }, { "id": 2, "owner": null, "_pivot": { "rank": 5 } }])
    );

    ann.update("posts", 1, json!({ "tags": ["2", 3] })).await.unwrap();
    assert_eq!(app.sql(LINKS).await, "1:2:5 1:3 1:9");
    ann.update("posts", 1, json!({ "tags": [{ "id": 3, "_pivot": { "rank": 1 } }] }))
        .await
        .unwrap();
    assert_eq!(app.sql(LINKS).await, "1:3:1 1:9");
    assert_eq!(included(&ann, "tags", 3, "posts").await[0]["id"], 1);
    assert_eq!(ann.ids("posts", json!({ "where": { "tags": 3 } })).await, json!([1]));
    ann.list_refused("posts_tags", json!({}), "UNKNOWN_COLLECTION").await;

    ann.delete("posts", 1).await.unwrap();
    assert_eq!(app.sql(LINKS).await, "");
}

#[tokio::test]
async fn a_write_with_a_bad_link_changes_nothing() {
    let (app, ann) = blog().await;
    ann.create("posts", json!({ "tags": [1] })).await.unwrap();
    let many: Vec<_> = (0..1001).collect();
    for (tags, code) in [
        (json!([2, 77]), "NOT_FOUND"),
        (json!([2, 9]), "NOT_FOUND"),
        (json!([2, "x"]), "NOT_FOUND"),
        (json!([2, "2"]), "BAD_REQUEST"),
        (json!([2, { "id": 3, "_pivot": { "rank": 0 } }]), "VALIDATION_CONSTRAINT"),
        (json!([{ "id": 3, "_pivot": { "postId": 5 } }]), "FIELD_NOT_WRITABLE"),
        (json!(2), "VALIDATION_INVALID_VALUE"),
        (json!(many), "QUERY_TOO_LARGE"),
    ] {
        let data = json!({ "shared": true, "tags": tags });
        assert_eq!(ann.create("posts", data.clone()).await.unwrap_err().code, code, "{data}");
        assert_eq!(ann.update("posts", 1, data).await.unwrap_err().code, code);
    }
    assert_eq!(app.sql(&format!("SELECT id, shared FROM posts; {LINKS}")).await, "1|f\n1:1");
}

#[tokio::test]
async fn another_user_changes_no_link_from_either_side() {
    let (app, ann) = blog().await;
    ann.create("posts", json!({ "tags": [1], "author": 1 })).await.unwrap();
    ann.create("posts", json!({ "tags": [1], "author": 1, "shared": true })).await.unwrap();
    let bo = app.user("bo").await;
    assert_eq!(bo.update("posts", 1, json!({ "tags": [] })).await.unwrap_err().code, "NOT_FOUND");
    assert_eq!(
        bo.update("posts", 2, json!({ "tags": [] })).await.unwrap_err().code,
        "WRITE_DENIED"
    );
    assert_eq!(
        bo.update("tags", 1, json!({ "posts": [] })).await.unwrap_err().code,
        "WRITE_DENIED"
    );
    assert_eq!(
        bo.update("people", 1, json!({ "posts": [] })).await.unwrap_err().code,
        "WRITE_DENIED"
    );
    assert_eq!(
        bo.update("people", 2, json!({ "posts": [1] })).await.unwrap_err().code,
        "NOT_FOUND"
    );
    assert_eq!(
        bo.update("people", 2, json!({ "posts": [2] })).await.unwrap_err().code,
        "WRITE_DENIED"
    );
    assert_eq!(app.sql(&format!("SELECT sum(author_id) FROM posts; {LINKS}")).await, "2\n1:1 2:1");
    assert_eq!(included(&bo, "tags", 1, "posts").await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn children_are_linked_by_changing_their_foreign_keys() {
    let (app, ann) = blog().await;
    app.sql("INSERT INTO posts (id, owner, author_id) VALUES (1, 'ann', 1), (2, 'ann', 2), (3, 'bo', 1); INSERT INTO cards VALUES (1, 1), (2, NULL); INSERT INTO lines VALUES (1, 1)").await;
    ann.update("people", 1, json!({ "posts": [2], "card": 2 })).await.unwrap();
    assert_eq!(
        app.sql("SELECT author_id FROM posts ORDER BY id; SELECT person_id FROM cards ORDER BY id")
            .await,
        "\n1\n1\n\n1"
    );
    assert_eq!(included(&ann, "people", 1, "card").await, json!({ "id": 2, "personId": 1 }));
    ann.update("people", 1, json!({ "card": null })).await.unwrap();
    assert_eq!(included(&ann, "people", 1, "card").await, Value::Null);

    assert_eq!(
        ann.update("posts", 1, json!({ "lines": [] })).await.unwrap_err().code,
        "RELATION_NOT_UNLINKABLE"
    );
    let pivot = ann.update("people", 1, json!({ "posts": [{ "id": 2, "_pivot": {} }] })).await;
    assert_eq!(pivot.unwrap_err().code, "RELATION_HAS_NO_PIVOT");
}

#[tokio::test]
async fn a_path_of_joins_gives_each_visible_row_once() {
    let (app, ann) = blog().await;
    for tags in [json!([1, 2]), json!([2])] {
        ann.create("posts", json!({ "author": 1, "tags": tags })).await.unwrap();
    }
    app.sql("INSERT INTO letters VALUES (1, 1, 2), (2, 2, 1), (3, 2, 2)").await;
    let ids = |rows: Value| {
        rows.as_array().unwrap().iter().map(|row| row["id"].clone()).collect::<Value>()
    };
    assert_eq!(ids(included(&ann, "people", 1, "topics").await), json!([1, 2]));
    assert_eq!(ids(included(&ann, "people", 1, "letters").await), json!([1, 2]));
    assert_eq!(included(&app.user("bo").await, "people", 1, "topics").await, json!([]));
    let written = ann.update("people", 1, json!({ "topics": [1] })).await.unwrap_err();
    assert_mentions(&written.text, &["RELATION_NOT_WRITABLE"]);
}

#[tokio::test]
async fn a_path_through_records_is_not_written_and_a_link_to_itself_shows() {
    let app = App::of(
        "const people = define({ slug: 'people', securityRules: open, properties: { id,
           boss: link('belongsTo', () => people), reports: link('hasMany', () => people, { foreignKeyOnTarget: 'boss_id' }),
           bought: link('via', () => goods, { cardinality: 'many', joinPath: [
             { table: 'orders', on: { from: 'id', to: 'person_id' } }, { table: 'goods', on: { from: 'good_id', to: 'id' } }] }) } });
         const goods = define({ slug: 'goods', securityRules: open, properties: { id } });
         define({ slug: 'orders', securityRules: open, properties: { id, total: { type: 'number' },
           person: link('belongsTo', () => people), good: link('belongsTo', () => goods) } });",
    )
    .await;
    app.sql("INSERT INTO people VALUES (1); INSERT INTO goods VALUES (1); INSERT INTO orders (person_id, good_id) VALUES (1, 1)").await;
    let ann = app.user("ann").await;
    assert_eq!(
        ann.update("people", 1, json!({ "bought": [] })).await.unwrap_err().code,
        "RELATION_NOT_WRITABLE"
    );
    assert_eq!(ann.update("people", 1, json!({ "reports": [1] })).await.unwrap()["bossId"], 1);
}
