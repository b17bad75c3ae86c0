//! Tools' arguments. The schema advertises one narrow form of each, for strict clients, and the
//! wider forms that models send are accepted too.

use serde_json::{Map, Value, json};

use super::Tool;
use crate::error::{Code, Error, Result, excerpt, quoted, suggest};
use crate::json::decode_stringified;
use crate::request::Query;

pub(super) struct Argument {
    pub name: &'static str,
    pub kind: Kind,
    pub is_required: bool,
    pub description: &'static str,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    Integer,
    Boolean,
    Object,
    OneOf(&'static [&'static str]),
    ListOf(&'static str),
    /// Accepted for compatibility, and left out of the schema to keep it short.
    Unlisted,
}

pub(super) const fn required(
    name: &'static str,
    kind: Kind,
    description: &'static str,
) -> Argument {
    Argument { name, kind, is_required: true, description }
}

pub(super) const fn optional(
    name: &'static str,
    kind: Kind,
    description: &'static str,
) -> Argument {
    Argument { name, kind, is_required: false, description }
}

impl Tool {
    pub(crate) fn input_schema(&self) -> Map<String, Value> {
        let property = |argument: &Argument| {
            let mut schema = match argument.kind {
                Kind::Text => json!({ "type": "string" }),
                Kind::Integer => json!({ "type": "integer" }),
                Kind::Boolean => json!({ "type": "boolean" }),
                Kind::Object => json!({ "type": "object" }),
                Kind::OneOf(words) => json!({ "type": "string", "enum": words }),
                Kind::ListOf(item) => json!({ "type": "array", "items": { "type": item } }),
                Kind::Unlisted => return None,
            };
            schema["description"] = argument.description.into();
            Some((argument.name.to_owned(), schema))
        };
        let required = self.arguments.iter().filter(|argument| argument.is_required);
        Map::from_iter([
            ("type".to_owned(), "object".into()),
            (
                "properties".to_owned(),
                Value::Object(self.arguments.iter().filter_map(property).collect()),
            ),
            ("required".to_owned(), required.map(|argument| argument.name).collect()),
            ("additionalProperties".to_owned(), false.into()),
        ])
    }
}

/// Arguments whose names are right. A handler takes out its own, and the rest are the query.
#[derive(Clone)]
pub(super) struct Arguments(Map<String, Value>);

impl Arguments {
    pub fn check(tool: &Tool, given: Map<String, Value>) -> Result<Self> {
        let declared = tool.arguments.iter();
        if let Some(stray) =
            given.keys().find(|name| declared.clone().all(|argument| argument.name != *name))
        {
            let listed = declared.filter(|argument| !matches!(argument.kind, Kind::Unlisted));
            // The commonest wrong guesses are nothing like the right names.
            let meant = match stray.as_str() {
                "filter" | "filters" => "where",
                "sort" | "order" => "orderBy",
                "table" => "collection",
                "select" | "columns" => "fields",
                "cursor" => "after",
                "values" => "data",
                other => other,
            };
            let advice = suggest(meant, listed.map(|argument| argument.name));
            return Err(Code::BadRequest.because(format!(
                "{} has no argument {}. {advice}",
                tool.name,
                quoted(stray)
            )));
        }
        let is_missing = |argument: &&Argument| {
            argument.is_required && given.get(argument.name).is_none_or(Value::is_null)
        };
        match declared.clone().find(is_missing) {
            Some(Argument { name, description, .. }) => {
                Err(Code::BadRequest
                    .because(format!("{} needs `{name}`. {description}", tool.name)))
            }
            None => Ok(Self(given)),
        }
    }

    pub fn as_map(&self) -> &Map<String, Value> {
        &self.0
    }

    pub fn value(&mut self, name: &str) -> Value {
        self.0.swap_remove(name).unwrap_or_default()
    }

    pub fn text(&mut self, name: &str) -> Result<String> {
        match self.value(name) {
            Value::String(text) => Ok(text),
            other => Err(wrong_type(name, "a string", &other)),
        }
    }

    pub fn optional_text(&mut self, name: &str) -> Result<Option<String>> {
        let is_given = self.0.get(name).is_some_and(|value| !value.is_null() && value != "");
        is_given.then(|| self.text(name)).transpose()
    }

    pub fn flag(&mut self, name: &str) -> Result<bool> {
        match self.value(name) {
            Value::Null => Ok(false),
            Value::Bool(flag) => Ok(flag),
            other => other
                .as_str()
                .and_then(|text| text.parse().ok())
                .ok_or_else(|| wrong_type(name, "true or false", &other)),
        }
    }

    /// A string is decoded once. The strings inside it stay as they are.
    pub fn object(&mut self, name: &str) -> Result<Map<String, Value>> {
        let value = self.value(name);
        match decode_stringified(&value)?.unwrap_or(value) {
            Value::Object(object) => Ok(object),
            other => Err(wrong_type(name, "a JSON object", &other)),
        }
    }

    pub fn optional_object(&mut self, name: &str) -> Result<Map<String, Value>> {
        if self.0.get(name).is_none_or(Value::is_null) { Ok(Map::new()) } else { self.object(name) }
    }

    /// A list, which may be absent, or one string with commas in it.
    pub fn texts(&mut self, name: &str) -> Result<Vec<String>> {
        let value = self.value(name);
        match decode_stringified(&value)?.unwrap_or(value) {
            Value::Null => Ok(Vec::new()),
            Value::String(text) => Ok(text
                .split(',')
                .map(str::trim)
                .filter(|item| !item.is_empty())
                .map(str::to_owned)
                .collect()),
            other => serde_json::from_value(other.clone())
                .map_err(|_| wrong_type(name, "a list of strings", &other)),
        }
    }

    /// The rest, as the body that the same call has over REST.
    pub fn into_body<T: serde::de::DeserializeOwned>(mut self) -> Result<T> {
        if self.0.get("roles").is_some_and(|roles| !roles.is_null()) {
            let roles = self.texts("roles")?;
            self.0.insert("roles".to_owned(), roles.into());
        }
        for name in ["limit", "offset", "maxResults"] {
            if let Some(number) =
                self.0.get(name).and_then(|value| value.as_str()?.parse::<u64>().ok())
            {
                self.0[name] = number.into();
            }
        }
        self.0.retain(|_, value| !value.is_null());
        serde_json::from_value(self.0.into()).map_err(|cause| {
            Code::BadRequest.because(format!("An argument does not fit: {cause}."))
        })
    }

    /// The rest, for a server that will judge them.
    pub fn into_rest(mut self) -> Value {
        self.0.retain(|_, value| !value.is_null());
        self.0.into()
    }

    pub fn optional_count(&mut self, name: &str) -> Result<Option<u64>> {
        let value = self.value(name);
        let count = || {
            value
                .as_u64()
                .or_else(|| value.as_str()?.parse().ok())
                .ok_or_else(|| wrong_type(name, "a whole number", &value))
        };
        (!value.is_null()).then(count).transpose()
    }

    pub fn into_query(self) -> Result<Query> {
        Query::parse(&self.0)
    }
}

fn wrong_type(name: &str, expected: &str, given: &Value) -> Error {
    Code::BadRequest.because(format!("`{name}` takes {expected}, not {}.", excerpt(given)))
}
