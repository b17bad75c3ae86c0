//! The manual's page of all tools, written from their table.

use std::fmt::Write;

use super::arguments::{Argument, Kind};
use super::{Effect, Group, Tool, Toolbox};
use crate::scope::STORAGE_DELETE;

const HEADING: &str = "# Tool reference

This page is generated from the table of tools: `just snapshots` writes it. A `*` marks a required argument. *Gate* is
what [must be local](security.md#the-loopback-gate) for the tool to run. *REST* says whether it goes to the server of a
project that has a [`baseUrl`](projects.md#over-rest); then that is what must be local.
";

impl Toolbox {
    /// `docs/tool-reference.md`.
    #[doc(hidden)]
    pub fn reference() -> String {
        let mut page = HEADING.to_owned();
        for group in Group::all() {
            let name = format!("{group:?}").to_lowercase();
            write!(page, "\n## `--tools {name}`\n\n| tool | what it does | arguments | scope | gate | REST |\n|---|---|---|---|---|---|\n").ok();
            page.extend(group.tools().iter().map(row));
        }
        page
    }
}

fn row(tool: &Tool) -> String {
    let argument = |Argument { name, is_required, description, .. }: &Argument| {
        format!("`{name}`{}: {}", if *is_required { "\\*" } else { "" }, escaped(description))
    };
    let arguments: Vec<_> = tool
        .arguments
        .iter()
        .filter(|argument| !matches!(argument.kind, Kind::Unlisted))
        .map(argument)
        .collect();
    let gate = match tool.effect {
        Effect::Reads => "none: it reads",
        _ if tool.effect.passes_gate() => "none: it changes only this machine",
        _ if tool.scope == STORAGE_DELETE => "the database and the storage",
        _ => "the database",
    };
    let (scope, rest) = (
        if tool.scope.is_empty() { String::new() } else { format!("`{}`", tool.scope) },
        if tool.over_rest.is_some() { "yes" } else { "no" },
    );
    format!(
        "| `{}` | {} | {} | {scope} | {gate} | {rest} |\n",
        tool.name,
        escaped(tool.description),
        arguments.join("<br>")
    )
}

fn escaped(text: &str) -> String {
    text.replace('<', "&lt;").replace('|', "\\|").replace('*', "\\*")
}
