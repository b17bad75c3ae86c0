//! `database.types.ts`: what a client reads from each collection, and may write to it.

use serde_json::Value;

use super::typescript::{Variables, block, comment, key, string};
use crate::model::{Auto, Collection, Field, Kind, Model, Property, Relation, SqlType};

const HEADING: &str =
    "// Made from the collection files by `rebase generate-sdk`. Edits here are overwritten.";

pub(crate) fn types(model: &Model) -> String {
    let mut variables = Variables::avoiding(&[]);
    let named: Vec<_> =
        model.declared().map(|collection| (variables.name(&collection.slug), collection)).collect();
    let entry = |(name, collection): &(String, &Collection)| {
        let shapes = [
            ("Row", row(collection, &named)),
            ("Insert", writable(collection, model, true)),
            ("Update", writable(collection, model, false)),
        ];
        let shapes =
            shapes.map(|(shape, members)| format!("{shape}: {};", block("{", members, "}", 4)));
        format!("{name}: {};", block("{", shapes, "}", 2))
    };
    let slugs =
        named.iter().map(|(name, collection)| format!("{name}: {},", string(&collection.slug)));
    format!(
        "{HEADING}\n\nexport interface Database {}\n\nexport type CollectionName = keyof Database;\n\n\
         export const collectionsDictionary = {} as const;\n\n\
         export type CollectionsDictionary = typeof collectionsDictionary;\n",
        block("{", named.iter().map(entry), "}", 0),
        block("{", slugs, "}", 0),
    )
}

fn row(collection: &Collection, named: &[(String, &Collection)]) -> Vec<String> {
    let is_served =
        |property: &Property| property.access.read.as_ref().is_none_or(|roles| !roles.is_empty());
    let mut lines = Vec::new();
    for field in collection.fields.iter().filter(|field| is_served(&field.property)) {
        lines.extend(field.property.description.as_deref().map(comment));
        lines.push(line(&field.name, field.property.access.read.is_some(), &of_field(field)));
    }
    let included = |relation: &Relation| {
        let (target, _) = named.iter().find(|(_, target)| target.table == *relation.target())?;
        let suffix = if relation.is_to_many { "[]" } else { " | null" };
        is_served(&relation.property)
            .then(|| line(&relation.name, true, &format!("Database[{target:?}][\"Row\"]{suffix}")))
    };
    lines.extend(collection.relations.iter().filter_map(included));
    lines
}

fn writable(collection: &Collection, model: &Model, is_new: bool) -> Vec<String> {
    let is_open =
        |property: &Property| property.access.write.as_ref().is_none_or(|roles| !roles.is_empty());
    let is_sent = |field: &&Field| {
        is_open(&field.property)
            && matches!(field.property.auto, None | Some(Auto::OnCreate))
            && (is_new || !field.is_key)
    };
    let of_column = |field: &Field| {
        // A foreign key may be given as its relation, and a tenant may be filled in.
        let has_other_source = collection
            .relations
            .iter()
            .any(|relation| relation.own_column() == Some(&field.column))
            || collection.tenant.as_ref().is_some_and(|tenant| tenant.column == field.column);
        line(&field.name, !is_new || !field.must_be_given() || has_other_source, &of_field(field))
    };
    let of_relation = |relation: &Relation| {
        let target_key = model
            .on_table(relation.target())?
            .sole_key()
            .filter(|_| is_open(&relation.property))?;
        let (name, id) = (key(&target_key.name), of_field(target_key));
        Some(line(
            &relation.name,
            true,
            &match relation.hops.len() {
                1 if relation.is_to_many => format!("Array<{id} | {{ {name}: {id} }}>"),
                1 => format!("{id} | {{ {name}: {id} }} | null"),
                2 if relation.is_to_many => {
                    format!("Array<{id} | {{ {name}: {id}; _pivot?: Record<string, unknown> }}>")
                }
                _ => return None,
            },
        ))
    };
    collection
        .fields
        .iter()
        .filter(is_sent)
        .map(of_column)
        .chain(collection.relations.iter().filter_map(of_relation))
        .collect()
}

fn line(name: &str, is_optional: bool, type_name: &str) -> String {
    format!("{}{}: {type_name};", key(name), if is_optional { "?" } else { "" })
}

fn of_field(field: &Field) -> String {
    let type_name = match (&field.property.kind, &field.sql_type, field.sql_type.family()) {
        (_, SqlType::Enum { labels, .. }, _) => union(labels.iter().map(|label| string(label))),
        (_, _, "bigint") => "number | string".to_owned(),
        (Kind::Link, _, "smallint" | "integer" | "numeric") => "number".to_owned(),
        _ => of_property(&field.property),
    };
    if field.is_not_null { type_name } else { format!("{type_name} | null") }
}

fn of_property(property: &Property) -> String {
    if let Some(choices) = property.choices() {
        return union(choices.iter().map(Value::to_string));
    }
    match &property.kind {
        Kind::String | Kind::Date | Kind::Binary | Kind::Link => "string".to_owned(),
        Kind::Number => "number".to_owned(),
        Kind::Boolean => "boolean".to_owned(),
        Kind::Vector(_) => "number[]".to_owned(),
        Kind::Geopoint => "{ latitude: number; longitude: number }".to_owned(),
        Kind::Array(items) => {
            format!("Array<{}>", items.as_deref().map_or("unknown".to_owned(), of_property))
        }
        Kind::Map(members) if members.is_empty() => "Record<string, unknown>".to_owned(),
        Kind::Map(members) => {
            let members: Vec<_> = members
                .iter()
                .map(|(name, member)| line(name, !member.is_required, &of_property(member)))
                .collect();
            format!("{{ {} }}", members.join(" "))
        }
        Kind::OneOf { type_field, value_field, variants } => {
            let variant = |(name, value): &(String, Property)| {
                format!(
                    "{{ {}: {}; {}: {} }}",
                    key(type_field),
                    string(name),
                    key(value_field),
                    of_property(value)
                )
            };
            format!("Array<{}>", union(variants.iter().map(variant)))
        }
    }
}

fn union(members: impl Iterator<Item = String>) -> String {
    members.reduce(|all, next| format!("{all} | {next}")).unwrap_or_else(|| "never".to_owned())
}
