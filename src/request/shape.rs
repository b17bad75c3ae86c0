//! The shape of a call's arguments: what was asked about, with none of the values.

use serde::Serialize;
use serde::ser::Serializer;
use serde_json::{Map, Value};

use super::Operator;

const MEMBERS: usize = 100;
const NAME_BYTES: usize = 128;

/// As JSON.
pub(crate) fn shape_of(arguments: &Map<String, Value>) -> String {
    serde_json::to_string(&Members(arguments, Argument::of)).unwrap_or_default()
}

struct Members<'a>(&'a Map<String, Value>, fn(&str, &'a Value) -> Argument<'a>);

#[derive(Serialize)]
#[serde(untagged)]
enum Argument<'a> {
    Name(&'a str),
    Count(u64),
    Names(Vec<&'a str>),
    Conditions(Members<'a>),
    Given(bool),
}

impl<'a> Argument<'a> {
    fn of(name: &str, value: &'a Value) -> Self {
        match (name, value) {
            ("collection" | "base" | "table" | "environment", Value::String(name))
                if is_name(name) =>
            {
                Self::Name(name)
            }
            ("limit", _) => value.as_u64().map_or(Self::Given(true), Self::Count),
            ("data" | "values", Value::Object(data)) => {
                Self::Names(members(data).map(|(name, _)| name).collect())
            }
            ("where" | "filter", Value::Object(filter)) => {
                Self::Conditions(Members(filter, Self::of_condition))
            }
            _ => Self::Given(true),
        }
    }

    /// Only a word that is an operator is kept, as any other may be a value.
    fn of_condition(_: &str, condition: &'a Value) -> Self {
        let of_pair = condition[0].as_str().filter(|word| Operator::from_name(word).is_some());
        let of_basedb = condition["op"]
            .as_str()
            .filter(|word| word.len() <= "starts_with".len() && is_name(word));
        of_pair.or(of_basedb).map_or(Self::Given(true), Self::Name)
    }
}

impl Serialize for Members<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(members(self.0).map(|(name, value)| (name, self.1(name, value))))
    }
}

fn members(object: &Map<String, Value>) -> impl Iterator<Item = (&str, &Value)> {
    object
        .iter()
        .map(|(name, value)| (name.as_str(), value))
        .filter(|(name, _)| is_name(name))
        .take(MEMBERS)
}

fn is_name(text: &str) -> bool {
    text.len() <= NAME_BYTES && !text.contains(char::is_control)
}
