//! Granting tables and views, and what they need, without undoing anybody's choices.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::Script;
use crate::error::{Result, listed};
use crate::introspect::facts::Table;
use crate::value::array_literal;

/// A row of `sql/setup/grants.sql`.
#[derive(Deserialize)]
struct Grant {
    statement: String,
    /// The role and the object.
    holder: String,
    object: String,
    verdict: Verdict,
    /// Whether it is on a table that only a policy, a view or a trigger uses.
    is_supporting: bool,
}

#[derive(Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Grant,
    NotOwner,
    ChosenByHand,
}

impl Script<'_> {
    /// `supporting` records the tables that got a partial grant from us. Any other partial grant
    /// is somebody's decision.
    pub async fn grant(
        &mut self,
        role: &str,
        tables: &[&Table],
        supporting: &mut BTreeSet<String>,
    ) -> Result<()> {
        // The query is slow to plan, and admins seldom have tables of their own.
        if tables.is_empty() {
            return Ok(());
        }
        let oids = array_literal(tables.iter().map(|table| table.oid.to_string()));
        let parameters = [role, &oids, &array_literal(&*supporting)];
        let grants: Vec<Grant> =
            self.owner.json(include_str!("../../sql/setup/grants.sql"), &parameters).await?;

        let (mut statements, mut chosen, mut opened) = (Vec::new(), Vec::new(), Vec::new());
        for grant in grants {
            match grant.verdict {
                Verdict::NotOwner => self
                    .advice
                    .push(format!("Only the object's owner can run: {}", grant.statement)),
                Verdict::ChosenByHand => chosen.push(grant.object),
                Verdict::Grant => {
                    statements.push(grant.statement);
                    supporting.remove(&grant.holder);
                    if grant.is_supporting {
                        supporting.insert(grant.holder);
                        opened.push(grant.object);
                    }
                }
            }
        }
        let findings = [
            (
                format!("Left as they are, because somebody chose what {role} may do with them"),
                chosen,
            ),
            (
                format!("Granted to {role} in part, because a policy, view or trigger uses them"),
                opened,
            ),
        ];
        let found = findings.into_iter().filter(|(_, objects)| !objects.is_empty());
        self.advice
            .extend(found.map(|(finding, objects)| format!("{finding}: {}.", listed(&objects))));
        self.run(statements).await
    }
}
