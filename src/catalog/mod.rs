//! What there is to query: collections, their fields, and the relations between them.
//!
//! A catalog is immutable and belongs to one kind of caller. What that caller may not read is
//! absent or closed here, so no later stage has to remember to check.

pub(crate) mod describe;

use std::collections::HashMap;

use postgres_protocol::escape::escape_identifier;

use crate::error::{Code, Error, Result, quoted, suggest};
use crate::value::ValueType;

/// A snapshot of the collections, as one database role sees them.
#[derive(Debug)]
pub struct Catalog {
    /// The database role that callers of this catalog run as.
    pub(crate) role: String,
    collections: Vec<Collection>,
    by_name: HashMap<String, usize>,
}

/// A table or a view.
#[derive(Debug)]
pub(crate) struct Collection {
    pub name: String,
    pub schema: String,
    pub table: String,
    pub description: Option<String>,
    pub is_view: bool,
    /// Whether a trigger or a rule may do something else in place of a delete.
    pub intercepts_deletes: bool,
    pub fields: Vec<Field>,
    /// Positions in `fields`. Empty if rows have no key.
    pub key: Vec<usize>,
    pub relations: Vec<Relation>,
    /// Why this caller is not served the collection.
    pub closed: Option<Error>,
    /// Set if policies may keep rows from an admin.
    pub policies_binding_admins: Option<PolicySummary>,
    /// SQL that is true, or raises an error if the caller's identity is not in force or the
    /// table is no longer as this catalog describes it.
    pub guard: String,
    /// The same for the key, on which a write relies to touch one row only.
    pub key_guard: String,
}

#[derive(Debug, Default)]
pub(crate) struct PolicySummary {
    /// The policies that decide what is read.
    pub names: Vec<String>,
    /// The settings that they consult.
    pub settings: Vec<String>,
    /// The roles of the read policies that do not apply to ours.
    pub other_roles: Vec<String>,
}

/// A column.
#[derive(Debug)]
pub(crate) struct Field {
    /// The name that callers use.
    pub name: String,
    /// The name as a JSON key, colon included.
    pub json_key: String,
    pub column: String,
    pub quoted_column: String,
    pub value_type: ValueType,
    /// Postgres's name for the type.
    pub type_name: String,
    pub read_as: ReadAs,
    /// A type to cast to, if the column's own cannot be compared with a parameter.
    pub compare_as: Option<String>,
    /// The quoted schema of the type's operators, which the search path may not reach.
    pub operator_schema: Option<String>,
    pub description: Option<String>,
    pub is_nullable: bool,
    /// Whether a new row must give it.
    pub is_required: bool,
    pub is_foreign_key: bool,
    pub access: FieldAccess,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct FieldAccess {
    pub read: bool,
    pub create: bool,
    pub update: bool,
}

/// How a column is selected so that it arrives in a form that `value::render` reads.
#[derive(Debug)]
pub(crate) enum ReadAs {
    Itself,
    Cast(String),
    /// Through the type's output function.
    Printed,
}

/// A way from a row to the rows that belong to it.
#[derive(Debug)]
pub(crate) struct Relation {
    pub name: String,
    pub kind: RelationKind,
    /// One step, or two through a junction.
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum RelationKind {
    BelongsTo,
    HasOne,
    HasMany,
    ManyToMany,
}

/// A join along one foreign key.
#[derive(Debug, Clone)]
pub(crate) struct Step {
    /// A position in the catalog.
    pub to: usize,
    /// Pairs of field positions: in the collection we come from, and in the one we go to.
    pub on: Vec<(usize, usize)>,
}

impl Catalog {
    pub(crate) fn new(role: String, collections: Vec<Collection>) -> Self {
        let by_name = collections.iter().map(|c| c.name.clone()).zip(0..).collect();
        Self { role, collections, by_name }
    }

    pub(crate) fn collection(&self, name: &str) -> Result<&Collection> {
        let Some(&position) = self.by_name.get(name) else {
            let names = self.open_collections().map(|c| c.name.as_str());
            return Err(Code::UnknownCollection.because(format!(
                "There is no collection {}. {}",
                quoted(name),
                suggest(name, names)
            )));
        };
        self.at(position)
    }

    /// The collection that a relation's step leads to.
    pub(crate) fn at(&self, position: usize) -> Result<&Collection> {
        let collection = &self.collections[position];
        collection.closed.clone().map_or(Ok(collection), Err)
    }

    pub(crate) fn open_collections(&self) -> impl Iterator<Item = &Collection> {
        self.collections.iter().filter(|c| c.closed.is_none())
    }

    /// The collections that would be served once `rebase db setup` has granted them.
    pub(crate) fn awaiting_setup(&self) -> impl Iterator<Item = &Collection> {
        self.collections
            .iter()
            .filter(|c| c.closed.as_ref().is_some_and(|e| e.code == Code::NotSetUp))
    }

    /// The relations of a collection that lead only through open collections.
    pub(crate) fn open_relations<'c>(
        &'c self,
        collection: &'c Collection,
    ) -> impl Iterator<Item = &'c Relation> {
        let is_open = |step: &Step| self.collections[step.to].closed.is_none();
        collection.relations.iter().filter(move |relation| relation.steps.iter().all(is_open))
    }
}

impl Collection {
    pub fn readable_fields(&self) -> impl Iterator<Item = &Field> + Clone {
        self.fields.iter().filter(|field| field.access.read)
    }

    pub fn key_fields(&self) -> impl ExactSizeIterator<Item = &Field> + Clone {
        self.key.iter().map(|&position| &self.fields[position])
    }

    pub fn is_key(&self, field: &Field) -> bool {
        self.key_fields().any(|key| std::ptr::eq(key, field))
    }

    /// A readable field.
    pub fn field(&self, name: &str) -> Option<&Field> {
        find_field(self.readable_fields(), name)
    }

    pub fn relation(&self, name: &str) -> Option<&Relation> {
        self.relations.iter().find(|relation| relation.name == name)
    }

    /// The error for a name that is none of `valid`.
    pub fn unknown<'a>(
        &self,
        code: Code,
        what: &str,
        name: &str,
        valid: impl IntoIterator<Item = &'a str>,
    ) -> Error {
        let advice = suggest(name, valid);
        code.because(format!("{:?} has no {what} {}. {advice}", self.name, quoted(name)))
    }

    pub fn unknown_field(&self, code: Code, name: &str) -> Error {
        self.unknown(code, "field", name, self.readable_fields().map(|field| field.name.as_str()))
    }
}

impl Field {
    /// The `n` of a `varchar(n)` or a `char(n)`.
    pub fn max_length(&self) -> Option<usize> {
        let (_, rest) = self.type_name.strip_prefix("character")?.split_once('(')?;
        rest.split_once(')')?.0.parse().ok()
    }
}

/// Finds a field by its name, or else by its column's.
pub(crate) fn find_field<'c>(
    mut fields: impl Iterator<Item = &'c Field> + Clone,
    name: &str,
) -> Option<&'c Field> {
    fields
        .clone()
        .find(|field| field.name == name)
        .or_else(|| fields.find(|field| field.column == name))
}

impl Relation {
    pub fn holds_foreign_key(&self) -> bool {
        self.kind == RelationKind::BelongsTo
    }

    pub fn is_to_many(&self) -> bool {
        matches!(self.kind, RelationKind::HasMany | RelationKind::ManyToMany)
    }
}

/// Spells a name as an SQL identifier.
pub(crate) fn identifier(name: &str) -> String {
    escape_identifier(name)
}

/// Spells a name as a JSON key, with its colon.
pub(crate) fn json_key(name: &str) -> String {
    format!("{}:", serde_json::Value::from(name))
}
