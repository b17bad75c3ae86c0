//! The verdicts of a table's policies on one row, and the outcome that follows from them.

use std::fmt;

use serde::Serialize;

use super::explain::Attempt;
use crate::caller::Caller;
use crate::introspect::policies::Version;
use crate::model::policy::Operation;
use crate::plan::Key;

/// Why a caller may or may not do something to a row. It prints as a report, and serialises as JSON.
#[derive(Serialize)]
pub struct Explanation {
    collection: String,
    id: String,
    uid: String,
    operation: Operation,
    /// What would happen.
    pub outcome: Outcome,
    /// One sentence, which names the policies that decide.
    pub reason: String,
    pub(super) stages: Vec<Stage>,
}

/// What row-level security makes of an attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    /// The policies let it through.
    Allowed,
    /// It is refused.
    Denied,
    /// For this caller, the row does not exist.
    Hidden,
    /// It depends on a policy that raised an error, or whose verdict is withheld.
    Unknown,
}

/// One command's policies, on one row.
#[derive(Serialize)]
pub(super) struct Stage {
    pub command: Operation,
    pub row: Version,
    pub policies: Vec<Judgement>,
}

#[derive(Serialize)]
pub(super) struct Judgement {
    pub name: String,
    #[serde(rename = "restrictive")]
    pub is_restrictive: bool,
    pub verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Verdict {
    Passes,
    Fails,
    Raises,
    Withheld,
    ForOtherRoles,
}

impl Explanation {
    pub(super) fn of(Attempt { collection, id, operation }: Attempt<'_>, caller: &Caller) -> Self {
        Self {
            collection: collection.to_owned(),
            id: Key(id).to_string(),
            uid: caller.uid().to_owned(),
            operation,
            outcome: Outcome::Allowed,
            reason: "Row-level security is off for this table.".to_owned(),
            stages: Vec::new(),
        }
    }

    pub(super) fn denied(self, reason: String) -> Self {
        Self { outcome: Outcome::Denied, reason, ..self }
    }

    pub(super) fn in_trash(self) -> Self {
        Self { outcome: Outcome::Hidden, reason: "The row is in the trash.".to_owned(), ..self }
    }

    /// The first stage that does not pass decides. If all do, the operation's own is the reason.
    pub(super) fn conclude(&mut self, is_known_visible: bool) {
        let result = |stage: &Stage| match (stage.command, stage.row) {
            (Operation::Select, Version::Stored) if is_known_visible => {
                (Some(true), "This caller reads the row.".to_owned())
            }
            _ => stage.result(),
        };
        let mut results = self.stages.iter().map(|stage| (stage, result(stage)));
        let deciding = results.clone().find(|(_, (passes, _))| *passes != Some(true));
        if let Some((stage, (passes, reason))) =
            deciding.or_else(|| results.find(|(stage, _)| stage.command == self.operation))
        {
            self.reason = reason;
            self.outcome = match passes {
                Some(true) => Outcome::Allowed,
                Some(false)
                    if (stage.command, stage.row) == (Operation::Select, Version::Stored) =>
                {
                    Outcome::Hidden
                }
                Some(false) => Outcome::Denied,
                None => Outcome::Unknown,
            };
        }
    }

    pub(super) fn keep_only_verdicts(&mut self) {
        self.stages
            .iter_mut()
            .flat_map(|stage| &mut stage.policies)
            .for_each(|judgement| judgement.condition = None);
    }
}

impl Stage {
    /// Whether it passes, if that is known, and why.
    fn result(&self) -> (Option<bool>, String) {
        let those = |is_restrictive: bool, verdicts: &[Verdict]| {
            let chosen = self.policies.iter().filter(|own| {
                own.is_restrictive == is_restrictive && verdicts.contains(&own.verdict)
            });
            Some(chosen.map(|own| own.name.as_str()).collect::<Vec<_>>().join(", "))
                .filter(|names| !names.is_empty())
        };
        let (command, row, open) =
            (self.command, self.row_name(), [Verdict::Raises, Verdict::Withheld]);
        let unknown =
            |names| (None, format!("It depends on {names}, whose verdict on {row} is not known."));
        if let Some(names) = those(true, &[Verdict::Fails]) {
            return (
                Some(false),
                format!("The restrictive {command} policy {names} refuses {row}."),
            );
        }
        match (
            those(false, &[Verdict::Passes]),
            those(false, &open),
            those(false, &[Verdict::Fails]),
        ) {
            (Some(names), ..) => those(true, &open).map_or(
                (Some(true), format!("The {command} policy {names} passes {row}.")),
                unknown,
            ),
            (None, Some(names), _) => unknown(names),
            (None, None, Some(names)) => {
                (Some(false), format!("No {command} policy passes {row}: {names} did not."))
            }
            (None, None, None) => (
                Some(false),
                format!("No permissive {command} policy applies to this caller's role."),
            ),
        }
    }

    fn row_name(&self) -> &'static str {
        if self.row == Version::Stored { "the row" } else { "the new row" }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { collection, id, uid, operation, outcome, reason, .. } = self;
        write!(formatter, "{operation} of {collection} {id} as {uid}: {outcome}\n{reason}")?;
        for stage in &self.stages {
            write!(formatter, "\n\n{} policies, on {}", stage.command, stage.row_name())?;
            for Judgement { name, is_restrictive, verdict, condition } in &stage.policies {
                write!(
                    formatter,
                    "\n  {verdict:<16}{name}{}",
                    if *is_restrictive { " (restrictive)" } else { "" }
                )?;
                if let Some(condition) =
                    condition.as_ref().filter(|_| *verdict != Verdict::ForOtherRoles)
                {
                    write!(
                        formatter,
                        "\n{:20}{}",
                        "",
                        condition.split_whitespace().collect::<Vec<_>>().join(" ")
                    )?;
                }
            }
        }
        Ok(())
    }
}
