//! Reads Postgres's own catalog, and builds ours from it.

mod collections;
pub(crate) mod facts;
mod guard;
mod names;
mod relations;
pub(crate) mod roles;
mod types;

use crate::catalog::Catalog;
use crate::db::Owner;
use crate::error::Result;

pub(crate) use guard::is_guard_failure;

/// Which part of a database is served, and as which role.
#[derive(Debug, Clone)]
pub struct Exposure {
    /// The schemas whose tables and views are the collections.
    pub schemas: Vec<String>,
    /// The role that callers run as. By default, the one that set-up recorded.
    pub request_role: Option<String>,
}

impl Default for Exposure {
    fn default() -> Self {
        Self { schemas: vec!["public".to_owned()], request_role: None }
    }
}

impl Exposure {
    /// The schemas, less those that hold Postgres's data or ours.
    pub(crate) fn served_schemas(&self) -> impl Iterator<Item = &String> {
        let is_internal = |name: &str| {
            name.starts_with("pg_") || ["rebase", "information_schema"].contains(&name)
        };
        self.schemas.iter().filter(move |name| !is_internal(name))
    }
}

/// Builds the catalog for admins, or the one for everybody else.
pub(crate) async fn catalog(
    owner: &Owner<'_>,
    exposure: &Exposure,
    for_admins: bool,
) -> Result<Catalog> {
    let role = roles::request_role(owner, exposure, for_admins).await?;
    let tables = facts::tables(owner, exposure, &role).await?;
    let types = facts::types(owner, &tables).await?;
    // Reading a policy waits for its table, and these only feed a note.
    let policies = if for_admins {
        owner.unless_locked(facts::policies(owner, exposure, &role)).await?
    } else {
        None
    };
    let viewer =
        collections::Viewer { role: &role, is_admin: for_admins, policies: policies.as_deref() };
    let mut collections = collections::build(&tables, &types, &viewer);
    relations::link(&tables, &mut collections);
    Ok(Catalog::new(role, collections))
}
