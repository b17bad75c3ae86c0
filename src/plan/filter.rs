//! A filter or a search, as a condition on one table.

use sea_query::{Expr, ExprTrait};
use serde_json::Value;

use super::condition::test;
use super::sql::{all, any, infix, parameter};
use super::table::Table;
use crate::catalog::Relation;
use crate::error::{Code, Result};
use crate::limits;
use crate::request::{Condition, Filter, Operator};

pub(super) fn filter(table: Table<'_>, filter: &Filter) -> Result<Expr> {
    let each =
        |members: &[Filter]| members.iter().map(|m| self::filter(table, m)).collect::<Result<_>>();
    match filter {
        Filter::All(members) => Ok(all(each(members)?)),
        Filter::Any(members) => Ok(any(each(members)?)),
        Filter::Not(inner) => Ok(self::filter(table, inner)?.not()),
        Filter::Test(Condition { subject, operator, value }) => {
            if let Some(operand) = table.named_operand(subject)? {
                return test(operand, *operator, value);
            }
            match table.split_relation(subject) {
                Some((relation, Some(field))) => {
                    by_related_field(table, relation, field, *operator, value)
                }
                Some((relation, None)) => by_membership(table, relation, *operator, value),
                None => Err(table.unknown(Code::UnknownFilterField, subject)),
            }
        }
    }
}

/// Some related row matches. With a negative operator, none matches its positive.
fn by_related_field(
    table: Table<'_>,
    relation: &Relation,
    field: &str,
    operator: Operator,
    value: &Value,
) -> Result<Expr> {
    let (target, mut select) = table.related(relation)?;
    let operand = target
        .named_operand(field)?
        .ok_or_else(|| target.collection.unknown_field(Code::UnknownFilterField, field))?;
    select.and_where(test(operand, operator.denies().unwrap_or(operator), value)?);
    Ok(if operator.denies().is_some() { Expr::not_exists(select) } else { Expr::exists(select) })
}

/// A relation's own name stands for the keys of the related rows.
fn by_membership(
    table: Table<'_>,
    relation: &Relation,
    operator: Operator,
    value: &Value,
) -> Result<Expr> {
    let refuse = |fault: String| {
        Code::UnsupportedRelationFilterOperator.because(format!(
            "{0:?} is a relation, {fault}. Filter on one of its fields instead, as \"{0}.field\".",
            relation.name
        ))
    };
    let (target, select) = table.related(relation)?;
    let operator = match operator {
        Operator::IsNull => return Ok(Expr::not_exists(select)),
        Operator::IsNotNull => return Ok(Expr::exists(select)),
        Operator::Equal | Operator::NotEqual | Operator::In | Operator::NotIn => operator,
        Operator::Contains => Operator::Equal,
        Operator::ContainsAny => Operator::In,
        other => return Err(refuse(format!("to which {:?} does not apply", other.name()))),
    };
    match target.collection.key[..] {
        [key] => {
            by_related_field(table, relation, &target.collection.fields[key].name, operator, value)
        }
        _ => Err(refuse("and its rows have no one-field key to compare".to_owned())),
    }
}

/// Every term occurs in some text field.
pub(super) fn search(table: Table<'_>, text: &str) -> Result<Expr> {
    let terms = search_terms(text);
    if terms.len() > limits::SEARCH_TERMS {
        return Err(Code::QueryTooLarge.because(format!(
            "`searchString` takes at most {} words. Put a phrase in double quotes.",
            limits::SEARCH_TERMS
        )));
    }
    if text.contains('\0') {
        return Err(Code::BadRequest.because("`searchString` cannot hold a NUL character."));
    }
    let fields = table.collection.readable_fields().filter(|field| field.value_type.is_text());
    let occurs = |term: &str| {
        let pattern =
            format!("%{}%", term.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_"));
        any(fields
            .clone()
            .map(|field| infix(table.column(field), "ILIKE", parameter(&pattern)))
            .collect())
    };
    Ok(all(terms.into_iter().map(occurs).collect()))
}

/// Words, and phrases in double quotes. Text with neither is one term, as it stands.
fn search_terms(text: &str) -> Vec<&str> {
    let mut terms = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() && terms.len() <= limits::SEARCH_TERMS {
        let phrase = rest.strip_prefix('"').and_then(|inner| inner.split_once('"'));
        let (term, after) =
            phrase.or_else(|| rest.split_once(char::is_whitespace)).unwrap_or((rest, ""));
        terms.extend(Some(term).filter(|term| !term.is_empty()));
        rest = after.trim_start();
    }
    if terms.is_empty() { vec![text] } else { terms }
}
