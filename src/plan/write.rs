//! The statements that write: create, update and delete.

use sea_query::{Expr, ExprTrait, LockType, Query, ReturningClause};
use serde_json::{Map, Value};

use super::body::{Body, Occasion};
use super::history::record::Recorder;
use super::links::{LinkEdit, Links};
use super::projection::{field_list, project};
use super::sql::{all, parameter};
use super::table::Table;
use super::{Key, Shape, Statement, assignment, cascade, tenant};
use crate::catalog::rules::SoftDelete;
use crate::catalog::{Collection, Field};
use crate::error::{Code, Error, Result};
use crate::request::{Parent, Selection, Trash};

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

impl Removal {
    pub fn of(is_for_good: bool) -> Self {
        if is_for_good { Self::ForGood } else { Self::Usual }
    }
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
    let (mut values, mut stored, mut given) =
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
        stored.extend(value.map(|value| (field, value)));
    }
    cells.extend(Recorder::of(table)?.map(|recorder| match returning {
        Returning::Row => Expr::cust(recorder.created()),
        Returning::Nothing => recorder.created_unseen(&stored),
    }));
    let (columns, stored): (Vec<_>, Vec<_>) =
        stored.into_iter().map(|(field, value)| (field.column.clone(), value)).unzip();

    let mut insert = Query::insert();
    insert.into_table(table.reference());
    if columns.is_empty() {
        // This form has no WHERE. An error from RETURNING undoes the row all the same.
        insert.or_default_values();
        cells.push(table.guard());
    } else {
        values.exprs(stored).and_where(table.guard());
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
        let is_replaced = table.earlier.is_some() && field.value_type.is_json();
        let change =
            assignment::for_update(table, field, if is_replaced { &Value::Null } else { value })?;
        let exact = table
            .earlier
            .and_then(|image| image.get(field))
            .map(|text| text.map_or(Expr::cust("NULL"), parameter));
        assignments
            .extend(change.new_value.map(|value| (field.column.clone(), exact.unwrap_or(value))));
        conditions.extend(change.preconditions.into_iter().map(|(holds, _)| holds));
    }

    let (mut cells, shape) = project(table, &Selection::default())?;
    let statement = if assignments.is_empty() {
        // No column changes. Locking the row asks the update policies all the same.
        Statement::writing(
            table.select().exprs(cells).and_where(all(conditions)).lock(LockType::Update),
        )
    } else {
        if let Some(recorder) = Recorder::of(table)? {
            let (noting, recording) = recorder.changed("update", id)?;
            conditions.push(noting);
            cells.push(recording);
        }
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
            let mut delete = Query::delete();
            delete
                .from_table(table.reference())
                .and_where(table.scope())
                .and_where(by_id(table, id)?);
            // A program's delete cascades as the schema says.
            let (noting, check) =
                table.catalog.is_for_agents.then(|| cascade::check(table)).unzip();
            let cells: Vec<_> =
                noting.into_iter().chain(Recorder::of(table)?.map(Recorder::deleted)).collect();
            if !cells.is_empty() {
                delete.returning(ReturningClause::Exprs(cells));
            }
            let mut statement = Statement::writing(&delete)?;
            statement.check = check;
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
    if let Some(recorder) = Recorder::of(table)? {
        let (noting, recording) = recorder.changed("delete", id)?;
        update.and_where(noting).returning(ReturningClause::Exprs(vec![recording]));
    }
    Statement::writing(&update)
}

/// Adds or removes one link of a row, which itself stays as it is.
pub(crate) fn relink<'c>(
    table: Table<'c>,
    parent: &Parent,
    target: Value,
    edit: LinkEdit,
) -> Result<Write<'c>> {
    let links =
        Links::read(table, table.relation(&parent.relation)?, &Value::Array(vec![target]), edit)?;
    let (cells, shape) = project(table, &Selection::default())?;
    let statement =
        Statement::writing(table.select().exprs(cells).and_where(by_id(table, &parent.id)?))?;
    Ok(Write { collection: table.collection, statement, shape, links: vec![links] })
}

/// Returns the key of the row that an upsert of `data` would hit, and whether that is in the
/// trash. There is no statement if it can hit none.
pub(crate) fn rival(
    table: Table<'_>,
    data: &Map<String, Value>,
    target: &[String],
) -> Result<Option<Statement>> {
    let collection = table.collection;
    let invalid =
        |fault: &str| Code::InvalidConflictTarget.because(format!("The conflict target {fault}."));
    let named = target
        .iter()
        .map(|name| Some(table.named_operand(name).ok()?.filter(|own| !own.is_path)?.field));
    let fields: Option<Vec<_>> =
        if target.is_empty() { Some(collection.key_fields().collect()) } else { named.collect() };
    let is_unique = |fields: &Vec<&Field>| {
        let is_among = |position: &usize| fields.iter().any(|field| table.is_at(*position, field));
        collection
            .unique
            .iter()
            .any(|index| index.len() == fields.len() && index.iter().all(is_among))
    };
    let fields = fields.filter(is_unique).ok_or_else(|| {
        invalid("must be the key, a unique field or the fields of a unique index")
    })?;

    let (body, mut select) =
        (Body::resolve(table, data)?, table.with_trash(Trash::Included).select());
    for field in fields {
        let operand = table.operand(field);
        match body.fields.iter().find(|(given, _)| std::ptr::eq(*given, field)) {
            Some((_, value)) if !value.is_null() => {
                let value =
                    operand.counterpart(operand.encode(value, Code::ValidationInvalidValue)?);
                select.and_where(operand.compared("=", value));
            }
            None if !target.is_empty() => {
                return Err(invalid(&format!("has {:?}, so each row must give that", field.name)));
            }
            _ => return Ok(None),
        }
    }
    let stamp = collection.deletion_stamp().map(|field| table.column(field));
    select.exprs(field_list(table, &collection.key_fields().collect::<Vec<_>>()));
    Statement::reading(select.expr(stamp.map_or(Expr::cust("false"), ExprTrait::is_not_null)))
        .map(Some)
}

/// Returns the row if the update policies let the caller at it.
pub(crate) fn lock(table: Table<'_>, id: &Value) -> Result<Statement> {
    let mut select = table.with_trash(Trash::Included).select();
    Statement::writing(select.and_where(Key(id).condition(table)?).lock(LockType::Update))
}

/// Returns the row that an update of `data` would change, and locks it. With no `data`, that a delete would.
pub(crate) fn current<'c>(
    table: Table<'c>,
    id: &Value,
    data: Option<&Map<String, Value>>,
) -> Result<(Statement, Shape<'c>)> {
    let (cells, shape) = project(table, &Selection::default())?;
    let mut select = match data {
        Some(data) => reaching_trash(table, &Body::resolve(table, data)?)
            .select()
            .lock(LockType::NoKeyUpdate)
            .take(),
        None => table.select(),
    };
    Ok((Statement::writing(select.exprs(cells).and_where(by_id(table, id)?))?, shape))
}

/// `data` under the fields' own names, so that no other spelling can slip past a callback.
pub(crate) fn spelled_as_declared(
    table: Table<'_>,
    data: &Map<String, Value>,
) -> Map<String, Value> {
    let Ok(Body { fields, relations }) = Body::resolve(table, data) else { return data.clone() };
    let fields = fields.into_iter().map(|(field, value)| (field.name.clone(), value.clone()));
    fields
        .chain(
            relations.into_iter().map(|(relation, value)| (relation.name.clone(), value.clone())),
        )
        .collect()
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
    body.relations
        .iter()
        .map(|(relation, value)| Links::read(table, relation, value, LinkEdit::Replace))
        .collect()
}
