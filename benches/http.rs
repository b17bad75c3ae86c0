//! Calls a second through `/mcp` and REST, beside the same calls made in the process.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use rebase::harness::TestDatabase;
use rebase::{Caller, Query, Session};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

const SECRET: &str = "5d41402abc4b2a76b9719d911017c592";
const AT_ONCE: usize = 16;
const ROUNDS: usize = 5;

const ORDERS: &str = "export default { slug: 'orders', securityRules: [{ ownerField: 'owner' }], properties: {
  id: { type: 'number', isId: 'increment' }, owner: { type: 'string', autoValue: 'user_on_create' },
  note: { type: 'string' }, total: { type: 'number' }, placed: { type: 'date', autoValue: 'on_create' } } }";
const USERS: &str =
    "export default { slug: 'users', auth: { personalKeys: true }, securityRules: [],
  properties: { id: { type: 'string', isId: true } } }";
const ROWS: &str = "INSERT INTO orders (owner, note, total, placed)
  SELECT n / 1000, md5(n::text), n % 977, now() FROM generate_series(0, 99999) n;
  CREATE INDEX ON orders (owner, id); ANALYZE orders";

#[derive(Clone, Copy)]
enum Case {
    Get,
    Page(u32),
    Update,
    Insert,
}

struct Site {
    http: reqwest::Client,
    url: String,
    token: String,
}

impl Site {
    async fn send(&self, line: &str, body: &Value) -> Result<bytes::Bytes> {
        let (method, path) = line.split_once(' ').context("no method")?;
        let request = self
            .http
            .request(method.parse()?, format!("{}{path}", self.url))
            .bearer_auth(&self.token);
        let response = if body.is_null() { request } else { request.json(body) }.send().await?;
        ensure!(response.status().is_success(), "{line}: {}", response.text().await?);
        Ok(response.bytes().await?)
    }

    async fn take_token(&mut self, line: &str, body: Value, pointer: &str) -> Result<()> {
        let reply: Value = serde_json::from_slice(&self.send(line, &body).await?)?;
        reply
            .pointer(pointer)
            .and_then(Value::as_str)
            .context("no token")?
            .clone_into(&mut self.token);
        Ok(())
    }

    async fn by_rest(&self, case: Case, id: u32) -> Result<()> {
        let (line, body) = match case {
            Case::Get => (format!("GET /api/data/orders/{id}"), Value::Null),
            Case::Page(rows) => {
                (format!("GET /api/data/orders?limit={rows}&count=none"), Value::Null)
            }
            Case::Update => (format!("PATCH /api/data/orders/{id}"), json!({ "total": id })),
            Case::Insert => ("POST /api/data/orders".to_owned(), json!({ "total": id })),
        };
        self.send(&line, &body).await.map(drop)
    }

    async fn by_mcp(&self, case: Case, id: u32) -> Result<()> {
        let (name, mut arguments) = match case {
            Case::Get => ("get_document", json!({ "id": id })),
            Case::Page(rows) => ("query_collection", json!({ "limit": rows, "count": "none" })),
            Case::Update => ("update_document", json!({ "id": id, "data": { "total": id } })),
            Case::Insert => ("create_document", json!({ "data": { "total": id } })),
        };
        arguments["collection"] = "orders".into();
        let call = json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": name, "arguments": arguments } });
        let reply = self.send("POST /mcp", &call).await?;
        ensure!(memchr::memmem::find(&reply, b"structuredContent").is_some(), "{reply:?}");
        Ok(())
    }
}

async fn in_process(session: &Session, case: Case, id: u32) -> Result<()> {
    let object = |name: &str, value: Value| serde_json::Map::from_iter([(name.to_owned(), value)]);
    match case {
        Case::Get => drop(session.get("orders", &id.into(), &Query::default()).await?),
        Case::Page(rows) => {
            let mut query = object("limit", rows.into());
            query.extend(object("count", "none".into()));
            session.list("orders", &Query::parse(&query)?).await?;
        }
        Case::Update => {
            drop(session.update("orders", &id.into(), &object("total", id.into())).await?);
        }
        Case::Insert => drop(session.create("orders", &object("total", id.into())).await?),
    }
    Ok(())
}

async fn calls_a_second(call: impl AsyncFn(u32) -> Result<()>) -> Result<u32> {
    let started = Instant::now();
    let caller = async || {
        let mut calls = 0;
        while started.elapsed() < Duration::from_secs(1) {
            call(fastrand::u32(1..=1000)).await?;
            calls += 1;
        }
        anyhow::Ok(calls)
    };
    Ok(try_join_all((0..AT_ONCE).map(|_| caller())).await?.iter().sum())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let project = tempfile::tempdir()?;
    std::fs::create_dir_all(project.path().join("config/collections"))?;
    for (name, text) in [
        ("rebase.json", "{}"),
        ("config/collections/orders.ts", ORDERS),
        ("config/collections/users.ts", USERS),
        (
            "config/collections/masked.ts",
            &ORDERS.replace(
                "'orders',",
                "'masked', callbacks: { afterRead: ({ row }) => ({ ...row, note: '' }) },",
            ),
        ),
    ] {
        std::fs::write(project.path().join(name), text)?;
    }
    let database = TestDatabase::with_project(project.path()).await?;
    database.sql(ROWS).await?;
    database.sql("INSERT INTO masked SELECT * FROM orders WHERE id <= 1000").await?;
    let mut server = tokio::process::Command::new(env!("CARGO_BIN_EXE_rebase"))
        .args(["serve", "--port", "0", "--host", "127.0.0.1"])
        .env("REBASE_PROJECT_DIR", project.path())
        .envs([
            ("DATABASE_URL", database.url()),
            ("JWT_SECRET", SECRET),
            ("REBASE_SERVICE_KEY", SECRET),
        ])
        .envs([
            ("REBASE_MCP_ENABLED", "true"),
            ("REBASE_PUBLIC_URL", "https://app.test"),
            ("REBASE_RATE_LIMIT", "100000000"),
        ])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let line =
        BufReader::new(server.stdout.take().context("no output")?).lines().next_line().await?;
    let url = line.context("the server did not start")?.replace("Listening on ", "");
    let mut site = Site {
        http: reqwest::Client::builder().no_proxy().build()?,
        url,
        token: SECRET.to_owned(),
    };
    let account = json!({ "uid": "0", "email": "zero@app.test", "password": "Long-enough-0" });
    site.send("POST /api/admin/users", &account).await?;
    site.take_token("POST /api/auth/login", account, "/tokens/accessToken").await?;
    site.take_token(
        "POST /api/auth/keys",
        json!({ "name": "bench", "scopes": ["data:read", "data:write"] }),
        "/key/key",
    )
    .await?;

    let session = database.session(Caller::user("0"));
    println!("| calls a second | in the process | REST | `/mcp` |\n|---|--:|--:|--:|");
    for (name, case) in [
        ("get", Case::Get),
        ("page", Case::Page(20)),
        ("1,000 rows", Case::Page(1000)),
        ("update", Case::Update),
        ("insert", Case::Insert),
    ] {
        let mut rounds = [[0; 3]; ROUNDS];
        for round in &mut rounds {
            *round = [
                calls_a_second(async |id| in_process(&session, case, id).await).await?,
                calls_a_second(async |id| site.by_rest(case, id).await).await?,
                calls_a_second(async |id| site.by_mcp(case, id).await).await?,
            ];
        }
        let [direct, rest, mcp] = [0, 1, 2]
            .map(|way| rounds.select_nth_unstable_by_key(ROUNDS / 2, |round| round[way]).1[way]);
        println!("| {name} | {direct} | {rest} | {mcp} |");
    }
    database.sql("DELETE FROM orders WHERE id > 100000").await?;
    database.sql("VACUUM orders").await?;
    println!("\n| over REST, calls a second | plain | with `afterRead` |\n|---|--:|--:|");
    for (name, rest) in
        [("get", "/1"), ("page", "?limit=20&count=none"), ("1,000 rows", "?limit=1000&count=none")]
    {
        let rate = async |collection| {
            calls_a_second(async |_| {
                site.send(&format!("GET /api/data/{collection}{rest}"), &Value::Null)
                    .await
                    .map(drop)
            })
            .await
        };
        rate("masked").await?;
        println!("| {name} | {} | {} |", rate("orders").await?, rate("masked").await?);
    }
    let (rows, started) = (json!({ "rows": vec![json!({ "total": 1 }); 1000] }), Instant::now());
    site.send("POST /api/data/orders/bulk", &rows).await?;
    println!("\nA bulk insert of 1,000 rows takes {:.0?}.", started.elapsed());
    Ok(())
}
