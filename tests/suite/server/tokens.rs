//! What basedb's tokens reach: rights, surfaces and environments.

use serde_json::{Value, json};

use super::basedb::{Holder, base};
use super::site::{Visitor, text};
use crate::support::{Outcome, RawServer, assert_mentions, command};

async fn refusal(holder: &Visitor) -> Value {
    holder.try_tool("whoami", json!({})).await.is(401)["error"]["data"]["code"].take()
}

#[tokio::test]
async fn a_token_has_its_creators_present_rights_and_no_more() {
    let site = base().await;
    let (ann, notes) =
        (Holder::of(&site, "ann", "--access delete").await, json!({ "table": "notes" }));
    let (_, secret) = ann.0.token.rsplit_once('_').unwrap();
    assert_eq!((ann.0.token.len(), secret.len()), (56, 43));
    assert!(!site.app.sql("SELECT k::text FROM rebase.api_keys k").await.contains(secret));
    assert_eq!(ann.ids(notes.clone()).await, "321");
    site.service().send("PUT /api/admin/users/ann", json!({ "roles": ["auditor"] })).await.is(200);
    assert_eq!(ann.ids(notes).await, "4321");

    site.app.sql("UPDATE rebase.users SET roles = '{admin}' WHERE id = 'ann'").await;
    for (line, body) in [
        ("GET /api/admin/users", json!("")),
        ("POST /api/auth/keys", json!({})),
        (
            "POST /api/data/users",
            json!({ "id": "new", "email": "new@app.test", "password": "Another-1-Tea" }),
        ),
        ("PATCH /api/data/users/bo", json!({ "password": "Another-1-Tea" })),
        ("PATCH /api/data/users/bo", json!({ "roles": ["admin"] })),
    ] {
        assert!([401, 403].contains(&ann.0.send(line, body).await.status), "{line}");
    }
    // On REST it is still an agent's.
    assert!(ann.0.get("/api/data/notes/1").await.is(200).get("secret").is_none());
    ann.0.send("DELETE /api/data/notes/1", "").await.fails(409, "DELETE_CASCADES");

    let (for_rest, for_mcp) = (
        Holder::of(&site, "bo", "--access read --surfaces rest").await,
        Holder::of(&site, "bo", "--access read --surfaces mcp").await,
    );
    assert_eq!(
        (for_rest.0.ids("/api/data/notes").await, refusal(&for_rest.0).await),
        (json!([4]), json!("TOKEN_INVALID"))
    );
    assert_eq!(
        (
            for_mcp.ids(json!({ "table": "notes" })).await,
            for_mcp.0.get("/api/data/notes").await.status
        ),
        ("4".to_owned(), 401)
    );
    assert_eq!(refusal(&site.holder("bdb_made_up")).await, "TOKEN_INVALID");
    site.app.sql("UPDATE rebase.api_keys SET expires_at = now() WHERE owner_uid = 'bo'").await;
    assert_eq!(refusal(&for_mcp.0).await, "TOKEN_EXPIRED");
    site.app.sql("UPDATE rebase.users SET disabled_at = now() WHERE id = 'ann'").await;
    assert_eq!(refusal(&ann.0).await, "TOKEN_REVOKED");
    assert_mentions(
        site.app.run("tokens create --user ann@app.test --access read").await.failure(),
        &["No active account"],
    );
}

#[tokio::test]
async fn environments_are_branches_and_a_revoked_token_is_dead_in_each() {
    let site = base().await;
    let all = Holder::of(&site, "ann", "--access write").await;
    let name = format!("Recette{}", fastrand::u32(..));
    site.app.run(&format!("db branch create {name} --force")).await.success();
    let held =
        Holder::of(&site, "ann", &format!("--access read --environment {}", name.to_lowercase()))
            .await;
    let loosely = name.replace("Re", "RÉ");
    all.call(
        "create_record",
        json!({ "table": "notes", "environment": loosely, "values": { "title": "Trial" } }),
    )
    .await;

    let (notes, by_name) = (
        json!({ "table": "notes" }),
        json!({ "base": format!("creme_co_{name}"), "table": "notes" }),
    );
    let in_production = json!({ "table": "notes", "environment": "Production" });
    let by_header = Holder(all.0.with("x-basedb-environment", &name));
    assert_eq!(
        [all.ids(notes.clone()).await, by_header.ids(in_production.clone()).await],
        ["321"; 2]
    );
    assert_eq!(
        [
            all.ids(by_name.clone()).await,
            by_header.ids(notes.clone()).await,
            held.ids(notes.clone()).await
        ],
        ["5321"; 3]
    );
    assert_eq!(
        [held.0.ids("/api/data/notes").await, by_header.0.ids("/api/data/notes").await],
        [json!([5, 3, 2, 1]), json!([5, 3, 2, 1])]
    );
    assert_eq!(Holder::of(&site, "bo", "--access read").await.ids(by_name.clone()).await, "4");
    let misnamed =
        json!({ "base": "creme_co_nowhere", "table": "notes", "environment": "production" });
    assert_eq!(all.fault("list_records", misnamed).await, "RESOURCE_NOT_FOUND");
    site.app.edit(
        "slug: 'tags', securityRules: open, properties: { id,",
        "slug: 'tags', securityRules: open, properties: { id, hue: text,",
    );
    site.app.run("db push").await.success();
    held.call("whoami", json!({})).await;
    assert_eq!(held.fault("list_records", json!({ "table": "tags" })).await, "SCHEMA_DRIFT");
    assert!(!held.0.get("/api/docs").await.is(200).to_string().contains(r#""hue""#));
    assert_eq!(held.fault("list_records", in_production).await, "RESOURCE_NOT_FOUND");
    held.0.with("x-basedb-environment", "production").get("/api/data/notes").await.is(404);
    assert_eq!(
        all.fault("list_bases", json!({ "environment": "nowhere" })).await,
        "RESOURCE_NOT_FOUND"
    );
    assert_eq!(
        held.call("whoami", json!({})).await["scope"]["available"].as_array().unwrap().len(),
        1
    );
    site.service().with("x-basedb-environment", &name).get("/api/data/notes").await.is(400);

    let mut relay = command(site.app.files.root(), &["relay", "--environment", &loosely]);
    relay.env("BASEDB_MCP_URL", format!("{}/mcp", site.url));
    assert_mentions(Outcome::of(&mut relay).await.failure(), &["BASEDB_MCP_TOKEN"]);
    let mut relay = RawServer::start(relay.env("BASEDB_MCP_TOKEN", &all.0.token));
    relay.shake_hands("2025-06-18").await;
    relay.call(1, "whoami", json!({})).await;
    assert_mentions(&relay.text().await, &[&format!(r#""current":"{name}""#)]);

    let id = all.call("whoami", json!({})).await["actor"]["token"]["id"].take();
    assert_mentions(site.app.run("tokens list").await.success(), &[text(&id), &name]);
    site.app.run(&format!("tokens revoke {}", text(&id))).await.success();
    all.0.try_tool("list_records", by_name).await.is(401);
    relay.call(2, "whoami", json!({})).await;
    let refused = relay.reply().await;
    assert_eq!(
        (&refused["id"], &refused["error"]["data"]["code"]),
        (&json!(2), &json!("TOKEN_REVOKED"))
    );

    site.app.run(&format!("db branch delete {name} --force --yes")).await.success();
    assert_eq!(held.fault("list_records", notes).await, "RESOURCE_NOT_FOUND");
}
