//! Writing over REST.

use serde_json::json;

use super::site::Site;
use crate::support::{assert_mentions, eventually, stalled_queries};

const EVERY_ROW: &str =
    "TABLE notes ORDER BY id; TABLE remarks ORDER BY id; TABLE notes_tags ORDER BY 1, 2";

#[tokio::test]
async fn a_row_is_created_changed_trashed_and_purged() {
    let site = Site::start(&[]).await;
    let ann = site.person("ann", &[]).await;
    let row = ann
        .send("POST /api/data/remarks", "\u{FEFF}{\"body\": \"New\", \"note\": 3}\r\n")
        .await
        .is(201);
    assert_eq!(ann.send("PUT /api/data/remarks/5", &row).await.is(200), row);
    ann.with("prefer", "return=minimal")
        .send("PATCH /api/data/remarks/5", json!({ "body": "Old" }))
        .await
        .is(204);
    ann.send("DELETE /api/data/remarks/5", "").await.is(204);
    assert_eq!(ann.get("/api/data/remarks/5?deleted=only").await.is(200)["body"], "Old");
    ann.send("DELETE /api/data/remarks/5?hard=true", "").await.is(204);
    ann.get("/api/data/remarks/5?deleted=include").await.is(404);

    let before = site.app.sql(EVERY_ROW).await;
    for (line, body, status, code) in [
        ("POST /api/data/notes", r#"{"titel": ""}"#, 400, "VALIDATION_UNKNOWN_FIELDS"),
        ("POST /api/data/notes", r#"{"stars": 101}"#, 400, "VALIDATION_CONSTRAINT"),
        ("POST /api/data/notes", r#"{"code": "a1"}"#, 409, "PG_23505"),
        ("POST /api/data/notes", "[]", 400, "BAD_REQUEST"),
        ("POST /api/data/notes", "", 400, "BAD_REQUEST"),
        ("PATCH /api/data/notes/1", r#"{"id": 9}"#, 400, "KEY_IMMUTABLE"),
        ("PATCH /api/data/notes/1?stars=9", r#"{"title": ""}"#, 400, "BAD_REQUEST"),
        ("DELETE /api/data/notes/3?hard=maybe", "", 400, "INVALID_HARD_PARAM"),
        ("DELETE /api/data/notes", "", 405, "METHOD_NOT_ALLOWED"),
    ] {
        ann.send(line, body).await.fails(status, code);
    }
    assert_eq!(site.app.sql(EVERY_ROW).await, before);
}

#[tokio::test]
async fn a_second_person_changes_nothing_by_any_write() {
    let site = Site::start(&[]).await;
    let (before, change) = (site.app.sql(EVERY_ROW).await, json!({ "title": "Mine" }));
    for (uid, roles, status) in [("cy", &[][..], 404), ("di", &["auditor"], 403)] {
        let other = site.person(uid, roles).await;
        for (line, body) in [
            ("PATCH /api/data/notes/3", change.clone()),
            ("DELETE /api/data/notes/3", json!({})),
            ("PATCH /api/data/notes/bulk", json!({ "updates": [{ "id": 3, "data": change }] })),
            ("POST /api/data/notes/bulk/delete", json!({ "ids": [3] })),
            (
                "POST /api/data/_batch",
                json!({ "operations": [{ "op": "update", "collection": "notes", "id": 3, "values": change }] }),
            ),
            ("PATCH /api/data/notes/3/tags/2", json!({})),
            ("DELETE /api/data/notes/1/tags/1", json!({})),
            ("POST /api/data/notes/3/tags", json!({ "name": "x" })),
        ] {
            other.send(line, body).await.is(status);
        }
        let upsert = other
            .send("POST /api/data/notes?on_conflict=code", json!({ "code": "a1", "stars": 0 }))
            .await;
        assert!([403, 409].contains(&upsert.status) && !upsert.body.contains("Figs"), "{upsert:?}");
    }
    assert_eq!(site.app.sql(EVERY_ROW).await, before);
}

#[tokio::test]
async fn a_nested_write_adopts_links_and_unlinks() {
    let site = Site::start(&[]).await;
    let ann = site.person("ann", &[]).await;
    assert_eq!(
        ann.send("POST /api/data/notes/3/remarks", json!({ "body": "Late" })).await.is(201)["noteId"],
        3
    );
    ann.send("POST /api/data/notes/3/remarks", json!({ "noteId": 1 }))
        .await
        .fails(400, "BAD_REQUEST");
    ann.send("PATCH /api/data/notes/3/remarks/1", json!({ "body": "" })).await.is(404);
    ann.send("DELETE /api/data/notes/3/remarks/1", "").await.is(404);
    ann.send("DELETE /api/data/notes/3/remarks/5", "").await.is(204);

    ann.send("POST /api/data/notes/1/tags", json!({ "name": "dried" })).await.is(201);
    ann.send("PATCH /api/data/notes/1/tags/2", "{}").await.is(204);
    ann.send("DELETE /api/data/notes/1/tags/1", "").await.is(204);
    assert_eq!(
        (ann.ids("/api/data/notes/1/tags").await, ann.ids("/api/data/tags").await),
        (json!([3, 2]), json!([3, 2, 1]))
    );
}

#[tokio::test]
async fn an_upsert_keeps_what_it_does_not_name() {
    let site = Site::start(&[]).await;
    let ann = site.person("ann", &[]).await;
    let hit = ann
        .send("POST /api/data/notes?on_conflict=code", json!({ "code": "a1", "stars": 9 }))
        .await
        .is(200);
    assert_eq!((&hit["id"], &hit["title"], &hit["stars"]), (&json!(1), &json!("Figs"), &json!(9)));
    ann.send("POST /api/data/notes?on_conflict=title", json!({ "title": "Figs" }))
        .await
        .fails(400, "INVALID_CONFLICT_TARGET");
    let rows = json!({ "rows": [{ "code": "a2", "stars": 1 }, { "code": "a4" }], "upsert": true, "onConflict": "code" });
    assert_eq!(
        ann.with("prefer", "return=minimal").send("POST /api/data/notes/bulk", rows).await.is(200),
        json!({ "data": [2, 5], "meta": { "written": 2 } })
    );
    ann.send(
        "POST /api/data/notes/bulk",
        json!({ "rows": [{ "id": 30, "code": "a1", "tags": [1] }], "upsert": true }),
    )
    .await
    .fails(409, "PG_23505");
    ann.send("DELETE /api/data/remarks/1", "").await.is(204);
    ann.send("POST /api/data/remarks?on_conflict=id", json!({ "id": 1, "body": "" }))
        .await
        .fails(409, "ROW_IN_TRASH");

    let racing = (0..8).map(|_| {
        ann.send("POST /api/data/notes?on_conflict=code", json!({ "code": "new", "stars": 1 }))
    });
    let mut statuses: Vec<_> =
        futures_util::future::join_all(racing).await.iter().map(|reply| reply.status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 200, 200, 200, 200, 200, 201]);
}

#[tokio::test]
async fn a_batch_is_all_or_nothing_and_reads_its_own_results() {
    let site = Site::start(&[]).await;
    let (ann, before) = (site.person("ann", &[]).await, site.app.sql(EVERY_ROW).await);
    let mut operations = json!([
        { "op": "create", "collection": "notes", "values": { "title": "Pears" }, "ref": "pears" },
        { "op": "create", "collection": "remarks", "values": { "noteId": { "$ref": "pears.id" } } },
        { "op": "update", "collection": "notes", "id": { "$ref": "pears.id" }, "values": { "tags": [2] } },
        { "op": "delete", "collection": "notes", "id": 4 },
    ]);
    let refusal = ann
        .send("POST /api/data/_batch", json!({ "operations": operations }))
        .await
        .fails(404, "NOT_FOUND");
    assert_mentions(&refusal["message"].to_string(), &["operations[3]"]);
    ann.send("POST /api/data/notes/bulk", json!({ "rows": [{ "code": "x" }, { "code": "x" }] }))
        .await
        .fails(409, "PG_23505");
    ann.send("POST /api/data/notes/bulk", json!({ "rows": vec![json!({}); 1001] }))
        .await
        .fails(400, "BULK_TOO_LARGE");
    let peeking = json!([{ "op": "update", "collection": "notes", "id": 1, "values": { "stars": 0 }, "ref": "n" }, { "op": "create", "collection": "tags", "values": { "name": { "$ref": "n.rating" } } }]);
    ann.send("POST /api/data/_batch", json!({ "operations": peeking }))
        .await
        .fails(400, "INVALID_BATCH_REF");
    assert_eq!(site.app.sql(EVERY_ROW).await, before);

    operations[3]["id"] = 3.into();
    let results = ann
        .send("POST /api/data/_batch", json!({ "operations": operations }))
        .await
        .is(200)["data"]
        .take();
    assert_eq!((&results[1]["noteId"], &results[3]), (&results[0]["id"], &json!(null)));
    assert_eq!(ann.ids("/api/data/notes?tags=2").await, json!([results[0]["id"]]));
    assert_eq!(
        ann.send("POST /api/data/remarks/bulk/delete", json!({ "ids": [1, 2] })).await.is(200)["meta"]
            ["deleted"],
        2
    );
}

#[tokio::test]
async fn of_two_writes_with_one_tag_only_one_is_made() {
    let site = Site::start(&[]).await;
    let (root, _) = (site.person("root", &["admin"]).await, site.person("ann", &[]).await);
    for (row, field) in [("/api/data/notes/1", "title"), ("/api/data/users/ann", "displayName")] {
        let (guarded, line) =
            (root.with("if-match", root.get(row).await.header("etag")), format!("PATCH {row}"));
        let (one, two) = tokio::join!(
            guarded.send(&line, json!({ field: "One" })),
            guarded.send(&line, json!({ field: "Two" }))
        );
        assert_eq!(one.status + two.status, 200 + 412, "{one:?} {two:?}");
        guarded.send(&format!("DELETE {row}"), "").await.fails(412, "PRECONDITION_FAILED");
        assert_eq!(
            root.get(row).await.header("etag"),
            [one.header("etag"), two.header("etag")].concat()
        );
        // A condition that a route cannot honour is not dropped.
        guarded
            .send("PATCH /api/data/notes/bulk", json!({ "updates": [] }))
            .await
            .fails(400, "BAD_REQUEST");
    }
}

#[tokio::test]
async fn a_request_that_is_sent_again_under_its_key_is_made_once() {
    let site = Site::start(&[]).await;
    let [ann, bo] = [site.person("ann", &[]).await, site.person("bo", &[]).await]
        .map(|person| person.with("idempotency-key", "k"));
    let (line, note) = ("POST /api/data/notes", json!({ "title": "Once" }));
    ann.send(line, json!({ "stars": 101 })).await.is(400);
    site.app.sql("BEGIN; LOCK notes").await;
    let (first, ()) = tokio::join!(ann.send(line, &note), async {
        eventually("the first waits", async || stalled_queries(&site.app.database).await == 1)
            .await;
        ann.send(line, &note).await.fails(409, "IDEMPOTENCY_KEY_IN_PROGRESS");
        site.app.sql("COMMIT").await;
    });
    assert_eq!(ann.send(line, &note).await.is(201), first.is(201));
    ann.send(line, json!({ "title": "Other" })).await.fails(422, "IDEMPOTENCY_KEY_REUSED");
    assert_eq!(bo.send(line, &note).await.is(201)["owner"], "bo");
    assert_eq!(ann.send("POST /api/data/notes/count", &note).await.is(200)["count"], 1);

    let made = site
        .service()
        .with("idempotency-key", "k")
        .send("POST /api/data/users", json!({ "id": "di", "email": "di@app.test" }))
        .await;
    assert!(
        !site
            .app
            .sql("TABLE rebase.mcp_idempotency_keys")
            .await
            .contains(super::site::text(&made.is(201)["temporaryPassword"]))
    );
}
