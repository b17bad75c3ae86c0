//! One operator applied to one operand.

use sea_query::{Expr, ExprTrait};
use serde_json::Value;

use super::sql::{any, call, cast, infix, parameter};
use super::table::Operand;
use crate::error::{Code, Error, Result};
use crate::limits;
use crate::request::Operator;
use crate::value::{Scalar, array_literal};

/// Text that casts to `numeric` without an error.
const NUMBER_PATTERN: &str = "'^-?[0-9]{1,255}([.][0-9]{1,255})?([eE][-+]?[0-9]{1,3})?$'";

pub(super) fn test(operand: Operand<'_>, operator: Operator, value: &Value) -> Result<Expr> {
    match operator {
        Operator::IsNull => Ok(operand.is_null()),
        Operator::IsNotNull => Ok(operand.is_null().not()),
        Operator::Equal => compare(operand, "=", value),
        Operator::NotEqual => compare(operand, "<>", value),
        Operator::Greater | Operator::GreaterOrEqual | Operator::Less | Operator::LessOrEqual => {
            rank(operand, operator.name(), value)
        }
        Operator::In => is_among(operand, as_list(value)),
        Operator::NotIn => Ok(is_among(operand, as_list(value))?.not()),
        Operator::Like => matches(&operand, operator, "LIKE", value),
        Operator::NotLike => matches(&operand, operator, "NOT LIKE", value),
        Operator::ILike => matches(&operand, operator, "ILIKE", value),
        Operator::NotILike => matches(&operand, operator, "NOT ILIKE", value),
        // Among JSON elements a list is one value, and elsewhere it can only mean several.
        Operator::Contains if operand.value_type.scalar.is_json() => {
            contains(operand, operator, std::slice::from_ref(value))
        }
        Operator::Contains
        | Operator::ContainsAny
        | Operator::ContainsAll
        | Operator::ContainedBy => contains(operand, operator, as_list(value)),
    }
}

/// A scalar is a list of one.
pub(super) fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn compare(operand: Operand<'_>, operator: &'static str, value: &Value) -> Result<Expr> {
    let right = operand.counterpart(operand.encode(value, Code::InvalidFilterValue)?);
    Ok(operand.compared(operator, right))
}

fn rank(operand: Operand<'_>, operator: &'static str, value: &Value) -> Result<Expr> {
    match value {
        Value::Null => Ok(unknown()),
        Value::Number(number) if operand.is_path => {
            let is_number = infix(operand.expr.clone(), "~", Expr::cust(NUMBER_PATTERN));
            let as_number = Expr::case(is_number, cast(operand.expr, "numeric"));
            Ok(infix(as_number.into(), operator, parameter(number.as_str())))
        }
        _ => compare(operand, operator, value),
    }
}

fn is_among(operand: Operand<'_>, values: &[Value]) -> Result<Expr> {
    let present = values.iter().filter(|value| !value.is_null());
    let mut alternatives = Vec::new();
    if values.iter().any(Value::is_null) {
        alternatives.push(operand.is_null());
    }
    if operand.value_type.is_array {
        // Postgres has no arrays of arrays.
        if values.len() > limits::CONDITIONS {
            let fault =
                format!("is an array, so \"in\" takes at most {} values.", limits::CONDITIONS);
            return Err(operand.refuse(Code::QueryTooLarge, &fault));
        }
        for value in present {
            alternatives.push(compare(operand.clone(), "=", value)?);
        }
    } else if present.clone().next().is_some() {
        // One parameter for any number of values, so that all lists share a prepared statement.
        let texts = present.map(|value| operand.encode(value, Code::InvalidFilterValue));
        let mut list = parameter(array_literal(texts.collect::<Result<Vec<_>>>()?));
        if let Some(type_name) = operand.field.compare_as.as_ref().filter(|_| !operand.is_path) {
            list = cast(list, &format!("{type_name}[]"));
        }
        alternatives.push(operand.compared("=", call("ANY", [list])));
    }
    Ok(any(alternatives))
}

fn matches(
    operand: &Operand<'_>,
    operator: Operator,
    keyword: &'static str,
    pattern: &Value,
) -> Result<Expr> {
    let text = match operand.value_type.as_scalar() {
        Some(Scalar::Text) => operand.expr.clone(),
        Some(Scalar::Enum(_)) => cast(operand.expr.clone(), "text"),
        _ => return Err(inapplicable(operand, operator, "text")),
    };
    if pattern.is_null() {
        return Ok(unknown());
    }
    let pattern = Scalar::Text
        .encode(pattern)
        .map_err(|misfit| operand.refuse(Code::InvalidFilterValue, &misfit))?;
    // Postgres would notice only if some row matched that far, and so reveal something about it.
    if pattern.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
        let fault = "is matched against a pattern that ends in a lone backslash. Double it.";
        return Err(operand.refuse(Code::InvalidFilterValue, fault));
    }
    Ok(infix(text, keyword, parameter(pattern)))
}

fn contains(operand: Operand<'_>, operator: Operator, values: &[Value]) -> Result<Expr> {
    let is_json = operand.value_type.is_json();
    if !is_json && !operand.value_type.is_array {
        return Err(inapplicable(&operand, operator, "arrays"));
    }
    match operator {
        Operator::ContainsAny if values.is_empty() => Ok(any(Vec::new())),
        Operator::ContainsAny if is_json => {
            let singletons = array_literal(values.iter().map(|value| format!("[{value}]")));
            Ok(infix(operand.expr, "@>", call("ANY", [cast(parameter(singletons), "jsonb[]")])))
        }
        Operator::ContainsAny => compare(operand, "&&", &values.into()),
        Operator::ContainedBy => compare(operand, "<@", &values.into()),
        _ => compare(operand, "@>", &values.into()),
    }
}

/// What comparing with NULL gives: no match, even under `not`.
fn unknown() -> Expr {
    cast(Expr::null(), "boolean")
}

fn inapplicable(operand: &Operand<'_>, operator: Operator, applies_to: &str) -> Error {
    let actual = if operand.is_path { "text at a JSON path" } else { &operand.field.type_name };
    let fault = format!("gives {actual}, and {:?} applies only to {applies_to}.", operator.name());
    operand.refuse(Code::InvalidFilterOperator, &fault)
}
