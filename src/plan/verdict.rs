//! The statements behind an explanation: one takes a row's image, and one judges that image.

use sea_query::{Expr, SelectStatement};
use serde_json::Value;

use super::sql::{cast, parameter};
use super::table::Table;
use super::{Key, Statement};
use crate::catalog::Field;
use crate::error::Result;
use crate::model::identifier;
use crate::model::policy::Operation;
use crate::model::sql_text::literal;
use crate::request::Trash;

/// Returns the row as text, with NULL for a column that is not granted, and whether it is in the trash.
pub(crate) fn image(table: Table<'_>, id: &Value) -> Result<Statement> {
    Statement::reading(
        table
            .with_trash(Trash::Included)
            .select()
            .exprs(cells(table, |field| field.is_granted))
            .and_where(Key(id).condition(table)?),
    )
}

/// The same as JSON, with no guard and no scope, for the database's login to run.
pub(crate) fn image_for_login(table: Table<'_>, id: &Value) -> Result<(String, Vec<String>)> {
    let mut select = SelectStatement::new();
    select
        .from(table.reference())
        .expr(super::sql::call("json_build_array", cells(table, |_| true)))
        .and_where(Key(id).condition(table)?);
    let statement = Statement::reading(&select)?;
    Ok((
        format!("SELECT coalesce(({}), 'null')", statement.text()),
        statement.parameters().to_vec(),
    ))
}

fn cells(table: Table<'_>, is_read: fn(&Field) -> bool) -> [Expr; 2] {
    let cell = |field: &Field| {
        if is_read(field) {
            format!("{}.{}", table.alias, field.quoted_column)
        } else {
            "NULL".to_owned()
        }
    };
    let row = table.collection.fields.iter().map(cell).collect::<Vec<_>>().join(", ");
    let stamp = table.collection.deletion_stamp();
    let is_deleted = stamp.map_or("false".to_owned(), |field| {
        format!("{}.{} IS NOT NULL", table.alias, field.quoted_column)
    });
    [Expr::cust(format!("ROW({row})::text")), Expr::cust(is_deleted)]
}

/// Returns whether `condition` holds of the image, once the stamps of the operation `after` are on it.
pub(crate) fn judge(
    table: Table<'_>,
    image: &str,
    after: Option<Operation>,
    condition: &str,
) -> Result<Statement> {
    let collection = table.collection;
    let changes = collection.fields.iter().filter_map(|field| {
        let stamp = field
            .rules
            .stamp
            .as_ref()
            .filter(|stamp| stamp.is_renewed || after == Some(Operation::Insert));
        let deletion =
            (after == Some(Operation::Delete) && table.is_deletion_stamp(field)).then_some("now()");
        Some(format!(
            "{}, ({})::text",
            literal(&field.column),
            after.and(stamp.map(|stamp| stamp.sql.as_str()).or(deletion))?
        ))
    });
    let changes =
        Expr::cust(format!("jsonb_build_object({})", changes.collect::<Vec<_>>().join(", ")));
    let row = cast(parameter(image), &collection.table_name().sql());
    let verdict = Expr::cust_with_exprs(
        "(SELECT $1 FROM jsonb_populate_record($2, $3) $4)",
        [
            Expr::cust(format!("({condition}) IS TRUE")),
            row,
            changes,
            Expr::cust(identifier(&collection.table)),
        ],
    );
    Statement::reading(SelectStatement::new().expr(verdict).and_where(table.guard()))
}
