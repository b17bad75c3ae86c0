//! API keys, over HTTP and on the stdio server.

use serde_json::{Value, json};

use super::site::{SERVICE_KEY, Site, Visitor, listening, serving, text};
use crate::support::{Outcome, RawServer, assert_mentions, command};

#[tokio::test]
async fn a_key_holds_its_scopes_and_sees_what_policies_give_it() {
    let site = Site::start(&[]).await;
    assert_eq!(site.key(&["data:read"], &[]).await.0.ids("/api/data/notes").await, json!([]));
    let (key, id) = site.key(&["data:read:notes", "data:write:tags"], &["auditor"]).await;
    assert_eq!(
        (key.ids("/api/data/notes").await, key.notes().await),
        (json!([4, 3, 2, 1]), json!([4, 3, 2, 1]))
    );
    assert_eq!(
        key.get("/api/data/tags").await.fails(403, "SCOPE_MISSING")["details"]["requiredScope"],
        "data:read:tags"
    );
    for way_around in
        ["notes?include=tags", "notes?tags.name=fruit", "notes/1/tags", "notes?orderBy=count(tags)"]
    {
        let reply = key.get(&format!("/api/data/{way_around}")).await;
        assert!((400..500).contains(&reply.status) && !reply.body.contains("jam"), "{reply:?}");
    }
    key.send("PATCH /api/data/tags/2", json!({ "id": 2 })).await.is(204);
    key.send("PATCH /api/data/notes/1", json!({ "stars": 1 })).await.fails(403, "SCOPE_MISSING");
    key.send("DELETE /api/data/tags/2", "").await.fails(403, "SCOPE_MISSING");

    let path = format!("/api/admin/api-keys/{id}");
    let masked = site.service().send(&format!("PUT {path}"), json!({ "roles": [] })).await;
    assert!(masked.is(200)["key"]["last_used_at"].is_string() && !masked.body.contains(&key.token));
    assert_eq!(key.notes().await, json!([]));
    site.service().send(&format!("DELETE {path}"), "").await.is(200);
    site.service().send(&format!("DELETE {path}"), "").await.is(404);
    key.get("/api/data/notes").await.fails(401, "UNAUTHORIZED");
    assert!(
        key.is_shut_out_of_mcp().await
            && !site.app.sql("TABLE rebase.api_keys").await.contains(&key.token)
    );
}

#[tokio::test]
async fn a_key_that_makes_no_sense_is_refused() {
    let site = Site::start(&[]).await;
    for (fields, code) in [
        (json!({ "name": "k", "scopes": [] }), "INVALID_SCOPES"),
        (json!({ "name": "k", "scopes": ["data:peek"] }), "INVALID_SCOPES"),
        (json!({ "name": "k", "scopes": ["users:read:ann"] }), "INVALID_SCOPES"),
        (json!({ "name": "k", "scopes": ["data:read:nots"] }), "UNKNOWN_SCOPE_TARGET"),
        (json!({ "name": "k", "scopes": ["keys:read"] }), "KEY_MANAGEMENT_SCOPE"),
        (
            json!({ "name": "k", "scopes": ["data:read"], "expires_at": "2001-01-01T00:00:00Z" }),
            "INVALID_INPUT",
        ),
        (
            json!({ "name": "k", "scopes": ["data:read"], "expiresAt": "2101-01-01T00:00:00Z" }),
            "INVALID_INPUT",
        ),
    ] {
        site.service().send("POST /api/admin/api-keys", fields).await.fails(400, code);
    }
}

#[tokio::test]
async fn a_personal_key_is_its_owner_and_never_more() {
    let site = Site::start(&[]).await;
    let (ann, bo) = (site.person("ann", &["support"]).await, site.person("bo", &[]).await);
    let fields = json!({ "name": "k", "scopes": ["data:read", "users:read"] });
    bo.send("POST /api/auth/keys", &fields).await.fails(403, "SCOPE_EXCEEDS_CREATOR");
    let made = ann.send("POST /api/auth/keys", &fields).await.is(201)["key"].take();
    let key = site.holder(text(&made["key"]));
    assert_eq!(key.notes().await, json!([3, 2, 1]));
    key.get("/api/admin/users").await.is(200);
    site.service().send("PUT /api/admin/users/ann", json!({ "roles": [] })).await.is(200);
    key.get("/api/admin/users").await.fails(403, "SCOPE_MISSING");

    let revoking = format!("DELETE /api/auth/keys/{}", text(&made["id"]));
    assert_eq!(bo.get("/api/auth/keys").await.is(200)["keys"], json!([]));
    bo.send(&revoking, "").await.is(404);
    ann.send(&revoking, "").await.is(200);
    assert!(key.is_shut_out_of_mcp().await);
}

#[tokio::test]
async fn a_key_expires_and_has_one_rate_limit_over_all_instances_and_interfaces() {
    let site = Site::start(&[]).await;
    let (_other, url) = listening(&mut serving(&site.app, "serve", &[])).await;
    let made = site
        .app
        .run("api-keys create -n few --scopes data:read --rate-limit 4 --expires-in 1 --json")
        .await
        .json();
    let (here, there) = (
        site.holder(text(&made["key"]["key"])),
        Visitor::at(&url).holding(text(&made["key"]["key"])),
    );
    for key in [&here, &there] {
        key.notes().await;
        key.get("/api/data/tags").await.is(200);
    }
    let refusal = here.get("/api/data/tags").await;
    refusal.fails(429, "RATE_LIMITED");
    assert!(refusal.header("retry-after").parse::<u32>().unwrap() > 1);
    there.rpc("ping", json!({})).await.fails(429, "rate_limited");

    let (key, _) = site.key(&["data:read"], &[]).await;
    key.notes().await;
    site.app.sql("UPDATE rebase.api_keys SET expires_at = now()").await;
    assert!(key.is_shut_out_of_mcp().await);
}

#[tokio::test]
async fn a_key_narrows_the_stdio_server_until_it_is_revoked() {
    let app = Site::app().await;
    let made = app
        .run("api-keys create -n agent --scopes data:read:notes --roles auditor --json")
        .await
        .json()["key"]
        .take();
    let with_token = |token: &str, words: &[&str]| {
        let mut command = command(app.files.root(), words);
        command.envs([
            ("DATABASE_URL", app.database.url()),
            ("REBASE_SERVICE_KEY", SERVICE_KEY),
            ("REBASE_API_TOKEN", token),
        ]);
        command
    };
    let mut server = RawServer::start(&mut with_token(text(&made["key"]), &["mcp"]));
    server.shake_hands("2025-11-25").await;
    server.request(1, "tools/list", json!({})).await;
    let tools: Value = server.reply().await["result"]["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| tool["name"].clone())
        .collect();
    assert_eq!(
        tools,
        json!([
            "list_collections",
            "describe_collection",
            "list_documents",
            "count_documents",
            "get_document",
            "list_changes",
            "explain_access",
            "rebase_project_list",
            "rebase_project_current",
            "rebase_project_status"
        ])
    );
    let mut call = async |tool: &str, arguments: Value| {
        server.call(2, tool, arguments).await;
        server.text().await
    };
    assert_mentions(
        &call("count_documents", json!({ "collection": "notes" })).await,
        &[r#"{"count":4}"#],
    );
    for (tool, arguments) in [
        ("count_documents", json!({ "collection": "tags" })),
        ("delete_document", json!({ "collection": "notes", "id": 1 })),
        ("list_users", json!({})),
        ("rebase_db_push", json!({})),
        ("rebase_db_branch_list", json!({})),
    ] {
        assert_mentions(&call(tool, arguments).await, &["SCOPE_MISSING"]);
    }
    assert_mentions(
        app.run("api-keys list").await.success(),
        &["agent", text(&made["key_prefix"])],
    );
    app.run(&format!("api-keys revoke {}", text(&made["id"]))).await.success();
    assert_mentions(
        &call("count_documents", json!({ "collection": "notes" })).await,
        &["UNAUTHORIZED"],
    );

    let counting = ["call", "count_documents", r#"{"collection": "notes"}"#];
    assert_eq!(Outcome::of(&mut with_token(SERVICE_KEY, &counting)).await.json()["count"], 4);
    for wrong in ["rk_live_0", "something else"] {
        Outcome::of(&mut with_token(wrong, &counting)).await.failure();
    }
    assert_mentions(
        Outcome::of(&mut with_token("rk_live_0", &["mcp", "--as", "ann"])).await.failure(),
        &["--as"],
    );
}
