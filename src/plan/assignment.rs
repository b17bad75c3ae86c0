//! What one entry of a write's `data` does to its column.
//!
//! JSON shows some different values alike: SQL's NULL and JSON's `null`, or `1.1` and `1.10`. So
//! that a row can be written back unchanged, an update keeps what is stored wherever that reads
//! the same as what was sent.

use sea_query::{CaseStatement, Expr, ExprTrait};
use serde_json::Value;

use super::condition::as_list;
use super::sql::{any, call, cast, infix, parameter};
use super::table::{Operand, Table};
use super::{body, tenant};
use crate::catalog::Field;
use crate::error::{Code, Error, Result, quoted, suggest};
use crate::model::{Check, Kind, Measure, Violation};
use crate::value::Scalar;
use crate::value::json_text::may_hold_long_number;

const OPERATIONS: [&str; 4] = ["$inc", "$push", "$pull", "$merge"];

/// `json` can hold this, and then cannot be compared as `jsonb`.
const ESCAPED_NUL: &str = "\\u0000";

/// What an update does about one field.
#[derive(Default)]
pub(super) struct Change {
    pub new_value: Option<Expr>,
    /// What must hold of the stored row, and the answer if it does not.
    pub preconditions: Vec<(Expr, Error)>,
}

pub(super) fn for_create(table: Table<'_>, field: &Field, value: &Value) -> Result<Expr> {
    let operand = table.operand(field);
    if let Some((name, _)) = operation(&operand, value)? {
        let fault = format!("cannot take {name} in a new row. Give its value.");
        return Err(operand.refuse(Code::InvalidFieldOperation, &fault));
    }
    if means_null(field, value) {
        return Ok(Expr::null());
    }
    Ok(parameter(encode(&operand, value)?))
}

pub(super) fn for_update(table: Table<'_>, field: &Field, value: &Value) -> Result<Change> {
    let operand = table.operand(field);
    let operation = operation(&operand, value)?;
    let is_key = table.collection.is_key(field);
    if is_key || !field.access.update && !table.is_vouched_for(field) {
        let refusal = if is_key {
            operand.refuse(
                Code::KeyImmutable,
                "is part of the key, which can be repeated but not changed.",
            )
        } else {
            refuse_unwritable(table, field)
        };
        if operation.is_some() && !field.value_type.is_json() || !field.access.read {
            return Err(refusal);
        }
        return Ok(Change {
            new_value: None,
            preconditions: vec![(is_stored(table, field, value)?, refusal)],
        });
    }
    let Some((name, argument)) = operation else {
        let stays = |mut is_within: Expr| {
            if field.access.read {
                is_within = is_within.or(is_stored(table, field, value)?);
            }
            Ok::<_, Error>((is_within, tenant::mismatch(&table.collection.name)))
        };
        let preconditions = tenant::keeps_within(table, field, value)?.map(stays).transpose()?;
        return Ok(Change {
            new_value: Some(replacement(table, field, value)?),
            preconditions: Vec::from_iter(preconditions),
        });
    };
    if field.rules.property.as_ref().is_some_and(|property| !suits(&property.kind, name, argument))
    {
        return Err(inapplicable(&operand, name));
    }
    if !field.access.read {
        let code = if field.rules.property.is_some() {
            Code::FieldNotReadable
        } else {
            Code::InvalidFieldOperation
        };
        return Err(operand.refuse(code, "cannot be read by this caller. Give its new value."));
    }
    let (new_value, applies) = if field.value_type.is_json() {
        let (new_value, applies) = on_json(table, field, name, argument, value);
        (new_value, Some((applies, inapplicable(&operand, name))))
    } else {
        (on_column(table, field, name, argument)?, None)
    };
    let preconditions = applies
        .into_iter()
        .chain(bounds(field, &new_value))
        .chain(required_members(field, &new_value))
        .collect();
    Ok(Change { new_value: Some(new_value), preconditions })
}

pub(super) fn refuse_unwritable(table: Table<'_>, field: &Field) -> Error {
    let code = field.rules.refusal.clone();
    let fault = match code {
        Some(Code::TenantImmutable) => {
            "says which tenant the row belongs to, and cannot be changed."
        }
        Some(Code::ValidationExcludedFields) => "cannot be written by any caller. Leave it out.",
        Some(_) => "cannot be written with this caller's roles. Leave it out.",
        None if field.rules.stamp.is_some() => {
            "records who created the row, and cannot be changed."
        }
        None => {
            "cannot be set or changed: it is generated, or not granted to this role, or other rows would lose their link. Leave it out."
        }
    };
    table.operand(field).refuse(code.unwrap_or(Code::FieldNotWritable), fault)
}

/// The declared rules that an operation's result must meet, which only the statement can tell.
fn bounds<'a>(field: &'a Field, result: &'a Expr) -> impl Iterator<Item = (Expr, Error)> + 'a {
    let number = |text: String| cast(parameter(text), "numeric");
    let is_json = field.value_type.is_json();
    let checks = field
        .rules
        .property
        .iter()
        .flat_map(|property| property.checks.iter().map(move |check| (property, check)));
    checks.filter_map(move |(property, check)| {
        let holds = match check {
            Check::Bound { measure, operator, limit, .. } => {
                let measured = match measure {
                    Measure::Items if is_json => call("jsonb_array_length", [result.clone()]),
                    Measure::Items => {
                        call("cardinality", [result.clone()]).if_null(Expr::cust("0"))
                    }
                    Measure::Value | Measure::Length => match property.scale {
                        Some(scale) => call(
                            "round",
                            [cast(result.clone(), "numeric"), Expr::cust(scale.to_string())],
                        ),
                        None => result.clone(),
                    },
                };
                infix(measured, operator, number(limit.to_string()))
            }
            Check::Integer => result.clone().eq(call("trunc", [cast(result.clone(), "numeric")])),
            Check::OneOf(ids) => {
                any(ids.iter().map(|id| result.clone().eq(number(id.to_string()))).collect())
            }
            _ => return None,
        };
        let (code, message) = check.demand();
        Some((holds, body::refusal(&[Violation { field: field.name.clone(), code, message }])))
    })
}

/// A merge into nothing could leave a map without them.
fn required_members<'a>(
    field: &'a Field,
    result: &'a Expr,
) -> impl Iterator<Item = (Expr, Error)> + 'a {
    let members = match field.rules.property.as_ref().map(|property| &property.kind) {
        Some(Kind::Map(members)) => &members[..],
        _ => &[],
    };
    members.iter().filter(|(_, member)| member.is_required).map(|(key, member)| {
        let lacking = member.lacking(&format!("{}.{key}", field.name));
        (call("jsonb_exists", [result.clone(), parameter(key)]), body::refusal(&[lacking]))
    })
}

/// Whether an operation leaves a value of the declared kind, even if none is stored yet.
fn suits(kind: &Kind, name: &str, argument: &Value) -> bool {
    match kind {
        Kind::Number => argument.as_str().is_none_or(|text| text.parse().is_ok_and(f64::is_finite)),
        Kind::Array(_) | Kind::OneOf { .. } => name != "$merge",
        Kind::Map(members) => members.is_empty() || name == "$merge",
        _ => false,
    }
}

/// Recognises `{"$inc": 1}` and its like. In a JSON field, other `$` keys are data.
pub(super) fn operation<'v>(
    operand: &Operand<'_>,
    value: &'v Value,
) -> Result<Option<(&'v str, &'v Value)>> {
    let Some(object) = value.as_object() else { return Ok(None) };
    match object.iter().find(|(key, _)| key.starts_with('$')) {
        Some((name, argument)) if object.len() == 1 && OPERATIONS.contains(&name.as_str()) => {
            Ok(Some((name, argument)))
        }
        Some((name, _)) if !operand.value_type.is_json() => {
            let fault = format!(
                "takes one operation, and {} is not one by itself. {}",
                quoted(name),
                suggest(name, OPERATIONS)
            );
            Err(operand.refuse(Code::InvalidFieldOperation, &fault))
        }
        _ => Ok(None),
    }
}

fn encode(operand: &Operand<'_>, value: &Value) -> Result<String> {
    // Postgres would refuse it too, but without naming the column.
    if let (Some(max), Some(text)) = (operand.field.max_length(), value.as_str())
        && operand.value_type.is_text()
        && text.trim_end_matches(' ').chars().count() > max
    {
        return Err(operand
            .refuse(Code::ValidationInvalidValue, &format!("takes at most {max} characters.")));
    }
    operand.encode(value, Code::ValidationInvalidValue)
}

/// A form sends an empty link as an empty string.
fn means_null(field: &Field, value: &Value) -> bool {
    value.is_null() || field.is_foreign_key && value == ""
}

fn replacement(table: Table<'_>, field: &Field, value: &Value) -> Result<Expr> {
    let (operand, column) = (table.operand(field), table.column(field));
    let keep_if = |reads_the_same: Expr| Expr::case(reads_the_same, column.clone());
    let scalar = &field.value_type.scalar;
    if means_null(field, value) {
        return Ok(match field.value_type.as_scalar().filter(|_| field.access.read) {
            Some(Scalar::Json | Scalar::JsonText) => {
                keep_if(json_type(table, field).eq(Expr::cust("'null'"))).into()
            }
            Some(Scalar::Text) if value == "" => {
                keep_if(column.clone().eq(Expr::cust("''"))).into()
            }
            _ => Expr::null(),
        });
    }

    let text = encode(&operand, value)?;
    let has_lookalikes = match scalar {
        // A string keeps its trailing zeros, so it means them.
        Scalar::Decimal => !value.is_string(),
        Scalar::Json | Scalar::JsonText => !text.contains(ESCAPED_NUL),
        _ => false,
    };
    if !has_lookalikes || !field.access.read {
        return Ok(parameter(text));
    }
    let is_json_text = field.value_type.as_scalar() == Some(&Scalar::JsonText);
    let (compared, mut stored) = if field.value_type.is_json() && may_hold_long_number(value) {
        (as_jsonb(&operand, value), as_jsonb(&operand, value))
    } else {
        (operand.counterpart(text.clone()), parameter(text.clone()))
    };
    let mut choice = CaseStatement::new();
    if is_json_text {
        let stored_nul = call("strpos", [cast(column.clone(), "text"), parameter(ESCAPED_NUL)]);
        choice = choice.case(stored_nul.gt(Expr::cust("0")), cast(parameter(text), "json"));
        stored = cast(stored, "json");
    }
    Ok(choice.case(operand.expr.eq(compared), column).finally(stored).into())
}

/// A caller's JSON, in which a long number that was read as a string is a number again.
fn as_jsonb(operand: &Operand<'_>, value: &Value) -> Expr {
    let sent = cast(parameter(value.to_string()), "jsonb");
    if may_hold_long_number(value) {
        call("rebase.restore_numbers", [operand.expr.clone(), sent])
    } else {
        sent
    }
}

/// Whether writing `value` would leave the column as it is.
fn is_stored(table: Table<'_>, field: &Field, value: &Value) -> Result<Expr> {
    let (operand, new) = (table.operand(field), replacement(table, field, value)?);
    let column = table.column(field);
    let (old, new) = match &field.value_type.scalar {
        // These may have no `=`. COALESCE gives the parameter the column's type.
        Scalar::Other | Scalar::JsonText | Scalar::Enum(_) if !means_null(field, value) => {
            (cast(column.clone(), "text"), cast(call("COALESCE", [new, column]), "text"))
        }
        Scalar::Other | Scalar::JsonText | Scalar::Enum(_) => {
            (cast(column, "text"), cast(new, "text"))
        }
        _ => (operand.expr, new),
    };
    Ok(infix(old, "IS NOT DISTINCT FROM", new))
}

fn on_column(table: Table<'_>, field: &Field, name: &str, argument: &Value) -> Result<Expr> {
    let (operand, column) = (table.operand(field), table.column(field));
    let encoded = |value: &Value| operand.encode(value, Code::InvalidFieldOperation);
    match name {
        "$inc" if field.value_type.is_number() => {
            Ok(call("COALESCE", [column, Expr::cust("0")]).add(parameter(encoded(argument)?)))
        }
        "$push" if field.value_type.is_array => {
            Ok(call("array_cat", [column, parameter(encoded(&as_list(argument).into())?)]))
        }
        "$pull" if field.value_type.is_array => {
            let unwanted = operand.counterpart(encoded(&as_list(argument).into())?);
            let kept = Expr::cust_with_exprs(
                "ARRAY(SELECT item FROM (SELECT unnest($1) AS item) AS items \
                 WHERE array_position($2, item) IS NULL)",
                [operand.expr.clone(), unwanted],
            );
            Ok(Expr::case(column.is_not_null(), kept).into())
        }
        _ => Err(inapplicable(&operand, name)),
    }
}

/// The new value, and whether the operation applies to what is stored.
fn on_json(
    table: Table<'_>,
    field: &Field,
    name: &str,
    argument: &Value,
    whole: &Value,
) -> (Expr, Expr) {
    let operand = table.operand(field);
    let stored_or = |empty: &'static str| {
        call(
            "COALESCE",
            [call("NULLIF", [operand.expr.clone(), Expr::cust("'null'")]), Expr::cust(empty)],
        )
    };
    let jsonb = |value: &Value| as_jsonb(&operand, value);
    let (result, applies_to) = match name {
        "$merge" if argument.is_object() => {
            (infix(stored_or("'{}'"), "||", jsonb(argument)), "'object', 'null'")
        }
        "$push" => {
            (infix(stored_or("'[]'"), "||", jsonb(&as_list(argument).into())), "'array', 'null'")
        }
        "$pull" => {
            let unwanted = jsonb(&as_list(argument).into());
            let kept = Expr::cust_with_exprs(
                "(SELECT coalesce(jsonb_agg(item ORDER BY place), '[]') \
                 FROM jsonb_array_elements($1) WITH ORDINALITY AS items(item, place) \
                 WHERE item NOT IN (SELECT jsonb_array_elements($2)))",
                [stored_or("'[]'"), unwanted],
            );
            (kept, "'array', 'null'")
        }
        _ => (operand.expr.clone(), "''"),
    };
    // The stored document may itself look like an operation, and be on its way back.
    let is_written_back = operand.expr.clone().eq(jsonb(whole));
    let kind = call("COALESCE", [json_type(table, field), Expr::cust("'null'")]);
    let applies = is_written_back.clone().or(infix(kind, "IN", Expr::cust(applies_to)));
    let new_value = Expr::case(is_written_back, operand.expr.clone()).finally(result);
    (new_value.into(), applies)
}

fn json_type(table: Table<'_>, field: &Field) -> Expr {
    let function =
        if field.value_type.scalar == Scalar::Json { "jsonb_typeof" } else { "json_typeof" };
    call(function, [table.column(field)])
}

fn inapplicable(operand: &Operand<'_>, name: &str) -> Error {
    let fault = format!(
        "cannot take this {name}: $inc adds to a number, $push and $pull change an array, and \
         $merge joins an object to an object."
    );
    operand.refuse(Code::InvalidFieldOperation, &fault)
}
