//! The tools for stored objects.

use serde_json::{Value, json};

use super::arguments::{Argument, Arguments, Kind, optional, required};
use super::{Effect, Handler, Reply, Rest, Tool};
use crate::accounts::Actor;
use crate::backend::Backend;
use crate::backend::storage::{self, Object, Whereabouts};
use crate::error::Result;
use crate::scope::{STORAGE_DELETE, STORAGE_READ};

const KEY: Argument = required("key", Kind::Text, "The object's fullPath.");
const BUCKET: Argument = optional("bucket", Kind::Text, "Default: default.");

pub(super) static TOOLS: [Tool; 3] = [
    Tool {
        name: "storage_list_objects",
        title: "List stored objects",
        description: "List one level of a folder: its objects (items) and its folders (prefixes).",
        effect: Effect::Reads,
        scope: STORAGE_READ,
        arguments: &[
            optional("prefix", Kind::Text, "The folder. Default: the top."),
            BUCKET,
            optional("maxResults", Kind::Integer, "1 to 1000. Default: 50."),
            optional("pageToken", Kind::Text, "nextPageToken of the previous page."),
        ],
        handler: Handler::Backend(|backend, actor, arguments| {
            Box::pin(list(backend, actor, arguments))
        }),
        over_rest: Some(|rest, arguments| Box::pin(list_over(rest, arguments))),
    },
    Tool {
        name: "storage_get_download_url",
        title: "Get a download URL",
        description: "Get an object's metadata, and a URL that downloads it for a short time. The project's server must be running for that.",
        effect: Effect::Reads,
        scope: STORAGE_READ,
        arguments: &[KEY, BUCKET],
        handler: Handler::Backend(|backend, actor, arguments| {
            Box::pin(url(backend, actor, arguments))
        }),
        over_rest: Some(|rest, arguments| Box::pin(url_over(rest, arguments))),
    },
    Tool {
        name: "storage_delete_object",
        title: "Delete a stored object",
        description: "Delete an object. This is final.",
        effect: Effect::Destroys,
        scope: STORAGE_DELETE,
        arguments: &[KEY, BUCKET],
        handler: Handler::Backend(|backend, actor, arguments| {
            Box::pin(delete(backend, actor, arguments))
        }),
        over_rest: Some(|rest, arguments| Box::pin(delete_over(rest, arguments))),
    },
];

async fn list(backend: &Backend, actor: &Actor, arguments: Arguments) -> Result<Reply> {
    Ok(Reply::of(&backend.storage.list(actor, arguments.into_body()?).await?))
}

async fn url(backend: &Backend, actor: &Actor, arguments: Arguments) -> Result<Reply> {
    Ok(Reply::of(&backend.storage.download_url(actor, &object(arguments)?).await?))
}

async fn delete(backend: &Backend, actor: &Actor, arguments: Arguments) -> Result<Reply> {
    let object = object(arguments)?;
    backend.storage.delete(actor, &object).await.map(|()| deleted(&object))
}

async fn list_over(rest: &Rest, arguments: Arguments) -> Result<Reply> {
    Ok(Reply::of(
        &rest.get(&["storage", "list"]).query(&arguments.into_rest()).value().await?["data"],
    ))
}

async fn url_over(rest: &Rest, arguments: Arguments) -> Result<Reply> {
    let object = object(arguments)?;
    let metadata =
        on_object(rest, "GET", "metadata", &object).await.map(|answer| answer["data"].clone());
    Ok(Reply::of(&storage::link(&rest.base, &object, metadata)?))
}

async fn delete_over(rest: &Rest, arguments: Arguments) -> Result<Reply> {
    let object = object(arguments)?;
    on_object(rest, "DELETE", "file", &object).await.map(|_| deleted(&object))
}

async fn on_object(rest: &Rest, method: &str, route: &str, object: &Object) -> Result<Value> {
    rest.at(method, &format!("/api/storage/{route}/{}", object.url_path()))
        .query(&json!({ "bucket": object.bucket }))
        .value()
        .await
}

fn object(arguments: Arguments) -> Result<Object> {
    arguments.into_body::<Whereabouts>()?.object()
}

fn deleted(object: &Object) -> Reply {
    Reply::Message(format!("Deleted object {:?} successfully.", object.key))
}
