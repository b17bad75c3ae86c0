//! `securityRules` and the built-in policies, as Postgres applies them.

use serde_json::{Value, json};

use crate::support::{App, assert_mentions};

#[tokio::test]
async fn without_the_default_policies_only_the_patient_gets_in() {
    let source = r#"import { defineCollection } from "@rebasepro/cms-types";
        export const medicalRecordsCollection = defineCollection({
            slug: "medical_records", name: "Medical records", table: "medical_records",
            properties: { patient_id: { name: "Patient", type: "string" }, notes: { name: "Notes", type: "string" } },
            disableDefaultPolicies: true,
            securityRules: [{ operations: ["select", "update"], ownerField: "patient_id" }],
        });"#;
    let app = App::new(&[("medical_records.ts", source)]).await;
    app.sql("INSERT INTO medical_records VALUES ('1', 'ann', 'Pollen'), ('2', 'bo', 'Nuts')").await;
    let (service, ann, edit) =
        (app.service().await, app.user("ann").await, json!({ "notes": "None" }));

    assert_eq!(service.ids("medical_records", json!({})).await, json!([]));
    assert_eq!(
        service
            .create("medical_records", json!({ "patient_id": "service" }))
            .await
            .unwrap_err()
            .code,
        "WRITE_DENIED"
    );
    assert_eq!(
        service.update("medical_records", "1", edit.clone()).await.unwrap_err().code,
        "NOT_FOUND"
    );
    assert_eq!(service.delete("medical_records", "1").await.unwrap_err().code, "NOT_FOUND");

    assert_eq!(ann.ids("medical_records", json!({})).await, json!(["1"]));
    assert_eq!(
        ann.update("medical_records", "1", edit.clone()).await.unwrap(),
        json!({ "id": "1", "patient_id": "ann", "notes": "None" })
    );
    assert_eq!(ann.update("medical_records", "2", edit).await.unwrap_err().code, "NOT_FOUND");
    assert_eq!(
        ann.update("medical_records", "1", json!({ "patient_id": "bo" })).await.unwrap_err().code,
        "WRITE_DENIED"
    );
    assert_eq!(ann.delete("medical_records", "1").await.unwrap_err().code, "WRITE_DENIED");
}

#[tokio::test]
async fn each_form_of_rule_shows_each_caller_the_right_rows() {
    // What ann sees, then bo, who is an editor with the claim level 2, and then nobody.
    let cases = [
        ("", "  "),
        ("{ access: 'public' }", "123 123 123"),
        ("{ access: 'authenticated' }", "123 123 "),
        ("{ condition: p.registered() }", "123 123 "),
        ("{ ownerField: 'owner' }", "1 2 "),
        ("{ roles: ['editor', 'other'] }", " 123 "),
        ("{ roles: ['editor'], ownerField: 'owner' }", " 2 "),
        ("{ operation: 'select' }", "  "),
        ("{ operation: 'update', access: 'public' }", "  "),
        ("{ access: 'public', ownerField: 'owner' }", "1 2 "),
        ("{ using: \"{owner} = auth.uid() OR {level} > 2 -- or high\" }", "13 23 3"),
        ("{ access: 'public' }, { mode: 'restrictive', ownerField: 'owner' }", "1 2 "),
        (
            "{ access: 'public' }, { mode: 'restrictive', roles: ['editor'], ownerField: 'owner' }",
            "123 2 123",
        ),
        ("{ access: 'public' }, { mode: 'restrictive', roles: ['editor'] }", "123  123"),
        ("{ access: 'public', pgRoles: ['rebase_user'] }", "123 123 123"),
        (
            "{ condition: p.or(p.false(), p.not(p.compare(p.field('level'), 'gte', p.literal(2)))) }",
            "1 1 1",
        ),
        ("{ condition: p.and() }, { condition: p.or() }", "123 123 123"),
        ("{ condition: p.compare(p.authUid(), 'neq', p.field('owner')) }", "2 1 12"),
        ("{ condition: p.compare(p.field('owner'), 'eq', p.literal(null)) }", "3 3 3"),
        ("{ condition: p.compare(p.field('level'), 'lte', p.authClaim('level')) }", " 12 "),
        ("{ condition: p.rolesContain(['editor', 'other']) }", "  "),
        ("{ condition: p.and(p.rolesContain(['editor']), p.raw('{level} = 1')) }", " 1 "),
        ("{ condition: p.serverContext() }", "  "),
        (
            "{ condition: p.existsIn({ collection: 'shares', where: p.and(p.compare(p.field('doc'), 'eq', p.outerField('id')), p.compare(p.field('owner'), 'eq', p.authUid())) }) }",
            "3  ",
        ),
    ];
    let tables = cases.iter().enumerate().map(|(n, (rules, _))| {
        format!("define({{ slug: 't{n}', table: 't{n}', properties, securityRules: [{rules}] }});")
    });
    let app = App::of(&format!(
        "const p = policy, properties = {{ id, owner: text, level: {{ type: 'number' }} }};
         define({{ slug: 'shares', securityRules: own, properties: {{ id, owner: text, doc: {{ type: 'number' }} }} }}); {}",
        tables.collect::<String>()
    ))
    .await;
    app.sql("INSERT INTO shares VALUES (1, 'ann', 3)").await;
    let editor = rebase::Caller::user("bo")
        .with_roles(["editor"])
        .unwrap()
        .with_claims(json!({ "level": 2 }).as_object().unwrap().clone());
    let callers = [
        app.user("ann").await,
        crate::support::Agent::of(app.database.session(editor)).await,
        app.user("").await,
    ];
    for (n, (rules, expected)) in cases.iter().enumerate() {
        app.sql(&format!("INSERT INTO t{n} VALUES (1, 'ann', 1), (2, 'bo', 2), (3, NULL, 3)"))
            .await;
        let mut seen = Vec::new();
        for caller in &callers {
            let ids = caller.ids(&format!("t{n}"), json!({ "orderBy": "id" })).await;
            seen.push(ids.as_array().unwrap().iter().map(Value::to_string).collect::<String>());
        }
        assert_eq!(seen.join(" "), *expected, "{rules}");
    }
    assert_mentions(app.run("db push").await.success(), &["Nothing to do"]);
}

#[tokio::test]
async fn a_check_judges_the_new_row() {
    let app = App::of(
        "define({ slug: 't', properties: { id, owner: text, n: { type: 'number' } }, securityRules: [
           { operations: ['select', 'update'], ownerField: 'owner', withCheck: '{n} < 5' },
           { operation: 'insert', check: policy.compare(policy.field('n'), 'eq', policy.literal(0)) }] });",
    )
    .await;
    let ann = app.user("ann").await;
    assert_eq!(
        ann.create("t", json!({ "id": 1, "owner": "ann", "n": 1 })).await.unwrap_err().code,
        "WRITE_DENIED"
    );
    ann.create("t", json!({ "id": 1, "owner": "ann", "n": 0 })).await.unwrap();
    ann.update("t", 1, json!({ "n": 4 })).await.unwrap();
    assert_eq!(ann.update("t", 1, json!({ "n": 5 })).await.unwrap_err().code, "WRITE_DENIED");
}

#[tokio::test]
async fn policies_and_indexes_have_rebases_names() {
    let app = App::of(
        "const users = define({ slug: 'users', auth: true, properties: { id: { ...text, isId: 'uuid' } } });
         define({ slug: 'posts', tenant: { field: 'org', from: { claim: 'org' } },
           properties: { id, org: text, author: link('belongsTo', () => users), readers: link('manyToMany', () => users) },
           securityRules: [
             { operation: 'select', access: 'public' }, { operation: 'select', roles: ['admin'] },
             { operations: ['insert', 'update', 'delete'], roles: ['admin'] },
             { name: 'mine', operations: ['select', 'delete'], ownerField: 'author' },
             { name: 'x'.repeat(63), operations: ['select', 'delete'], access: 'public' }] });",
    )
    .await;
    insta::assert_snapshot!(app.sql(
        "SELECT concat_ws(' ', tablename, policyname, cmd, permissive, roles) COLLATE \"C\" FROM pg_policies WHERE schemaname = 'public' \
         UNION ALL SELECT indexname FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1"
    ).await);
}

#[tokio::test]
async fn users_read_their_own_account_and_change_none() {
    let app = App::of("define({ slug: 'users', schema: 'rebase', auth: { enabled: true }, securityRules: [{ operation: 'update', access: 'public' }], properties: { id: { ...text, isId: 'uuid' }, roles: { type: 'array', of: text }, passwordHash: text } });").await;
    let (service, uid) = (app.service().await, "00000000-0000-4000-8000-00000000000a");
    for id in [json!(uid), Value::Null] {
        service.create("users", json!({ "id": id })).await.unwrap();
    }
    let user = app.user(uid).await;
    assert_eq!(user.list("users", json!({})).await["data"], json!([{ "id": uid, "roles": null }]));
    assert_eq!(
        user.update("users", uid, json!({ "roles": ["admin"] })).await.unwrap_err().code,
        "WRITE_DENIED"
    );
    for stranger in ["ann", &uid.to_uppercase()] {
        assert_eq!(app.user(stranger).await.ids("users", json!({})).await, json!([]));
    }
}

#[tokio::test]
async fn an_owners_query_uses_the_owner_index() {
    for (column_type, owner) in [
        ("text", "md5(n::text)"),
        ("varchar", "md5(n::text)"),
        ("uuid", "md5(n::text)::uuid"),
        ("bigint", "n"),
    ] {
        let app = App::of(&format!(
            "define({{ slug: 't', securityRules: [...own, {{ roles: ['admin'] }}], indexes: [{{ on: ['owner'], reason: 'mine' }}],
               properties: {{ id, owner: {{ ...text, columnType: '{column_type}' }} }} }});"
        ))
        .await;
        app.sql(&format!(
            "INSERT INTO t (owner) SELECT {owner} FROM generate_series(1, 5000) n; ANALYZE"
        ))
        .await;
        let uid = app.sql("SELECT owner FROM t WHERE id = 7").await;
        let plan = app.run(&format!("sql t --explain --as {uid}")).await;
        assert!(
            plan.success().contains("Index Cond: (")
                && !plan.stdout.contains("Seq Scan")
                && !plan.stdout.contains("t_pkey"),
            "{}",
            plan.stdout
        );
        assert_eq!(app.user(&uid).await.ids("t", json!({})).await, json!([7]));
        assert_eq!(app.user("99999999999999999999").await.ids("t", json!({})).await, json!([]));
    }
}

#[tokio::test]
async fn the_projects_settings_decide_which_policies_there_are() {
    let resources = "import { database, bucket } from '@rebasepro/types';
        export const main = database({ rls: { defaultPolicies: false, policyTarget: 'requestRole' } }), files = bucket('media');";
    let collections = "export const collections = [
        { slug: 'a', properties: {}, securityRules: [{ name: 'all', access: 'public' }] },
        { slug: 'b', properties: {}, disableDefaultPolicies: false }];";
    let app = App::new(&[("index.ts", collections), ("/config/resources.ts", resources)]).await;
    let summary = "SELECT tablename, count(*), min(roles::text) FROM pg_policies WHERE schemaname = 'public' GROUP BY 1 ORDER BY 1";
    assert_eq!(app.sql(summary).await, "a|1|{rebase_user}\nb|4|{rebase_admin}");
    app.files.write("/.env", "REBASE_RLS_DEFAULT_POLICIES=true\nREBASE_RLS_ADMIN_POLICIES=public\nREBASE_RLS_POLICY_TARGET=public");
    app.run("db push").await.success();
    assert_eq!(app.sql(summary).await, "a|5|{public}\nb|4|{public}");
    app.files.write("/.env", "REBASE_RLS_POLICY_TARGET=everybody");
    assert_mentions(
        app.run("db push").await.failure(),
        &["REBASE_RLS_POLICY_TARGET", "requestRole"],
    );
}

#[tokio::test]
async fn a_claim_is_never_ranked_as_text() {
    let source = |property: &str| {
        format!(
            "define({{ slug: 'docs', properties: {{ id, level: {property} }},
               securityRules: [{{ condition: policy.compare(policy.field('level'), 'lte', policy.authClaim('clearance')) }}] }});"
        )
    };
    let app = App::of(&source("{ type: 'number', columnType: 'double precision' }")).await;
    app.sql("INSERT INTO docs VALUES (1, 2), (2, 10)").await;
    assert_eq!(
        app.claiming("ann", json!({ "clearance": 3 })).await.ids("docs", json!({})).await,
        json!([1])
    );

    app.files.write("index.ts", crate::support::module(&source("{ type: 'date' }")));
    assert_mentions(app.run("db push").await.failure(), &["as text", "policy.raw"]);
}
