//! The policies that nobody has to write. Their conditions are in `policies/`.

use super::condition::{Condition, Scope, roles_test};
use super::rule::Rule;
use super::{Audience, Claim, Operation, Policy};
use crate::model::names::{NAME_BYTES, start_of};
use crate::model::node::Result;
use crate::model::{Collection, Model, Purpose, Relation, RelationKind, TableName, identifier};

const WRITES: [Operation; 3] = [Operation::Insert, Operation::Update, Operation::Delete];

const ADMIN_READ: &str = "default_admin_read";
const ADMIN_WRITE: &str = "default_admin_write";
const SELF_READ: &str = "default_self_read";
const REQUIRE_ADMIN: &str = "require_admin_write";
const TENANT_SCOPE: &str = "tenant_scope";
const EDGE_READ: &str = "default_edge_read";
const EDGE_WRITE: &str = "default_edge_write";

/// The condition in one of the files, with its blanks filled.
macro_rules! condition {
    ($file:literal $(, $blank:ident = $value:expr)* $(,)?) => {
        without_heading(&format!(include_str!(concat!("../../../policies/", $file)) $(, $blank = $value)*))
    };
}

fn without_heading(mut text: &str) -> String {
    while let Some((_, rest)) = text.split_once('\n').filter(|_| text.starts_with("--")) {
        text = rest;
    }
    text.trim_end().to_owned()
}

pub(crate) fn is_built_in(name: &str) -> bool {
    let (stem, suffixes) =
        match WRITES.iter().find_map(|operation| name.strip_suffix(&format!("_{operation}"))) {
            Some(stem) => (stem, &[ADMIN_WRITE, REQUIRE_ADMIN, EDGE_WRITE][..]),
            None => (name, &[ADMIN_READ, SELF_READ, TENANT_SCOPE, EDGE_READ][..]),
        };
    suffixes.iter().any(|suffix| stem.ends_with(&format!("_{suffix}")))
}

pub(crate) fn for_admins(table: &TableName) -> Vec<Policy> {
    let is_admin = condition!("default_admin.sql");
    let all = std::iter::once(one(table, ADMIN_READ, Operation::Select, &is_admin)).chain(writes(
        table,
        ADMIN_WRITE,
        &is_admin,
    ));
    all.map(|policy| Policy { audience: Audience::Admins, ..policy }).collect()
}

pub(super) fn for_collection(collection: &Collection) -> Vec<Policy> {
    let table = &collection.table;
    let restrictive = |policy| Policy { is_restrictive: true, ..policy };
    let mut policies = if collection.has_default_policies { for_admins(table) } else { Vec::new() };
    if collection.purpose == Purpose::Accounts {
        if let Some(key) = collection.sole_key().filter(|_| collection.has_default_policies) {
            let (key, uid) = Claim::Uid.facing(&key.quoted_column(), key);
            policies.push(one(
                table,
                SELF_READ,
                Operation::Select,
                &condition!("users.sql", key = key, uid = uid),
            ));
        }
        policies.extend(
            writes(table, REQUIRE_ADMIN, &condition!("default_admin.sql")).map(restrictive),
        );
    }
    if let Some(tenant) = &collection.tenant {
        let condition = condition!(
            "tenant.sql",
            holds_bypass_role = roles_test("&&", &tenant.bypass_roles),
            is_own_tenant = tenant.holds(&identifier(&tenant.column)),
        );
        policies.push(restrictive(one(table, TENANT_SCOPE, Operation::All, &condition)));
    }
    policies
}

/// The policies of each junction in order. `rules` are those of each declared collection.
pub(super) fn for_junctions(model: &Model, rules: &[Vec<Rule<'_>>]) -> Result<Vec<Vec<Policy>>> {
    let sides: Vec<_> = std::iter::zip(&model.collections, rules)
        .flat_map(|(collection, rules)| {
            collection.relations.iter().map(move |relation| (collection, rules, relation))
        })
        .filter(|(collection, _, relation)| {
            relation.kind == RelationKind::ManyToMany && collection.has_default_policies
        })
        .collect();
    let for_junction = |junction: &Collection| {
        let table = &junction.table;
        let end = |column: &str, condition: &str| {
            let key = junction.on_column(column).and_then(|field| field.foreign_key.as_ref());
            Condition::of(key.map_or("false".to_owned(), |key| {
                let link = format!("{}.{}", table.sql(), identifier(column));
                condition!(
                    "junction.sql",
                    table = key.table.sql(),
                    key = identifier(&key.column),
                    link = link,
                    condition = condition
                )
            }))
        };
        let writer = |&(side, rules, relation): &(&Collection, &Vec<Rule<'_>>, &Relation)| {
            Ok(end(
                relation.hops[0].columns().1,
                &format!("({})", may_update(model, side, rules)?.sql),
            ))
        };
        let declaring = sides.iter().filter(|(_, _, relation)| relation.hops[0].table == *table);
        let writers = declaring.map(writer).collect::<Result<Vec<_>>>()?;
        if writers.is_empty() {
            return Ok(Vec::new());
        }
        let sees_both =
            Condition::all(junction.key().map(|field| end(&field.column, "true")).collect());
        let mut policies = for_admins(table);
        policies.push(one(table, EDGE_READ, Operation::Select, &sees_both.sql));
        policies.extend(writes(table, EDGE_WRITE, &Condition::any(writers).sql));
        Ok(policies)
    };
    model.collections[rules.len()..].iter().map(for_junction).collect()
}

/// Whether the caller may update the row `"_end"`. A rule that cannot be carried over lets nobody in.
fn may_update(model: &Model, side: &Collection, rules: &[Rule<'_>]) -> Result<Condition> {
    let scope = Scope::aliased(model, side, "\"_end\"".to_owned());
    let (mut permissive, mut required) = (Vec::new(), Vec::new());
    for rule in rules.iter().filter(|rule| rule.covers(Operation::Update)) {
        let (using, check) = rule.clauses(&scope)?;
        let both = if using.sql == check.sql { using } else { Condition::all(vec![using, check]) };
        match (rule.is_restrictive, both.is_raw || !rule.database_roles.is_empty()) {
            (true, true) => return Ok(Condition::of("false")),
            (true, false) => required.push(both),
            (false, true) => {}
            (false, false) => permissive.push(both),
        }
    }
    required.extend(
        (side.purpose == Purpose::Accounts).then(|| Condition::of(condition!("default_admin.sql"))),
    );
    required.push(Condition::any(permissive));
    Ok(Condition::all(required))
}

fn writes(table: &TableName, stem: &str, condition: &str) -> impl Iterator<Item = Policy> {
    WRITES
        .map(|operation| one(table, &format!("{stem}_{operation}"), operation, condition))
        .into_iter()
}

/// A long table name is cut, and not the suffix that says what the policy is.
fn one(table: &TableName, suffix: &str, operation: Operation, condition: &str) -> Policy {
    let name = format!("{}_{suffix}", start_of(&table.name, NAME_BYTES - suffix.len() - 1));
    Policy::new(name, operation, condition, condition)
}
