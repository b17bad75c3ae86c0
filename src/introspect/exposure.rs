//! Which tables of a database are served, and as which role.

use std::collections::{BTreeSet, HashSet};

use super::facts::Table;
use crate::loader::Definitions;
use crate::model::{Model, Settings};

/// Which part of a database is served, and as which role.
#[derive(Debug, Clone)]
pub struct Exposure {
    /// The schemas whose tables and views are the collections, unless files declare those.
    pub schemas: Vec<String>,
    /// The role that callers run as. By default, the one that set-up recorded.
    pub request_role: Option<String>,
}

impl Default for Exposure {
    fn default() -> Self {
        Self { schemas: vec!["public".to_owned()], request_role: None }
    }
}

/// The same, as a project's collection files narrow it.
#[derive(Clone, Copy)]
pub(crate) struct Served<'a> {
    pub exposure: &'a Exposure,
    pub model: Option<&'a Model>,
    pub settings: Option<&'a Settings>,
}

impl<'a> Served<'a> {
    pub fn of(exposure: &'a Exposure, definitions: Option<&'a Definitions>) -> Self {
        let (model, settings) =
            definitions.map(|files| (files.model.as_ref(), &files.settings)).unzip();
        Self { exposure, model: model.flatten(), settings }
    }

    pub fn anonymous_role(self) -> Option<&'a str> {
        self.settings?.anonymous_role.as_deref()
    }

    pub fn is_supabase(self) -> bool {
        self.settings.is_some_and(|settings| settings.is_supabase)
    }

    pub fn schemas(self) -> BTreeSet<&'a str> {
        // These hold Postgres's data or ours.
        let is_internal = |name: &&str| {
            name.starts_with("pg_") || ["rebase", "information_schema"].contains(name)
        };
        match self.model {
            Some(model) => model.tables().map(|table| table.schema.as_str()).collect(),
            None => self
                .exposure
                .schemas
                .iter()
                .map(String::as_str)
                .filter(|name| !is_internal(name))
                .collect(),
        }
    }

    pub fn request_role(self) -> Option<&'a str> {
        self.exposure
            .request_role
            .as_deref()
            .or(self.settings.and_then(|settings| settings.request_role.as_deref()))
    }

    pub(super) fn retain(self, tables: &mut Vec<Table>) {
        if let Some(model) = self.model {
            let wanted: HashSet<_> = model.tables().collect();
            tables.retain(|table| wanted.contains(&table.table_name()));
        }
    }
}
