//! The only way to a user's rows: BEGIN, the caller's identity, one statement and COMMIT, sent
//! together and answered in one round trip.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::TryStreamExt;
use futures_util::future::{OptionFuture, join, join4};
use postgres_protocol::escape::escape_literal;
use postgres_types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::{Client, Row};

use super::connection::{BEGIN_READ, BEGIN_WRITE, COMMIT, Connection, Prepared, Route};
use super::failure::refusal;
use super::{Database, Failure, describe};
use crate::caller::Caller;
use crate::error::Code;
use crate::plan::Statement;

/// How long past the statement timeout to wait for a server that may be gone.
const SILENCE_GRACE: Duration = Duration::from_secs(5);

/// The statement that makes a transaction a caller's. It lasts only for that transaction.
pub(crate) struct Identity {
    /// Takes the values, then the role.
    text: String,
    values: Vec<String>,
}

impl Identity {
    pub fn of(caller: &Caller) -> Self {
        let (names, values): (Vec<_>, Vec<_>) = caller.settings().into_iter().unzip();
        let calls: Vec<_> = std::iter::zip(names.iter().map(String::as_str).chain(["role"]), 1..)
            .map(|(name, number)| {
                format!("pg_catalog.set_config({}, ${number}, true)", escape_literal(name))
            })
            .collect();
        Self { text: format!("SELECT {}", calls.join(", ")), values }
    }
}

/// Why a round trip failed.
enum Fault {
    /// Before COMMIT, so nothing was kept if Postgres said so itself.
    Work(tokio_postgres::Error),
    Commit(tokio_postgres::Error),
    Silence,
}

impl Database {
    /// Runs a statement as a caller, and returns how many rows it touched. Dropping the future
    /// cancels the statement.
    pub async fn run(
        &self,
        identity: &Identity,
        role: &str,
        statement: &Statement,
        on_row: &mut (impl FnMut(Row) + Send),
    ) -> Result<u64, Failure> {
        let mut may_retry = true;
        loop {
            let mut lease = self.lease().await?;
            let epoch = self.schema_epoch.load(Ordering::Relaxed);
            let mut on_row = |row| {
                may_retry = false;
                on_row(row);
            };
            let trip =
                round_trip(lease.connection(), epoch, identity, role, statement, &mut on_row);
            let patience = self.pool.manager().options.statement_timeout + SILENCE_GRACE;
            let (outcome, is_reusable) =
                tokio::time::timeout(patience, trip).await.unwrap_or((Err(Fault::Silence), false));
            if is_reusable {
                lease.release();
            }

            let (cause, is_undone) = match outcome {
                Ok(count) => return Ok(count),
                Err(Fault::Work(ref error) | Fault::Commit(ref error))
                    if let Some(raised) = refusal(error) =>
                {
                    return Err(Failure::Refused(Box::new(raised.clone())));
                }
                // Only Postgres sends this severity. A pooler's own error says nothing of the outcome.
                Err(Fault::Work(error)) => (
                    describe(&error),
                    error.as_db_error().and_then(DbError::parsed_severity).is_some(),
                ),
                Err(Fault::Commit(error)) => (describe(&error), false),
                Err(Fault::Silence) => {
                    may_retry = false;
                    ("the server did not answer".to_owned(), false)
                }
            };
            self.discard_idle();
            if statement.writes() && !is_undone {
                return Err(Failure::Other(Code::WriteOutcomeUnknown.because(format!(
                    "The connection was lost during the write ({cause}), so it may or may not have \
                     been stored. It was not repeated: read the row before trying again."
                ))));
            }
            if !std::mem::take(&mut may_retry) {
                let message = format!(
                    "The database connection was lost ({cause}). Nothing changed; try again."
                );
                return Err(Failure::Other(Code::DatabaseUnavailable.because(message)));
            }
        }
    }
}

/// Also tells whether the connection is idle again.
async fn round_trip(
    connection: &mut Connection,
    schema_epoch: u64,
    identity: &Identity,
    role: &str,
    statement: &Statement,
    on_row: &mut (impl FnMut(Row) + Send),
) -> (Result<u64, Fault>, bool) {
    let with_settings;
    let [opening, claiming, work, commit] = match &mut connection.route {
        Route::Direct(prepared) => {
            if std::mem::replace(&mut prepared.schema_epoch, schema_epoch) != schema_epoch {
                prepared.recent.clear();
            }
            let begin =
                if statement.writes() { &prepared.begin_write } else { &prepared.begin_read };
            [
                Form::Prepared(begin.clone()),
                prepared.form(&identity.text),
                prepared.form(statement.text()),
                Form::Prepared(prepared.commit.clone()),
            ]
        }
        Route::Pooled { settings } => {
            with_settings = format!("{}, {settings}", identity.text);
            let begin = if statement.writes() { BEGIN_WRITE } else { BEGIN_READ };
            [begin, &with_settings, statement.text(), COMMIT].map(Form::Unnamed)
        }
    };

    // Each future sends its request when first polled, which is in this order. If BEGIN or the
    // identity fails, the statement fails too: by the aborted transaction, or by its own guard.
    let client: &Client = &connection.client;
    let claims: Vec<_> =
        identity.values.iter().map(|value| Text(value)).chain([Text(role)]).collect();
    let parameters: Vec<_> = statement.parameters().iter().map(|value| Text(value)).collect();
    let (begun, identified, worked, committed) = join4(
        opening.send(client, &[], drop),
        claiming.send(client, &claims, drop),
        work.send(client, &parameters, on_row),
        commit.send(client, &[], drop),
    )
    .await;

    let is_idle = begun.is_ok() && committed.is_ok();
    let mut keep = |text: &str, sent: Sent| {
        if let (Route::Direct(prepared), Some(statement)) = (&mut connection.route, sent.prepared) {
            prepared.recent.put(text.to_owned(), Some(statement));
        }
        sent.rows
    };
    let worked = begun.and(identified).map(|sent| keep(&identity.text, sent)).and(worked);
    let outcome = worked.map(|sent| keep(statement.text(), sent)).map_err(Fault::Work);
    (outcome.and_then(|rows| committed.map(|_| rows).map_err(Fault::Commit)), is_idle)
}

enum Form<'a> {
    Prepared(tokio_postgres::Statement),
    Unnamed(&'a str),
    /// Runs unnamed, and is prepared for next time in the same round trip.
    Preparing(&'a str),
}

struct Sent {
    rows: u64,
    prepared: Option<tokio_postgres::Statement>,
}

impl Prepared {
    /// The guard names the role, so no statement is shared between roles and replanned for it.
    fn form<'a>(&mut self, text: &'a str) -> Form<'a> {
        /// Longer statements are rarely repeated, and would make the cache large.
        const MAX_TEXT: usize = 32 << 10;

        match self.recent.get(text) {
            Some(Some(statement)) => Form::Prepared(statement.clone()),
            Some(None) => Form::Preparing(text),
            None => {
                if text.len() <= MAX_TEXT {
                    self.recent.put(text.to_owned(), None);
                }
                Form::Unnamed(text)
            }
        }
    }
}

impl Form<'_> {
    async fn send(
        self,
        client: &Client,
        parameters: &[Text<'_>],
        mut on_row: impl FnMut(Row),
    ) -> Result<Sent, tokio_postgres::Error> {
        let (text, is_to_prepare) = match self {
            Self::Prepared(statement) => {
                let rows =
                    drain(client.query_raw(&statement, parameters).await?, &mut on_row).await?;
                return Ok(Sent { rows, prepared: None });
            }
            Self::Unnamed(text) => (text, false),
            Self::Preparing(text) => (text, true),
        };
        let typed: Vec<_> = parameters.iter().map(|parameter| (parameter, Type::UNKNOWN)).collect();
        // Boxed to keep the future of a prepared statement small.
        let both = Box::pin(async move {
            let running =
                async { drain(client.query_typed_raw(text, typed).await?, &mut on_row).await };
            join(OptionFuture::from(is_to_prepare.then(|| client.prepare(text))), running).await
        });
        match both.await {
            // The run only reports that the transaction was already aborted.
            (Some(Err(cause)), Err(run))
                if run.code() == Some(&SqlState::IN_FAILED_SQL_TRANSACTION) =>
            {
                Err(cause)
            }
            (prepared, rows) => Ok(Sent { rows: rows?, prepared: prepared.and_then(Result::ok) }),
        }
    }
}

async fn drain(
    rows: tokio_postgres::RowStream,
    on_row: &mut impl FnMut(Row),
) -> Result<u64, tokio_postgres::Error> {
    let mut rows = std::pin::pin!(rows);
    while let Some(row) = rows.try_next().await? {
        on_row(row);
    }
    Ok(rows.rows_affected().unwrap_or(0))
}

/// A parameter in text form, which Postgres reads as whatever type it inferred.
#[derive(Debug)]
pub(super) struct Text<'a>(pub &'a str);

impl ToSql for Text<'_> {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(self.0.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
