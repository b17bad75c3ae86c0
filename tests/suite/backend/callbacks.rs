//! The callbacks of collections and properties.

use serde_json::json;

use crate::server::site::{EVERYTHING, Site};
use crate::support::{Agent, App, Outcome, assert_mentions, column, command, has_node};

async fn clinic() -> App {
    let app = App::of_common(
        "const people = define({ slug: 'people', securityRules: open, properties: { id, name: text, phone: text,
             isPrivate: { type: 'boolean', excludeFromApi: true }, visits: link('hasMany', () => visits),
             card: { type: 'map', properties: { number: { ...text, callbacks: { afterRead: ({ value }) => value.slice(-2) } } } } },
           callbacks: { afterRead: ({ row, context }) => (row.isPrivate && !context.user.roles.includes('admin') ? { ...row, phone: 'hidden' } : row) } });
         const visits = define({ slug: 'visits', securityRules: open, properties: { id, ward: text, person: link('belongsTo', () => people) },
           callbacks: { beforeQuery: ({ context }) => (context.user.uid === 'service' ? undefined : { filter: { ward: ['==', context.user.uid] } }) } });",
    )
    .await;
    app.sql(r#"INSERT INTO people (name, phone, is_private, card) VALUES ('Ada', '555-01', true, '{"number": "1234"}'), ('Bea', '555-02', false, NULL);
               INSERT INTO visits (ward, person_id) VALUES ('ann', 1), ('bo', 1), ('bo', 2)"#).await;
    app
}

#[tokio::test]
async fn a_mask_holds_on_every_way_to_a_row() {
    if !has_node() {
        return;
    }
    let site = Site::of(clinic().await, &[]).await;
    let (ann, agent) = (site.person("ann", &[]).await, site.app.user("ann").await);
    let masked = json!({ "id": 1, "name": "Ada", "phone": "hidden", "card": { "number": "34" } });
    assert_eq!(agent.get("people", 1).await, masked);
    assert_eq!(agent.update("people", 1, json!({ "name": "Ada" })).await.unwrap(), masked);
    assert_eq!(
        site.assistant(&ann, EVERYTHING)
            .await
            .tool("get_document", json!({ "collection": "people", "id": "1" }))
            .await,
        masked
    );
    assert_eq!(
        agent.list("visits", json!({ "include": "person" })).await["data"][0]["person"],
        masked
    );
    assert_eq!(ann.get("/api/data/visits/1/person").await.is(200)["data"][0], masked);
    assert_eq!(
        ann.send(
            "PATCH /api/data/people/bulk",
            json!({ "updates": [{ "id": 1, "data": { "name": "Ada" } }] })
        )
        .await
        .is(200)["data"][0],
        masked
    );
    // The mask depends on a field that is neither asked for nor readable.
    let page =
        agent.list("people", json!({ "fields": ["phone"], "orderBy": "id", "offset": 0 })).await;
    assert_eq!(
        page["data"],
        json!([{ "id": 1, "phone": "hidden" }, { "id": 2, "phone": "555-02" }])
    );
    assert_eq!(site.app.service().await.get("people", 1).await["phone"], "555-01");

    assert_eq!(
        agent.list("people", json!({ "orderBy": "phone", "limit": 1 })).await["meta"]
            .get("nextCursor"),
        None
    );
    assert_eq!(agent.all_pages("people", json!({ "limit": 1 })).await.len(), 2);
    for query in [
        "/aggregate?select=max(phone)",
        "/aggregate?select=count()&groupBy=phone",
        "?fields=phone&distinct=true",
    ] {
        ann.get(&format!("/api/data/people{query}"))
            .await
            .fails(400, "AGGREGATE_MASKED_BY_AFTER_READ");
    }
    let tag = ann.get("/api/data/people/1?include=visits").await.header("etag").to_owned();
    site.app.sql("UPDATE people SET phone = '555-03'").await;
    ann.with("if-match", &tag)
        .send("PATCH /api/data/people/1", json!({ "name": "Ada" }))
        .await
        .is(200);
}

#[tokio::test]
async fn before_query_narrows_reads_relations_and_writes_and_a_second_user_sees_nothing() {
    if !has_node() {
        return;
    }
    let app = clinic().await;
    for (uid, visits, people) in
        [("bo", json!([3, 2]), json!([2, 1])), ("cy", json!([]), json!([]))]
    {
        let agent = app.user(uid).await;
        assert_eq!(
            agent.ids("visits", json!({ "or": [{ "ward": "ann" }, { "id": [">", 0] }] })).await,
            visits
        );
        assert_eq!(
            agent.call("count_documents", json!({ "collection": "visits" })).await["count"],
            visits.as_array().unwrap().len()
        );
        assert_eq!(
            agent.ids("people", json!({ "where": { "visits.id": [">", 0] } })).await,
            people
        );
        let included =
            agent.list("people", json!({ "include": { "visits": { "count": true } } })).await;
        assert!(!included.to_string().contains("ann"), "{included}");
        assert_eq!(agent.get("visits", 1).await, "Document 1 not found in visits");
        assert_eq!(
            agent.update("visits", 1, json!({ "ward": uid })).await.unwrap_err().code,
            "NOT_FOUND"
        );
        assert_eq!(agent.delete("visits", 1).await.unwrap_err().code, "NOT_FOUND");
        agent
            .refused("explain_access", json!({ "collection": "visits", "id": 1 }), "NOT_FOUND")
            .await;
    }
    assert_eq!(app.service().await.ids("visits", json!({})).await, json!([3, 2, 1]));
}

#[tokio::test]
async fn a_narrowing_or_a_mask_that_is_wrong_refuses_and_never_widens() {
    if !has_node() {
        return;
    }
    let wrong = [
        "beforeQuery: () => ({ filter: { nothing: 1 } })",
        "beforeQuery: () => ({ where: { id: 2 } })",
        "beforeQuery: ({ context }) => ({ filter: { id: context.user.missing } })",
        "beforeQuery: () => false",
        "afterRead: ({ row }) => { row.secret = 'masked'; }",
        "afterRead: ({ row }) => { throw new Error(row.secret); }",
        "afterRead: ({ row, context, path }) => context.data.collection(path).findById(1)",
    ];
    let define = |(index, callback)| {
        format!(
            "define({{ slug: 'c_{index}', securityRules: open, properties: {{ id, secret: text }}, callbacks: {{ {callback} }} }});"
        )
    };
    let app = App::of(&wrong.iter().enumerate().map(define).collect::<String>()).await;
    let ann = app.user("ann").await;
    for index in 0..wrong.len() {
        app.sql(&format!("INSERT INTO c_{index} VALUES (1, 'plain text')")).await;
        assert!(
            !ann.list_refused(&format!("c_{index}"), json!({}), "CODE_FAILED")
                .await
                .contains("plain text")
        );
    }
    app.edit("afterRead: ({ row })", "afterread: ({ row })");
    assert_mentions(app.run("call list_collections").await.failure(), &["afterread", "afterRead"]);
}

async fn shop() -> App {
    App::of_common(
        "const orders = define({ slug: 'orders', securityRules: own, properties: { id, owner: { ...text, autoValue: 'user_on_create' },
             itemName: { ...text, callbacks: { beforeSave: ({ value }) => value.trim() } }, code: { ...text, validation: { required: true } },
             isApproved: { type: 'boolean', access: { write: ['admin'] } }, shelf: link('belongsTo', () => shelves) },
           callbacks: {
             beforeSave({ values, status }) {
               if (values.itemName === 'knife') throw new Error('No knives.');
               return status === 'new' ? { ...values, code: `c-${values.itemName.length}`, isApproved: values.itemName === 'pen' } : values;
             },
             async afterSave({ id, values, previousValues, context }) {
               await context.client.dataAsAdmin.auditLog.create({ line: `${context.user.uid} ${id}: ${previousValues?.itemName} > ${values.itemName}` });
               if (values.itemName === 'stamp') await context.client.dataAsAdmin.orders.update(id, { itemName: 'stamped', isApproved: true });
               if (values.itemName === 'peek') await context.data.auditLog.create({ line: 'as the caller' });
               if (values.itemName === 'late') throw new Error('Too late.');
             },
             afterSaveError: ({ error, context }) => context.client.sql('INSERT INTO audit_log (line) VALUES ($1)', { params: [error.code] }),
             beforeDelete: ({ row }) => !row.isApproved,
             afterDelete: ({ row, context }) => context.client.dataAsAdmin.auditLog.create({ line: `gone: ${row.itemName}` }),
           } });
         const shelves = define({ slug: 'shelves', securityRules: open, properties: { id, orders: link('hasMany', () => orders, { foreignKeyOnTarget: 'shelf_id' }) } });
         define({ slug: 'audit-log', table: 'audit_log', securityRules: [], properties: { id, line: text } });",
    )
    .await
}

const LOG: &str = "SELECT string_agg(line, ' | ' ORDER BY id) FROM audit_log";

#[tokio::test]
async fn a_write_passes_through_its_callbacks() {
    if !has_node() {
        return;
    }
    let app = shop().await;
    let (ann, bo) = (app.user("ann").await, app.user("bo").await);
    let pen = ann.create("orders", json!({ "itemName": "pen" })).await.unwrap();
    assert_eq!((&pen["code"], &pen["isApproved"]), (&json!("c-3"), &json!(true)));
    ann.create("orders", json!({ "item_name": " ink " })).await.unwrap();
    ann.update("orders", 2, json!({ "itemName": "oil" })).await.unwrap();
    assert_eq!(
        bo.update("orders", 2, json!({ "itemName": "x" })).await.unwrap_err().code,
        "NOT_FOUND"
    );
    assert_eq!(bo.delete("orders", 2).await.unwrap_err().code, "NOT_FOUND");
    assert_eq!(ann.delete("orders", 1).await.unwrap_err().code, "CALLBACK_REJECTED");
    ann.delete("orders", 2).await.unwrap();
    assert_eq!(
        app.sql(LOG).await,
        "ann 1: undefined > pen | ann 2: undefined > ink | ann 2: ink > oil | NOT_FOUND | gone: oil"
    );

    // As the service, it sees and changes the row that is not yet committed.
    ann.create("orders", json!({ "itemName": "stamp" })).await.unwrap();
    assert_eq!(
        column(&ann.list("orders", json!({ "where": { "isApproved": true } })).await, "itemName"),
        json!(["stamped", "pen"])
    );
    assert_eq!(ann.ids("audit-log", json!({})).await, json!([]));
}

#[tokio::test]
async fn a_refused_write_leaves_nothing_and_no_spelling_gets_around_a_callback() {
    if !has_node() {
        return;
    }
    let site = Site::of(shop().await, &[]).await;
    let ann = site.person("ann", &[]).await;
    for (data, status, code) in [
        (json!({ "item_name": "knife" }), 400, "CALLBACK_REJECTED"),
        (json!({ "itemName": "late" }), 400, "CALLBACK_REJECTED"),
        (json!({ "itemName": "peek" }), 500, "CODE_FAILED"),
        (json!({ "itemName": "cup", "isApproved": true }), 400, "FIELD_NOT_WRITABLE"),
    ] {
        ann.send("POST /api/data/orders", data).await.fails(status, code);
    }
    let rows = json!({ "rows": [{ "itemName": "cup" }, { "itemName": "knife" }] });
    assert_mentions(
        &ann.send("POST /api/data/orders/bulk", rows).await.body,
        &["rows[1]: No knives."],
    );
    assert_eq!(site.app.sql("SELECT count(*) FROM orders").await, "0");
    assert_eq!(
        site.app.sql(LOG).await,
        "CALLBACK_REJECTED | CALLBACK_REJECTED | CODE_FAILED | CALLBACK_REJECTED"
    );

    let id =
        ann.send("POST /api/data/orders", json!({ "itemName": "cup" })).await.is(201)["id"].take();
    ann.send(&format!("PATCH /api/data/orders/{id}"), json!({ "isApproved": true }))
        .await
        .fails(400, "FIELD_NOT_WRITABLE");
    ann.send("POST /api/data/shelves", json!({ "orders": [id] }))
        .await
        .fails(400, "RELATION_NOT_WRITABLE");
    // More at once than the pool has connections.
    let many = (0..8).map(|_| ann.send("POST /api/data/orders", json!({ "itemName": "stamp" })));
    assert!(futures_util::future::join_all(many).await.iter().all(|reply| reply.status == 201));
}

#[tokio::test]
async fn under_read_only_or_a_closed_gate_no_callback_can_write() {
    if !has_node() {
        return;
    }
    let app = App::of(
        "const write = (how) => ({ afterRead: async ({ row, context: { client } }) => (await how(client), row) });
         define({ slug: 'a', securityRules: open, properties: { id }, callbacks: write((client) => client.sql('DELETE FROM a')) });
         define({ slug: 'b', securityRules: open, properties: { id }, callbacks: write((client) => client.dataAsAdmin.a.delete(1)) });",
    )
    .await;
    app.sql("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)").await;
    let mut behind_gate = app.stdio(&[]);
    let called_remote = format!(
        "{}&hostaddr=127.0.0.1",
        app.database.url().replace("127.0.0.1", "db.example.test")
    );
    behind_gate.env("DATABASE_URL", called_remote);
    for agent in [Agent::by(app.stdio(&["--read-only"])).await, Agent::by(behind_gate).await] {
        for collection in ["a", "b"] {
            agent.list_refused(collection, json!({}), "CODE_FAILED").await;
        }
    }
    assert_eq!(app.sql("TABLE a").await, "1");
}

#[tokio::test]
async fn without_node_a_collection_with_callbacks_is_refused_and_others_are_served() {
    let app = clinic().await;
    let without_node = async |line: &[&str]| {
        Outcome::of(
            command(app.files.root(), line).env("DATABASE_URL", app.database.url()).env("PATH", ""),
        )
        .await
    };
    app.edit("const visits =", "define({ slug: 'plain', properties: { id } }); const visits =");
    app.run("db push").await.success();
    for collection in ["people", "visits"] {
        assert_mentions(
            without_node(&[
                "call",
                "list_documents",
                &json!({ "collection": collection }).to_string(),
            ])
            .await
            .failure(),
            &["Node 26", "NODE_UNAVAILABLE"],
        );
    }
    without_node(&["call", "list_documents", r#"{"collection": "plain"}"#]).await.success();
    assert_mentions(&without_node(&["doctor"]).await.stdout, &["Node 26"]);
}

#[tokio::test]
async fn a_mask_that_would_not_run_stops_the_load() {
    let posts = "export default { slug: 'posts', properties: { pin: { type: 'string' } } };";
    for (files, fault) in [
        (
            [
                (
                    "posts.ts",
                    "class Mask { afterRead() {} } export default { slug: 'posts', properties: {}, callbacks: new Mask() };",
                ),
                ("index.ts", ""),
            ],
            "a class",
        ),
        (
            [
                ("posts.ts", posts),
                (
                    "index.ts",
                    "import posts from './posts'; export const collections = [{ ...posts, callbacks: { afterRead() {} } }];",
                ),
            ],
            "adds callbacks",
        ),
    ] {
        assert_mentions(
            crate::support::Files::new(&files).run("schema generate").await.failure(),
            &[fault],
        );
    }
}

#[tokio::test]
async fn a_callback_rounds_no_number_tells_no_secret_and_cannot_keep_a_refused_write() {
    if !has_node() {
        return;
    }
    let app = App::of(
        "import { waitUntil } from '@rebasepro/server/functions';
         define({ slug: 'refusers', securityRules: open, properties: { id }, callbacks: { afterSave() { throw new Error('No.'); } } });
         define({ slug: 'laters', securityRules: open, properties: { id } });
         define({ slug: 'things', securityRules: open, properties: { id, how: text, big: { type: 'number' } }, callbacks: {
           beforeSave: ({ values }) => (values.how === 'bug' ? JSON.parse('a secret') : values),
           async afterSave({ values, context }) {
             if (values.how === 'catch') await context.data.refusers.create({}).catch(() => {});
             if (values.how === 'late') waitUntil(null, new Promise((wake) => setTimeout(wake, 200)).then(() => context.data.laters.create({})));
           } } });",
    )
    .await;
    let ann = app.user("ann").await;
    assert_eq!(
        ann.create("things", json!({ "big": 9_007_199_254_740_993_u64 })).await.unwrap()["big"],
        "9007199254740993"
    );
    assert!(
        !ann.create("things", json!({ "how": "bug" })).await.unwrap_err().text.contains("secret")
    );
    assert_eq!(
        ann.create("things", json!({ "how": "catch" })).await.unwrap_err().code,
        "CALLBACK_REJECTED"
    );
    assert_eq!(app.sql("SELECT count(*) FROM refusers").await, "0");
    ann.create("things", json!({ "how": "late" })).await.unwrap();
    crate::support::eventually("the late write is committed", async || {
        app.sql("SELECT count(*) FROM laters").await == "1"
    })
    .await;
}

#[tokio::test]
async fn an_error_that_a_callback_catches_loses_no_acknowledged_write() {
    if !has_node() {
        return;
    }
    let app = App::of(
        "define({ slug: 'marks', securityRules: open, properties: { id, name: { ...text, validation: { unique: true } } } });
         define({ slug: 'things', securityRules: open, properties: { id }, callbacks: {
           async afterSave({ context }) { await context.data.marks.create({ name: 'taken' }).catch(() => {}); } } });",
    )
    .await;
    app.sql("INSERT INTO marks (name) VALUES ('taken')").await;
    let site = Site::of(app, &[]).await;
    let operation = json!({ "op": "create", "collection": "things", "values": {} });
    site.service().send("POST /api/data/things/bulk", json!({ "rows": [{}] })).await.is(200);
    site.service()
        .send("POST /api/data/_batch", json!({ "operations": [operation] }))
        .await
        .is(200);
    assert_eq!(site.app.sql("SELECT count(*) FROM things").await, "2");
}
