//! The audit log, and how long it and history are kept.

use serde_json::{Value, json};

use crate::server::site::Site;

#[tokio::test]
async fn calls_are_logged_by_their_shape_and_never_their_values() {
    let site = Site::start(&[]).await;
    let assistant = site.assistant(&site.person("ann", &[]).await, "data:read data:write").await;
    for title in ["quince", "medlar"] {
        let query = json!({ "collection": "notes", "where": { "title": ["like", title], "code": title }, "searchString": title, "limit": 5 });
        assistant.tool("query_collection", query).await;
    }
    assistant
        .tool_error(
            "update_document",
            json!({ "collection": "notes", "id": "medlar", "data": { "title": { "quince": 1 } } }),
        )
        .await;
    site.app
        .run(r#"call get_document {"collection":"notes","id":"medlar"} --as bo"#)
        .await
        .success();
    site.app.run("call list_collections --read-only").await.success();

    let calls = loop {
        let calls = site.app.run("audit --json").await.json()["calls"].as_array().unwrap().clone();
        if calls.iter().map(|call| call["calls"].as_u64().unwrap()).sum::<u64>() >= 4 {
            break calls;
        }
    };
    let logged = json!(calls).to_string();
    assert!(
        ["quince", "medlar", "list_collections"].iter().all(|absent| !logged.contains(absent)),
        "{logged}"
    );
    let facts = |tool: &str| {
        let call = calls.iter().find(|call| call["tool"] == tool).unwrap();
        ["uid", "surface", "params_shape"]
            .iter()
            .map(|name| call[name].clone())
            .chain([(call["outcome"] == "ok").into()])
            .collect::<Value>()
    };
    assert_eq!(
        facts("query_collection"),
        json!(["ann", "mcp", { "collection": "notes", "where": { "title": "like", "code": true }, "searchString": true, "limit": 5 }, true])
    );
    assert_eq!(
        facts("update_document"),
        json!(["ann", "mcp", { "collection": "notes", "id": true, "data": ["title"] }, false])
    );
    assert_eq!(
        facts("get_document"),
        json!(["bo", "stdio", { "collection": "notes", "id": true }, true])
    );
}

#[tokio::test]
async fn what_is_past_keeping_is_removed() {
    let app = Site::app().await;
    app.sql(
        "INSERT INTO rebase.mcp_history (id, table_name, relation, entity_id, action, uid, by_agent, at)
         SELECT rpad(encode(timestamptz_send(at), 'hex'), 32, '0')::uuid, 't', 'notes', entity, 'update', 'ann', true, at
         FROM (SELECT 'busy', now() - n * interval '1 minute' FROM generate_series(1, 205) n
           UNION ALL VALUES ('quiet', now() - interval '89 days'), ('quiet', now() - interval '91 days')) AS old(entity, at);
         INSERT INTO rebase.mcp_audit SELECT now() - days * interval '1 day', 'ann', NULL, 'mcp', 't', '{}', 'ok', 1 FROM unnest(ARRAY[29, 31]) days",
    )
    .await;
    app.run("call list_collections").await.success();
    let left = "SELECT concat_ws(' ', count(*) FILTER (WHERE at > now() - interval '201 minutes'), count(*), (SELECT count(*) FROM rebase.mcp_audit)) FROM rebase.mcp_history";
    assert_eq!(app.sql(left).await, "200 201 2");
}
