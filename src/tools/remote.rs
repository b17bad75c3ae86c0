//! The eight tools of `/mcp`. They are the document tools, under that endpoint's names and replies.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use super::arguments::{Argument, Arguments, Kind, optional, required};
use super::documents::{self, COLLECTION, ID, stored};
use super::{Handler, Reply, Tool};
use crate::accounts::Actor;
use crate::error::{Code, Result};
use crate::plan::write::Removal;
use crate::scope::DATA_WRITE;

const CREATE: &[Argument] = &[
    COLLECTION,
    required(
        "data",
        Kind::Object,
        "The fields, and the ids of related rows. Send long numbers as strings.",
    ),
    optional("id", Kind::Text, "The key, unless the database chooses it."),
];

pub(crate) static TOOLS: LazyLock<[Tool; 8]> = LazyLock::new(|| {
    let [list, describe, query, count, get, create, update, delete] = documents::TOOLS;
    [
        list,
        describe,
        Tool { name: "query_collection", title: "Query a collection", ..query },
        count,
        Tool {
            handler: Handler::Rows(|actor, arguments| Box::pin(self::get(actor, arguments))),
            ..get
        },
        Tool {
            arguments: CREATE,
            handler: Handler::Rows(|actor, arguments| Box::pin(self::create(actor, arguments))),
            ..create
        },
        update,
        Tool {
            arguments: &[COLLECTION, ID],
            handler: Handler::Rows(|actor, arguments| Box::pin(self::delete(actor, arguments))),
            ..delete
        },
    ]
});

impl Tool {
    pub(crate) async fn call_as(
        &self,
        actor: &Actor,
        arguments: Map<String, Value>,
    ) -> Result<Reply> {
        match self.handler {
            Handler::Rows(handle) => handle(actor, Arguments::check(self, arguments)?).await,
            _ => Err(Code::UnknownTool.because("This tool is not offered here.")),
        }
    }

    /// Whether its result is about the schema, and not rows.
    pub(crate) fn describes(&self) -> bool {
        ["list_collections", "describe_collection"].contains(&self.name)
    }
}

async fn get(actor: &Actor, mut arguments: Arguments) -> Result<Reply> {
    let (collection, id) = (arguments.text("collection")?, arguments.value("id"));
    actor.session.get(&collection, &id, &arguments.into_query()?).await.map(Reply::Data)
}

async fn create(actor: &Actor, mut arguments: Arguments) -> Result<Reply> {
    let (collection, mut data, id) =
        (arguments.text("collection")?, arguments.object("data")?, arguments.value("id"));
    if !id.is_null() {
        let catalog = actor.session.current_catalog().await?;
        crate::plan::Key(&id)
            .fill_in(catalog.collection_for(DATA_WRITE, &collection)?, &mut data)?;
    }
    Ok(stored(&collection, actor.create(&collection, &data).await?))
}

async fn delete(actor: &Actor, mut arguments: Arguments) -> Result<Reply> {
    let (collection, id) = (arguments.text("collection")?, arguments.value("id"));
    actor.remove(&collection, &id, Removal::Usual).await?;
    Ok(Reply::of(&json!({ "deleted": true, "id": id })))
}
