//! Keeps a delete from taking other rows with it, or unlinking them.
//!
//! Postgres applies `ON DELETE` rules without asking any policy, so one call could otherwise
//! destroy rows that the caller may not even read. The delete notes a count before those rules
//! run, and a second statement of the same transaction fails if the count has moved.

use postgres_protocol::escape::escape_literal;
use sea_query::Expr;

use super::table::Table;
use super::{Key, Statement};
use crate::catalog::Relation;
use crate::error::Result;
use crate::model::RelationKind;
use crate::value::array_literal;

const BEFORE: &str = "rebase.dependents";
/// A setting that never exists, so that reading it raises an error.
pub(crate) const TRIPWIRE: &str = "rebase.delete_cascades";

pub(crate) fn dependents_touched(table: &str, junctions: &[u32]) -> String {
    format!(
        include_str!("../../sql/dependents_touched.sql"),
        table = escape_literal(table),
        junctions = escape_literal(&array_literal(junctions.iter().map(u32::to_string)))
    )
}

/// What the delete returns, and the statement that must follow it.
pub(super) fn check(table: Table<'_>) -> (Expr, String) {
    let count =
        dependents_touched(&table.collection.table_name().sql(), &table.collection.rules.junctions);
    let noted = format!("coalesce(current_setting('{BEFORE}', true), '')");
    (
        Expr::cust(format!("set_config('{BEFORE}', ({count}), true)")),
        format!(
            "SELECT CASE WHEN {noted} IN ('', nullif(({count}), 'unknown')) THEN '' ELSE current_setting('{TRIPWIRE}') END"
        ),
    )
}

/// Tells, for each relation that it returns, whether the caller can see a row through it.
pub(crate) fn visible_dependents<'c>(
    table: Table<'c>,
    id: &serde_json::Value,
) -> Result<(Statement, Vec<&'c Relation>)> {
    let points_here = |relation: &&Relation| {
        matches!(relation.kind, RelationKind::HasOne | RelationKind::HasMany)
    };
    let relations: Vec<_> =
        table.catalog.open_relations(table.collection).filter(points_here).collect();
    let mut select = table.select();
    for relation in &relations {
        select.expr(Expr::exists(table.related(relation)?.1));
    }
    Ok((Statement::reading(select.and_where(Key(id).condition(table)?))?, relations))
}
