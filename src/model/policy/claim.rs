//! Comparing a column with something that the caller says of themselves, which is always text.
//!
//! The claim is cast, and not the column, which would lose its index. A claim that the column's
//! type cannot hold is NULL, and so matches nothing.

use crate::model::sql_text::{literal, literals};
use crate::model::{Field, SqlType};

#[derive(Clone, Copy)]
pub(crate) enum Claim<'a> {
    Uid,
    Custom(&'a str),
}

impl Claim<'_> {
    /// Evaluated once for a statement.
    pub fn text(self) -> String {
        format!("(SELECT {})", self.source())
    }

    pub fn as_type_of(self, field: &Field) -> String {
        self.cast(&field.sql_type).unwrap_or_else(|| self.text())
    }

    /// `column`, which spells `field`, and this claim, in forms that can stand opposite each other.
    pub fn facing(self, column: &str, field: &Field) -> (String, String) {
        match self.cast(&field.sql_type) {
            Some(cast) => (column.to_owned(), cast),
            None => (format!("({column})::text"), self.text()),
        }
    }

    /// Whether `<` would rank the two as the field's type does, and not as text.
    pub fn can_rank(self, field: &Field) -> bool {
        field.sql_type.is_text() || self.cast(&field.sql_type).is_some()
    }

    pub fn equals(self, column: &str, field: &Field) -> String {
        let (column, claim) = self.facing(column, field);
        format!("{column} = {claim}")
    }

    fn source(self) -> String {
        match self {
            Self::Uid => "rebase.uid()".to_owned(),
            Self::Custom(name) => format!("NULLIF(rebase.jwt() ->> {}, '')", literal(name)),
        }
    }

    fn cast(self, sql_type: &SqlType) -> Option<String> {
        // Two uids that differ as text are two people, so only a value's own spelling counts.
        let matches = if matches!(self, Self::Uid) { "~" } else { "~*" };
        let source = self.source();
        let (test, target) = match (sql_type, sql_type.family()) {
            (SqlType::Enum { name, labels }, _) => {
                (format!("IN ({})", literals(labels)), name.sql())
            }
            (_, "uuid") => (
                format!("{matches} '^[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}$'"),
                "uuid".to_owned(),
            ),
            (_, "smallint" | "integer" | "bigint") => {
                let is_digits = "~ '^(0|-?[1-9][0-9]{0,18})$'";
                return Some(format!(
                    "(SELECT CASE WHEN {source} {is_digits} THEN CASE WHEN abs({source}::numeric) <= {} THEN {source}::bigint END END)",
                    i64::MAX
                ));
            }
            (_, "numeric") => (
                "~ '^-?(0|[1-9][0-9]{0,99})([.][0-9]{0,99}[1-9])?$'".to_owned(),
                "numeric".to_owned(),
            ),
            (_, float @ ("real" | "double precision")) if !matches!(self, Self::Uid) => {
                ("~ '^-?[0-9]{1,30}([.][0-9]{1,30})?$'".to_owned(), float.to_owned())
            }
            _ => return None,
        };
        Some(format!("(SELECT CASE WHEN {source} {test} THEN {source}::{target} END)"))
    }
}
