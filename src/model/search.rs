//! The search block: which text is searched, and the stored `tsvector` that holds it.

use super::names::cut;
use super::node::{Node, Result};
use super::sql_text::literal;
use super::{Collection, Kind, identifier};
use crate::value::array_literal;

#[derive(Debug, Clone)]
pub(crate) struct Search {
    pub column: String,
    /// The text search configuration, as SQL.
    pub language: String,
    pub sources: Vec<Source>,
    pub drops_accents: bool,
    /// Whether a substring matches too.
    pub is_hybrid: bool,
    /// The similarity from which a misspelt word matches.
    pub fuzziness: Option<f64>,
}

#[derive(Debug, Clone)]
pub(crate) struct Source {
    /// As it was declared.
    pub path: String,
    pub column: String,
    weight: &'static str,
    form: Form,
}

#[derive(Debug, Clone)]
enum Form {
    Text,
    TextArray,
    /// The strings at and below these keys.
    Json(Vec<String>),
}

impl Search {
    pub(super) fn read(node: &Node<'_>, collection: &Collection) -> Result<Option<Self>> {
        if !node.is_given() {
            return Ok(None);
        }
        node.expect_keys(&[
            "fields",
            "language",
            "mode",
            "unaccent",
            "fuzzy",
            "fuzzyThreshold",
            "column",
        ])?;
        let threshold = node.get("fuzzyThreshold").number()?.unwrap_or(0.3);
        let search = Self {
            column: cut(node.get("column").optional_text()?.unwrap_or("search_vector")),
            language: format!(
                "{}::regconfig",
                literal(node.get("language").optional_text()?.unwrap_or("simple"))
            ),
            sources: node
                .get("fields")
                .items()?
                .iter()
                .map(|field| Source::read(field, collection))
                .collect::<Result<_>>()?,
            drops_accents: node.get("unaccent").flag()?,
            is_hybrid: node.get("mode").choice(&["fts", "hybrid"])? == Some("hybrid"),
            fuzziness: node.get("fuzzy").flag()?.then_some(threshold),
        };
        if search.sources.is_empty() {
            return Err(node.get("fields").expected("a list of the properties to search"));
        }
        if collection.on_column(&search.column).is_some() {
            return Err(node.fault(format!(
                "needs the column {:?}, which a property has. Set `column`.",
                search.column
            )));
        }
        Ok(Some(search))
    }

    pub fn needs_unaccent(&self) -> bool {
        self.drops_accents || self.is_hybrid
    }

    /// What the column is generated as.
    pub fn vector(&self) -> String {
        let weighted = |source: &Source| {
            let text = source.text("");
            let text =
                if self.drops_accents { format!("rebase.search_unaccent({text})") } else { text };
            format!("setweight(to_tsvector({}, {text}), '{}')", self.language, source.weight)
        };
        self.sources.iter().map(weighted).collect::<Vec<_>>().join(" || ")
    }
}

impl Source {
    fn read(node: &Node<'_>, collection: &Collection) -> Result<Self> {
        let named = node.get("path").given().unwrap_or_else(|| node.clone());
        let path = named.text()?;
        let mut keys = path.split('.').map(str::to_owned);
        let field = keys
            .next()
            .and_then(|head| collection.field(&head))
            .map_or_else(|| collection.named_by(&named), Ok)?;
        let keys: Vec<_> = keys.collect();
        let form = match field.property.kind {
            _ if field.property.is_read_restricted() => {
                return Err(named.fault("is restricted, and a search would give its words away. Remove it here."));
            }
            _ if field.sql_type.is_json() => Form::Json(keys),
            Kind::String if field.sql_type.is_text() && keys.is_empty() => Form::Text,
            Kind::Array(_) if field.sql_type.sql() == "text[]" && keys.is_empty() => Form::TextArray,
            _ => return Err(named.fault("cannot be searched. Name a string that is no enum or uuid, an array of strings, or a map or a path in one.")),
        };
        let weight = node.get("weight").choice(&["A", "B", "C", "D"])?.unwrap_or("B");
        Ok(Self { path: path.to_owned(), column: field.column.clone(), weight, form })
    }

    /// Its text as SQL, which is never NULL. `prefix` goes before its column's name.
    pub fn text(&self, prefix: &str) -> String {
        let column = format!("{prefix}{}", identifier(&self.column));
        let text = match &self.form {
            Form::Text => column,
            Form::TextArray => format!("rebase.search_words({column})"),
            Form::Json(keys) => format!(
                "rebase.search_strings({column}::jsonb #> {})",
                literal(&array_literal(keys))
            ),
        };
        format!("coalesce({text}, '')")
    }
}
