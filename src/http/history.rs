//! `/api/history`: what has been written, and the way back.

use serde_json::{Map, Value};

use super::answer::Answer;
use super::call::Call;
use super::route::Handler::Data;
use super::route::{Input, Route, route};
use crate::accounts::Actor;
use crate::error::Result;
use crate::request::Changes;
use crate::scope::DATA_WRITE;

pub(super) static ROUTES: &[Route] = &[
    route(
        "GET",
        "/api/history",
        "List changes, newest first",
        Data(|call, actor| Box::pin(list(call, actor, None))),
    )
    .with(Input::Reading(&["limit", "after"])),
    route(
        "POST",
        "/api/history/{change}/undo",
        "Undo a change",
        Data(|call, actor| Box::pin(undo(call, actor))),
    ),
];

/// `row` is a collection and an id.
pub(super) async fn list(call: &Call, actor: &Actor, row: Option<[String; 2]>) -> Result<Answer> {
    let mut parameters: Map<_, _> = call.query()?;
    let of_row = std::iter::zip(["collection", "id"], row.into_iter().flatten());
    parameters.extend(of_row.map(|(name, value)| (name.to_owned(), Value::from(value))));
    Ok(actor.session.changes(&Changes::parse(&parameters)?).await?.into())
}

async fn undo(call: &Call, actor: &Actor) -> Result<Answer> {
    actor.require(DATA_WRITE)?;
    Ok(actor.session.undo(&call.parameter()).await?.into())
}
