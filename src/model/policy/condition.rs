//! The expressions that `policy.*` builds, as SQL.

use serde_json::Value;

use super::Claim;
use crate::model::names::snake_case;
use crate::model::node::{Node, Result};
use crate::model::sql_text::{self, literal, literals};
use crate::model::{Collection, Field, Model, identifier};

const CONDITIONS: [&str; 13] = [
    "true",
    "false",
    "and",
    "or",
    "not",
    "compare",
    "rolesOverlap",
    "rolesContain",
    "authenticated",
    "registered",
    "serverContext",
    "existsIn",
    "raw",
];
const OPERANDS: [&str; 6] = ["field", "outerField", "literal", "authUid", "authRoles", "authClaim"];
const COMPARISONS: [(&str, &str); 6] =
    [("eq", "="), ("neq", "!="), ("lt", "<"), ("lte", "<="), ("gt", ">"), ("gte", ">=")];

const ROLES: &str = "string_to_array(rebase.roles(), ',')";
const IS_SIGNED_IN: &str = "rebase.uid() IS NOT NULL AND rebase.uid() NOT IN ('anonymous', 'anon')";

#[derive(Clone)]
pub(super) struct Condition {
    pub sql: String,
    /// Whether only an admin, or the server itself, can meet it.
    pub needs_admin: bool,
    /// Whether it holds raw SQL, which means nothing under another name for its table.
    pub is_raw: bool,
}

/// The rows that names refer to.
#[derive(Clone)]
pub(super) struct Scope<'m> {
    model: &'m Model,
    /// The row that is being judged, and what its columns are qualified with.
    checked: (&'m Collection, String),
    /// The same for the innermost `existsIn`.
    joined: Option<(&'m Collection, String)>,
    depth: usize,
}

enum Operand<'a> {
    Column(String, &'a Field),
    Claim(Claim<'a>),
    Null,
    Other(String),
}

impl Condition {
    pub fn of(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), needs_admin: false, is_raw: false }
    }

    /// One that does not depend on the row, and so is evaluated once for a statement.
    fn once(sql: &str, needs_admin: bool) -> Self {
        Self { needs_admin, ..Self::of(format!("(SELECT {sql})")) }
    }

    pub fn signed_in(is_account_needed: bool) -> Self {
        let is_no_guest = if is_account_needed { " AND NOT rebase.is_anonymous()" } else { "" };
        Self::once(&format!("{IS_SIGNED_IN}{is_no_guest}"), false)
    }

    pub fn holds_any_role(roles: &[String]) -> Self {
        Self::once(&roles_test("&&", roles), roles == ["admin"])
    }

    pub fn all(parts: Vec<Self>) -> Self {
        Self {
            needs_admin: parts.iter().any(|part| part.needs_admin),
            ..Self::joined(parts, " AND ", "true")
        }
    }

    pub fn any(parts: Vec<Self>) -> Self {
        let needs_admin = !parts.is_empty() && parts.iter().all(|part| part.needs_admin);
        Self { needs_admin, ..Self::joined(parts, " OR ", "false") }
    }

    pub fn negated(self) -> Self {
        Self { sql: format!("NOT ({})", self.sql), needs_admin: false, ..self }
    }

    fn joined(mut parts: Vec<Self>, keyword: &str, if_empty: &str) -> Self {
        if parts.len() <= 1 {
            return parts.pop().unwrap_or_else(|| Self::of(if_empty));
        }
        let sql: Vec<_> = parts.iter().map(|part| format!("({})", part.sql)).collect();
        Self { is_raw: parts.iter().any(|part| part.is_raw), ..Self::of(sql.join(keyword)) }
    }
}

pub(super) fn roles_test(operator: &str, roles: &[String]) -> String {
    let mut roles = roles.to_vec();
    roles.sort();
    format!("{ROLES} {operator} ARRAY[{}]::text[]", literals(roles))
}

impl<'m> Scope<'m> {
    pub fn of(model: &'m Model, collection: &'m Collection) -> Self {
        Self::aliased(model, collection, collection.table.sql())
    }

    pub fn aliased(model: &'m Model, collection: &'m Collection, alias: String) -> Self {
        Self { model, checked: (collection, alias), joined: None, depth: 0 }
    }

    pub fn collection(&self) -> &'m Collection {
        self.checked.0
    }

    pub fn condition(&self, node: &Node<'_>) -> Result<Condition> {
        node.object()?;
        let each = || {
            node.get("operands")
                .items()?
                .iter()
                .map(|operand| self.condition(operand))
                .collect::<Result<_>>()
        };
        Ok(match node.get("kind").required_choice(&CONDITIONS)? {
            "and" => Condition::all(each()?),
            "or" => Condition::any(each()?),
            "not" => self.condition(&node.get("operand"))?.negated(),
            "compare" => self.comparison(node)?,
            "rolesOverlap" => Condition::holds_any_role(&roles_of(node)?),
            "rolesContain" => {
                let roles = roles_of(node)?;
                Condition::once(&roles_test("@>", &roles), roles.iter().any(|role| role == "admin"))
            }
            "authenticated" => Condition::signed_in(false),
            "registered" => Condition::signed_in(true),
            "serverContext" => Condition::once("rebase.uid() IS NULL", true),
            "existsIn" => self.exists(node)?,
            "raw" => self.raw(&node.get("sql"))?,
            constant => Condition::of(constant),
        })
    }

    /// The row's `ownerField` is the caller.
    pub fn owner(&self, node: &Node<'_>) -> Result<Condition> {
        let (column, field) = column(&self.checked, node)?;
        Ok(Condition::of(Claim::Uid.equals(&column, field)))
    }

    pub fn raw(&self, node: &Node<'_>) -> Result<Condition> {
        let (collection, qualifier) = &self.checked;
        let column = |name: &str| {
            let column = collection
                .field(name)
                .map_or_else(|| snake_case(name), |field| field.column.clone());
            if column.is_empty() {
                Err(format!("names no column in {{{name}}}."))
            } else {
                Ok(format!("{qualifier}.{}", identifier(&column)))
            }
        };
        let sql = sql_text::expression(node.text()?, column).map_err(|fault| node.fault(fault))?;
        Ok(Condition { is_raw: true, ..Condition::of(sql) })
    }

    fn exists(&self, node: &Node<'_>) -> Result<Condition> {
        let other = &self.model.collections[self.model.named_by(&node.get("collection"))?];
        let alias = format!("\"_ex{}\"", self.depth);
        let inner =
            Self { joined: Some((other, alias.clone())), depth: self.depth + 1, ..self.clone() };
        let matching = inner.condition(&node.get("where"))?;
        // A deleted membership, say, must stop counting even while its row is kept.
        let is_live = other
            .soft_delete
            .iter()
            .map(|stamp| Condition::of(format!("{alias}.{} IS NULL", identifier(stamp))));
        let Condition { sql, is_raw, .. } =
            Condition::all(std::iter::once(matching).chain(is_live).collect());
        Ok(Condition {
            is_raw,
            ..Condition::of(format!(
                "EXISTS (SELECT 1 FROM {} {alias} WHERE {sql})",
                other.table.sql()
            ))
        })
    }

    fn comparison(&self, node: &Node<'_>) -> Result<Condition> {
        let word = node.get("op").required_choice(&COMPARISONS.map(|(word, _)| word))?;
        let operator = COMPARISONS
            .iter()
            .find(|(known, _)| *known == word)
            .map_or("=", |(_, operator)| operator);
        // As text, a uid that the column cannot hold is unequal to it, and not unknown.
        let sides = |column: &str, field: &Field, claim: Claim<'_>| match claim {
            Claim::Uid if word == "neq" => Ok((format!("({column})::text"), claim.text())),
            _ if matches!(word, "eq" | "neq") || claim.can_rank(field) => {
                Ok(claim.facing(column, field))
            }
            _ => Err(node.fault(format!(
                "would rank {:?} and a claim as text. Use policy.raw, with a cast of the claim.",
                field.name
            ))),
        };
        let (left, right) =
            match (self.operand(&node.get("left"))?, self.operand(&node.get("right"))?) {
                (Operand::Column(column, field), Operand::Claim(claim)) => {
                    sides(&column, field, claim)?
                }
                (Operand::Claim(claim), Operand::Column(column, field)) => {
                    let (column, claim) = sides(&column, field, claim)?;
                    (claim, column)
                }
                (Operand::Null, other) | (other, Operand::Null) if matches!(word, "eq" | "neq") => {
                    return Ok(Condition::of(format!(
                        "{} IS {}NULL",
                        other.sql(),
                        if word == "eq" { "" } else { "NOT " }
                    )));
                }
                (left, right) => (left.sql(), right.sql()),
            };
        Ok(Condition::of(format!("{left} {operator} {right}")))
    }

    fn operand<'a>(&'a self, node: &Node<'a>) -> Result<Operand<'a>> {
        node.object()?;
        let named =
            |row| column(row, &node.get("name")).map(|(sql, field)| Operand::Column(sql, field));
        Ok(match node.get("kind").required_choice(&OPERANDS)? {
            "field" => named(self.joined.as_ref().unwrap_or(&self.checked))?,
            "outerField" => named(&self.checked)?,
            "authUid" => Operand::Claim(Claim::Uid),
            "authClaim" => Operand::Claim(Claim::Custom(node.get("name").text()?)),
            "authRoles" => Operand::Other(format!("(SELECT {ROLES})")),
            _ => match node.value().get("value") {
                Some(Value::Null) => Operand::Null,
                Some(Value::String(text)) if !text.contains('\0') => Operand::Other(literal(text)),
                Some(value @ (Value::Number(_) | Value::Bool(_))) => {
                    Operand::Other(value.to_string())
                }
                _ => return Err(node.get("value").expected("text, a number, a boolean or null")),
            },
        })
    }
}

impl Operand<'_> {
    fn sql(self) -> String {
        match self {
            Self::Column(sql, _) | Self::Other(sql) => sql,
            Self::Claim(claim) => claim.text(),
            Self::Null => "NULL".to_owned(),
        }
    }
}

fn column<'m>(
    (collection, qualifier): &(&'m Collection, String),
    name: &Node<'_>,
) -> Result<(String, &'m Field)> {
    let field = collection.named_by(name)?;
    Ok((format!("{qualifier}.{}", field.quoted_column()), field))
}

fn roles_of(node: &Node<'_>) -> Result<Vec<String>> {
    let roles = node.get("roles");
    if roles.is_given() { roles.texts() } else { Err(roles.expected("a list")) }
}
