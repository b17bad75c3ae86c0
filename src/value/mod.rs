//! How a Postgres value looks in JSON, in both directions.
//!
//! Values leave Postgres in its binary form and enter it as text parameters. Whatever [`render`]
//! writes, [`ValueType::encode`] turns back into the same value.

mod encode;
pub(crate) mod json_text;
mod number;
pub(crate) mod render;
mod time;
pub(crate) mod wire;

use std::sync::Arc;

use postgres_types::Type;

pub(crate) use encode::array_literal;
pub(crate) use time::instant;

/// A column's type, as far as JSON is concerned. Domains count as their base type.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ValueType {
    pub scalar: Scalar,
    pub is_array: bool,
}

/// A type that is not an array.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Scalar {
    Bool,
    Integer {
        bits: u32,
    },
    Float,
    Decimal,
    Text,
    Uuid,
    Date,
    Timestamp,
    TimestampTz,
    /// A declared `time`, which reads as that time on 1970-01-01, in UTC.
    TimeOfDay,
    /// A declared `vector`, which reads as an array of numbers.
    Vector,
    /// `jsonb`.
    Json,
    /// `json`, which keeps the text as written and has no operators.
    JsonText,
    Bytes,
    Enum(Arc<[String]>),
    /// Anything else, which travels in Postgres's own text form.
    Other,
}

impl Scalar {
    /// The built-in types whose binary form we read ourselves.
    #[inline]
    pub fn built_in(oid: u32) -> Option<Self> {
        Some(match Type::from_oid(oid)? {
            Type::BOOL => Self::Bool,
            Type::INT2 => Self::Integer { bits: 16 },
            Type::INT4 => Self::Integer { bits: 32 },
            Type::INT8 => Self::Integer { bits: 64 },
            Type::FLOAT4 | Type::FLOAT8 => Self::Float,
            Type::NUMERIC => Self::Decimal,
            Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => Self::Text,
            Type::UUID => Self::Uuid,
            Type::DATE => Self::Date,
            Type::TIMESTAMP => Self::Timestamp,
            Type::TIMESTAMPTZ => Self::TimestampTz,
            Type::JSONB => Self::Json,
            Type::JSON => Self::JsonText,
            Type::BYTEA => Self::Bytes,
            _ => return None,
        })
    }

    pub fn is_json(&self) -> bool {
        matches!(self, Self::Json | Self::JsonText)
    }
}

impl ValueType {
    /// The scalar, unless this is an array.
    pub fn as_scalar(&self) -> Option<&Scalar> {
        (!self.is_array).then_some(&self.scalar)
    }

    pub fn is_json(&self) -> bool {
        self.as_scalar().is_some_and(Scalar::is_json)
    }

    pub fn is_text(&self) -> bool {
        self.as_scalar() == Some(&Scalar::Text)
    }

    pub fn is_number(&self) -> bool {
        matches!(self.as_scalar(), Some(Scalar::Integer { .. } | Scalar::Float | Scalar::Decimal))
    }
}

impl From<Scalar> for ValueType {
    fn from(scalar: Scalar) -> Self {
        Self { scalar, is_array: false }
    }
}
