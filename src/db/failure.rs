//! How work on a connection can fail.

use tokio_postgres::error::{DbError, Severity};

use crate::error::Error;

pub(crate) enum Failure {
    /// Postgres raised an error, and the transaction left nothing behind.
    Refused(Box<DbError>),
    /// Anything else, already in the caller's terms.
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// The error that Postgres raised, unless the connection ended with it.
pub(super) fn refusal(error: &tokio_postgres::Error) -> Option<&DbError> {
    error.as_db_error().filter(|raised| raised.parsed_severity() == Some(Severity::Error))
}

/// A driver error with its causes, which its own `Display` leaves out.
pub(crate) fn describe(error: &tokio_postgres::Error) -> String {
    if let Some(raised) = error.as_db_error() {
        return raised.message().to_owned();
    }
    let causes: Vec<_> = anyhow::Chain::new(error).map(ToString::to_string).collect();
    causes.join(": ")
}
