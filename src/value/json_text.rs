//! The contents of `json` and `jsonb` values.

use serde_json::Value;

use super::number::{self, Decimal};

/// Copies valid JSON without its spaces, turning each number that a double would spoil into a
/// string. It makes one pass and no tree, so depth costs nothing.
pub(super) fn write_compact(out: &mut Vec<u8>, json: &str) {
    let bytes = json.as_bytes();
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        let rest = &bytes[at..];
        at += match byte {
            b'"' => {
                let length = string_length(rest);
                out.extend_from_slice(&rest[..length]);
                length
            }
            b'-' | b'0'..=b'9' => {
                let is_part = |b: &&u8| matches!(b, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
                let length = rest.iter().take_while(is_part).count();
                number::write(out, &json[at..at + length]);
                length
            }
            b' ' | b'\t' | b'\n' | b'\r' => 1,
            _ => {
                out.push(byte);
                1
            }
        };
    }
}

/// The length of the JSON string that `text` starts with, quotes included.
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += found + 1;
        if text[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    text.len()
}

/// Whether a value holds a string that [`write_compact`] could have made from a number.
pub(crate) fn may_hold_long_number(value: &Value) -> bool {
    match value {
        Value::String(text) => !number::survives_double(text) && Decimal::parse(text).is_some(),
        Value::Array(items) => items.iter().any(may_hold_long_number),
        Value::Object(members) => members.values().any(may_hold_long_number),
        _ => false,
    }
}
