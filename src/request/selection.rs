//! `fields` and `include`: which parts of a row come back.

use serde_json::{Map, Value};

use super::{Filter, Sort, parse_limit};
use crate::error::{Code, Error, Result, excerpt, quoted, suggest};
use crate::json::decode_stringified;
use crate::limits;

#[derive(Debug, Default)]
pub(crate) struct Selection {
    /// All of them, if absent.
    pub fields: Option<Vec<String>>,
    pub include: Vec<Include>,
}

#[derive(Debug, Default)]
pub(crate) struct Include {
    /// A relation's name, or `*` for every relation.
    pub relation: String,
    pub filter: Option<Filter>,
    pub order: Vec<Sort>,
    /// Rows for each parent.
    pub limit: Option<u64>,
    pub with_count: bool,
    pub selection: Selection,
}

const OPTIONS: [&str; 10] =
    ["limit", "where", "or", "and", "not", "logical", "orderBy", "fields", "include", "count"];

pub(super) fn parse_fields(value: &Value) -> Result<Option<Vec<String>>> {
    let decoded = decode_stringified(value)?;
    let names = names(decoded.as_ref().unwrap_or(value)).ok_or_else(|| {
        Code::BadRequest.because(format!("`fields` takes a list of names, not {}.", excerpt(value)))
    })?;
    Ok((!names.is_empty()).then(|| names.into_iter().map(str::to_owned).collect()))
}

/// Reads `"a,b.c"`, `["a", "b.c"]` or `{"a": true, "b": {options}}`, found `depth` hops from the root.
pub(super) fn parse_include(value: &Value, depth: usize) -> Result<Vec<Include>> {
    let decoded = decode_stringified(value)?;
    let value = decoded.as_ref().unwrap_or(value);
    let mut includes = Vec::new();
    if let Value::Object(relations) = value {
        for (path, options) in relations {
            match options {
                Value::Bool(false) | Value::Null => {}
                Value::Bool(true) => _ = follow(&mut includes, path, depth)?,
                Value::Object(options) => {
                    let (include, depth) = follow(&mut includes, path, depth)?;
                    include.configure(options, depth)?;
                }
                other => return Err(invalid(other)),
            }
        }
    } else {
        for path in names(value).ok_or_else(|| invalid(value))? {
            follow(&mut includes, path, depth)?;
        }
    }
    Ok(includes)
}

/// Finds or adds each hop of a dotted path, and returns the last with its depth.
fn follow<'a>(
    includes: &'a mut Vec<Include>,
    path: &str,
    depth: usize,
) -> Result<(&'a mut Include, usize)> {
    if depth > limits::INCLUDE_DEPTH {
        return Err(Code::IncludeTooDeep.because(format!(
            "`include` follows at most {} relations in a row. Query the last collection by itself.",
            limits::INCLUDE_DEPTH
        )));
    }
    let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
    let position =
        includes.iter().position(|include| include.relation == name).unwrap_or_else(|| {
            includes.push(Include { relation: name.to_owned(), ..Include::default() });
            includes.len() - 1
        });
    Include::check_count(includes.len())?;
    let include = &mut includes[position];
    match rest {
        Some(rest) => follow(&mut include.selection.include, rest, depth + 1),
        None => Ok((include, depth)),
    }
}

impl Include {
    pub fn check_count(count: usize) -> Result<()> {
        if count > limits::INCLUDES {
            let message =
                format!("`include` takes at most {} relations. Name fewer.", limits::INCLUDES);
            return Err(Code::QueryTooLarge.because(message));
        }
        Ok(())
    }

    fn configure(&mut self, options: &Map<String, Value>, depth: usize) -> Result<()> {
        self.filter = Filter::from_parameters(options)?;
        for (name, value) in options.iter().filter(|(_, value)| !value.is_null()) {
            match name.as_str() {
                "where" | "or" | "and" | "not" | "logical" => {}
                "limit" => self.limit = Some(parse_limit(value)?),
                "orderBy" => self.order = Sort::parse_all(value)?,
                "fields" => self.selection.fields = parse_fields(value)?,
                "include" => self.selection.include.extend(parse_include(value, depth + 1)?),
                "count" => self.with_count = value.as_bool().ok_or_else(|| invalid(value))?,
                _ => {
                    return Err(Code::InvalidInclude.because(format!(
                        "An include has no option {}. {}",
                        quoted(name),
                        suggest(name, OPTIONS)
                    )));
                }
            }
        }
        Ok(())
    }
}

/// A list of strings, or one string with commas.
fn names(value: &Value) -> Option<Vec<&str>> {
    match value {
        Value::String(text) => {
            Some(text.split(',').map(str::trim).filter(|name| !name.is_empty()).collect())
        }
        Value::Array(items) => items.iter().map(Value::as_str).collect(),
        _ => None,
    }
}

fn invalid(value: &Value) -> Error {
    Code::InvalidInclude.because(format!(
        "`include` takes \"shelf,reviews.author\" or {{\"reviews\": {{\"limit\": 3, \"count\": true}}}}; \
         {} does not fit.",
        excerpt(value)
    ))
}
