//! `schema.generated.ts`: the tables, enums and relations, for code that uses Drizzle.

use std::collections::{BTreeMap, HashMap};

use super::typescript::{Variables, block, key, member, string};
use crate::model::{Collection, Field, Filling, Model, Relation, RelationKind, SqlType, TableName};

const HEADING: &str = "// Made from the collection files by `rebase schema generate`. Edits here are overwritten.
// Indexes and policies are not in it: change the database with `rebase db push`, not with drizzle-kit.
import * as orm from \"drizzle-orm\";
import * as pg from \"drizzle-orm/pg-core\";";

struct Writer<'m> {
    model: &'m Model,
    tables: HashMap<&'m TableName, String>,
    enums: BTreeMap<&'m TableName, (String, &'m [String])>,
}

pub(crate) fn schema(model: &Model) -> String {
    let mut variables =
        Variables::avoiding(&["orm", "pg", "table", "link", "tables", "enums", "relations"]);
    let tables =
        model.collections.iter().map(|own| (&own.table, variables.name(&own.table.name))).collect();
    let mut writer = Writer { model, tables, enums: BTreeMap::new() };
    for field in model.collections.iter().flat_map(|collection| &collection.fields) {
        if let SqlType::Enum { name, labels } = &field.sql_type {
            writer.enums.entry(name).or_insert_with(|| (variables.name(&name.name), labels));
        }
    }

    let mut parts = vec![HEADING.to_owned()];
    for (name, (variable, labels)) in &writer.enums {
        let labels: Vec<_> = labels.iter().map(|label| string(label)).collect();
        parts.push(format!(
            "export const {variable} = {}, [{}]);",
            opening(name, "pgEnum", "enum"),
            labels.join(", ")
        ));
    }
    parts.extend(model.collections.iter().map(|collection| writer.table(collection)));
    let mut relations = Vec::new();
    for collection in &model.collections {
        let (table, links) = (&writer.tables[&collection.table], writer.links(collection));
        if !links.is_empty() {
            let variable = relations.push_mut(variables.name(&format!("{table}_relations")));
            parts.push(format!(
                "export const {variable} = orm.relations({table}, (link) => ({}));",
                block("{", links, "}", 0)
            ));
        }
    }
    let tables = model
        .collections
        .iter()
        .map(|collection| writer.tables[&collection.table].clone())
        .collect();
    let enums = writer.enums.into_values().map(|(variable, _)| variable).collect();
    for (name, members) in [("tables", tables), ("enums", enums), ("relations", relations)] {
        parts.push(format!(
            "export const {name} = {};",
            block("{", members.iter().map(|one| format!("{one},")), "}", 0)
        ));
    }
    parts.join("\n\n") + "\n"
}

/// A call up to its first argument, which is the name.
fn opening(name: &TableName, in_public: &str, elsewhere: &str) -> String {
    match name.schema.as_str() {
        "public" => format!("pg.{in_public}({}", string(&name.name)),
        schema => format!("pg.pgSchema({}).{elsewhere}({}", string(schema), string(&name.name)),
    }
}

impl Writer<'_> {
    fn table(&self, collection: &Collection) -> String {
        let is_composite = collection.sole_key().is_none();
        let column = |field: &Field| {
            format!("{}: {},", key(&field.name), self.column(field, field.is_key && !is_composite))
        };
        let key: Vec<_> = collection.key().map(|field| member("table", &field.name)).collect();
        format!(
            "export const {} = {}, {}{}).enableRLS();",
            self.tables[&collection.table],
            opening(&collection.table, "pgTable", "table"),
            block("{", collection.fields.iter().map(column), "}", 0),
            if is_composite {
                format!(", (table) => [pg.primaryKey({{ columns: [{}] }})]", key.join(", "))
            } else {
                String::new()
            },
        )
    }

    fn column(&self, field: &Field, is_sole_key: bool) -> String {
        let mut calls = vec![match &field.sql_type {
            SqlType::Enum { name, .. } => {
                format!("{}({})", self.enums[name].0, string(&field.column))
            }
            SqlType::Named(name) => builder(name, &field.column, field.filling == Filling::Serial),
        }];
        calls.extend(
            if is_sole_key {
                Some("primaryKey()")
            } else {
                field.is_not_null.then_some("notNull()")
            }
            .map(str::to_owned),
        );
        calls.extend((field.property.is_unique && !is_sole_key).then(|| "unique()".to_owned()));
        calls.extend(match &field.filling {
            Filling::Identity => Some("generatedByDefaultAsIdentity()".to_owned()),
            Filling::Expression(sql) => Some(format!("default(orm.sql.raw({}))", string(sql))),
            Filling::Undeclared => Some("default(orm.sql`default`)".to_owned()),
            Filling::Nothing | Filling::Serial => None,
        });
        if let Some((link, target)) = field
            .foreign_key
            .as_ref()
            .and_then(|link| Some((link, self.column_of(&link.table, &link.column)?)))
        {
            calls.push(format!(
                "references((): pg.AnyPgColumn => {target}, {{ onDelete: {:?}, onUpdate: {:?} }})",
                link.on_delete, link.on_update
            ));
        }
        calls.join(".")
    }

    /// Drizzle has no many-to-many, so such a relation leads to its junction's rows.
    fn links(&self, collection: &Collection) -> Vec<String> {
        let one = |name: &str, own: &str, table: &TableName, theirs: &str, pairing: String| {
            let (own, theirs) =
                (self.column_of(&collection.table, own)?, self.column_of(table, theirs)?);
            Some(format!(
                "{}: link.one({}, {{ fields: [{own}], references: [{theirs}], relationName: {} }}),",
                key(name),
                self.tables[table],
                string(&pairing)
            ))
        };
        let to_parent = |field: &Field| {
            let link = field.foreign_key.as_ref()?;
            let declared = collection
                .relations
                .iter()
                .find(|relation| relation.own_column() == Some(&field.column));
            let name = declared
                .map_or_else(|| format!("{}Row", field.name), |relation| relation.name.clone());
            one(
                &name,
                &field.column,
                &link.table,
                &link.column,
                format!("{}.{}", collection.table, field.column),
            )
        };
        let to_children = |relation: &Relation| {
            let (table, (own, theirs)) = (&relation.hops[0].table, relation.hops[0].columns());
            let is_paired = || {
                Some(
                    self.model.on_table(table)?.on_column(theirs)?.foreign_key.as_ref()?.table
                        == collection.table,
                )
            };
            match relation.kind {
                RelationKind::HasOne => one(
                    &relation.name,
                    own,
                    table,
                    theirs,
                    format!("{}.{}", collection.table, relation.name),
                ),
                RelationKind::HasMany | RelationKind::ManyToMany if is_paired()? => Some(format!(
                    "{}: link.many({}, {{ relationName: {} }}),",
                    key(&relation.name),
                    self.tables[table],
                    string(&format!("{table}.{theirs}"))
                )),
                _ => None,
            }
        };
        collection
            .fields
            .iter()
            .filter_map(to_parent)
            .chain(collection.relations.iter().filter_map(to_children))
            .collect()
    }

    fn column_of(&self, table: &TableName, column: &str) -> Option<String> {
        Some(member(self.tables.get(table)?, &self.model.on_table(table)?.on_column(column)?.name))
    }
}

fn builder(sql_type: &str, column: &str, is_serial: bool) -> String {
    if let Some(element) = sql_type.strip_suffix("[]") {
        return format!("{}.array()", builder(element, column, false));
    }
    let (family, sizes) =
        sql_type.strip_suffix(')').and_then(|name| name.split_once('(')).unwrap_or((sql_type, ""));
    let sizes: Vec<u32> = sizes.split(',').filter_map(|size| size.trim().parse().ok()).collect();
    let plain = |function: &str| (function.to_owned(), String::new());
    let with = |function: &str, options: &str| (function.to_owned(), format!(", {{ {options} }}"));
    let (function, options) = match (family, &sizes[..]) {
        ("smallint", _) if is_serial => plain("smallserial"),
        ("integer", _) if is_serial => plain("serial"),
        ("bigint", _) => with(if is_serial { "bigserial" } else { "bigint" }, "mode: \"bigint\""),
        (
            "text" | "uuid" | "boolean" | "smallint" | "integer" | "real" | "numeric" | "json"
            | "jsonb" | "date",
            [],
        ) => plain(family),
        ("double precision", _) => plain("doublePrecision"),
        ("time without time zone", _) => plain("time"),
        ("timestamp without time zone", _) => with("timestamp", "mode: \"string\""),
        ("timestamp with time zone", _) => {
            with("timestamp", "withTimezone: true, mode: \"string\"")
        }
        ("character varying", [length]) => with("varchar", &format!("length: {length}")),
        ("character", [length]) => with("char", &format!("length: {length}")),
        ("numeric", [precision, scale]) => {
            with("numeric", &format!("precision: {precision}, scale: {scale}"))
        }
        ("vector", [dimensions]) => with("vector", &format!("dimensions: {dimensions}")),
        _ => {
            let data = if family == "bytea" { "Uint8Array" } else { "string" };
            plain(&format!(
                "customType<{{ data: {data} }}>({{ dataType: () => {} }})",
                string(sql_type)
            ))
        }
    };
    format!("pg.{function}({}{options})", string(column))
}
