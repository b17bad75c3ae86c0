//! `where`, groups and search.

use serde_json::{Value, json};

use crate::support::{Agent, assert_mentions, library};

async fn check(agent: &Agent, cases: Value) {
    for case in cases.as_array().unwrap() {
        let mut query = case[0].clone();
        query["orderBy"] = "id".into();
        assert_eq!(agent.ids("books", query.clone()).await, case[1], "{query}");
        query.as_object_mut().unwrap().remove("orderBy");
        query["collection"] = "books".into();
        let count = agent.call("count_documents", query.clone()).await;
        assert_eq!(count["count"], case[1].as_array().unwrap().len(), "{query}");
    }
}

async fn check_where(agent: &Agent, cases: Value) {
    let cases = cases.as_array().unwrap().iter().map(|case| json!([{ "where": case[0] }, case[1]]));
    check(agent, cases.collect()).await;
}

#[tokio::test]
async fn every_operator_in_both_spellings() {
    let (_database, agent) = library().await;
    check_where(
        &agent,
        json!([
            [{"pages": 120}, [2, 3]],
            [{"pages": ["==", null]}, [4]],
            [{"pages": ["!=", 120]}, [1]],
            [{"pages": ["neq", null]}, [1, 2, 3]],
            [{"pages": [">", 120]}, [1]],
            [{"pages": "gte.120"}, [1, 2, 3]],
            [{"pages": ["<", null]}, []],
            [{"price": [[">", 5], ["<=", "20.50"]]}, [1, 2]],
            [{"price": ["gt.5", "lt.10"]}, [2]],
            [{"state": ["in", ["out", "gone"]]}, [1, 2, 4]],
            [{"state": [">", "draft"]}, [1, 2, 4]],
            [{"state": ["in", "gone"]}, [4]],
            [{"state": "nin.(out,gone)"}, [3]],
            [{"pages": ["in", []]}, []],
            [{"pages": ["not-in", []]}, [1, 2, 3, 4]],
            [{"pages": ["not-in", [300]]}, [2, 3]],
            [{"pages": ["in", [300, null]]}, [1, 4]],
            [{"pages": ["not-in", [300, null]]}, [2, 3]],
            [{"title": ["like", "B%"]}, [2]],
            [{"title": "ilike.%RIVER_"}, [1]],
            [{"blurb": ["not-like", "%water"]}, [3]],
            [{"blurb": "nilike.A\\_B"}, [1, 2]],
            [{"state": ["like", "%o%"]}, [1, 2, 4]],
            [{"inPrint": true}, [1, 4]],
            [{"inPrint": ["is-null", "anything"]}, [3]],
            [{"inPrint": "notnull.null"}, [1, 2, 4]],
            [{"addedAt": ["<", "2031-01-01"]}, [4]],
            [{"addedAt": "2031-06-01T14:00:00+02:00"}, [2]],
            [{"tags": ["array-contains", "water"]}, [1]],
            [{"tags": "csa.(food,maps)"}, [1, 2]],
            [{"tags": ["array-contains-any", []]}, []],
            [{"tags": ["array-contains-all", ["maps", "food"]]}, []],
            [{"tags": ["cd", ["food", "x"]]}, [2, 3]],
            [{"tags": ["==", ["food"]]}, [2]],
            [{"tags": ["in", [["food"], []]]}, [2, 3]],
            [{"meta": ["array-contains", 1]}, [4]],
            [{"meta": ["array-contains", 2]}, []],
            [{"meta": ["array-contains-any", [9, {"k": 3}]]}, [4]],
            [{"meta": ["==", {"size": {"cm": "tall"}}]}, [3]],
        ]),
    )
    .await;
}

#[tokio::test]
async fn values_that_only_look_like_operations_stay_values() {
    let (_database, agent) = library().await;
    check_where(
        &agent,
        json!([
            [{"title": "in.progress"}, [3]],
            [{"title": "eq.null"}, [4]],
            [{"title": ["==", "eq.null"]}, []],
            [{"title": ["in.progress", "a@x.io", "Bread"]}, [2, 3]],
            [{"title": ["Bread"]}, [2]],
            [{"title": []}, []],
            [{"title": "in.(\\)"}, []],
            [{"title": "in.(Bread,a\\,b)"}, [2]],
            [{"title": "'; DROP TABLE books; --"}, []],
            [{"title": ["in", ["\"}", "NULL", "Bread"]]}, [2]],
            [{"shelf_id": 2}, [3]],
        ]),
    )
    .await;
}

#[tokio::test]
async fn json_paths_compare_as_text_or_as_numbers() {
    let (_database, agent) = library().await;
    check_where(
        &agent,
        json!([
            [{"meta->>lang": "fr"}, [2]],
            [{"meta->size->>cm": [">", 10]}, [1]],
            [{"meta->size->cm": [">", "10"]}, [1, 2, 3]],
            [{"meta->size->cm": 9}, [2]],
            [{"meta->lang": ["in", ["en", "de"]]}, [1]],
            [{"meta->lang": ["is-null"]}, [3, 4]],
            [{"meta->2->k": ["like", "3"]}, [4]],
            [{"meta->a\"}, b": "x"}, []],
        ]),
    )
    .await;
}

#[tokio::test]
async fn relations_filter_by_key_or_by_field() {
    let (_database, agent) = library().await;
    check_where(
        &agent,
        json!([
            [{"shelf": 1}, [1, 2]],
            [{"shelf": null}, [4]],
            [{"shelf.name": "South"}, [3]],
            [{"shelf.name": ["!=", "South"]}, [1, 2, 4]],
            [{"reviews": 3}, [2]],
            [{"reviews": ["not-in", [1, 3]]}, [3, 4]],
            [{"reviews": ["is-null", null]}, [3, 4]],
            [{"reviews.stars": [">=", 5]}, [1]],
            [{"reviews.stars": ["!=", 2]}, [2, 3, 4]],
            [{"reviews.body": null}, [1]],
            [{"covers": ["is-not-null", null]}, [1]],
            [{"topics": ["array-contains", 2]}, [2]],
            [{"topics.name": ["not-ilike", "NAT%"]}, [3, 4]],
        ]),
    )
    .await;
}

#[tokio::test]
async fn all_groups_apply_in_every_form() {
    let (_database, agent) = library().await;
    let leaf = |value| json!({"column": "pages", "operator": "==", "value": value});
    check(&agent, json!([
        [{"or": [{"pages": 300}, {"state": "gone"}]}, [1, 4]],
        [{"or": {"pages": 300, "state": "gone"}}, [1, 4]],
        [{"or": "(pages.gt.200,and(state.eq.out,shelf.name.eq.North,price.lt.10))"}, [1, 2]],
        [{"and": "(inPrint,state.in.(out,draft),title.Atlas of Rivers)"}, [1]],
        [{"not": [{"pages": 120}, {"state": "out"}]}, [1, 3, 4]],
        [{"not": [{"pages": 120}]}, [1]],
        [{"or": [{"id": 1}, {"id": 2}, {"id": 3}], "and": [{"pages": 120}], "not": [{"id": 3}]}, [2]],
        [{"where": {"state": "out", "or": [{"pages": 300}, {"not": {"inPrint": true}}]}}, [1, 2]],
        [{"logical": {"type": "or", "conditions": [leaf(300), {"type": "not", "conditions": [leaf(300)]}]}}, [1, 2, 3]],
        [{"or": [], "and": "", "not": null, "where": {}}, [1, 2, 3, 4]],
    ])).await;
}

#[tokio::test]
async fn search_needs_every_term_and_takes_wildcards_literally() {
    let (_database, agent) = library().await;
    check(
        &agent,
        json!([
            [{"searchString": "WATER"}, [1, 2]],
            [{"searchString": "water bread"}, [2]],
            [{"searchString": "\"and water\""}, [2]],
            [{"searchString": "\"water and\""}, []],
            [{"searchString": "%"}, [1]],
            [{"searchString": "_"}, [3]],
            [{"searchString": " "}, [1, 2]],
            [{"searchString": "draft"}, []],
        ]),
    )
    .await;
    let no_text = agent.list("book_topics", json!({"searchString": "1"})).await;
    assert_eq!(no_text["data"], json!([]));
}

#[tokio::test]
async fn a_filter_that_is_not_understood_is_refused_with_the_way_forward() {
    let (_database, agent) = library().await;
    for (filter, code, hint) in [
        (json!({"titel": "x"}), "UNKNOWN_FILTER_FIELD", "Did you mean \"title\"?"),
        (json!({"shelf.nam": "x"}), "UNKNOWN_FILTER_FIELD", "Did you mean \"name\"?"),
        (json!({"pages": ["=", 1]}), "UNKNOWN_FILTER_OPERATOR", "Use \"==\""),
        (json!({"title": ["startsWith", "A"]}), "UNKNOWN_FILTER_OPERATOR", "text%"),
        (json!({"title": ["ILIKE", "a%"]}), "UNKNOWN_FILTER_OPERATOR", "Did you mean \"ilike\"?"),
        (json!({"pages": ["between", 1, 2]}), "UNKNOWN_FILTER_OPERATOR", "low"),
        (json!({"pages": {"$gt": 1}}), "INVALID_WHERE", "[operator, value]"),
        (json!({"title": ["like"]}), "INVALID_WHERE", "exactly one value"),
        (json!({"pages": [">", 1, 2]}), "INVALID_WHERE", "exactly one value"),
        (json!({"pages": ["gt.1", 5]}), "INVALID_WHERE", "mixes"),
        (json!(r#"{"id": [">", 1], "id": ["<", 3]}"#), "BAD_REQUEST", "\"id\" is given twice"),
        (json!({"or": format!("({})", "a.".repeat(200_000))}), "UNKNOWN_FILTER_FIELD", "\"a\""),
        (json!([1]), "INVALID_WHERE", "takes an object"),
        (json!({"pages": "many"}), "INVALID_FILTER_VALUE", "whole number"),
        (json!({"state": "drafts"}), "INVALID_FILTER_VALUE", "Did you mean \"draft\"?"),
        (json!({"addedAt": "01/02/2031"}), "INVALID_FILTER_VALUE", "ISO 8601"),
        (json!({"addedAt": "2031-02-30"}), "INVALID_FILTER_VALUE", "out of range"),
        (json!({"title": "a\u{0}"}), "INVALID_FILTER_VALUE", "NUL"),
        (json!({"title": ["like", "a\\"]}), "INVALID_FILTER_VALUE", "backslash"),
        (json!({"pages": ["like", "1%"]}), "INVALID_FILTER_OPERATOR", "only to text"),
        (json!({"meta->a": ["array-contains", 1]}), "INVALID_FILTER_OPERATOR", "only to arrays"),
        (json!({"title->a": 1}), "INVALID_FILTER_FIELD", "JSON path"),
        (json!({"reviews": [">", 1]}), "UNSUPPORTED_RELATION_FILTER_OPERATOR", "reviews.field"),
        (json!({"or": "(a.eq.1"}), "INVALID_LOGICAL_GROUP", "unbalanced"),
    ] {
        assert_mentions(
            &agent.list_refused("books", json!({ "where": filter }), code).await,
            &[hint],
        );
    }
    assert_mentions(
        &agent.list_refused("book", json!({}), "UNKNOWN_COLLECTION").await,
        &["Did you mean \"books\"?"],
    );
    assert_mentions(
        &agent.list_refused("books", json!({"filter": {}}), "BAD_REQUEST").await,
        &["Did you mean \"where\"?"],
    );
}

#[tokio::test]
async fn limits_are_generous_and_firm() {
    let (_database, agent) = library().await;
    let alternatives = |count: usize| json!({ "or": (0..count).map(|id| json!({ "id": id + 4 })).collect::<Value>() });
    assert_eq!(agent.ids("books", alternatives(1000)).await, json!([4]));
    agent.list_refused("books", alternatives(1001), "QUERY_TOO_LARGE").await;

    let nested =
        |depth: usize| (0..depth).fold(json!({ "id": 1 }), |inner, _| json!({ "and": [inner] }));
    assert_eq!(agent.ids("books", nested(32)).await, json!([1]));
    agent.list_refused("books", nested(33), "INVALID_LOGICAL_GROUP").await;
    let deep_text = format!("({}id.eq.1{})", "and(".repeat(20_000), ")".repeat(20_000));
    agent.list_refused("books", json!({ "or": deep_text }), "INVALID_LOGICAL_GROUP").await;

    assert_eq!(
        agent.ids("books", json!({"where": {"id": ["in", (4..70_000).collect::<Value>()]}})).await,
        json!([4])
    );
    agent
        .list_refused("books", json!({ "searchString": "a ".repeat(33) }), "QUERY_TOO_LARGE")
        .await;
}
