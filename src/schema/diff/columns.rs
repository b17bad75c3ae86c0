//! Tables and their columns: types, defaults, `NOT NULL`, and the search column.

use super::{Diff, Kind, Strays, Verdict, altering};
use crate::error::{Code, Result};
use crate::model::sql_text::literal;
use crate::model::{Collection, Field, Filling, Purpose, Search, SqlType, identifier, identifiers};
use crate::schema::live::{Column, Table};

impl Diff<'_> {
    pub(super) fn create_table(&mut self, collection: &Collection) {
        let mut parts: Vec<_> =
            collection.fields.iter().map(|field| definition(field, field.is_not_null)).collect();
        for field in collection.fields.iter().filter(|field| field.filling == Filling::Undeclared) {
            let note = "gets no default, as `databaseDefault: true` does not say which";
            self.plan
                .notes
                .push(format!("{}: the new column {} {note}", collection.slug, field.column));
        }
        parts.extend(collection.search.as_ref().map(search_definition));
        parts.push(format!(
            "PRIMARY KEY ({})",
            identifiers(collection.key().map(|field| &field.column))
        ));
        let statements = [
            format!("CREATE TABLE {} (\n  {}\n)", collection.table.sql(), parts.join(",\n  ")),
            altering(&collection.table, "ENABLE ROW LEVEL SECURITY"),
        ];
        self.add(
            Kind::CreateTable,
            &collection.slug,
            format!("create table {}", collection.table),
            statements,
        );
    }

    pub(super) fn columns(&mut self, collection: &Collection, table: &Table) -> Result<()> {
        // The accounts' table is the server's, and its file only says what of it is served.
        let is_ours =
            collection.purpose == Purpose::Accounts && collection.table.schema == "rebase";
        for field in &collection.fields {
            let first = self.plan.changes.len();
            match table.column(&field.column) {
                None => self.add_column(collection, field),
                Some(column) if !is_ours => self.alter_column(collection, table, field, column),
                Some(column) if field.is_key && column.sql_type != field.sql_type.sql() => {
                    return Err(Code::SchemaChangeFailed.because(format!(
                        "The key of {} is {}, and stays so. Declare it as that in {:?}.",
                        collection.table, column.sql_type, collection.slug
                    )));
                }
                Some(_) => {}
            }
            for change in &mut self.plan.changes[first..] {
                change.property = Some(field.name.clone());
            }
        }
        let is_search = |column: &Column| {
            collection.search.as_ref().is_some_and(|search| search.column == column.name)
        };
        let is_stray =
            |column: &&Column| collection.on_column(&column.name).is_none() && !is_search(column);
        for column in table
            .columns
            .iter()
            .filter(is_stray)
            .filter(|_| !is_ours && !collection.accepts_undeclared)
        {
            self.stray_column(collection, table, column);
        }
        if let Some(search) = &collection.search {
            self.search_column(collection, table, search);
        }
        Ok(())
    }

    fn add_column(&mut self, collection: &Collection, field: &Field) {
        let is_filled = !matches!(field.filling, Filling::Nothing | Filling::Undeclared);
        let action = format!("ADD COLUMN {}", definition(field, field.is_not_null && is_filled));
        self.alter(
            Kind::AddColumn,
            collection,
            format!("add column {} ({})", field.column, field.sql_type.sql()),
            &action,
        );
        // Apart, so that a migration has a place to fill the column in.
        if field.is_not_null && !is_filled {
            self.require(collection, field, "true");
        }
    }

    /// `is_lacking` holds of the rows that would be in the way.
    fn require(&mut self, collection: &Collection, field: &Field, is_lacking: &str) {
        let is_blocked = self.oracle.has_rows(&collection.table, is_lacking);
        let action = format!("ALTER COLUMN {} SET NOT NULL", field.quoted_column());
        let change = self.alter(
            Kind::RequireColumn,
            collection,
            format!("make {} required", field.column),
            &action,
        );
        if is_blocked {
            change.verdict = Verdict::Diverges;
            change.detail += ", though rows have no value for it. Add it as optional, fill it in, and then require it";
        }
    }

    fn alter_column(
        &mut self,
        collection: &Collection,
        table: &Table,
        field: &Field,
        column: &Column,
    ) {
        let (name, wanted) = (field.quoted_column(), field.sql_type.sql());
        let is_same =
            |declared: &str, stored: &str| self.oracle.is_same(&table.name, declared, stored);
        let replaced =
            column.enum_type.as_ref().is_some_and(|own| self.replaced_enums.contains(&own));
        let keeps_type = match &field.sql_type {
            SqlType::Enum { name, .. } => column.enum_type.as_ref() == Some(name),
            SqlType::Named(_) => {
                wanted == column.sql_type
                    || is_same(&format!("NULL::{wanted}"), &format!("NULL::{}", column.sql_type))
            }
        };
        let is_retyped = replaced || !keeps_type;
        let keeps_filling = match (&field.filling, &column.default) {
            _ if column.is_generated => true,
            (Filling::Undeclared, _) => true,
            (Filling::Identity | Filling::Serial, _) => column.has_counter(),
            (Filling::Nothing, default) => default.is_none() && !column.is_identity,
            (Filling::Expression(_), None) => false,
            (Filling::Expression(sql), Some(stored)) => {
                let typed = |sql: &str| format!("({sql})::{}", column.sql_type);
                !is_retyped && is_same(&typed(sql), &typed(stored))
            }
        };

        let (mut actions, mut details) = (Vec::new(), Vec::new());
        if !keeps_filling {
            actions.extend(column.is_identity.then(|| "DROP IDENTITY".to_owned()));
            actions.extend(column.default.as_ref().map(|_| "DROP DEFAULT".to_owned()));
        }
        if is_retyped {
            self.disturbed.insert((table.oid, column.number));
            actions.push(format!(
                "TYPE {wanted} USING {}",
                conversion(&name, column, &field.sql_type)
            ));
            details.push(format!(
                "change the type of {} from {} to {wanted}",
                field.column, column.sql_type
            ));
        }
        if !keeps_filling {
            details.push(format!("change the default of {}", field.column));
            if let Filling::Expression(sql) = &field.filling {
                actions.push(format!("SET DEFAULT ({sql})"));
            }
        }
        if column.is_not_null && !field.is_not_null && !(column.is_identity && keeps_filling) {
            actions.push("DROP NOT NULL".to_owned());
            details.push(format!("make {} optional", field.column));
        }
        if !actions.is_empty() {
            let statements = actions
                .iter()
                .map(|action| altering(&table.name, &format!("ALTER COLUMN {name} {action}")));
            let change =
                self.add(Kind::AlterColumn, &collection.slug, details.join(", and "), statements);
            if !keeps_type && !is_lossless(column, &wanted) {
                change.verdict = Verdict::Destructive;
            }
        }
        if field.is_not_null && !column.is_not_null {
            self.require(collection, field, &format!("{name} IS NULL"));
        }
        if !keeps_filling && matches!(field.filling, Filling::Identity | Filling::Serial) {
            let (table, column) = (table.name.sql(), literal(&field.column));
            let statements = [
                format!(
                    "ALTER TABLE {table} ALTER COLUMN {name} ADD GENERATED BY DEFAULT AS IDENTITY"
                ),
                format!(
                    "SELECT setval(pg_get_serial_sequence({}, {column}), greatest(max({name}), 0) + 1, false) FROM {table}",
                    literal(&table)
                ),
            ];
            self.add(
                Kind::AddCounter,
                &collection.slug,
                format!("count {} up from its highest value", field.column),
                statements,
            );
        }
    }

    fn stray_column(&mut self, collection: &Collection, table: &Table, column: &Column) {
        let name = identifier(&column.name);
        if is_derived_search(table, column) {
            self.disturbed.insert((table.oid, column.number));
            self.alter(
                Kind::DropSearch,
                collection,
                format!("drop the search column {}", column.name),
                &format!("DROP COLUMN {name}"),
            );
            return;
        }
        let is_new = |field: &Field| table.column(&field.column).is_none();
        let hint = if collection.fields.iter().any(is_new) {
            format!(
                ". If its property was renamed, keep the data with columnName: {:?}",
                column.name
            )
        } else {
            String::new()
        };
        if self.strays == Strays::Dropped {
            self.disturbed.insert((table.oid, column.number));
            let change = self.alter(
                Kind::DropColumn,
                collection,
                format!("drop column {}{hint}", column.name),
                &format!("DROP COLUMN {name}"),
            );
            (change.verdict, change.property) = (Verdict::Destructive, Some(column.name.clone()));
            return;
        }
        self.plan.notes.push(format!(
            "{}: the column {} has no property, and is kept{hint}",
            collection.slug, column.name
        ));
        // Or else no row could be created.
        if column.is_not_null && column.default.is_none() && !column.is_identity {
            self.alter(
                Kind::AlterColumn,
                collection,
                format!("make {} optional", column.name),
                &format!("ALTER COLUMN {name} DROP NOT NULL"),
            );
        }
    }

    fn search_column(&mut self, collection: &Collection, table: &Table, search: &Search) {
        if let Some(column) = table.column(&search.column) {
            let is_same =
                |stored: &String| self.oracle.is_same(&table.name, &search.vector(), stored);
            let is_undisturbed =
                search.sources.iter().all(|source| !self.is_disturbed(table, &source.column));
            if column.default.as_ref().is_some_and(is_same) && column.is_generated && is_undisturbed
            {
                return;
            }
            self.disturbed.insert((table.oid, column.number));
            let action = format!("DROP COLUMN {}", identifier(&search.column));
            let change = self.alter(
                Kind::DropSearch,
                collection,
                format!("drop the outdated column {}", search.column),
                &action,
            );
            if !is_derived_search(table, column) {
                change.verdict = Verdict::Destructive;
            }
        }
        let action = format!("ADD COLUMN {}", search_definition(search));
        self.alter(
            Kind::AddSearch,
            collection,
            format!("add the search column {}", search.column),
            &action,
        );
    }
}

/// Whether a search block made it, so that it holds nothing of its own.
fn is_derived_search(table: &Table, column: &Column) -> bool {
    column.is_generated
        && column.sql_type == "tsvector"
        && column
            .default
            .as_ref()
            .is_some_and(|sql| sql.trim_start_matches('(').starts_with("setweight(to_tsvector("))
        && table
            .indexes
            .iter()
            .any(|index| index.method == "gin" && index.columns == [column.name.clone()])
}

fn definition(field: &Field, is_not_null: bool) -> String {
    let sql_type = field.sql_type.sql();
    let typed = match (&field.filling, sql_type.as_str()) {
        (Filling::Serial, "smallint") => "smallserial".to_owned(),
        (Filling::Serial, "integer") => "serial".to_owned(),
        (Filling::Serial, _) => "bigserial".to_owned(),
        (Filling::Identity, _) => format!("{sql_type} GENERATED BY DEFAULT AS IDENTITY"),
        (Filling::Expression(sql), _) => format!("{sql_type} DEFAULT ({sql})"),
        (Filling::Nothing | Filling::Undeclared, _) => sql_type,
    };
    format!("{} {typed}{}", field.quoted_column(), if is_not_null { " NOT NULL" } else { "" })
}

fn search_definition(search: &Search) -> String {
    format!(
        "{} tsvector GENERATED ALWAYS AS ({}) STORED",
        identifier(&search.column),
        search.vector()
    )
}

/// A value that does not fit is an error, where a cast to the sized type would cut it short.
fn conversion(name: &str, column: &Column, to: &SqlType) -> String {
    let from = SqlType::named(&column.sql_type);
    let is_among =
        |families: &[&str]| [&from, to].iter().all(|side| families.contains(&side.family()));
    let is_number =
        is_among(&["smallint", "integer", "bigint", "numeric", "real", "double precision"]);
    let is_time = is_among(&["date", "timestamp with time zone", "timestamp without time zone"]);
    match () {
        // As a number, the `real` 0.1 would become 0.10000000149.
        () if is_number && from.family() != "real" || is_time => name.to_owned(),
        () if to.is_json() && !from.is_json() => format!("to_jsonb({name})"),
        () if to.sql().ends_with("[]") && !column.sql_type.ends_with("[]") && !from.is_json() => {
            format!("CASE WHEN {name} IS NOT NULL THEN ARRAY[{name}::text] END::{}", to.sql())
        }
        () => format!("{name}::text::{}", to.unsized_sql()),
    }
}

/// Whether every value that a column can hold is the same value in the type `to`.
pub(crate) fn is_lossless(column: &Column, to: &str) -> bool {
    const WIDENING: [&str; 4] = ["smallint", "integer", "bigint", "numeric"];

    let from = column.sql_type.as_str();
    let sizes = |name: &str, family: &str| -> Option<Vec<i64>> {
        let sizes = name.strip_prefix(family)?.strip_prefix('(')?.strip_suffix(')')?;
        sizes.split(',').map(|size| size.parse().ok()).collect()
    };
    let both = |family| sizes(from, family).zip(sizes(to, family));
    let rank = |name| WIDENING.iter().position(|known| *known == name);
    let is_text = from == "text" || from.starts_with("character varying") && !from.ends_with("[]");
    match to {
        "text" | "character varying" => is_text || from == "uuid" || column.enum_type.is_some(),
        "numeric" if sizes(from, "numeric").is_some() => true,
        "double precision" => ["real", "smallint", "integer"].contains(&from),
        "numeric[]" => from == "integer[]",
        _ => {
            rank(from).zip(rank(to)).is_some_and(|(from, to)| from <= to)
                || both("character varying").is_some_and(|(from, to)| from <= to)
                || both("numeric").is_some_and(|sizes| {
                    matches!((&sizes.0[..], &sizes.1[..]), ([p, s], [wider_p, wider_s]) if s <= wider_s && p - s <= wider_p - wider_s)
                })
        }
    }
}
