//! What is unsafe or slow about a database's row-level security, each with its fix.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::db::Owner;
use crate::error::Result;
use crate::introspect::facts::{self, Gap, Source, Table};
use crate::introspect::policies::{self, TablePolicies};
use crate::introspect::{Exposure, Served};
use crate::model::sql_text::tokens;
use crate::model::{Model, TableName, identifier};
use crate::value::array_literal;

const QUERIES: [(&str, &str); 6] = [
    ("rls-off", include_str!("../../sql/lints/open_partition.sql")),
    ("always-true-write", include_str!("../../sql/lints/always_true_write.sql")),
    ("bypassing-function", include_str!("../../sql/lints/bypassing_function.sql")),
    ("unindexed-column", include_str!("../../sql/lints/unindexed_column.sql")),
    ("unusable-index", include_str!("../../sql/lints/unusable_index.sql")),
    ("uncovered-total", include_str!("../../sql/lints/uncovered_total.sql")),
];

const IDENTITY_CALLS: [&str; 9] = [
    "rebase.uid",
    "rebase.roles",
    "rebase.jwt",
    "rebase.is_anonymous",
    "auth.uid",
    "auth.jwt",
    "auth.role",
    "auth.email",
    "current_setting",
];

#[derive(Serialize, Deserialize)]
pub(super) struct Lint {
    #[serde(rename = "lint")]
    name: String,
    subject: String,
    problem: String,
    fix: String,
}

/// Every table of the served schemas is looked at, declared or not: other clients can reach it.
pub(super) async fn all(owner: &Owner<'_>, served: Served<'_>, role: &str) -> Result<Vec<Lint>> {
    let exposure = Exposure {
        schemas: served.schemas().into_iter().map(str::to_owned).collect(),
        request_role: None,
    };
    let tables = facts::tables(owner, Served::of(&exposure, None), role).await?;
    let oids: Vec<_> = tables.iter().map(|table| table.oid).collect();

    let mut lints: Vec<_> = tables.iter().filter_map(unguarded).collect();
    lints.extend(queried(owner, &oids, served.model).await?);
    let policies = policies::of_tables(owner, &oids, role).await?;
    lints.extend(
        tables.iter().flat_map(|table| calls_for_each_row(table, policies.get(&table.oid))),
    );
    Ok(lints)
}

fn unguarded(table: &Table) -> Option<Lint> {
    let Source { name, gap, .. } = table.sources.first()?;
    let (lint, problem, fix) = match (*gap)? {
        Gap::RlsOff => (
            "rls-off",
            "has row-level security off. Only admins are served it, and any other client with a grant gets all of it",
            format!("ALTER TABLE {name} ENABLE ROW LEVEL SECURITY, and add policies"),
        ),
        Gap::OwnedByRole => (
            "rls-off",
            "is owned by the request role, which its policies do not bind",
            format!("ALTER TABLE {name} FORCE ROW LEVEL SECURITY"),
        ),
        Gap::OwnerRights => (
            "bypassing-view",
            "reads its tables with its owner's rights",
            format!("ALTER VIEW {name} SET (security_invoker), from Postgres 15"),
        ),
        Gap::Materialized => (
            "bypassing-view",
            "is a copy of rows that has no policies",
            "make it a view with security_invoker, or move it to a schema that is not served"
                .to_owned(),
        ),
        Gap::OpaqueFunction => (
            "bypassing-view",
            "calls a function that may read any table",
            "put the function's query in the view itself".to_owned(),
        ),
    };
    Some(Lint { name: lint.to_owned(), subject: name.clone(), problem: problem.to_owned(), fix })
}

async fn queried(owner: &Owner<'_>, oids: &[u32], model: Option<&Model>) -> Result<Vec<Lint>> {
    let collections = || model.into_iter().flat_map(|model| &model.collections);
    // Nothing in a collection's file removes these, so a lint about them would have no fix.
    let implied = collections().flat_map(|own| {
        own.indexes.iter().filter(|index| index.is_implied).map(|index| &index.name)
    });
    let stamps = collections().filter_map(|own| {
        let TableName { schema, name } = &own.table;
        Some(format!("{schema}.{name}.{}", own.soft_delete.as_ref()?))
    });
    let parameters = [
        array_literal(oids.iter().map(u32::to_string)),
        array_literal(implied),
        array_literal(stamps),
    ];

    let part = |(name, sql): (&str, &str)| {
        format!("(SELECT '{name}' AS lint, * FROM ({sql}) AS found ORDER BY subject)")
    };
    let sql = format!(
        "WITH policy_columns AS ({}) SELECT coalesce(json_agg(lints), '[]') FROM ({}) AS lints",
        include_str!("../../sql/lints/policy_columns.sql"),
        QUERIES.map(part).join(" UNION ALL ")
    );
    owner.json(&sql, &parameters.each_ref().map(String::as_str)).await
}

fn calls_for_each_row<'a>(
    table: &'a Table,
    found: Option<&'a TablePolicies>,
) -> impl Iterator<Item = Lint> + 'a {
    found.into_iter().flat_map(|found| &found.policies).filter_map(|policy| {
        let once = with_calls_once(policy.using.as_deref()?)?;
        let subject = format!("{} ON {}", identifier(&policy.name), table.sql_name());
        Some(Lint {
            name: "identity-per-row".to_owned(),
            fix: format!("ALTER POLICY {subject} USING ({once})"),
            subject: format!("{} on {}", policy.name, table.sql_name()),
            problem: "asks who the caller is for each row, where a subselect would ask once"
                .to_owned(),
        })
    })
}

/// A condition as Postgres prints it, with each call for the identity in a subselect; unless they
/// all are in one that reads no table.
fn with_calls_once(condition: &str) -> Option<String> {
    #[derive(Default)]
    struct Group {
        /// Where the identity call starts whose arguments these are.
        call: Option<usize>,
        is_once: bool,
        calls: Vec<std::ops::Range<usize>>,
    }
    let (mut open, mut at) = (vec![Group::default()], 0);
    for token in tokens(condition) {
        match token {
            "(" => {
                let start = |name: &&str| {
                    condition[..at].strip_suffix(name).filter(|rest| {
                        !rest.ends_with(|c: char| c.is_alphanumeric() || "_.".contains(c))
                    })
                };
                open.push(Group {
                    call: IDENTITY_CALLS.iter().find_map(start).map(str::len),
                    ..Group::default()
                });
            }
            ")" => {
                let Group { call, is_once, calls } = open.pop()?;
                let own = call.map_or(calls, |start| Vec::from_iter(Some(start..at + 1)));
                open.last_mut()?.calls.extend(own.into_iter().filter(|_| !is_once));
            }
            "SELECT" | "FROM" => open.last_mut()?.is_once = token == "SELECT",
            _ => {}
        }
        at += token.len();
    }
    let (calls, mut once) = (open.pop()?.calls, condition.to_owned());
    for call in calls.iter().rev() {
        once.replace_range(call.clone(), &format!("(SELECT {})", &condition[call.clone()]));
    }
    (!calls.is_empty()).then(|| tokens(&once).fold(String::new(), on_one_line))
}

fn on_one_line(line: String, token: &str) -> String {
    match token {
        " " | "\n" if line.ends_with(' ') => line,
        "\n" => line + " ",
        _ => line + token,
    }
}

impl fmt::Display for Lint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, subject, problem, fix } = self;
        write!(formatter, "[{name}] {subject} {problem}.\n    Fix: {fix}")
    }
}
