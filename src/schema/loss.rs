//! What a script has destroyed. It is found by looking at the database before and after, and not by
//! reading the script, which could hide a statement in a block or a function.

use super::diff::is_lossless;
use super::live::{ConstraintKind, Live, Table};
use crate::error::listed;

pub(super) fn between(before: &Live, after: &Live, script: &str) -> Vec<String> {
    let may_overwrite = script.to_lowercase().split(';').any(may_overwrite);
    let gone = before.schemas.iter().filter(|schema| !after.schemas.contains(schema));
    let mut losses: Vec<_> = gone.map(|schema| format!("drops the schema {schema}")).collect();
    for old in &before.enums {
        // One that is gone took its columns along, or had none.
        let labels = after.labels(&old.name).unwrap_or(&old.labels);
        let lost: Vec<_> =
            old.labels.iter().filter(|label| !labels.contains(label)).cloned().collect();
        losses.extend(
            (!lost.is_empty())
                .then(|| format!("removes {} from the enum {}", listed(&lost), old.name)),
        );
    }
    let by_oid: std::collections::HashMap<_, _> =
        after.tables.iter().map(|table| (table.oid, table)).collect();
    for old in &before.tables {
        match by_oid.get(&old.oid) {
            Some(new) => losses.extend(
                of_table(old, new, may_overwrite)
                    .into_iter()
                    .map(|loss| format!("{loss} of {}", old.name)),
            ),
            None => losses.push(format!("drops {}", old.name)),
        }
    }
    losses
}

fn of_table(old: &Table, new: &Table, may_overwrite: bool) -> Vec<String> {
    let mut losses = Vec::new();
    for column in &old.columns {
        let is_made_again = column.is_generated && new.column(&column.name).is_some();
        match new.columns.iter().find(|other| other.number == column.number) {
            None if !is_made_again => losses.push(format!("drops the column {}", column.name)),
            Some(other)
                if other.sql_type != column.sql_type && !is_lossless(column, &other.sql_type) =>
            {
                losses.push(format!("changes to {} the column {}", other.sql_type, column.name));
            }
            _ => {}
        }
    }
    let is_gone = |name: &String| new.constraints.iter().all(|other| other.name != *name);
    let checks = old
        .constraints
        .iter()
        .filter(|own| own.kind == ConstraintKind::Check && is_gone(&own.name));
    losses.extend(checks.map(|check| format!("drops the constraint {}", check.name)));

    let key = |table: &Table| {
        let numbers =
            table.key()?.columns.iter().map(|name| table.column(name).map(|column| column.number));
        Some(numbers.collect::<std::collections::BTreeSet<_>>())
    };
    let shuts_out = format!("hides from {} the rows", listed(&old.other_users));
    let others = [
        (old.key().is_some() && key(old) != key(new), "changes the key"),
        (may_overwrite && old.file != new.file, "truncates or converts all rows"),
        (new.rows_changed > old.rows_changed, "updates or deletes rows"),
        (old.has_rls && !new.has_rls, "turns off the row-level security"),
        (new.has_rls && !old.other_users.is_empty(), &shuts_out),
    ];
    losses.extend(
        others.into_iter().filter(|(happened, _)| *happened).map(|(_, loss)| loss.to_owned()),
    );
    losses
}

/// A table also gets a new file when a column is added or widened, so here the text has to tell.
fn may_overwrite(statement: &str) -> bool {
    let words: Vec<_> = statement
        .split(|c: char| c.is_whitespace() || c == '(')
        .filter(|word| !word.is_empty())
        .collect();
    let converts = |(at, _): (usize, _)| {
        let Some(keyword) =
            words[..at].iter().position(|word| *word == "type").filter(|keyword| *keyword > 0)
        else {
            return false;
        };
        // The diff's own conversion: the column itself, or its text.
        let (column, rest) = (words[keyword - 1], words[at + 1..].join(" "));
        !rest.strip_prefix(column).is_some_and(|cast| {
            cast.is_empty()
                || cast.strip_prefix("::text::").is_some_and(|name| {
                    name.starts_with('"') && !name.contains(' ')
                        || name == "text"
                        || name == "double precision"
                })
        })
    };
    let is_alteration = words.contains(&"alter");
    statement.contains("truncate")
        || is_alteration
            && words.iter().enumerate().filter(|(_, word)| **word == "using").any(converts)
}
