//! `rebase history`, `rebase undo` and `rebase audit`.

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Map, Value, json};

use super::options::{DatabaseOptions, Format, ServerOptions};
use super::unless_interrupted;
use crate::manage::Report;
use crate::text_table::of_objects;

#[derive(Args)]
pub(super) struct HistoryOptions {
    /// Only this collection's changes
    collection: Option<String>,
    /// Only this row's
    id: Option<String>,
    /// How many, up to 100 [default: 20]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Only those older than this change
    #[arg(long, value_name = "CHANGE")]
    after: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: ServerOptions,
}

#[derive(Args)]
pub(super) struct UndoOptions {
    /// An id from `rebase history`
    change: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: ServerOptions,
}

#[derive(Args)]
pub(super) struct AuditOptions {
    /// How many lines
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    limit: u64,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    database: DatabaseOptions,
}

pub(super) async fn history(options: HistoryOptions) -> Result<()> {
    let HistoryOptions { collection, id, limit, after, format, server } = options;
    let arguments = json!({ "collection": collection, "id": id, "limit": limit, "after": after });
    let json = call(server, "list_changes", arguments).await?;
    let changes: Vec<_> = json["data"].as_array().into_iter().flatten().map(described).collect();
    let text = if changes.is_empty() { "No changes.".to_owned() } else { changes.join("\n") };
    format.print(Report { text, json })
}

pub(super) async fn undo(UndoOptions { change, format, server }: UndoOptions) -> Result<()> {
    let json = call(server, "undo_change", json!({ "change": change })).await?;
    let [effect, note] = ["row", "note"].map(|name| json[name].as_str().unwrap_or_default());
    format.print(Report {
        text: format!("Row {} of {} was {effect}. {note}", json["key"], json["collection"])
            .trim_end()
            .to_owned(),
        json,
    })
}

pub(super) async fn audit(AuditOptions { limit, format, database }: AuditOptions) -> Result<()> {
    let calls = super::keys::operator(database).await?.audited_calls(limit).await?.into();
    let text =
        of_objects(&calls, &["at", "uid", "surface", "tool", "outcome", "calls", "params_shape"]);
    format.print(Report { text, json: json!({ "calls": calls }) })
}

/// Through the tool, so that a key and the gate count here as they do there.
async fn call(server: ServerOptions, tool: &str, arguments: Value) -> Result<Value> {
    let (toolbox, mut arguments) =
        (server.toolbox()?, serde_json::from_value::<Map<_, _>>(arguments)?);
    arguments.retain(|_, value| !value.is_null());
    let reply = unless_interrupted(toolbox.settle(), toolbox.call(tool, arguments)).await?;
    Ok(serde_json::from_str(&reply.context("Interrupted. See `rebase history`")??.into_text())?)
}

/// Values stay JSON, so that none can steer the terminal.
fn described(change: &Value) -> String {
    let word = |name: &str| change[name].as_str().unwrap_or_default().escape_debug().to_string();
    let (before, after) = (&change["previous_values"], &change["values"]);
    let fields = before.as_object().or(after.as_object()).into_iter().flatten();
    let lines = fields.map(|(name, value)| {
        let became = after
            .get(name)
            .filter(|_| before.is_object())
            .map(|new| format!(" -> {}", crate::error::excerpt(new)));
        format!(
            "\n    {}: {}{}",
            name.escape_debug(),
            crate::error::excerpt(value),
            became.unwrap_or_default()
        )
    });
    let head = ["id", "updated_at", "updated_by", "action", "table_name", "entity_id"]
        .map(word)
        .join("  ");
    std::iter::once(head).chain(lines).collect()
}
