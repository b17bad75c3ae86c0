//! The catalog as callers read it: names first, and one collection's detail on request.

use serde_json::{Map, Value, json};

use super::{Catalog, Collection, Field};
use crate::error::listed;
use crate::value::Scalar;

/// The names of the open collections.
pub(crate) fn listing(catalog: &Catalog) -> Value {
    let collections: Vec<_> = catalog.open_collections().map(heading).collect();
    let mut listing = json!({ "collections": collections });
    let waiting: Vec<_> = catalog.awaiting_setup().map(|c| c.name.as_str()).collect();
    if !waiting.is_empty() {
        listing["note"] = format!(
            "Not granted to the role {}, and so not listed: {}. Run `rebase db setup`.",
            catalog.role,
            listed(&waiting),
        )
        .into();
    }
    listing
}

/// A collection's key, its relations, and the JSON Schemas of a row and of a new row.
pub(crate) fn detail(catalog: &Catalog, collection: &Collection) -> Value {
    let mut detail = heading(collection);
    detail["key"] = collection.key_fields().map(|field| field.name.as_str()).collect();

    let row: Map<_, _> = collection
        .readable_fields()
        .map(|field| {
            let mut schema = field_schema(field);
            if !field.access.update && !collection.is_view {
                schema["readOnly"] = true.into();
            }
            if let Some(description) = &field.description {
                schema["description"] = description.as_str().into();
            }
            (field.name.clone(), schema)
        })
        .collect();
    detail["row"] = json!({ "type": "object", "properties": row });

    let creatable = || collection.fields.iter().filter(|field| field.access.create);
    let properties: Map<_, _> = creatable().map(|f| (f.name.clone(), field_schema(f))).collect();
    let required: Vec<_> = creatable().filter(|f| f.is_required).map(|f| &f.name).collect();
    detail["create"] = if collection.is_view {
        Value::Null
    } else {
        json!({ "type": "object", "properties": properties, "required": required })
    };

    detail["relations"] = catalog
        .open_relations(collection)
        .filter_map(|relation| {
            let target = catalog.at(relation.steps.last()?.to).ok()?;
            let mut entry =
                json!({ "name": relation.name, "kind": relation.kind, "target": target.name });
            if let [step] = &relation.steps[..] {
                let pair = |&(own, theirs): &(usize, usize)| {
                    (&collection.fields[own].name, target.fields[theirs].name.as_str())
                };
                entry["on"] = step.on.iter().map(pair).collect();
            }
            Some(entry)
        })
        .collect();
    detail
}

fn heading(collection: &Collection) -> Value {
    let words = collection.table.split(['_', '-', ' ']).filter(|word| !word.is_empty());
    let title: Vec<_> = words.map(capitalised).collect();
    json!({ "name": collection.name, "title": title.join(" "), "description": collection.description })
}

pub(crate) fn capitalised(word: &str) -> String {
    let mut characters = word.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

fn field_schema(field: &Field) -> Value {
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
        Scalar::TimestampTz => text("date-time"),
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
