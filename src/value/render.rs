//! From Postgres's binary form straight to JSON text.

use std::fmt::Write as _;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Buf;
use postgres_types::{Kind, Type};
use serde::Serialize;
use serde_json::Value;

use super::encode::push_element;
use super::wire::{Array, Cell, Dimension, Unexpected};
use super::{Scalar, json_text, number, time};

type Result<T = ()> = std::result::Result<T, Unexpected>;

/// Appends one value.
pub(crate) fn write(out: &mut Vec<u8>, cell: Cell<'_>) -> Result {
    let Some(bytes) = cell.bytes else {
        out.extend_from_slice(b"null");
        return Ok(());
    };
    if let Some(scalar) = Scalar::built_in(cell.oid) {
        return write_scalar(out, &scalar, bytes);
    }
    match Type::from_oid(cell.oid).as_ref().map(Type::kind) {
        Some(Kind::Array(_)) => write_array(out, &Array::parse(bytes)?),
        _ => Err(Unexpected),
    }
}

/// One value as a tree, for the few places that look at it again.
pub(crate) fn to_value(cell: Cell<'_>) -> Result<Value> {
    let mut json = Vec::new();
    write(&mut json, cell)?;
    serde_json::from_slice(&json).map_err(|_| Unexpected)
}

fn write_scalar(out: &mut Vec<u8>, scalar: &Scalar, mut bytes: &[u8]) -> Result {
    match scalar {
        Scalar::Bool => out.extend_from_slice(if bytes == [0] { b"false" } else { b"true" }),
        Scalar::Integer { .. } => {
            let integer = match bytes.len() {
                2 => bytes.try_get_i16()?.into(),
                4 => bytes.try_get_i32()?.into(),
                _ => bytes.try_get_i64()?,
            };
            number::write(out, itoa::Buffer::new().format(integer));
        }
        Scalar::Float if bytes.len() == size_of::<f32>() => write_float(out, bytes.try_get_f32()?)?,
        Scalar::Float => write_float(out, bytes.try_get_f64()?)?,
        Scalar::Decimal => write_decimal(out, bytes)?,
        Scalar::Text | Scalar::Enum(_) | Scalar::Other => write_text(out, bytes)?,
        // These are selected as other types.
        Scalar::TimeOfDay | Scalar::Vector => return Err(Unexpected),
        Scalar::Json | Scalar::JsonText => json_text::write_compact(out, json_of(scalar, bytes)?),
        Scalar::Bytes => in_quotes(out, |out| out.extend(BASE64_STANDARD.encode(bytes).bytes())),
        Scalar::Uuid => {
            let uuid = uuid::Uuid::from_u128(bytes.try_get_u128()?).hyphenated();
            let mut buffer = uuid::Uuid::encode_buffer();
            in_quotes(out, |out| out.extend_from_slice(uuid.encode_lower(&mut buffer).as_bytes()));
        }
        Scalar::Date => {
            let days = bytes.try_get_i32()?;
            in_quotes(out, |out| time::write_date(out, days));
        }
        Scalar::Timestamp | Scalar::TimestampTz => {
            let micros = bytes.try_get_i64()?;
            let zone: &[u8] = if *scalar == Scalar::TimestampTz { b"Z" } else { b"" };
            in_quotes(out, |out| time::write_timestamp(out, micros, zone));
        }
    }
    Ok(())
}

fn write_text(out: &mut Vec<u8>, text: &[u8]) -> Result {
    // With no early exit this is vectorised, and most text needs no escape.
    #[expect(clippy::needless_bitwise_bool, reason = "a branch would prevent that")]
    let needs_escape = |byte: &u8| (*byte < b' ') | (*byte == b'"') | (*byte == b'\\');
    if text.iter().fold(false, |found, byte| found | needs_escape(byte)) {
        return serialize(out, utf8(text)?);
    }
    in_quotes(out, |out| out.extend_from_slice(text));
    Ok(())
}

fn write_float(out: &mut Vec<u8>, float: impl Into<f64> + Serialize + Copy) -> Result {
    match float.into() {
        wide if wide.is_nan() => serialize(out, "NaN"),
        f64::INFINITY => serialize(out, "Infinity"),
        f64::NEG_INFINITY => serialize(out, "-Infinity"),
        // JavaScript prints negative zero as 0.
        wide if wide == 0.0 && wide.is_sign_negative() => serialize(out, "-0"),
        _ => serialize(out, &float),
    }
}

/// A `numeric` is a header and groups of four decimal digits. `weight` places the first group.
fn write_decimal(out: &mut Vec<u8>, mut bytes: &[u8]) -> Result {
    let _group_count = bytes.try_get_u16()?;
    let weight = i32::from(bytes.try_get_i16()?);
    let sign = bytes.try_get_u16()?;
    let scale = usize::from(bytes.try_get_u16()?);
    let mut text = String::with_capacity(32);
    match sign {
        0x0000 => {}
        0x4000 => text.push('-'),
        0xC000 => return serialize(out, "NaN"),
        0xD000 => return serialize(out, "Infinity"),
        0xF000 => return serialize(out, "-Infinity"),
        _ => return Err(Unexpected),
    }

    let (groups, _) = bytes.as_chunks::<2>();
    let group = |power: i32| {
        let stored = usize::try_from(weight - power).ok().and_then(|index| groups.get(index));
        stored.map_or(0, |group| u16::from_be_bytes(*group))
    };
    // Adding 10,000 and skipping its 1 pads a group to four digits.
    let mut digits = itoa::Buffer::new();
    text.push_str(digits.format(group(weight.max(0))));
    for power in (0..weight).rev() {
        text.push_str(&digits.format(10_000 + u32::from(group(power)))[1..]);
    }
    if scale > 0 {
        text.push('.');
        let end = text.len() + scale;
        for place in (1..).take(scale.div_ceil(4)) {
            text.push_str(&digits.format(10_000 + u32::from(group(-place)))[1..]);
        }
        text.truncate(end);
    }
    number::write(out, &text);
    Ok(())
}

fn write_array(out: &mut Vec<u8>, array: &Array<'_>) -> Result {
    let element = Scalar::built_in(array.element_oid).ok_or(Unexpected)?;
    if needs_text_form(array, &element) {
        return serialize(out, &text_form(array, &element)?);
    }
    let mut elements = array.elements();
    nest(out, &array.dimensions, *b"[]", &mut |out| write(out, elements.next().ok_or(Unexpected)?))
}

/// Whether a JSON array would lose something that writing it back needs.
fn needs_text_form(array: &Array<'_>, element: &Scalar) -> bool {
    // Among JSON elements, a nested list cannot mean a dimension, and `null` means SQL's NULL.
    let is_ambiguous_json = |cell: Cell<'_>| {
        let is_plain = |value: Value| !value.is_null() && !json_text::may_hold_long_number(&value);
        cell.bytes.is_some() && !to_value(cell).is_ok_and(is_plain)
    };
    array.dimensions.iter().any(|dimension| dimension.lower_bound != 1)
        || element.is_json()
            && (array.dimensions.len() > 1 || array.elements().any(is_ambiguous_json))
}

/// The array as Postgres spells it, bounds included: `[0:1]={"a","b"}`.
fn text_form(array: &Array<'_>, element: &Scalar) -> Result<String> {
    let mut bounds = String::new();
    for Dimension { length, lower_bound } in &array.dimensions {
        let upper_bound = i64::from(*lower_bound) + i64::from(*length) - 1;
        write!(bounds, "[{lower_bound}:{upper_bound}]").map_err(|_| Unexpected)?;
    }
    let mut elements = array.elements();
    let mut literal = Vec::new();
    nest(&mut literal, &array.dimensions, *b"{}", &mut |out| {
        let cell = elements.next().ok_or(Unexpected)?;
        let text = match cell.bytes {
            None => None,
            Some(bytes) if element.is_json() => Some(json_of(element, bytes)?.to_owned()),
            Some(_) => Some(element.encode(&to_value(cell)?).map_err(|_| Unexpected)?),
        };
        let mut quoted = String::new();
        push_element(&mut quoted, text.as_deref());
        out.extend_from_slice(quoted.as_bytes());
        Ok(())
    })?;
    Ok(format!("{bounds}={}", utf8(&literal)?))
}

/// Writes a list for each dimension, calling `element` for each innermost place.
fn nest(
    out: &mut Vec<u8>,
    dimensions: &[Dimension],
    [open, close]: [u8; 2],
    element: &mut impl FnMut(&mut Vec<u8>) -> Result,
) -> Result {
    out.push(open);
    if let [outer, inner @ ..] = dimensions {
        for index in 0..outer.length {
            if index > 0 {
                out.push(b',');
            }
            match inner {
                [] => element(out)?,
                _ => nest(out, inner, [open, close], element)?,
            }
        }
    }
    out.push(close);
    Ok(())
}

fn json_of<'a>(scalar: &Scalar, bytes: &'a [u8]) -> Result<&'a str> {
    // `jsonb` starts with a version byte.
    utf8(bytes.get(usize::from(*scalar == Scalar::Json)..).ok_or(Unexpected)?)
}

fn in_quotes(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

fn serialize(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) -> Result {
    serde_json::to_writer(out, value).map_err(|_| Unexpected)
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| Unexpected)
}
