//! Query translation: from a tool's JSON arguments to SQL and parameters, with no I/O.

use std::hint::black_box;

use criterion::Criterion;
use rebase::harness::TestDatabase;
use rebase::{Caller, Query};
use serde_json::{Value, json};

/// As in the binaries.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SCHEMA: &str = "
    CREATE TABLE shops (id int PRIMARY KEY, name text NOT NULL);
    CREATE TABLE orders (
        id bigint PRIMARY KEY, owner_id text NOT NULL, status text NOT NULL, total numeric(10, 2),
        created_at timestamptz NOT NULL, note text, meta jsonb, shop_id int REFERENCES shops
    );
    CREATE TABLE lines (id bigint PRIMARY KEY, order_id bigint REFERENCES orders, quantity int);
    ALTER TABLE shops ENABLE ROW LEVEL SECURITY;
    ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
    ALTER TABLE lines ENABLE ROW LEVEL SECURITY;
";

fn queries() -> [(&'static str, Value); 5] {
    let alternatives: Vec<_> = (0..1000).map(|id| json!({ "id": id })).collect();
    [
        ("bare", json!({ "count": "none" })),
        (
            "typical",
            json!({
                "where": { "status": "paid", "total": [">=", 100] },
                "orderBy": "createdAt:desc",
                "limit": 20,
            }),
        ),
        (
            "includes",
            json!({
                "where": { "shop.name": ["ilike", "a%"], "meta->>channel": "web" },
                "or": [{ "status": ["in", ["paid", "shipped"]] }, { "total": ["<", 5] }],
                "searchString": "gift wrap",
                "include": { "shop": true, "lines": { "limit": 3, "count": true } },
            }),
        ),
        ("in a list of 1000", json!({ "where": { "id": ["in", (0..1000).collect::<Vec<_>>()] } })),
        ("1000 conditions", json!({ "or": alternatives })),
    ]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let database = TestDatabase::with_schema(SCHEMA).await?;
    let catalog = database.session(Caller::user("ann")).catalog().await?;
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("translate");
    for (name, parameters) in queries() {
        let Value::Object(parameters) = parameters else { continue };
        let translate = || catalog.translate("orders", &Query::parse(black_box(&parameters))?);
        translate()?;
        group.bench_function(name, |bencher| bencher.iter(translate));
    }
    group.finish();
    Ok(())
}
