//! One collection, with its fields and relations.

use std::sync::OnceLock;

use super::rules::{FieldRules, Rules};
use crate::error::{Code, Error, quoted, suggest};
use crate::model::{FieldLook, Hook, Look, RelationKind, TableName};
use crate::value::ValueType;

/// A table or a view.
#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub(crate) struct Collection {
    pub name: String,
    /// Whether callers can ask for it, and not only pass through it.
    pub is_named: bool,
    /// Whether they cannot do that either.
    pub is_hidden: bool,
    pub title: String,
    pub look: Look,
    pub rules: Rules,
    pub oid: u32,
    pub schema: String,
    pub table: String,
    pub description: Option<String>,
    pub is_view: bool,
    /// Whether a trigger or a rule may do something else in place of a delete.
    pub intercepts_deletes: bool,
    pub fields: Vec<Field>,
    /// Positions in `fields`. Empty if rows have no key.
    pub key: Vec<usize>,
    /// The same for each unique index.
    pub unique: Vec<Vec<usize>>,
    pub relations: Vec<Relation>,
    /// Why this caller is not served the collection.
    pub closed: Option<Error>,
    /// Whether this caller is known to be let at every row.
    pub is_read_whole: bool,
    /// Set if policies may keep rows from an admin.
    pub policies_binding_admins: Option<PolicySummary>,
    /// SQL that is true, or raises an error if the caller's identity is not in force or the
    /// table is no longer as this catalog describes it.
    pub guard: String,
    /// The same for the key, on which a write relies to touch one row only.
    pub key_guard: String,
    /// Kept by `plan::history`, which would else spell them for each write.
    pub image_labels: OnceLock<String>,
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
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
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
    pub look: FieldLook,
    pub is_nullable: bool,
    /// Whether a new row must give it.
    pub is_required: bool,
    pub is_foreign_key: bool,
    /// Whether Postgres lets the role read it, whatever `access` says.
    pub is_granted: bool,
    /// Whether it is a generated column, which follows from the others.
    pub is_computed: bool,
    /// Whether its type is not one of Postgres's own.
    pub has_own_type: bool,
    /// Set if a write may give it under the name of its relation.
    pub link: Option<Link>,
    pub access: FieldAccess,
    pub rules: FieldRules,
}

#[derive(Debug)]
pub(crate) struct Link {
    pub name: String,
    /// The target's field that it points at.
    pub key: String,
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
    /// A time of day, as a moment.
    OnFirstDay,
}

/// A way from a row to the rows that belong to it.
#[derive(Debug)]
pub(crate) struct Relation {
    pub name: String,
    pub kind: RelationKind,
    pub is_to_many: bool,
    /// The last one reaches the target.
    pub steps: Vec<Step>,
    /// Whether its rows show their junction's other fields.
    pub has_pivot: bool,
    /// Why this caller may not write it.
    pub refusal: Option<Code>,
}

/// A join to the next collection.
#[derive(Debug, Clone)]
pub(crate) struct Step {
    /// A position in the catalog.
    pub to: usize,
    /// Pairs of field positions: in the collection we come from, and in the one we go to.
    pub on: Vec<(usize, usize)>,
    /// Other pairs that join two rows just as well.
    pub or_on: Vec<Vec<(usize, usize)>>,
}

impl Collection {
    pub fn table_name(&self) -> TableName {
        TableName::new(&self.schema, &self.table)
    }

    /// The field that a soft delete sets.
    pub fn deletion_stamp(&self) -> Option<&Field> {
        self.rules.soft_delete.as_ref().map(|rule| &self.fields[rule.field])
    }

    pub fn is_masked(&self) -> bool {
        self.rules.hooks.has(Hook::AfterRead)
    }

    pub fn hide(&mut self) {
        (self.is_named, self.is_hidden) = (false, true);
    }

    /// The position of a column's field, if that is readable.
    pub fn readable_column(&self, column: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.column == column && field.access.read)
    }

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
        let is_meant = |known: &&String| {
            name.strip_prefix(*known).is_some_and(|rest| {
                rest.is_empty() || rest.starts_with('.') || rest.starts_with("->")
            })
        };
        if let Some(known) = self.rules.unreadable.iter().find(is_meant) {
            return Code::FieldNotReadable.because(format!(
                "This caller may not read {known:?} of {:?}. Leave it out.",
                self.name
            ));
        }
        let advice = suggest(name, valid);
        code.because(format!("{:?} has no {what} {}. {advice}", self.name, quoted(name)))
    }

    pub fn unknown_field(&self, code: Code, name: &str) -> Error {
        self.unknown(code, "field", name, self.readable_fields().map(|field| field.name.as_str()))
    }
}

impl FieldAccess {
    pub const NONE: Self = Self { read: false, create: false, update: false };
}

impl Field {
    /// Makes it as if it did not exist. It still gets its default and its stamp.
    pub fn hide(&mut self) {
        (self.access, self.rules.refusal) = (FieldAccess::NONE, None);
    }

    /// Whether callbacks see it, even if their caller does not.
    pub fn is_served_to_code(&self) -> bool {
        self.access.read || self.is_granted && self.rules.property.is_some()
    }

    /// Whether its type is pgvector's.
    pub fn is_vector(&self) -> bool {
        self.type_name
            .split('(')
            .next()
            .is_some_and(|name| name.rsplit('.').next() == Some("vector"))
    }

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
}

/// Spells a name as a JSON key, with its colon.
pub(crate) fn json_key(name: &str) -> String {
    format!("{}:", serde_json::Value::from(name))
}
