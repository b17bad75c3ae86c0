//! Order, paging, totals and the size of a reply.

use serde_json::{Value, json};

use crate::support::{assert_mentions, column, library, open_database};

#[tokio::test]
async fn every_spelling_of_an_order() {
    let (_database, agent) = library().await;
    for (order, expected) in [
        (json!(null), [4, 3, 2, 1]),
        (json!("pages"), [3, 2, 1, 4]),
        (json!("pages:DESC"), [4, 1, 3, 2]),
        (json!("pages:desc:last"), [1, 3, 2, 4]),
        (json!(["pages", "asc", "first"]), [4, 3, 2, 1]),
        (json!(["pages", "id"]), [2, 3, 1, 4]),
        (json!([["pages", "desc"], ["id", "asc"]]), [4, 1, 2, 3]),
        (json!("[{\"field\": \"state\", \"direction\": \"desc\"}, \"id\"]"), [4, 1, 2, 3]),
        (json!("shelf:desc:last"), [3, 2, 1, 4]),
        (json!("meta->>lang"), [1, 2, 4, 3]),
        (json!("meta"), [4, 3, 1, 2]),
        (json!("tags"), [3, 2, 1, 4]),
        (json!("count(reviews):desc"), [1, 2, 4, 3]),
        (json!([[{"relation": "reviews", "field": "stars", "agg": "avg"}, "asc"]]), [2, 1, 4, 3]),
    ] {
        assert_eq!(
            agent.ids("books", json!({ "orderBy": order })).await,
            json!(expected),
            "{order}"
        );
        let paged = agent.all_pages("books", json!({ "orderBy": order, "limit": 1 })).await;
        assert_eq!(column(&json!({ "data": paged }), "id"), json!(expected), "{order} by cursor");
    }
}

#[tokio::test]
async fn meta_describes_the_page() {
    let (_database, agent) = library().await;
    for (query, expected) in [
        (json!({}), json!({"total": 4, "limit": 50, "offset": 0, "hasMore": false})),
        (json!({"limit": 4}), json!({"total": 4, "limit": 4, "offset": 0, "hasMore": false})),
        (
            json!({"limit": 2, "offset": 2}),
            json!({"total": 4, "limit": 2, "offset": 2, "hasMore": false}),
        ),
        (json!({"offset": 9}), json!({"total": 4, "limit": 50, "offset": 9, "hasMore": false})),
        (
            json!({"where": {"id": 9}}),
            json!({"total": 0, "limit": 50, "offset": 0, "hasMore": false}),
        ),
        (json!({"count": "none"}), json!({"limit": 50, "offset": 0, "hasMore": false})),
        // With a sort key left out there is no cursor.
        (
            json!({"limit": 1, "orderBy": "pages", "fields": ["title"]}),
            json!({"total": 4, "limit": 1, "offset": 0, "hasMore": true}),
        ),
    ] {
        assert_eq!(agent.list("books", query.clone()).await["meta"], expected, "{query}");
    }
    assert_eq!(agent.list("books", json!({"offset": 9})).await["data"], json!([]));
    assert_eq!(
        agent.list("books", json!({"fields": "title", "limit": 1})).await["data"],
        json!([{"id": 4, "title": "null"}])
    );
}

#[tokio::test]
async fn a_cursor_keeps_its_order_and_its_place() {
    let (database, agent) = library().await;
    let after =
        agent.list("books", json!({"orderBy": "title", "limit": 2})).await["meta"]["nextCursor"]
            .take();
    database.sql("INSERT INTO books (title) VALUES ('A new first')").await.unwrap();

    let rest = agent.list("books", json!({ "after": after })).await;
    assert_eq!((column(&rest, "id"), &rest["meta"]["total"]), (json!([3, 4]), &json!(5)));
    agent
        .list_refused("books", json!({ "after": after, "orderBy": "id" }), "CURSOR_ORDER_MISMATCH")
        .await;
    agent.list_refused("books", json!({ "after": after, "offset": 1 }), "CURSOR_WITH_OFFSET").await;
    agent.list_refused("shelves", json!({ "after": after }), "INVALID_CURSOR").await;
    agent.list_refused("books", json!({ "after": "nonsense" }), "INVALID_CURSOR").await;
}

#[tokio::test]
async fn bad_paging_is_refused_and_never_clamped() {
    let (_database, agent) = library().await;
    for (query, code) in [
        (json!({"limit": 0}), "INVALID_LIMIT"),
        (json!({"limit": 1001}), "INVALID_LIMIT"),
        (json!({"limit": 2.5}), "INVALID_LIMIT"),
        (json!({"offset": -1}), "INVALID_OFFSET"),
        (json!({"count": "planned"}), "INVALID_COUNT"),
        (json!({"deleted": "only"}), "INVALID_DELETED_PARAM"),
        (json!({"orderBy": "pages:dsc"}), "UNKNOWN_ORDER_BY_FIELD"),
        (json!({"orderBy": {"pages": "desc"}}), "INVALID_ORDER_BY"),
        (json!({"orderBy": "reviews"}), "ORDER_BY_FIELD_NOT_SORTABLE"),
        (json!({"orderBy": "sum(reviews.body)"}), "ORDER_BY_FIELD_NOT_SORTABLE"),
        (json!({"fields": ["titel"]}), "UNKNOWN_FIELD"),
    ] {
        agent.list_refused("books", query, code).await;
    }
}

#[tokio::test]
async fn a_page_and_its_total_come_from_one_snapshot() {
    let (database, agent) = open_database("CREATE TABLE events (id serial PRIMARY KEY); INSERT INTO events SELECT FROM generate_series(1, 5)").await;
    let writer = async {
        for _ in 0..300 {
            database.sql("INSERT INTO events DEFAULT VALUES").await.unwrap();
        }
    };
    // The newest id is the number of rows in the snapshot that it was read from.
    let reader = async {
        for offset in [0, 1].into_iter().cycle().take(200) {
            let page = agent.list("events", json!({ "limit": 1, "offset": offset })).await;
            assert_eq!(
                page["data"][0]["id"].as_u64().unwrap() + offset,
                page["meta"]["total"].as_u64().unwrap()
            );
        }
    };
    tokio::join!(writer, reader);
}

const PAPERS: &str = "CREATE TABLE papers (id int PRIMARY KEY, title text, body text);
    INSERT INTO papers SELECT n, 'short', repeat('x', 30000) FROM generate_series(1, 300) n";

#[tokio::test]
async fn a_default_page_shrinks_and_says_so() {
    let (_database, agent) = open_database(PAPERS).await;
    let page = agent.list("papers", json!({})).await;
    assert_eq!(column(&page, "id"), json!([300, 299]));
    assert_eq!(page["data"][1]["body"].as_str().unwrap().len(), 30_000);
    let meta = &page["meta"];
    assert_eq!(
        json!([meta["total"], meta["limit"], meta["hasMore"], meta["truncated"]]),
        json!([300, 2, true, true])
    );

    let rows = agent.all_pages("papers", json!({"where": {"id": ["<=", 7]}})).await;
    assert_eq!(column(&json!({ "data": rows }), "id"), json!([7, 6, 5, 4, 3, 2, 1]));
}

#[tokio::test]
async fn a_given_limit_is_served_whole_or_refused_with_what_would_fit() {
    let (database, agent) = open_database(PAPERS).await;
    let refusal = agent.list_refused("papers", json!({"limit": 300}), "REPLY_TOO_LARGE").await;
    assert_mentions(&refusal, &["\"limit\": 279", "\"fields\": [\"id\",\"title\"]"]);
    assert_eq!(
        agent.list("papers", json!({"limit": 279})).await["data"].as_array().map(Vec::len),
        Some(279)
    );

    database.sql("UPDATE papers SET body = repeat('x', 9000000) WHERE id = 1").await.unwrap();
    agent
        .refused("get_document", json!({"collection": "papers", "id": 1}), "REPLY_TOO_LARGE")
        .await;
    let written: Value = agent.update("papers", 1, json!({"title": "long"})).await.unwrap();
    assert_mentions(written.as_str().unwrap(), &["was stored", "8 MiB"]);
}

#[tokio::test]
async fn a_huge_row_is_passed_over_and_the_connection_carries_on() {
    let (_database, agent) =
        open_database("CREATE TABLE blobs AS SELECT repeat('x', 40000000) AS body, 1 AS id").await;
    assert_mentions(
        &agent.list_refused("blobs", json!({}), "REPLY_TOO_LARGE").await,
        &["One row alone", "`fields`"],
    );
    assert_eq!(agent.ids("blobs", json!({"fields": ["id"]})).await, json!([1]));
}
