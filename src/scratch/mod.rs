//! Throwaway databases with a schema in them. Each is a clone of a template, which is built once
//! for each version of that schema.

mod blueprint;
mod script;
mod server;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use tokio::sync::Mutex;

pub(crate) use blueprint::Blueprint;
pub(crate) use script::{Script, sql_files_at};
pub(crate) use server::Server;

use crate::caller::Caller;
use crate::db::{Address, Control, Loose};
use crate::engine::{Engine, Known};

/// The first key of our advisory locks.
const LOCK_SPACE: u32 = 0x7262_7465;

/// Makes the clones of one blueprint on one server.
pub(crate) struct Nursery {
    pub blueprint: Blueprint,
    pub template: String,
    /// Part of each clone's name. The keeper holds it as a lock, which tells live clones from leftovers.
    token: u32,
    made: AtomicU32,
    /// A clone that is as good as new, and whose engine is warm.
    spare: Mutex<Option<Scratch>>,
    /// What an engine found in a new clone, which the next need not read again.
    known: OnceLock<Known>,
    pub keeper: Loose,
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
        let nursery = Self {
            blueprint,
            template,
            token,
            made: AtomicU32::new(0),
            spare: Mutex::default(),
            known: OnceLock::new(),
            keeper,
            server,
        };
        nursery.provide_template().await?;
        Ok(nursery)
    }

    pub async fn hatch(&self) -> Result<Scratch> {
        let scratch = self.create(&self.template).await?;
        self.known.get().into_iter().for_each(|known| scratch.engine.assume(known));
        Ok(scratch)
    }

    /// The same, and from now on a clone's first call is as quick as its later ones.
    pub async fn hatch_and_learn(&self) -> Result<Scratch> {
        let scratch = self.hatch().await?;
        if self.known.get().is_none() {
            // Another engine, so that no connection of this thread's goes with the clone.
            let scout = self.blueprint.engine(&scratch.address);
            for caller in [Caller::service(), Caller::user("somebody")] {
                scout.session(caller).catalog().await.ok();
            }
            scratch.engine.assume(self.known.get_or_init(|| scout.known()));
        }
        Ok(scratch)
    }

    /// A clone for somebody who changes only rows, and gives it back.
    pub async fn lend(&self) -> Result<Scratch> {
        if let Some(spare) = self.spare.lock().await.take() {
            return Ok(spare);
        }
        let scratch = self.hatch().await?;
        scratch.login.owner().execute(include_str!("../../sql/scratch/mark.sql")).await?;
        Ok(scratch)
    }

    /// Taking the rows out again is many times quicker than making another clone.
    pub async fn take_back(&self, scratch: Scratch) -> Result<()> {
        if scratch
            .login
            .owner()
            .execute(include_str!("../../sql/scratch/rewind.sql"))
            .await
            .is_err()
        {
            return self.discard(&{ scratch }.name).await;
        }
        *self.spare.lock().await = Some(scratch);
        Ok(())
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
        self.spare.lock().await.take();
        self.keeper.owner().execute("SELECT pg_advisory_unlock_all()").await?;
        self.sweep().await
    }

    /// Drops the clones of processes that have ended.
    pub async fn sweep(&self) -> Result<()> {
        let leftovers: Vec<String> = self
            .keeper
            .owner()
            .json(include_str!("../../sql/scratch/leftover_clones.sql"), &[&LOCK_SPACE.to_string()])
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
                owner.execute(include_str!("../../sql/scratch/drop_roles.sql")).await?;
            }
            let draft = self.create("template0").await?;
            let (applied, name) = (self.blueprint.apply(&draft).await, { draft }.name);
            if applied.is_err() {
                return self.discard(&name).await.and(applied);
            }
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
