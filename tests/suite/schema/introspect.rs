//! `schema introspect`: files that describe a database so well that pushing them changes nothing.

use rebase::harness::TestDatabase;
use serde_json::json;

use crate::support::{Agent, App, Files, assert_mentions, structure};

const AWKWARD: &str = r#"
    CREATE SCHEMA auth; CREATE FUNCTION auth.uid() RETURNS uuid LANGUAGE sql STABLE RETURN NULL::uuid;
    CREATE SCHEMA sales; CREATE TYPE mood AS ENUM ('ok', 'it''s'); CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE TABLE "Order Lines" (
      "Größe" bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "a:b" varchar(9) NOT NULL DEFAULT 'x`${y}' UNIQUE, "order" char(2),
      "type" mood DEFAULT 'ok', moods mood[], n positive, line1 numeric(6, 2), doubled numeric GENERATED ALWAYS AS (line1 * 2) STORED,
      at timestamp(3), span interval, address inet, grid int[][], raw json, ticket serial, "photoURL" text, clock time,
      __proto__ text, codes varchar(3)[]
    );
    COMMENT ON TABLE "Order Lines" IS 'Ends a comment: */ "';
    CREATE TABLE index (code text UNIQUE, id uuid DEFAULT gen_random_uuid() PRIMARY KEY, parent uuid REFERENCES index ON DELETE CASCADE);
    CREATE TABLE sales.pairs (b text, a int, code text REFERENCES index (code), PRIMARY KEY (a, b)) PARTITION BY HASH (a);
    CREATE TABLE sales.pairs_all PARTITION OF sales.pairs FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    CREATE TABLE class (id smallserial PRIMARY KEY, a int, b text, FOREIGN KEY (a, b) REFERENCES sales.pairs, owner uuid);
    CREATE TABLE class_index (class_id smallint REFERENCES class, index_id uuid REFERENCES index, PRIMARY KEY (class_id, index_id));
    ALTER TABLE index ADD CONSTRAINT again FOREIGN KEY (parent) REFERENCES index;
    CREATE TABLE keyless (a int); CREATE VIEW seen AS SELECT 1 AS one;
    ALTER TABLE class ENABLE ROW LEVEL SECURITY;
    CREATE POLICY "Owners read" ON class FOR SELECT USING (owner = auth.uid() OR b IN ('{x}', 'y'));
    CREATE POLICY adds ON class AS RESTRICTIVE FOR INSERT TO pg_monitor WITH CHECK (EXISTS (SELECT FROM index i WHERE i.code = class.b));
    CREATE POLICY edits ON class FOR UPDATE WITH CHECK (a > 0);
    INSERT INTO sales.pairs VALUES ('x', 1); INSERT INTO class (a, b) VALUES (1, 'x');
"#;

#[tokio::test]
async fn pushing_what_was_introspected_changes_nothing_but_row_level_security() {
    let (database, files) = (TestDatabase::with_schema(AWKWARD).await.unwrap(), Files::none());
    let before = structure(&database).await;
    let written = files.run_on(&database, "schema introspect --schema public,sales").await;
    assert_mentions(
        written.success(),
        &[
            "Order_Lines.ts",
            "sales_pairs.ts",
            "keyless is no table with a primary key",
            "seen is no table",
        ],
    );
    files.run_on(&database, "db push").await.success();
    assert_mentions(files.run_on(&database, "db push").await.success(), &["Nothing to do"]);

    let after = structure(&database).await;
    let lacking = |a: &str, b: &str| {
        a.lines()
            .filter(|line| b.lines().all(|other| other != *line))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    assert!(
        lacking(&before, &after).iter().all(|line| line.starts_with("rls ")),
        "{:#?}",
        lacking(&before, &after)
    );
    // A table that was guarded already is not opened to admins.
    let is_expected = |line: &String| {
        ["rls ", "grant "].iter().any(|kind| line.starts_with(kind))
            || line.contains("_default_admin_") && !line.starts_with("policy class ")
    };
    assert!(lacking(&after, &before).iter().all(is_expected), "{:#?}", lacking(&after, &before));

    let database = database.for_project(files.root()).await.unwrap();
    let service = Agent::service(&database).await;
    assert_eq!(
        service.create("Order Lines", json!({ "line1": 2 })).await.unwrap()["doubled"].as_f64(),
        Some(4.0)
    );
    assert_eq!(
        service
            .call(
                "get_document",
                json!({ "collection": "sales.pairs", "id": "1:::x", "include": "class" })
            )
            .await["class"],
        json!([])
    );
}

#[tokio::test]
async fn a_database_that_was_pushed_can_be_described_again() {
    let source = Files::none();
    source.run("init --yes").await.success();
    let app = App {
        database: TestDatabase::with_project(source.root()).await.unwrap(),
        files: Files::none(),
    };
    let before = structure(&app.database).await;
    app.run("schema introspect").await.success();
    app.run("db push").await.success();
    assert_eq!(structure(&app.database).await, before);
}

#[tokio::test]
async fn files_that_exist_are_kept_unless_that_is_forced() {
    let database = TestDatabase::with_schema("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY, a_id int REFERENCES a)").await.unwrap();
    let mine =
        "export default { slug: 'mine', table: 'a', properties: { id: { type: 'number' } } };";
    let files = Files::new(&[("mine.ts", mine)]);
    assert_eq!(
        files.run_on(&database, "schema introspect --json").await.json()["written"],
        json!(["b.ts"])
    );
    assert_mentions(&files.read("b.ts"), &["import mine from \"./mine.js\""]);
    files.edit("b.ts", "name: \"B\"", "name: \"Edited\"");
    files.run_on(&database, "schema introspect").await.success();
    assert_mentions(&files.read("b.ts"), &["Edited"]);
    files.run_on(&database, "schema introspect --force").await.success();
    assert!(!files.read("b.ts").contains("Edited") && files.read("mine.ts") == mine);
    files.run_on(&database, "db push").await.success();
}
