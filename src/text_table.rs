//! Columns for a terminal.

use serde_json::Value;

/// A line for each row, with the cells padded to their column's width.
pub(crate) fn aligned(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> =
            std::iter::zip(row, &widths).map(|(cell, width)| format!("{cell:<width$}")).collect();
        cells.join("   ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A heading, and a line for each object of a list.
pub(crate) fn of_objects(rows: &Value, columns: &[&str]) -> String {
    let heading = columns.iter().map(|&name| name.to_owned()).collect();
    let rows = rows
        .as_array()
        .into_iter()
        .flatten()
        .map(|row| columns.iter().map(|name| cell(&row[name])).collect());
    aligned(&std::iter::once(heading).chain(rows).collect::<Vec<_>>())
}

pub(crate) fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => text.replace(char::is_control, " "),
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(cell).collect::<Vec<_>>().join(",")
        }
        Value::Null | Value::Array(_) => "-".to_owned(),
        other => other.to_string(),
    }
}
