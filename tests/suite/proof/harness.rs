//! The library: a database for each test, wherever the server is.

use futures_util::future::join_all;
use rebase::Caller;
use rebase::harness::{Harness, Host, TestDatabase};
use serde_json::json;

use super::SCHEMA;
use crate::support::{Files, assert_mentions, eventually, own_server};

/// Several tests at once each find an empty table, in which a second user sees nothing.
async fn assert_isolates(harness: &Harness, collection: &str, data: &serde_json::Value) {
    let test = async |_| {
        let database = harness.database().await.unwrap();
        let ann = database.mcp(Caller::user("ann")).await.unwrap();
        let created =
            ann.call("create_document", json!({ "collection": collection, "data": data })).await;
        assert_eq!(created.unwrap()["id"], 1);
        let bo = database.mcp(Caller::user("bo")).await.unwrap();
        assert_eq!(
            bo.call("count_documents", json!({ "collection": collection })).await.unwrap()["count"],
            0
        );
        bo.call("delete_document", json!({ "collection": collection, "id": 1 })).await.unwrap_err();
    };
    join_all((0..3).map(test)).await;
}

#[tokio::test]
async fn two_harnesses_share_a_projects_server() {
    let files = Files::none();
    files.run("init --yes").await.success();
    let (harnesses, data) = (
        [0, 2].map(|ahead| Harness::of_project(files.root()).clones_ahead(ahead)),
        json!({ "title": "Hi" }),
    );
    join_all(harnesses.iter().map(|harness| assert_isolates(harness, "posts", &data))).await;
    assert_eq!(files.path("/.rebase/test").read_dir().unwrap().count(), 1);
    assert!(!files.path("/.rebase/postgres").exists());
}

#[tokio::test]
async fn on_a_url_a_template_is_made_once_for_each_schema_and_clones_go() {
    let server = own_server(&[]);
    let observer = TestDatabase::empty_on(&server).await.unwrap();
    let count = async |kind: &str| {
        observer
            .sql(&format!("SELECT count(*) FROM pg_database WHERE datname LIKE 'rebase_{kind}_%'"))
            .await
            .unwrap()
    };
    // What a killed process would have left.
    observer.sql("CREATE DATABASE rebase_test_1_0").await.unwrap();

    for (schema, templates) in
        [(SCHEMA.to_owned(), "1"), (SCHEMA.to_owned(), "1"), (format!("{SCHEMA} SELECT"), "2")]
    {
        let harness =
            Harness::of_sql(schema).on(Host::Url(observer.url().to_owned())).clones_ahead(1);
        assert_isolates(&harness, "notes", &json!({ "ownerId": "ann" })).await;
        assert_eq!(count("template").await, templates);
    }
    eventually("the clones are dropped", async || count("test").await == "0").await;
    assert_eq!(
        observer.sql("SELECT count(*) FROM pg_class WHERE oid >= 16384").await.unwrap(),
        "0"
    );

    let broken = Harness::of_sql("CREATE TABEL").on(Host::Url(server.url()));
    assert_mentions(
        &broken.database().await.err().unwrap().to_string(),
        &["The schema:1", "TABEL"],
    );
    assert_eq!(count("template").await, "2");
}

#[tokio::test]
#[ignore = "it needs a Docker engine, and the feature testcontainers"]
async fn in_a_container() {
    #[cfg(not(feature = "testcontainers"))]
    panic!("build with --features testcontainers");
    #[cfg(feature = "testcontainers")]
    assert_isolates(
        &Harness::of_sql(SCHEMA).on(Host::Container("postgres:17".to_owned())),
        "notes",
        &json!({ "ownerId": "ann" }),
    )
    .await;
}
