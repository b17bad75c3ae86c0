//! Many users on one connection, with errors and cancellations among their calls.

use std::time::Duration;

use futures_util::future::join_all;
use rebase::harness::TestDatabase;
use rebase::{Caller, Code, Engine, Exposure, PoolOptions, Query};
use serde_json::{Value, json};

use crate::support::{eventually, stalled_queries};

pub const SCHEMA: &str = "
    CREATE TABLE items (id serial PRIMARY KEY, owner text NOT NULL DEFAULT rebase.uid(), seen_by text);
    CREATE TABLE slow (id int);
    INSERT INTO items (owner) SELECT 'user' || n % 20 FROM generate_series(1, 100) n;
    INSERT INTO slow VALUES (1);
    ALTER TABLE items ENABLE ROW LEVEL SECURITY;
    ALTER TABLE slow ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON items USING (owner = (SELECT rebase.uid()));
    CREATE POLICY forever ON slow USING (pg_sleep(600)::text = '');";

fn query(parameters: &Value) -> Query {
    Query::parse(parameters.as_object().unwrap()).unwrap()
}

/// Makes random calls as one user, checks every row that comes back, and returns how many did.
async fn act(engine: &Engine, number: u64, steps: usize) -> usize {
    let uid = format!("user{number}");
    // Admins run as another role, so the connection changes role too.
    let session = engine.session(
        Caller::user(&uid).with_roles(number.is_multiple_of(4).then_some("admin")).unwrap(),
    );
    let (mut random, everything) =
        (fastrand::Rng::with_seed(number), query(&json!({"limit": 1000})));
    let mut checked = 0;
    for _ in 0..steps {
        let (id, patience) =
            (json!(random.u32(1..=100)), Duration::from_micros(random.u64(..40_000)));
        let mark = json!({"seenBy": uid});
        let mark = mark.as_object().unwrap();
        match random.u8(..20) {
            0 => assert!(
                tokio::time::timeout(patience, session.list("slow", &everything)).await.is_err()
            ),
            1 => drop(tokio::time::timeout(patience, session.update("items", &id, mark)).await),
            2 => drop(tokio::time::timeout(patience, session.list("items", &everything)).await),
            3 | 4 => {
                let forged = json!({"owner": "somebody else"});
                let refusal =
                    session.create("items", forged.as_object().unwrap()).await.unwrap_err();
                assert_eq!(refusal.code, Code::WriteDenied, "{refusal}");
            }
            5..=8 => match session.update("items", &id, mark).await {
                Ok(_) => assert_eq!(id.as_u64().unwrap() % 20, number),
                Err(refusal) => assert_eq!(refusal.code, Code::NotFound, "{refusal}"),
            },
            _ => {
                let page: Value =
                    serde_json::from_str(&session.list("items", &everything).await.unwrap())
                        .unwrap();
                assert_eq!(crate::support::column(&page, "owner"), json!(vec![&uid; 5]));
                checked += 5;
            }
        }
    }
    checked
}

pub async fn interleave(database: &TestDatabase, engine: &Engine, users: u64, steps: usize) {
    let checked: usize =
        join_all((0..users).map(|number| act(engine, number, steps))).await.into_iter().sum();
    assert!(checked > steps);
    assert_eq!(
        database
            .sql("SELECT count(*), count(*) FILTER (WHERE seen_by <> owner) FROM items")
            .await
            .unwrap(),
        "100|0"
    );
    eventually("the cancelled queries stopped", async || stalled_queries(database).await == 0)
        .await;
}

#[tokio::test]
async fn users_on_a_pool_of_one_never_see_each_others_rows() {
    let database = TestDatabase::with_schema(SCHEMA).await.unwrap();
    let engine = database
        .engine_with(Exposure::default(), PoolOptions { size: 1, ..PoolOptions::default() });
    interleave(&database, &engine, 20, 60).await;
}

/// Here the cancellations land on calls that hold the connection, not on calls that wait for it.
#[tokio::test]
async fn a_cancelled_call_never_disturbs_the_next() {
    let database = TestDatabase::with_schema(SCHEMA).await.unwrap();
    let engine = database
        .engine_with(Exposure::default(), PoolOptions { size: 1, ..PoolOptions::default() });
    interleave(&database, &engine, 2, 200).await;
}

#[tokio::test]
async fn a_statement_times_out_and_the_connection_carries_on() {
    let database = TestDatabase::with_schema(SCHEMA).await.unwrap();
    let options = PoolOptions { size: 1, statement_timeout: Duration::from_secs(1) };
    let session = database.engine_with(Exposure::default(), options).session(Caller::user("user1"));
    assert_eq!(
        session.list("slow", &Query::default()).await.unwrap_err().code,
        Code::StatementTimeout
    );
    assert_eq!(session.count("items", &Query::default()).await.unwrap(), r#"{"count":5}"#);
}
