//! The enum types that properties have for themselves.

use std::collections::BTreeMap;

use super::{Diff, Kind, Verdict};
use crate::error::listed;
use crate::model::names::start_of;
use crate::model::sql_text::{literal, literals};
use crate::model::{Filling, Model, SqlType, TableName, identifier};

impl Diff<'_> {
    pub(super) fn enums(&mut self) {
        for (name, (slug, labels)) in declared(self.model) {
            let create = format!("CREATE TYPE {} AS ENUM ({})", name.sql(), literals(labels));
            let Some(present) = self.live.labels(name) else {
                self.add(Kind::DefineEnum, slug, format!("create the enum {name}"), [create]);
                continue;
            };
            if present == labels {
                continue;
            }
            let (kept, new): (Vec<_>, Vec<_>) =
                labels.iter().partition(|label| present.contains(label));
            // A value cannot be used in the transaction that adds it.
            if present.iter().eq(kept) && !new.iter().any(|label| is_spelled_in(self.model, label))
            {
                let add = |label: &&String| {
                    let mut later = labels.iter().skip_while(|other| other != label);
                    let place = later
                        .find(|other| present.contains(other))
                        .map(|next| format!(" BEFORE {}", literal(next)));
                    format!(
                        "ALTER TYPE {} ADD VALUE {}{}",
                        name.sql(),
                        literal(label),
                        place.unwrap_or_default()
                    )
                };
                let detail = format!("add {} to the enum {name}", literals(&new));
                self.add(Kind::DefineEnum, slug, detail, new.iter().map(add));
                continue;
            }

            let lost: Vec<_> = present
                .iter()
                .filter(|label| !labels.contains(label))
                .map(|label| literal(label))
                .collect();
            let old =
                TableName::new(&name.schema, &format!("{}_replaced", start_of(&name.name, 54)));
            let rename = format!("ALTER TYPE {} RENAME TO {}", name.sql(), identifier(&old.name));
            let change = self.add(
                Kind::DefineEnum,
                slug,
                format!("replace the enum {name}"),
                [rename, create],
            );
            if !lost.is_empty() {
                (change.verdict, change.detail) = (
                    Verdict::Destructive,
                    format!("remove {} from the enum {name}", listed(&lost)),
                );
            }
            self.add(
                Kind::DropEnum,
                slug,
                format!("drop the replaced enum {name}"),
                [format!("DROP TYPE {}", old.sql())],
            );
            self.replaced_enums.push(name);
        }
    }

    /// Drops those that this plan leaves with no column.
    pub(super) fn unused_enums(&mut self) {
        let (wanted, live) = (declared(self.model), self.live);
        let columns = || {
            live.tables
                .iter()
                .flat_map(|table| table.columns.iter().map(move |column| (table, column)))
        };
        for (table, column) in columns() {
            let Some(name) = column
                .enum_type
                .as_ref()
                .filter(|name| name.name == table.name.derived(&column.name, ""))
            else {
                continue;
            };
            let mut users = columns().filter(|(_, other)| other.enum_type.as_ref() == Some(name));
            if !wanted.contains_key(name)
                && users.all(|(table, column)| self.is_disturbed(table, &column.name))
            {
                self.add(
                    Kind::DropEnum,
                    &table.name.to_string(),
                    format!("drop the unused enum {name}"),
                    [format!("DROP TYPE {}", name.sql())],
                );
            }
        }
    }
}

/// Each with its collection and its labels.
fn declared(model: &Model) -> BTreeMap<&TableName, (&str, &[String])> {
    let mut enums = BTreeMap::new();
    for collection in &model.collections {
        for field in &collection.fields {
            if let SqlType::Enum { name, labels } = &field.sql_type {
                enums.entry(name).or_insert((collection.slug.as_str(), labels.as_slice()));
            }
        }
    }
    enums
}

/// Whether any default, index or policy has the label in it.
fn is_spelled_in(model: &Model, label: &str) -> bool {
    model.collections.iter().any(|collection| {
        let defaults = collection.fields.iter().filter_map(|field| match &field.filling {
            Filling::Expression(sql) => Some(sql),
            _ => None,
        });
        let predicates = collection.indexes.iter().flat_map(|index| &index.predicate);
        let clauses =
            collection.policies.iter().flat_map(|policy| policy.using.iter().chain(&policy.check));
        defaults.chain(predicates).chain(clauses).any(|sql| sql.contains(&literal(label)))
    })
}
