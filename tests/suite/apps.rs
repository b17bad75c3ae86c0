//! Apps that had their own roles and policies before they met us.

use rebase::EphemeralServer;
use rebase::harness::TestDatabase;
use serde_json::json;

use crate::support::{assert_mentions, column, notes, own_server, rebase};

const APP: &str = "
    CREATE ROLE app_user NOLOGIN;
    CREATE TABLE invoices (id int PRIMARY KEY, tenant int NOT NULL, amount int, margin int);
    CREATE TABLE internal (id int);
    ALTER TABLE invoices ENABLE ROW LEVEL SECURITY;
    ALTER TABLE internal ENABLE ROW LEVEL SECURITY;
    CREATE POLICY by_tenant ON invoices TO app_user USING (tenant = current_setting('app.tenant')::int);
    GRANT SELECT (id, tenant, amount), UPDATE (amount) ON invoices TO app_user;
    INSERT INTO invoices VALUES (1, 1, 10, 77), (2, 2, 20, 77)";

const LIST: [&str; 3] = ["call", "list_documents", r#"{"collection": "invoices"}"#];

async fn app() -> (EphemeralServer, TestDatabase) {
    let server = own_server(&[]);
    let database = TestDatabase::empty_on(&server).await.unwrap();
    database.sql(APP).await.unwrap();
    (server, database)
}

#[tokio::test]
async fn its_role_and_settings_work_with_no_set_up_at_all() {
    let (_server, database) = app().await;
    let call = async |tool, arguments, flags: &[&str]| {
        rebase(
            database.url(),
            &[&["call", tool, arguments, "--request-role", "app_user", "--as", "ann"], flags]
                .concat(),
        )
        .await
    };
    let tenant = ["--set", "app.tenant=2"];
    let row = r#"{"id":2,"tenant":2,"amount":20}"#;
    assert_eq!(
        call(LIST[1], LIST[2], &tenant).await.json()["data"].to_string(),
        format!("[{row}]")
    );
    assert_mentions(
        call(LIST[1], LIST[2], &[]).await.failure(),
        &["app.tenant", "--set", "SETTING_MISSING"],
    );

    let written_back = format!(r#"{{"collection": "invoices", "id": 2, "data": {row}}}"#);
    assert_eq!(call("update_document", &written_back, &tenant).await.success(), row);
    for (tool, arguments, code) in [
        (
            "update_document",
            r#"{"collection": "invoices", "id": 1, "data": {"amount": 0}}"#,
            "NOT_FOUND",
        ),
        (
            "update_document",
            r#"{"collection": "invoices", "id": 2, "data": {"tenant": 1}}"#,
            "FIELD_NOT_WRITABLE",
        ),
        ("delete_document", r#"{"collection": "invoices", "id": 2}"#, "DB_PERMISSION_DENIED"),
        (
            "list_documents",
            r#"{"collection": "invoices", "where": {"margin": 77}}"#,
            "UNKNOWN_FILTER_FIELD",
        ),
    ] {
        assert_mentions(call(tool, arguments, &tenant).await.failure(), &[code]);
    }
}

#[tokio::test]
async fn set_up_records_its_role_and_leaves_its_grants_alone() {
    let (_server, database) = app().await;
    let grants = "SELECT table_name, privilege_type, column_name FROM information_schema.column_privileges WHERE grantee = 'app_user' AND table_schema = 'public' ORDER BY 1, 2, 3";
    let before = database.sql(grants).await.unwrap();
    let report = rebase(database.url(), &["db", "setup", "--request-role", "app_user"]).await;
    assert_mentions(
        report.success(),
        &["--set app.tenant=VALUE", "REBASE_RLS_GRANTS=managed", "public.internal"],
    );
    assert_eq!(database.sql(grants).await.unwrap(), before);

    let with = async |setting| {
        rebase(database.url(), &[&LIST[..], &["--set", setting]].concat()).await.json()
    };
    assert_eq!(column(&with("app.tenant=1").await, "id"), json!([1]));
    assert_mentions(with("app.tenant=3").await["meta"]["note"].as_str().unwrap(), &["by_tenant"]);
}

#[tokio::test]
async fn a_role_that_escapes_its_policies_is_never_used() {
    let (_server, database) = app().await;
    let list = async || {
        rebase(
            database.url(),
            &[&LIST[..], &["--request-role", "app_user", "--as", "ann"]].concat(),
        )
        .await
    };
    database.sql("ALTER TABLE invoices OWNER TO app_user").await.unwrap();
    assert_mentions(list().await.failure(), &["FORCE ROW LEVEL SECURITY"]);
    database.sql("ALTER ROLE app_user BYPASSRLS").await.unwrap();
    assert_mentions(list().await.failure(), &["bypasses row-level security"]);
}

#[tokio::test]
async fn an_unrelated_role_of_the_admin_roles_name_is_not_taken() {
    let (_server, database) = app().await;
    database.sql("CREATE ROLE app_user_admin BYPASSRLS IN ROLE app_user").await.unwrap();
    let report = rebase(database.url(), &["db", "setup", "--json", "--request-role", "app_user"])
        .await
        .json();
    assert_eq!(report["adminRole"], json!(null));
    let page =
        rebase(database.url(), &[&LIST[..], &["--set", "app.tenant=1"]].concat()).await.json();
    assert_eq!(column(&page, "id"), json!([1]));
}

#[tokio::test]
async fn claims_and_roles_reach_its_policies() {
    let database = notes().await;
    let policy = "CREATE POLICY auditors ON notes USING (rebase.roles() = 'auditor,x' AND folder_id = (rebase.jwt() ->> 'folder')::int)";
    database.sql(policy).await.unwrap();
    let ids = async |flags: &[&str]| {
        let list = ["call", "list_documents", r#"{"collection": "notes"}"#, "--as", "cy"];
        column(&rebase(database.url(), &[&list, flags].concat()).await.json(), "id")
    };
    assert_eq!(
        ids(&["--roles", "auditor, x", "--claims", r#"{"folder": 2}"#]).await,
        json!([2, 1])
    );
    assert_eq!(ids(&["--claims", r#"{"folder": 2}"#]).await, json!([2]));
}
