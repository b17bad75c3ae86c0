//! `orderBy`, in all its spellings.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::{Code, Error, Result, excerpt};
use crate::json::decode_stringified;
use crate::limits;

/// One key of an order. Cursors hold these, under short names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sort {
    /// A field, a JSON path, a relation, or an aggregate such as `min(orders.total)`.
    #[serde(rename = "s")]
    pub subject: String,
    #[serde(flatten)]
    pub ordering: Ordering,
    /// The text before `:desc` was cut from it, in case a field has all of it for a name.
    #[serde(skip)]
    pub spelled: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ordering {
    #[serde(rename = "d")]
    pub descending: bool,
    #[serde(rename = "n")]
    pub nulls_first: bool,
}

impl Ordering {
    pub const ASCENDING: Self = Self { descending: false, nulls_first: false };
    pub const DESCENDING: Self = Self { descending: true, nulls_first: true };

    fn parse(direction: &str, nulls: Option<&str>) -> Option<Self> {
        let second_of = |text: &str, words: [&str; 2]| {
            words.iter().position(|word| word.eq_ignore_ascii_case(text)).map(|index| index == 1)
        };
        let descending = second_of(direction, ["asc", "desc"])?;
        let nulls_first =
            nulls.map_or(Some(descending), |nulls| second_of(nulls, ["last", "first"]))?;
        Some(Self { descending, nulls_first })
    }
}

impl Sort {
    pub(super) fn parse_all(value: &Value) -> Result<Vec<Self>> {
        let decoded = decode_stringified(value)?;
        match decoded.as_ref().unwrap_or(value) {
            Value::String(text) if text.is_empty() => Ok(Vec::new()),
            Value::Array(items) if items.len() > limits::SORT_KEYS => Err(Code::InvalidOrderBy
                .because(format!("`orderBy` takes at most {} keys.", limits::SORT_KEYS))),
            Value::Array(items) => match Self::from_tuple(items) {
                Some(only) => Ok(vec![only]),
                None => items.iter().map(Self::parse).collect(),
            },
            only => Ok(vec![Self::parse(only)?]),
        }
    }

    fn parse(value: &Value) -> Result<Self> {
        match value {
            Value::String(text) => Some(Self::from_text(text)),
            Value::Array(items) => Self::from_tuple(items),
            Value::Object(object) => Self::from_object(object),
            _ => None,
        }
        .ok_or_else(|| invalid(value))
    }

    /// Reads from the right, since a field's name may hold colons too.
    fn from_text(text: &str) -> Self {
        let cut = text.rsplit_once(':').and_then(|(rest, last)| {
            Ordering::parse(last, None).map(|ordering| (rest, ordering)).or_else(|| {
                let (subject, direction) = rest.rsplit_once(':')?;
                Some((subject, Ordering::parse(direction, Some(last))?))
            })
        });
        let (subject, ordering) = cut.unwrap_or((text, Ordering::ASCENDING));
        Self { subject: subject.to_owned(), ordering, spelled: cut.map(|_| text.to_owned()) }
    }

    /// `[subject, direction, nulls?]`
    fn from_tuple(items: &[Value]) -> Option<Self> {
        let (subject, ordering) = match items {
            [subject, direction] => (subject, Ordering::parse(direction.as_str()?, None)?),
            [subject, direction, nulls] => {
                (subject, Ordering::parse(direction.as_str()?, Some(nulls.as_str()?))?)
            }
            _ => return None,
        };
        Some(Self { subject: subject_of(subject)?, ordering, spelled: None })
    }

    /// `{field, direction?, nulls?}`
    fn from_object(object: &Map<String, Value>) -> Option<Self> {
        let (mut subject, mut direction, mut nulls) = (None, "asc", None);
        for (key, value) in object {
            match key.as_str() {
                "field" => subject = subject_of(value),
                "direction" => direction = value.as_str()?,
                "nulls" => nulls = Some(value.as_str()?),
                _ => return None,
            }
        }
        Some(Self {
            subject: subject?,
            ordering: Ordering::parse(direction, nulls)?,
            spelled: None,
        })
    }
}

/// A name, or `{relation, field?, agg}`.
fn subject_of(value: &Value) -> Option<String> {
    if let Some(name) = value.as_str() {
        return Some(name.to_owned());
    }
    let (function, relation) = (value.get("agg")?.as_str()?, value.get("relation")?.as_str()?);
    Some(match value.get("field") {
        Some(field) => format!("{function}({relation}.{})", field.as_str()?),
        None => format!("{function}({relation})"),
    })
}

fn invalid(value: &Value) -> Error {
    Code::InvalidOrderBy.because(format!(
        "`orderBy` takes \"field\", \"field:desc\", \"field:desc:last\" or a list of those, not {}.",
        excerpt(value)
    ))
}
