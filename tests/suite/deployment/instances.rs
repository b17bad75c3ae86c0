//! Two processes on one database, between which a client can change at any step.

use serde_json::json;

use crate::server::site::{EVERYTHING, Site};
use crate::support::eventually;

#[tokio::test]
async fn oauth_can_change_instance_at_each_step_and_a_revocation_holds_on_both() {
    let site = Site::start(&[]).await;
    let (_twin, other) = site.twin(&[]).await;
    let (ann, bo) = (site.person("ann", &[]).await, site.person("bo", &[]).await);
    let here = site.client().await;
    let there = here.on(&other);

    let page = there.ask(&[("scope", EVERYTHING)]).await;
    let code = here.decide(&page, &[("session_token", &ann.token)]).await.redirected("code");
    let first = there.redeem(&code, &[]).await.is(200);
    let second = here.refresh(&first, &[]).await.is(200);
    for client in [&here, &there] {
        assert_eq!(client.using(&second).notes().await, json!([3, 2, 1]));
    }
    assert_eq!(bo.on(&other).ids("/api/data/notes").await, json!([4]));

    // A code that is used again ends the grant, wherever it was used first.
    here.redeem(&code, &[]).await.fails(400, "invalid_grant");
    assert!(there.using(&second).is_shut_out_of_mcp().await);

    let (key, id) = site.key(&["data:read"], &[]).await;
    key.on(&other).get("/api/data/tags").await.is(200);
    site.service().send(&format!("DELETE /api/admin/api-keys/{id}"), "").await.is(200);
    key.on(&other).get("/api/data/tags").await.is(401);
    site.service().send("DELETE /api/admin/users/bo", "").await.is(200);
    bo.on(&other).get("/api/data/notes").await.is(401);
}

#[tokio::test]
async fn a_rate_limit_and_an_idempotency_key_are_shared() {
    let settings = [("REBASE_RATE_LIMIT", "40")];
    let site = Site::start(&settings).await;
    let (_twin, other) = site.twin(&settings).await;
    let ann = site.person("ann", &[]).await;
    let both = [ann.on(&other), ann];
    let mut made = Vec::new();
    for visitor in &both {
        made.push(
            visitor
                .with("idempotency-key", "once")
                .send("POST /api/data/notes", "{}")
                .await
                .is(201),
        );
    }
    assert_eq!(made[0], made[1]);

    let reads = (0..60).map(|number| both[number % 2].get("/api/data/tags"));
    let replies = futures_util::future::join_all(reads).await;
    let count = |status| replies.iter().filter(|reply| reply.status == status).count();
    // An instance takes two at a time, and may be left with one that the other would have used.
    assert!(matches!((count(200), count(429)), (38, 22) | (37, 23)), "{} passed", count(200));
}

#[tokio::test]
async fn a_schema_change_reaches_both_with_no_restart() {
    let site = Site::start(&[]).await;
    let (_twin, other) = site.twin(&[("TOKIO_WORKER_THREADS", "4")]).await;
    let ann = site.person("ann", &[]).await;
    let both = [ann.on(&other), ann];
    for visitor in &both {
        assert_eq!(visitor.ids("/api/data/tags").await, json!([2, 1]));
    }
    site.app.edit(
        "securityRules: open, properties: { id,",
        "securityRules: own, properties: { id, owner,",
    );
    site.app.run("db push --allow-destructive").await.success();
    for visitor in &both {
        assert_eq!(visitor.ids("/api/data/tags").await, json!([]));
    }
    for visitor in &both {
        let writes =
            async || visitor.send("POST /api/data/tags", "{}").await.json()["owner"] == "ann";
        eventually("it follows the files", writes).await;
    }
}
