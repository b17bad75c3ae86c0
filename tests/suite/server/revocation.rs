//! What stops or narrows a connected assistant does so on its next request, on any instance.

use serde_json::json;

use super::site::{EVERYTHING, PASSWORD, Site, Visitor, listening, serving, text};

/// The first request after `change` is a write, by a token that the server has just seen.
async fn assert_stops(change: impl AsyncFnOnce(&Site, &Visitor, &str)) -> (Site, Visitor) {
    let site = Site::start(&[]).await;
    let (_other, url) = listening(&mut serving(&site.app, "serve", &[])).await;
    let (ann, bo, client) =
        (site.person("ann", &[]).await, site.person("bo", &[]).await, site.client().await);
    let (tokens, bystander) =
        (client.tokens(&ann, EVERYTHING).await, client.using(&client.tokens(&bo, "").await));
    let key = ann
        .send("POST /api/auth/keys", json!({ "name": "k", "scopes": ["data:read"] }))
        .await
        .is(201);
    let (here, there) =
        (client.using(&tokens), Visitor::at(&url).holding(text(&tokens["access_token"])));
    let personal_key = site.holder(text(&key["key"]["key"]));
    for holder in [&here, &there, &personal_key] {
        assert_eq!(holder.notes().await, json!([3, 2, 1]));
    }

    change(&site, &ann, &client.id).await;

    here.try_tool("create_document", json!({ "collection": "tags", "data": {} }))
        .await
        .fails(401, "invalid_token");
    there.try_tool("list_collections", json!({})).await.fails(401, "invalid_token");
    client.refresh(&tokens, &[]).await.fails(400, "invalid_grant");
    assert_eq!(
        (site.app.sql("SELECT count(*) FROM tags").await.as_str(), bystander.notes().await),
        ("2", json!([4]))
    );
    (site, personal_key)
}

#[tokio::test]
async fn deletion_stops_it_even_if_the_uid_is_given_out_again() {
    let (_site, key) = assert_stops(async |site, _, _| {
        site.service().send("DELETE /api/admin/users/ann", "").await.is(200);
        site.person("ann", &[]).await;
    })
    .await;
    assert!(key.is_shut_out_of_mcp().await);
}

#[tokio::test]
async fn deletion_by_plain_sql_stops_it() {
    let (_site, key) = assert_stops(async |site, _, _| {
        drop(site.app.sql("DELETE FROM rebase.users WHERE id = 'ann'").await);
    })
    .await;
    assert!(key.is_shut_out_of_mcp().await);
}

#[tokio::test]
async fn disabling_stops_it_and_enabling_does_not_bring_it_back() {
    let (site, key) = assert_stops(async |site, ann, _| {
        site.service().send("PUT /api/admin/users/ann", json!({ "disabled": true })).await.is(200);
        ann.get("/api/data/notes").await.fails(401, "ACCOUNT_DISABLED");
        site.sign_in("ann", PASSWORD).await.fails(403, "ACCOUNT_DISABLED");
    })
    .await;
    site.service().send("PUT /api/admin/users/ann", json!({ "disabled": false })).await.is(200);
    assert!(key.is_shut_out_of_mcp().await);
}

#[tokio::test]
async fn signing_out_everywhere_stops_it() {
    let (_site, key) = assert_stops(async |_, ann, _| {
        drop(ann.send("DELETE /api/auth/sessions", "").await.is(200));
    })
    .await;
    assert!(key.is_shut_out_of_mcp().await);
}

#[tokio::test]
async fn a_new_password_stops_it_and_gives_a_session_that_works() {
    let (_site, key) = assert_stops(async |site, ann, _| {
        let change = async |old| {
            ann.send(
                "POST /api/auth/change-password",
                json!({ "oldPassword": old, "newPassword": "Other-5-Words" }),
            )
            .await
        };
        change("wrong").await.fails(401, "INVALID_CREDENTIALS");
        site.signed_in(&change(PASSWORD).await.is(200)).get("/api/data/notes").await.is(200);
        ann.get("/api/data/notes").await.fails(401, "SESSION_REVOKED");
    })
    .await;
    assert!(key.is_shut_out_of_mcp().await);
}

#[tokio::test]
async fn disconnecting_stops_it_and_nothing_else() {
    let (_site, key) = assert_stops(async |_, ann, client| {
        let grants = ann.get("/api/oauth/grants").await.is(200)["grants"].take();
        assert_eq!(
            (grants.as_array().unwrap().len(), &grants[0]["scope"]),
            (1, &json!(EVERYTHING))
        );
        ann.send(&format!("DELETE /api/oauth/grants/{client}"), "").await.is(200);
        ann.send(&format!("DELETE /api/oauth/grants/{client}"), "").await.fails(404, "not_found");
    })
    .await;
    assert_eq!(key.notes().await, json!([3, 2, 1]));
}

#[tokio::test]
async fn a_demotion_narrows_rows_fields_and_writes() {
    let site = Site::start(&[]).await;
    site.person("root", &["admin"]).await;
    let assistant = site.assistant(&site.person("ann", &["admin"]).await, EVERYTHING).await;
    let give = async |roles: &[&str]| {
        site.service().send("PUT /api/admin/users/ann", json!({ "roles": roles })).await.is(200)
    };
    let describes_rating = async || {
        assistant.tool("describe_collection", json!({ "collection": "notes" })).await["row"]["properties"].get("rating").is_some()
    };
    assert_eq!(assistant.notes().await, json!([4, 3, 2, 1]));
    give(&["auditor"]).await;
    assistant
        .tool_error(
            "update_document",
            json!({ "collection": "notes", "id": "4", "data": { "stars": 0 } }),
        )
        .await;
    assert!(describes_rating().await);
    give(&[]).await;
    assert!(!describes_rating().await);
    assert_eq!(assistant.notes().await, json!([3, 2, 1]));
    give(&["auditor"]).await;
    assert_eq!(
        assistant
            .tool(
                "get_document",
                json!({ "collection": "notes", "id": "4", "fields": ["rating", "stars"] })
            )
            .await,
        json!({ "id": 4, "rating": 4, "stars": 50 })
    );
}
