//! Who can do what: each operation, tried by each user on each of the suites' rows.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;

use anyhow::Result;
use askama::Template;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Map;

use super::Prover;
use super::action::{Action, Seen};
use super::fixtures::Fixture;
use super::stage::Stage;
use crate::catalog::{Catalog, Field};
use crate::error::listed;
use crate::model::policy::Operation;

/// Postgres checks constraints after policies, so these errors mean that the policies allowed it.
/// A copy of a row collides with that row, and other rows may keep one from being deleted.
const PAST_THE_POLICIES: [(Operation, &str); 5] = [
    (Operation::Insert, "PG_23505"),
    (Operation::Insert, "PG_23P01"),
    (Operation::Delete, "PG_23503"),
    (Operation::Delete, "PG_23001"),
    (Operation::Delete, "DELETE_CASCADES"),
];

/// Its JSON is the snapshot that `--check` reads.
#[derive(Serialize, Deserialize, Template)]
#[template(path = "access.html")]
pub(crate) struct Matrix {
    sections: Vec<Section>,
    /// The collections of which no suite has a row.
    untried: Vec<String>,
}

/// One collection, with one suite's rows and users.
#[derive(Serialize, Deserialize)]
struct Section {
    collection: String,
    suite: String,
    rows: Vec<String>,
    users: IndexMap<String, IndexMap<Operation, Reach>>,
}

#[derive(Serialize, Deserialize, Default)]
struct Reach {
    allowed: Vec<String>,
    /// The rows on which something other than a policy got in the way, with its code.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    errors: IndexMap<String, String>,
}

impl Prover {
    pub async fn access(&self) -> Result<Matrix> {
        let (mut sections, mut untried) = (Vec::<Section>::new(), Vec::new());
        for suite in &self.suites {
            let stage = Stage::set(&self.nursery, suite).await?;
            untried = stage
                .catalog
                .named_collections()
                .map(|collection| collection.name.clone())
                .collect();
            for collection in suite.rows.keys().filter(|name| untried.contains(name)) {
                let fixtures: Vec<_> =
                    stage.fixtures.iter().filter(|row| row.collection == *collection).collect();
                let mut users = IndexMap::new();
                for user in suite.users.keys() {
                    users.insert(user.clone(), stage.reaches(user, &fixtures).await?);
                }
                let rows: Vec<_> = fixtures.iter().map(|row| row.label.clone()).collect();
                let (collection, suite) = (collection.clone(), suite.file.clone());
                sections.extend((!rows.is_empty()).then_some(Section {
                    collection,
                    suite,
                    rows,
                    users,
                }));
            }
            self.strike(stage).await?;
        }
        untried.retain(|name| sections.iter().all(|section| section.collection != *name));
        Ok(Matrix { sections, untried })
    }
}

impl Stage<'_> {
    async fn reaches(
        &self,
        user: &str,
        fixtures: &[&Fixture],
    ) -> Result<IndexMap<Operation, Reach>> {
        let (catalog, mut reaches) =
            (self.sessions[user].current_catalog().await?, IndexMap::new());
        for operation in Operation::EACH {
            let mut reach = Reach::default();
            for row in fixtures {
                let seen = match action_on(row, operation, &catalog) {
                    Some(action) => self.observe(user, &action).await?.seen,
                    None => Seen::Error(crate::Code::NoKey.to_string()),
                };
                match seen {
                    Seen::Denied | Seen::Hidden => {}
                    Seen::Error(code) if !PAST_THE_POLICIES.contains(&(operation, &code)) => {
                        reach.errors.insert(row.label.clone(), code);
                    }
                    _ => reach.allowed.push(row.label.clone()),
                }
            }
            reaches.insert(operation, reach);
        }
        Ok(reaches)
    }
}

/// An insert is of a copy of the row, and an update writes one of its fields back.
fn action_on(row: &Fixture, operation: Operation, catalog: &Catalog) -> Option<Action> {
    let collection = catalog.even_if_closed(&row.collection).ok();
    let stamp = collection.and_then(|collection| {
        Some(&collection.fields[collection.rules.soft_delete.as_ref()?.field])
    });
    let is_plain = |field: &&Field| {
        field.rules.stamp.is_none() && stamp.is_none_or(|stamp| stamp.column != field.column)
    };
    let fields = collection.iter().flat_map(|collection| &collection.fields).filter(is_plain);
    let entry = |field: &Field| Some((field.name.clone(), row.data.get(&field.name)?.clone()));
    let is_key = |field: &Field| collection.is_some_and(|collection| collection.is_key(field));

    let data = match operation {
        Operation::Insert => fields.filter(|field| field.access.create).filter_map(entry).collect(),
        Operation::Update => {
            let own = fields.filter(|field| field.access.update && !is_key(field)).find_map(entry);
            let of_key = || {
                let id = row.id.as_ref()?;
                Some((
                    collection?.key_fields().next()?.name.clone(),
                    id.get(0).unwrap_or(id).clone(),
                ))
            };
            Map::from_iter(own.or_else(of_key))
        }
        _ => Map::new(),
    };
    let id = if operation == Operation::Insert { None } else { Some(row.id.clone()?) };
    Some(Action { operation, collection: row.collection.clone(), id, data, counts: false })
}

impl Matrix {
    pub fn text(&self) -> String {
        let mut text = String::new();
        for section in &self.sections {
            let heading = std::iter::once(String::new())
                .chain(Operation::EACH.map(|operation| operation.to_string()));
            let mut lines = vec![heading.collect::<Vec<_>>()];
            for (user, reaches) in &section.users {
                let cells = reaches.values().map(|reach| reach.summary(&section.rows));
                lines.push(std::iter::once(user.clone()).chain(cells).collect());
            }
            writeln!(
                text,
                "{} ({}), rows: {}",
                section.collection,
                section.suite,
                listed(&section.rows)
            )
            .ok();
            for line in crate::text_table::aligned(&lines).lines() {
                writeln!(text, "  {line}").ok();
            }
            text.push('\n');
        }
        if !self.untried.is_empty() {
            write!(text, "Not tried, as no suite has rows of them: {}", listed(&self.untried)).ok();
        }
        text.trim_end().to_owned()
    }

    /// One line for each difference from `saved`.
    pub fn changes_since(&self, saved: &Self) -> Vec<String> {
        let (before, now) = (saved.facts(), self.facts());
        let only_in = |these: &[String], others: &[String], sign: char| {
            let others: HashSet<_> = others.iter().collect();
            these
                .iter()
                .filter(|fact| !others.contains(fact))
                .map(|fact| format!("{sign} {fact}"))
                .collect::<Vec<_>>()
        };
        [only_in(&now, &before, '+'), only_in(&before, &now, '-')].concat()
    }

    fn facts(&self) -> Vec<String> {
        let mut facts: Vec<_> =
            self.untried.iter().map(|name| format!("{name} is not tried")).collect();
        for Section { collection, suite, users, .. } in &self.sections {
            for (user, reaches) in users {
                for (operation, Reach { allowed, errors }) in reaches {
                    facts.extend(
                        allowed.iter().map(|row| {
                            format!("{user} can {operation} {collection} {row} ({suite})")
                        }),
                    );
                    let meeting = |(row, code)| {
                        format!("{user} gets {code} on {operation} of {collection} {row} ({suite})")
                    };
                    facts.extend(errors.iter().map(meeting));
                }
            }
        }
        facts
    }
}

impl Reach {
    /// `all`, `some` or `none`; or `unknown`, if no row got as far as the policies.
    fn extent(&self, rows: &[String]) -> &'static str {
        match self.allowed.len() {
            0 if self.errors.len() == rows.len() => "unknown",
            0 => "none",
            count if count == rows.len() => "all",
            _ => "some",
        }
    }

    fn summary(&self, rows: &[String]) -> String {
        const WIDTH: usize = 20;
        let codes =
            Vec::from_iter(self.errors.values().map(String::as_str).collect::<BTreeSet<_>>())
                .join(", ");
        let allowed = match (self.extent(rows), self.allowed.join(", ")) {
            ("unknown", _) => return codes,
            ("some", labels) if labels.len() <= WIDTH => labels,
            ("some", _) => format!("{} of {}", self.allowed.len(), rows.len()),
            (word, _) => word.to_owned(),
        };
        if codes.is_empty() { allowed } else { format!("{allowed}; {codes}") }
    }
}
