//! A field as JSON Schema.

use serde_json::{Map, Value, json};

use super::Field;
use crate::model::{Check, Kind, Measure, Property};
use crate::value::Scalar;

/// The JSON Schema of a declared property, as far as that goes beyond its column's type.
pub(super) fn add_rules(schema: &mut Value, property: &Property) {
    for check in &property.checks {
        let (keyword, value) = match check {
            Check::Bound { measure, operator, limit, .. } => {
                let keyword = match (measure, *operator) {
                    (Measure::Value, ">=") => "minimum",
                    (Measure::Value, "<=") => "maximum",
                    (Measure::Value, ">") => "exclusiveMinimum",
                    (Measure::Value, _) => "exclusiveMaximum",
                    (Measure::Length, ">=") => "minLength",
                    (Measure::Length, _) => "maxLength",
                    (Measure::Items, ">=") => "minItems",
                    (Measure::Items, _) => "maxItems",
                };
                let limit: Value = limit.to_string().parse().unwrap_or_default();
                if *operator == "=" {
                    schema["minLength"] = limit.clone();
                }
                (keyword, limit)
            }
            Check::Integer => ("type", "integer".into()),
            Check::OneOf(values) => ("enum", values.as_slice().into()),
            Check::Email => ("format", "email".into()),
            Check::Url => ("format", "uri".into()),
            Check::Pattern { source, .. } => ("pattern", source.as_str().into()),
            Check::NotBefore(limit) => ("formatMinimum", limit.to_string().into()),
            Check::NotAfter(limit) => ("formatMaximum", limit.to_string().into()),
        };
        schema[keyword] = value;
    }
    let object = |properties: Map<_, _>| json!({ "type": "object", "properties": properties });
    let shape = match &property.kind {
        Kind::Array(Some(items)) => json!({ "type": "array", "items": part_schema(items) }),
        Kind::Map(members) if !members.is_empty() => {
            object(members.iter().map(|(key, member)| (key.clone(), part_schema(member))).collect())
        }
        Kind::OneOf { type_field, value_field, variants } => {
            let variant = |(name, value): &(String, Property)| {
                object(Map::from_iter([
                    (type_field.clone(), json!({ "const": name })),
                    (value_field.clone(), part_schema(value)),
                ]))
            };
            json!({ "type": "array", "items": { "oneOf": variants.iter().map(variant).collect::<Value>() } })
        }
        Kind::Geopoint => json!({ "type": "object", "required": ["latitude", "longitude"] }),
        Kind::Vector(dimensions) => json!({ "minItems": dimensions, "maxItems": dimensions }),
        _ => Value::Null,
    };
    merge(schema, shape);
    if let Some(default) = &property.default_value {
        schema["default"] = default.clone();
    }
}

fn part_schema(property: &Property) -> Value {
    let mut schema = match property.kind {
        Kind::String | Kind::Date | Kind::Binary => json!({ "type": "string" }),
        Kind::Number => json!({ "type": "number" }),
        Kind::Boolean => json!({ "type": "boolean" }),
        _ => json!({}),
    };
    add_rules(&mut schema, property);
    schema
}

pub(super) fn merge(into: &mut Value, more: Value) {
    if let (Value::Object(into), Value::Object(more)) = (into, more) {
        into.extend(more);
    }
}

pub(super) fn field_schema(field: &Field) -> Value {
    let text = |format: &str| json!({ "type": "string", "format": format });
    let mut schema = match &field.value_type.scalar {
        Scalar::Bool => json!({ "type": "boolean" }),
        Scalar::Integer { .. } => json!({ "type": "integer" }),
        Scalar::Float | Scalar::Decimal => json!({ "type": "number" }),
        Scalar::Text => json!({ "type": "string" }),
        Scalar::Enum(labels) => json!({ "type": "string", "enum": **labels }),
        Scalar::Json | Scalar::JsonText => json!({ "format": "json" }),
        Scalar::Uuid => text("uuid"),
        Scalar::Date => text("date"),
        Scalar::Timestamp => text("date-time-local"),
        Scalar::TimestampTz | Scalar::TimeOfDay => text("date-time"),
        Scalar::Vector => json!({ "type": "array", "items": { "type": "number" } }),
        Scalar::Bytes => text("byte"),
        Scalar::Other if field.value_type.is_array => text(field.type_name.trim_end_matches("[]")),
        Scalar::Other => text(&field.type_name),
    };
    if let Some(length) = field.max_length() {
        schema["maxLength"] = length.into();
    }
    if field.value_type.is_array {
        schema = json!({ "type": "array", "items": schema });
    }
    if field.is_nullable && !field.is_required {
        schema["nullable"] = true.into();
    }
    schema
}
