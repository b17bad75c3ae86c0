//! basedb's tools, by a token at `/mcp`.

use serde_json::{Value, json};

use super::site::{Site, Visitor, text};
use crate::support::{Agent, RawServer, command, eventually, stalled_queries};

pub struct Holder(pub Visitor);

impl Holder {
    pub async fn of(site: &Site, uid: &str, flags: &str) -> Self {
        let created = site
            .app
            .run(&format!("tokens create --json --user {uid}@app.test {flags}"))
            .await
            .json();
        Self(site.holder(text(&created["key"]["key"])))
    }

    /// The reply, or the error. `base` is filled in beside a `table`.
    pub async fn try_call(&self, tool: &str, mut arguments: Value) -> Result<Value, Value> {
        if arguments["table"].is_string() && arguments["base"].is_null() {
            arguments["base"] = "creme_co".into();
        }
        let result = self.0.try_tool(tool, arguments).await.is(200)["result"].take();
        let reply: Value = serde_json::from_str(text(&result["content"][0]["text"])).unwrap();
        if result["isError"] == true {
            return Err(reply);
        }
        assert_eq!(result["structuredContent"], reply);
        assert_eq!(reply["provenance"] == "user_data", !tool.contains("propos"));
        Ok(reply)
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.try_call(tool, arguments).await.unwrap()
    }

    pub async fn fault(&self, tool: &str, arguments: Value) -> Value {
        self.try_call(tool, arguments).await.unwrap_err()["code"].take()
    }

    pub async fn ids(&self, query: Value) -> String {
        let page = self.call("list_records", query).await;
        page["records"].as_array().unwrap().iter().map(|record| text(&record["_id"])).collect()
    }
}

/// The base `creme_co`, with accounts for ann and bo.
pub async fn base() -> Site {
    let more = "secret: { ...text, exposeToAgents: false }, labels: { type: 'array', of: text }, ";
    let app = Site::app_with(more).await;
    app.files.write("/rebase.json", json!({ "overlay": { "name": "Crème & Co" } }).to_string());
    let site = Site::of(app, &[]).await;
    for uid in ["ann", "bo"] {
        site.person(uid, &[]).await;
    }
    site
}

#[tokio::test]
async fn a_token_discovers_the_base_through_the_relay() {
    let site = base().await;
    let mut relay = command(
        site.app.files.root(),
        &["relay", "--url", &format!("{}/mcp", site.url), "--token-env", "OURS"],
    );
    relay.env("OURS", Holder::of(&site, "ann", "--access read -n Helper").await.0.token);
    let agent = Agent::by(relay).await;
    assert_eq!(agent.tool_names().await.len(), 15);
    let call = async |tool, arguments| {
        serde_json::from_str::<Value>(&agent.raw(tool, arguments).await.0).unwrap()
    };

    let me = call("whoami", json!({})).await;
    assert_eq!(
        [&me["actor"]["user"]["id"], &me["actor"]["token"]["label"], &me["scope"]["current"]],
        ["ann", "Helper", "production"]
    );
    assert_eq!(
        me["access"],
        json!({ "read": true, "create": false, "update": false, "delete": false })
    );
    assert_eq!(call("list_bases", json!({})).await["bases"][0]["name"], "creme_co");
    let whole = call("describe_base", json!({ "base": "creme_co" })).await;
    assert_eq!(
        [&whole["relations"][0]["from_field"], &whole["relations"][0]["to_table"]],
        ["noteId", "notes"]
    );
    let notes = call("describe_table", json!({ "base": "creme_co", "table": "notes" })).await;
    let kinds = notes["fields"]
        .as_array()
        .unwrap()
        .iter()
        .map(|field| format!("{}:{}", text(&field["name"]), text(&field["kind"])));
    assert_eq!(
        kinds.collect::<Vec<_>>(),
        [
            "owner:short_text",
            "title:short_text",
            "code:short_text",
            "stars:number",
            "labels:multi_select"
        ]
    );

    let mut listing = notes["inverse_links"][0]["how_to_list"]["arguments"].clone();
    listing["filter"]["noteId"]["value"] = "1".into();
    let remarks = call("list_records", listing).await;
    assert_eq!(
        (&remarks["returned"], &remarks["records"][0]["noteId"]),
        (&json!(1), &json!({ "id": "1", "display": "Figs" }))
    );
    assert_eq!(call("execute_sql", json!({})).await["code"], "MCP_OPERATION_EXCLUDED");
    assert!(agent.0.call_raw("query_collection", json!({})).await.is_err());
}

#[tokio::test]
async fn each_operator_finds_its_records_and_none_of_anothers() {
    let site = base().await;
    site.app.sql("UPDATE notes SET labels = ARRAY['x', code] WHERE id <> 2; UPDATE notes SET code = '5%_' WHERE id = 3").await;
    let (ann, bo) = (
        Holder::of(&site, "ann", "--access read").await,
        Holder::of(&site, "bo", "--access read").await,
    );
    for (field, op, value, found) in [
        ("title", "eq", json!("Plums"), "23"),
        ("title", "eq", json!("eq.Plums"), ""),
        ("title", "ne", json!("Plums"), "1"),
        ("title", "eq_ci", json!("fIGS"), "1"),
        ("title", "eq_ci", json!("F%"), ""),
        ("code", "contains", json!("%"), "3"),
        ("title", "starts_with", json!("p"), "23"),
        ("title", "ends_with", json!("gs"), "1"),
        ("_id", "in", json!(["1", "4"]), "1"),
        ("stars", "gt", json!("5"), "3"),
        ("stars", "gte", json!(5), "23"),
        ("stars", "lt", json!(5), "1"),
        ("stars", "lte", json!(5), "12"),
        ("stars", "between", json!([5, 7]), "23"),
        ("labels", "is_null", Value::Null, "2"),
        ("labels", "is_null", json!(false), "13"),
        ("labels", "has_any", json!("x"), "13"),
        ("labels", "has_all", json!(["x", "a1"]), "1"),
    ] {
        let query = json!({ "table": "notes", "sort": ["_id"], "filter": { field: { "op": op, "value": value } } });
        assert_eq!(ann.ids(query.clone()).await, found, "{query}");
        assert!(["", "4"].contains(&&*bo.ids(query).await));
    }
    assert_eq!(ann.ids(json!({ "table": "notes", "sort": ["-title", "stars"] })).await, "231");
    let lookup = json!({ "table": "notes", "value": "figs" });
    assert_eq!(
        ann.call("lookup_records", lookup.clone()).await["candidates"],
        json!([{ "_id": "1", "display": "Figs" }])
    );
    assert_eq!(bo.call("lookup_records", lookup).await["returned"], 0);
    assert_eq!(
        bo.fault("get_record", json!({ "table": "notes", "_id": "1" })).await,
        "RESOURCE_NOT_FOUND"
    );

    let expanded = json!({ "table": "remarks", "_id": "1", "select": ["body"], "expand": ["noteId"], "expand_fields": ["noteId.stars"] });
    assert_eq!(
        ann.call("get_record", expanded).await["record"],
        json!({ "_id": "1", "body": "Ripe", "noteId": { "id": "1", "display": "Figs", "fields": { "_id": "1", "stars": "3" } } })
    );
    let twice = json!({ "base": "creme_co", "table": "remarks", "select": ["body", "body"] });
    let reply = ann.0.try_tool("list_records", twice).await.is(200);
    assert_eq!(text(&reply["result"]["content"][0]["text"]).matches("Ripe").count(), 1);
    let prying = bo
        .call("get_record", json!({ "table": "remarks", "_id": "4", "expand": ["noteId"] }))
        .await;
    assert_eq!(prying["record"]["noteId"], json!({ "id": "1", "display": null }));
}

#[tokio::test]
async fn faults_have_their_codes_and_a_hidden_field_is_like_none() {
    let site = base().await;
    let ann = Holder::of(&site, "ann", "--access write").await;
    let wrong = json!({ "table": "notes", "limit": 0, "stray": 1, "filter": { "a": { "op": "like" }, "b": { "op": "eq" }, "c": 1 } });
    assert_eq!(
        ann.try_call("list_records", wrong).await.unwrap_err()["invalid_params"],
        json!(["limit", "stray", "filter.a.op", "filter.b.value", "filter.c"])
    );
    let asking = async |name: &str| {
        let mut faults = Vec::new();
        for (tool, part, value) in [
            ("list_records", "select", json!([name])),
            ("list_records", "sort", json!([name])),
            ("list_records", "expand", json!([name])),
            ("list_records", "filter", json!({ name: { "op": "is_null" } })),
            ("create_record", "values", json!({ name: "x" })),
        ] {
            faults.push(
                ann.try_call(tool, json!({ "table": "notes", part: value })).await.unwrap_err(),
            );
        }
        faults
    };
    let absent = asking("nothing").await;
    assert!(absent.iter().all(|fault| fault["code"] == "FIELD_UNKNOWN"));
    assert_eq!([asking("secret").await, asking("rating").await], [absent.clone(), absent]);

    for (tool, arguments, code) in [
        ("list_records", json!({ "table": "nothing" }), "RESOURCE_NOT_FOUND"),
        ("list_records", json!({ "base": "other", "table": "notes" }), "RESOURCE_NOT_FOUND"),
        ("list_records", json!({ "table": "notes", "cursor": "x" }), "CURSOR_INVALID"),
        ("list_records", json!({ "table": "notes", "sort": ["labels"] }), "SORT_UNAVAILABLE"),
        ("list_records", json!({ "table": "notes", "expand": ["title"] }), "FIELD_NOT_EXPANDABLE"),
        (
            "list_records",
            json!({ "table": "notes", "filter": { "stars": { "op": "contains", "value": "1" } } }),
            "FILTER_OPERATOR_INVALID",
        ),
        (
            "create_record",
            json!({ "table": "notes", "values": { "_id": "9" } }),
            "FIELD_NOT_WRITABLE",
        ),
        (
            "create_record",
            json!({ "table": "notes", "values": { "stars": "many" } }),
            "VALUE_INVALID",
        ),
        (
            "create_record",
            json!({ "table": "notes", "values": { "stars": 101 } }),
            "VALUE_OUT_OF_CONSTRAINT",
        ),
        (
            "create_record",
            json!({ "table": "notes", "values": { "code": "a1" } }),
            "DUPLICATE_VALUE",
        ),
        (
            "create_record",
            json!({ "table": "remarks", "values": { "noteId": "99" } }),
            "LINK_TARGET_NOT_FOUND",
        ),
        (
            "update_record",
            json!({ "table": "notes", "_id": "4", "values": { "stars": 1 } }),
            "RESOURCE_NOT_FOUND",
        ),
        ("delete_record", json!({ "table": "notes", "_id": "3" }), "PERMISSION_DENIED"),
    ] {
        assert_eq!(ann.fault(tool, arguments.clone()).await, code, "{arguments}");
    }
    let reader = Holder::of(&site, "ann", "--access read").await;
    assert_eq!(
        reader.fault("create_record", json!({ "table": "tags", "values": { "name": "x" } })).await,
        "TOKEN_READ_ONLY"
    );
}

#[tokio::test]
async fn a_record_is_written_once_deleted_and_restored() {
    let site = base().await;
    let (ann, bo) = (
        Holder::of(&site, "ann", "--access delete").await,
        Holder::of(&site, "bo", "--access delete").await,
    );
    let mut new = json!({ "table": "notes", "values": { "title": "Pears", "stars": "2.5", "labels": "x" }, "idempotency_key": "k" });
    let created = ann.call("create_record", new.clone()).await;
    assert_eq!(
        (&created["record"]["stars"], &created["record"]["labels"]),
        (&json!("2.5"), &json!(["x"]))
    );
    new.sort_all_objects();
    new["environment"] = "production".into();
    assert_eq!(ann.call("create_record", new.clone()).await, created);
    new["values"]["title"] = "Sloes".into();
    assert_eq!(ann.fault("create_record", new).await, "IDEMPOTENCY_CONFLICT");
    assert_eq!(ann.ids(json!({ "table": "notes" })).await, "5321");
    let moved = ann
        .call(
            "update_record",
            json!({ "table": "remarks", "_id": "2", "values": { "noteId": "3" } }),
        )
        .await;
    assert_eq!(moved["record"]["noteId"], json!({ "id": "3", "display": "Plums" }));

    for record in
        [json!({ "table": "notes", "_id": "5" }), json!({ "table": "remarks", "_id": "2" })]
    {
        assert_eq!(ann.fault("restore_record", record.clone()).await, "RESTORE_RECORD_PRESENT");
        let deleted = ann.call("delete_record", record.clone()).await;
        assert_eq!(deleted["restorable"], true);
        assert_eq!(bo.fault("restore_record", record.clone()).await, "RESOURCE_NOT_FOUND");
        assert_eq!(ann.call("restore_record", record).await["record"], deleted["record"]);
    }
    assert_eq!(
        ann.fault("delete_record", json!({ "table": "notes", "_id": "1" })).await,
        "TOKEN_CASCADE_FORBIDDEN"
    );
}

#[tokio::test]
async fn a_reply_stays_within_its_budget_and_its_cursor_loses_nothing() {
    let site = base().await;
    site.app.sql("INSERT INTO tags (name) SELECT E'\\u202Ea\\x07' || repeat('é', 600) FROM generate_series(1, 148)").await;
    let ann = Holder::of(&site, "ann", "--access read").await;
    let (mut query, mut ids) =
        (json!({ "table": "tags", "limit": 500, "include_count": true }), Vec::new());
    let first = ann.call("list_records", query.clone()).await;
    assert_eq!(
        [&first["count"], &first["truncated"], &first["notices"][0]["kind"]],
        [&json!(150), &json!(true), &json!("limit_clipped")]
    );
    assert_eq!(
        first["records"][0],
        json!({ "_id": "150", "name": format!("a{}", "é".repeat(499)), "_truncated_fields": ["name"] })
    );
    loop {
        let page = ann.call("list_records", query.clone()).await;
        assert!(page.to_string().chars().count() < 40_000);
        ids.extend(
            page["records"]
                .as_array()
                .unwrap()
                .iter()
                .map(|record| text(&record["_id"]).parse::<u32>().unwrap()),
        );
        query["cursor"] = page["next_cursor"].clone();
        if page["has_more"] == false {
            break;
        }
    }
    assert!(ids.into_iter().eq((1..=150).rev()));
    let whole = ann
        .call("get_record", json!({ "table": "tags", "_id": "150", "full_fields": ["name"] }))
        .await;
    assert_eq!(text(&whole["record"]["name"]).chars().count(), 601);
}

#[tokio::test]
async fn a_closed_base_does_not_exist_for_any_agent() {
    let site = base().await;
    let (ann, person) =
        (Holder::of(&site, "ann", "--access read").await, site.person("cy", &[]).await);
    site.app.files.write(
        "/rebase.json",
        json!({ "overlay": { "name": "Crème & Co", "exposeToAgents": false } }).to_string(),
    );
    assert_eq!(ann.call("list_bases", json!({})).await["bases"], json!([]));
    assert_eq!(
        ann.fault("describe_base", json!({ "base": "creme_co" })).await,
        "RESOURCE_NOT_FOUND"
    );
    assert_eq!(ann.fault("list_records", json!({ "table": "tags" })).await, "RESOURCE_NOT_FOUND");
    ann.0.get("/api/data/tags").await.is(404);
    assert_eq!(
        site.assistant(&person, "data:read").await.tool("list_collections", json!({})).await,
        json!({ "collections": [] })
    );
    assert_eq!(site.app.run("call list_collections").await.json(), json!({ "collections": [] }));
    assert_eq!(person.ids("/api/data/tags").await, json!([2, 1]));
}

#[tokio::test]
async fn the_schema_resource_has_each_table_and_no_hidden_field() {
    let site = base().await;
    let ann = Holder::of(&site, "ann", "--access read").await.0;
    let uri =
        ann.rpc("resources/list", json!({})).await.is(200)["result"]["resources"][0]["uri"].take();
    assert_eq!(uri, "basedb://schema/creme_co");
    let read = ann.rpc("resources/read", json!({ "uri": uri })).await.is(200);
    let whole = text(&read["result"]["contents"][0]["text"]);
    assert!(
        whole.contains("\"stars\"") && !whole.contains("secret") && !whole.contains("rating"),
        "{whole}"
    );
    let other = ann.rpc("resources/read", json!({ "uri": "basedb://schema/other" })).await.json();
    assert_eq!(other["error"]["data"]["code"], "RESOURCE_NOT_FOUND");
}

#[tokio::test]
async fn a_keyed_write_ends_and_is_replayed_though_its_client_has_left() {
    let site = base().await;
    site.app.sql("CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.5); RETURN NEW; END'; \
        CREATE TRIGGER slow BEFORE INSERT ON tags FOR EACH ROW EXECUTE FUNCTION slow()").await;
    let ann = Holder::of(&site, "ann", "--access write").await;
    let arguments =
        json!({ "table": "tags", "values": { "name": "once" }, "idempotency_key": "k" });
    let sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()";
    tokio::select! {
        reply = ann.call("create_record", arguments.clone()) => panic!("it was to be left first: {reply}"),
        () = async { while site.app.sql(sleeping).await.trim() == "0" {} } => {}
    }
    let reply = loop {
        match ann.try_call("create_record", arguments.clone()).await {
            Ok(reply) => break reply,
            Err(error) => assert_eq!(error["code"], "IDEMPOTENCY_IN_PROGRESS"),
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    };
    assert_eq!(site.app.sql("SELECT id FROM tags WHERE name = 'once'").await.trim(), reply["_id"]);
}

#[tokio::test]
async fn the_relay_names_a_resource_in_its_headers_and_passes_a_cancellation_on() {
    let site = base().await;
    let holder = Holder::of(&site, "ann", "--access read").await;
    let mut relay =
        command(site.app.files.root(), &["relay", "--url", &format!("{}/mcp", site.url)]);
    let mut relay = RawServer::start(relay.env("BASEDB_MCP_TOKEN", &holder.0.token));
    let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} });
    relay
        .request(0, "resources/read", json!({ "uri": "basedb://schema/Crème", "_meta": meta }))
        .await;
    assert_eq!(relay.reply().await["error"]["data"]["code"], "RESOURCE_NOT_FOUND");
    relay
        .request(1, "resources/read", json!({ "uri": "basedb://schema/creme_co", "_meta": meta }))
        .await;
    let reply = relay.reply().await;
    assert!(
        reply["result"]["contents"][0]["text"].as_str().is_some_and(|own| own.contains("remarks")),
        "{reply}"
    );

    site.app.sql("BEGIN; LOCK notes").await;
    relay.call(2, "list_records", json!({ "base": "creme_co", "table": "notes" })).await;
    eventually("the call waits", async || stalled_queries(&site.app.database).await == 1).await;
    relay.send(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 2 } })).await;
    eventually("its query stops", async || stalled_queries(&site.app.database).await == 0).await;
    relay.close_input();
    assert_eq!(relay.0.line().await, None);
}
