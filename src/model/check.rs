//! A property's validation rules, and whether a value meets them.

use std::fmt;

use jiff::Timestamp;
use serde_json::Value;

use super::node::{Node, Result};
use super::property::{Kind, Property, plain_value};
use crate::error::listed;
use crate::value::instant;

const KEYS: [&str; 18] = [
    "required",
    "requiredMessage",
    "unique",
    "uniqueInArray",
    "min",
    "max",
    "length",
    "matches",
    "matchesMessage",
    "trim",
    "lowercase",
    "uppercase",
    "positive",
    "negative",
    "integer",
    "moreThan",
    "lessThan",
    "email",
];

#[derive(Debug)]
pub(crate) enum Check {
    /// A comparison that must hold of some measure of the value.
    Bound {
        measure: Measure,
        operator: &'static str,
        limit: f64,
        code: &'static str,
    },
    Integer,
    OneOf(Vec<Value>),
    Email,
    Url,
    Pattern {
        regex: Box<fancy_regex::Regex>,
        source: String,
        message: Option<String>,
    },
    NotBefore(Timestamp),
    NotAfter(Timestamp),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Measure {
    Value,
    /// In UTF-16 units, as JavaScript counts.
    Length,
    Items,
}

pub(crate) struct Violation {
    /// `address.zip`, or `tags[2]`.
    pub field: String,
    pub code: &'static str,
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} {} [{}]", self.field, self.message, self.code)
    }
}

pub(super) fn read(property: &Node<'_>, kind: &Kind) -> Result<Vec<Check>> {
    let validation = property.get("validation");
    validation.expect_keys(&KEYS)?;
    let (measure, bounds): (_, &[_]) = match kind {
        Kind::String => (
            Measure::Length,
            &[("min", ">=", "min_length"), ("max", "<=", "max_length"), ("length", "=", "length")],
        ),
        Kind::Number => (
            Measure::Value,
            &[
                ("min", ">=", "min"),
                ("max", "<=", "max"),
                ("moreThan", ">", "more_than"),
                ("lessThan", "<", "less_than"),
            ],
        ),
        Kind::Array(_) | Kind::OneOf { .. } => {
            (Measure::Items, &[("min", ">=", "min_items"), ("max", "<=", "max_items")])
        }
        _ => (Measure::Value, &[]),
    };
    let mut checks = Vec::new();
    for &(key, operator, code) in bounds {
        checks.extend(validation.get(key).number()?.map(|limit| Check::Bound {
            measure,
            operator,
            limit,
            code,
        }));
    }
    match kind {
        Kind::Number => {
            for (code, operator) in [("positive", ">"), ("negative", "<")] {
                checks.extend(validation.get(code).flag()?.then_some(Check::Bound {
                    measure,
                    operator,
                    limit: 0.0,
                    code,
                }));
            }
            checks.extend(validation.get("integer").flag()?.then_some(Check::Integer));
            checks.extend(choices(&property.get("enum"), kind)?);
        }
        Kind::String => {
            let is_on = |node: Node<'_>| node.is_given() && node.value() != false;
            checks.extend(choices(&property.get("enum"), kind)?);
            checks.extend(
                (is_on(property.get("email")) || is_on(validation.get("email")))
                    .then_some(Check::Email),
            );
            checks.extend(is_on(property.get("url")).then_some(Check::Url));
            checks.extend(pattern(&validation)?);
        }
        Kind::Date => {
            let limit = |key| {
                let Some(node) = validation.get(key).given() else { return Ok(None) };
                plain_value(&node)?
                    .as_str()
                    .and_then(instant)
                    .map(Some)
                    .ok_or_else(|| node.expected("a date"))
            };
            checks.extend(limit("min")?.map(Check::NotBefore));
            checks.extend(limit("max")?.map(Check::NotAfter));
        }
        _ => {}
    }
    Ok(checks)
}

/// Reads `[{id, label}]`, `{id: label}` or `["id"]`.
fn choices(node: &Node<'_>, kind: &Kind) -> Result<Option<Check>> {
    let ids: Vec<Value> = match node.value() {
        Value::Null => return Ok(None),
        Value::Array(items) => {
            items.iter().map(|item| item.get("id").unwrap_or(item).clone()).collect()
        }
        _ => node.members()?.into_iter().map(|(id, _)| id.into()).collect(),
    };
    let mut values = Vec::new();
    for id in &ids {
        let text = id
            .as_str()
            .or_else(|| Some(id.as_number()?.as_str()))
            .filter(|text| !text.contains('\0'));
        let value = match kind {
            Kind::Number => text.and_then(|text| text.parse().ok()).map(Value::Number),
            _ => text.map(Value::from),
        };
        match value {
            Some(value) if !values.contains(&value) => values.push(value),
            _ => {
                return Err(node.fault(format!(
                    "has the id {id}, which is repeated or not of the property's type."
                )));
            }
        }
    }
    if values.is_empty() {
        return Err(node.fault("is empty. List its values, or remove it."));
    }
    Ok(Some(Check::OneOf(values)))
}

fn pattern(validation: &Node<'_>) -> Result<Option<Check>> {
    let Some(node) = validation.get("matches").given() else { return Ok(None) };
    let source = node.get("$regex").given().unwrap_or_else(|| node.clone()).text()?;
    // JavaScript's own engines backtrack without end, so one short value could hang the server.
    let translated = jsonschema_regex::to_rust_regex(source)
        .map_err(|()| node.expected("a regular expression"))?;
    let flags = node
        .get("flags")
        .optional_text()?
        .unwrap_or_default()
        .chars()
        .filter(|flag| "ims".contains(*flag));
    let regex = fancy_regex::Regex::new(&format!("(?{}:{translated})", flags.collect::<String>()))
        .map(Box::new)
        .map_err(|error| node.fault(format!("is not a regular expression: {error}.")))?;
    let message = validation.get("matchesMessage").optional_text()?.map(str::to_owned);
    Ok(Some(Check::Pattern { regex, source: source.to_owned(), message }))
}

impl Check {
    /// Its code, and what it asks of a value.
    pub fn demand(&self) -> (&'static str, String) {
        match self {
            Self::Bound { measure, operator, limit, code } => {
                let relation = match *operator {
                    ">=" => "at least",
                    "<=" => "at most",
                    ">" => "more than",
                    "<" => "less than",
                    _ => "exactly",
                };
                let demand = match measure {
                    Measure::Value => format!("must be {relation} {limit}"),
                    Measure::Length => format!("must have {relation} {limit} characters"),
                    Measure::Items => format!("must have {relation} {limit} items"),
                };
                (code, demand)
            }
            Self::Integer => ("integer", "must be a whole number".to_owned()),
            Self::OneOf(values) => (
                "enum",
                format!(
                    "must be one of {}",
                    listed(&values.iter().map(Value::to_string).collect::<Vec<_>>())
                ),
            ),
            Self::Email => ("email", "must be an email address".to_owned()),
            Self::Url => ("url", "must be an absolute URL".to_owned()),
            Self::Pattern { message: Some(message), .. } => {
                ("pattern", format!("is refused: {message}"))
            }
            Self::Pattern { source, .. } => ("pattern", format!("must match /{source}/")),
            Self::NotBefore(limit) => ("date_min", format!("must not be before {limit}")),
            Self::NotAfter(limit) => ("date_max", format!("must not be after {limit}")),
        }
    }

    /// `value` is of the property's type, and will be stored with `scale` decimals.
    fn holds(&self, value: &Value, scale: Option<u16>) -> bool {
        let printed =
            if value.is_string() || value.is_array() { String::new() } else { value.to_string() };
        let text = value.as_str().unwrap_or(&printed);
        let number = || text.parse::<f64>().unwrap_or(f64::NAN);
        #[expect(
            clippy::cast_precision_loss,
            clippy::float_cmp,
            reason = "counts are small, and ids exact"
        )]
        match self {
            Self::Bound { measure, operator, limit, .. } => {
                let measured = match measure {
                    Measure::Value => scale.map_or(number(), |scale| rounded(number(), scale)),
                    Measure::Length => text.encode_utf16().count() as f64,
                    Measure::Items => value.as_array().map_or(0, Vec::len) as f64,
                };
                measured.partial_cmp(limit).is_some_and(|order| match order {
                    std::cmp::Ordering::Less => operator.contains('<'),
                    std::cmp::Ordering::Equal => operator.contains('='),
                    std::cmp::Ordering::Greater => operator.contains('>'),
                })
            }
            Self::Integer => number().fract() == 0.0,
            Self::OneOf(values) => {
                values.iter().any(|id| id == text || id.as_f64().is_some_and(|id| id == number()))
            }
            Self::Email => text.is_empty() || is_email(text),
            Self::Url => text.is_empty() || url::Url::parse(text).is_ok(),
            Self::Pattern { regex, .. } => regex.is_match(text).unwrap_or(false),
            Self::NotBefore(limit) => instant(text).is_some_and(|time| time >= *limit),
            Self::NotAfter(limit) => instant(text).is_some_and(|time| time <= *limit),
        }
    }
}

fn rounded(number: f64, scale: u16) -> f64 {
    let unit = 10_f64.powi(scale.into());
    // Postgres rounds a half away from zero, and a double may fall just short of that half.
    let units = (number * unit * (1.0 + f64::EPSILON)).round();
    if units.abs() < 1e15 { units / unit } else { number }
}

fn is_email(text: &str) -> bool {
    text.split_once('@').is_some_and(|(local, domain)| {
        let has_inner_dot =
            domain.match_indices('.').any(|(at, _)| at > 0 && at + 1 < domain.len());
        !local.is_empty()
            && has_inner_dot
            && !domain.contains('@')
            && !text.contains(char::is_whitespace)
    })
}

impl Property {
    /// Adds what is wrong with `value`, which is found at `field`.
    pub fn judge(&self, field: &str, value: &Value, violations: &mut Vec<Violation>) {
        if value.is_null() || self.is_required && value == "" {
            return violations.extend(self.is_required.then(|| self.lacking(field)));
        }
        let mut note = |code, message: String| {
            violations.push(Violation { field: field.to_owned(), code, message });
        };
        if let Some(expected) = self.kind.misfit(value) {
            return note("type", format!("must be {expected}"));
        }
        for check in self.checks.iter().filter(|check| !check.holds(value, self.scale)) {
            let (code, demand) = check.demand();
            note(code, demand);
        }
        if matches!(self.kind, Kind::Geopoint) {
            let is_within = |key: &str, limit: f64| {
                value[key].as_f64().is_some_and(|degrees| degrees.abs() <= limit)
            };
            if !is_within("latitude", 90.0) || !is_within("longitude", 180.0) {
                note(
                    "geopoint_range",
                    "must have a latitude within ±90 and a longitude within ±180".to_owned(),
                );
            }
        }
        self.judge_parts(field, value, false, violations);
    }

    /// The same where no column would convert the value, or refuse it.
    fn judge_in_json(&self, field: &str, value: &Value, violations: &mut Vec<Violation>) {
        let expected = match self.kind {
            Kind::String | Kind::Binary if !value.is_string() => "text",
            Kind::Boolean if !value.is_boolean() => "true or false",
            Kind::Date if value.as_str().and_then(instant).is_none() => "a date",
            _ => "",
        };
        if expected.is_empty() || value.is_null() {
            return self.judge(field, value, violations);
        }
        violations.push(Violation {
            field: field.to_owned(),
            code: "type",
            message: format!("must be {expected}"),
        });
    }

    pub fn lacking(&self, field: &str) -> Violation {
        let message = self
            .required_message
            .as_ref()
            .map_or("is required".to_owned(), |own| format!("is refused: {own}"));
        Violation { field: field.to_owned(), code: "required", message }
    }

    /// Judges an array's items or a map's members. If `is_partial`, a member may be absent.
    pub fn judge_parts(
        &self,
        field: &str,
        value: &Value,
        is_partial: bool,
        violations: &mut Vec<Violation>,
    ) {
        let items = value.as_array().into_iter().flatten().enumerate();
        match &self.kind {
            Kind::Array(Some(property)) => {
                items.for_each(|(index, item)| {
                    property.judge(&format!("{field}[{index}]"), item, violations);
                });
            }
            Kind::OneOf { type_field, value_field, variants } => {
                for (index, item) in items {
                    if let Some((_, property)) =
                        variants.iter().find(|(name, _)| item[type_field] == **name)
                    {
                        property.judge_in_json(
                            &format!("{field}[{index}].{value_field}"),
                            &item[value_field],
                            violations,
                        );
                    } else {
                        let names: Vec<_> =
                            variants.iter().map(|(name, _)| name.as_str()).collect();
                        let message = format!("must be one of {}", listed(&names));
                        violations.push(Violation {
                            field: format!("{field}[{index}].{type_field}"),
                            code: "enum",
                            message,
                        });
                    }
                }
            }
            Kind::Map(members) => {
                for (key, property) in
                    members.iter().filter(|(key, _)| !is_partial || value.get(key).is_some())
                {
                    property.judge_in_json(&format!("{field}.{key}"), &value[key], violations);
                }
            }
            _ => {}
        }
    }
}

impl Kind {
    /// What a value should have been. Inside JSON, no column's type would notice.
    pub fn misfit(&self, value: &Value) -> Option<String> {
        let is_numeric = |value: &Value| {
            value.is_number() || value.as_str().is_some_and(|text| text.parse::<f64>().is_ok())
        };
        let (fits, expected) = match self {
            Self::String | Self::Binary | Self::Date => {
                (!value.is_array() && !value.is_object(), "a single value")
            }
            Self::Number => (is_numeric(value), "a number"),
            Self::Boolean => {
                (value.is_boolean() || value == "true" || value == "false", "true or false")
            }
            Self::Array(_) | Self::OneOf { .. } => (value.is_array(), "an array"),
            // With no members declared, it stands for any JSON.
            Self::Map(members) => (value.is_object() || members.is_empty(), "an object"),
            Self::Geopoint => (
                value["latitude"].is_number() && value["longitude"].is_number(),
                "{latitude, longitude}",
            ),
            Self::Vector(dimensions) => {
                let fits = value.as_array().is_some_and(|items| {
                    items.len() == *dimensions && items.iter().all(is_numeric)
                });
                return (!fits).then(|| format!("an array of {dimensions} numbers"));
            }
            Self::Link => return None,
        };
        (!fits).then(|| expected.to_owned())
    }
}
