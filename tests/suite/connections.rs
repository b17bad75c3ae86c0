//! Ways to reach a database, and ways to lose it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use rebase::harness::TestDatabase;
use rebase::{Address, Caller, Engine, Exposure, PoolOptions, Source};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use crate::interleaving;
use crate::support::{
    Agent, COUNT_NOTES, Outcome, Pooler, Relay, assert_mentions, command_on, eventually, free_port,
    notes, notes_on, own_server, rebase, shared_directory, stalled_queries,
};

const PASSWORD: &str = "p@s/s#w%d";

fn engine_at(url: &str, size: usize) -> Engine {
    let source = Source::External(Arc::new(Address::parse(url).unwrap()));
    Engine::new(source, Exposure::default(), PoolOptions { size, ..PoolOptions::default() })
}

fn private_file(directory: &tempfile::TempDir, name: &str, contents: &str) -> String {
    let path = directory.path().join(name);
    fs::write(&path, contents).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    path.to_str().unwrap().to_owned()
}

#[tokio::test]
async fn every_form_of_connection_string_connects() {
    let (sockets, files) = (shared_directory(), tempfile::tempdir().unwrap());
    let socket = sockets.path().to_str().unwrap();
    let server = own_server(&[("unix_socket_directories", socket)]);
    let database = notes_on(&server).await;
    database.sql(&format!("CREATE ROLE odd LOGIN SUPERUSER PASSWORD '{PASSWORD}'")).await.unwrap();
    let (name, port, closed) = (
        database.sql("SELECT current_database()").await.unwrap(),
        server.port(),
        free_port().await,
    );
    let passfile = private_file(
        &files,
        "pgpass",
        &format!("# note\nother:*:*:*:no\n127.0.0.1:{port}:*:odd:{PASSWORD}\n"),
    );
    let services = private_file(
        &files,
        "services",
        &format!("[a]\nport=1\n[app]\nhost=127.0.0.1\nport={port}\ndbname={name}\n"),
    );
    let login = "odd:p%40s%2Fs%23w%25d";

    for (url, variables) in [
        (format!("postgres://{login}@127.0.0.1:{port}/{name}"), vec![]),
        (
            format!(
                "postgresql://{login}@localhost:{port}/{name}?schema=public&pgbouncer=true&connect_timeout=20"
            ),
            vec![],
        ),
        (
            format!("host=127.0.0.1 port={port} user=odd password={PASSWORD} dbname = '{name}'"),
            vec![],
        ),
        (
            format!(
                "postgres://{login}@127.0.0.1:{closed},127.0.0.1:{port}/{name}?target_session_attrs=primary"
            ),
            vec![],
        ),
        (
            format!(
                "postgres://{login}@127.0.0.1:{port}/{name}?target_session_attrs=prefer-standby"
            ),
            vec![],
        ),
        (format!("postgres://{login}@/{name}?host={socket}&port={port}&sslmode=require"), vec![]),
        (format!("postgres://{login}@{}:{port}/{name}", socket.replace('/', "%2F")), vec![]),
        (format!("postgres://odd@127.0.0.1:{port}/{name}"), vec![("PGPASSFILE", passfile)]),
        (
            "postgres://".to_owned(),
            vec![
                ("PGSERVICE", "app".into()),
                ("PGSERVICEFILE", services),
                ("PGUSER", "odd".into()),
                ("PGPASSWORD", PASSWORD.into()),
            ],
        ),
    ] {
        assert_eq!(
            Outcome::of(command_on(&url, &COUNT_NOTES).envs(variables)).await.json(),
            json!({"count": 2}),
            "{url}"
        );
    }

    for (url, cause) in [
        (format!("postgres://odd:{PASSWORD}@127.0.0.1:{port}/{name}"), "percent-encode"),
        (format!("postgres://odd:w%25d@127.0.0.1:{port}/{name}"), "password authentication failed"),
        (format!("postgres://{login}@127.0.0.1:{closed}/{name}"), "refused"),
        (
            format!("postgres://{login}@127.0.0.1:{port}/{name}?target_session_attrs=standby"),
            "not standby",
        ),
        (format!("postgres://{login}@127.0.0.1:{port}/{name}?sslmod=require"), "\"sslmode\"?"),
        (
            format!("postgres://{login}@127.0.0.1:{port}/{name}?sslmode=require"),
            "does not support TLS",
        ),
        (format!("mysql://{login}@127.0.0.1/{name}"), "postgres://"),
    ] {
        let outcome = rebase(&url, &COUNT_NOTES).await;
        assert_mentions(outcome.failure(), &[cause]);
        assert!(!outcome.stderr.contains("w%"), "{}", outcome.stderr);
    }
}

#[tokio::test]
async fn statements_are_prepared_and_their_number_is_bounded() {
    let database = notes().await;
    database
        .migrate("CREATE VIEW prepared AS SELECT count(*)::int AS id FROM pg_prepared_statements")
        .await
        .unwrap();
    let agent = Agent::of(engine_at(database.url(), 1).session(Caller::service())).await;
    for offset in 1..400 {
        agent.list("folders", json!({ "offset": offset })).await;
    }
    let prepared = agent.ids("prepared", json!({})).await[0].as_u64().unwrap();
    assert!((200..=260).contains(&prepared), "{prepared}");
}

#[tokio::test]
async fn calls_resume_after_the_database_has_dropped_every_connection() {
    let database = notes().await;
    let bo = Agent::user(&database, "bo").await;
    let end_all = "SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    for round in 1..=3 {
        futures_util::future::join_all((0..4).map(|_| bo.get("notes", 3))).await;
        database.sql(end_all).await.unwrap();
        bo.create("notes", json!({})).await.unwrap();
        assert_eq!(bo.list("notes", json!({})).await["meta"]["total"], 2 + round);
    }
}

#[tokio::test]
async fn a_write_of_unknown_outcome_is_reported_and_not_repeated() {
    let database = notes().await;
    let upstream = database.url().split(['@', '/']).nth(3).unwrap().to_owned();
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = database.url().replace(&upstream, &proxy.local_addr().unwrap().to_string());
    let cut = Arc::new(tokio::sync::Notify::new());
    let cutting = Arc::clone(&cut);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = proxy.accept().await {
            let (mut server, cut) =
                (TcpStream::connect(&upstream).await.unwrap(), Arc::clone(&cutting));
            tokio::spawn(async move {
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                    // Postgres keeps its end, and so goes on to commit.
                    () = cut.notified() => {
                        drop(client);
                        tokio::io::copy(&mut server, &mut tokio::io::sink()).await.ok();
                    }
                }
            });
        }
    });

    let bo = Agent::of(engine_at(&url, 1).session(Caller::user("bo"))).await;
    bo.get("notes", 3).await;
    database.sql("BEGIN; LOCK notes IN SHARE MODE").await.unwrap();
    let (written, ()) = tokio::join!(bo.create("notes", json!({"body": "once"})), async {
        eventually("the insert waits", async || stalled_queries(&database).await == 1).await;
        cut.notify_waiters();
    });
    assert_eq!(written.unwrap_err().code, "WRITE_OUTCOME_UNKNOWN");
    database.sql("COMMIT").await.unwrap();
    let stored = async || bo.ids("notes", json!({"where": {"body": "once"}})).await;
    eventually("the one insert landed", async || stored().await == json!([4])).await;
}

#[tokio::test]
async fn users_behind_a_transaction_pooler_stay_apart() {
    let database = TestDatabase::with_schema(interleaving::SCHEMA).await.unwrap();
    let Some(pooler) = Pooler::before(&database, 1).await else { return };
    let url = pooler.url.clone();
    assert_mentions(rebase(&url, &["db", "setup"]).await.success(), &["Nothing to do"]);
    let engine = engine_at(&url, 4);
    let (one, two) = (
        Agent::of(engine.session(Caller::user("user1"))).await,
        Agent::of(engine.session(Caller::user("user2"))).await,
    );
    for _ in 0..50 {
        let (first, second, refused) = tokio::join!(
            one.ids("items", json!({})),
            two.ids("items", json!({})),
            two.delete("items", 1)
        );
        assert_eq!(
            json!([first, second, refused.unwrap_err().code]),
            json!([[81, 61, 41, 21, 1], [82, 62, 42, 22, 2], "NOT_FOUND"])
        );
    }

    // The next client of that one server connection finds nothing left behind.
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let state = "SELECT concat_ws('|', current_user, rebase.uid(), current_setting('statement_timeout'), (SELECT count(*) FROM pg_prepared_statements))";
    assert_eq!(client.query_typed_one(state, &[]).await.unwrap().get::<_, &str>(0), "postgres|0|0");
}

#[tokio::test]
async fn a_session_that_ends_as_it_begins_is_opened_again() {
    let database = notes().await;
    let relay = Relay::to(database.url()).await;
    let mut url = url::Url::parse(&relay.url).unwrap();
    // With TLS preferred, there would be a second try anyway.
    url.set_query(Some("sslmode=disable"));
    relay.cut_once_at("pg_is_in_recovery");
    engine_at(url.as_str(), 1).session(Caller::user("bo")).catalog().await.unwrap();
    assert!(relay.has_cut());
}
