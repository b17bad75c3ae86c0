//! What a write carries so that its own statement records it.

use sea_query::Expr;
use serde_json::Value;

use super::image::{self, Junction};
use crate::catalog::Field;
use crate::error::Result;
use crate::model::sql_text::literal;
use crate::plan::sql::{cast, spliced};
use crate::plan::{Key, Table};

/// The setting in which an update's condition leaves the old row for its RETURNING.
const BEFORE: &str = "rebase.before";

/// A table whose writes are recorded.
#[derive(Clone, Copy)]
pub(in crate::plan) struct Recorder<'c>(Table<'c>);

impl<'c> Recorder<'c> {
    pub fn of(table @ Table { catalog, collection, .. }: Table<'c>) -> Result<Option<Self>> {
        match collection.rules.history {
            Some(true) => catalog.require_history().map(|()| Some(Self(table))),
            None if catalog.is_for_agents && catalog.has_history => Ok(Some(Self(table))),
            _ => Ok(None),
        }
    }

    pub fn created(self) -> String {
        self.call("create", "NULL", &self.image(), "NULL")
    }

    /// For an insert that may not return its row: what was given for it.
    pub fn created_unseen(self, given: &[(&Field, Expr)]) -> Expr {
        let collection = self.0.collection;
        let text = |field: &Field| {
            let (_, value) = given.iter().find(|(own, _)| std::ptr::eq(*own, field))?;
            Some(cast(cast(value.clone(), &field.type_name), "text"))
        };
        let key: Option<Vec<_>> = collection.key_fields().map(text).collect();
        let entity = key.filter(|key| !key.is_empty()).map_or(Expr::cust("NULL"), |key| {
            let (open, close) = image::around_entity();
            spliced(&open, key, &close)
        });
        let fields = image::kept(collection).filter(|field| text(field).is_some());
        let after = spliced(
            &format!("jsonb_object({}, ARRAY[", image::labels(fields.clone())),
            fields.filter_map(text),
            "]::text[])",
        );
        let between = format!("'create', {}, NULL", self.0.catalog.is_for_agents);
        spliced(&self.opening(), [entity, Expr::cust(between), after], ", NULL)")
    }

    /// An update's condition, and what it returns. Postgres asks the condition again if somebody
    /// else has just changed the row, so the old values are the very ones that are replaced.
    pub fn changed(self, action: &str, id: &Value) -> Result<(Expr, Expr)> {
        let Table { collection, alias, .. } = self.0;
        let cells = image::cells(collection, alias);
        let noting = format!("THEN set_config('{BEFORE}', {cells}::text, true) <> '' END");
        let before = image::of_cells(collection, &format!("current_setting('{BEFORE}')::text[]"));
        let after = image::of_cells(collection, &cells);
        Ok((
            spliced("CASE WHEN", [Key(id).condition(self.0)?], &noting),
            Expr::cust(self.call(action, &before, &after, "NULL")),
        ))
    }

    /// The row's links are still there when its delete returns: they go at the statement's end.
    pub fn deleted(self) -> Expr {
        let links_in = |junction: Junction<'_>| {
            let Junction { collection, near, .. } = &junction;
            let on = near.iter().map(|(own, row)| {
                format!(" AND link.{} = {}.{}", own.quoted_column, self.0.alias, row.quoted_column)
            });
            format!(
                " || jsonb_build_object({}, (SELECT jsonb_agg({}) FROM {} link WHERE {}{}))",
                junction.name(),
                image::of_row(collection, "link"),
                collection.table_name().sql(),
                collection.guard,
                on.collect::<String>()
            )
        };
        let junctions = Junction::all_of(self.0.catalog, self.0.collection);
        let links: String = junctions.into_iter().map(links_in).collect();
        Expr::cust(self.call("delete", &self.image(), "NULL", &format!("'{{}}'::jsonb{links}")))
    }

    fn image(self) -> String {
        image::of_row(self.0.collection, self.0.alias)
    }

    fn opening(self) -> String {
        let collection = self.0.collection;
        format!(
            "rebase.record_change({}, {}::regclass, ",
            literal(&collection.table_name().sql()),
            collection.oid
        )
    }

    fn call(self, action: &str, before: &str, after: &str, links: &str) -> String {
        let Table { catalog, collection, alias, .. } = self.0;
        let (opening, entity) = (self.opening(), image::entity(collection, alias));
        format!(
            "{opening}{entity}, '{action}', {}, {before}, {after}, {links})",
            catalog.is_for_agents
        )
    }
}
