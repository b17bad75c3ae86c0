//! One property as it is declared: its type, its rules, and who may read and write it.

use serde_json::Value;

use super::check::{self, Check};
use super::node::{Node, Result};

const TYPES: [&str; 11] = [
    "string",
    "number",
    "boolean",
    "date",
    "array",
    "map",
    "geopoint",
    "binary",
    "vector",
    "relation",
    "reference",
];

const KEYS: [&str; 43] = [
    "type",
    "name",
    "description",
    "columnName",
    "columnType",
    "isId",
    "validation",
    "defaultValue",
    "databaseDefault",
    "autoValue",
    "access",
    "excludeFromApi",
    "exposeToAgents",
    "callbacks",
    "enum",
    "email",
    "url",
    "precision",
    "scale",
    "of",
    "oneOf",
    "properties",
    "keyValue",
    "dimensions",
    "index",
    "relation",
    "path",
    "storage",
    "mode",
    "admin",
    "conditions",
    "dynamicProps",
    "propertyConfig",
    "userSelect",
    "timezone",
    "metadata",
    "propertiesOrder",
    "previewProperties",
    "reference",
    "includeId",
    "includeEntityLink",
    "widget",
    "sortable",
];

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent options")]
pub(crate) struct Property {
    pub kind: Kind,
    pub description: Option<String>,
    pub is_required: bool,
    pub required_message: Option<String>,
    pub is_unique: bool,
    pub checks: Vec<Check>,
    /// The decimals that a number is rounded to.
    pub scale: Option<u16>,
    /// Fills an absent key of a new row.
    pub default_value: Option<Value>,
    pub auto: Option<Auto>,
    pub access: Access,
    /// Whether callers are not even told of it.
    pub is_excluded: bool,
    /// Whether that goes for agents only.
    pub is_kept_from_agents: bool,
    /// Its own, and its parts'.
    pub hooks: super::Hooks,
}

#[derive(Debug, Default)]
pub(crate) enum Kind {
    String,
    Number,
    Boolean,
    Date,
    /// With what its items are, if that is declared.
    Array(Option<Box<Property>>),
    /// An array of `{type, value}`, under these two keys.
    OneOf {
        type_field: String,
        value_field: String,
        variants: Vec<(String, Property)>,
    },
    Map(Vec<(String, Property)>),
    Geopoint,
    Binary,
    Vector(usize),
    /// A foreign key, whose type is its target's.
    #[default]
    Link,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Auto {
    OnCreate,
    OnUpdate,
    UserOnCreate,
    UserOnUpdate,
}

/// The roles that may read and write. `None` is everybody, and no roles is nobody.
#[derive(Debug, Clone, Default)]
pub(crate) struct Access {
    pub read: Option<Vec<String>>,
    pub write: Option<Vec<String>>,
}

impl Property {
    pub(super) fn read(node: &Node<'_>) -> Result<Self> {
        node.object()?;
        let moved = [
            ("ui", "admin"),
            ("target", "relation"),
            ("cardinality", "relation"),
            ("direction", "relation"),
        ];
        if let Some((old, new)) = moved.into_iter().find(|(old, _)| node.get(old).is_given()) {
            return Err(node
                .get(old)
                .fault(format!("is the shape from before Rebase 0.11. Move it under `{new}`.")));
        }
        node.expect_keys(&KEYS)?;
        let (kind, validation) = (Kind::read(node)?, node.get("validation"));
        let is_excluded = node.get("excludeFromApi").flag()?;
        let hooks = kind
            .parts()
            .fold(super::Hooks::of_property(node)?, |hooks, part| hooks.with(part.hooks));
        Ok(Self {
            description: node.get("description").optional_text()?.map(str::to_owned),
            checks: check::read(node, &kind)?,
            scale: node
                .get("precision")
                .count()?
                .and(node.get("scale").count()?.unwrap_or(0).try_into().ok()),
            is_required: validation.get("required").flag()?,
            required_message: validation.get("requiredMessage").optional_text()?.map(str::to_owned),
            is_unique: validation.get("unique").flag()?,
            default_value: node
                .get("defaultValue")
                .given()
                .as_ref()
                .map(plain_value)
                .transpose()?,
            auto: Auto::read(&node.get("autoValue"), &kind)?,
            access: Access::read(&node.get("access"), is_excluded)?,
            is_excluded,
            is_kept_from_agents: node.get("exposeToAgents").optional_flag()? == Some(false),
            hooks,
            kind,
        })
    }

    /// One inside a map or an array, which shares its parent's column.
    fn read_part(node: &Node<'_>) -> Result<Self> {
        let part = Self::read(node)?;
        if part.is_read_restricted() || part.access.write.is_some() {
            return Err(node.fault("cannot be hidden or closed by itself, as it has no column. Restrict its parent, or make it a property of the collection."));
        }
        Ok(part)
    }

    pub fn is_read_restricted(&self) -> bool {
        self.access.read.is_some() || self.is_kept_from_agents
    }

    pub fn is_integer(&self) -> bool {
        self.checks.iter().any(|check| matches!(check, Check::Integer))
    }

    /// The values that its `enum` allows.
    pub fn choices(&self) -> Option<&[Value]> {
        self.checks.iter().find_map(|check| match check {
            Check::OneOf(values) => Some(values.as_slice()),
            _ => None,
        })
    }
}

impl Kind {
    fn read(node: &Node<'_>) -> Result<Self> {
        let parts = |holder: &Node<'_>| {
            let members = holder.get("properties").members()?.into_iter();
            members
                .map(|(key, part)| Ok((key.to_owned(), Property::read_part(&part)?)))
                .collect::<Result<_>>()
        };
        let (of, one_of) = (node.get("of"), node.get("oneOf"));
        Ok(match node.get("type").required_choice(&TYPES)? {
            "string" => Self::String,
            "number" => Self::Number,
            "boolean" => Self::Boolean,
            "date" => Self::Date,
            "array" if one_of.is_given() => Self::OneOf {
                type_field: one_of.get("typeField").optional_text()?.unwrap_or("type").to_owned(),
                value_field: one_of
                    .get("valueField")
                    .optional_text()?
                    .unwrap_or("value")
                    .to_owned(),
                variants: parts(&one_of)?,
            },
            "array" if of.is_given() && !of.value().is_array() => {
                Self::Array(Some(Box::new(Property::read_part(&of)?)))
            }
            "array" => Self::Array(None),
            "map" => Self::Map(parts(node)?),
            "geopoint" => Self::Geopoint,
            "binary" => Self::Binary,
            "vector" => {
                let dimensions = node.get("dimensions");
                let count = dimensions.count()?.filter(|count| (1..=16_000).contains(count));
                Self::Vector(
                    count.ok_or_else(|| dimensions.expected("a whole number from 1 to 16000"))?,
                )
            }
            _ => Self::Link,
        })
    }

    fn parts(&self) -> impl Iterator<Item = &Property> {
        let (items, members) = match self {
            Self::Array(items) => (items.as_deref(), &[][..]),
            Self::Map(members) | Self::OneOf { variants: members, .. } => (None, &members[..]),
            _ => (None, &[][..]),
        };
        items.into_iter().chain(members.iter().map(|(_, part)| part))
    }
}

impl Auto {
    fn read(node: &Node<'_>, kind: &Kind) -> Result<Option<Self>> {
        let words: &[_] = match kind {
            Kind::Date => &["on_create", "on_update"],
            Kind::String => &["user_on_create", "user_on_update"],
            _ => &[],
        };
        Ok(node.choice(words)?.map(|word| match word {
            "on_create" => Self::OnCreate,
            "on_update" => Self::OnUpdate,
            "user_on_create" => Self::UserOnCreate,
            _ => Self::UserOnUpdate,
        }))
    }
}

impl Access {
    pub const NOBODY: Self = Self { read: Some(Vec::new()), write: Some(Vec::new()) };

    /// Whether somebody is among the roles that may read, or those that may write.
    pub fn admits(
        roles: Option<&[String]>,
        is_admin: bool,
        holds_any: impl Fn(&[String]) -> bool,
    ) -> bool {
        roles.is_none_or(|roles| is_admin && !roles.is_empty() || holds_any(roles))
    }

    fn read(node: &Node<'_>, is_excluded: bool) -> Result<Self> {
        node.allow_only(&["read", "write"])?;
        let roles = |key| node.get(key).given().map(|roles| roles.texts()).transpose();
        match (is_excluded, node.is_given()) {
            (true, true) => {
                Err(node.fault("cannot stand beside excludeFromApi. Keep one of them."))
            }
            (true, false) => Ok(Self::NOBODY),
            (false, _) => Ok(Self { read: roles("read")?, write: roles("write")? }),
        }
    }
}

/// A value as a caller would send it.
pub(super) fn plain_value(node: &Node<'_>) -> Result<Value> {
    Ok(match node.value() {
        Value::Array(_) => {
            Value::Array(node.items()?.iter().map(plain_value).collect::<Result<_>>()?)
        }
        Value::Object(marker) if marker.contains_key("$date") => node.get("$date").text()?.into(),
        Value::Object(_) => {
            let members = node
                .members()?
                .into_iter()
                .map(|(key, member)| Ok((key.to_owned(), plain_value(&member)?)));
            Value::Object(members.collect::<Result<_>>()?)
        }
        scalar => scalar.clone(),
    })
}
