//! The changes that would bring a database to its collection files.

use std::fmt;

use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Plan {
    /// In the order in which they run.
    pub changes: Vec<Change>,
    /// What differs, and is left as it is.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Change {
    pub kind: Kind,
    pub verdict: Verdict,
    /// Empty for what belongs to the whole database.
    pub collection: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub property: Option<String>,
    pub detail: String,
    #[serde(skip)]
    pub statements: Vec<String>,
}

/// Changes run in this order, so that nothing is in the way and everything needed is there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    Prepare,
    DropPolicy,
    DropTrigger,
    DropForeignKey,
    DropIndex,
    DropKey,
    DropSearch,
    DefineEnum,
    CreateTable,
    EnableRls,
    DropColumn,
    AddColumn,
    AlterColumn,
    RequireColumn,
    AddCounter,
    DropEnum,
    AddSearch,
    AddKey,
    AddIndex,
    AddForeignKey,
    AddTrigger,
    AddPolicy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Verdict {
    Safe,
    /// The rows that are there do not allow it.
    Diverges,
    /// It loses data, or shuts somebody out.
    #[serde(rename = "needs-migration")]
    Destructive,
}

impl Kind {
    pub fn guards_rows(self) -> bool {
        matches!(self, Self::DropPolicy | Self::AddPolicy | Self::EnableRls | Self::CreateTable)
    }
}

impl Plan {
    pub fn with(&self, verdict: Verdict) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(move |change| change.verdict == verdict)
    }

    pub fn statements(&self) -> impl Iterator<Item = &String> {
        self.changes.iter().flat_map(|change| &change.statements)
    }

    /// As a script, with each change under a comment.
    pub fn script(&self) -> String {
        let paragraph = |change: &Change| {
            let warning = if change.verdict == Verdict::Destructive { "DESTRUCTIVE: " } else { "" };
            format!(
                "-- {warning}{}\n{};\n",
                change.to_string().replace(['\n', '\r'], " "),
                change.statements.join(";\n")
            )
        };
        self.changes.iter().map(paragraph).collect::<Vec<_>>().join("\n")
    }
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.collection.is_empty() { "" } else { ": " };
        write!(formatter, "{}{separator}{}", self.collection, self.detail)
    }
}

/// A line for each of the first few, so that a report stays short however large the schema is.
pub(crate) fn bulleted(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    const MAX_LINES: usize = 60;

    let mut items = items.into_iter();
    let mut lines: Vec<_> =
        items.by_ref().take(MAX_LINES).map(|item| format!("  - {item}")).collect();
    lines.extend(
        Some(items.count()).filter(|rest| *rest > 0).map(|rest| format!("  and {rest} more")),
    );
    lines.join("\n")
}
