//! What the tools that describe and plan need of a server that they reach over REST.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::answer::Answer;
use super::call::Call;
use super::route::Handler::{Data, Scoped};
use super::route::{Load, Route, route};
use crate::error::{Code, Result};
use crate::manage::Workbench;
use crate::scope::SCHEMA_READ;

pub(super) static ROUTES: &[Route] = &[
    route(
        "GET",
        "/api/meta/collections",
        "List the collections",
        Data(|_, actor| Box::pin(async { actor.session.collections().await.map(Answer::text) })),
    ),
    route(
        "GET",
        "/api/meta/collections/{name}",
        "Describe a collection",
        Data(|call, actor| {
            Box::pin(async { actor.session.describe(&call.parameter()).await.map(Answer::text) })
        }),
    ),
    route(
        "POST",
        "/api/admin/schema/plan",
        "Tell what a collection's new definition would change",
        Scoped(SCHEMA_READ, |call, _| Box::pin(plan(call))),
    )
    .carrying(Load::Message)
    .taking::<Proposal>(),
];

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Proposal {
    collection_id: String,
    collection: Map<String, Value>,
}

async fn plan(call: &Call) -> Result<Answer> {
    let Proposal { collection_id, collection } = call.json()?;
    match Workbench::on(call.server.branches.engine_in_use()?)
        .plan_with(&collection_id, collection)
        .await
    {
        Err(error) if error.code == Code::InvalidProject => {
            Err(Code::InvalidInput.because(error.message))
        }
        plan => Ok(Answer::text(plan?.to_string())),
    }
}
