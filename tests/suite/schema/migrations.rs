//! `db generate` and `db migrate`.

use rebase::harness::TestDatabase;

use crate::support::{Files, assert_mentions, module, structure};

const DIRECTORY: &str = "/backend/drizzle/migrations";

/// A project with one migration that was written by hand, and applied.
async fn migrated() -> (Files, TestDatabase) {
    let first = "CREATE TABLE t (id int PRIMARY KEY, a text CONSTRAINT filled CHECK (a <> '')); CREATE VIEW v AS SELECT 1; CREATE SEQUENCE s;
                 INSERT INTO t VALUES (1, 'x;y'); do $x$ begin perform 1; perform 2; end $x$; -- a;b \\ é";
    let (files, database) = (
        Files::new(&[(&format!("{DIRECTORY}/1_first.sql"), first)]),
        TestDatabase::empty().await.unwrap(),
    );
    assert_mentions(files.run_on(&database, "db migrate").await.success(), &["1_first.sql"]);
    (files, database)
}

#[tokio::test]
async fn generated_files_are_in_atlas_layout_and_need_no_database() {
    let files = Files::new(&[(
        "index.ts",
        &module(
            "define({ slug: 'a', securityRules: own, properties: { id, owner: text, old: text } });",
        ),
    )]);
    files.write("/.env", "DATABASE_URL=postgres://nobody@127.0.0.1:1/none");
    let first = files.run("db generate --json").await.json()["file"].as_str().unwrap().to_owned();
    assert_mentions(files.run("db generate").await.success(), &["Nothing to write"]);
    files.edit("index.ts", ", old: text", "");
    assert_mentions(
        files.run("db generate tidyUp").await.success(),
        &["_tidy_up.sql", "destructive", "drop column old"],
    );

    let name = first.rsplit('/').next().unwrap();
    assert!(
        name.len() == "20310504093000_initial.sql".len() && name.ends_with("_initial.sql"),
        "{name}"
    );
    assert_mentions(
        &files.read(&format!("/{first}")),
        &["CREATE TABLE", "ENABLE ROW LEVEL SECURITY", "CREATE POLICY"],
    );
    let sum = files.read(&format!("{DIRECTORY}/atlas.sum"));
    let lines: Vec<_> = sum.lines().collect();
    assert!(
        lines.len() == 3
            && lines[0].starts_with("h1:")
            && lines[1].starts_with(&format!("{name} h1:")),
        "{sum}"
    );
}

#[tokio::test]
async fn pending_files_are_applied_once_and_all_or_none() {
    let (files, database) = migrated().await;
    assert_mentions(files.run_on(&database, "db migrate").await.success(), &["Nothing to do"]);
    let before = structure(&database).await;
    files.write(&format!("{DIRECTORY}/2_good.sql"), "CREATE TABLE u ();");
    for (script, words) in [
        ("CREATE TABLE w (); SELECT 1/0;", "division by zero"),
        ("CREATE TABLE w (); COMMIT; SELECT 1/0;", "take out BEGIN, COMMIT"),
    ] {
        files.write(&format!("{DIRECTORY}/3_bad.sql"), script);
        assert_mentions(
            files.run_on(&database, "db migrate").await.failure(),
            &["Nothing was applied", "3_bad.sql", words],
        );
        assert_eq!(structure(&database).await, before);
    }
}

#[tokio::test]
async fn a_new_enum_value_is_committed_before_the_file_that_uses_it() {
    let (files, database) = migrated().await;
    files.write(&format!("{DIRECTORY}/2_type.sql"), "CREATE TYPE mood AS ENUM ('ok');");
    files.run_on(&database, "db migrate").await.success();
    files.write(&format!("{DIRECTORY}/3_value.sql"), "ALTER TYPE mood ADD VALUE 'fine';");
    files.write(&format!("{DIRECTORY}/4_use.sql"), "ALTER TABLE t ADD m mood DEFAULT 'fine';");
    assert_eq!(
        files.run_on(&database, "db migrate --json").await.json()["applied"],
        serde_json::json!(["3_value.sql", "4_use.sql"])
    );
}

#[tokio::test]
async fn loss_is_refused_by_what_a_file_does_however_it_is_spelled() {
    let (files, database) = migrated().await;
    let before = structure(&database).await;
    for (script, words) in [
        ("DROP TABLE t", "drops t"),
        ("DO $$ BEGIN EXECUTE 'DR' || 'OP VIEW v'; END $$", "drops v"),
        ("ALTER TABLE t DROP a; ALTER TABLE t ADD a text", "drops the column a of t"),
        ("ALTER TABLE t ALTER id TYPE smallint", "changes to smallint the column id of t"),
        ("ALTER TABLE t DROP CONSTRAINT filled", "drops the constraint filled of t"),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey", "changes the key of t"),
        ("TRUNCATE t; INSERT INTO t VALUES (2)", "truncates or converts all rows of t"),
        ("ALTER TABLE t ALTER a TYPE text USING upper(a)", "converts all rows of t"),
        ("DROP SEQUENCE s", "drops s"),
        (
            "WITH gone AS (DELETE FROM t RETURNING 1) SELECT FROM gone",
            "updates or deletes rows of t",
        ),
        ("UPDATE t SET a = NULL", "updates or deletes rows of t"),
    ] {
        files.write(&format!("{DIRECTORY}/2_next.sql"), format!("CREATE TABLE fine (); {script}"));
        assert_mentions(
            files.run_on(&database, "db migrate --refuse-destructive").await.failure(),
            &["Nothing was applied", words],
        );
    }
    assert_eq!(
        (structure(&database).await, database.sql("TABLE t").await.unwrap()),
        (before, "1|x;y".to_owned())
    );

    files.write(
        &format!("{DIRECTORY}/2_next.sql"),
        "ALTER TABLE t RENAME a TO b; ALTER TABLE t ALTER id TYPE bigint; -- not a DROP TABLE",
    );
    files.run_on(&database, "db migrate --refuse-destructive").await.success();
    files.write(&format!("{DIRECTORY}/3_last.sql"), "DROP TABLE t");
    files.run_on(&database, "db migrate").await.success();
}

#[tokio::test]
async fn history_cannot_be_rewritten_but_line_ends_do_not_count() {
    let (files, database) = migrated().await;
    let first = format!("{DIRECTORY}/1_first.sql");
    files.write(&first, format!("\u{feff}{}", files.read(&first).replace('\n', "\r\n")));
    files.write(&format!("{DIRECTORY}/3_third.sql"), "");
    files.run_on(&database, "db migrate").await.success();

    files.write(&format!("{DIRECTORY}/2_late.sql"), "");
    assert_mentions(
        files.run_on(&database, "db migrate").await.failure(),
        &["2_late.sql is older"],
    );
    files.edit(&first, "x;y", "z");
    assert_mentions(
        files.run_on(&database, "db migrate").await.failure(),
        &["1_first.sql", "has changed"],
    );
    std::fs::remove_file(files.path(&first)).unwrap();
    assert_mentions(files.run_on(&database, "db migrate").await.failure(), &["no such file"]);
}

#[tokio::test]
async fn a_baseline_adopts_a_database_that_was_pushed() {
    let files = Files::new(&[
        (&format!("{DIRECTORY}/1_a.sql"), "CREATE TABLE a ()"),
        (&format!("{DIRECTORY}/2_b.sql"), "CREATE TABLE b ()"),
    ]);
    let database = TestDatabase::with_schema("CREATE TABLE a ()").await.unwrap();
    assert_mentions(
        files.run_on(&database, "db migrate").await.failure(),
        &["already exists", "--baseline 1"],
    );
    assert_mentions(
        files.run_on(&database, "db migrate --baseline 7").await.failure(),
        &["No migration has the version", "1, 2"],
    );
    assert_eq!(
        files.run_on(&database, "db migrate --baseline 1 --json").await.json()["applied"],
        serde_json::json!(["2_b.sql"])
    );
}
