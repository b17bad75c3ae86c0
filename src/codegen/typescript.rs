//! Spelling things in TypeScript. Whatever a name holds, it stays a name.

use std::collections::HashSet;

use serde_json::Value;

use crate::model::names::camel_case;

const RESERVED: &str = "arguments await break case catch class const continue debugger default delete do else \
    enum eval export extends false finally for function if implements import in instanceof interface let new null \
    package private protected public return static super switch this throw true try typeof undefined var void \
    while with yield";

/// A value of this one key is code, and not data.
pub(super) const CODE: &str = "\0code";

pub(super) fn string(text: &str) -> String {
    Value::from(text).to_string()
}

pub(super) fn key(name: &str) -> String {
    match name {
        // In any other spelling it would set the object's prototype.
        "__proto__" => format!("[{}]", string(name)),
        _ if is_identifier(name) => name.to_owned(),
        _ => string(name),
    }
}

/// `object.name`
pub(super) fn member(object: &str, name: &str) -> String {
    if is_identifier(name) {
        format!("{object}.{name}")
    } else {
        format!("{object}[{}]", string(name))
    }
}

pub(super) fn comment(text: &str) -> String {
    format!("/** {} */", text.replace("*/", "* /").replace(['\n', '\r'], " "))
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_$".contains(c))
}

/// An object or a list, on one line where it fits.
pub(super) fn literal(value: &Value, indent: usize) -> String {
    let (open, close, parts): (_, _, Vec<_>) = match value {
        Value::Object(members) if members.contains_key(CODE) => {
            return members[CODE].as_str().unwrap_or_default().to_owned();
        }
        Value::Object(members) => (
            "{ ",
            " }",
            members
                .iter()
                .map(|(name, value)| format!("{}: {}", key(name), literal(value, indent + 2)))
                .collect(),
        ),
        Value::Array(items) => {
            ("[", "]", items.iter().map(|item| literal(item, indent + 2)).collect())
        }
        scalar => return scalar.to_string(),
    };
    let line = format!("{open}{}{close}", parts.join(", "));
    if indent + line.len() <= 84 && !line.contains('\n') && indent > 0 {
        return line;
    }
    block(open.trim(), parts.iter().map(|part| format!("{part},")), close.trim(), indent)
}

/// Lines between brackets, which are `indent` deep.
pub(super) fn block(
    open: &str,
    lines: impl IntoIterator<Item = String>,
    close: &str,
    indent: usize,
) -> String {
    let margin = " ".repeat(indent);
    let lines: Vec<_> = lines.into_iter().map(|line| format!("{margin}  {line}\n")).collect();
    if lines.is_empty() {
        format!("{open}{close}")
    } else {
        format!("{open}\n{}{margin}{close}", lines.concat())
    }
}

/// Hands out variables' names, each once.
pub(super) struct Variables(HashSet<String>);

impl Variables {
    pub fn avoiding(taken: &[&str]) -> Self {
        Self(RESERVED.split_whitespace().chain(taken.iter().copied()).map(str::to_owned).collect())
    }

    pub fn name(&mut self, wish: &str) -> String {
        let mut name = camel_case(&wish.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        if !is_identifier(&name) {
            name.insert(0, '_');
        }
        while !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}
