//! The condition that every statement carries for each table it names.
//!
//! It is checked once, before any row is read, and it raises an error unless the caller's identity
//! is in force and the table is still as the catalog says. So no mishap on the way, such as a pooler
//! that splits a transaction, can leave a statement running as the owner, and a table that loses its
//! row-level security is closed from that moment. For a table, the checks read only Postgres's caches.

use postgres_protocol::escape::escape_literal;
use tokio_postgres::error::SqlState;

use super::facts::{Source, Table, UniqueIndex};
use crate::db::Raised;

/// A setting that never exists. Reading it raises an error without a function of our own.
const TRIPWIRE: &str = "rebase.guard_failed";

pub(super) fn for_table(table: &Table, role: &str) -> String {
    let mut checks = vec![
        format!("current_user = {}", escape_literal(role)),
        "current_setting('app.uid', true) <> ''".to_owned(),
        // The name has not passed to another table. Postgres folds this away when it plans.
        format!("{}::regclass = {}::regclass", escape_literal(table.sql_name()), table.oid),
        // No column has been added. Any other change to one makes the statement itself fail.
        format!(
            "has_column_privilege({}::oid, {}::int2, 'select') IS NULL",
            table.oid,
            table.last_column + 1
        ),
    ];
    checks.extend(table.sources.iter().map(is_unchanged));
    raising_unless(&checks.join(" AND "))
}

pub(super) fn for_key(index: &UniqueIndex) -> String {
    raising_unless(&exists(index.oid))
}

/// `version` is as `sql/catalog/verdicts.sql` gave it.
pub(super) fn for_policies(Table { oid, .. }: &Table, version: &str) -> String {
    raising_unless(&format!(
        "(SELECT concat(relrowsecurity, ARRAY(SELECT xmin::text FROM pg_catalog.pg_policy WHERE polrelid = {oid}::oid ORDER BY oid)) \
         FROM pg_catalog.pg_class WHERE oid = {oid}::oid) = {}",
        escape_literal(version)
    ))
}

pub(crate) fn is_guard_failure(error: &Raised) -> bool {
    error.state == SqlState::UNDEFINED_OBJECT && error.message.contains(TRIPWIRE)
}

fn is_unchanged(Source { oid, view_version, gap, .. }: &Source) -> String {
    match (view_version, gap) {
        (Some(version), _) => format!(
            "EXISTS (SELECT FROM pg_catalog.pg_class c JOIN pg_catalog.pg_rewrite r ON r.ev_class = c.oid \
             WHERE c.oid = {oid}::oid AND concat(c.xmin, ':', r.xmin) = {})",
            escape_literal(version)
        ),
        (None, None) => format!("row_security_active({oid}::oid)"),
        (None, Some(_)) => exists(*oid),
    }
}

fn exists(oid: u32) -> String {
    format!("has_table_privilege({oid}::oid, 'select') IS NOT NULL")
}

fn raising_unless(condition: &str) -> String {
    format!("CASE WHEN {condition} THEN true ELSE current_setting('{TRIPWIRE}') IS NULL END")
}
