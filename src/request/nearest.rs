//! A search by vector: `vector_search`, `vector`, `vector_distance` and `vector_threshold`.

use serde_json::{Map, Value};

use crate::error::{Code, Result, excerpt};
use crate::json::decode_stringified;

#[derive(Debug)]
pub(crate) struct Nearest {
    pub field: String,
    pub vector: Value,
    /// pgvector's operator for the distance.
    pub operator: &'static str,
    /// The greatest distance, as a number.
    pub threshold: Option<Value>,
}

impl Nearest {
    pub(super) fn parse(parameters: &Map<String, Value>) -> Result<Self> {
        let given = |name| parameters.get(name).filter(|value| !value.is_null());
        let (Some(Value::String(field)), Some(vector)) = (given("vector_search"), given("vector"))
        else {
            return Err(Code::InvalidVector.because("A search by vector needs `vector_search`, a field's name, and `vector`, a list of numbers."));
        };
        let operator = match given("vector_distance").map(|name| (name.as_str(), name)) {
            None | Some((Some("cosine"), _)) => "<=>",
            Some((Some("l2"), _)) => "<->",
            Some((Some("inner_product"), _)) => "<#>",
            Some((_, other)) => {
                return Err(Code::InvalidVectorDistance.because(format!(
                    "`vector_distance` is cosine, l2 or inner_product, not {}.",
                    excerpt(other)
                )));
            }
        };
        let number = |value: &Value| {
            let number = value.as_number().cloned().or_else(|| value.as_str()?.trim().parse().ok());
            number.map(Value::Number).ok_or_else(|| {
                Code::InvalidVectorThreshold
                    .because(format!("`vector_threshold` is a number, not {}.", excerpt(value)))
            })
        };
        Ok(Self {
            field: field.clone(),
            vector: decode_stringified(vector)?.unwrap_or_else(|| vector.clone()),
            operator,
            threshold: given("vector_threshold").map(number).transpose()?,
        })
    }
}
