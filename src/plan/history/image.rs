//! A row as history keeps it: each column's text, under its name and type. So a column that has
//! since been renamed or retyped is absent from an old image, and is never misread.

use indexmap::IndexMap;
use serde::Deserialize;

use crate::catalog::{Catalog, Collection, Field, Step};
use crate::model::RelationKind;
use crate::model::sql_text::literal;
use crate::value::array_literal;

/// Keeps an index entry within Postgres's limit.
const ENTITY_CHARS: usize = 400;

#[derive(Deserialize, Default)]
pub(crate) struct Image(IndexMap<String, Option<String>>);

impl Image {
    #[expect(clippy::option_option, reason = "an absent column is not a NULL")]
    pub fn get(&self, field: &Field) -> Option<Option<&str>> {
        self.0.get(&label(field)).map(Option::as_deref)
    }

    /// Whether each of its values still has a column.
    pub fn fits(&self, collection: &Collection) -> bool {
        collection.fields.iter().filter(|field| self.get(field).is_some()).count() == self.0.len()
    }
}

pub(super) fn label(field: &Field) -> String {
    [&field.column, " ", &field.type_name].concat()
}

/// All but the search column, which is large and follows from the others.
pub(super) fn contents(collection: &Collection) -> impl Iterator<Item = &Field> + Clone {
    let search = collection.rules.search.as_ref().map(|search| &search.column);
    collection.fields.iter().filter(move |field| Some(&field.column) != search)
}

/// Hidden fields are kept too, or an undo would lose them. An account's secrets are not.
pub(super) fn kept(collection: &Collection) -> impl Iterator<Item = &Field> + Clone {
    contents(collection)
        .filter(|field| field.is_granted && (field.access.read || !collection.rules.holds_accounts))
}

pub(super) fn labels<'c>(fields: impl Iterator<Item = &'c Field>) -> String {
    literal(&array_literal(fields.map(label)))
}

fn texts<'c>(alias: &str, fields: impl Iterator<Item = &'c Field>) -> String {
    let mut list = String::with_capacity(256);
    for field in fields {
        let separator = if list.is_empty() { "" } else { ", " };
        list.extend([separator, alias, ".", &field.quoted_column, "::text"]);
    }
    list
}

/// The image of the current row of `alias`.
pub(super) fn of_row(collection: &Collection, alias: &str) -> String {
    of_cells(collection, &cells(collection, alias))
}

/// The values of that image, as an array.
pub(super) fn cells(collection: &Collection, alias: &str) -> String {
    ["ARRAY[", &texts(alias, kept(collection)), "]::text[]"].concat()
}

pub(super) fn of_cells(collection: &Collection, cells: &str) -> String {
    let labels = collection.image_labels.get_or_init(|| labels(kept(collection)));
    ["jsonb_object(", labels, ", ", cells, ")"].concat()
}

/// What stands before and after the texts of a key's parts, to make of them the name of their row.
pub(super) fn around_entity() -> (String, String) {
    (format!("left(concat_ws('{}', ", crate::plan::PART_SEPARATOR), format!("), {ENTITY_CHARS})"))
}

pub(super) fn entity(collection: &Collection, alias: &str) -> String {
    if collection.key.is_empty() {
        return "NULL".to_owned();
    }
    let (open, close) = around_entity();
    [open, texts(alias, collection.key_fields()), close].concat()
}

/// A field's value in an image, or NULL if that has none that the column can hold.
pub(super) fn value(image: &str, field: &Field) -> String {
    let text = text_in(image, field);
    let is_held = is_held(image, field).unwrap_or_else(|| format!("{text} IS NOT NULL"));
    format!("CASE WHEN {is_held} THEN {text}::{} END", field.type_name)
}

/// Whether its columns can still hold all the values of an image.
pub(super) fn is_valid(image: &str, collection: &Collection) -> String {
    let checks = collection.fields.iter().filter_map(|field| is_held(image, field));
    checks.fold("true".to_owned(), |all, check| format!("{all} AND {check} IS NOT FALSE"))
}

fn is_held(image: &str, field: &Field) -> Option<String> {
    field.has_own_type.then(|| {
        format!("rebase.can_hold({}, {})", literal(&field.type_name), text_in(image, field))
    })
}

fn text_in(image: &str, field: &Field) -> String {
    format!("({image} ->> {})", literal(&label(field)))
}

/// A table of links, as seen from the collection at one of its ends.
pub(super) struct Junction<'c> {
    pub collection: &'c Collection,
    /// Pairs of the junction's field and the one that it points at.
    pub near: Vec<(&'c Field, &'c Field)>,
    pub far: Vec<(&'c Field, &'c Field)>,
    pub other: &'c Collection,
}

impl<'c> Junction<'c> {
    /// Those that the caller can read, whichever end declares them.
    pub fn all_of(catalog: &'c Catalog, collection: &'c Collection) -> Vec<Self> {
        let others = catalog.open_collections().filter(|_| !collection.rules.junctions.is_empty());
        let mut found = Vec::<Self>::new();
        for owner in std::iter::once(collection).chain(others) {
            for relation in catalog.open_relations(owner) {
                let ([first, last], RelationKind::ManyToMany) =
                    (&relation.steps[..], relation.kind)
                else {
                    continue;
                };
                let (junction, target) = (catalog.passed(first.to), catalog.passed(last.to));
                let pairs = |step: &Step, from: &'c Collection, to: &'c Collection| {
                    step.on
                        .iter()
                        .map(|&(a, b)| (&from.fields[a], &to.fields[b]))
                        .collect::<Vec<_>>()
                };
                let to_owner: Vec<_> =
                    pairs(first, owner, junction).into_iter().map(|(a, b)| (b, a)).collect();
                let ends = [(owner, to_owner), (target, pairs(last, junction, target))];
                for ((own, near), (other, far)) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
                    let this =
                        Self { collection: junction, near: near.clone(), far: far.clone(), other };
                    if own.oid == collection.oid
                        && found.iter().all(|old| old.name() != this.name())
                    {
                        found.push(this);
                    }
                }
            }
        }
        found
    }

    /// The key of its rows in a change's `links`.
    pub fn name(&self) -> String {
        let columns: Vec<_> = self.near.iter().map(|(own, _)| own.column.as_str()).collect();
        literal(&format!("{} {}", self.collection.table_name().sql(), columns.join(" ")))
    }
}
