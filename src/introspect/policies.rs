//! A table's own policies, as conditions that Postgres can be asked about any row.

use std::collections::HashMap;

use serde::Deserialize;

use crate::db::Owner;
use crate::error::Result;
use crate::model::policy::Operation;
use crate::value::array_literal;

#[derive(Deserialize, Default)]
pub(crate) struct TablePolicies {
    pub is_enforced: bool,
    pub version: String,
    pub granted: Vec<Operation>,
    pub policies: Vec<Policy>,
}

#[derive(Deserialize, Clone)]
pub(crate) struct Policy {
    pub name: String,
    pub operation: Operation,
    pub is_restrictive: bool,
    pub roles: Vec<String>,
    /// Whether it applies to the role that was asked about.
    pub binds: bool,
    pub using: Option<String>,
    pub check: Option<String>,
}

/// Which of a write's two rows a condition is about.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Version {
    Stored,
    New,
}

/// Something that a policy's verdict can depend on.
#[derive(Deserialize)]
pub(crate) struct Dependency {
    pub policy: String,
    pub table: u32,
    /// Whether it looks at other rows of that table than the one in hand.
    pub is_read: bool,
    /// Whether it does so past the caller's own policies.
    pub is_elevated: bool,
    pub column: Option<String>,
}

pub(crate) async fn of_tables(
    owner: &Owner<'_>,
    oids: &[u32],
    role: &str,
) -> Result<HashMap<u32, TablePolicies>> {
    if oids.is_empty() {
        return Ok(HashMap::new());
    }
    let oids = array_literal(oids.iter().map(u32::to_string));
    owner.json(include_str!("../../sql/catalog/verdicts.sql"), &[&oids, role]).await
}

pub(crate) async fn dependencies(owner: &Owner<'_>, table: u32) -> Result<Vec<Dependency>> {
    owner.json(include_str!("../../sql/catalog/reach.sql"), &[&table.to_string()]).await
}

impl TablePolicies {
    /// The policies that have a say on one row of an operation, each with its condition.
    pub fn on(&self, operation: Operation, row: Version) -> impl Iterator<Item = (&Policy, &str)> {
        let covering = self
            .policies
            .iter()
            .filter(move |policy| [operation, Operation::All].contains(&policy.operation));
        covering.filter_map(move |policy| {
            let check = policy
                .check
                .as_deref()
                .filter(|_| row == Version::New && operation != Operation::Select);
            Some((policy, check.or(policy.using.as_deref())?))
        })
    }

    /// All that an operation asks of a stored row, as Postgres would put it together.
    pub fn condition(&self, operation: Operation) -> String {
        if !self.is_enforced {
            return "true".to_owned();
        }
        let of_mode = |is_restrictive| {
            let binding = self
                .on(operation, Version::Stored)
                .filter(move |(policy, _)| policy.binds && policy.is_restrictive == is_restrictive);
            binding.map(|(_, condition)| format!("({condition})"))
        };
        let any = of_mode(false)
            .reduce(|all, next| format!("{all} OR {next}"))
            .unwrap_or_else(|| "false".to_owned());
        of_mode(true).fold(format!("({any})"), |all, next| format!("{all} AND {next}"))
    }
}
