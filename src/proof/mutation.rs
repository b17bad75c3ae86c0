//! The ways to break a policy, each of which some test should notice.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;

use super::stage::Stage;
use crate::caller::Caller;
use crate::catalog::Collection;
use crate::introspect::policies::{self, Policy, TablePolicies};
use crate::model::identifier;
use crate::model::policy::{self as declared, Audience, Operation, PUBLIC, Targets, built_in};

const SAYS_SO: &str = "the policy says that already";
const IS_MASKED: &str = "the select policies hide every row that it refuses";
const IS_FOR_OTHERS: &str = "the policy is for a role that no caller has";

#[derive(Serialize)]
pub(crate) struct Mutation {
    pub collection: String,
    /// Absent if the change is to the whole table.
    pub policy: Option<String>,
    pub change: Change,
    #[serde(flatten)]
    pub fate: Fate,
    #[serde(skip)]
    apply: String,
    #[serde(skip)]
    undo: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Change {
    #[strum(to_string = "dropped")]
    Dropped,
    #[strum(to_string = "always true")]
    AlwaysTrue,
    #[strum(to_string = "always false")]
    AlwaysFalse,
    #[strum(to_string = "with its check always true")]
    CheckAlwaysTrue,
    #[strum(to_string = "row-level security off")]
    RlsOff,
}

#[derive(PartialEq, Eq, Serialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub(crate) enum Fate {
    Unnoticed,
    Noticed {
        by: String,
    },
    /// No test could tell it from the original.
    Skipped {
        because: &'static str,
    },
}

/// A table's policies, and whom they bind.
struct Guards<'a> {
    collection: &'a Collection,
    is_enforced: bool,
    policies: Vec<(Policy, Binds)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Binds {
    Users,
    OnlyAdmins,
    NoCaller,
}

impl Mutation {
    /// For every collection that is a table. Built-in policies are left alone unless they are asked for.
    pub(super) async fn all(stage: &Stage<'_>, with_built_in: bool) -> Result<Vec<Self>> {
        let tables: Vec<_> =
            stage.catalog.named_collections().filter(|collection| !collection.is_view).collect();
        let mut mutations = Vec::new();
        for guards in Guards::of(stage, &tables).await? {
            let chosen = guards
                .policies
                .iter()
                .filter(|(policy, _)| with_built_in || !built_in::is_built_in(&policy.name));
            for (policy, binds) in chosen {
                let changes = [Change::Dropped, Change::AlwaysTrue, Change::AlwaysFalse];
                let has_two_conditions = policy.using.is_some()
                    && policy.check.is_some()
                    && policy.check != policy.using;
                let changes = changes
                    .into_iter()
                    .chain(has_two_conditions.then_some(Change::CheckAlwaysTrue));
                mutations.extend(changes.map(|change| guards.breaking(policy, *binds, change)));
            }
            mutations.push(guards.opening());
        }
        Ok(mutations)
    }

    pub(super) async fn opening(stage: &Stage<'_>, collection: &str) -> Result<Self> {
        Ok(Guards::of(stage, &[stage.catalog.even_if_closed(collection)?])
            .await?
            .remove(0)
            .opening())
    }
}

impl Stage<'_> {
    pub async fn under<T>(&self, mutation: &Mutation, work: impl Future<Output = T>) -> Result<T> {
        let owner = self.scratch.login.owner();
        owner.execute(&mutation.apply).await?;
        let outcome = work.await;
        owner.execute(&mutation.undo).await?;
        Ok(outcome)
    }
}

impl<'a> Guards<'a> {
    async fn of(stage: &Stage<'_>, collections: &[&'a Collection]) -> Result<Vec<Self>> {
        let (engine, mut for_each) =
            (&stage.scratch.engine, Vec::<HashMap<u32, TablePolicies>>::new());
        let oids: Vec<_> = collections.iter().map(|collection| collection.oid).collect();
        for caller in [Caller::service(), Caller::user("somebody"), Caller::user("")] {
            let role = engine.session(caller).catalog().await?.role.clone();
            for_each.push(policies::of_tables(&stage.scratch.login.owner(), &oids, &role).await?);
        }
        let guards = |collection: &&'a Collection| {
            let seen: Vec<_> =
                for_each.iter().filter_map(|tables| tables.get(&collection.oid)).collect();
            let binds = |at: usize| match seen.iter().rposition(|table| table.policies[at].binds) {
                Some(0) => Binds::OnlyAdmins,
                Some(_) => Binds::Users,
                None => Binds::NoCaller,
            };
            let policies =
                seen.iter().take(1).flat_map(|table| table.policies.iter().cloned().enumerate());
            Self {
                collection,
                is_enforced: seen.iter().any(|table| table.is_enforced),
                policies: policies.map(|(at, policy)| (policy, binds(at))).collect(),
            }
        };
        Ok(collections.iter().map(guards).collect())
    }

    fn breaking(&self, policy: &Policy, binds: Binds, change: Change) -> Mutation {
        let constant = |value: &str| {
            // Its role is all that keeps others out of an admins' policy.
            let is_widened = change == Change::AlwaysTrue && binds == Binds::OnlyAdmins;
            let audience = if is_widened {
                Audience::Everybody
            } else {
                Audience::Roles(policy.roles.clone())
            };
            let plain = declared::Policy::new(policy.name.clone(), policy.operation, value, value);
            self.creating(&declared::Policy {
                is_restrictive: policy.is_restrictive,
                audience,
                ..plain
            })
        };
        let replacement = match change {
            Change::AlwaysTrue => constant("true"),
            Change::AlwaysFalse => constant("false"),
            Change::CheckAlwaysTrue => {
                self.restoring(&Policy { check: Some("true".to_owned()), ..policy.clone() })
            }
            Change::Dropped | Change::RlsOff => String::new(),
        };
        let dropping = self.dropping(&policy.name);
        Mutation {
            collection: self.collection.name.clone(),
            policy: Some(policy.name.clone()),
            change,
            fate: self.fate(self.why_idle(policy, binds, change)),
            apply: format!("{dropping}{replacement}"),
            undo: format!("{dropping}{}", self.restoring(policy)),
        }
    }

    /// The engine closes a table whose row-level security is really off, which any test would
    /// notice, though other clients would find it open. So the policies are opened instead.
    fn opening(&self) -> Mutation {
        let open = declared::Policy::new("rebase open".to_owned(), Operation::All, "true", "true");
        let restrictive = || {
            self.policies.iter().map(|(policy, _)| policy).filter(|policy| policy.is_restrictive)
        };
        let is_open_for =
            |operation| self.for_users(operation).any(|policy| is_always(policy, "true"));
        let is_open =
            restrictive().next().is_none() && Operation::EACH.into_iter().all(is_open_for);
        Mutation {
            collection: self.collection.name.clone(),
            policy: None,
            change: Change::RlsOff,
            fate: self.fate(is_open.then_some("its policies allow everything already")),
            apply: self.creating(&open)
                + &restrictive().map(|policy| self.dropping(&policy.name)).collect::<String>(),
            undo: self.dropping(&open.name)
                + &restrictive().map(|policy| self.restoring(policy)).collect::<String>(),
        }
    }

    fn fate(&self, why_idle: Option<&'static str>) -> Fate {
        let because = match &self.collection.closed {
            _ if !self.is_enforced => Some("row-level security is off for the table"),
            Some(_) => Some("the collection is not served"),
            None => why_idle,
        };
        because.map_or(Fate::Unnoticed, |because| Fate::Skipped { because })
    }

    fn why_idle(&self, policy: &Policy, binds: Binds, change: Change) -> Option<&'static str> {
        // Dropping a policy is like making it say nothing.
        let opens =
            change == Change::AlwaysTrue || change == Change::Dropped && policy.is_restrictive;
        let has_defaults =
            || self.policies.iter().any(|(other, _)| other.name.ends_with("_default_admin_read"));
        match binds {
            Binds::NoCaller => Some(IS_FOR_OTHERS),
            _ if change == Change::CheckAlwaysTrue => self.why_check_is_idle(policy),
            _ if !opens && is_for_supabase_itself(policy) => Some(IS_FOR_OTHERS),
            Binds::OnlyAdmins
                if !opens && !built_in::is_built_in(&policy.name) && has_defaults() =>
            {
                Some("the default admin policies allow the same")
            }
            Binds::Users if is_always(policy, if opens { "true" } else { "false" }) => {
                Some(SAYS_SO)
            }
            _ if opens && self.is_masked(policy) => Some(IS_MASKED),
            _ => None,
        }
    }

    /// A write by id reaches only a row that can be selected, and leaves only such a row.
    fn is_masked(&self, policy: &Policy) -> bool {
        let is_writable = |(reading, reader): (&Policy, Binds)| {
            let others = self.permissive(policy.operation).filter(|(_, writer)| {
                !policy.is_restrictive && [Binds::Users, reader].contains(writer)
            });
            let mut writing = others.map(|(other, _)| other).chain([policy]);
            writing.any(|writing| {
                writing.using == reading.using
                    && (writing.check.is_none() || writing.check == writing.using)
            })
        };
        matches!(policy.operation, Operation::Update | Operation::Delete)
            && self.permissive(Operation::Select).all(is_writable)
    }

    fn why_check_is_idle(&self, policy: &Policy) -> Option<&'static str> {
        if policy.check.as_deref() == Some("true") {
            return Some(SAYS_SO);
        }
        let is_masked =
            self.for_users(Operation::Select).all(|reading| reading.using == policy.check);
        (policy.operation == Operation::Update && is_masked).then_some(IS_MASKED)
    }

    fn permissive(&self, operation: Operation) -> impl Iterator<Item = (&Policy, Binds)> {
        let binding = self
            .policies
            .iter()
            .filter(|(_, binds)| *binds != Binds::NoCaller)
            .map(|(policy, binds)| (policy, *binds));
        binding.filter(move |(policy, _)| {
            !policy.is_restrictive && [operation, Operation::All].contains(&policy.operation)
        })
    }

    fn for_users(&self, operation: Operation) -> impl Iterator<Item = &Policy> {
        self.permissive(operation)
            .filter(|(_, binds)| *binds == Binds::Users)
            .map(|(policy, _)| policy)
    }

    fn dropping(&self, name: &str) -> String {
        format!(
            "DROP POLICY IF EXISTS {} ON {};",
            identifier(name),
            self.collection.table_name().sql()
        )
    }

    fn restoring(&self, policy: &Policy) -> String {
        let Policy { name, operation, is_restrictive, roles, using, check, .. } = policy.clone();
        self.creating(&declared::Policy {
            name,
            operation,
            is_restrictive,
            audience: Audience::Roles(roles),
            using,
            check,
        })
    }

    fn creating(&self, policy: &declared::Policy) -> String {
        let targets = Targets { everybody: PUBLIC.to_owned(), admins: PUBLIC.to_owned() };
        policy.create(&self.collection.table_name(), &targets) + ";"
    }
}

fn is_always(policy: &Policy, value: &str) -> bool {
    policy.using.iter().chain(&policy.check).all(|clause| clause == value)
}

/// As in `auth.role() = 'service_role'`.
fn is_for_supabase_itself(policy: &Policy) -> bool {
    let is_that =
        |clause: &String| clause.ends_with(" = 'service_role'::text)") && !clause.contains(" OR ");
    policy.using.iter().chain(&policy.check).all(is_that)
}
