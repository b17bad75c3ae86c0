//! One project, as the tools reach it: straight to its database, or over REST.

use std::sync::{Arc, Mutex, PoisonError};

use super::arguments::Arguments;
use super::{Gate, Handler, Reply, Rest, Tool, dev};
use crate::accounts::{Accounts, Actor, Credential, Settings};
use crate::backend::Backend;
use crate::backend::storage::{DEFAULT_SOURCE, Location};
use crate::branches::Branches;
use crate::caller::{Caller, Channel};
use crate::dev::Launch;
use crate::engine::Session;
use crate::error::{Code, Error, Result};
use crate::manage::Workbench;
use crate::registry::Entry;
use crate::scope::{self, STORAGE_DELETE};

/// It owns its credential and its connections, so a switch carries none along.
pub(crate) struct Site {
    pub entry: Entry,
    /// Beside `rest`, it serves only the tools that work on the project's files.
    pub direct: Option<Direct>,
    pub rest: Option<Rest>,
    pub is_read_only: bool,
    /// Whether it has a token that may hold less than its service key.
    pub is_narrowed: bool,
}

pub(crate) struct Direct {
    /// On the database that the last call was made on.
    own: Mutex<Arc<Actor>>,
    /// If there is one, calls are made as its holder instead.
    pub(super) api_key: Option<String>,
    pub(super) branches: Branches,
    gate: Gate,
    pub(super) backend: Option<Arc<Backend>>,
    launch: Option<Launch>,
}

impl Site {
    pub(super) async fn call(
        &self,
        tool: &Tool,
        arguments: serde_json::Map<String, serde_json::Value>,
        servers: &dev::Servers,
    ) -> Result<Reply> {
        let admit = |gate: &Gate| {
            if tool.effect.passes_gate() { Ok(()) } else { gate.admit(tool.name, &self.entry.name) }
        };
        if let Some((rest, handle)) = self.rest.as_ref().zip(tool.over_rest) {
            admit(&rest.gate)?;
            return handle(rest, Arguments::check(tool, arguments)?).await;
        }
        let is_on_files = !matches!(tool.handler, Handler::Rows(_) | Handler::Backend(_));
        let direct = self.direct.as_ref().filter(|_| self.rest.is_none() || is_on_files).ok_or_else(|| {
            Code::BadRequest.because(format!("{} does not work over REST. It needs a project's directory and its database: see rebase_project_add.", tool.name))
        })?;
        admit(&direct.gate)?;
        if let Some(backend) = direct.backend.as_ref().filter(|_| tool.scope == STORAGE_DELETE)
            && let Location::S3(s3) =
                backend.storage.location(&direct.branches.main, DEFAULT_SOURCE).await?
        {
            admit(&direct.gate.for_storage(s3.endpoint.as_ref()))?;
        }
        if let Some(rest) = self.rest.as_ref().filter(|_| self.is_narrowed) {
            Box::pin(require_of_token(rest, tool.scope)).await?;
        }
        direct.call(tool, Arguments::check(tool, arguments)?, servers).await
    }

    /// The log is a write too, so it heeds the gate. And it starts no database that the call did not.
    pub(super) async fn audit(&self, tool: &Tool, shape: String, fault: Option<&Error>) {
        let may_write = |direct: &&Direct| {
            direct.backend.is_some() && !direct.gate.is_closed() && !self.is_read_only
        };
        let Some(direct) = self.direct.as_ref().filter(may_write) else { return };
        let own = direct.own();
        match &direct.api_key {
            _ if !own.session.engine().has_connected() => {}
            Some(api_key) => {
                if let Ok(holder) = Box::pin(own.accounts.recognise(api_key, Channel::Local)).await
                {
                    holder.audit("stdio", tool.name, shape, fault);
                }
            }
            None => own.audit("stdio", tool.name, shape, fault),
        }
    }
}

/// A token that was given is a ceiling also for the tools that do not send it.
async fn require_of_token(rest: &Rest, scope: &str) -> Result<()> {
    let held = rest.get(&["auth", "scopes"]).value().await?;
    held["held"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|own| own == scope)
        .then_some(())
        .ok_or_else(|| scope::missing(scope))
}

impl Direct {
    pub fn of_project(
        backend: Arc<Backend>,
        caller: Caller,
        gate: Gate,
        api_key: Option<String>,
        launch: Option<Launch>,
    ) -> Self {
        let own = Mutex::new(Arc::new(backend.accounts.actor(caller, Credential::Service)));
        Self {
            own,
            api_key,
            branches: backend.branches.clone(),
            gate,
            backend: Some(backend),
            launch,
        }
    }

    pub(super) fn of_session(session: Session, gate: Gate) -> Self {
        let engine = session.engine().clone();
        let actor = Actor {
            accounts: Accounts::new(engine.clone(), Settings::default()),
            session,
            credential: Credential::Service,
            if_match: None,
        };
        Self {
            own: Mutex::new(Arc::new(actor)),
            api_key: None,
            branches: Branches::of(engine, None),
            gate,
            backend: None,
            launch: None,
        }
    }

    async fn call(
        &self,
        tool: &Tool,
        arguments: Arguments,
        servers: &dev::Servers,
    ) -> Result<Reply> {
        // A broken record of the active branch must not keep anybody from switching away from it.
        let own = if matches!(tool.handler, Handler::Branches(_)) {
            self.own()
        } else {
            self.own_on_active_branch()?
        };
        // A tool that only reads can still set off callbacks that write.
        let own = if self.gate.is_closed() {
            Arc::new(Actor { session: own.session.reading_only(), ..Actor::clone(&own) })
        } else {
            own
        };
        let Some(api_key) = &self.api_key else {
            return self.run(tool, &own, arguments, servers).await;
        };
        let (arguments, engine, is_read_only) =
            (&arguments, own.session.engine(), own.caller().is_read_only());
        let as_holder = |actor: Actor| async move {
            actor.require(tool.scope)?;
            if !matches!(tool.handler, Handler::Rows(_)) || !scope::DATA.contains(&tool.scope) {
                actor.confirm().await?;
            }
            let mut actor = actor.on(engine).await?;
            if is_read_only {
                actor.session = actor.session.reading_only();
            }
            self.run(tool, &actor, arguments.clone(), servers).await
        };
        Box::pin(own.accounts.acting(api_key, Channel::Local, as_holder)).await?
    }

    async fn run(
        &self,
        tool: &Tool,
        actor: &Actor,
        arguments: Arguments,
        servers: &dev::Servers,
    ) -> Result<Reply> {
        match (tool.handler, &self.backend, &self.launch) {
            (Handler::Rows(handle), ..) => handle(actor, arguments).await,
            (Handler::Branches(handle), ..) => handle(&self.branches, arguments).await,
            (Handler::Project(handle), ..) => {
                handle(&Workbench::on(actor.session.engine().clone()), arguments).await
            }
            (Handler::Backend(handle), Some(backend), _) => handle(backend, actor, arguments).await,
            (Handler::Dev(handle), _, Some(launch)) => handle(servers, launch, arguments).await,
            _ => Err(Code::InvalidProject
                .because("There is no rebase.json here. Make a project with `rebase init`.")),
        }
    }

    pub(super) fn own(&self) -> Arc<Actor> {
        Arc::clone(&self.own.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn own_on_active_branch(&self) -> Result<Arc<Actor>> {
        let (engine, mut own) = (
            self.branches.engine_in_use()?,
            self.own.lock().unwrap_or_else(PoisonError::into_inner),
        );
        if !engine.is(own.session.engine()) {
            *own = Arc::new(Actor {
                session: engine.session(own.caller().clone()),
                ..Actor::clone(&own)
            });
        }
        Ok(Arc::clone(&own))
    }
}
