//! The catalog as callers read it: names first, and one collection's detail on request.

use serde_json::{Map, Value, json};

use super::json_schema::{add_rules, field_schema, merge};
use super::{Catalog, Collection, Field};
use crate::error::{Code, listed};
use crate::model::names::start_of;

/// Descriptions are cut short so that a listing stays within about this, or within its names.
const LISTING_BYTES: usize = 20_000;

/// The names of the open collections.
pub(crate) fn listing(catalog: &Catalog) -> Value {
    let mut collections: Vec<_> = catalog.open_collections().map(heading).collect();
    shorten_descriptions(&mut collections);
    let mut listing = json!({ "collections": collections });
    if let Some(name) = &catalog.name {
        listing["base"] = name.as_str().into();
    }
    let absences = [
        (
            Code::NotSetUp,
            format!("Not granted to the role {}", catalog.role),
            "Run `rebase db setup`.",
        ),
        (Code::SchemaDrift, "Not in the database as declared".to_owned(), "Run `rebase db push`."),
        (Code::CallbacksUnsupported, "With callbacks on a relation or a junction".to_owned(), ""),
        (Code::InvalidProject, "Misnamed in the overlay".to_owned(), "Correct rebase.json."),
    ];
    let note = |(code, cause, remedy): &(Code, String, &str)| {
        let closed = catalog.closed_collections().filter(|(_, error)| error.code == *code);
        let names: Vec<_> = closed.map(|(collection, _)| collection.name.as_str()).collect();
        (!names.is_empty())
            .then(|| format!("{cause}, and so not listed: {}. {remedy}", listed(&names)))
    };
    let notes: Vec<_> = absences.iter().filter_map(note).collect();
    if !notes.is_empty() {
        listing["note"] = notes.join(" ").trim_end().into();
    }
    listing
}

fn shorten_descriptions(headings: &mut [Value]) {
    let length = |heading: &Value| heading["description"].as_str().map_or(0, str::len);
    let all: usize = headings.iter().map(|heading| heading.to_string().len()).sum();
    if all <= LISTING_BYTES {
        return;
    }
    let described = headings.iter().filter(|heading| length(heading) > 0).count().max(1);
    let share =
        LISTING_BYTES.saturating_sub(all - headings.iter().map(length).sum::<usize>()) / described;
    for heading in headings.iter_mut().filter(|heading| length(heading) > share) {
        let start = start_of(heading["description"].as_str().unwrap_or_default(), share);
        heading["description"] =
            start.rsplit_once(' ').map(|(words, _)| format!("{words}…")).into();
    }
}

/// A collection's key, its relations, and the JSON Schemas of a row and of a new row.
pub(crate) fn detail(catalog: &Catalog, collection: &Collection) -> Value {
    let mut detail = heading(collection);
    detail["key"] = collection.key_fields().map(|field| field.name.as_str()).collect();

    let row: Map<_, _> = collection
        .readable_fields()
        .map(|field| {
            let mut schema = field_schema(field);
            if (!field.access.update || field.rules.stamp.is_some()) && !collection.is_view {
                schema["readOnly"] = true.into();
            }
            if let Some(description) = &field.description {
                schema["description"] = description.as_str().into();
            }
            (field.name.clone(), schema)
        })
        .collect();
    detail["row"] = json!({ "type": "object", "properties": row });

    let creatable = || {
        collection.fields.iter().filter(|field| field.access.create && field.rules.stamp.is_none())
    };
    let with_rules = |field: &Field| {
        let mut schema = field_schema(field);
        field.rules.property.iter().for_each(|property| add_rules(&mut schema, property));
        if let Some(schema) = schema.as_object_mut().filter(|_| !field.access.read) {
            schema.shift_remove("default");
        }
        (field.name.clone(), schema)
    };
    let properties: Map<_, _> = creatable().map(with_rules).collect();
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

    let stamp = collection.deletion_stamp();
    if let Some(field) = stamp.filter(|field| field.access.read) {
        detail["softDeleteField"] = field.name.as_str().into();
    }
    if let Some(search) = &collection.rules.search {
        detail["search"] = search.sources.iter().map(|source| source.path.as_str()).collect();
    }
    merge(&mut detail, json!(collection.look));
    detail
}

fn heading(collection: &Collection) -> Value {
    json!({ "name": collection.name, "title": collection.title, "description": collection.description })
}
