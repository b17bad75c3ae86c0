//! Managing accounts: by their routes, their collection and their tools.

use serde_json::json;

use super::site::{EVERYTHING, PASSWORD, Site, text};
use crate::support::{Agent, App, assert_mentions};

#[tokio::test]
async fn accounts_are_listed_changed_and_deleted() {
    let site = Site::start(&[]).await;
    let (root, _) = (site.person("root", &["admin"]).await, site.person("ann", &["auditor"]).await);
    let uids = async |query: &str| {
        let page = root.get(&format!("/api/admin/users?{query}")).await.is(200);
        page["users"]
            .as_array()
            .unwrap()
            .iter()
            .map(|user| text(&user["uid"]))
            .collect::<Vec<_>>()
            .join(" ")
    };
    for (query, expected) in [
        ("", "ann root"),
        ("orderBy=email&orderDir=desc&limit=1", "root"),
        ("search=AN", "ann"),
        ("search=%25", ""),
        ("role=admin", "root"),
        ("ids=ann,x", "ann"),
    ] {
        assert_eq!(uids(query).await, expected, "{query}");
    }
    assert!(!root.get("/api/admin/users/ann").await.body.to_lowercase().contains("hash"));
    assert_eq!(
        root.get("/api/admin/roles").await.is(200)["roles"][1]["scopes"],
        json!(["users:read", "users:write"])
    );

    for (account, status, code) in [
        (json!({ "email": "ANN@app.test" }), 409, "EMAIL_EXISTS"),
        (json!({ "email": "x@app.test", "uid": "ann" }), 409, "UID_EXISTS"),
        (json!({ "email": "x@app.test", "uid": "service" }), 400, "INVALID_INPUT"),
        (json!({ "email": "x@app.test", "roles": ["a,admin"] }), 400, "INVALID_ROLE"),
    ] {
        root.send("POST /api/admin/users", account).await.fails(status, code);
    }
    let changed = root
        .send("PUT /api/admin/users/ann", json!({ "email": "an@app.test", "roles": [] }))
        .await
        .is(200);
    assert_eq!(changed["user"]["roles"], json!([]));
    let reset = root.send("POST /api/admin/users/ann/reset-password", "").await.is(200);
    site.sign_in("an", PASSWORD).await.is(401);
    site.sign_in("an", text(&reset["temporaryPassword"])).await.is(200);
    root.send("DELETE /api/admin/users/ann", "").await.is(200);
    root.get("/api/admin/users/ann").await.fails(404, "NOT_FOUND");
}

#[tokio::test]
async fn nobody_manages_or_makes_an_account_that_holds_more_than_they_do() {
    let site = Site::start(&[]).await;
    let (support, _, _) = (
        site.person("sam", &["support"]).await,
        site.person("root", &["admin"]).await,
        site.person("ann", &[]).await,
    );
    let everything =
        site.app.run("api-keys create -n all --full-access --roles admin --json").await.json();
    for caller in [&support, &site.holder(text(&everything["key"]["key"]))] {
        for line in [
            "PUT /api/admin/users/root",
            "DELETE /api/admin/users/root",
            "POST /api/admin/users/root/reset-password",
            "DELETE /api/admin/users/root/mfa",
        ] {
            caller.send(line, "{}").await.fails(403, "ACCOUNT_OUTRANKS_CALLER");
        }
        let refusal = caller
            .send("PUT /api/admin/users/ann", json!({ "roles": ["admin"] }))
            .await
            .fails(403, "ROLE_EXCEEDS_CALLER");
        assert_mentions(&refusal["details"]["beyond"].to_string(), &["keys:write"]);
        caller
            .send("POST /api/admin/users", json!({ "email": "x@app.test", "roles": ["admin"] }))
            .await
            .fails(403, "ROLE_EXCEEDS_CALLER");
        caller.send("PUT /api/admin/users/ann", json!({ "displayName": "Ann" })).await.is(200);
    }
}

#[tokio::test]
async fn the_last_admin_stays_also_when_two_demote_each_other_at_once() {
    let site = Site::start(&[]).await;
    let (one, service) = (site.person("one", &["admin"]).await, site.service());
    one.send("DELETE /api/admin/users/one", "").await.fails(400, "SELF_DELETE");
    one.send("PUT /api/admin/users/one", json!({ "disabled": true }))
        .await
        .fails(400, "SELF_DISABLE");
    for (line, body) in [
        ("PUT /api/admin/users/one", json!({ "roles": [] })),
        ("PUT /api/admin/users/one", json!({ "disabled": true })),
        ("DELETE /api/admin/users/one", json!({})),
        ("PATCH /api/data/users/one", json!({ "roles": null })),
        ("DELETE /api/data/users/one", json!({})),
    ] {
        service.send(line, body).await.fails(403, "LAST_ADMIN");
    }
    site.person("two", &["admin"]).await;
    let demotion = json!({ "roles": [] });
    tokio::join!(
        service.send("PUT /api/admin/users/one", &demotion),
        service.send("PATCH /api/data/users/two", &demotion)
    );
    assert_eq!(service.get("/api/admin/users?role=admin").await.is(200)["total"], 1);
}

#[tokio::test]
async fn a_write_to_the_collection_of_accounts_is_administration() {
    let site = Site::start(&[]).await;
    let (root, ann) = (site.person("root", &["admin"]).await, site.person("ann", &[]).await);
    assert_eq!(ann.ids("/api/data/users").await, json!(["ann"]));
    ann.send("PATCH /api/data/users/ann", json!({ "roles": ["admin"] }))
        .await
        .fails(403, "WRITE_DENIED");
    ann.send("PATCH /api/data/users/root", json!({ "displayName": "x" }))
        .await
        .fails(404, "NOT_FOUND");

    let made = root
        .send("POST /api/data/users", json!({ "id": "di", "email": "DI@app.test" }))
        .await
        .is(201);
    site.sign_in("di", text(&made["temporaryPassword"])).await.is(200);
    root.send("PATCH /api/data/users/ann", json!({ "password": "Other-5-Words" })).await.is(200);
    ann.get("/api/auth/me").await.fails(401, "SESSION_REVOKED");
    site.sign_in("ann", "Other-5-Words").await.is(200);
    root.send("PATCH /api/data/users/ann", json!({ "roles": { "$push": "admin" } }))
        .await
        .fails(400, "INVALID_INPUT");
    root.send(
        "POST /api/data/users/bulk",
        json!({ "rows": [{ "id": "x", "email": "x@app.test" }] }),
    )
    .await
    .fails(400, "BAD_REQUEST");
    root.send("POST /api/data/users?on_conflict=id", json!({ "id": "root", "roles": [] }))
        .await
        .fails(400, "BAD_REQUEST");

    // An admin's assistant must not be able to make itself an account that outlives its token.
    let account = json!({ "collection": "users", "id": "x", "data": { "email": "x@app.test", "roles": ["admin"] } });
    assert_mentions(
        &site.assistant(&root, EVERYTHING).await.tool_error("create_document", account).await,
        &["cannot create an account"],
    );
    let (narrow, wide) =
        (site.assistant(&root, "data:write:users").await, site.assistant(&root, EVERYTHING).await);
    narrow
        .tool_error(
            "create_document",
            json!({ "collection": "users", "id": "x", "data": { "email": "x@app.test" } }),
        )
        .await;
    for data in [json!({ "password": PASSWORD }), json!({ "email": "x@app.test" })] {
        assert_mentions(
            &wide
                .tool_error(
                    "update_document",
                    json!({ "collection": "users", "id": "ann", "data": data }),
                )
                .await,
            &["hand it the account"],
        );
    }
    assert_eq!(root.ids("/api/data/users").await, json!(["root", "di", "ann"]));
}

#[tokio::test]
async fn the_stdio_tools_manage_the_same_accounts() {
    let site = Site::start(&[]).await;
    let agent = site.app.service().await;
    let made =
        agent.call("create_user", json!({ "email": "di@app.test", "roles": ["auditor"] })).await;
    let (uid, di) = (
        &made["user"]["uid"],
        site.signed_in(&site.sign_in("di", text(&made["temporaryPassword"])).await.is(200)),
    );
    assert_eq!(di.ids("/api/data/notes").await, json!([4, 3, 2, 1]));
    agent.call("update_user", json!({ "uid": uid, "roles": [] })).await;
    assert_eq!(di.ids("/api/data/notes").await, json!([]));
    agent
        .call(
            "rebase_auth_reset_password",
            json!({ "email": " DI@app.test", "password": PASSWORD }),
        )
        .await;
    site.sign_in("di", PASSWORD).await.is(200);
    agent
        .refused("rebase_auth_reset_password", json!({ "email": "i@app.test" }), "NOT_FOUND")
        .await;
    assert_eq!(agent.call("list_roles", json!({})).await["roles"][0]["id"], "admin");
    assert_eq!(agent.call("list_users", json!({})).await["total"], 1);
    Agent::user(&site.app.database, "ann")
        .await
        .refused("list_users", json!({}), "UNKNOWN_TOOL")
        .await;
    agent.call("delete_user", json!({ "uid": uid })).await;
    assert_eq!(agent.call("list_users", json!({})).await["total"], 0);
}

#[tokio::test]
async fn neither_a_profile_nor_a_relation_gets_around_the_rules_of_the_collection() {
    let site = Site::of(App::of(
        "const users = define({ slug: 'users', auth: true, securityRules: [], properties: { id: { ...text, isId: true },
           displayName: { ...text, access: { write: ['admin'] } }, photoURL: { ...text, validation: { max: 20 } },
           metadata: { type: 'map', access: { read: ['admin'] } }, team: link('belongsTo', () => teams) } });
         const teams = define({ slug: 'teams', securityRules: open, properties: { id, members: link('hasMany', () => users) } });",
    ).await, &[]).await;
    let (ann, root) = (site.person("ann", &[]).await, site.person("root", &["admin"]).await);
    site.app.sql(r#"UPDATE users SET metadata = '{"risk": 9}'"#).await;
    for (person, metadata) in [(&ann, json!({})), (&root, json!({ "risk": 9 }))] {
        assert_eq!(person.get("/api/auth/me").await.is(200)["user"]["metadata"], metadata);
    }
    ann.send("PATCH /api/auth/me", json!({ "displayName": "Root" }))
        .await
        .fails(400, "FIELD_NOT_WRITABLE");
    ann.send("PATCH /api/auth/me", json!({ "photoURL": "https://app.test/a-long-name.png" }))
        .await
        .fails(400, "INVALID_INPUT");
    root.send("POST /api/data/teams", json!({ "members": ["ann"] }))
        .await
        .fails(400, "RELATION_NOT_WRITABLE");
}
