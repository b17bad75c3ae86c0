//! What is recorded, and taking it back.

use rebase::harness::TestDatabase;
use serde_json::{Value, json};

use super::{changes, latest, undo};
use crate::server::site::{Site, text};
use crate::support::{Agent, App, assert_mentions, column, has_node, notes};

#[tokio::test]
async fn changes_are_undone_newest_first_and_each_only_once() {
    let app = Site::app().await;
    let ann = app.user("ann").await;
    let id =
        ann.create("notes", json!({ "title": "Pears", "stars": 1 })).await.unwrap()["id"].take();
    ann.update("notes", id.clone(), json!({ "stars": { "$inc": 2 } })).await.unwrap();
    ann.update("notes", id.clone(), json!({ "stars": 3 })).await.unwrap();
    ann.update("notes", id.clone(), json!({ "title": null })).await.unwrap();

    let [third, second, first] =
        &changes(&ann, json!({ "collection": "notes", "id": id })).await[..]
    else {
        panic!("an update that changes nothing is no change")
    };
    assert_eq!(
        (&first["action"], &first["previous_values"], &first["values"]["title"]),
        (&json!("create"), &Value::Null, &json!("Pears"))
    );
    assert_eq!(
        (&second["changed_fields"], &second["previous_values"], &second["values"]["stars"]),
        (&json!(["stars"]), &json!({ "stars": 1 }), &json!(3))
    );
    assert_eq!((&third["updated_by"], &third["by_agent"]), (&json!("ann"), &json!(true)));

    for early in [first, second] {
        assert_eq!(undo(&ann, early).await.unwrap_err().code, "CHANGED_SINCE");
    }
    undo(&ann, third).await.unwrap();
    assert_eq!(undo(&ann, third).await.unwrap_err().code, "CHANGED_SINCE");
    undo(&ann, second).await.unwrap();
    assert_eq!(ann.get("notes", id.clone()).await, first["values"]);
    assert_eq!(undo(&ann, first).await.unwrap()["row"], "deleted");
    assert_eq!(ann.ids("notes", json!({})).await, json!([3, 2, 1]));
    assert_eq!(changes(&ann, json!({})).await.len(), 6, "an undo is a change too");
    for wrong in ["", "1", "00000000-0000-0000-0000-000000000000"] {
        ann.refused("undo_change", json!({ "change": wrong }), "NOT_FOUND").await;
    }
}

#[tokio::test]
async fn a_deleted_row_comes_back_with_its_hidden_fields_and_its_links() {
    let app = Site::app().await;
    app.sql("INSERT INTO tags (name) VALUES ('old'); INSERT INTO notes_tags VALUES (3, 1), (3, 2), (3, 3)").await;
    let (ann, state) = (app.user("ann").await, "SELECT n::text FROM notes n ORDER BY id");
    let before = app.sql(state).await;
    ann.delete("notes", 3).await.unwrap();
    let deletion = latest(&ann).await;
    app.sql("DELETE FROM tags WHERE id = 3").await;
    assert_eq!(undo(&ann, &deletion).await.unwrap()["row"], "restored");
    assert_eq!(app.sql(state).await, before);
    assert_eq!(ann.ids("notes", json!({ "where": { "tags": 2 } })).await, json!([3]));
    assert_eq!(undo(&ann, &deletion).await.unwrap_err().code, "CHANGED_SINCE");

    // The end that does not declare the relation.
    ann.delete("tags", 2).await.unwrap();
    undo(&ann, &latest(&ann).await).await.unwrap();
    assert_eq!(ann.ids("notes", json!({ "where": { "tags": 2 } })).await, json!([3]));
}

#[tokio::test]
async fn links_and_the_trash_have_their_changes_too() {
    let app = Site::app().await;
    let ann = app.user("ann").await;
    ann.update("notes", 1, json!({ "tags": [2] })).await.unwrap();
    let relinking = changes(&ann, json!({})).await;
    assert_eq!(column(&json!({ "data": relinking }), "action"), json!(["create", "delete"]));
    for change in &relinking {
        undo(&ann, change).await.unwrap();
    }
    assert_eq!(app.sql("SELECT tag_id FROM notes_tags WHERE note_id = 1").await, "1");

    ann.delete("remarks", 1).await.unwrap();
    assert_eq!(latest(&ann).await["action"], "delete");
    undo(&ann, &latest(&ann).await).await.unwrap();
    assert_eq!(ann.ids("remarks", json!({})).await, json!([2, 1]));
    assert_eq!(undo(&ann, &latest(&ann).await).await.unwrap()["row"], "moved to the trash");
    assert_eq!(ann.ids("remarks", json!({})).await, json!([2]));
}

const AWKWARD: &str = r#"
  CREATE TYPE mood AS ENUM ('calm', 'wild'); CREATE TYPE pair AS (a int, b text);
  CREATE TABLE "Odd $1 things" (
    id bigint GENERATED ALWAYS AS IDENTITY, part text, PRIMARY KEY (id, part), "it's ?" text, n numeric, f float8, at timestamptz,
    doc jsonb, raw json, bytes bytea, grid int[], mood mood, moods mood[], pair pair, span interval, pad char(4), twice numeric GENERATED ALWAYS AS (n * 2) STORED);
  ALTER TABLE "Odd $1 things" ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON "Odd $1 things" USING (part <> '$2 ?');
  INSERT INTO "Odd $1 things" VALUES (DEFAULT, 'a', E'x\\"\n', 12345678901234567890.1230, 'NaN', '2020-01-02 03:04:05.678901+02',
    '{"$inc": 123456789012345678901234567890}', '{"b": 1}', '\x00ff', '{{1,NULL},{3,4}}', 'wild', '{wild}', (1, NULL), '1 mon -3 hours', 'ab')"#;

#[tokio::test]
async fn every_type_comes_back_exactly() {
    let database = TestDatabase::with_schema(AWKWARD).await.unwrap();
    let agent = Agent::user(&database, "ann").await;
    let name = agent.collection_names().await[0].take();
    let state = async || database.sql(r#"SELECT t::text FROM "Odd $1 things" t"#).await.unwrap();
    let (name, before) = (text(&name), state().await);

    let mut cleared = agent.get(name, "1:::a").await.as_object().unwrap().clone();
    cleared.retain(|field, _| !["id", "part", "twice"].contains(&field.as_str()));
    cleared.values_mut().for_each(|value| *value = Value::Null);
    agent.update(name, "1:::a", cleared.into()).await.unwrap();
    undo(&agent, &latest(&agent).await).await.unwrap();
    assert_eq!(state().await, before);

    database.sql(r#"UPDATE "Odd $1 things" SET doc = 'null', raw = '{"b":  1, "b": "\u0000"}', grid = '[2:3]={1,2}'"#).await.unwrap();
    let before = state().await;
    agent.delete(name, "1:::a").await.unwrap();
    undo(&agent, &changes(&agent, json!({ "collection": name, "id": "01:::a" })).await[0])
        .await
        .unwrap();
    assert_eq!(state().await, before);

    agent.delete(name, "1:::a").await.unwrap();
    let deletion = latest(&agent).await;
    database.sql("ALTER TYPE mood RENAME VALUE 'wild' TO 'lively'").await.unwrap();
    assert_eq!(undo(&agent, &deletion).await.unwrap_err().code, "UNDO_UNSUPPORTED");
    assert_eq!(latest(&agent).await["previous_values"]["mood"], Value::Null);
}

#[tokio::test]
async fn an_old_value_that_looks_like_syntax_is_kept_as_it_was() {
    let database = notes().await;
    let name = database.sql("SELECT current_database()").await.unwrap();
    let changes =
        format!("ALTER DATABASE {name} SET array_nulls = off; ALTER TABLE notes ADD remark text");
    database.migrate(&changes).await.unwrap();
    let ann = Agent::user(&database, "ann").await;
    let mut old = Value::Null;
    for new in json!(["NULL", "", " {\"a\",\\} ", null, "end"]).as_array().unwrap() {
        ann.update("notes", 1, json!({ "remark": new })).await.unwrap();
        assert_eq!(latest(&ann).await["previous_values"], json!({ "remark": old }));
        old = new.clone();
    }
}

#[tokio::test]
async fn concurrent_updates_each_record_the_value_that_they_replaced() {
    let app = Site::app().await;
    let ann = app.user("ann").await;
    let raising = (0..30).map(|_| ann.update("notes", 1, json!({ "stars": { "$inc": 1 } })));
    futures_util::future::try_join_all(raising).await.unwrap();
    ann.create("tags", json!({ "name": "late" })).await.unwrap();

    let (mut all, mut asked) = (Vec::new(), json!({ "limit": 7 }));
    loop {
        let page = ann.call("list_changes", asked.clone()).await;
        all.extend(
            page["data"]
                .as_array()
                .unwrap()
                .iter()
                .map(|change| change["previous_values"]["stars"].as_i64()),
        );
        asked["after"] = page["meta"]["nextCursor"].clone();
        if page["meta"]["hasMore"] == false {
            break;
        }
    }
    assert_eq!(all, [None].into_iter().chain((3..33).rev().map(Some)).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_collection_chooses_whose_writes_are_recorded() {
    let app = Site::app().await;
    app.edit("slug: 'notes',", "slug: 'notes', history: true,");
    app.edit("slug: 'tags',", "slug: 'tags', history: false,");
    let site = Site::of(app, &[]).await;
    let ann = site.person("ann", &[]).await;
    let assistant = site.assistant(&ann, "data:read data:write").await;
    ann.send("PATCH /api/data/notes/1", json!({ "stars": 9 })).await.is(200);
    ann.send("PATCH /api/data/remarks/1", json!({ "body": "by a program" })).await.is(200);
    assistant.tool("create_document", json!({ "collection": "tags", "data": {} })).await;
    assistant
        .tool(
            "update_document",
            json!({ "collection": "remarks", "id": 2, "data": { "body": "x" } }),
        )
        .await;

    let all = ann.get("/api/history").await.is(200);
    assert_eq!(
        [column(&all, "table_name"), column(&all, "via"), column(&all, "by_agent")],
        [json!(["remarks", "notes"]), json!(["oauth", null]), json!([true, false])]
    );
    let of_row = ann.get("/api/data/notes/1/history").await.is(200);
    assert_eq!(of_row["data"], json!([all["data"][1]]));
    let (bo, undoing) = (
        site.person("bo", &[]).await,
        format!("POST /api/history/{}/undo", text(&all["data"][1]["id"])),
    );
    assert_eq!(bo.get("/api/data/notes/1/history").await.is(200)["data"], json!([]));
    bo.send(&undoing, "").await.fails(404, "NOT_FOUND");
    site.key(&["data:read"], &["admin"])
        .await
        .0
        .send(&undoing, "")
        .await
        .fails(403, "SCOPE_MISSING");
    ann.send(&undoing, "").await.is(200);
    assert_eq!(ann.get("/api/data/notes/1").await.is(200)["stars"], 3);

    site.app.sql("DROP TABLE rebase.mcp_history").await;
    ann.send("PATCH /api/data/notes/1", json!({ "stars": 8 }))
        .await
        .fails(503, "HISTORY_UNAVAILABLE");
}

#[tokio::test]
async fn the_commands_list_and_undo() {
    let app = Site::app().await;
    app.user("ann").await.update("notes", 1, json!({ "title": "Dates\u{1b}[2J" })).await.unwrap();
    let listing = app.run("history notes 1 --as ann").await;
    assert_mentions(
        listing.success(),
        &["ann  update  notes  1", r#"title: "Figs" -> "Dates\u001b[2J""#],
    );
    assert_eq!(app.run("history --as bo").await.success(), "No changes.");
    let id = listing.success().split(' ').next().unwrap();
    assert_mentions(app.run(&format!("undo {id} --read-only")).await.failure(), &["READ_ONLY"]);
    assert_mentions(app.run(&format!("undo {id}")).await.success(), &["was updated"]);
    assert_eq!(app.sql("SELECT title FROM notes WHERE id = 1").await, "Figs");
}

#[tokio::test]
async fn callbacks_mask_history_and_cannot_spoil_an_undo() {
    if !has_node() {
        return;
    }
    let app = App::of(
        "define({ slug: 'cards', securityRules: open, properties: { id, pin: text, kind: text }, callbacks: {
           beforeQuery: () => ({ filter: { kind: ['==', 'shown'] } }), afterRead: ({ row }) => ({ ...row, pin: '***' }),
           beforeSave: ({ values }) => ({ ...values, pin: `sealed(${values.pin})` }) } });",
    )
    .await;
    let ann = app.user("ann").await;
    ann.create("cards", json!({ "pin": "0", "kind": "other" })).await.unwrap();
    ann.create("cards", json!({ "pin": "1", "kind": "shown" })).await.unwrap();
    ann.update("cards", 2, json!({ "pin": "2" })).await.unwrap();
    let all = changes(&ann, json!({})).await;
    assert!(all.len() == 2 && !json!(all).to_string().contains("sealed"), "{all:?}");
    assert_eq!(undo(&ann, &all[0]).await.unwrap_err().code, "UNDO_UNSUPPORTED");
    assert_eq!(app.sql("SELECT pin FROM cards WHERE id = 2").await, "sealed(2)");
}

#[tokio::test]
async fn a_database_from_before_history_takes_writes_and_gains_it_by_set_up() {
    let app = Site::app().await;
    app.sql("DROP TABLE rebase.mcp_history, rebase.mcp_audit; DROP FUNCTION rebase.record_change, rebase.can_hold; UPDATE rebase.schema_meta SET value = '3' WHERE key = 'mcp_format'").await;
    let ann = app.user("ann").await;
    ann.update("notes", 1, json!({ "stars": 4 })).await.unwrap();
    assert_mentions(
        &ann.refused("list_changes", json!({}), "HISTORY_UNAVAILABLE").await,
        &["rebase db setup"],
    );
    app.run("db setup").await.success();
    assert_eq!(changes(&ann, json!({})).await, [] as [Value; 0]);
    ann.update("notes", 1, json!({ "stars": 5 })).await.unwrap();
    assert_eq!(latest(&ann).await["previous_values"], json!({ "stars": 4 }));
}

#[tokio::test]
async fn an_undo_tells_of_a_trigger_and_spares_what_was_added_since() {
    let database = TestDatabase::with_schema(
        "CREATE TABLE words (id int PRIMARY KEY, word text); ALTER TABLE words ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON words USING (true);
         CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.word := new.word || ''!''; RETURN new; END';
         CREATE TRIGGER shout BEFORE INSERT ON words FOR EACH ROW EXECUTE FUNCTION shout()",
    )
    .await
    .unwrap();
    let ann = Agent::user(&database, "ann").await;
    ann.create("words", json!({ "id": 1, "word": "a" })).await.unwrap();
    ann.delete("words", 1).await.unwrap();
    assert_mentions(text(&undo(&ann, &latest(&ann).await).await.unwrap()["note"]), &["A trigger"]);
    database
        .sql("ALTER TABLE words ADD meaning text; UPDATE words SET meaning = 'hard work'")
        .await
        .unwrap();
    assert_eq!(undo(&ann, &latest(&ann).await).await.unwrap_err().code, "CHANGED_SINCE");
}
