//! The statements that write: create, update and delete.

use sea_query::{Expr, LockType, Query, ReturningClause};
use serde_json::{Map, Value};

use super::body::{Body, Occasion};
use super::links::Links;
use super::projection::project;
use super::sql::all;
use super::table::Table;
use super::{Key, Shape, Statement, assignment, cascade, tenant};
use crate::catalog::Collection;
use crate::catalog::rules::SoftDelete;
use crate::error::{Code, Error, Result};
use crate::request::{Selection, Trash};

pub(crate) struct Write<'c> {
    pub collection: &'c Collection,
    pub statement: Statement,
    /// Of the row that the statement returns.
    pub shape: Shape<'c>,
    /// To be set after it, in the same transaction.
    pub links: Vec<Links<'c>>,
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Removal {
    /// To the trash, if the collection has one.
    Usual,
    ForGood,
}

pub(crate) fn create<'c>(
    table: Table<'c>,
    data: &Map<String, Value>,
    returning: Returning,
) -> Result<Write<'c>> {
    refuse_view(table)?;
    let (mut cells, shape) = match returning {
        Returning::Row => project(table, &Selection::default())?,
        Returning::Nothing => Default::default(),
    };
    let body = Body::read(table, data, Occasion::Create)?;
    let (mut values, mut columns, mut given) =
        (Query::select(), Vec::new(), body.fields.iter().peekable());
    for field in &table.collection.fields {
        let default = || {
            field
                .rules
                .property
                .as_ref()
                .filter(|_| !table.is_tenant(field))?
                .default_value
                .as_ref()
        };
        let sent = given.next_if(|(sent, _)| std::ptr::eq(*sent, field)).map(|(_, value)| *value);
        let stamp = field.rules.stamp.as_ref().map(|stamp| Ok(Expr::cust(stamp.sql.clone())));
        let mut value = stamp
            .or_else(|| Some(assignment::for_create(table, field, sent.or_else(default)?)))
            .transpose()?;
        if let Some((_, rule)) =
            table.collection.rules.tenant.as_ref().filter(|_| table.is_tenant(field))
        {
            let (own, condition) = value.map_or_else(
                || tenant::the_only(rule),
                |named| (named.clone(), tenant::owns(rule, named)),
            );
            values.and_where(condition);
            value = Some(own);
        }
        if let Some(is_within) =
            sent.map_or(Ok(None), |sent| tenant::keeps_within(table, field, sent))?
        {
            values.and_where(tenant::raising_unless(is_within, tenant::MISMATCH));
        }
        if let Some(value) = value {
            values.expr(value);
            columns.push(field.column.clone());
        }
    }

    let mut insert = Query::insert();
    insert.into_table(table.reference());
    if columns.is_empty() {
        // This form has no WHERE. An error from RETURNING undoes the row all the same.
        insert.or_default_values();
        cells.push(table.guard());
    } else {
        values.and_where(table.guard());
        insert
            .columns(columns)
            .select_from(values)
            .map_err(|error| Code::BadRequest.because(error.to_string()))?;
    }
    if !cells.is_empty() {
        insert.returning(ReturningClause::Exprs(cells));
    }
    Ok(Write {
        collection: table.collection,
        statement: Statement::writing(&insert)?,
        shape,
        links: links(table, &body)?,
    })
}

pub(crate) fn update<'c>(
    table: Table<'c>,
    id: &Value,
    data: &Map<String, Value>,
) -> Result<Write<'c>> {
    refuse_view(table)?;
    let mut conditions = vec![by_id(table, id)?];
    if data.is_empty() {
        return Err(Code::NothingWritten.because("`data` is empty. Name the fields to change."));
    }
    let body = Body::read(table, data, Occasion::Update)?;
    let table = reaching_trash(table, &body);
    let mut assignments: Vec<_> = renewed_stamps(table).collect();
    for (field, value) in &body.fields {
        let change = assignment::for_update(table, field, value)?;
        assignments.extend(change.new_value.map(|value| (field.column.clone(), value)));
        conditions.extend(change.preconditions.into_iter().map(|(holds, _)| holds));
    }

    let (cells, shape) = project(table, &Selection::default())?;
    let statement = if assignments.is_empty() {
        // No column changes. Locking the row asks the update policies all the same.
        Statement::writing(
            table.select().exprs(cells).and_where(all(conditions)).lock(LockType::Update),
        )
    } else {
        let mut update = Query::update();
        update
            .table(table.reference())
            .values(assignments)
            .and_where(table.scope())
            .and_where(all(conditions));
        Statement::writing(update.returning(ReturningClause::Exprs(cells)))
    }?;
    Ok(Write { collection: table.collection, statement, shape, links: links(table, &body)? })
}

pub(crate) fn delete<'c>(table: Table<'c>, id: &Value, removal: Removal) -> Result<Write<'c>> {
    refuse_view(table)?;
    let statement = match &table.collection.rules.soft_delete {
        Some(rule) if removal == Removal::Usual => move_to_trash(table, id, rule)?,
        _ => {
            let (noting, check) = cascade::check(table);
            let mut delete = Query::delete();
            delete
                .from_table(table.reference())
                .and_where(table.scope())
                .and_where(by_id(table, id)?);
            let mut statement =
                Statement::writing(delete.returning(ReturningClause::Exprs(vec![noting])))?;
            statement.check = Some(check);
            statement
        }
    };
    Ok(Write {
        collection: table.collection,
        statement,
        shape: Shape::default(),
        links: Vec::new(),
    })
}

/// To Postgres this is an update, so the statement asks the delete policies itself.
fn move_to_trash(table: Table<'_>, id: &Value, rule: &SoftDelete) -> Result<Statement> {
    let stamp = (table.collection.fields[rule.field].column.clone(), Expr::cust("now()"));
    let mut update = Query::update();
    update.table(table.reference()).values(renewed_stamps(table).chain([stamp]));
    update
        .and_where(table.scope())
        .and_where(by_id(table, id)?)
        .and_where(table.passes(&rule.delete_policies));
    Statement::writing(&update)
}

/// Returns the row if the update policies let the caller at it.
pub(crate) fn lock(table: Table<'_>, id: &Value) -> Result<Statement> {
    let mut select = table.with_trash(Trash::Included).select();
    Statement::writing(select.and_where(Key(id).condition(table)?).lock(LockType::Update))
}

pub(crate) fn probe(table: Table<'_>, id: &Value, data: &Map<String, Value>) -> Result<Probe> {
    let body = Body::read(table, data, Occasion::Update)?;
    let mut preconditions = Vec::new();
    for (field, value) in &body.fields {
        preconditions.extend(assignment::for_update(table, field, value)?.preconditions);
    }
    let (checks, refusals): (Vec<_>, _) = preconditions.into_iter().unzip();
    let mut select = reaching_trash(table, &body).select();
    let statement = Statement::reading(select.exprs(checks).and_where(Key(id).condition(table)?))?;
    Ok(Probe { statement, refusals })
}

fn refuse_view(table: Table<'_>) -> Result<()> {
    if table.collection.is_view {
        let message =
            format!("{:?} is a view. Write to the table that it reads.", table.collection.name);
        return Err(Code::CollectionReadOnly.because(message));
    }
    Ok(())
}

fn by_id(table: Table<'_>, id: &Value) -> Result<Expr> {
    Ok(all(vec![Key(id).condition(table)?, Expr::cust(table.collection.key_guard.clone())]))
}

/// Only an update that restores a row finds it in the trash.
fn reaching_trash<'c>(table: Table<'c>, body: &Body<'_, '_>) -> Table<'c> {
    let restores = body.fields.iter().any(|(field, _)| table.is_deletion_stamp(field));
    if restores { table.with_trash(Trash::Included) } else { table }
}

fn renewed_stamps(table: Table<'_>) -> impl Iterator<Item = (String, Expr)> {
    table.collection.fields.iter().filter_map(|field| {
        let stamp = field.rules.stamp.as_ref().filter(|stamp| stamp.is_renewed)?;
        Some((field.column.clone(), Expr::cust(stamp.sql.clone())))
    })
}

fn links<'c>(table: Table<'c>, body: &Body<'c, '_>) -> Result<Vec<Links<'c>>> {
    body.relations.iter().map(|(relation, value)| Links::read(table, relation, value)).collect()
}
