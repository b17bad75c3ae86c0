//! The tools. Each is one entry in a table, from which its listing, its argument checks and its
//! place behind the gate all follow.

mod arguments;
mod documents;
mod gate;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value};

pub use gate::Gate;

use crate::engine::Session;
use crate::error::{Code, Result, excerpt, suggest};
use arguments::{Argument, Arguments};

pub(crate) struct Tool {
    pub name: &'static str,
    pub title: &'static str,
    pub description: &'static str,
    pub effect: Effect,
    arguments: &'static [Argument],
    handler: for<'a> fn(&'a Session, Arguments) -> BoxFuture<'a, Result<Reply>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Reads,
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
}

impl Group {
    fn tools(self) -> &'static [Tool] {
        match self {
            Self::Documents => &documents::TOOLS,
        }
    }
}

/// What a tool answers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    /// JSON from the database, which a model must not take for instructions.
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
    session: Session,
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
            .collect();
        Self { session, gate, tools }
    }

    /// Calls a tool by name.
    pub async fn call(&self, name: &str, arguments: Map<String, Value>) -> Result<Reply> {
        let tool = self.tools.iter().find(|tool| tool.name == name).ok_or_else(|| {
            let advice = suggest(name, self.offered().map(|tool| tool.name));
            Code::UnknownTool.because(format!("Unknown tool: {}. {advice}", excerpt(name)))
        })?;
        if tool.effect != Effect::Reads {
            if self.session.caller().is_read_only() {
                return Err(Code::ReadOnly.because(format!(
                    "Refusing to run {name:?}: this server was started with --read-only."
                )));
            }
            self.gate.admit(name)?;
        }
        (tool.handler)(&self.session, Arguments::check(tool, arguments)?).await
    }

    pub(crate) fn offered(&self) -> impl Iterator<Item = &'static Tool> {
        let is_read_only = self.session.caller().is_read_only();
        self.tools.iter().copied().filter(move |tool| tool.effect == Effect::Reads || !is_read_only)
    }

    pub(crate) fn session(&self) -> &Session {
        &self.session
    }
}
