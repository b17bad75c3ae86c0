//! The column that a property becomes.

use std::sync::Arc;

use serde_json::Value;

use super::names::{cut, snake_case};
use super::node::{Node, Result};
use super::property::{Auto, Kind, Property};
use super::sql_text::{self, literal};
use super::{TableName, identifier};
use crate::value::{Scalar, ValueType};

#[derive(Debug)]
pub(crate) struct Field {
    /// The name that callers use.
    pub name: String,
    pub column: String,
    pub sql_type: SqlType,
    pub is_key: bool,
    pub is_not_null: bool,
    pub filling: Filling,
    pub foreign_key: Option<ForeignKey>,
    /// Whether it gets the index that goes with a foreign key or a vector.
    pub wants_index: bool,
    pub property: Arc<Property>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum SqlType {
    /// A built-in one is spelled as Postgres prints it.
    Named(String),
    /// One that exists for this column.
    Enum { name: TableName, labels: Vec<String> },
}

/// What the database puts in the column of a new row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Filling {
    Nothing,
    Expression(String),
    Identity,
    Serial,
    /// Something that the files do not spell out, and that is left as it is.
    Undeclared,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ForeignKey {
    pub table: TableName,
    pub column: String,
    pub on_delete: &'static str,
    pub on_update: &'static str,
}

impl Field {
    pub(super) fn read(
        key: &str,
        node: &Node<'_>,
        table: &TableName,
        is_only_key: bool,
    ) -> Result<Self> {
        let property = Property::read(node)?;
        let column = cut(&node
            .get("columnName")
            .optional_text()?
            .map_or_else(|| snake_case(key), str::to_owned));
        if column.is_empty() || key.contains('\0') {
            return Err(node.fault("gives no column name. Add `columnName`."));
        }
        let id = node.get("isId");
        let is_key = is_only_key || id.is_given() && id.value() != false;
        let (mut type_name, counter) = type_of(node, &property, is_key)?;
        let filling = match id.value().as_str() {
            Some("increment") if matches!(property.kind, Kind::Number) => {
                "integer".clone_into(&mut type_name);
                Some(Filling::Identity)
            }
            Some("uuid") if matches!(property.kind, Kind::String) => {
                "uuid".clone_into(&mut type_name);
                Some(Filling::Expression("gen_random_uuid()".to_owned()))
            }
            Some(word @ ("cuid" | "increment" | "uuid")) => {
                return Err(id.fault(format!("cannot be {word:?} here. Use \"uuid\" on a string, \"increment\" on a number, or an SQL default.")));
            }
            Some("manual") => counter,
            Some(sql) => {
                Some(Filling::Expression(sql_text::constant(sql).map_err(|fault| id.fault(fault))?))
            }
            None => id.optional_flag().map(|_| counter)?,
        };
        let sql_type = match (property.choices(), &property.kind) {
            (Some(labels), Kind::String) if !node.get("columnType").is_given() => {
                let labels: Vec<_> =
                    labels.iter().filter_map(Value::as_str).map(str::to_owned).collect();
                if labels.iter().any(|label| cut(label) != *label) {
                    return Err(node.get("enum").fault(
                        "has an id of more than 63 bytes. Shorten it, or add columnType: \"text\".",
                    ));
                }
                SqlType::Enum {
                    name: TableName::new(&table.schema, &table.derived(&column, "")),
                    labels,
                }
            }
            _ => SqlType::Named(type_name),
        };
        let filling = filling.map_or_else(|| filling_of(node, &property, &sql_type), Ok)?;
        Ok(Self {
            name: key.to_owned(),
            column,
            sql_type,
            is_key,
            is_not_null: is_key || property.is_required || filling == Filling::Serial,
            filling,
            foreign_key: None,
            wants_index: node.get("index").value() != false,
            property: Arc::new(property),
        })
    }

    /// One that no property declares.
    pub(super) fn implied(name: &str, column: &str, sql_type: SqlType, property: Property) -> Self {
        Self {
            name: name.to_owned(),
            column: column.to_owned(),
            sql_type,
            is_key: false,
            is_not_null: property.is_required,
            filling: Filling::Nothing,
            foreign_key: None,
            wants_index: true,
            property: Arc::new(property),
        }
    }

    /// Whether a new row must give it.
    pub fn must_be_given(&self) -> bool {
        self.is_not_null
            && self.filling == Filling::Nothing
            && self.property.default_value.is_none()
            && self.property.auto.is_none()
    }

    pub fn quoted_column(&self) -> String {
        identifier(&self.column)
    }
}

impl SqlType {
    pub fn named(name: &str) -> Self {
        Self::Named(name.to_owned())
    }

    pub fn sql(&self) -> String {
        match self {
            Self::Named(name) => name.clone(),
            Self::Enum { name, .. } => name.sql(),
        }
    }

    /// Its name with no size: `numeric` for `numeric(10,2)`. It is empty for an enum.
    pub fn family(&self) -> &str {
        match self {
            Self::Named(name) if name.ends_with("[]") => name,
            Self::Named(name) => name.split('(').next().unwrap_or(name),
            Self::Enum { .. } => "",
        }
    }

    /// For a cast, which would cut a value down to a size.
    pub fn unsized_sql(&self) -> String {
        match self {
            Self::Named(name) if name.ends_with("[]") => {
                format!("{}[]", Self::named(name.trim_end_matches("[]")).unsized_sql())
            }
            _ if self.is_text() => "text".to_owned(),
            Self::Named(name) if name.ends_with(')') => self.family().to_owned(),
            _ => self.sql(),
        }
    }

    pub fn is_text(&self) -> bool {
        ["text", "character varying", "character"].contains(&self.family())
    }

    pub fn is_json(&self) -> bool {
        ["jsonb", "json"].contains(&self.family())
    }
}

/// The column's type, and its counter if that is part of the type.
fn type_of(
    node: &Node<'_>,
    property: &Property,
    is_key: bool,
) -> Result<(String, Option<Filling>)> {
    let declared = node.get("columnType");
    let width = || Ok(node.get("validation").get("max").count()?.unwrap_or(255));
    let numeric = || {
        Ok(match (node.get("precision").count()?, node.get("scale").count()?) {
            (Some(precision), scale) => format!("numeric({precision},{})", scale.unwrap_or(0)),
            (None, _) => "numeric".to_owned(),
        })
    };
    let name = match (declared.optional_text()?, &property.kind) {
        (Some("smallserial"), _) => return Ok(("smallint".to_owned(), Some(Filling::Serial))),
        (Some("serial"), _) => return Ok(("integer".to_owned(), Some(Filling::Serial))),
        (Some("bigserial"), _) => return Ok(("bigint".to_owned(), Some(Filling::Serial))),
        (Some("varchar"), _) => format!("character varying({})", width()?),
        (Some("char"), _) => format!("character({})", width()?),
        (Some("numeric"), _) => numeric()?,
        (Some("time"), _) => "time without time zone".to_owned(),
        (Some("timestamp" | "timestamptz"), _) | (None, Kind::Date) => {
            "timestamp with time zone".to_owned()
        }
        (Some(other), _) => sql_text::constant(other).map_err(|fault| declared.fault(fault))?,
        (None, Kind::String | Kind::Link) => "text".to_owned(),
        (None, Kind::Number) if is_key || property.is_integer() => "integer".to_owned(),
        (None, Kind::Number) => numeric()?,
        (None, Kind::Boolean) => "boolean".to_owned(),
        (None, Kind::Binary) => "bytea".to_owned(),
        (None, Kind::Vector(dimensions)) => format!("vector({dimensions})"),
        (None, Kind::Array(Some(item))) => match item.kind {
            Kind::String => "text[]",
            Kind::Number if item.is_integer() => "integer[]",
            Kind::Number => "numeric[]",
            Kind::Boolean => "boolean[]",
            _ => "jsonb",
        }
        .to_owned(),
        (None, Kind::Array(None) | Kind::OneOf { .. } | Kind::Map(_) | Kind::Geopoint) => {
            "jsonb".to_owned()
        }
    };
    Ok((name, None))
}

fn filling_of(node: &Node<'_>, property: &Property, sql_type: &SqlType) -> Result<Filling> {
    let (declared, default) = (node.get("databaseDefault"), node.get("defaultValue"));
    if let Some(sql) = declared.value().as_str() {
        return sql_text::constant(sql)
            .map(Filling::Expression)
            .map_err(|fault| declared.fault(fault));
    }
    if declared.flag()? {
        return Ok(Filling::Undeclared);
    }
    if matches!(property.auto, Some(Auto::OnCreate | Auto::OnUpdate)) {
        return Ok(Filling::Expression("now()".to_owned()));
    }
    // A `Date` may be another on each load, so it is no column's default.
    let Some(value) = property.default_value.as_ref().filter(|value| *value == default.value())
    else {
        return Ok(Filling::Nothing);
    };
    if let Some(expected) = property.kind.misfit(value) {
        return Err(default.expected(&expected));
    }
    let scalar = match (&property.kind, sql_type) {
        (Kind::Vector(_), _) => Scalar::Json,
        (Kind::Binary, _) => Scalar::Bytes,
        (_, SqlType::Enum { labels, .. }) => Scalar::Enum(labels.as_slice().into()),
        _ if sql_type.is_json() => Scalar::Json,
        _ if sql_type.family() == "timestamp with time zone" => Scalar::TimestampTz,
        _ => Scalar::Text,
    };
    let value_type = ValueType { scalar, is_array: sql_type.sql().ends_with("[]") };
    let text = value_type.encode(value).map_err(|misfit| default.fault(misfit))?;
    Ok(Filling::Expression(literal(&text)))
}
