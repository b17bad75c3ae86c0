//! A statement of the project's own code, which runs as the login.

use postgres_types::{FromSql, Kind, ToSql, Type};

use super::Owner;
use super::control::Text;
use crate::error::{Code, Result};
use crate::limits;
use crate::value::render;
use crate::value::wire::Cell;

/// A value of any type, as it arrived.
struct Binary<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Binary<'a> {
    fn from_sql(
        _: &Type,
        bytes: &'a [u8],
    ) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl Owner<'_> {
    /// Returns its rows, as a JSON list of objects.
    pub async fn objects(&self, sql: &str, parameters: &[Option<String>]) -> Result<String> {
        let texts: Vec<_> = parameters.iter().map(|text| text.as_deref().map(Text)).collect();
        let typed: Vec<_> =
            texts.iter().map(|text| (text as &(dyn ToSql + Sync), Type::UNKNOWN)).collect();
        let (mut objects, mut bytes) = (Vec::new(), 0);
        for row in self.0.query_typed(sql, &typed).await? {
            let mut members = Vec::new();
            for (index, column) in row.columns().iter().enumerate() {
                let oid = if matches!(column.type_().kind(), Kind::Enum(_)) {
                    &Type::TEXT
                } else {
                    column.type_()
                }
                .oid();
                let (cell, mut json) = (
                    Cell {
                        oid,
                        bytes: row.try_get::<_, Option<Binary>>(index)?.map(|cell| cell.0),
                    },
                    Vec::new(),
                );
                render::write(&mut json, cell).map_err(|_| {
                    Code::BadRequest.because(format!(
                        "The column {:?} is of type {}. Cast it to text.",
                        column.name(),
                        column.type_()
                    ))
                })?;
                bytes += json.len();
                members.push(format!(
                    "{}:{}",
                    serde_json::Value::from(column.name()),
                    String::from_utf8_lossy(&json)
                ));
            }
            if bytes > limits::ROW_BYTES {
                return Err(Code::ReplyTooLarge.because(format!(
                    "The rows are over {} MiB. Add a LIMIT.",
                    limits::ROW_BYTES >> 20
                )));
            }
            objects.push(format!("{{{}}}", members.join(",")));
        }
        Ok(format!("[{}]", objects.join(",")))
    }
}
