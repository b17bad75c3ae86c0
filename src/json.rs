//! Reading JSON that callers wrote.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::error::{Code, Result, quoted};

/// The object or array that a string spells, as some clients send them.
pub(crate) fn decode_stringified(value: &Value) -> Result<Option<Value>> {
    let Some(text) = value.as_str().filter(|text| text.trim_start().starts_with(['{', '['])) else {
        return Ok(None);
    };
    refuse_repeated_keys(text.as_bytes())?;
    Ok(serde_json::from_str(text).ok())
}

/// A parser keeps only the last of two equal keys, which in a filter would drop a condition.
/// Text that is not JSON at all passes.
pub(crate) fn refuse_repeated_keys(json: &[u8]) -> Result<()> {
    match serde_json::from_slice::<UniqueKeys>(json) {
        Err(error) if error.is_data() => Err(Code::BadRequest.because(format!(
            "{error}. For two conditions on a field, write [[op, value], [op, value]]."
        ))),
        _ => Ok(()),
    }
}

/// A file's JSON, in which a key that is given twice is an error.
pub(crate) fn parse_strictly(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str::<UniqueKeys>(text)?;
    serde_json::from_str(text)
}

struct UniqueKeys;

#[derive(serde::Deserialize)]
#[serde(transparent)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident: $scalar:ty),*) => {
        $(fn $method<E>(self, _: $scalar) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    accept!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let mut keys = Vec::new();
        while let Some((Key(key), Self)) = members.next_entry()? {
            keys.push(key);
        }
        keys.sort_unstable();
        match keys.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(twice) => {
                Err(A::Error::custom(format!("The key {} is given twice", quoted(&twice[0]))))
            }
            None => Ok(self),
        }
    }
}
