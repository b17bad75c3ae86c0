//! The doctor's lints: each finds its fault, and its fix ends it.

use rebase::harness::TestDatabase;
use serde_json::Value;

use crate::support::{assert_mentions, rebase};

async fn lints(database: &TestDatabase) -> Vec<Value> {
    let mut report = rebase(database.url(), &["doctor", "--policies", "--json"]).await.json();
    serde_json::from_value(report["checks"][0]["lints"].take()).unwrap_or_default()
}

fn found(lints: &[Value]) -> Vec<String> {
    lints
        .iter()
        .map(|lint| {
            format!(
                "{} {}",
                lint["lint"].as_str().unwrap(),
                lint["subject"].as_str().unwrap().replace("public.", "")
            )
        })
        .collect()
}

#[tokio::test]
async fn each_fault_is_found_and_its_fix_ends_it() {
    let database = TestDatabase::with_schema(
        r#"CREATE TABLE open (id int PRIMARY KEY);
         CREATE TABLE members (org int, "userId" text);
         CREATE TABLE orders (id int PRIMARY KEY, owner text, status text, total numeric, email text);
         CREATE TABLE docs (id int PRIMARY KEY, org int, author uuid);
         ALTER TABLE members ENABLE ROW LEVEL SECURITY;
         ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
         ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
         CREATE POLICY mine ON members USING ((SELECT rebase.uid()) = "userId");
         CREATE POLICY own ON orders FOR SELECT USING (owner = rebase.uid() AND email <> 'rebase.uid()');
         CREATE POLICY anybody ON orders FOR INSERT WITH CHECK (true);
         CREATE POLICY of_org ON docs FOR SELECT USING (org IN (SELECT org FROM members WHERE "userId" = current_setting('app.uid')));
         CREATE POLICY by_author ON docs FOR SELECT USING (author::text = (SELECT rebase.uid()));
         CREATE TABLE events (year int) PARTITION BY LIST (year);
         CREATE TABLE events_old PARTITION OF events DEFAULT;
         ALTER TABLE events ENABLE ROW LEVEL SECURITY;
         CREATE POLICY everybody ON events FOR SELECT USING (true);
         GRANT SELECT ON events_old TO PUBLIC;
         CREATE INDEX ON docs (author);
         CREATE INDEX ON orders (owner);
         CREATE INDEX ON orders (total);
         CREATE INDEX ON orders (lower(email));
         CREATE MATERIALIZED VIEW sums AS SELECT sum(total) FROM orders;
         CREATE FUNCTION all_orders() RETURNS SETOF orders LANGUAGE sql SECURITY DEFINER AS 'SELECT * FROM orders';
         INSERT INTO orders SELECT n, n % 100, (ARRAY['new', 'paid'])[1 + n % 2], n, n FROM generate_series(1, 10000) n;
         ANALYZE orders;"#,
    )
    .await
    .unwrap();
    let before = lints(&database).await;
    insta::assert_snapshot!(rebase(database.url(), &["doctor", "--policies"]).await.success());
    assert_eq!(rebase(database.url(), &["doctor", "--strict"]).await.code, Some(1));

    for fix in before.iter().map(|lint| lint["fix"].as_str().unwrap()) {
        let sql =
            fix.trim_end_matches(", and add policies").replace("<who may>", "owner = rebase.uid()");
        if sql.starts_with(char::is_uppercase) {
            database.migrate(&sql).await.unwrap();
        }
    }
    assert_eq!(
        found(&lints(&database).await),
        [
            "bypassing-view sums",
            "unusable-index docs.author",
            "unusable-index orders_lower_idx",
            "unusable-index orders_total_idx"
        ]
    );
}

#[tokio::test]
async fn what_is_sound_is_left_alone() {
    let database = TestDatabase::with_schema(
        "CREATE TABLE goods (id int PRIMARY KEY, price numeric, tags text[]);
         CREATE TABLE docs (id int PRIMARY KEY, org numeric, owner varchar, kind text, code numeric UNIQUE, at timestamptz);
         ALTER TABLE goods ENABLE ROW LEVEL SECURITY;
         ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
         CREATE POLICY everybody ON goods FOR SELECT USING (true);
         CREATE POLICY admins ON goods TO rebase_admin USING (true);
         CREATE POLICY open ON docs USING (true);
         CREATE POLICY tenant ON docs AS RESTRICTIVE USING (org = (SELECT (rebase.jwt() ->> 'org')::numeric));
         CREATE POLICY own ON docs AS RESTRICTIVE USING (owner = (SELECT rebase.uid()) OR kind IN ('a', 'b') OR kind = 'c');
         CREATE INDEX ON goods (price); CREATE INDEX ON goods USING gin (tags);
         CREATE INDEX ON docs (org); CREATE INDEX ON docs (owner); CREATE INDEX ON docs (at);
         CREATE FUNCTION mine() RETURNS bigint LANGUAGE sql SECURITY DEFINER AS 'SELECT count(*) FROM docs';
         REVOKE ALL ON FUNCTION mine FROM PUBLIC;",
    )
    .await
    .unwrap();
    assert_eq!(found(&lints(&database).await), [""; 0]);
    assert_mentions(
        rebase(database.url(), &["doctor", "--strict"]).await.success(),
        &["policies: ok"],
    );
}
