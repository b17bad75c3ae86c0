//! The calls that everybody makes on the table in `orders.sql`.

use clap::ValueEnum;
use serde_json::{Value, json};

pub const OWNERS: usize = 1000;
pub const ORDERS_PER_OWNER: usize = 1000;
pub const PAID_ORDERS_PER_OWNER: usize = 250;

/// Our stdio server has one identity, so everybody works on this one owner's rows.
pub const OWNER: &str = "u7";
/// The owner's other ids follow at steps of [`OWNERS`].
pub const FIRST_ID: usize = 7;
pub const HIGHEST_TOTAL: usize = 999;

/// Every note starts with this, so rows can be counted in any reply without parsing it.
pub const ROW_MARKER: &str = "order note";
pub const NEW_NOTE: &str =
    "order note that the benchmark wrote, about as long as those that it was loaded with";
pub const NEW_STATUS: &str = "pending";

const COLUMNS: &str = "id, owner_id, status, total, created_at, note, meta";

/// Cases run in this order. Updates must come last: they move the owner's rows together on disk,
/// which would speed up every read after them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Case {
    Get,
    Page,
    PageWithTotal,
    ThousandRows,
    Insert,
    Update,
}

/// What keeps a statement to the owner's rows.
#[derive(Clone, Copy)]
pub enum Guard {
    Policy,
    Filter,
}

impl Case {
    pub fn rows(self) -> usize {
        match self {
            Self::Get | Self::Insert | Self::Update => 1,
            Self::Page | Self::PageWithTotal => 20,
            Self::ThousandRows => ORDERS_PER_OWNER,
        }
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Insert | Self::Update)
    }

    /// The statement, with parameters written as `:name`, as pgbench takes them.
    pub fn sql(self, guard: Guard) -> String {
        let owned = match guard {
            Guard::Policy => "true",
            Guard::Filter => "owner_id = :owner",
        };
        let paid = format!("FROM orders WHERE {owned} AND status = 'paid'");
        let newest = format!("ORDER BY created_at DESC, id DESC LIMIT {}", self.rows());
        match self {
            Self::Get => format!("SELECT {COLUMNS} FROM orders WHERE {owned} AND id = :id"),
            Self::Page => format!("SELECT {COLUMNS} {paid} {newest}"),
            Self::PageWithTotal => {
                format!("SELECT {COLUMNS}, (SELECT count(*) {paid}) AS matches {paid} {newest}")
            }
            Self::ThousandRows => format!("SELECT {COLUMNS} FROM orders WHERE {owned} {newest}"),
            Self::Insert => format!(
                "INSERT INTO orders (owner_id, status, total, note, meta) \
                 VALUES (:owner, '{NEW_STATUS}', :total, :note, '{}') RETURNING {COLUMNS}",
                new_meta()
            ),
            Self::Update => format!(
                "UPDATE orders SET total = :total WHERE {owned} AND id = :id RETURNING {COLUMNS}"
            ),
        }
    }

    /// A peer's statement, with each parameter replaced by what `spell` makes of its position,
    /// counted from 1, and its value.
    pub fn peer_sql(self, draw: Draw, spell: impl Fn(usize, &Value) -> String) -> String {
        let numbered = std::iter::zip(1.., self.peer_parameters(draw));
        numbered.fold(self.sql(Guard::Filter), |sql, (position, (name, value))| {
            sql.replace(&format!(":{name}"), &spell(position, &value))
        })
    }

    /// The names and values of the parameters in a peer's statement.
    pub fn peer_parameters(self, draw: Draw) -> impl Iterator<Item = (&'static str, Value)> {
        let sql = self.sql(Guard::Filter);
        let all = [
            ("owner", json!(OWNER)),
            ("id", json!(draw.id)),
            ("total", json!(draw.total)),
            ("note", json!(NEW_NOTE)),
        ];
        all.into_iter().filter(move |(name, _)| sql.contains(&format!(":{name}")))
    }
}

pub fn new_meta() -> Value {
    json!({ "channel": "web" })
}

/// The values that change from call to call.
#[derive(Clone, Copy, Default)]
pub struct Draw {
    pub id: usize,
    pub total: usize,
}

impl Draw {
    /// An endless sequence, which is the same for every server.
    pub fn sequence() -> impl Iterator<Item = Self> {
        let mut random = fastrand::Rng::with_seed(1);
        std::iter::repeat_with(move || Self {
            id: FIRST_ID + OWNERS * random.usize(..ORDERS_PER_OWNER),
            total: random.usize(1..=HIGHEST_TOTAL),
        })
    }
}
