//! One entry of `securityRules`, and the policies that it becomes.

use serde_json::{Map, Value};

use super::condition::{Condition, Scope};
use super::{Audience, Operation, Policy, fitted};
use crate::model::names::digest;
use crate::model::node::{Fault, Node, Result};

const OPERATIONS: [&str; 5] = ["select", "insert", "update", "delete", "all"];

/// The keys that go into a policy's name, in order, and what they are called there.
const HASHED: [(&str, &str); 11] = [
    ("access", "a"),
    ("mode", "m"),
    ("operation", "op"),
    ("operations", "ops"),
    ("ownerField", "own"),
    ("roles", "rol"),
    ("pgRoles", "pg"),
    ("using", "u"),
    ("withCheck", "w"),
    ("condition", "c"),
    ("check", "ch"),
];

pub(super) struct Rule<'a> {
    node: Node<'a>,
    operations: Vec<Operation>,
    pub is_restrictive: bool,
    pub database_roles: Vec<String>,
}

impl<'a> Rule<'a> {
    pub fn read(node: Node<'a>) -> Result<Self> {
        let keys = HASHED.iter().map(|(key, _)| *key).chain(["name", "description"]);
        node.allow_only(&keys.collect::<Vec<_>>())?;
        let listed = node.get("operations").items()?;
        let named =
            if listed.is_empty() { Vec::from_iter(node.get("operation").given()) } else { listed };
        let operation = |node: &Node<'_>| {
            Ok(node.required_choice(&OPERATIONS)?.parse().unwrap_or(Operation::Select))
        };
        let operations = named.iter().map(operation).collect::<Result<Vec<_>>>()?;
        let mut database_roles = node.get("pgRoles").texts()?;
        database_roles.sort();
        Ok(Self {
            operations: if operations.is_empty() { vec![Operation::All] } else { operations },
            is_restrictive: node.get("mode").choice(&["permissive", "restrictive"])?
                == Some("restrictive"),
            database_roles,
            node,
        })
    }

    pub fn fault(&self, message: String) -> Fault {
        self.node.fault(message)
    }

    pub fn covers(&self, operation: Operation) -> bool {
        self.operations.iter().any(|own| [operation, Operation::All].contains(own))
    }

    pub fn policies(&self, scope: &Scope<'_>) -> Result<Vec<Policy>> {
        let (using, check) = self.clauses(scope)?;
        let policy = |(name, &operation)| {
            let policy = Policy::new(name, operation, &using.sql, &check.sql);
            let needs_admin = (policy.using.is_none() || using.needs_admin)
                && (policy.check.is_none() || check.needs_admin);
            let audience = match &self.database_roles[..] {
                [] if needs_admin && !self.is_restrictive => Audience::Admins,
                [] => Audience::Everybody,
                roles => Audience::Roles(roles.to_vec()),
            };
            Policy { is_restrictive: self.is_restrictive, audience, ..policy }
        };
        Ok(std::iter::zip(self.names(&scope.collection().table.name)?, &self.operations)
            .map(policy)
            .collect())
    }

    /// USING, and WITH CHECK.
    pub fn clauses(&self, scope: &Scope<'_>) -> Result<(Condition, Condition)> {
        let node = &self.node;
        let all_of = |parts: Vec<Option<Result<Condition>>>| {
            let parts = parts.into_iter().flatten().collect::<Result<Vec<_>>>()?;
            Ok((!parts.is_empty()).then(|| Condition::all(parts)))
        };
        let access = node.get("access").choice(&["public", "authenticated", "registered"])?;
        // Where several are given they all apply, so that none is dropped in silence.
        let base = all_of(vec![
            node.get("condition").given().map(|condition| scope.condition(&condition)),
            node.get("using").given().map(|sql| scope.raw(&sql)),
            access.map(|who| {
                Ok(if who == "public" {
                    Condition::of("true")
                } else {
                    Condition::signed_in(who == "registered")
                })
            }),
            node.get("ownerField").given().map(|field| scope.owner(&field)),
        ])?;
        let check = all_of(vec![
            node.get("check").given().map(|condition| scope.condition(&condition)),
            node.get("withCheck").given().map(|sql| scope.raw(&sql)),
        ])?;

        let roles = node.get("roles").texts()?;
        let for_roles = |clause: Option<Condition>| {
            let holds_role = Condition::holds_any_role(&roles);
            match (roles.is_empty(), self.is_restrictive) {
                (true, _) => clause.unwrap_or_else(|| Condition::of("false")),
                (false, false) => Condition::all(clause.into_iter().chain([holds_role]).collect()),
                (false, true) => {
                    Condition::any([holds_role.negated()].into_iter().chain(clause).collect())
                }
            }
        };
        Ok((for_roles(base.clone()), for_roles(check.or(base))))
    }

    fn names(&self, table: &str) -> Result<Vec<String>> {
        let (given, hash) = (self.node.get("name").optional_text()?, self.hash());
        let name = |(index, &operation): (usize, &Operation)| {
            let name = match (given, self.operations.len()) {
                (Some(name), 1) => name.to_owned(),
                (Some(name), _) => format!("{name}_{operation}"),
                (None, 1) => format!("{table}_{operation}_{hash}"),
                (None, _) => format!("{table}_{operation}_{hash}_{index}"),
            };
            (name, operation)
        };
        Ok(fitted(&self.operations.iter().enumerate().map(name).collect::<Vec<_>>()))
    }

    fn hash(&self) -> String {
        let entry = |(key, short): (&'static str, &str)| {
            let mut value = self.node.get(key).given()?.value().clone();
            if let Value::Array(items) = &mut value {
                items.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
            }
            Some((short.to_owned(), value))
        };
        digest(
            &Value::Object(HASHED.into_iter().filter_map(entry).collect::<Map<_, _>>()).to_string(),
            7,
        )
    }
}
