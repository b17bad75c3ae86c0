//! What Postgres's errors mean to a caller.

use tokio_postgres::error::SqlState;

use crate::catalog::{Catalog, Collection};
use crate::db::{Failure, Raised};
use crate::error::{Code, Error};
use crate::introspect::is_guard_failure;
use crate::plan::{Statement, cascade, tenant};

pub(super) fn of(
    failure: Failure,
    catalog: &Catalog,
    collection: &Collection,
    statement: &Statement,
) -> Error {
    match failure {
        Failure::Refused(raised) => explain(&raised, catalog, collection, statement),
        Failure::Other(error) => error,
    }
}

/// For a deferred constraint, which any of a transaction's statements may have broken.
pub(super) fn of_commit(failure: Failure, catalog: &Catalog) -> Error {
    let Failure::Refused(raised) = failure else { return failure.into() };
    let error = Code::of(&raised.state)
        .because(format!("{}. Nothing changed.", discreet(&raised, catalog)));
    if raised.message.starts_with("update or delete") {
        error.with(serde_json::json!({ "referenced": true }))
    } else {
        error
    }
}

fn discreet<'a>(raised: &'a Raised, catalog: &Catalog) -> &'a str {
    let is_telling =
        raised.state.code().starts_with("23") && catalog.hides(&raised.table, &raised.constraint);
    if is_telling { "A constraint refuses this" } else { &raised.message }
}

fn explain(
    raised: &Raised,
    catalog: &Catalog,
    collection: &Collection,
    statement: &Statement,
) -> Error {
    let (name, role) = (&collection.name, &catalog.role);
    let message = discreet(raised, catalog);
    let or_trash =
        if collection.rules.soft_delete.is_some() { " That row may be in the trash." } else { "" };
    let as_raised = |advice: &str| Code::of(&raised.state).because(format!("{message}.{advice}"));
    let routine = raised.routine.as_str();

    match raised.state {
        _ if is_guard_failure(raised) => Code::SchemaDrift.because(format!("{name:?} changed during the call. Try again.")),
        SqlState::UNDEFINED_OBJECT if message.contains(cascade::TRIPWIRE) => Code::DeleteCascades.because(
            "This delete would also delete or unlink other rows, so nothing was deleted. Delete or move those first. Rows in a trash count until they are deleted with `hard`.",
        ),
        SqlState::UNDEFINED_OBJECT if message.contains(tenant::REQUIRED) => Code::TenantRequired.because(format!(
            "This caller has no tenant, or more than one. Name the tenant of the new row of {name:?}."
        )),
        SqlState::UNDEFINED_OBJECT if message.contains(tenant::MISMATCH) => tenant::mismatch(name),
        SqlState::INSUFFICIENT_PRIVILEGE if routine == "ExecWithCheckOptions" => Code::WriteDenied.because(format!(
            "Row-level security does not let this caller store such a row in {name:?}. Nothing changed."
        )),
        SqlState::INSUFFICIENT_PRIVILEGE if routine == "exec_stmt_raise" => Code::Forbidden.because(format!("{message}.")),
        SqlState::INSUFFICIENT_PRIVILEGE => Code::DbPermissionDenied.because(format!(
            "{message}. Run `rebase db setup`. If that leaves it so, GRANT it to the role {role}."
        )),
        SqlState::QUERY_CANCELED => Code::StatementTimeout.because(format!(
            "The query was stopped ({message}), and changed nothing. Narrow it, or pass \"count\": \"none\"."
        )),
        SqlState::UNDEFINED_OBJECT if ["find_option", "GetConfigOptionByName"].contains(&routine) => Code::SettingMissing.because(format!(
            "A policy of {name:?} reads a setting that this caller lacks ({message}). Pass it with --set NAME=VALUE."
        )),
        SqlState::UNDEFINED_FUNCTION | SqlState::INVALID_SCHEMA_NAME if statement.text().contains("rebase.restore_numbers") => {
            Code::NotSetUp.because("Writing long numbers into JSON needs schema rebase. Run `rebase db setup`.")
        }
        SqlState::UNDEFINED_FUNCTION if routine == "get_sort_group_operators" => {
            Code::OrderByFieldNotSortable.because(format!("{message}. Sort by another field."))
        }
        SqlState::UNDEFINED_FUNCTION if routine == "op_error" && raised.context.is_empty() => {
            Code::InvalidFilterOperator.because(format!("{message}. This field's type cannot be compared that way."))
        }
        SqlState::NOT_NULL_VIOLATION => {
            let is_own = raised.table == collection.table;
            match collection.fields.iter().find(|field| is_own && field.column == raised.column) {
                Some(field) if field.rules.stamp.is_some() && field.access.read => as_raised(" It holds the acting user, so it needs one whose uid fits it: see --as."),
                Some(field) if !field.access.read && !field.access.create => Code::of(&raised.state).because(format!(
                    "{name:?} has a field that must have a value, and that this caller cannot write. Give it a default."
                )),
                Some(field) => as_raised(&format!(" Give {:?} a value.", field.name)),
                None => as_raised(""),
            }
        }
        SqlState::FEATURE_NOT_SUPPORTED if statement.deletes() => as_raised(" A rule that replaces a delete needs a RETURNING clause; or update the row instead."),
        SqlState::UNIQUE_VIOLATION => as_raised(&format!(" Use another value, or update the row that has this one.{or_trash}")),
        SqlState::FOREIGN_KEY_VIOLATION | SqlState::RESTRICT_VIOLATION if statement.deletes() => {
            as_raised(" Delete or unlink the rows that point at this one first.").with(serde_json::json!({ "referenced": true }))
        }
        SqlState::FOREIGN_KEY_VIOLATION => as_raised(" Each foreign key must name a row that exists."),
        SqlState::T_R_DEADLOCK_DETECTED | SqlState::T_R_SERIALIZATION_FAILURE => as_raised(" Nothing changed; try again."),
        ref state if state.code().starts_with("22") && routine != "exec_stmt_raise" => bad_data(raised, statement),
        _ => as_raised(""),
    }
}

fn bad_data(raised: &Raised, statement: &Statement) -> Error {
    let state = Code::of(&raised.state);
    let is_callers_value = raised.context.contains("unnamed portal parameter $");
    if is_callers_value {
        let code = if statement.writes() { state } else { Code::InvalidFilterValue };
        return code.because(format!("{}.", raised.message));
    }
    // The value may come from a policy's look at a row that the caller cannot read.
    let without_value = raised.message.split(['"', ':']).next().unwrap_or_default().trim_end();
    let advice = match raised.state {
        SqlState::INVALID_TEXT_REPRESENTATION => {
            " A policy may need a uid or a setting of that type: see --as and --set."
        }
        SqlState::CHARACTER_NOT_IN_REPERTOIRE => {
            " A stored value is not UTF-8. Leave its field out of `fields`."
        }
        _ => "",
    };
    state.because(format!("{without_value}.{advice}"))
}
