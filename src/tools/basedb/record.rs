//! Which fields a record has, and the engine's rows in that form.

use std::collections::HashSet;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::Fault;
use super::kind::{ID, Sheet};
use crate::catalog::{Field, Relation};
use crate::error::{Error, Result};
use crate::json::Members;
use crate::plan::PART_SEPARATOR;

const TEXT_CHARS: usize = 500;

pub(super) struct Layout<'c> {
    sheet: Sheet<'c>,
    columns: Vec<Column<'c>>,
    /// The fields whose text is not cut.
    pub in_full: Vec<&'c str>,
}

struct Column<'c> {
    field: &'c Field,
    link: Option<(&'c Relation, Sheet<'c>)>,
    expansion: Option<Layout<'c>>,
}

impl<'c> Layout<'c> {
    /// A field that is named twice comes once.
    pub fn of(sheet: Sheet<'c>, fields: impl IntoIterator<Item = &'c Field>) -> Self {
        let mut seen = HashSet::new();
        let fields = fields.into_iter().filter(|field| seen.insert(&field.name));
        let columns =
            fields.map(|field| Column { field, link: sheet.link(field), expansion: None });
        Self { sheet, columns: columns.collect(), in_full: Vec::new() }
    }

    /// With no `wanted` fields, the target has all.
    pub fn expand(&mut self, name: &str, wanted: &[&str]) -> Result<()> {
        let field = self.sheet.field(name)?;
        let link @ (_, target) =
            self.sheet.link(field).ok_or_else(|| Fault::FieldNotExpandable.about(&field.name))?;
        let fields: Vec<_> = if wanted.is_empty() {
            target.fields().collect()
        } else {
            wanted.iter().map(|name| target.field(name)).collect::<Result<_>>()?
        };
        self.columns.retain(|own| !std::ptr::eq(own.field, field));
        self.columns.push(Column {
            field,
            link: Some(link),
            expansion: Some(Self::of(target, fields)),
        });
        Ok(())
    }

    pub fn has_displays(&self) -> bool {
        self.columns
            .iter()
            .any(|column| column.link.is_some_and(|(_, target)| target.display_field().is_some()))
    }

    /// The `fields` and `include` of a query for it.
    pub fn selection(&self) -> Map<String, Value> {
        let include = |column: &Column<'c>| {
            let (relation, target) = column.link?;
            let expanded = column.expansion.iter().flat_map(Self::names);
            let fields: Vec<_> = target
                .display_field()
                .map(|field| field.name.as_str())
                .into_iter()
                .chain(expanded)
                .collect();
            (!fields.is_empty()).then(|| (relation.name.clone(), json!({ "fields": fields })))
        };
        Map::from_iter([
            ("fields".to_owned(), self.names().collect()),
            (
                "include".to_owned(),
                Value::Object(self.columns.iter().filter_map(include).collect()),
            ),
        ])
    }

    fn names(&self) -> impl Iterator<Item = &'c str> {
        let fields =
            self.sheet.collection.key_fields().chain(self.columns.iter().map(|own| own.field));
        fields.map(|field| field.name.as_str())
    }

    pub fn record<'r>(&'r self, row: &'r Members<'r>) -> impl Serialize {
        Record { layout: self, row }
    }

    pub fn value_of(&self, row: &str) -> Result<Value> {
        serde_json::to_value(self.record(&parsed(row)?)).map_err(Error::internal)
    }
}

struct Record<'r> {
    layout: &'r Layout<'r>,
    row: &'r Members<'r>,
}

impl Serialize for Record<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { layout, row } = *self;
        let (mut record, mut truncated) = (serializer.serialize_map(None)?, Vec::new());
        record.serialize_entry(ID, &id_of(layout.sheet, row))?;
        for column @ Column { field: Field { name, .. }, .. } in &layout.columns {
            let most =
                if layout.in_full.contains(&name.as_str()) { usize::MAX } else { TEXT_CHARS };
            let (cell, mut is_cut) = (cell(row, name), false);
            let json = cell.get();
            if json == "null" {
                record.serialize_entry(name, cell)?;
            } else if let Some(link) = column.link_in(row) {
                record.serialize_entry(name, &link)?;
            } else if column.field.value_type.is_number() {
                record.serialize_entry(name, json.trim_matches('"'))?;
            } else if json.len() <= most
                && json.bytes().all(|byte| byte != b'\\' && (b' '..=b'~').contains(&byte))
            {
                // Most cells have nothing to clean, and need not be parsed.
                record.serialize_entry(name, cell)?;
            } else {
                record.serialize_entry(name, &cleaned(&value(cell), most, &mut is_cut))?;
            }
            truncated.extend(is_cut.then_some(name));
        }
        if !truncated.is_empty() {
            record.serialize_entry("_truncated_fields", &truncated)?;
        }
        record.end()
    }
}

impl Column<'_> {
    fn link_in(&self, row: &Members<'_>) -> Option<Value> {
        let (relation, target) = self.link?;
        let id = cleaned(&as_text(cell(row, &self.field.name)), usize::MAX, &mut false);
        let related = parsed::<Members<'_>>(cell(row, &relation.name).get()).ok();
        let mut link =
            json!({ "id": id, "display": related.as_ref().map(|own| display_of(target, own)) });
        if let Some((layout, related)) = self.expansion.as_ref().zip(related.as_ref()) {
            link["fields"] = json!(layout.record(related));
        }
        Some(link)
    }
}

pub(super) fn parsed<'j, T: Deserialize<'j>>(json: &'j str) -> Result<T> {
    serde_json::from_str(json).map_err(Error::internal)
}

/// Null if the table has no key.
pub(super) fn id_of(sheet: Sheet<'_>, row: &Members<'_>) -> Value {
    let part = |field: &Field| as_text(cell(row, &field.name)).as_str().map(str::to_owned);
    let parts: Option<Vec<_>> = sheet.collection.key_fields().map(part).collect();
    parts.filter(|parts| !parts.is_empty()).map(|parts| parts.join(PART_SEPARATOR)).into()
}

pub(super) fn display_of(sheet: Sheet<'_>, row: &Members<'_>) -> Value {
    let display = sheet.display_field().map_or(RawValue::NULL, |field| cell(row, &field.name));
    cleaned(&as_text(display), TEXT_CHARS, &mut false)
}

fn cell<'r>(row: &Members<'r>, name: &str) -> &'r RawValue {
    row.get(name).copied().unwrap_or(RawValue::NULL)
}

fn value(cell: &RawValue) -> Value {
    parsed(cell.get()).unwrap_or_default()
}

fn as_text(cell: &RawValue) -> Value {
    if cell.get().starts_with(['"', 'n']) { value(cell) } else { cell.get().into() }
}

/// With no character that could hide or reorder text, and no text of over `most` characters.
pub(super) fn cleaned(value: &Value, most: usize, is_cut: &mut bool) -> Value {
    match value {
        Value::String(text) => {
            let mut plain = text.chars().filter(is_plain);
            let start: String = plain.by_ref().take(most).collect();
            *is_cut |= plain.next().is_some();
            start.into()
        }
        Value::Array(items) => items.iter().map(|item| cleaned(item, most, is_cut)).collect(),
        Value::Object(members) => members
            .iter()
            .map(|(name, member)| {
                (name.chars().filter(is_plain).collect::<String>(), cleaned(member, most, is_cut))
            })
            .collect(),
        other => other.clone(),
    }
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "`filter` passes a reference")]
pub(super) fn is_plain(c: &char) -> bool {
    matches!(c, '\n' | '\t')
        || !c.is_control()
            && !matches!(c, '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}
