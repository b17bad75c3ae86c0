//! What a collection's file adds to its table, as it applies to one kind of caller.

use std::path::PathBuf;
use std::sync::Arc;

use crate::error::Code;
use crate::model::{Hooks, Property, Search, Tenant};

#[derive(Debug, Default)]
pub(crate) struct Rules {
    /// Whether its rows are accounts, so that writing them is user administration.
    pub holds_accounts: bool,
    /// Whether every write is recorded, or none. By default, those of agents are.
    pub history: Option<bool>,
    pub hooks: Hooks,
    /// The module that has the callbacks.
    pub file: PathBuf,
    pub soft_delete: Option<SoftDelete>,
    /// With the position of its field. Absent for a caller who holds a role that bypasses it.
    pub tenant: Option<(usize, Tenant)>,
    pub search: Option<Search>,
    /// The tables that exist only to link its rows.
    pub junctions: Vec<u32>,
    /// The fields and relations that the caller may know of, but lacks the role to read.
    pub unreadable: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct SoftDelete {
    /// The position of the field that a delete stamps.
    pub field: usize,
    pub delete_policies: Verdict,
}

/// A table's own policies for one command, as a condition that any statement can carry.
#[derive(Debug)]
pub(crate) struct Verdict {
    /// It knows the row by the table's name.
    pub condition: String,
    /// Raises an error if the policies have changed since.
    pub guard: String,
}

#[derive(Debug, Default)]
pub(crate) struct FieldRules {
    pub property: Option<Arc<Property>>,
    /// Why a write that the field's access does not allow is refused, if a declaration says so.
    pub refusal: Option<Code>,
    pub stamp: Option<Stamp>,
    /// Whether a new row's `null` leaves it to the database.
    pub defaults_when_null: bool,
    /// Set if it points into a collection that tenancy divides: that, and its field, by position.
    pub tenant_target: Option<(usize, usize)>,
}

/// A value that replaces whatever a caller sends.
#[derive(Debug)]
pub(crate) struct Stamp {
    pub sql: String,
    pub is_renewed: bool,
}
