//! Throwaway databases with a schema in them. Each is a clone of a template, which is built once
//! for each version of that schema.

mod blueprint;
mod server;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;

pub(crate) use blueprint::{Blueprint, Script, scripts_at, sql_files_at};
pub(crate) use server::Server;

use crate::db::{Address, Control, Loose};
use crate::engine::Engine;

/// The first key of our advisory locks.
const LOCK_SPACE: u32 = 0x7262_7465;

/// Makes the clones of one blueprint on one server.
pub(crate) struct Nursery {
    pub blueprint: Blueprint,
    template: String,
    /// Part of each clone's name. The keeper holds it as a lock, which tells live clones from leftovers.
    token: u32,
    made: AtomicU32,
    keeper: Loose,
    server: Server,
}

/// One clone, with the login's own connection to it.
pub(crate) struct Scratch {
    pub name: String,
    pub url: String,
    pub address: Arc<Address>,
    pub login: Loose,
    pub engine: Engine,
}

impl Nursery {
    pub async fn open(blueprint: Blueprint, server: Server) -> Result<Self> {
        let keeper = connect(&Address::parse(&server.url())?).await?;
        let (template, token) =
            (format!("rebase_template_{}", blueprint.hash), fastrand::u32(..1 << 31));
        keeper.owner().execute(&format!("SELECT pg_advisory_lock({LOCK_SPACE}, {token})")).await?;
        let nursery = Self { blueprint, template, token, made: AtomicU32::new(0), keeper, server };
        nursery.provide_template().await?;
        Ok(nursery)
    }

    pub async fn hatch(&self) -> Result<Scratch> {
        self.create(&self.template).await
    }

    pub async fn discard(&self, name: &str) -> Result<()> {
        Ok(self
            .keeper
            .owner()
            .execute(&format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)"))
            .await?)
    }

    /// Drops the clones that are left.
    pub async fn close(self) -> Result<()> {
        self.keeper.owner().execute("SELECT pg_advisory_unlock_all()").await?;
        self.sweep().await
    }

    /// Drops the clones of processes that have ended.
    pub async fn sweep(&self) -> Result<()> {
        let leftovers: Vec<String> = self
            .keeper
            .owner()
            .json(include_str!("../../sql/leftover_clones.sql"), &[&LOCK_SPACE.to_string()])
            .await?;
        for name in leftovers {
            self.discard(&name).await?;
        }
        Ok(())
    }

    async fn create(&self, template: &str) -> Result<Scratch> {
        let name =
            format!("rebase_test_{}_{}", self.token, self.made.fetch_add(1, Ordering::Relaxed));
        self.keeper.owner().execute(&format!("CREATE DATABASE {name} TEMPLATE {template}")).await?;
        Scratch::open(crate::db::url_on_database(&self.server.url(), &name), name, &self.blueprint)
            .await
    }

    /// It gets its name only once it is whole, so a build that was cut short is never cloned.
    async fn provide_template(&self) -> Result<()> {
        let (owner, template) = (self.keeper.owner(), &self.template);
        let lock =
            |function: &str| format!("SELECT {function}({LOCK_SPACE} + 1, hashtext('{template}'))");
        owner.execute(&lock("pg_advisory_lock")).await?;
        if !owner
            .json::<bool>(
                "SELECT to_json(EXISTS (SELECT FROM pg_database WHERE datname = $1))",
                &[template],
            )
            .await?
        {
            if self.server.is_for_one_blueprint() {
                self.sweep().await?;
                owner.execute(include_str!("../../sql/drop_roles.sql")).await?;
            }
            let draft = self.create("template0").await?;
            self.blueprint.apply(&draft).await?;
            let name = { draft }.name;
            owner.execute(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false")).await?;
            owner.execute(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}' AND usename = current_user")).await?;
            owner.execute(&format!("ALTER DATABASE {name} RENAME TO {template}")).await?;
        }
        Ok(owner.execute(&lock("pg_advisory_unlock")).await?)
    }
}

impl Scratch {
    pub async fn open(url: String, name: String, blueprint: &Blueprint) -> Result<Self> {
        let address = Arc::new(Address::parse(&url)?);
        Ok(Self {
            login: connect(&address).await?,
            engine: blueprint.engine(&address),
            name,
            url,
            address,
        })
    }
}

/// Under a name of its own, so that it is not taken for a server's connection.
pub(crate) async fn connect(address: &Address) -> Result<Loose> {
    let source =
        crate::db::Source::External(Arc::new(address.with_application_name("rebase-harness")));
    Ok(Control::new(source).connection().await?)
}
