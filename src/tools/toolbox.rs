//! The tools of one stdio server, and whom it calls them as.

use std::sync::{Arc, Mutex, PoisonError};

use serde_json::{Map, Value};

use super::arguments::Arguments;
use super::{Effect, Gate, Group, Handler, Reply, Tool};
use crate::accounts::{Accounts, Actor, Credential, Settings};
use crate::branches::Branches;
use crate::caller::Channel;
use crate::engine::Session;
use crate::error::{Code, Result, excerpt, suggest};
use crate::manage::Workbench;

/// The tools that one caller is offered.
pub struct Toolbox {
    /// On the database that the last call was made on.
    own: Mutex<Arc<Actor>>,
    /// If there is one, calls are made as its holder instead.
    api_key: Option<String>,
    pub(super) branches: Branches,
    gate: Gate,
    tools: Vec<&'static Tool>,
}

impl Toolbox {
    /// Offers the tools of `groups`, or all of them if it is empty.
    pub fn new(session: Session, gate: Gate, groups: &[Group]) -> Self {
        let branches = Branches::of(session.engine().clone(), None);
        Self::of_project(session, gate, groups, branches, Settings::default())
    }

    /// Each call goes to the branch that the project is on at that moment.
    pub(crate) fn of_project(
        session: Session,
        gate: Gate,
        groups: &[Group],
        branches: Branches,
        settings: Settings,
    ) -> Self {
        let is_service = session.caller().is_service();
        let tools = <Group as clap::ValueEnum>::value_variants()
            .iter()
            .filter(|group| groups.is_empty() || groups.contains(group))
            .flat_map(|group| group.tools())
            .filter(|tool| match tool.handler {
                Handler::Rows(_) => true,
                Handler::Accounts(_) | Handler::Branches(_) => is_service,
                Handler::Project(_) => is_service && session.engine().files().is_some(),
            })
            .collect();
        let actor = Actor {
            accounts: Accounts::new(branches.main.clone(), settings),
            session,
            credential: Credential::Service,
            if_match: None,
        };
        Self { own: Mutex::new(Arc::new(actor)), api_key: None, branches, gate, tools }
    }

    pub(crate) fn narrowed_by(self, api_key: Option<String>) -> Self {
        Self { api_key, ..self }
    }

    /// Calls a tool by name.
    pub async fn call(&self, name: &str, arguments: Map<String, Value>) -> Result<Reply> {
        let tool = self.tools.iter().find(|tool| tool.name == name).ok_or_else(|| {
            let advice = suggest(name, self.permitted().map(|tool| tool.name));
            Code::UnknownTool.because(format!("Unknown tool: {}. {advice}", excerpt(name)))
        })?;
        let own = self.own_on_active_branch();
        if tool.effect != Effect::Reads && self.own().caller().is_read_only() {
            return Err(Code::ReadOnly.because(format!(
                "Refusing to run {name:?}: this server was started with --read-only."
            )));
        }
        if !matches!(tool.effect, Effect::Reads | Effect::ChangesProject) {
            self.gate.admit(name)?;
        }
        let arguments = Arguments::check(tool, arguments)?;
        // A broken record of the active branch must not keep anybody from switching away from it.
        let own = if matches!(tool.handler, Handler::Branches(_)) { self.own() } else { own? };
        let Some(api_key) = &self.api_key else { return self.run(tool, &own, arguments).await };
        let (arguments, engine) = (&arguments, own.session.engine());
        let as_holder = |actor: Actor| async move {
            actor.require(tool.scope)?;
            if !matches!(tool.handler, Handler::Rows(_)) {
                actor.confirm().await?;
            }
            self.run(tool, &actor.on(engine).await?, arguments.clone()).await
        };
        Box::pin(own.accounts.acting(api_key, Channel::Local, as_holder)).await?
    }

    async fn run(&self, tool: &Tool, actor: &Actor, arguments: Arguments) -> Result<Reply> {
        match tool.handler {
            Handler::Rows(handle) | Handler::Accounts(handle) => handle(actor, arguments).await,
            Handler::Branches(handle) => handle(&self.branches, arguments).await,
            Handler::Project(handle) => {
                handle(&Workbench::on(actor.session.engine().clone()), arguments).await
            }
        }
    }

    /// Brings the embedded database of a project with collection files up to them, ahead of any call.
    pub(crate) fn start(&self) {
        if let Ok(own) = self.own_on_active_branch() {
            // A failure is met again, and reported, by the first call.
            tokio::spawn(async move { own.session.engine().start().await.ok() });
        }
    }

    /// If the key cannot be checked, all are offered, and each call says what is wrong.
    pub(crate) async fn offered(&self) -> Vec<&'static Tool> {
        let holder = match &self.api_key {
            Some(api_key) => self.own().accounts.verify(api_key, Channel::Local).await.ok(),
            None => None,
        };
        self.permitted()
            .filter(|tool| holder.as_ref().is_none_or(|actor| actor.holds(tool.scope)))
            .collect()
    }

    /// The uid that calls are made as, unless a key decides that.
    pub(crate) fn uid(&self) -> Option<String> {
        self.api_key.is_none().then(|| self.own().uid().to_owned())
    }

    pub(super) fn is_service(&self) -> bool {
        self.api_key.is_none() && self.own().caller().is_service()
    }

    pub(crate) fn engine(&self) -> &crate::engine::Engine {
        &self.branches.main
    }

    fn permitted(&self) -> impl Iterator<Item = &'static Tool> {
        let is_read_only = self.own().caller().is_read_only();
        self.tools.iter().copied().filter(move |tool| tool.effect == Effect::Reads || !is_read_only)
    }

    fn own(&self) -> Arc<Actor> {
        Arc::clone(&self.own.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn own_on_active_branch(&self) -> Result<Arc<Actor>> {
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
