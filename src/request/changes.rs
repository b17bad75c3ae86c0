//! A request for a page of history.

use serde_json::{Map, Value};

use super::{misused, parse_offset, whole_number};
use crate::error::{Code, Result, quoted};
use crate::limits;

#[derive(Debug, Default)]
pub(crate) struct Changes {
    pub collection: Option<String>,
    pub row: Option<Value>,
    /// The last change of the previous page.
    pub after: Option<String>,
    pub offset: u64,
    pub limit: u64,
}

impl Changes {
    pub fn parse(parameters: &Map<String, Value>) -> Result<Self> {
        let mut changes = Self { limit: limits::DEFAULT_PAGE_CHANGES, ..Self::default() };
        for (name, value) in parameters.iter().filter(|(_, value)| !value.is_null()) {
            match (name.as_str(), value.as_str()) {
                ("collection", Some(collection)) => {
                    changes.collection = Some(collection.to_owned());
                }
                ("id", _) => changes.row = Some(value.clone()),
                ("after", Some(id)) if is_change_id(id) => changes.after = Some(id.to_owned()),
                ("after", _) => return Err(misused(name, value)),
                ("offset", _) => changes.offset = parse_offset(value)?,
                ("limit", _) => {
                    let limit =
                        whole_number(value).filter(|n| (1..=limits::PAGE_CHANGES).contains(n));
                    changes.limit = limit.ok_or_else(|| {
                        Code::InvalidLimit
                            .because(format!("`limit` is 1 to {}.", limits::PAGE_CHANGES))
                    })?;
                }
                _ => {
                    return Err(Code::BadRequest.because(format!(
                        "History takes a `collection` by name, `id`, `limit`, `offset` and `after`, not this {}.",
                        quoted(name)
                    )));
                }
            }
        }
        if changes.collection.is_none() && (changes.row.is_some() || changes.offset > 0) {
            return Err(Code::BadRequest.because("`id` and `offset` need a `collection`."));
        }
        Ok(changes)
    }
}

pub(crate) fn is_change_id(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}
