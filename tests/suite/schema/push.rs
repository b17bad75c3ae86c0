//! `db push`: what it changes, what it refuses, and what it leaves alone.

use rebase::harness::TestDatabase;
use serde_json::json;

use crate::support::{App, Files, assert_mentions, module, notes, structure};

const NOTES: &str = "define({ slug: 'notes', securityRules: [{ name: 'shared', access: 'public' }], properties: {
    id, title: text, count: { type: 'number', columnType: 'integer' }, state: { ...text, enum: ['a', 'b'] } } });";

async fn with_a_note() -> App {
    let app = App::of_common(NOTES).await;
    app.sql("INSERT INTO notes VALUES (1, 'kept', 70000, 'a')").await;
    app
}

#[tokio::test]
async fn a_destructive_change_is_refused_with_its_plan_until_a_person_allows_it() {
    for (from, to, words) in [
        ("title: text,", "", "drop column title"),
        ("title: text", "heading: text", "keep the data with columnName: \"title\""),
        ("columnType: 'integer'", "columnType: 'real'", "from integer to real"),
        ("['a', 'b']", "['a']", "remove 'b' from the enum"),
        (
            "id, title: text",
            "id: { type: 'number', isId: true }, title: { ...text, isId: true }",
            "change the key from id to id, title",
        ),
    ] {
        let app = with_a_note().await;
        let before = structure(&app.database).await;
        app.edit(from, to);
        app.edit("properties: {", "properties: { harmless: text,");
        assert_mentions(
            app.run("db push").await.failure(),
            &[words, "harmless", "rebase db backup", "--allow-destructive"],
        );
        assert_mentions(app.run("db push --dry-run").await.success(), &["-- DESTRUCTIVE: ", words]);
        assert_eq!(structure(&app.database).await, before);
        app.run("db push --allow-destructive").await.success();
        assert_mentions(app.run("db push").await.success(), &["Nothing to do"]);
    }
}

#[tokio::test]
async fn a_change_that_loses_nothing_needs_no_consent_and_keeps_the_rows() {
    let app = with_a_note().await;
    for (from, to) in [
        (
            "title: text",
            "heading: { ...text, columnName: 'title', validation: { required: true, unique: true } }",
        ),
        ("columnType: 'integer'", "columnType: 'bigint', defaultValue: 1"),
        ("['a', 'b']", "['z', 'a', 'm', 'b']"),
        ("['z', 'a', 'm', 'b'] }", "['b', 'a', 'm', 'z', 'new'], defaultValue: 'new' }"),
        ("access: 'public'", "using: \"{state} <> 'z' AND {count} > 0\""),
        ("columnType: 'bigint'", "columnType: 'numeric'"),
    ] {
        app.edit(from, to);
        assert_mentions(app.run("db push").await.success(), &["Pushed"]);
        assert_mentions(app.run("db push").await.success(), &["Nothing to do"]);
    }
    assert_eq!(
        app.user("ann").await.get("notes", 1).await,
        json!({ "id": 1, "heading": "kept", "count": 70000, "state": "a" })
    );
}

#[tokio::test]
async fn a_push_that_fails_part_way_changes_nothing() {
    let app = with_a_note().await;
    let before = structure(&app.database).await;
    app.edit("define({", "define({ slug: 'more', properties: {} }); define({");
    for (from, to, words) in [
        (
            "title: text",
            "title: text, due: { ...text, validation: { required: true } }",
            "Add it as optional",
        ),
        ("access: 'public'", "using: 'no_such_function()'", "add the policy shared"),
        ("columnType: 'integer'", "columnType: 'smallint'", "out of range"),
        (
            "title: text",
            "title: { ...text, columnType: 'varchar', validation: { max: 2 } }",
            "too long",
        ),
        (
            "access: 'public' }",
            "access: 'public' }, { mode: 'restrictive', pgRoles: ['pg_monitor'] }",
            "would not bind callers",
        ),
    ] {
        app.edit(from, to);
        assert_mentions(
            app.run("db push --allow-destructive").await.failure(),
            &["Nothing was changed", words],
        );
        assert_eq!(structure(&app.database).await, before);
        app.edit(to, from);
    }
}

#[tokio::test]
async fn a_policy_goes_with_its_rule_and_what_was_made_by_hand_stays() {
    let app = with_a_note().await;
    let by_hand = "CREATE POLICY mine ON notes FOR DELETE USING (false); CREATE INDEX by_title ON notes (title);
                   ALTER TABLE notes ADD CONSTRAINT sane CHECK (count > 0); CREATE TABLE other (); CREATE VIEW seen AS SELECT 1";
    app.sql(by_hand).await;
    app.edit("{ name: 'shared', access: 'public' }", "{ operation: 'insert', access: 'public' }");
    assert_mentions(
        app.run("db push").await.success(),
        &["drop the policy shared", "the policy mine comes from no rule"],
    );
    assert_eq!(app.user("ann").await.ids("notes", json!({})).await, json!([]));
    app.edit(
        "securityRules: [{ operation: 'insert', access: 'public' }]",
        "disableDefaultPolicies: true",
    );
    app.run("db push").await.success();
    assert_eq!(
        app.sql("SELECT policyname FROM pg_policies WHERE schemaname = 'public'").await,
        "mine"
    );
    assert_mentions(
        &structure(&app.database).await,
        &["by_title", "constraint sane", "rls other f", "rls seen"],
    );
}

#[tokio::test]
async fn any_edit_of_a_named_rule_reaches_its_policy() {
    let app = App::of(
        "define({ slug: 'members', properties: { org: text } });
         define({ slug: 'docs', properties: { a: text, b: { ...text, columnType: 'varchar' } }, securityRules: [
           { name: 'r', using: \"{a} <> ANY (SELECT org FROM members) AND {b} IN ('x', 'y') AND true\" }] });",
    )
    .await;
    app.sql("CREATE FUNCTION is_open() RETURNS boolean LANGUAGE sql RETURN true").await;
    for (from, to) in [("{a} <>", "{b} <>"), ("<> ANY", "= ALL"), ("AND true", "AND is_open()")] {
        assert_mentions(app.run("db push").await.success(), &["Nothing to do"]);
        app.edit(from, to);
        assert_mentions(app.run("db push").await.success(), &["drop the outdated policy r"]);
    }
}

#[tokio::test]
async fn a_renamed_table_loses_the_policies_that_it_had_under_its_old_name() {
    let app = App::of("define({ slug: 'a', securityRules: open, properties: {} });").await;
    app.sql("INSERT INTO a DEFAULT VALUES; ALTER TABLE a RENAME TO b").await;
    app.edit("slug: 'a', securityRules: open", "slug: 'b'");
    app.run("db push").await.success();
    assert_eq!(app.user("ann").await.ids("b", json!({})).await, json!([]));
}

#[tokio::test]
async fn a_policy_that_was_altered_by_hand_is_put_back() {
    let app = App::of("define({ slug: 'notes', securityRules: [{ name: 'own', ownerField: 'owner' }], properties: { id, owner: text }, indexes: [{ on: ['owner'], reason: 'the policy' }] });").await;
    let before = structure(&app.database).await;
    for tampering in [
        "ALTER POLICY own ON notes USING (true)",
        "ALTER POLICY own ON notes WITH CHECK (owner <> '')",
        "ALTER POLICY own ON notes TO pg_monitor",
        "ALTER TABLE notes DISABLE ROW LEVEL SECURITY",
    ] {
        app.sql(tampering).await;
        let doctor = app.run("doctor --policies").await;
        assert!(doctor.code == Some(1) && doctor.stdout.contains("policies: ERROR"), "{doctor:?}");
        app.run("db push").await.success();
        assert_eq!(structure(&app.database).await, before);
    }
    assert_eq!(app.run("doctor --policies").await.success(), "policies: ok");
}

#[tokio::test]
async fn turning_rls_on_for_a_table_that_another_role_uses_is_destructive() {
    let database = TestDatabase::empty().await.unwrap();
    database.sql("CREATE TABLE notes (id text PRIMARY KEY DEFAULT gen_random_uuid()::text); CREATE ROLE reporting_of_push; GRANT SELECT (id) ON notes TO reporting_of_push").await.unwrap();
    let files = Files::new(&[("index.ts", &module("define({ slug: 'notes', properties: {} });"))]);
    assert_mentions(
        files.run_on(&database, "db push").await.failure(),
        &["reporting_of_push", "--allow-destructive"],
    );
    assert_eq!(database.sql("SELECT to_regnamespace('rebase')").await.unwrap(), "");
    database.sql("REVOKE ALL ON notes FROM reporting_of_push").await.unwrap();
    files.run_on(&database, "db push").await.success();
}

#[tokio::test]
async fn a_table_has_its_policies_from_the_moment_that_it_can_be_seen() {
    let database = notes().await;
    // As in a database that Rebase prepared, where a new table is granted at once.
    database.sql("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO rebase_user").await.unwrap();
    let files = Files::new(&[(
        "index.ts",
        &module("define({ slug: 'fresh', securityRules: own, properties: { owner: text } });"),
    )]);
    files.run_on(&database, "db push").await.success();
    let transactions = "SELECT count(DISTINCT x), count(*) FROM (SELECT xmin::text FROM pg_attribute WHERE attrelid = 'fresh'::regclass AND attnum = 1 \
                        UNION ALL SELECT xmin::text FROM pg_class WHERE relname = 'fresh' AND relrowsecurity \
                        UNION ALL SELECT xmin::text FROM pg_policy WHERE polrelid = 'fresh'::regclass) made(x)";
    assert_eq!(database.sql(transactions).await.unwrap(), "1|7");
}

#[tokio::test]
async fn pushes_take_turns_and_do_not_wait_for_ever_on_a_table() {
    let (database, files) =
        (TestDatabase::empty().await.unwrap(), Files::new(&[("index.ts", &module(NOTES))]));
    let outcomes =
        futures_util::future::join_all((0..4).map(|_| files.run_on(&database, "db push"))).await;
    assert_eq!(
        outcomes.iter().filter(|outcome| outcome.success().starts_with("Pushed")).count(),
        1
    );

    files.edit("index.ts", "title: text", "title: text, more: text");
    files.write("/.env", "REBASE_LOCK_TIMEOUT_MS=50");
    database.sql("BEGIN; SELECT FROM notes").await.unwrap();
    assert_mentions(
        files.run_on(&database, "db push").await.failure(),
        &["Nothing was changed", "lock timeout", "Try again"],
    );
    database.sql("COMMIT").await.unwrap();
    files.run_on(&database, "db push").await.success();
}

#[tokio::test]
async fn a_database_of_the_first_format_is_served_as_it_is_and_upgraded_by_a_push() {
    let database = notes().await;
    let rows = database.sql("SELECT * FROM notes").await.unwrap();
    database.sql("DROP TABLE rebase.atlas_schema_revisions, rebase.api_keys, rebase.refresh_tokens, rebase.mcp_grants CASCADE; \
                  DROP FUNCTION rebase.iso, rebase.stamp_column, rebase.search_words, rebase.search_strings; \
                  UPDATE rebase.schema_meta SET value = '1' WHERE key = 'mcp_format'").await.unwrap();
    crate::support::rebase(database.url(), &crate::support::COUNT_NOTES).await.success();
    let files = Files::new(&[(
        "index.ts",
        &module(
            "define({ slug: 'fresh', properties: { at: { type: 'date', autoValue: 'on_update' } } });",
        ),
    )]);
    files.run_on(&database, "db push").await.success();
    assert_eq!(
        database
            .sql("SELECT value FROM rebase.schema_meta WHERE key = 'mcp_format'")
            .await
            .unwrap(),
        "5"
    );
    assert_eq!(database.sql("SELECT * FROM notes").await.unwrap(), rows);
}
