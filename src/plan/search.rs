//! Finding rows by their text or by a vector, and how well each one fits.

use sea_query::{Expr, ExprTrait};
use serde_json::Value;

use super::sql::{all, any, call, cast, infix, parameter};
use super::table::Table;
use crate::catalog::Field;
use crate::error::{Code, Result};
use crate::limits;
use crate::model::Search;
use crate::model::sql_text::literal;
use crate::request::{Nearest, Query};
use crate::value::Scalar;

pub(super) const SCORE: &str = "_score";
pub(super) const DISTANCE: &str = "_distance";

/// What a query's search adds to its statement.
#[derive(Default)]
pub(super) struct Matching {
    pub conditions: Vec<Expr>,
    /// The keys that each row gains.
    pub computed: Vec<(&'static str, Expr)>,
}

pub(super) fn matching(table: Table<'_>, query: &Query) -> Result<Matching> {
    let mut matching = Matching::default();
    if let Some(text) = &query.search {
        let terms = terms(text)?;
        match &table.collection.rules.search {
            Some(block) => matching = ranked(table, block, text, &terms, query.explains_search),
            None => matching.conditions.push(in_any_text(table, &terms)),
        }
    }
    if let Some(nearest) = &query.nearest {
        let (distance, condition) = distance(table, nearest)?;
        matching.conditions.push(condition);
        matching.computed.push((DISTANCE, distance));
    }
    Ok(matching)
}

/// Every term occurs in some text field.
fn in_any_text(table: Table<'_>, terms: &[&str]) -> Expr {
    // A declared key that nobody chose is random text, in which every short term occurs.
    let is_opaque = |field: &Field| {
        let is_generated = table.collection.is_key(field) && field.rules.defaults_when_null;
        field.rules.property.is_some() && (field.is_foreign_key || is_generated)
    };
    let fields = table
        .collection
        .readable_fields()
        .filter(|field| field.value_type.is_text() && !is_opaque(field));
    let occurs = |term: &&str| {
        any(fields
            .clone()
            .map(|field| infix(table.column(field), "ILIKE", containing(term)))
            .collect())
    };
    all(terms.iter().map(occurs).collect())
}

fn ranked(
    table: Table<'_>,
    block: &Search,
    text: &str,
    terms: &[&str],
    explains: bool,
) -> Matching {
    let prefix = format!("{}.", table.alias);
    let unaccented = |text| call("rebase.search_unaccent", [text]);
    let folded = |text| if block.drops_accents { unaccented(text) } else { text };
    let language = Expr::cust(block.language.clone());
    let words = call("websearch_to_tsquery", [language.clone(), folded(parameter(text))]);
    let stored = Expr::col((table.alias, block.column.clone()));
    let texts: Vec<_> = block.sources.iter().map(|source| source.text(&prefix)).collect();
    let whole = Expr::cust(format!("({})", texts.join(" || ' ' || ")));

    let mut ways = vec![infix(stored.clone(), "@@", words.clone())];
    let mut score = call("ts_rank", [stored, words.clone()]);
    // Only the full-text match understands `-word`, and the others would bring those rows back.
    let is_plain = !terms.iter().any(|term| term.len() > 1 && term.starts_with('-'));
    if block.is_hybrid && is_plain {
        let holds = |term: &&str| {
            let lowered = |text| call("lower", [unaccented(text)]);
            call("strpos", [lowered(whole.clone()), lowered(parameter(*term))]).gt(Expr::cust("0"))
        };
        let substring = all(terms.iter().map(holds).collect());
        score = score
            .add(Expr::case(substring.clone(), Expr::cust("0.001::real")).finally(Expr::cust("0")));
        ways.push(substring);
    }
    if let Some(threshold) = block.fuzziness.filter(|_| is_plain) {
        let similarity = call("rebase.search_similarity", [folded(parameter(text)), folded(whole)]);
        ways.push(similarity.clone().gte(parameter(threshold.to_string())));
        score = score.add(similarity);
    }
    let mut computed = vec![(SCORE, score)];
    computed.extend(
        explains.then(|| ("_matches", snippets(block, &texts, folded(Expr::cust("text")), words))),
    );
    Matching { conditions: vec![any(ways)], computed }
}

/// `[{field, snippet}]`. A snippet is HTML, in which the row's own text stays text.
fn snippets(block: &Search, texts: &[String], searched: Expr, words: Expr) -> Expr {
    let rows = std::iter::zip(&block.sources, texts)
        .map(|(source, text)| format!("({}, {text})", literal(&source.path)));
    let fields =
        Expr::cust(format!("(VALUES {}) fields(field, text)", rows.collect::<Vec<_>>().join(", ")));
    Expr::cust_with_exprs(
        "(SELECT coalesce(jsonb_agg(jsonb_build_object('field', field, 'snippet', ts_headline($1, \
         replace(replace(replace($2, '&', '&amp;'), '<', '&lt;'), '>', '&gt;'), $3, \
         'StartSel=<mark>, StopSel=</mark>'))), '[]') FROM $4 WHERE ts_headline($1, $2, $3) <> ts_headline($1, $2, $3, 'StartSel=_'))",
        [Expr::cust(block.language.clone()), searched, words, fields],
    )
}

/// The distance, and the condition on it.
fn distance(table: Table<'_>, nearest: &Nearest) -> Result<(Expr, Expr)> {
    let collection = table.collection;
    let field =
        collection.field(&nearest.field).filter(|field| field.is_vector()).ok_or_else(|| {
            let valid = collection
                .readable_fields()
                .filter(|field| field.is_vector())
                .map(|field| field.name.as_str());
            collection.unknown(Code::UnknownVectorProperty, "vector field", &nearest.field, valid)
        })?;
    let operand = table.operand(field);
    let vector = Scalar::Vector
        .encode(&nearest.vector)
        .map_err(|misfit| operand.refuse(Code::InvalidVector, &misfit))?;
    let given = nearest.vector.as_array().map_or(0, Vec::len);
    if field.type_name.split_once('(').is_some_and(|(_, size)| size != format!("{given})")) {
        return Err(operand.refuse(
            Code::InvalidVector,
            &format!("is a {}, and `vector` has {given} numbers.", field.type_name),
        ));
    }
    let is_present = operand.is_null().not();
    // The cast keeps Postgres from an approximate index, which picks its rows before any policy
    // has, and so would leave out some that the caller should get.
    let distance = cast(operand.compared(nearest.operator, parameter(vector)), "real");
    let is_near = |limit: &Value| distance.clone().lte(parameter(limit.to_string()));
    Ok((distance.clone(), nearest.threshold.as_ref().map_or(is_present, is_near)))
}

fn containing(term: &str) -> Expr {
    parameter(format!("%{}%", crate::request::exactly(term)))
}

/// Words, and phrases in double quotes. Text with neither is one term, as it stands.
fn terms(text: &str) -> Result<Vec<&str>> {
    if text.contains('\0') {
        return Err(Code::BadRequest.because("`searchString` cannot hold a NUL character."));
    }
    let mut terms = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let phrase = rest.strip_prefix('"').and_then(|inner| inner.split_once('"'));
        let (term, after) =
            phrase.or_else(|| rest.split_once(char::is_whitespace)).unwrap_or((rest, ""));
        terms.extend(Some(term).filter(|term| !term.is_empty()));
        if terms.len() > limits::SEARCH_TERMS {
            return Err(Code::QueryTooLarge.because(format!(
                "`searchString` takes at most {} words. Put a phrase in double quotes.",
                limits::SEARCH_TERMS
            )));
        }
        rest = after.trim_start();
    }
    Ok(if terms.is_empty() { vec![text] } else { terms })
}
