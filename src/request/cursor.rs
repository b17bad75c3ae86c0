//! The place in a sorted collection where the next page starts.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Sort;
use crate::error::{Code, Error, Result};
use crate::limits;

/// It needs no signature: a forged one is only another filter, under the same policies.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Cursor {
    #[serde(rename = "c")]
    pub collection: String,
    /// The order that was asked for.
    #[serde(rename = "k")]
    pub order: Vec<Sort>,
    /// The last row's value for each key of the full order, tie-breakers included.
    #[serde(rename = "v")]
    pub values: Vec<Value>,
}

impl Cursor {
    pub fn encode(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).unwrap_or_default())
    }

    pub(super) fn decode(value: &Value) -> Result<Self> {
        value
            .as_str()
            .and_then(|text| BASE64_URL_SAFE_NO_PAD.decode(text).ok())
            .and_then(|json| serde_json::from_slice::<Self>(&json).ok())
            .filter(|cursor| cursor.order.len() <= limits::SORT_KEYS)
            .ok_or_else(Self::invalid)
    }

    pub fn invalid() -> Error {
        Code::InvalidCursor.because(
            "`after` is not a cursor of this collection. Pass meta.nextCursor from the previous \
             page unchanged, or leave `after` out to start again.",
        )
    }
}
