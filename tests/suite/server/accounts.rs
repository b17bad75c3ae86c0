//! Signing up, in and out, and passwords.

use serde_json::{Value, json};

use super::mocks::MailHost;
use super::site::{PASSWORD, Reply, Site, Visitor, listening, serving, text};
use crate::support::{App, Files, command};

const NEW_PASSWORD: &str = "Other-5-Words";

async fn register(visitor: &Visitor, email: &str, password: &str) -> Reply {
    visitor
        .send(
            "POST /api/auth/register",
            json!({ "email": email, "password": password, "roles": ["admin"] }),
        )
        .await
}

async fn refresh(site: &Site, session: &Value) -> Reply {
    site.stranger()
        .send(
            "POST /api/auth/refresh",
            json!({ "refreshToken": session["tokens"]["refreshToken"] }),
        )
        .await
}

#[tokio::test]
async fn people_register_and_get_only_the_default_role() {
    let site =
        Site::start(&[("ALLOW_REGISTRATION", "true"), ("AUTH_DEFAULT_ROLE", "member")]).await;
    let stranger = site.stranger();
    register(&stranger, "cy@app.test", "weak").await.fails(400, "WEAK_PASSWORD");
    register(&stranger, "cy", PASSWORD).await.fails(400, "INVALID_INPUT");
    stranger.send("POST /api/auth/register", "{").await.fails(400, "INVALID_JSON");
    let session = register(&stranger, " Cy@App.test", PASSWORD).await.is(201);
    assert_eq!(
        (&session["user"]["email"], &session["user"]["roles"]),
        (&json!("cy@app.test"), &json!(["member"]))
    );
    register(&stranger, "CY@app.test", PASSWORD).await.fails(409, "EMAIL_EXISTS");

    let cy = site.signed_in(&site.sign_in("CY", PASSWORD).await.is(200));
    assert_eq!(cy.ids("/api/data/notes").await, json!([]));
    assert_eq!(
        cy.send("PATCH /api/auth/me", json!({ "displayName": "Cy", "roles": ["admin"] }))
            .await
            .is(200)["user"]["displayName"],
        "Cy"
    );
    cy.send("PATCH /api/auth/me", json!({ "photoURL": "javascript:0" }))
        .await
        .fails(400, "INVALID_INPUT");
    assert_eq!(cy.get("/api/auth/me").await.is(200)["user"]["roles"], json!(["member"]));

    let wrong = site.sign_in("cy", NEW_PASSWORD).await.fails(401, "INVALID_CREDENTIALS");
    assert_eq!(
        site.sign_in("nobody", PASSWORD).await.fails(401, "INVALID_CREDENTIALS")["message"],
        wrong["message"]
    );
}

#[tokio::test]
async fn in_production_the_first_admin_comes_from_the_settings_alone() {
    let site = Site::start(&[]).await;
    register(&site.stranger(), "cy@app.test", PASSWORD).await.fails(403, "SETUP_REQUIRED");
    site.stranger()
        .send("POST /api/auth/anonymous", "")
        .await
        .fails(403, "ANONYMOUS_AUTH_DISABLED");
    for email in ["root@app.test", "late@app.test"] {
        listening(&mut serving(
            &site.app,
            "serve",
            &[("REBASE_ADMIN_EMAIL", email), ("REBASE_ADMIN_PASSWORD", PASSWORD)],
        ))
        .await;
    }
    assert_eq!(site.sign_in("root", PASSWORD).await.is(200)["user"]["roles"], json!(["admin"]));
    site.sign_in("late", PASSWORD).await.is(401);
    register(&site.stranger(), "cy@app.test", PASSWORD).await.fails(403, "REGISTRATION_DISABLED");
}

#[tokio::test]
async fn dev_serves_a_new_project_with_no_settings_and_makes_its_first_local_person_an_admin() {
    let files = Files::none();
    files.run("init . --yes").await.success();
    let (mut process, url) = listening(
        command(files.root(), &["dev", "--port", "0"]).stderr(std::process::Stdio::null()),
    )
    .await;
    let stranger = Visitor::at(&url);
    register(&stranger.with("x-forwarded-for", "203.0.113.9"), "far@app.test", PASSWORD)
        .await
        .fails(403, "SETUP_REQUIRED");
    register(&stranger.with("origin", "https://other.test"), "far@app.test", PASSWORD)
        .await
        .fails(403, "FORBIDDEN");
    assert_eq!(
        register(&stranger, "cy@app.test", PASSWORD).await.is(201)["user"]["roles"],
        json!(["admin"])
    );
    register(&stranger, "di@app.test", PASSWORD).await.fails(403, "REGISTRATION_DISABLED");

    let state: Value = serde_json::from_str(&files.read("/.rebase/state.json")).unwrap();
    let service = stranger.holding(text(&state["serviceKey"]));
    stranger
        .send("POST /api/auth/forgot-password", json!({ "email": "cy@app.test" }))
        .await
        .is(200);
    crate::support::eventually("the mail was kept", async || {
        service.get("/api/admin/dev/emails").await.is(200)["emails"][0]["to"] == "cy@app.test"
    })
    .await;
    process.signal(nix::sys::signal::Signal::SIGTERM);
    assert!(
        process.child.wait().await.unwrap().success()
            && !files.path("/.rebase/state.json").exists()
    );
}

#[tokio::test]
async fn a_project_with_no_collection_of_accounts_gets_a_table_for_them() {
    let app =
        App::of("define({ slug: 'notes', securityRules: own, properties: { id, owner: text } });")
            .await;
    app.sql("INSERT INTO notes (owner) VALUES ('7'), ('8')").await;
    let site = Site::of(app, &[]).await;
    let person = site.person("7", &[]).await;
    assert_eq!(site.assistant(&person, "").await.notes().await, json!([1]));
    site.service().get("/api/data/users").await.fails(404, "NOT_FOUND");
}

#[tokio::test]
async fn a_refresh_token_is_rotated_and_works_only_briefly_after_that() {
    for (policy, survival) in [("reject", 200), ("revoke-session", 401)] {
        let site = Site::start(&[("AUTH_REFRESH_TOKEN_REUSE", policy)]).await;
        site.person("ann", &[]).await;
        let first = site.sign_in("ann", PASSWORD).await.is(200);
        let second = refresh(&site, &first).await.is(200);
        refresh(&site, &first).await.is(200);
        site.app
            .sql("UPDATE rebase.refresh_tokens SET rotated_at = rotated_at - interval '11 seconds'")
            .await;
        refresh(&site, &first).await.fails(401, "TOKEN_ALREADY_USED");
        site.signed_in(&second).get("/api/data/notes").await.is(survival);
        refresh(&site, &json!({})).await.fails(401, "NO_SESSION");
    }
}

#[tokio::test]
async fn a_session_is_ended_by_its_owner_and_by_nobody_else() {
    let site = Site::start(&[]).await;
    let (ann, bo) = (site.person("ann", &[]).await, site.person("bo", &[]).await);
    let (phone, laptop) =
        (site.sign_in("ann", PASSWORD).await.is(200), site.sign_in("ann", PASSWORD).await.is(200));
    let sessions =
        site.signed_in(&laptop).get("/api/auth/sessions").await.is(200)["sessions"].take();
    assert_eq!(
        (sessions.as_array().unwrap().len(), &sessions[0]["isCurrentSession"]),
        (3, &json!(true))
    );

    let ending = format!("DELETE /api/auth/sessions/{}", text(&sessions[0]["id"]));
    bo.send(&ending, "").await.is(404);
    ann.send(&ending, "").await.is(200);
    site.stranger()
        .send("POST /api/auth/logout", json!({ "refreshToken": phone["tokens"]["refreshToken"] }))
        .await
        .is(200);
    for ended in [phone, laptop] {
        site.signed_in(&ended).get("/api/data/notes").await.fails(401, "SESSION_REVOKED");
        refresh(&site, &ended).await.fails(401, "INVALID_TOKEN");
    }
    assert_eq!(ann.ids("/api/data/notes").await, json!([3, 2, 1]));
}

#[tokio::test]
async fn a_guest_keeps_their_rows_on_registering_and_connects_nothing_before() {
    let site = Site::start(&[("ALLOW_ANONYMOUS", "true"), ("ALLOW_REGISTRATION", "true")]).await;
    let guest = site.signed_in(&site.stranger().send("POST /api/auth/anonymous", "").await.is(201));
    let id =
        guest.send("POST /api/data/notes", json!({ "title": "Mine" })).await.is(201)["id"].take();
    guest
        .send("POST /api/auth/keys", json!({ "name": "k", "scopes": ["data:read"] }))
        .await
        .fails(403, "PERSONAL_KEY_NEEDS_ACCOUNT");
    assert_eq!(site.client().await.code(&guest, "").await, "");

    let form = json!({ "email": "cy@app.test", "password": PASSWORD });
    let member = site.signed_in(&guest.send("POST /api/auth/anonymous/link", &form).await.is(200));
    assert_eq!(member.ids("/api/data/notes").await, json!([id]));
    member.send("POST /api/auth/anonymous/link", &form).await.fails(400, "NOT_ANONYMOUS");
}

#[tokio::test]
async fn a_mailed_link_sets_a_password_once() {
    let mut mail = MailHost::start().await;
    let site = Site::start(&mail.settings()).await;
    let (ann, stranger) = (site.person("ann", &[]).await, site.stranger());
    let forgot = async |email: &str| {
        stranger.send("POST /api/auth/forgot-password", json!({ "email": email })).await.is(200)
    };
    let reset = async |token: &str, password: &str| {
        stranger
            .send("POST /api/auth/reset-password", json!({ "token": token, "password": password }))
            .await
    };
    assert_eq!(forgot("nobody@app.test").await, forgot("Ann@app.test").await);
    let token = mail.token_for("ann@app.test").await;
    reset(&token, "weak").await.fails(400, "WEAK_PASSWORD");
    reset(&token, NEW_PASSWORD).await.is(200);
    reset(&token, PASSWORD).await.fails(400, "INVALID_TOKEN");
    ann.get("/api/auth/me").await.fails(401, "SESSION_REVOKED");
    site.sign_in("ann", NEW_PASSWORD).await.is(200);

    forgot("ann@app.test").await;
    let late = mail.token_for("ann@app.test").await;
    site.app.sql("UPDATE rebase.password_reset_tokens SET expires_at = now()").await;
    reset(&late, PASSWORD).await.fails(400, "INVALID_TOKEN");

    let invited = site
        .service()
        .send("POST /api/admin/users", json!({ "email": "di@app.test" }))
        .await
        .is(201);
    assert_eq!(
        (&invited["invitationSent"], invited.get("temporaryPassword")),
        (&json!(true), None)
    );
    stranger
        .form(
            "/reset-password",
            &[("token", &mail.token_for("di@app.test").await), ("password", PASSWORD)],
        )
        .await
        .is(200);
    site.sign_in("di", PASSWORD).await.is(200);
}

#[tokio::test]
async fn a_hash_that_another_program_made_in_rebases_format_signs_in() {
    // From Python's hashlib.scrypt, with the bytes 0 to 31 as the salt.
    const HASH: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f:\
        7c26f19e69305d01fea18adc6d985a60bdbc11c2bdecaf19b2f73553f5f2f3909b32c0df6eda9e19e24b6e0f2ea1cc23f61a4c36ba091e5d86ad099f74e0bc5a";
    let site = Site::start(&[]).await;
    site.app.sql(&format!("INSERT INTO rebase.users (id, email, password_hash) VALUES ('ann', 'Ann@app.test', '{HASH}'), ('bo', 'bo@app.test', ':')")).await;
    assert_eq!(site.sign_in("ann", PASSWORD).await.is(200)["user"]["uid"], "ann");
    site.sign_in("ann", NEW_PASSWORD).await.is(401);
    site.sign_in("bo", "").await.is(401);
    site.stranger()
        .send("POST /api/auth/forgot-password", json!({ "email": "bo@app.test" }))
        .await
        .fails(503, "EMAIL_NOT_CONFIGURED");
}
