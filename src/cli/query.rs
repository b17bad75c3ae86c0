//! `rebase call` and `rebase sql`.

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use super::options::{JsonObject, ServerOptions, SessionOptions};
use super::{print, unless_interrupted};
use crate::request::Query;

#[derive(Args)]
pub(super) struct CallOptions {
    /// A tool's name, such as `list_documents`
    tool: String,
    /// Its arguments
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: JsonObject,
    #[command(flatten)]
    server: ServerOptions,
}

#[derive(Args)]
pub(super) struct SqlOptions {
    /// The collection to query
    collection: String,
    /// The other arguments of `list_documents`
    #[arg(value_name = "JSON", default_value = "{}")]
    query: JsonObject,
    /// Print Postgres's plan instead, policies included
    #[arg(long)]
    explain: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: SessionOptions,
}

pub(super) async fn call(CallOptions { tool, arguments, server }: CallOptions) -> Result<()> {
    let toolbox = server.toolbox()?;
    let reply = unless_interrupted(toolbox.settle(), toolbox.call(&tool, arguments.0)).await?;
    print(reply.context("Interrupted. If the tool writes, check whether it did")??.into_text())
}

pub(super) async fn sql(options: SqlOptions) -> Result<()> {
    let session = options.session.session()?;
    let query = Query::parse(&options.query.0)?;
    if options.explain {
        let plan = session.explain(&options.collection, &query).await?;
        return if options.json { print(json!({ "plan": plan })) } else { print(plan) };
    }
    let statement = session.catalog().await?.translate(&options.collection, &query)?;
    if options.json {
        return print(json!({ "sql": statement.text(), "parameters": statement.parameters() }));
    }
    print(format_args!("{statement};"))?;
    for (number, value) in (1..).zip(statement.parameters()) {
        print(format_args!("-- ${number} = {value:?}"))?;
    }
    Ok(())
}
