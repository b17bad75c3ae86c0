//! The indexes that a collection declares, and those that its keys, search and vectors imply.

use serde_json::{Value, json};

use super::names::{digest, is_digest, start_of};
use super::node::{Node, Result};
use super::property::plain_value;
use super::sql_text::{self, literals};
use super::{Collection, Kind, TableName, identifier, identifiers};

/// pgvector indexes no more.
const INDEXED_DIMENSIONS: usize = 2000;

#[derive(Debug, Default)]
pub(crate) struct Index {
    /// It ends in a hash of the rest, so an index of this name needs no comparing.
    pub name: String,
    pub method: &'static str,
    pub is_unique: bool,
    pub keys: Vec<Key>,
    pub included: Vec<String>,
    pub predicate: Option<String>,
    /// Whether any index of this method that starts with its column would do.
    pub is_implied: bool,
    /// Whether it holds its keys in lower case.
    pub is_caseless: bool,
}

#[derive(Debug)]
pub(crate) struct Key {
    pub column: String,
    pub direction: &'static str,
    pub nulls: &'static str,
}

/// Whether we would have given an index this name, and so may drop it.
pub(crate) fn is_generated_index_name(name: &str) -> bool {
    name.rsplit_once('_').is_some_and(|(stem, hash)| {
        (stem.ends_with("_ix") || stem.ends_with("_ux")) && is_digest(hash, 7)
    })
}

pub(super) fn read(node: &Node<'_>, collection: &Collection) -> Result<Vec<Index>> {
    let mut indexes = node
        .items()?
        .iter()
        .map(|index| Index::read(index, collection))
        .collect::<Result<Vec<_>>>()?;
    indexes.sort_by(|a, b| a.name.cmp(&b.name));
    indexes.dedup_by(|a, b| a.name == b.name);
    Ok(indexes)
}

pub(super) fn add_implied(collection: &mut Collection) {
    let first_key = collection.key().next().map(|field| field.column.as_str());
    let mut wanted =
        Vec::from_iter(collection.search.as_ref().map(|search| ("gin", &search.column)));
    for field in collection.fields.iter().filter(|field| field.wants_index) {
        let is_tenant =
            collection.tenant.as_ref().is_some_and(|tenant| tenant.column == field.column);
        let is_covered = field.property.is_unique || first_key == Some(&field.column);
        if (field.foreign_key.is_some() || is_tenant) && !is_covered {
            wanted.push(("btree", &field.column));
        } else if matches!(field.property.kind, Kind::Vector(..=INDEXED_DIMENSIONS)) {
            wanted.push(("hnsw", &field.column));
        }
    }
    for (method, column) in wanted {
        imply(&mut collection.indexes, &collection.table, method, column);
    }
}

/// Adds an index on one column, unless one of them starts with it already.
pub(super) fn imply(
    indexes: &mut Vec<Index>,
    table: &TableName,
    method: &'static str,
    column: &str,
) {
    if !indexes.iter().any(|index| {
        index.method == method && index.predicate.is_none() && index.keys[0].column == column
    }) {
        let keys = vec![Key { column: column.to_owned(), direction: "asc", nulls: "last" }];
        indexes.push(
            Index { method, keys, is_implied: true, ..Index::default() }.named(table, &Value::Null),
        );
    }
}

impl Index {
    /// Keeps a column's values apart, whatever their case.
    pub fn caseless(table: &TableName, column: &str) -> Self {
        let keys = vec![Key { column: column.to_owned(), direction: "asc", nulls: "last" }];
        Self { method: "btree", keys, is_unique: true, is_caseless: true, ..Self::default() }
            .named(table, &"lower".into())
    }

    fn read(node: &Node<'_>, collection: &Collection) -> Result<Self> {
        node.allow_only(&["on", "reason", "using", "unique", "include", "where"])?;
        node.get("reason").text()?;
        let key = |key: &Node<'_>| {
            let direction = key.get("direction").choice(&["asc", "desc"])?.unwrap_or("asc");
            let nulls =
                key.get("nulls").choice(&["first", "last"])?.unwrap_or(default_nulls(direction));
            let column = collection
                .named_by(&key.get("prop").given().unwrap_or_else(|| key.clone()))?
                .column
                .clone();
            Ok(Key { column, direction, nulls })
        };
        let column = |name: &Node<'_>| Ok(collection.named_by(name)?.column.clone());
        let (predicate, hashed) =
            node.get("where").given().map(|node| predicate(&node, collection)).transpose()?.unzip();
        let index = Self {
            method: node.get("using").choice(&["btree", "gin", "brin"])?.unwrap_or("btree"),
            is_unique: node.get("unique").flag()?,
            keys: node.get("on").items()?.iter().map(key).collect::<Result<_>>()?,
            included: node.get("include").items()?.iter().map(column).collect::<Result<_>>()?,
            predicate,
            ..Self::default()
        };
        if !(1..=5).contains(&index.keys.len()) {
            return Err(node.get("on").expected("a list of 1 to 5 properties"));
        }
        let is_ordered = index.keys.iter().any(|key| (key.direction, key.nulls) != ("asc", "last"));
        if index.method != "btree" && (index.is_unique || is_ordered || !index.included.is_empty())
        {
            return Err(node.fault("can have `unique`, `include` or an order only as a btree."));
        }
        Ok(index.named(&collection.table, &hashed.unwrap_or_default()))
    }

    fn named(self, table: &TableName, predicate: &Value) -> Self {
        let keys: Vec<_> =
            self.keys.iter().map(|key| [&key.column, key.direction, key.nulls]).collect();
        let identity = json!({
            "v": 1, "s": table.schema, "t": table.name, "m": self.method, "u": self.is_unique,
            "k": keys, "i": self.included, "w": predicate,
        });
        let stem =
            keys.iter().fold(table.name.clone(), |stem, [column, ..]| format!("{stem}_{column}"));
        let mark = if self.is_unique { "ux" } else { "ix" };
        Self {
            name: format!("{}_{mark}_{}", start_of(&stem, 52), digest(&identity.to_string(), 7)),
            ..self
        }
    }

    pub fn create(&self, table: &TableName) -> String {
        let key = |Key { column, direction, nulls }: &Key| {
            let mut sql = if self.is_caseless {
                format!("lower({})", identifier(column))
            } else {
                identifier(column)
            };
            sql += if self.method == "hnsw" { " vector_cosine_ops" } else { "" };
            sql += if *direction == "desc" { " DESC" } else { "" };
            if *nulls == default_nulls(direction) {
                sql
            } else {
                format!("{sql} NULLS {}", nulls.to_uppercase())
            }
        };
        let mut parts = vec![format!(
            "CREATE {}INDEX {} ON {} USING {} ({})",
            if self.is_unique { "UNIQUE " } else { "" },
            identifier(&self.name),
            table.sql(),
            self.method,
            self.keys.iter().map(key).collect::<Vec<_>>().join(", "),
        )];
        parts.extend(
            (!self.included.is_empty())
                .then(|| format!("INCLUDE ({})", identifiers(&self.included))),
        );
        parts.extend(self.predicate.as_ref().map(|predicate| format!("WHERE {predicate}")));
        parts.join(" ")
    }
}

fn default_nulls(direction: &str) -> &'static str {
    if direction == "desc" { "first" } else { "last" }
}

/// As SQL, and as it goes into the name's hash.
fn predicate(node: &Node<'_>, collection: &Collection) -> Result<(String, Value)> {
    if let Some(text) = node.value().as_str() {
        let sql = sql_text::constant(text).map_err(|fault| node.fault(fault))?;
        return Ok((format!("({sql})"), sql.into()));
    }
    if let Some(all) = node.get("and").given() {
        let parts = all
            .items()?
            .iter()
            .map(|part| predicate(part, collection))
            .collect::<Result<Vec<_>>>()?;
        let (sql, hashed): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        return if sql.is_empty() {
            Err(all.expected("a list of conditions"))
        } else {
            Ok((sql.join(" AND "), json!({ "and": hashed })))
        };
    }
    node.allow_only(&["prop", "op", "value"])?;
    let field = collection.named_by(&node.get("prop"))?;
    let operator = node.get("op").required_choice(&[
        "=",
        "!=",
        "<",
        "<=",
        ">",
        ">=",
        "in",
        "is null",
        "is not null",
    ])?;
    let mut hashed = json!({ "column": field.column, "op": operator });
    let mut sql = format!("{} {}", field.quoted_column(), operator.to_uppercase());
    if !operator.starts_with("is") {
        let text = |item: &Node<'_>| match plain_value(item)? {
            Value::String(text) if !text.contains('\0') => Ok(text),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Ok(scalar.to_string()),
            _ => Err(item.expected("text, a number or a boolean")),
        };
        let value = node.get("value");
        let items = if operator == "in" { value.items()? } else { vec![value.clone()] };
        sql = format!("{sql} ({})", literals(items.iter().map(text).collect::<Result<Vec<_>>>()?));
        hashed["value"] = plain_value(&value)?;
    }
    Ok((sql, hashed))
}
