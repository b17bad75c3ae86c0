//! The tools. Each is one entry in a table, from which its listing, its argument checks and its
//! place behind the gate all follow.

mod arguments;
mod branches;
mod documents;
mod gate;
mod policies;
mod resources;
mod schema;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::BoxFuture;
use serde_json::{Map, Value};

pub use gate::Gate;

use crate::branches::{BranchName, Branches};
use crate::engine::Session;
use crate::error::{Code, Result, excerpt, suggest};
use crate::manage::Workbench;
use arguments::{Argument, Arguments};

pub(crate) struct Tool {
    pub name: &'static str,
    pub title: &'static str,
    pub description: &'static str,
    pub effect: Effect,
    arguments: &'static [Argument],
    handler: Handler,
}

enum Handler {
    /// Works as the caller.
    Rows(for<'a> fn(&'a Session, Arguments) -> BoxFuture<'a, Result<Reply>>),
    /// Works as the database's login, and so is only for the service identity.
    Branches(for<'a> fn(&'a Branches, Arguments) -> BoxFuture<'a, Result<Reply>>),
    /// The same, with the project's files.
    Project(for<'a> fn(&'a Workbench, Arguments) -> BoxFuture<'a, Result<Reply>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Reads,
    /// Touches only the project's files, so the gate does not apply.
    ChangesProject,
    Adds,
    /// Replaces or removes what was there. Doing it twice is like doing it once.
    Destroys,
}

/// A set of tools that can be offered by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Group {
    /// Collections and their rows.
    Documents,
    /// Copies of the database; for the service identity only.
    Branches,
    /// The schema and the files that follow from it; for the service identity only.
    Schema,
    /// Why a row is allowed or not; for the service identity, also the policy suites.
    Policies,
}

impl Group {
    fn tools(self) -> &'static [Tool] {
        match self {
            Self::Documents => &documents::TOOLS,
            Self::Branches => &branches::TOOLS,
            Self::Schema => &schema::TOOLS,
            Self::Policies => &policies::TOOLS,
        }
    }
}

/// What a tool answers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    /// JSON or a report from the database or the project, which a model must not take for instructions.
    Data(String),
    /// A sentence of our own.
    Message(String),
}

impl Reply {
    /// The text, with no envelope.
    pub fn into_text(self) -> String {
        let (Self::Data(text) | Self::Message(text)) = self;
        text
    }
}

/// The tools that one caller is offered.
pub struct Toolbox {
    /// The branch that the last call was made on, and the session for it.
    current: Mutex<(Option<BranchName>, Arc<Session>)>,
    branches: Branches,
    gate: Gate,
    tools: Vec<&'static Tool>,
}

impl Toolbox {
    /// Offers the tools of `groups`, or all of them if it is empty.
    pub fn new(session: Session, gate: Gate, groups: &[Group]) -> Self {
        let all = <Group as clap::ValueEnum>::value_variants().iter();
        let tools = all
            .filter(|group| groups.is_empty() || groups.contains(group))
            .flat_map(|group| group.tools())
            .filter(|tool| match tool.handler {
                Handler::Rows(_) => true,
                Handler::Branches(_) => session.caller().is_service(),
                Handler::Project(_) => {
                    session.caller().is_service() && session.engine().files().is_some()
                }
            })
            .collect();
        let branches = Branches { main: session.engine().clone(), switch: None };
        Self { current: Mutex::new((None, Arc::new(session))), branches, gate, tools }
    }

    /// Makes each call go to the branch that the project is on at that moment.
    pub(crate) fn following(self, branches: Branches) -> Self {
        Self { branches, ..self }
    }

    /// Calls a tool by name.
    pub async fn call(&self, name: &str, arguments: Map<String, Value>) -> Result<Reply> {
        let tool = self.tools.iter().find(|tool| tool.name == name).ok_or_else(|| {
            let advice = suggest(name, self.offered().map(|tool| tool.name));
            Code::UnknownTool.because(format!("Unknown tool: {}. {advice}", excerpt(name)))
        })?;
        if tool.effect != Effect::Reads && self.session().caller().is_read_only() {
            return Err(Code::ReadOnly.because(format!(
                "Refusing to run {name:?}: this server was started with --read-only."
            )));
        }
        if !matches!(tool.effect, Effect::Reads | Effect::ChangesProject) {
            self.gate.admit(name)?;
        }
        let arguments = Arguments::check(tool, arguments)?;
        match tool.handler {
            Handler::Rows(handle) => handle(&*self.session_on_active_branch()?, arguments).await,
            Handler::Branches(handle) => handle(&self.branches, arguments).await,
            Handler::Project(handle) => {
                handle(&Workbench::on(self.session_on_active_branch()?.engine().clone()), arguments)
                    .await
            }
        }
    }

    /// Brings the embedded database of a project with collection files up to them, ahead of any call.
    pub(crate) fn start(&self) {
        if let Ok(session) = self.session_on_active_branch() {
            // A failure is met again, and reported, by the first call.
            tokio::spawn(async move { session.engine().start().await.ok() });
        }
    }

    pub(crate) fn offered(&self) -> impl Iterator<Item = &'static Tool> {
        let is_read_only = self.session().caller().is_read_only();
        self.tools.iter().copied().filter(move |tool| tool.effect == Effect::Reads || !is_read_only)
    }

    pub(crate) fn session(&self) -> Arc<Session> {
        Arc::clone(&self.current().1)
    }

    fn session_on_active_branch(&self) -> Result<Arc<Session>> {
        let (active, mut current) = (self.branches.active()?, self.current());
        if current.0 != active {
            let session =
                self.branches.engine_on(active.as_ref()).session(current.1.caller().clone());
            *current = (active, Arc::new(session));
        }
        Ok(Arc::clone(&current.1))
    }

    fn current(&self) -> MutexGuard<'_, (Option<BranchName>, Arc<Session>)> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
