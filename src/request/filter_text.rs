//! Filters, from their text form: `gte.5`, `in.(a,b)`, `(qty.lt.3,and(a.eq.1,b))`.

use serde_json::Value;

use super::Operator;
use super::filter::{Filter, Logic, Parser, check_depth};
use crate::error::{Code, Error, Result, quoted};

/// Reads `operator.operand`. Text that only looks like one, such as `in.progress`, is not.
pub(super) fn operation(text: &str) -> Option<(Operator, Value)> {
    let (name, operand) = text.split_once('.')?;
    let operator = Operator::from_text_name(name)?;
    let value = if operator.is_null_test() {
        ["", "null", "true", "false"].contains(&operand).then_some(Value::Null)?
    } else if operator.takes_list() {
        match parenthesised(operand)? {
            // `()` holds one empty string, so the empty list needs a spelling of its own.
            "\\" => Value::Array(Vec::new()),
            items => split(items, Nesting::Ignored)?.into_iter().map(unescape).collect(),
        }
    } else {
        operand.into()
    };
    Some((operator, value))
}

/// Reads the members of a group, with or without the parentheses around them.
pub(super) fn members(parser: &mut Parser, text: &str, depth: usize) -> Result<Vec<Filter>> {
    check_depth(depth)?;
    let inner = parenthesised(text).unwrap_or(text);
    if inner.is_empty() {
        return Ok(Vec::new());
    }
    let items =
        split(inner, Nesting::Kept).ok_or_else(|| invalid(text, "has unbalanced parentheses"))?;
    let mut members = Vec::new();
    for item in items.into_iter().map(str::trim_start) {
        let (head, group) = item.split_at(item.find('(').unwrap_or(0));
        match Logic::from_name(head).filter(|_| group.ends_with(')')) {
            Some(logic) => members.extend(logic.join(self::members(parser, group, depth + 1)?)),
            None if item.is_empty() => return Err(invalid(text, "has an empty member")),
            None => members.push(leaf(parser, item)?),
        }
    }
    Ok(members)
}

/// `field.operator.value`, `field.value`, or a bare `field` that must be true.
fn leaf(parser: &mut Parser, text: &str) -> Result<Filter> {
    for (dot, _) in text.match_indices('.') {
        let rest = &text[dot + 1..];
        let name = rest.split('.').next().unwrap_or_default();
        let Some(operator) = Operator::from_text_name(name) else { continue };
        let subject = unescape(&text[..dot]);
        match operation(rest) {
            Some((_, Value::String(value))) => {
                return parser.test(&subject, operator, unescape(&value).into());
            }
            Some((_, value)) => return parser.test(&subject, operator, value),
            None if operator.is_null_test() && rest == name => {
                return parser.test(&subject, operator, Value::Null);
            }
            None => break,
        }
    }
    let (subject, value) = match text.split_once('.') {
        Some((subject, value)) => (subject, unescape(value).into()),
        None => (text, true.into()),
    };
    parser.test(&unescape(subject), Operator::Equal, value)
}

fn parenthesised(text: &str) -> Option<&str> {
    text.strip_prefix('(')?.strip_suffix(')')
}

#[derive(PartialEq, Clone, Copy)]
enum Nesting {
    /// A comma between parentheses does not split, and parentheses must balance.
    Kept,
    Ignored,
}

/// Splits at the commas that are not escaped. The parts keep their escapes.
fn split(text: &str, nesting: Nesting) -> Option<Vec<&str>> {
    let (mut parts, mut start, mut open) = (Vec::new(), 0, 0_usize);
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'(' if nesting == Nesting::Kept => open += 1,
            b')' if nesting == Nesting::Kept => open = open.checked_sub(1)?,
            b',' if open == 0 => {
                parts.push(&text[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    (open == 0).then_some(parts)
}

/// Any other backslash stays, for `like` patterns need theirs.
fn unescape(text: &str) -> String {
    let mut characters = text.chars().peekable();
    std::iter::from_fn(|| match characters.next()? {
        '\\' => characters.next_if(|next| ",()\\".contains(*next)).or(Some('\\')),
        other => Some(other),
    })
    .collect()
}

fn invalid(text: &str, fault: &str) -> Error {
    Code::InvalidLogicalGroup.because(format!(
        "The group {} {fault}. Write it as (qty.lt.3,state.eq.new), with a backslash before any \
         comma or parenthesis in a value.",
        quoted(text)
    ))
}
