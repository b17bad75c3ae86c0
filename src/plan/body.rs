//! A write's `data`: which field or relation each key is, and whether the declared rules are met.

use serde_json::{Map, Value};

use super::assignment::{operation, refuse_unwritable};
use super::condition::as_list;
use super::table::Table;
use crate::catalog::{Field, Relation, find_field};
use crate::error::{Code, Error, Result, excerpt, listed};
use crate::model::{Hook, Violation};

pub(super) struct Body<'c, 'v> {
    /// In column order, so that their order in JSON makes no new statement.
    pub fields: Vec<(&'c Field, &'v Value)>,
    /// The relations whose links are in other rows.
    pub relations: Vec<(&'c Relation, &'v Value)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    Create,
    Update,
}

impl<'c, 'v> Body<'c, 'v> {
    pub fn read(
        table: Table<'c>,
        data: &'v Map<String, Value>,
        occasion: Occasion,
    ) -> Result<Self> {
        let mut body = Self::resolve(table, data)?;
        for &(field, value) in &body.fields {
            let is_closed = match occasion {
                Occasion::Create => !field.access.create,
                Occasion::Update => !field.access.update && !field.access.read,
            };
            if is_closed && !table.is_vouched_for(field) {
                return Err(refuse_unwritable(table, field));
            }
            if table.is_deletion_stamp(field) && !value.is_null() {
                let fault = "is set by delete_document. An update can only make it null, which restores the row.";
                return Err(table.operand(field).refuse(Code::FieldNotWritable, fault));
            }
        }
        body.fields.retain(|(field, value)| match occasion {
            Occasion::Create => {
                let is_left_out = value.is_null() && field.rules.defaults_when_null
                    || table.is_tenant(field) && (value.is_null() || *value == "");
                field.rules.stamp.is_none() && !is_left_out
            }
            Occasion::Update => field.rules.stamp.as_ref().is_none_or(|stamp| !stamp.is_renewed),
        });
        body.validate(table, occasion)?;
        Ok(body)
    }

    pub fn gives(&self, field: &Field) -> bool {
        self.fields.iter().any(|(given, _)| std::ptr::eq(*given, field))
    }

    pub fn resolve(table: Table<'c>, data: &'v Map<String, Value>) -> Result<Self> {
        let collection = table.collection;
        let is_usable =
            |field: &&Field| field.access.read || field.access.create || field.access.update;
        let known = collection.fields.iter().filter(|field| {
            is_usable(field) || field.rules.refusal.is_some() || table.is_vouched_for(field)
        });
        let mut body = Self { fields: Vec::with_capacity(data.len()), relations: Vec::new() };
        for (name, value) in data {
            let linking = || {
                known.clone().find_map(|field| {
                    Some((field, field.link.as_ref().filter(|link| link.name == *name)?))
                })
            };
            if let Some(field) = find_field(known.clone(), name) {
                body.fields.push((field, value));
            } else if let Some((field, link)) = linking() {
                body.fields.push((field, id_in(value, name, &link.key, &[])?));
            } else if let Some(relation) = collection.relation(name) {
                body.relations.push((relation, value));
            } else {
                let valid =
                    collection.fields.iter().filter(is_usable).map(|field| field.name.as_str());
                return Err(collection.unknown(
                    Code::ValidationUnknownFields,
                    "field",
                    name,
                    valid,
                ));
            }
        }
        body.fields.sort_by_key(|(field, _)| std::ptr::from_ref(*field));
        // A row that was read with `include` has both `shelfId` and `shelf`.
        body.fields.dedup_by(|a, b| std::ptr::eq(a.0, b.0) && a.0.link.is_some() && a.1 == b.1);
        match body.fields.windows(2).find(|pair| std::ptr::eq(pair[0].0, pair[1].0)) {
            Some(twice) => Err(Code::BadRequest.because(format!(
                "{:?} is given under two of its names, which are the same field. Give it once.",
                twice[0].0.name
            ))),
            None => Ok(body),
        }
    }

    fn validate(&self, table: Table<'_>, occasion: Occasion) -> Result<()> {
        let mut violations = Vec::new();
        for &(field, value) in &self.fields {
            let Some(property) = &field.rules.property else { continue };
            // An old value is plain data, whatever it looks like.
            let asked = if table.earlier.is_some() {
                None
            } else {
                operation(&table.operand(field), value)?
            };
            match asked {
                None if field.is_foreign_key && value == "" => {
                    property.judge(&field.name, &Value::Null, &mut violations);
                }
                None => property.judge(&field.name, value, &mut violations),
                Some(("$push", items)) => {
                    property.judge_parts(
                        &field.name,
                        &as_list(items).into(),
                        true,
                        &mut violations,
                    );
                }
                Some(("$merge", members)) => {
                    property.judge_parts(&field.name, members, true, &mut violations);
                }
                Some(_) => {}
            }
        }
        let may_be_supplied =
            table.vouched.is_none() && table.collection.rules.hooks.has(Hook::BeforeSave);
        let is_lacking = |field: &&Field| {
            occasion == Occasion::Create
                && !may_be_supplied
                && field.is_required
                && field.access.create
                && !self.gives(field)
        };
        for field in table.collection.fields.iter().filter(is_lacking) {
            violations.extend(
                field.rules.property.as_ref().map(|property| property.lacking(&field.name)),
            );
        }
        if violations.is_empty() { Ok(()) } else { Err(refusal(&violations)) }
    }
}

pub(super) fn refusal(violations: &[Violation]) -> Error {
    let is_mistyped = violations.iter().any(|violation| violation.code == "type");
    let code = if is_mistyped { Code::ValidationInvalidValue } else { Code::ValidationConstraint };
    let all: Vec<_> = violations.iter().map(Violation::to_string).collect();
    let error = code.because(format!("Nothing was written: {}.", listed(&all)));
    if violations.iter().any(|violation| violation.code == "required") {
        error.with(serde_json::json!({ "lacks": true }))
    } else {
        error
    }
}

/// The id in `3` or in `{"id": 3}`. Anything else in the object would not be written, so it is refused.
pub(super) fn id_in<'v>(
    value: &'v Value,
    relation: &str,
    key: &str,
    also: &[&str],
) -> Result<&'v Value> {
    let Value::Object(members) = value else { return Ok(value) };
    let mut others = members.iter().filter(|(name, _)| !also.contains(&name.as_str()));
    match (others.next(), others.next()) {
        (Some((name, id)), None) if name == key || name == "id" => Ok(id),
        _ => Err(Code::RelationNotWritable.because(format!(
            "{relation:?} takes an id or {{{key:?}: id}}, not {}. Change a related row by itself.",
            excerpt(value)
        ))),
    }
}
