//! The statements that read groups of rows: aggregates, and distinct values.

use sea_query::Expr;

use super::order::{self, SortKey};
use super::projection::field_list;
use super::read::{Page, Total, matching, root};
use super::sql::{call, cast};
use super::table::{Operand, Table};
use super::{Shape, Statement, search};
use crate::catalog::{Catalog, Field, ReadAs, json_key};
use crate::error::{Code, Result, quoted, suggest};
use crate::request::{Aggregation, Measure, Ordering, Query};
use crate::value::Scalar;

pub(crate) fn page<'c>(
    catalog: &'c Catalog,
    collection: &str,
    Aggregation { measures, groups }: &Aggregation,
    query: &Query,
) -> Result<Page<'c>> {
    let table = root(catalog, collection, query)?;
    let is_paged = query.limit.is_some() || query.offset > 0;
    if query.after.is_some() || is_paged && groups.is_empty() {
        return Err(Code::InvalidAggregateWindow
            .because("Only groups are paged, and by `offset` or `page`. Add `groupBy`, or leave the paging out."));
    }
    if !groups.is_empty() || measures.iter().any(|measure| measure.field.is_some()) {
        refuse_if_masked(table)?;
    }
    let selection = &query.selection;
    if selection.fields.is_some()
        || !selection.include.is_empty()
        || query.is_distinct
        || query.nearest.is_some()
    {
        return Err(Code::InvalidAggregateSelect
            .because("An aggregate takes no `fields`, `include`, `distinct` or vector. Use `select` and `groupBy`."));
    }
    let fields =
        groups.iter().map(|name| Ok(field(table, name, Code::UnknownAggregateField)?.field));
    let measures = measures.iter().map(|measure| Ok((measure.key(), measured(table, measure)?)));
    grouped(
        table,
        fields.collect::<Result<_>>()?,
        measures.collect::<Result<_>>()?,
        query,
        &Code::UnknownOrderByField,
    )
}

pub(super) fn refuse_if_masked(table: Table<'_>) -> Result<()> {
    if table.collection.is_masked() {
        return Err(Code::AggregateMaskedByAfterRead.because(format!(
            "{:?} has an afterRead callback, which aggregates, `distinct` and `searchExplain` would get around. Count or list its rows.", table.collection.name)));
    }
    Ok(())
}

pub(super) fn distinct<'c>(table: Table<'c>, query: &Query) -> Result<Page<'c>> {
    let is_ranked = query.search.is_some() && table.collection.rules.search.is_some()
        || query.nearest.is_some();
    let is_plain = !is_ranked && query.after.is_none() && query.selection.include.is_empty();
    let Some(names) = query.selection.fields.as_ref().filter(|_| is_plain) else {
        return Err(Code::DistinctNotApplicable
            .because("`distinct` needs `fields`, and goes with no `include`, cursor, ranked search or vector."));
    };
    let fields = names.iter().map(|name| Ok(field(table, name, Code::UnknownField)?.field));
    grouped(
        table,
        fields.collect::<Result<_>>()?,
        Vec::new(),
        query,
        &Code::DistinctOrderByNotSelected,
    )
}

fn grouped<'c>(
    table: Table<'c>,
    mut fields: Vec<&'c Field>,
    measures: Vec<(String, Expr)>,
    query: &Query,
    unsortable: &Code,
) -> Result<Page<'c>> {
    let mut seen = std::collections::HashSet::new();
    fields.retain(|field| seen.insert(&field.name));
    if let Some((key, _)) = measures.iter().find(|(key, _)| !seen.insert(key)) {
        return Err(Code::InvalidAggregateSelect.because(format!(
            "Two columns of the result would be named {}. Leave one out.",
            quoted(key)
        )));
    }

    let mut keys = Vec::new();
    for sort in &query.order {
        let measure = measures.iter().find(|(key, _)| *key == sort.subject);
        let operand = table.named_operand(&sort.subject).ok().flatten();
        let group = operand.filter(|own| {
            !own.is_path && fields.iter().any(|field| std::ptr::eq(*field, own.field))
        });
        keys.push(match (measure, group) {
            (Some((_, expr)), _) => SortKey::computed(expr.clone(), sort.ordering),
            (None, Some(operand)) => SortKey::of(operand, sort.ordering),
            (None, None) => {
                let valid = fields
                    .iter()
                    .map(|field| &field.name)
                    .chain(measures.iter().map(|(key, _)| key));
                let advice = suggest(&sort.subject, valid.map(String::as_str));
                return Err(unsortable
                    .clone()
                    .because(format!("{} is not in the result. {advice}", quoted(&sort.subject))));
            }
        });
    }
    keys.extend(fields.iter().map(|field| SortKey::of(table.operand(field), Ordering::ASCENDING)));

    let mut select = matching(table, query, search::matching(table, query)?.conditions)?;
    let (computed, cells): (Vec<_>, Vec<_>) =
        measures.into_iter().map(|(key, cell)| (json_key(&key), cell)).unzip();
    select.exprs(field_list(table, &fields)).exprs(cells);
    select.add_group_by(fields.iter().map(|field| table.column(field)));
    order::apply(&mut select, &keys);
    let limit = query.page_rows();
    select.limit(limit + 1).offset(query.offset);
    Ok(Page {
        collection: table.collection,
        statement: Statement::reading(&select)?,
        shape: Shape { fields, computed, ..Shape::default() },
        limit,
        total: Total::Skipped,
        resumption: None,
    })
}

fn field<'c>(table: Table<'c>, name: &str, unknown: Code) -> Result<Operand<'c>> {
    let operand = table.named_operand(name)?.filter(|operand| !operand.is_path);
    operand.ok_or_else(|| table.collection.unknown_field(unknown, name))
}

fn measured(table: Table<'_>, Measure { function, field: name }: &Measure) -> Result<Expr> {
    let Some(name) = name else { return Ok(Expr::cust("count(*)")) };
    let operand = field(table, name, Code::UnknownAggregateField)?;
    let is_ordered = matches!(
        operand.value_type.as_scalar(),
        Some(
            Scalar::Text | Scalar::Enum(_) | Scalar::Date | Scalar::Timestamp | Scalar::TimestampTz
        )
    );
    let result = call(function, [operand.expr.clone()]);
    match (*function, &operand.field.read_as) {
        ("count", _) => Ok(result),
        // Postgres's sixteen decimals would make it a string.
        ("avg", _) if operand.value_type.is_number() => Ok(cast(result, "double precision")),
        _ if operand.value_type.is_number() => Ok(result),
        ("min" | "max", ReadAs::Itself) if is_ordered => Ok(result),
        ("min" | "max", ReadAs::Cast(type_name)) if is_ordered => Ok(cast(result, type_name)),
        _ => Err(operand.refuse(
            Code::InvalidAggregateFunction,
            &format!("is {}, to which {function} does not apply.", operand.field.type_name),
        )),
    }
}
