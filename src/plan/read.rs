//! The statements that read: a page, a count, one row.

use sea_query::{Expr, JoinType, SelectStatement};
use serde_json::Value;

use super::filter::filter;
use super::order::{self, SortKey};
use super::projection::{field_list, project};
use super::search::{self, DISTANCE, Matching, SCORE};
use super::sql::{cast, subquery};
use super::table::Table;
use super::write::Write;
use super::{Key, Shape, Statement};
use crate::catalog::{Catalog, Collection, Field, json_key};
use crate::error::{Code, Result};
use crate::request::{Cursor, Ordering, Query, Sort, Trash};
use crate::scope::DATA_WRITE;

/// Marks a real row, as against the one that stands in for an empty page.
const PRESENT: &str = "rebase row";

/// A statement that returns up to `limit + 1` rows: the extra one shows that more follow.
pub(crate) struct Page<'c> {
    pub collection: &'c Collection,
    pub statement: Statement,
    pub shape: Shape<'c>,
    pub limit: u64,
    pub total: Total,
    /// Absent if this order cannot be resumed.
    pub resumption: Option<Resumption>,
}

/// Where the count of all matches is. It is part of the page's statement, and so of its snapshot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Total {
    Skipped,
    /// In the last cell of the extra row. A first page with no extra row is its own count.
    WithExtraRow,
    /// In the last cell of each row. The cell before is NULL if the row only carries the total.
    WithEveryRow,
}

/// How to make a cursor from a row.
pub(crate) struct Resumption {
    pub order: Vec<Sort>,
    /// The cell that holds each sort key.
    pub cells: Vec<usize>,
}

pub(crate) fn page<'c>(catalog: &'c Catalog, collection: &str, query: &Query) -> Result<Page<'c>> {
    let table = root(catalog, collection, query)?;
    if query.is_distinct || query.explains_search {
        super::aggregate::refuse_if_masked(table)?;
    }
    if query.is_distinct {
        return super::aggregate::distinct(table, query);
    }
    let Matching { conditions, computed } = search::matching(table, query)?;
    let order = effective_order(table, query)?;
    let keys = order::keys(table, &order, Ordering::DESCENDING, &computed)?;
    let is_ranked = order.iter().any(|sort| computed.iter().any(|(name, _)| *name == sort.subject));
    let (mut cells, mut shape) = project(table, &query.selection)?;
    for (name, cell) in computed {
        shape.computed.push(json_key(name));
        cells.push(cell);
    }
    let resumption = if is_ranked { None } else { key_cells(table, &keys, &shape, &mut cells) };
    let resumption = resumption.map(|cells| Resumption { order, cells });

    let mut rows = matching(table, query, conditions)?;
    let is_bounded = query.nearest.as_ref().is_some_and(|nearest| nearest.threshold.is_some());
    let count = (!query.skips_total && !is_bounded).then(|| subquery(counted(rows.clone())));
    if let Some(cursor) = &query.after {
        rows.and_where(order::after(table, &keys, &cursor.values)?);
    }
    order::apply(&mut rows, &keys);
    let limit = query.page_rows();
    rows.limit(limit + 1);
    if query.offset > 0 {
        rows.offset(query.offset);
    }

    let total = match count {
        None => Total::Skipped,
        Some(count) if query.offset == 0 && query.after.is_none() => {
            let is_extra = Expr::cust(format!("row_number() OVER () > {limit}"));
            cells.push(Expr::case(is_extra, count).into());
            Total::WithExtraRow
        }
        Some(count) => {
            cells.extend([Expr::col((table.alias, PRESENT)), count]);
            Total::WithEveryRow
        }
    };
    // Postgres computes a select list even for the rows that an offset skips.
    let is_flat = total == Total::Skipped && (query.offset == 0 || shape.relations.is_empty());
    let mut select = if is_flat { rows } else { around(table, rows, total) };
    select.exprs(cells);
    Ok(Page {
        collection: table.collection,
        statement: Statement::reading(&select)?,
        shape,
        limit,
        total,
        resumption,
    })
}

pub(crate) fn count<'c>(
    catalog: &'c Catalog,
    collection: &str,
    query: &Query,
) -> Result<(Statement, &'c Collection)> {
    let table = root(catalog, collection, query)?;
    let rows = matching(table, query, search::matching(table, query)?.conditions)?;
    Ok((Statement::reading(&counted(rows))?, table.collection))
}

pub(crate) fn one<'c>(
    catalog: &'c Catalog,
    collection: &str,
    id: &Value,
    query: &Query,
) -> Result<(Statement, Shape<'c>)> {
    let table = root(catalog, collection, query)?;
    let (cells, shape) = project(table, &query.selection)?;
    let mut select = matching(table, query, search::matching(table, query)?.conditions)?;
    select.exprs(cells).and_where(Key(id).condition(table)?);
    Ok((Statement::reading(&select)?, shape))
}

/// A row that was just written, in the same shape.
pub(crate) fn again(catalog: &Catalog, write: &Write<'_>, id: &Value) -> Result<Statement> {
    let table = Table::to(DATA_WRITE, catalog, &write.collection.name)?;
    Statement::reading(
        table
            .select()
            .exprs(field_list(table, &write.shape.fields))
            .and_where(Key(id).condition(table)?),
    )
}

pub(super) fn root<'c>(catalog: &'c Catalog, collection: &str, query: &Query) -> Result<Table<'c>> {
    let table = Table::root(catalog, collection)?;
    if query.trash == Trash::Only && table.collection.rules.soft_delete.is_none() {
        return Err(Code::InvalidDeletedParam.because(format!(
            "`deleted` cannot be \"only\": {collection:?} does not keep deleted rows, so there is no trash to read."
        )));
    }
    Ok(table.with_trash(query.trash))
}

pub(super) fn matching(
    table: Table<'_>,
    query: &Query,
    of_search: Vec<Expr>,
) -> Result<SelectStatement> {
    let mut select = table.select();
    select.and_where_option(query.filter.as_ref().map(|f| filter(table, f)).transpose()?);
    select.and_where_option(
        query.parent.as_deref().map(|parent| table.is_within(parent)).transpose()?,
    );
    for condition in of_search {
        select.and_where(condition);
    }
    Ok(select)
}

fn counted(mut rows: SelectStatement) -> SelectStatement {
    rows.expr(Expr::cust("count(*)"));
    rows
}

/// Selects from the finished page, under the table's own alias and column names.
fn around(table: Table<'_>, mut rows: SelectStatement, total: Total) -> SelectStatement {
    // Not `*`: the role may lack some columns. Postgres drops those that are not used.
    let mut columns = format!("true AS \"{PRESENT}\"");
    let is_needed = |field: &&Field| {
        field.access.read || table.collection.is_masked() && field.is_served_to_code()
    };
    for field in table.collection.fields.iter().filter(is_needed) {
        columns.extend([", ", table.alias, ".", &field.quoted_column]);
    }
    rows.expr(Expr::cust(columns));
    rows.columns(
        table.collection.rules.search.iter().map(|search| (table.alias, search.column.clone())),
    );

    let mut select = SelectStatement::new();
    if total == Total::WithEveryRow {
        // A page past the end still needs one row to carry the total.
        select.from_subquery(SelectStatement::new(), "one");
        select.join_subquery(JoinType::LeftJoin, rows, table.alias, Expr::cust("true"));
    } else {
        select.from_subquery(rows, table.alias);
    }
    select
}

/// The order that was asked for, or else the cursor's.
fn effective_order(table: Table<'_>, query: &Query) -> Result<Vec<Sort>> {
    let canonical = |sort: &Sort| {
        let Sort { subject, ordering, .. } =
            order::as_meant(table, sort).unwrap_or_else(|| sort.clone());
        let subject = table.collection.field(&subject).map_or(subject, |field| field.name.clone());
        Sort { subject, ordering, spelled: None }
    };
    let asked: Vec<_> = query.order.iter().map(canonical).collect();
    let is_scored = |order: &[Sort]| {
        order.iter().any(|sort| sort.subject == SCORE && table.collection.field(SCORE).is_none())
    };
    match &query.after {
        None if query.nearest.is_some() => Ok(vec![Sort {
            subject: DISTANCE.to_owned(),
            ordering: Ordering::ASCENDING,
            spelled: None,
        }]),
        Some(_) if query.nearest.is_some() => Err(Code::VectorCursorUnsupported
            .because("A search by vector has no cursor. Use `offset`.")),
        Some(cursor) if is_scored(&asked) || is_scored(&cursor.order) => {
            Err(Code::ScoreCursorUnsupported
                .because("An order by `_score` has no cursor. Use `offset`."))
        }
        None => Ok(asked),
        Some(cursor)
            if cursor.collection != table.collection.name || table.collection.key.is_empty() =>
        {
            Err(Cursor::invalid())
        }
        Some(cursor) if asked.is_empty() || asked == cursor.order => Ok(cursor.order.clone()),
        Some(_) => Err(Code::CursorOrderMismatch.because(
            "`after` comes from a page with another order. Repeat that `orderBy`, or leave it out.",
        )),
    }
}

/// Finds each sort key among the cells, adding those that are computed.
fn key_cells(
    table: Table<'_>,
    keys: &[SortKey<'_>],
    shape: &Shape<'_>,
    cells: &mut Vec<Expr>,
) -> Option<Vec<usize>> {
    // A cursor holds the sort keys as they are stored, which a mask may be hiding.
    let may_be_masked = |key: &SortKey<'_>| match key.cursor_field() {
        Some(field) => table.collection.is_masked() && !table.collection.is_key(field),
        None => table.catalog.has_masks(),
    };
    if table.collection.key.is_empty() || keys.iter().any(may_be_masked) {
        return None;
    }
    let mut added = Vec::new();
    let positions = keys.iter().map(|key| {
        if let Some(field) = key.cursor_field() {
            shape.fields.iter().position(|selected| std::ptr::eq(*selected, field))
        } else {
            added.push(cast(key.expr.clone(), "text"));
            Some(shape.cell_count() + added.len() - 1)
        }
    });
    let positions = positions.collect::<Option<_>>()?;
    cells.append(&mut added);
    Some(positions)
}
