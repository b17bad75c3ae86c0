//! A collection in its place in a statement, and the things in it that a caller can name.

use sea_query::{Expr, ExprTrait, IntoTableRef, JoinType, SelectStatement, TableRef};
use serde_json::Value;

use super::sql::{all, cast, infix, parameter};
use crate::catalog::{Catalog, Collection, Field, Relation, Step};
use crate::error::{Code, Error, Result, quoted};
use crate::limits;
use crate::value::{Scalar, ValueType, array_literal};

/// One alias for each depth: the root, each include, and a relation filter inside the last.
const ALIASES: [&str; limits::INCLUDE_DEPTH + 2] = ["t0", "t1", "t2", "t3", "t4"];
const JUNCTION_ALIASES: [&str; ALIASES.len()] = ["j0", "j1", "j2", "j3", "j4"];

#[derive(Clone, Copy)]
pub(super) struct Table<'c> {
    pub catalog: &'c Catalog,
    pub collection: &'c Collection,
    pub alias: &'static str,
    depth: usize,
}

/// Something to compare or sort by.
#[derive(Clone)]
pub(super) struct Operand<'c> {
    pub expr: Expr,
    pub value_type: &'c ValueType,
    /// The field that it is, or that it is a path into.
    pub field: &'c Field,
    pub is_path: bool,
}

impl<'c> Table<'c> {
    pub fn root(catalog: &'c Catalog, name: &str) -> Result<Self> {
        Ok(Self { catalog, collection: catalog.collection(name)?, alias: ALIASES[0], depth: 0 })
    }

    pub fn reference(self) -> TableRef {
        (self.collection.schema.clone(), self.collection.table.clone())
            .into_table_ref()
            .alias(self.alias)
    }

    pub fn guard(self) -> Expr {
        Expr::cust(self.collection.guard.clone())
    }

    /// Every read of a table starts here, and so carries its guard.
    pub fn select(self) -> SelectStatement {
        let mut select = SelectStatement::new();
        select.from(self.reference()).and_where(self.guard());
        select
    }

    pub fn column(self, field: &Field) -> Expr {
        Expr::col((self.alias, field.column.clone()))
    }

    /// The rows that a relation leads to from the current row of this table.
    pub fn related(self, relation: &Relation) -> Result<(Self, SelectStatement)> {
        let depth = self.depth + 1;
        let enter = |step: &Step, aliases: &[&'static str]| {
            Ok::<_, Error>(Self {
                collection: self.catalog.at(step.to)?,
                alias: aliases[depth],
                depth,
                ..self
            })
        };
        let (first, last) = (&relation.steps[0], &relation.steps[relation.steps.len() - 1]);
        let target = enter(last, &ALIASES)?;
        let mut select = target.select();
        if relation.steps.len() == 1 {
            select.and_where(self.joined_to(target, first));
        } else {
            let junction = enter(first, &JUNCTION_ALIASES)?;
            select
                .join(JoinType::Join, junction.reference(), junction.joined_to(target, last))
                .and_where(junction.guard())
                .and_where(self.joined_to(junction, first));
        }
        Ok((target, select))
    }

    fn joined_to(self, other: Self, step: &Step) -> Expr {
        let field =
            |table: Self, position: usize| table.operand(&table.collection.fields[position]);
        all(step
            .on
            .iter()
            .map(|&(own, theirs)| field(other, theirs).compared("=", field(self, own).expr))
            .collect())
    }

    pub fn operand(self, field: &'c Field) -> Operand<'c> {
        let expr = comparable(self.column(field), field);
        Operand { expr, value_type: &field.value_type, field, is_path: false }
    }

    /// A field, a `belongsTo` relation standing for its key, or the text at a JSON path.
    pub fn named_operand(self, name: &str) -> Result<Option<Operand<'c>>> {
        static TEXT: ValueType = ValueType { scalar: Scalar::Text, is_array: false };

        if let Some(field) = self.collection.field(name).or_else(|| self.foreign_key(name)) {
            return Ok(Some(self.operand(field)));
        }
        let Some((field, path)) = name
            .split_once("->")
            .and_then(|(head, path)| Some((self.collection.field(head)?, path)))
        else {
            return Ok(None);
        };
        let keys = path.split("->").map(|key| key.strip_prefix('>').unwrap_or(key));
        let refuse = |fault: &str| {
            Err(Code::InvalidFilterField.because(format!("{} {fault}", quoted(name))))
        };
        if !field.value_type.is_json() {
            return refuse(&format!(
                "is a JSON path, but {:?} is {}.",
                field.name, field.type_name
            ));
        }
        if keys.clone().any(|key| key.is_empty() || key.contains('\0') || key.starts_with('\'')) {
            return refuse("is not a JSON path. Write it as meta->address->>city, without quotes.");
        }
        let expr = infix(self.column(field), "#>>", parameter(array_literal(keys)));
        Ok(Some(Operand { expr, value_type: &TEXT, field, is_path: true }))
    }

    fn foreign_key(self, relation: &str) -> Option<&'c Field> {
        let relation = self.collection.relation(relation).filter(|r| r.holds_foreign_key())?;
        match relation.steps[0].on[..] {
            [(own, _)] => Some(&self.collection.fields[own]),
            _ => None,
        }
    }

    /// Splits `relation.rest`. A relation's own name may hold a dot.
    pub fn split_relation(self, name: &str) -> Option<(&'c Relation, Option<&str>)> {
        let whole = self.collection.relation(name).map(|relation| (relation, None));
        whole.or_else(|| {
            let rest = |relation: &Relation| name.strip_prefix(&relation.name)?.strip_prefix('.');
            self.collection
                .relations
                .iter()
                .find_map(|relation| Some((relation, Some(rest(relation)?))))
        })
    }

    /// The error for a name that is neither a field nor a relation.
    pub fn unknown(self, code: Code, name: &str) -> Error {
        let fields = self.collection.readable_fields().map(|field| field.name.as_str());
        let relations = self.catalog.open_relations(self.collection).map(|r| r.name.as_str());
        self.collection.unknown(code, "field or relation", name, fields.chain(relations))
    }
}

impl Operand<'_> {
    /// A caller's value in the form of this operand's type.
    pub fn encode(&self, value: &Value, code: Code) -> Result<String> {
        self.value_type.encode(value).map_err(|misfit| self.refuse(code, &misfit))
    }

    /// A parameter that can stand opposite this operand.
    pub fn counterpart(&self, text: String) -> Expr {
        if self.is_path { parameter(text) } else { comparable(parameter(text), self.field) }
    }

    pub fn compared(self, operator: &'static str, other: Expr) -> Expr {
        compare((!self.is_path).then_some(self.field), self.expr, operator, other)
    }

    pub fn is_null(&self) -> Expr {
        is_null((!self.is_path).then_some(self.field), self.expr.clone())
    }

    pub fn refuse(&self, code: Code, fault: &str) -> Error {
        code.because(format!("{:?} {fault}", self.field.name))
    }
}

fn comparable(expr: Expr, field: &Field) -> Expr {
    match &field.compare_as {
        Some(type_name) => cast(expr, type_name),
        None => expr,
    }
}

/// Compares by the field's own operator. Left to the search path, a `citext` could be compared as
/// `text` while it is sorted as `citext`.
pub(super) fn compare(
    field: Option<&Field>,
    left: Expr,
    operator: &'static str,
    right: Expr,
) -> Expr {
    match field.and_then(|field| field.operator_schema.as_ref()) {
        Some(schema) => {
            Expr::cust_with_exprs(format!("$1 OPERATOR({schema}.{operator}) $2"), [left, right])
        }
        None => infix(left, operator, right),
    }
}

pub(super) fn is_null(field: Option<&Field>, value: Expr) -> Expr {
    // `IS NULL` also holds for a composite value whose parts are all NULL.
    if field.is_some_and(|field| field.value_type.scalar == Scalar::Other) {
        infix(value, "IS NOT DISTINCT FROM", Expr::null())
    } else {
        value.is_null()
    }
}
