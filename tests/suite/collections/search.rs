//! The search block, and vectors.

use rebase::harness::TestDatabase;
use rebase::{Binaries, EphemeralServer};
use serde_json::json;

use crate::support::{Agent, App, Files, assert_mentions, column, module};

async fn articles(options: &str) -> (App, Agent) {
    let app = App::of(&format!(
        "define({{ slug: 'a', securityRules: own,
           search: {{ fields: [{{ path: 'title', weight: 'A' }}, 'tags', {{ path: 'meta.about', weight: 'D' }}], {options} }},
           properties: {{ id, owner: text, title: text, tags: {{ type: 'array', of: text }}, meta: {{ type: 'map' }} }} }});"
    ))
    .await;
    app.sql(r#"INSERT INTO a (id, owner, title, tags, meta) VALUES
        (1, 'ann', 'Running <b>shoes</b>', NULL, NULL), (2, 'ann', 'Café', '{runs}', '{"other": "tea"}'),
        (3, 'ann', NULL, NULL, '{"about": {"deep": ["run", 5]}}'), (4, 'bo', 'Running', NULL, NULL)"#).await;
    let ann = app.user("ann").await;
    (app, ann)
}

#[tokio::test]
async fn words_are_found_by_their_stems_and_ranked_by_their_weights() {
    let (app, ann) = articles("language: 'english'").await;
    let best = json!({ "searchString": "run", "orderBy": "_score:desc" });
    let page = ann.list("a", best.clone()).await;
    assert_eq!((column(&page, "id"), &page["meta"]["total"]), (json!([1, 2, 3]), &json!(3)));
    assert!(
        page["data"][0]["_score"].as_f64() > page["data"][1]["_score"].as_f64()
            && !page.to_string().contains("search_vector")
    );
    assert_eq!(
        ann.ids(
            "a",
            json!({ "searchString": "run", "orderBy": "_score:desc", "offset": 1, "limit": 1 })
        )
        .await,
        json!([2])
    );
    assert_eq!(
        ann.all_pages("a", json!({ "searchString": "run -shoes", "limit": 1 })).await.len(),
        2
    );
    for text in ["tea", "cafe", "unn", "ann", "'\\:*"] {
        assert_eq!(ann.ids("a", json!({ "searchString": text })).await, json!([]), "{text}");
    }
    assert_eq!(app.user("cy").await.ids("a", best).await, json!([]));
    ann.list_refused("a", json!({ "orderBy": "_score" }), "UNKNOWN_ORDER_BY_FIELD").await;
    ann.list_refused("a", json!({ "where": { "search_vector": "x" } }), "UNKNOWN_FILTER_FIELD")
        .await;

    let explained =
        ann.list("a", json!({ "searchString": "running shoes", "searchExplain": true })).await;
    let snippet = "<mark>Running</mark> &lt;b&gt;<mark>shoes</mark>&lt;/b&gt;";
    assert_eq!(explained["data"][0]["_matches"], json!([{ "field": "title", "snippet": snippet }]));
}

#[tokio::test]
async fn accents_substrings_and_misspellings_match_if_that_is_asked_for() {
    for (options, text, ids) in [
        ("unaccent: true", "cafe", json!([2])),
        ("mode: 'hybrid'", "AFE", json!([2])),
        ("mode: 'hybrid'", "%", json!([])),
        ("fuzzy: true, fuzzyThreshold: 0.5", "runing", json!([1])),
    ] {
        let (app, ann) = articles(options).await;
        assert_eq!(ann.ids("a", json!({ "searchString": text })).await, ids, "{options}");
        assert_mentions(app.run("db push").await.success(), &["Nothing to do"]);
    }
}

const VECTORS: &str = "define({ slug: 'v', securityRules: own, properties: { id, owner: text, at: { type: 'vector', dimensions: 2 } } });";

#[tokio::test]
async fn vectors_need_pgvector_and_say_so() {
    let (database, files) =
        (TestDatabase::empty().await.unwrap(), Files::new(&[("index.ts", &module(VECTORS))]));
    let outcome = files.run_on(&database, "db push").await;
    if database
        .sql("SELECT count(*) FROM pg_available_extensions WHERE name = 'vector'")
        .await
        .unwrap()
        == "0"
    {
        assert_mentions(outcome.failure(), &["need pgvector", "Nothing was changed"]);
    } else {
        assert_mentions(outcome.success(), &["extension vector"]);
    }
}

#[tokio::test]
async fn the_nearest_rows_are_the_callers_own_however_many_others_are_nearer() {
    let Some(directory) = std::env::var_os("PGVECTOR_BIN") else {
        return eprintln!("Skipped: PGVECTOR_BIN names no Postgres with pgvector.");
    };
    let server = EphemeralServer::start(
        Binaries { directory: Some(directory.into()), ..Binaries::default() },
        &[("enable_seqscan", "off")],
    )
    .unwrap();
    let files = Files::new(&[("index.ts", &module(VECTORS))]);
    let database =
        TestDatabase::empty_on(&server).await.unwrap().for_project(files.root()).await.unwrap();
    let app = App { files, database };
    app.sql(
        "INSERT INTO v (owner, at) SELECT 'bo', ARRAY[1, n / 1e4] FROM generate_series(1, 500) n",
    )
    .await;
    let ann = app.user("ann").await;
    for at in [json!([0, 1]), json!([1, 1]), json!(null), json!([-1, 0.5])] {
        assert_eq!(
            ann.create("v", json!({ "at": at, "owner": "ann" })).await.unwrap()["at"]
                .to_string()
                .replace(".0", ""),
            at.to_string()
        );
    }
    let nearest = ann.list("v", json!({ "vector_search": "at", "vector": [1, 0] })).await;
    assert_eq!(
        (column(&nearest, "id"), nearest["data"][1]["_distance"].as_f64()),
        (json!([502, 501, 504]), Some(1.0))
    );
    let close = json!({ "vector_search": "at", "vector": "[0,1]", "vector_distance": "l2", "vector_threshold": 1 });
    assert_eq!(ann.ids("v", close).await, json!([501, 502]));
    ann.list_refused("v", json!({ "vector_search": "at", "vector": [1] }), "INVALID_VECTOR").await;
    ann.list_refused(
        "v",
        json!({ "vector_search": "owner", "vector": [1] }),
        "UNKNOWN_VECTOR_PROPERTY",
    )
    .await;
    assert_eq!(
        ann.create("v", json!({ "at": [1] })).await.unwrap_err().code,
        "VALIDATION_INVALID_VALUE"
    );
    assert_mentions(
        &app.sql("SELECT indexdef FROM pg_indexes WHERE tablename = 'v'").await,
        &["hnsw (at vector_cosine_ops)"],
    );
    assert_mentions(app.run("db push").await.success(), &["Nothing to do"]);
}

#[tokio::test]
async fn a_generated_key_is_not_searched_and_an_excluded_word_stays_out() {
    let app = App::of(
        "define({ slug: 'plain', securityRules: open, properties: { title: text } });
         define({ slug: 'loose', securityRules: open, search: { fields: ['title'], mode: 'hybrid', fuzzy: true }, properties: { id, title: text } });",
    )
    .await;
    app.sql("INSERT INTO plain (title) VALUES ('zzz'); INSERT INTO loose VALUES (1, 'hello cafe'), (2, 'hello')").await;
    let ann = app.user("ann").await;
    assert_eq!(ann.ids("plain", json!({ "searchString": "4" })).await, json!([]));
    assert_eq!(ann.ids("loose", json!({ "searchString": "hello -cafe" })).await, json!([2]));
}
