//! `rebase db setup`.

use rebase::harness::TestDatabase;
use rebase::{EphemeralServer, SetupOptions};
use serde_json::json;

use crate::support::{
    Agent, COUNT_NOTES, NOTES, assert_mentions, notes, open_database, own_server, rebase,
};

/// Everything about the user's tables and policies but their grants.
const DEFINITIONS: &str = "
    SELECT relname, relrowsecurity, relforcerowsecurity, relowner, relnatts FROM pg_class
    WHERE relnamespace = 'public'::regnamespace ORDER BY 1;
    SELECT * FROM pg_policies ORDER BY tablename, policyname";

#[tokio::test]
async fn until_then_every_tool_names_the_command() {
    let database = TestDatabase::empty().await.unwrap();
    database.sql("CREATE TABLE notes (id int PRIMARY KEY)").await.unwrap();
    let agent = Agent::service(&database).await;
    assert_eq!(agent.0.peer().list_all_tools().await.unwrap().len(), 22);
    assert_mentions(
        &agent.refused("list_collections", json!({}), "NOT_SET_UP").await,
        &["`rebase db setup`"],
    );
    assert_mentions(
        &agent.create("notes", json!({"id": 1})).await.unwrap_err().text,
        &["`rebase db setup`"],
    );

    rebase(database.url(), &["db", "setup"]).await.success();
    assert_eq!(agent.create("notes", json!({"id": 1})).await.unwrap(), json!({"id": 1}));
}

#[tokio::test]
async fn it_changes_no_table_or_policy_and_does_nothing_the_second_time() {
    let database = TestDatabase::with_schema("").await.unwrap();
    database.sql(NOTES).await.unwrap();
    let before = database.sql(DEFINITIONS).await.unwrap();
    for (flags, is_needed) in [
        (&[][..], true),
        (&[], false),
        (&["--admin-policies"], true),
        (&["--admin-policies"], false),
    ] {
        let report =
            rebase(database.url(), &[&["db", "setup", "--json"], flags].concat()).await.json();
        assert_eq!(report["statements"] != json!([]), is_needed, "{report}");
        assert_eq!(database.sql(DEFINITIONS).await.unwrap() == before, flags.is_empty());
    }
    let added = "SELECT policyname, cmd, roles FROM pg_policies WHERE tablename = 'inbox' AND policyname <> 'drop_in' ORDER BY 1";
    assert_eq!(
        database.sql(added).await.unwrap(),
        "inbox_default_admin_read|SELECT|{rebase_admin}\ninbox_default_admin_write_delete|DELETE|{rebase_admin}\n\
         inbox_default_admin_write_insert|INSERT|{rebase_admin}\ninbox_default_admin_write_update|UPDATE|{rebase_admin}"
    );
}

#[tokio::test]
async fn a_dry_run_changes_nothing_and_prints_a_script_that_works() {
    let server = own_server(&[]);
    let database = TestDatabase::empty_on(&server).await.unwrap();
    database.sql(&NOTES.replace("rebase.uid()", "current_setting('app.uid')")).await.unwrap();
    let script = rebase(database.url(), &["db", "setup", "--dry-run", "--admin-policies"]).await;
    assert_eq!(
        database.sql("SELECT to_regrole('rebase_user'), to_regnamespace('rebase')").await.unwrap(),
        "|"
    );

    database.sql(script.success()).await.unwrap();
    assert_eq!(rebase(database.url(), &COUNT_NOTES).await.json(), json!({"count": 2}));
    assert_mentions(
        rebase(database.url(), &["db", "setup", "--admin-policies"]).await.success(),
        &["Nothing to do"],
    );
}

#[tokio::test]
async fn it_grants_what_policies_and_triggers_need_and_no_more() {
    let database = TestDatabase::with_schema("
        CREATE SCHEMA private;
        CREATE TABLE private.members (uid text, team int);
        CREATE TABLE private.bans (uid text);
        CREATE TABLE private.audit (id serial, what text);
        CREATE TABLE private.behind_definer (id int);
        CREATE TABLE unrelated (id int);
        CREATE TABLE reasons (); CREATE TABLE private.reasons ();
        CREATE FUNCTION private.is_banned() RETURNS boolean LANGUAGE plpgsql STABLE
            AS 'BEGIN -- Some day, delete from unrelated.
                RETURN EXISTS (SELECT FROM private.bans b, reasons WHERE uid = rebase.uid()); END';
        CREATE FUNCTION private.is_open() RETURNS boolean LANGUAGE sql SECURITY DEFINER
            AS 'SELECT NOT EXISTS (SELECT FROM private.behind_definer)';
        CREATE FUNCTION private.log() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN RAISE DEBUG ''--''; INSERT INTO private.audit (what) VALUES (tg_op); RETURN new; END';
        REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA private FROM PUBLIC;
        CREATE TABLE tasks (id serial PRIMARY KEY, team int) PARTITION BY RANGE (id);
        CREATE TABLE all_tasks PARTITION OF tasks DEFAULT;
        CREATE TRIGGER log AFTER INSERT ON all_tasks FOR EACH ROW EXECUTE FUNCTION private.log();
        ALTER TABLE tasks ENABLE ROW LEVEL SECURITY;
        CREATE POLICY team ON tasks USING (
            team IN (SELECT team FROM private.members WHERE uid = rebase.uid()) AND NOT private.is_banned() AND private.is_open()
        );
        INSERT INTO private.members VALUES ('ann', 1)").await.unwrap();
    let (ann, bo) = (Agent::user(&database, "ann").await, Agent::user(&database, "bo").await);
    ann.create("tasks", json!({"team": 1})).await.unwrap();
    assert_eq!(bo.ids("tasks", json!({})).await, json!([]));

    let granted = "SELECT table_name, string_agg(privilege_type, ',' ORDER BY privilege_type) FROM information_schema.table_privileges
                   WHERE grantee = 'rebase_user' GROUP BY 1 ORDER BY 1; SELECT count(*) FROM pg_default_acl";
    assert_eq!(
        database.sql(granted).await.unwrap(),
        "audit|INSERT\nbans|SELECT\nmcp_history|INSERT,SELECT\nmembers|SELECT\nreasons|SELECT\ntasks|DELETE,INSERT,SELECT,UPDATE\n0"
    );
}

#[tokio::test]
async fn it_names_what_no_caller_can_satisfy() {
    let database = notes().await;
    database.sql("
        CREATE FUNCTION inner_tenant() RETURNS text LANGUAGE sql AS $$ SELECT current_setting('app.tenant', true) $$;
        CREATE FUNCTION tenant() RETURNS text LANGUAGE sql AS 'SELECT public.inner_tenant()';
        CREATE POLICY by_tenant ON notes USING (body = tenant());
        CREATE POLICY for_monitors ON notes TO pg_monitor USING (true);
        CREATE POLICY by_login ON notes USING (owner_id = current_user);
        CREATE TABLE closed (id int); ALTER TABLE closed ENABLE ROW LEVEL SECURITY;
        CREATE TABLE unguarded (id int)").await.unwrap();
    insta::assert_snapshot!(rebase(database.url(), &["db", "setup"]).await.success());
}

/// A database with an owner that is no superuser, as a host hands them out. Returns its URL.
async fn hosted_database(server: &EphemeralServer, root: &TestDatabase, name: &str) -> String {
    root.sql(&format!("CREATE ROLE {name} LOGIN CREATEROLE PASSWORD 'pw'")).await.unwrap();
    root.sql(&format!("CREATE DATABASE {name} OWNER {name}")).await.unwrap();
    let url = format!("postgres://{name}:pw@127.0.0.1:{}/{name}", server.port());
    rebase(&url, &["db", "setup"]).await.success();
    run_as(&url, NOTES).await.unwrap();
    rebase(&url, &["db", "setup", "--admin-policies"]).await.success();
    url
}

async fn run_as(url: &str, script: &str) -> Result<(), tokio_postgres::Error> {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    client.batch_execute(script).await
}

#[tokio::test]
async fn two_hosted_owners_each_get_their_own_database_only() {
    let server = own_server(&[]);
    let root = TestDatabase::empty_on(&server).await.unwrap();
    let (first, second) = (
        hosted_database(&server, &root, "first").await,
        hosted_database(&server, &root, "second").await,
    );
    let mut roles = Vec::new();
    for url in [&first, &second] {
        assert_eq!(rebase(url, &COUNT_NOTES).await.json(), json!({"count": 2}));
        assert_eq!(rebase(url, &COUNT_NOTES[..3]).await.json(), json!({"count": 3}));
        let report = rebase(url, &["db", "setup", "--json"]).await.json();
        assert_eq!(report["statements"], json!([]));
        roles.extend(
            ["requestRole", "adminRole"].map(|role| report[role].as_str().unwrap().to_owned()),
        );
    }
    assert_eq!(roles[0], "rebase_user");

    let inherited = "SELECT count(*) FROM pg_roles login, pg_roles ours WHERE login.rolname IN ('first', 'second')
                     AND ours.rolname ~ '^rebase_(admin|user(_\\d+)?(_admin)?)$' AND pg_has_role(login.oid, ours.oid, 'USAGE')";
    assert_eq!(root.sql(inherited).await.unwrap(), "0");
    for crossed in [first.replace("/first:", "/second:"), second.replace("/second:", "/first:")] {
        for role in roles.iter().map(String::as_str).chain(["NONE"]) {
            let error = run_as(&crossed, &format!("SET ROLE {role}; SELECT * FROM notes"))
                .await
                .unwrap_err();
            assert_eq!(
                error.code(),
                Some(&tokio_postgres::error::SqlState::INSUFFICIENT_PRIVILEGE),
                "{role}"
            );
        }
    }
    assert_mentions(
        rebase(&second, &["db", "setup", "--request-role", "rebase_user"]).await.failure(),
        &["another database"],
    );
}

#[tokio::test]
async fn a_login_that_cannot_do_it_has_an_administrator_run_its_script() {
    let server = own_server(&[]);
    let root = TestDatabase::empty_on(&server).await.unwrap();
    hosted_database(&server, &root, "neighbour").await;
    root.sql("CREATE ROLE weak LOGIN PASSWORD 'pw'").await.unwrap();
    root.sql("CREATE DATABASE weak OWNER weak").await.unwrap();
    let url = format!("postgres://weak:pw@127.0.0.1:{}/weak", server.port());
    assert_mentions(rebase(&url, &["db", "setup"]).await.failure(), &["CREATEROLE", "--dry-run"]);

    run_as(&server.url_of("weak"), rebase(&url, &["db", "setup", "--dry-run"]).await.success())
        .await
        .unwrap();
    run_as(&url, NOTES).await.unwrap();
    rebase(&url, &["db", "setup"]).await.success();
    assert_eq!(rebase(&url, &COUNT_NOTES).await.json(), json!({"count": 2}));
    assert!(run_as(&url, "SET ROLE rebase_user").await.is_err());
}

#[tokio::test]
async fn set_ups_of_several_databases_can_race() {
    let server = own_server(&[]);
    let mut databases = Vec::new();
    for _ in 0..4 {
        databases.push(TestDatabase::empty_on(&server).await.unwrap());
    }
    let twice_each = databases
        .iter()
        .chain(&databases)
        .map(|database| database.engine().set_up(SetupOptions::default()));
    for report in futures_util::future::join_all(twice_each).await {
        assert_eq!(report.unwrap().admin_role.as_deref(), Some("rebase_user_admin"));
    }
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let database = notes().await;
    database
        .sql("UPDATE rebase.schema_meta SET value = '99' WHERE key = 'mcp_format'")
        .await
        .unwrap();
    for command in [&COUNT_NOTES[..], &["db", "setup"]] {
        assert_mentions(rebase(database.url(), command).await.failure(), &["format 99", "Upgrade"]);
    }
}

#[tokio::test]
async fn it_never_widens_what_somebody_narrowed() {
    let database = notes().await;
    database
        .migrate(
            "
        REVOKE UPDATE, DELETE ON notes FROM rebase_user;
        CREATE TABLE people (id int PRIMARY KEY, is_admin boolean);
        CREATE TABLE teams (id int);
        ALTER TABLE people ENABLE ROW LEVEL SECURITY;
        CREATE POLICY member ON people USING (id IN (SELECT id FROM teams));
        GRANT SELECT (id) ON people TO rebase_user",
        )
        .await
        .unwrap();
    // Our own partial grant is widened, once that table is guarded.
    database.migrate("ALTER TABLE teams ENABLE ROW LEVEL SECURITY").await.unwrap();
    let can_update = "SELECT has_any_column_privilege('rebase_user', name, 'UPDATE') FROM unnest('{notes,people,teams}'::text[]) name";
    assert_eq!(database.sql(can_update).await.unwrap(), "f\nf\nt");
    assert_mentions(
        rebase(database.url(), &["db", "setup"]).await.success(),
        &["Nothing to do", "public.notes, public.people"],
    );
}

#[tokio::test]
async fn it_follows_domains_and_indexes() {
    let (_database, agent) = open_database("
        ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
        CREATE SEQUENCE numbers;
        CREATE FUNCTION is_even(int) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1 % 2 = 0; END';
        CREATE FUNCTION half(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1 / 2; END';
        CREATE DOMAIN numbered AS int DEFAULT nextval('numbers');
        CREATE DOMAIN even AS int NOT NULL CHECK (is_even(VALUE));
        CREATE TABLE pairs (id numbered PRIMARY KEY, size even);
        CREATE INDEX ON pairs (half(size))").await;
    assert_eq!(agent.describe("pairs").await["create"]["required"], json!(["size"]));
    assert_eq!(
        agent.create("pairs", json!({"size": 2})).await.unwrap(),
        json!({"id": 1, "size": 2})
    );
}
