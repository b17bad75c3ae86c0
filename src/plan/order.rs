//! The full order of a page, and the condition that resumes it after a row.

use sea_query::{Expr, ExprTrait, NullOrdering, Order, SelectStatement};
use serde_json::Value;

use super::search::SCORE;
use super::sql::{any, call, cast, infix, parameter, subquery};
use super::table::{Operand, Table, compare, is_null};
use crate::catalog::Field;
use crate::error::{Code, Result, quoted};
use crate::request::{AGGREGATES, Cursor, Ordering, Sort};
use crate::value::Scalar;

pub(super) struct SortKey<'c> {
    pub expr: Expr,
    /// Absent for a JSON path or an aggregate.
    pub field: Option<&'c Field>,
    ordering: Ordering,
}

/// The keys that were asked for, then enough more to leave no tie.
pub(super) fn keys<'c>(
    table: Table<'c>,
    sorts: &[Sort],
    ties: Ordering,
    computed: &[(&str, Expr)],
) -> Result<Vec<SortKey<'c>>> {
    let key = |sort: &Sort| match computed.iter().find(|(name, _)| *name == sort.subject) {
        Some((_, expr)) => Ok(SortKey { expr: expr.clone(), field: None, ordering: sort.ordering }),
        None => resolve(table, sort),
    };
    let mut keys = sorts.iter().map(key).collect::<Result<Vec<_>>>()?;
    let collection = table.collection;
    // Without a key, only rows that are alike in everything may tie, or pages would overlap.
    let is_tie_breaker = |field: &&Field| collection.key.is_empty() && field.access.read;
    for field in collection.key_fields().chain(collection.fields.iter().filter(is_tie_breaker)) {
        if keys.iter().any(|key| key.field.is_some_and(|sorted| std::ptr::eq(sorted, field))) {
            continue;
        }
        let may_have_no_order = matches!(field.value_type.scalar, Scalar::Other | Scalar::JsonText);
        keys.push(if collection.key.is_empty() && may_have_no_order {
            SortKey { expr: cast(table.column(field), "text"), field: None, ordering: ties }
        } else {
            SortKey::of(table.operand(field), ties)
        });
    }
    Ok(keys)
}

/// A field that is really named `rank:desc` wins over `rank`, descending.
pub(super) fn as_meant(table: Table<'_>, sort: &Sort) -> Option<Sort> {
    let whole = sort.spelled.as_ref().filter(|text| table.collection.field(text).is_some())?;
    Some(Sort { subject: whole.clone(), ordering: Ordering::ASCENDING, spelled: None })
}

fn resolve<'c>(table: Table<'c>, sort: &Sort) -> Result<SortKey<'c>> {
    let meant = as_meant(table, sort);
    let Sort { subject, ordering, .. } = meant.as_ref().unwrap_or(sort);
    if let Some(operand) = table.named_operand(subject)? {
        return Ok(SortKey::of(operand, *ordering));
    }
    if let Some(expr) = aggregate(table, subject)? {
        return Ok(SortKey { expr, field: None, ordering: *ordering });
    }
    if let Some((relation, field)) = table.split_relation(subject) {
        let example = match field {
            None if relation.is_to_many => format!("count({subject})"),
            None => format!("min({subject}.field)"),
            Some(_) => format!("min({subject})"),
        };
        return Err(Code::OrderByFieldNotSortable.because(format!(
            "{} reaches into a relation. Sort by an aggregate of it, such as {}.",
            quoted(subject),
            quoted(&example)
        )));
    }
    let mut error = table.collection.unknown_field(Code::UnknownOrderByField, subject);
    if subject == SCORE {
        error.message += " `_score` needs a `searchString`, and a collection with a search block.";
    } else if subject.contains([':', ',', ' ']) || subject.starts_with('-') {
        error.message += " Write one key as \"field:desc\", and several as [\"a:desc\", \"b\"].";
    }
    Err(error)
}

/// `min(orders.total)` or `count(orders)`.
fn aggregate(table: Table<'_>, subject: &str) -> Result<Option<Expr>> {
    let parts = subject.strip_suffix(')').and_then(|text| text.split_once('('));
    let Some((function, argument)) = parts
        .and_then(|(name, argument)| Some((*AGGREGATES.iter().find(|f| **f == name)?, argument)))
    else {
        return Ok(None);
    };
    let (relation, field) = table
        .split_relation(argument)
        .ok_or_else(|| table.unknown(Code::UnknownRelation, argument))?;
    let (target, mut select) = table.related(relation)?;
    let field = field
        .map(|name| {
            target
                .collection
                .field(name)
                .ok_or_else(|| target.collection.unknown_field(Code::UnknownOrderByField, name))
        })
        .transpose()?;
    let argument = match (function, field) {
        ("count", None) => Expr::cust("*"),
        ("count" | "min" | "max", Some(field)) => target.operand(field).expr,
        (_, Some(field)) if field.value_type.is_number() => target.column(field),
        _ => {
            return Err(Code::OrderByFieldNotSortable.because(format!(
                "{} needs a field that {function} applies to, as in \"{function}({}.total)\".",
                quoted(subject),
                relation.name
            )));
        }
    };
    select.expr(call(function, [argument]));
    Ok(Some(subquery(select)))
}

pub(super) fn apply(select: &mut SelectStatement, keys: &[SortKey<'_>]) {
    for key in keys {
        let Ordering { descending, nulls_first } = key.ordering;
        let order = if descending { Order::Desc } else { Order::Asc };
        // A needless NULLS clause would keep Postgres from using an index.
        if nulls_first == descending || !key.is_nullable() {
            select.order_by_expr(key.expr.clone(), order);
        } else {
            let nulls = if nulls_first { NullOrdering::First } else { NullOrdering::Last };
            select.order_by_expr_with_nulls(key.expr.clone(), order, nulls);
        }
    }
}

/// The rows that come after the one whose sort keys had `values`.
pub(super) fn after(table: Table<'_>, keys: &[SortKey<'_>], values: &[Value]) -> Result<Expr> {
    let places = std::iter::zip(keys, values)
        .map(|(key, value)| Some(Place { key, value: key.parameter(table, value).ok()? }))
        .collect::<Option<Vec<_>>>()
        .filter(|_| keys.len() == values.len())
        .ok_or_else(Cursor::invalid)?;
    let (last, earlier) = places.split_last().ok_or_else(Cursor::invalid)?;

    // An index can start at a row comparison, so as many keys as possible go into one.
    let descending = places[0].key.ordering.descending;
    let (columns, bounds): (Vec<_>, Vec<_>) = places
        .iter()
        .take_while(|place| {
            let has_own_operators =
                place.key.field.is_some_and(|field| field.operator_schema.is_some());
            place.key.ordering.descending == descending
                && !place.key.has_nulls_last()
                && !has_own_operators
        })
        .map_while(|place| Some((place.key.expr.clone(), place.value.clone()?)))
        .unzip();
    let bounded_keys = columns.len();
    let bound = |operator| infix(Expr::tuple(columns), operator, Expr::tuple(bounds));
    if bounded_keys == places.len() {
        return Ok(bound(if descending { "<" } else { ">" }));
    }

    let exact =
        earlier.iter().rfold(last.beyond(), |rest, place| place.beyond().or(place.at().and(rest)));
    Ok(if bounded_keys == 0 {
        exact
    } else {
        bound(if descending { "<=" } else { ">=" }).and(exact)
    })
}

/// Where the previous page ended, along one key. `None` is NULL.
struct Place<'a> {
    key: &'a SortKey<'a>,
    value: Option<Expr>,
}

impl Place<'_> {
    fn at(&self) -> Expr {
        self.compared("=").unwrap_or_else(|| self.is_null())
    }

    fn beyond(&self) -> Expr {
        let Ordering { descending, nulls_first } = self.key.ordering;
        match self.compared(if descending { "<" } else { ">" }) {
            Some(further) if self.key.has_nulls_last() => further.or(self.is_null()),
            Some(further) => further,
            None => any(Vec::from_iter(nulls_first.then(|| self.is_null().not()))),
        }
    }

    fn compared(&self, operator: &'static str) -> Option<Expr> {
        Some(compare(self.key.field, self.key.expr.clone(), operator, self.value.clone()?))
    }

    fn is_null(&self) -> Expr {
        is_null(self.key.field, self.key.expr.clone())
    }
}

impl<'c> SortKey<'c> {
    pub fn computed(expr: Expr, ordering: Ordering) -> Self {
        Self { expr, field: None, ordering }
    }

    pub fn of(operand: Operand<'c>, ordering: Ordering) -> Self {
        Self { field: (!operand.is_path).then_some(operand.field), expr: operand.expr, ordering }
    }

    /// The field whose JSON a cursor can hold for this key. Any other key is held as text.
    pub fn cursor_field(&self) -> Option<&'c Field> {
        self.field.filter(|field| !field.value_type.is_json())
    }

    fn is_nullable(&self) -> bool {
        self.field.is_none_or(|field| field.is_nullable)
    }

    fn has_nulls_last(&self) -> bool {
        self.is_nullable() && !self.ordering.nulls_first
    }

    fn parameter(&self, table: Table<'_>, value: &Value) -> Result<Option<Expr>, String> {
        if value.is_null() {
            return Ok(None);
        }
        Ok(Some(match self.cursor_field() {
            Some(field) => table.operand(field).counterpart(field.value_type.encode(value)?),
            None => parameter(Scalar::Other.encode(value)?),
        }))
    }
}
