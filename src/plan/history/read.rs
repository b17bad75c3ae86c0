//! Reading changes. The table's own select policies judge each image, as the caller and as of now.

use sea_query::{Expr, ExprTrait, Order, SelectStatement};
use serde_json::Value;

use super::{TABLE, image};
use crate::catalog::rules::Verdict;
use crate::catalog::{Collection, Field, json_key};
use crate::error::Result;
use crate::limits;
use crate::model::sql_text::literal;
use crate::plan::projection::{Member, project};
use crate::plan::sql::{all, call, cast, parameter, spliced, subquery};
use crate::plan::{Key, Shape, Statement, Table};
use crate::request::{Selection, Trash};
use crate::value::array_literal;

/// Which of a table's changes are wanted, newest first.
#[derive(Default)]
pub(crate) struct Window<'a> {
    pub row: Option<&'a Value>,
    /// The id of a change that all are older than.
    pub before: Option<&'a str>,
    pub offset: u64,
    pub limit: u64,
}

/// A table, and what its select policies ask of a row.
#[derive(Clone, Copy)]
pub(crate) struct Ledger<'c> {
    table: Table<'c>,
    select_policies: &'c Verdict,
}

/// Returns the place, counted from 1, of each collection that has the change, or any change.
/// The answer is not judged, so it only says where to look.
pub(crate) fn whereabouts(collections: &[&Collection], change: Option<&str>) -> Statement {
    let names = array_literal(collections.iter().map(|own| own.table_name().sql()));
    let only = if change.is_some() { " AND id = $2" } else { "" };
    Statement::spelled(
        format!(
            "SELECT place FROM unnest($1::text[]) WITH ORDINALITY AS own(name, place) \
             WHERE EXISTS (SELECT FROM {TABLE} WHERE table_name = own.name{only})"
        ),
        [names].into_iter().chain(change.map(str::to_owned)).collect(),
        false,
    )
}

impl<'c> Ledger<'c> {
    pub fn new(table: Table<'c>, select_policies: &'c Verdict) -> Self {
        Self { table: table.with_trash(Trash::Included), select_policies }
    }

    /// Returns one more change than the window holds, if there is one.
    pub fn page(self, window: &Window<'_>) -> Result<(Statement, Shape<'c>)> {
        let facts = [
            ("id", "h.id"),
            ("entity_id", "h.entity_id"),
            ("action", "h.action"),
            ("updated_by", "h.uid"),
            ("via", "h.via"),
            ("by_agent", "h.by_agent"),
            ("updated_at", "h.at"),
        ];
        let (mut select, shape) = self.changes(facts.map(|(name, sql)| (name, Expr::cust(sql))))?;
        if let Some(row) = window.row {
            let (open, close) = image::around_entity();
            let parts = Key(row).parameters(self.table.collection)?;
            let texts = parts.into_iter().map(|(field, part)| cast(part, bare_type(field)));
            let entity = spliced(&open, texts.map(|part| cast(part, "text")), &close);
            select.and_where(Expr::cust("h.entity_id").eq(entity));
        }
        select.and_where_option(window.before.map(|id| Expr::cust("h.id").lt(parameter(id))));
        select.order_by(("h", "id"), Order::Desc).limit(window.limit + 1).offset(window.offset);
        Ok((Statement::reading(&select)?, shape))
    }

    /// Returns one change with what an undo needs. Its images have hidden fields, so they are not for showing.
    pub fn one(self, id: &str) -> Result<(Statement, Shape<'c>)> {
        let is_last =
            format!("NOT EXISTS (SELECT FROM {TABLE} d WHERE {SAME_ROW} AND d.id > h.id)");
        let (mut select, shape) = self.changes([
            ("author", Expr::cust("h.uid")),
            ("before", Expr::cust("h.before")),
            ("after", Expr::cust("h.after")),
            ("is_last", Expr::cust(is_last)),
            ("is_valid", Expr::cust(self.is_valid())),
            ("is_as_left", self.is_now("h.after")),
            ("is_as_found", self.is_now("h.before")),
        ])?;
        Ok((Statement::reading(select.and_where(Expr::cust("h.id").eq(parameter(id))))?, shape))
    }

    fn changes<const N: usize>(
        self,
        facts: [(&str, Expr); N],
    ) -> Result<(SelectStatement, Shape<'c>)> {
        let (mut select, mut shape) = (SelectStatement::new(), Shape::default());
        for (name, image) in [("previous_values", "h.before"), ("values", "h.after")] {
            let (cells, own) = project(self.table, &Selection::default())?;
            let mut row = self.as_row(image);
            row.expr(call("ROW", cells)).and_where(Expr::cust(format!("{image} IS NOT NULL")));
            select.expr(subquery(row));
            shape.relations.push(Member {
                name,
                json_key: json_key(name),
                is_list: false,
                shape: own,
            });
        }
        for (name, fact) in facts {
            select.expr(fact);
            shape.computed.push(json_key(name));
        }
        select.from_as(("rebase", "mcp_history"), "h").and_where(self.is_shown());
        Ok((select, shape))
    }

    /// The caller can read the row as it was, as it became, and as it is or last was.
    fn is_shown(self) -> Expr {
        let collection = self.table.collection;
        let mut last = SelectStatement::new();
        last.expr(Expr::cust("d.after IS NULL").and(self.is_readable("d.before")))
            .from_as(("rebase", "mcp_history"), "d")
            .and_where(Expr::cust(SAME_ROW))
            .order_by(("d", "id"), Order::Desc)
            .limit(1);
        let recent = format!(
            "h.table_name = {} AND h.relation = {}::regclass AND h.entity_id IS NOT NULL AND h.at > now() - interval '{} days'",
            literal(&collection.table_name().sql()),
            collection.oid,
            limits::HISTORY_DAYS
        );
        // That a hidden field has changed is not to be known either.
        let differs = collection.readable_fields().fold(
            "h.before IS NULL OR h.after IS NULL".to_owned(),
            |any, field| {
                format!("{any} OR h.before -> {0} <> h.after -> {0}", literal(&image::label(field)))
            },
        );
        all(vec![
            self.table.guard(),
            Expr::cust(recent),
            Expr::cust(format!("({differs})")),
            Expr::cust(format!("(h.uid = rebase.uid() OR {})", self.is_judged_soundly())),
            self.is_readable("h.before"),
            self.is_readable("h.after"),
            Expr::exists(self.present()).or(subquery(last)),
        ])
    }

    /// Whether a pass by the policies is enough to show somebody else's change. It is not if they
    /// could pass for what the image lacks, for what went with a deleted row, or for a key that is
    /// another row's by now. A junction's links are otherwise seen only through their ends.
    fn is_judged_soundly(self) -> String {
        const SYSTEM_COLUMNS: [&str; 7] = ["*", "tableoid", "ctid", "xmin", "xmax", "cmin", "cmax"];

        let collection = self.table.collection;
        let mut names =
            collection.key_fields().map(|field| field.column.as_str()).chain(SYSTEM_COLUMNS);
        let is_named =
            |column| names_column(&self.select_policies.condition, &collection.table, column);
        if collection.is_read_whole || !collection.is_named || names.any(is_named) {
            return collection.is_read_whole.to_string();
        }
        let labels = image::labels(image::contents(collection));
        let [before, after] =
            ["h.before", "h.after"].map(|image| format!("({image} ?& {labels}) IS NOT FALSE"));
        format!(
            "{before} AND {after} AND {} AND h.after IS NOT NULL AND NOT EXISTS \
             (SELECT FROM {TABLE} d WHERE {SAME_ROW} AND d.id > h.id AND (d.before IS NULL OR d.after IS NULL))",
            self.is_valid()
        )
    }

    fn is_valid(self) -> String {
        ["h.before", "h.after"]
            .map(|image| image::is_valid(image, self.table.collection))
            .join(" AND ")
    }

    fn is_readable(self, image: &str) -> Expr {
        let mut row = self.as_row(image);
        row.and_where(self.table.scope()).and_where(self.table.passes(self.select_policies));
        Expr::cust(format!("{image} IS NULL")).or(Expr::exists(row))
    }

    /// A select from an image, under the table's own alias.
    fn as_row(self, image: &str) -> SelectStatement {
        let mut columns = SelectStatement::new();
        for field in &self.table.collection.fields {
            columns.expr_as(Expr::cust(image::value(image, field)), field.column.clone());
        }
        SelectStatement::new().from_subquery(columns, self.table.alias).take()
    }

    /// The change's row as it is now.
    fn present(self) -> SelectStatement {
        let mut select = self.table.select();
        for field in self.table.collection.key_fields() {
            let then = Expr::cust(image::value("coalesce(h.after, h.before)", field));
            let operand = self.table.operand(field);
            select.and_where(operand.compared("=", crate::plan::table::comparable(then, field)));
        }
        select
    }

    /// Whether the row is as an image has it, but for what every write renews. Only the undo of
    /// a create destroys hidden and later fields, so only that looks at them.
    fn is_now(self, image: &str) -> Expr {
        let mut select = self.present();
        let is_telling = |field: &&Field| {
            !field.is_computed && field.rules.stamp.as_ref().is_none_or(|stamp| !stamp.is_renewed)
        };
        for field in image::kept(self.table.collection).filter(is_telling) {
            let (label, column) = (literal(&image::label(field)), &field.quoted_column);
            let is_destroyed = "h.before IS NULL";
            let matters = if field.access.read {
                format!("{is_destroyed} OR {image} ? {label}")
            } else {
                is_destroyed.to_owned()
            };
            select.and_where(Expr::cust(format!(
                "(NOT ({matters}) OR {image} ->> {label} IS NOT DISTINCT FROM {}.{column}::text COLLATE \"C\")",
                self.table.alias
            )));
        }
        Expr::exists(select)
    }
}

const SAME_ROW: &str = "d.table_name = h.table_name AND d.entity_id = h.entity_id";

/// A cast to `varchar(n)` would cut a longer id down to another row's.
fn bare_type(field: &Field) -> &str {
    if field.value_type.is_text() { "text" } else { &field.type_name }
}

/// Whether a policy, as Postgres prints it, may name this column of its own table. It errs towards yes.
fn names_column(condition: &str, table: &str, column: &str) -> bool {
    let (is_word, [table, column]) = (
        |c: char| c.is_alphanumeric() || c == '_',
        [table, column].map(|name| name.replace('"', "\"\"")),
    );
    condition.match_indices(&column).any(|(at, _)| {
        let (before, after) =
            (condition[..at].trim_end_matches('"'), &condition[at + column.len()..]);
        !after.starts_with(is_word)
            && before.strip_suffix('.').map_or(!before.ends_with(is_word), |qualifier| {
                qualifier.trim_end_matches('"').ends_with(&table)
            })
    })
}
