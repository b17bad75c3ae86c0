//! A filter, as a condition on one table.

use sea_query::{Expr, ExprTrait};
use serde_json::Value;

use super::condition::test;
use super::sql::{all, any};
use super::table::Table;
use crate::catalog::Relation;
use crate::error::{Code, Result};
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
