//! The one comparison of a model with a database. It serves push, generate, doctor and plan.

mod columns;
mod constraints;
mod enums;
mod policies;

use std::collections::{BTreeSet, HashSet};

pub(crate) use columns::is_lossless;

use super::live::{self, Live};
use super::oracle::Oracle;
use super::plan::{Change, Kind, Plan, Verdict};
use crate::error::{Code, Result};
use crate::model::policy::Targets;
use crate::model::{self, Collection, Model, TableName, identifier};

/// What becomes of a column that no property declares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strays {
    Dropped,
    Kept,
}

struct Diff<'a> {
    model: &'a Model,
    live: &'a Live,
    oracle: &'a Oracle,
    targets: &'a Targets,
    strays: Strays,
    plan: Plan,
    /// The enum types that are made anew.
    replaced_enums: Vec<&'a TableName>,
    /// The columns that are dropped or change their type. Whatever uses one must make way.
    disturbed: HashSet<(u32, i16)>,
}

pub(super) fn between(
    model: &Model,
    live: &Live,
    oracle: &Oracle,
    targets: &Targets,
    strays: Strays,
) -> Result<Plan> {
    let (plan, replaced_enums, disturbed) = Default::default();
    let mut diff = Diff { model, live, oracle, targets, strays, plan, replaced_enums, disturbed };
    diff.prerequisites();
    diff.enums();
    for collection in &model.collections {
        match live.table(&collection.table) {
            None => diff.create_table(collection),
            Some(table) if table.holds_rows => diff.columns(collection, table)?,
            Some(_) => {
                return Err(Code::SchemaChangeFailed.because(format!(
                    "{:?} is declared as a table, but {} is a view or a foreign table. Give it another `table`.",
                    collection.slug, collection.table
                )));
            }
        }
    }
    diff.unused_enums();
    for collection in &model.collections {
        let table = live.table(&collection.table);
        diff.constraints(collection, table);
        diff.stamps(collection, table);
        diff.policies(collection, table);
    }
    diff.abandoned_policies();
    diff.plan.changes.sort_by_key(|change| change.kind);
    Ok(diff.plan)
}

impl Diff<'_> {
    fn add(
        &mut self,
        kind: Kind,
        collection: &str,
        detail: String,
        statements: impl IntoIterator<Item = String>,
    ) -> &mut Change {
        let (collection, statements) = (collection.to_owned(), statements.into_iter().collect());
        self.plan.changes.push_mut(Change {
            kind,
            verdict: Verdict::Safe,
            collection,
            property: None,
            detail,
            statements,
        })
    }

    /// Adds a change that is one `ALTER TABLE`.
    fn alter(
        &mut self,
        kind: Kind,
        collection: &Collection,
        detail: String,
        action: &str,
    ) -> &mut Change {
        self.add(kind, &collection.slug, detail, [altering(&collection.table, action)])
    }

    fn is_disturbed(&self, table: &live::Table, column: &str) -> bool {
        table
            .column(column)
            .is_some_and(|column| self.disturbed.contains(&(table.oid, column.number)))
    }

    fn prerequisites(&mut self) {
        const HELPERS: [(&str, &str, &str); 2] = [
            (
                "unaccent",
                "search_unaccent",
                "(text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN unaccent('unaccent'::regdictionary, $1)",
            ),
            (
                "pg_trgm",
                "search_similarity",
                "(text, text) RETURNS real LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN word_similarity($1, $2)",
            ),
        ];

        let (collections, live) = (&self.model.collections, self.live);
        let schemas: BTreeSet<_> =
            collections.iter().map(|collection| &collection.table.schema).collect();
        for schema in schemas
            .into_iter()
            .filter(|schema| !live.schemas.contains(schema) && *schema != "rebase")
        {
            let statement = format!("CREATE SCHEMA IF NOT EXISTS {}", identifier(schema));
            self.add(Kind::Prepare, "", format!("create schema {schema}"), [statement]);
        }

        let mut searches = collections.iter().filter_map(|collection| collection.search.as_ref());
        let mut fields = collections.iter().flat_map(|collection| &collection.fields);
        let implied = [
            ("unaccent", searches.clone().any(model::Search::needs_unaccent)),
            ("pg_trgm", searches.any(|search| search.fuzziness.is_some())),
            ("vector", fields.any(|field| field.sql_type.family() == "vector")),
        ];
        let implied: Vec<_> =
            implied.into_iter().filter_map(|(name, is_needed)| is_needed.then_some(name)).collect();
        let wanted: BTreeSet<_> = self
            .model
            .settings
            .extensions
            .iter()
            .map(String::as_str)
            .chain(implied.clone())
            .collect();
        for name in
            wanted.into_iter().filter(|name| live.extensions.iter().all(|present| present != name))
        {
            let statement = format!("CREATE EXTENSION IF NOT EXISTS {}", identifier(name));
            self.add(Kind::Prepare, "", format!("add the extension {name}"), [statement]);
        }
        for (extension, name, definition) in HELPERS {
            if implied.contains(&extension) && live.helpers.iter().all(|present| present != name) {
                let statements = [
                    format!("CREATE OR REPLACE FUNCTION rebase.{name}{definition}"),
                    format!("GRANT EXECUTE ON FUNCTION rebase.{name} TO PUBLIC"),
                ];
                self.add(Kind::Prepare, "", format!("add the function rebase.{name}"), statements);
            }
        }
    }
}

fn altering(table: &TableName, action: &str) -> String {
    format!("ALTER TABLE {} {action}", table.sql())
}
