//! Branches: whole copies of a database, to try things on. The commands and the tools both call this.

mod copy;
mod environment;
mod name;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use postgres_protocol::escape::escape_literal;
use serde::{Deserialize, Serialize};
use tokio_postgres::error::SqlState;

pub(crate) use copy::Evict;
pub(crate) use environment::{PRODUCTION, folded};
pub(crate) use name::{BranchName, Switch};

use crate::db::{Control, Owner};
use crate::engine::Engine;
use crate::error::{Code, Result, suggest};

/// The branches of one project. Their records are in the main database.
#[derive(Clone)]
pub(crate) struct Branches {
    pub main: Engine,
    /// Absent if a flag or the shell names the database, which then overrides any branch.
    pub switch: Option<Switch>,
    /// The branch that was used last, so that its connections and its catalog are kept.
    last: Arc<Mutex<Option<(BranchName, Engine)>>>,
    opened: Arc<environment::Opened>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Branch {
    pub name: String,
    pub database: String,
    pub parent: Option<String>,
    pub age_seconds: u64,
    pub bytes: Option<u64>,
    /// A record with no database, or a database with no record.
    pub is_orphan: bool,
    #[serde(default)]
    pub is_active: bool,
    #[serde(skip_serializing)]
    exists: bool,
}

impl Branch {
    fn is_in_use(&self) -> bool {
        self.is_active && self.exists
    }
}

impl Branches {
    pub fn of(main: Engine, switch: Option<Switch>) -> Self {
        Self { main, switch, last: Arc::default(), opened: Arc::default() }
    }

    pub fn active(&self) -> Result<Option<BranchName>> {
        self.switch.as_ref().map_or(Ok(None), Switch::read)
    }

    /// The engine for the active branch, or for the main database.
    pub fn engine_in_use(&self) -> Result<Engine> {
        let (active, mut last) = (self.active()?, self.last.lock());
        if last.as_ref().map(|(name, _)| name) != active.as_ref() {
            *last = active.map(|name| (name.clone(), self.main.on_database(&name.database())));
        }
        Ok(last.as_ref().map_or(&self.main, |(_, engine)| engine).clone())
    }

    pub async fn list(&self) -> Result<Vec<Branch>> {
        self.main.require_setup().await?;
        let connection = self.main.control().connection().await?;
        let mark = mark(&main_database(&connection.owner()).await?);
        let mut branches: Vec<Branch> =
            connection.owner().json(include_str!("../../sql/branches/list.sql"), &[&mark]).await?;
        let active = self.active().ok().flatten();
        for branch in &mut branches {
            branch.is_active = active.as_ref().is_some_and(|active| active.as_str() == branch.name);
        }
        Ok(branches)
    }

    pub async fn info(&self, name: &BranchName) -> Result<Branch> {
        find(self.list().await?, name)
    }

    /// Copies `from`, which is the main database or a branch, or else the one in use. It does not switch.
    pub async fn create(
        &self,
        name: &BranchName,
        from: Option<&str>,
        evict: Evict,
    ) -> Result<Branch> {
        let branches = self.list().await?;
        if branches.iter().any(|branch| branch.name == name.as_str()) {
            let message = format!(
                "The branch {:?} exists already. Delete it, or choose another name.",
                name.as_str()
            );
            return Err(Code::BadRequest.because(message));
        }
        let connection = self.main.control().connection().await?;
        let (owner, copy) = (connection.owner(), name.database());
        let main = main_database(&owner).await?;
        let source = match from {
            None => self.active()?.map_or_else(|| main.clone(), |active| active.database()),
            Some(from) if from == main => main.clone(),
            // Only this project's own: the login may be able to copy other people's databases.
            Some(from) => match branches.iter().find(|branch| branch.database == from) {
                Some(branch) => branch.database.clone(),
                None => find(branches, &BranchName::parse(from)?)?.database,
            },
        };

        copy::refuse_if_in_use(&owner, &source, evict).await?;
        let elsewhere = if source == "postgres" { "template1" } else { "postgres" };
        let bystander = Control::new(self.main.source().on_database(elsewhere));
        copy::create(&owner, &bystander, &source, &copy, evict).await.map_err(|error| {
            if !error.code.is_postgres(SqlState::DUPLICATE_DATABASE.code()) {
                return error;
            }
            Code::BadRequest.because(format!(
                "The server has a database {copy} that is no branch of this project. Choose another name."
            ))
        })?;
        let values = [name.as_str(), &copy, &source].map(escape_literal).join(", ");
        let recording =
            format!("INSERT INTO rebase.branches (name, db_name, parent_db) VALUES ({values})");
        if let Err(error) = copy::open(&owner, &source, &copy, &mark(&main), recording).await {
            copy::drop_database(&owner, &copy).await?;
            return Err(error);
        }
        drop(connection);
        self.info(name).await
    }

    /// Makes a branch, or the main database, the one that this project's processes use.
    pub async fn switch_to(&self, name: Option<&BranchName>) -> Result<()> {
        let switch = self.switch.as_ref().ok_or_else(|| {
            Code::BadRequest.because(
                "DATABASE_URL from the environment or a flag overrides any branch, so switching would do \
                 nothing. Move it to the project's .env, or name the branch's database in it.",
            )
        })?;
        if let Some(name) = name
            && !self.info(name).await?.exists
        {
            let message = format!(
                "The database of {:?} is gone. Run `rebase db branch prune`.",
                name.as_str()
            );
            return Err(Code::UnknownBranch.because(message));
        }
        switch.write(name)
    }

    pub async fn delete(&self, branch: &Branch, evict: Evict) -> Result<()> {
        if branch.is_in_use() {
            let message = format!(
                "{:?} is the active branch. Switch away from it first, with `rebase db branch switch --off`.",
                branch.name
            );
            return Err(Code::DatabaseInUse.because(message));
        }
        let connection = self.main.control().connection().await?;
        let owner = connection.owner();
        if branch.exists {
            copy::refuse_if_in_use(&owner, &branch.database, evict).await?;
            copy::drop_database(&owner, &branch.database).await?;
        }
        owner
            .execute(&format!(
                "DELETE FROM rebase.branches WHERE name = {}",
                escape_literal(&branch.name)
            ))
            .await
    }

    /// The orphans and, if asked, the old branches that are not active.
    pub async fn prunable(&self, older_than: Option<Duration>) -> Result<Vec<Branch>> {
        let is_old =
            |branch: &Branch| older_than.is_some_and(|age| branch.age_seconds >= age.as_secs());
        let mut branches = self.list().await?;
        branches.retain(|branch| (branch.is_orphan || is_old(branch)) && !branch.is_in_use());
        Ok(branches)
    }
}

fn find(mut branches: Vec<Branch>, name: &BranchName) -> Result<Branch> {
    let Some(position) = branches.iter().position(|branch| branch.name == name.as_str()) else {
        let advice = suggest(name.as_str(), branches.iter().map(|branch| branch.name.as_str()));
        return Err(Code::UnknownBranch
            .because(format!("There is no branch {:?}. {advice}", name.as_str())));
    };
    Ok(branches.swap_remove(position))
}

async fn main_database(owner: &Owner<'_>) -> Result<String> {
    owner.json("SELECT to_json(current_database())", &[]).await
}

/// The comment on a branch's database, which tells it from another project's on the same server.
fn mark(main: &str) -> String {
    format!("A rebase branch of {main}")
}
