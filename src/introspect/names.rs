//! The names that callers know tables, columns and relations by.

use std::collections::HashMap;

use super::facts::Table;
use crate::model::identifier;
use crate::model::names::camel_case;

/// `orders` in schema `public`, and `sales.orders` elsewhere.
pub(super) fn of_collections(tables: &[Table]) -> Vec<String> {
    unambiguous(tables.iter().map(|Table { schema, name, .. }| match schema.as_str() {
        "public" => [name.clone(), name.clone()],
        _ => [format!("{schema}.{name}"), format!("{}.{}", identifier(schema), identifier(name))],
    }))
}

/// `shelfId` for `shelf_id`, unless another column would get the same name.
pub(super) fn of_fields(table: &Table) -> Vec<String> {
    unambiguous(table.columns.iter().map(|column| [camel_case(&column.name), column.name.clone()]))
}

/// Gives each its short name if nothing else wants that, and else its long one.
pub(super) fn unambiguous(candidates: impl IntoIterator<Item = [String; 2]>) -> Vec<String> {
    let candidates: Vec<_> = candidates.into_iter().collect();
    let mut claims = HashMap::<&str, usize>::new();
    for [short, _] in &candidates {
        *claims.entry(short).or_default() += 1;
    }
    candidates
        .iter()
        .map(|[short, long]| if claims[&**short] == 1 { short } else { long }.clone())
        .collect()
}
