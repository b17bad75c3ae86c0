//! basedb's `filter`, spelled as the engine's.

use serde_json::{Value, json};

use super::Fault;
use super::kind::{Kind, Sheet};
use crate::error::{Result, excerpt};
use crate::request::exactly;

const LISTED_VALUES: usize = 100;

#[derive(Clone, Copy)]
enum Family {
    Any,
    Equality,
    Order,
    Text,
    Set,
}

/// Each operator, the kinds that take it, and the engine's name for it.
const OPERATORS: [(&str, Family, &str); 15] = [
    ("is_null", Family::Any, "is-null"),
    ("eq", Family::Equality, "=="),
    ("ne", Family::Equality, "!="),
    ("in", Family::Equality, "in"),
    ("gt", Family::Order, ">"),
    ("gte", Family::Order, ">="),
    ("lt", Family::Order, "<"),
    ("lte", Family::Order, "<="),
    ("between", Family::Order, ""),
    ("eq_ci", Family::Text, "ilike"),
    ("contains", Family::Text, "ilike"),
    ("starts_with", Family::Text, "ilike"),
    ("ends_with", Family::Text, "ilike"),
    ("has_any", Family::Set, "array-contains-any"),
    ("has_all", Family::Set, "array-contains-all"),
];

fn operator(predicate: &Value) -> Option<(&'static str, Family, &'static str)> {
    OPERATORS.into_iter().find(|(name, ..)| predicate["op"] == *name)
}

/// The paths of the parts that no table could take.
pub(super) fn misshapen(filter: &Value) -> Vec<String> {
    let is_plain = |value: &Value| value.is_string() || value.is_number() || value.is_boolean();
    let fault = |predicate: &Value| {
        let has_stray = predicate
            .as_object()
            .is_none_or(|own| own.keys().any(|key| key != "op" && key != "value"));
        let (Some((name, family, _)), false) = (operator(predicate), has_stray) else {
            return Some(if has_stray { "" } else { ".op" });
        };
        let fits = match (name, family, &predicate["value"]) {
            ("is_null", _, value) => value.is_null() || value.is_boolean(),
            ("between", _, Value::Array(ends)) => ends.len() == 2 && ends.iter().all(is_plain),
            ("in", _, Value::Array(items)) | (_, Family::Set, Value::Array(items)) => {
                items.len() <= LISTED_VALUES && items.iter().all(is_plain)
            }
            ("between" | "in", ..) => false,
            (_, Family::Text, value) => value.is_string(),
            (_, _, value) => is_plain(value),
        };
        (!fits).then_some(".value")
    };
    let predicates = filter.as_object().into_iter().flatten().take(10);
    predicates
        .filter_map(|(name, own)| Some(format!("filter.{}{}", excerpt(name), fault(own)?)))
        .collect()
}

/// The conditions of a filter that is not misshapen.
pub(super) fn conditions(sheet: Sheet<'_>, filter: &Value) -> Result<Vec<Value>> {
    let mut conditions = Vec::new();
    for (name, predicate) in filter.as_object().into_iter().flatten() {
        let (field, value) = (sheet.field(name)?, &predicate["value"]);
        let kind = sheet.kind(field);
        let is_taken = |(_, family, _): &(_, Family, _)| match family {
            Family::Any => true,
            Family::Equality => !matches!(kind, Kind::MultiSelect | Kind::Other),
            Family::Order => matches!(kind, Kind::Number | Kind::Date | Kind::Datetime),
            Family::Text => kind == Kind::ShortText,
            Family::Set => kind == Kind::MultiSelect,
        };
        let (name, family, ours) = operator(predicate)
            .filter(is_taken)
            .ok_or_else(|| Fault::FilterOperatorInvalid.about(&field.name))?;
        let mut add =
            |operator: &str, value: Value| conditions.push(condition(&field.name, operator, value));
        match (name, family) {
            ("is_null", _) => add(if value == false { "is-not-null" } else { ours }, Value::Null),
            ("between", _) => {
                add(">=", value[0].clone());
                add("<=", value[1].clone());
            }
            (_, Family::Text) => {
                let open = |others: [&str; 2]| if others.contains(&name) { "%" } else { "" };
                let text = exactly(value.as_str().unwrap_or_default());
                add(
                    ours,
                    [open(["contains", "ends_with"]), &text, open(["contains", "starts_with"])]
                        .concat()
                        .into(),
                );
            }
            (_, Family::Set) if !value.is_array() => add(ours, json!([value])),
            _ => add(ours, value.clone()),
        }
    }
    Ok(conditions)
}

pub(super) fn condition(field: &str, operator: &str, value: Value) -> Value {
    let mut condition = json!({ "column": field, "operator": operator });
    condition["value"] = value;
    condition
}
