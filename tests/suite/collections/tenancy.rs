//! Rows that belong to a tenant, found from a claim or from memberships.

use serde_json::json;

use crate::support::{App, assert_mentions};

#[tokio::test]
async fn a_claim_keeps_a_caller_within_one_tenant_whatever_its_type() {
    let (first, second) =
        ("00000000-0000-4000-8000-00000000000a", "00000000-0000-4000-8000-00000000000b");
    for (property, mine, theirs) in [
        ("text", json!("a"), json!("b")),
        ("{ ...text, enum: ['a', 'b'] }", json!("a"), json!("b")),
        ("{ ...text, columnType: 'uuid' }", json!(first), json!(second)),
        ("{ type: 'number', validation: { integer: true } }", json!(1), json!(2)),
        ("{ type: 'number' }", json!(1), json!(2)),
    ] {
        let app = App::of(&format!(
            "define({{ slug: 'docs', securityRules: open, tenant: {{ field: 'org', from: {{ claim: 'org_id' }} }}, properties: {{ id, org: {property} }} }});"
        ))
        .await;
        let (ann, bo) = (
            app.claiming("ann", json!({ "org_id": mine })).await,
            app.claiming("bo", json!({ "org_id": theirs })).await,
        );
        for data in [json!({}), json!({ "org": "" }), json!({ "org": mine })] {
            assert_eq!(ann.create("docs", data).await.unwrap()["org"], mine);
        }
        assert_eq!(
            ann.create("docs", json!({ "org": theirs })).await.unwrap_err().code,
            "TENANT_MISMATCH"
        );
        assert_eq!(
            ann.update("docs", 1, json!({ "org": theirs })).await.unwrap_err().code,
            "TENANT_IMMUTABLE"
        );
        ann.update("docs", 1, json!({ "org": mine })).await.unwrap();
        assert_eq!(bo.ids("docs", json!({})).await, json!([]));
        assert_eq!(bo.delete("docs", 1).await.unwrap_err().code, "NOT_FOUND");

        let stranger = app.user("cy").await;
        assert_eq!(stranger.create("docs", json!({})).await.unwrap_err().code, "TENANT_REQUIRED");
        assert_eq!(
            app.claiming("cy", json!({ "org_id": "no such'" })).await.ids("docs", json!({})).await,
            json!([])
        );
        assert_eq!(
            app.service().await.update("docs", 1, json!({ "org": theirs })).await.unwrap()["org"],
            theirs
        );
        assert_eq!(bo.ids("docs", json!({})).await, json!([1]));
        // The policy holds by itself, for programs that are not ours.
        let bare = format!(
            "BEGIN; SET LOCAL ROLE rebase_user; SET LOCAL app.uid = 'bo'; SET LOCAL app.jwt = '{}'; SELECT id FROM docs; COMMIT",
            json!({ "org_id": theirs })
        );
        assert_eq!(app.sql(&bare).await, "1");
    }
}

#[tokio::test]
async fn memberships_give_a_caller_their_tenants() {
    let app = App::of(
        "const orgs = define({ slug: 'orgs', securityRules: open, properties: { id } });
         define({ slug: 'members', softDelete: true, securityRules: [{ operation: 'select', ownerField: 'user' }],
           properties: { id, user: text, org: link('belongsTo', () => orgs), deletedAt: { type: 'date' } } });
         define({ slug: 'docs', securityRules: open, properties: { id, org: link('belongsTo', () => orgs) },
           tenant: { field: 'org', bypassRoles: ['auditor'], from: { membership: { collection: 'members', userField: 'user', tenantField: 'org' } } } });",
    )
    .await;
    app.sql("INSERT INTO orgs VALUES (1), (2), (3); INSERT INTO members (id, \"user\", org_id) VALUES (1, 'ann', 1), (2, 'ann', 1), (3, 'bo', 2), (4, 'bo', 3)").await;
    let (ann, bo) = (app.user("ann").await, app.user("bo").await);
    assert_eq!(ann.create("docs", json!({})).await.unwrap()["orgId"], 1);
    assert_eq!(bo.create("docs", json!({})).await.unwrap_err().code, "TENANT_REQUIRED");
    assert_eq!(bo.create("docs", json!({ "org": 1 })).await.unwrap_err().code, "TENANT_MISMATCH");
    let theirs = bo.create("docs", json!({ "org": 3 })).await.unwrap();
    assert_eq!(
        bo.update("docs", theirs["id"].clone(), json!({ "org": 2 })).await.unwrap_err().code,
        "TENANT_IMMUTABLE"
    );
    assert_eq!(ann.ids("docs", json!({})).await, json!([1]));
    assert_eq!(
        app.holder("cy", "auditor").await.ids("docs", json!({})).await.as_array().unwrap().len(),
        2
    );
    assert_eq!(app.service().await.ids("docs", json!({})).await, json!([]));

    app.service().await.delete("members", 4).await.unwrap();
    assert_eq!(bo.ids("docs", json!({})).await, json!([]));

    app.sql("INSERT INTO orgs SELECT generate_series(4, 2000); INSERT INTO docs (org_id) SELECT n % 2000 + 1 FROM generate_series(1, 20000) n; ANALYZE").await;
    let plan = app.run("sql docs {\"count\":\"none\",\"limit\":1000} --explain --as ann").await;
    assert_mentions(plan.success(), &["docs_org_id_ix_"]);
}

#[tokio::test]
async fn a_row_cannot_point_into_another_tenant() {
    let app = App::of(
        "const tenant = { field: 'org', from: { claim: 'org' } }, org = { ...text, defaultValue: 'eu' };
         const projects = define({ slug: 'projects', securityRules: open, tenant, properties: { id, org } });
         define({ slug: 'tasks', securityRules: open, tenant, properties: { id, org, project: link('belongsTo', () => projects) } });",
    )
    .await;
    let (ann, bo) = (
        app.claiming("ann", json!({ "org": "eu" })).await,
        app.claiming("bo", json!({ "org": "us" })).await,
    );
    ann.create("projects", json!({})).await.unwrap();
    assert_eq!(bo.create("projects", json!({})).await.unwrap()["org"], "us");
    let task = bo.create("tasks", json!({ "project": 2 })).await.unwrap();

    // Another tenant's row and a missing one get the same answer.
    for project in [1, 77] {
        let data = json!({ "project": project });
        assert_eq!(bo.create("tasks", data.clone()).await.unwrap_err().code, "TENANT_MISMATCH");
        assert_eq!(
            bo.update("tasks", task["id"].clone(), data).await.unwrap_err().code,
            "TENANT_MISMATCH"
        );
    }
    app.sql("UPDATE tasks SET project_id = 1").await;
    bo.update("tasks", task["id"].clone(), json!({ "project": 1 })).await.unwrap();
    bo.update("tasks", task["id"].clone(), json!({ "project": null })).await.unwrap();
}
