//! The statements that write: create, update and delete.

use sea_query::{Expr, LockType, Query, ReturningClause};
use serde_json::{Map, Value};

use super::projection::project;
use super::sql::all;
use super::table::Table;
use super::{Key, Shape, Statement, assignment, cascade};
use crate::catalog::{Catalog, Collection, Field, find_field};
use crate::error::{Code, Error, Result};
use crate::request::Selection;

pub(crate) struct Write<'c> {
    pub collection: &'c Collection,
    pub statement: Statement,
    /// Of the row that the statement returns.
    pub shape: Shape<'c>,
}

/// Finds out why a write by id touched no row.
pub(crate) struct Probe {
    /// Returns the row if the caller can see it, with one cell for each precondition.
    pub statement: Statement,
    /// The answer for each precondition that fails.
    pub refusals: Vec<Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Returning {
    Row,
    /// Returning a row puts it before the select policies, too.
    Nothing,
}

pub(crate) fn create<'c>(
    catalog: &'c Catalog,
    collection: &str,
    data: &Map<String, Value>,
    returning: Returning,
) -> Result<Write<'c>> {
    let table = writable(catalog, collection)?;
    let (mut cells, shape) = match returning {
        Returning::Row => project(table, &Selection::default())?,
        Returning::Nothing => Default::default(),
    };
    let entries = entries(table, data)?;
    let mut insert = Query::insert();
    insert.into_table(table.reference());
    if entries.is_empty() {
        // This form has no WHERE. An error from RETURNING undoes the row all the same.
        insert.or_default_values();
        cells.push(table.guard());
    } else {
        let mut values = Query::select();
        for (field, value) in &entries {
            values.expr(assignment::for_create(table, field, value)?);
        }
        values.and_where(table.guard());
        insert.columns(entries.iter().map(|(field, _)| field.column.clone()));
        insert.select_from(values).map_err(|error| Code::BadRequest.because(error.to_string()))?;
    }
    if !cells.is_empty() {
        insert.returning(ReturningClause::Exprs(cells));
    }
    Ok(Write { collection: table.collection, statement: Statement::writing(&insert)?, shape })
}

pub(crate) fn update<'c>(
    catalog: &'c Catalog,
    collection: &str,
    id: &Value,
    data: &Map<String, Value>,
) -> Result<Write<'c>> {
    let table = writable(catalog, collection)?;
    let mut conditions = vec![by_id(table, id)?];
    if data.is_empty() {
        return Err(Code::NothingWritten.because("`data` is empty. Name the fields to change."));
    }
    let mut assignments = Vec::new();
    for (field, value) in entries(table, data)? {
        let change = assignment::for_update(table, field, value)?;
        assignments.extend(change.new_value.map(|value| (field.column.clone(), value)));
        conditions.extend(change.precondition.map(|(holds, _)| holds));
    }

    let (cells, shape) = project(table, &Selection::default())?;
    let statement = if assignments.is_empty() {
        // Only fixed fields were repeated. Locking the row asks the update policies all the same.
        Statement::writing(
            table.select().exprs(cells).and_where(all(conditions)).lock(LockType::Update),
        )
    } else {
        let mut update = Query::update();
        update
            .table(table.reference())
            .values(assignments)
            .and_where(table.guard())
            .and_where(all(conditions));
        Statement::writing(update.returning(ReturningClause::Exprs(cells)))
    }?;
    Ok(Write { collection: table.collection, statement, shape })
}

pub(crate) fn delete<'c>(catalog: &'c Catalog, collection: &str, id: &Value) -> Result<Write<'c>> {
    let table = writable(catalog, collection)?;
    let mut delete = Query::delete();
    let (noting, check) = cascade::check(table);
    delete.from_table(table.reference()).and_where(table.guard()).and_where(by_id(table, id)?);
    let mut statement = Statement::writing(delete.returning(ReturningClause::Exprs(vec![noting])))?;
    statement.check = Some(check);
    Ok(Write { collection: table.collection, statement, shape: Shape::default() })
}

/// Returns the row if the update policies let the caller at it.
pub(crate) fn lock(catalog: &Catalog, collection: &str, id: &Value) -> Result<Statement> {
    let table = Table::root(catalog, collection)?;
    Statement::writing(table.select().and_where(Key(id).condition(table)?).lock(LockType::Update))
}

pub(crate) fn probe(
    catalog: &Catalog,
    collection: &str,
    id: &Value,
    data: &Map<String, Value>,
) -> Result<Probe> {
    let table = Table::root(catalog, collection)?;
    let mut preconditions = Vec::new();
    for (field, value) in entries(table, data)? {
        preconditions.extend(assignment::for_update(table, field, value)?.precondition);
    }
    let (checks, refusals): (Vec<_>, _) = preconditions.into_iter().unzip();
    let statement =
        Statement::reading(table.select().exprs(checks).and_where(Key(id).condition(table)?))?;
    Ok(Probe { statement, refusals })
}

fn writable<'c>(catalog: &'c Catalog, collection: &str) -> Result<Table<'c>> {
    let table = Table::root(catalog, collection)?;
    if table.collection.is_view {
        let message = format!("{collection:?} is a view. Write to the table that it reads.");
        return Err(Code::CollectionReadOnly.because(message));
    }
    Ok(table)
}

fn by_id(table: Table<'_>, id: &Value) -> Result<Expr> {
    Ok(all(vec![Key(id).condition(table)?, Expr::cust(table.collection.key_guard.clone())]))
}

/// The entries of `data` in column order, so that their order in JSON makes no new statement.
fn entries<'c, 'v>(
    table: Table<'c>,
    data: &'v Map<String, Value>,
) -> Result<Vec<(&'c Field, &'v Value)>> {
    let collection = table.collection;
    let known =
        collection.fields.iter().filter(|f| f.access.read || f.access.create || f.access.update);
    let unknown = |name: &str| {
        if collection.relation(name).is_some() {
            return Code::RelationNotWritable.because(format!(
                "{name:?} is a relation. Leave it out, and set the foreign key on the row that holds it."
            ));
        }
        let valid = known.clone().map(|field| field.name.as_str());
        collection.unknown(Code::ValidationUnknownFields, "field", name, valid)
    };
    let resolve = |name: &str| find_field(known.clone(), name).ok_or_else(|| unknown(name));
    let mut entries =
        data.iter().map(|(name, value)| Ok((resolve(name)?, value))).collect::<Result<Vec<_>>>()?;
    entries.sort_unstable_by_key(|(field, _)| std::ptr::from_ref(*field));
    match entries.windows(2).find(|pair| std::ptr::eq(pair[0].0, pair[1].0)) {
        Some(twice) => Err(Code::BadRequest.because(format!(
            "{:?} and {:?} are the same field. Give it once.",
            twice[0].0.name, twice[0].0.column
        ))),
        None => Ok(entries),
    }
}
