//! From a caller's JSON to the text of a parameter.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

use super::number::Decimal;
use super::{Scalar, ValueType, time};
use crate::error::{excerpt, suggest};

/// Why a value does not fit a type, worded to follow the field's name.
pub(crate) type Misfit = String;

impl ValueType {
    /// The text that Postgres reads as this value. SQL's NULL is the caller's to handle.
    pub fn encode(&self, value: &Value) -> Result<String, Misfit> {
        match value {
            _ if !self.is_array => self.scalar.encode(value),
            Value::Array(items) => {
                let mut literal = String::new();
                self.push_array(&mut literal, items)?;
                Ok(literal)
            }
            // How an array is read when JSON cannot express it.
            Value::String(text) if text.starts_with('[') && text.contains("]={") => {
                Scalar::Other.encode(value)
            }
            _ => Err(expected("an array", value)),
        }
    }

    fn push_array(&self, literal: &mut String, items: &[Value]) -> Result<(), Misfit> {
        literal.push('{');
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                literal.push(',');
            }
            match item {
                Value::Null => push_element(literal, None),
                Value::Array(inner) if !self.scalar.is_json() => self.push_array(literal, inner)?,
                _ => push_element(literal, Some(&self.scalar.encode(item)?)),
            }
        }
        literal.push('}');
        Ok(())
    }
}

impl Scalar {
    pub fn encode(&self, value: &Value) -> Result<String, Misfit> {
        let text = match value {
            _ if self.is_json() => return Ok(value.to_string()),
            Value::Array(items) if *self == Self::Vector => {
                let numbers = items.iter().map(|item| Self::Float.encode(item));
                return Ok(format!("[{}]", numbers.collect::<Result<Vec<_>, _>>()?.join(",")));
            }
            Value::String(text) if text.contains('\0') => {
                return Err("cannot hold a NUL character.".to_owned());
            }
            Value::String(text) => text.as_str(),
            Value::Number(number) => number.as_str(),
            Value::Bool(true) => "true",
            Value::Bool(false) => "false",
            Value::Null | Value::Array(_) | Value::Object(_) => {
                return Err(expected("a single value", value));
            }
        };
        let unless = |fits: bool, what: &str| {
            if fits { Ok(text.to_owned()) } else { Err(expected(what, value)) }
        };
        match self {
            Self::Bool => unless(is_one_of(text, &["true", "false", "1", "0"]), "true or false"),
            Self::Integer { bits } => {
                let (min, max) = (i64::MIN >> (64 - bits), i64::MAX >> (64 - bits));
                let integer = text.parse().ok().or_else(|| Decimal::parse(text)?.to_i64());
                match integer.filter(|integer| (min..=max).contains(integer)) {
                    Some(integer) => Ok(integer.to_string()),
                    None => Err(expected(&format!("a whole number from {min} to {max}"), value)),
                }
            }
            Self::Float | Self::Decimal => unless(
                value.is_number()
                    || Decimal::parse(text).is_some()
                    || is_one_of(text, &["NaN", "Infinity", "-Infinity"]),
                "a number",
            ),
            Self::Uuid => match uuid::Uuid::try_parse(text) {
                Ok(uuid) => Ok(uuid.to_string()),
                Err(_) => Err(expected("a UUID", value)),
            },
            Self::Date | Self::Timestamp | Self::TimestampTz => {
                time::normalise(text, self).map_err(|what| expected(what, value))
            }
            Self::TimeOfDay => {
                time::of_day(text).ok_or_else(|| expected("a time, such as 09:30:00", value))
            }
            Self::Vector => Err(expected("an array of numbers", value)),
            Self::Bytes => match BASE64_STANDARD.decode(text) {
                Ok(bytes) if value.is_string() => Ok(format!("\\x{}", hex::encode(bytes))),
                _ => Err(expected("base64 text", value)),
            },
            Self::Enum(labels) if !labels.iter().any(|label| label == text) => Err(format!(
                "has no value {}. {}",
                excerpt(value),
                suggest(text, labels.iter().map(String::as_str))
            )),
            Self::Text | Self::Enum(_) | Self::Other | Self::Json | Self::JsonText => {
                Ok(text.to_owned())
            }
        }
    }
}

/// A one-dimensional array of values that are already in text form.
pub(crate) fn array_literal(elements: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut literal = String::from("{");
    for element in elements {
        if literal.len() > 1 {
            literal.push(',');
        }
        push_element(&mut literal, Some(element.as_ref()));
    }
    literal + "}"
}

pub(super) fn push_element(literal: &mut String, element: Option<&str>) {
    let Some(element) = element else {
        return literal.push_str("NULL");
    };
    literal.push('"');
    for character in element.chars() {
        if matches!(character, '"' | '\\') {
            literal.push('\\');
        }
        literal.push(character);
    }
    literal.push('"');
}

fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn expected(what: &str, value: &Value) -> Misfit {
    format!("takes {what}, not {}.", excerpt(value))
}
