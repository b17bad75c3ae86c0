//! The tools that ask about policies.

use serde_json::json;

use super::arguments::{Arguments, Kind, optional};
use super::documents::{COLLECTION, ID};
use super::{Effect, Handler, Reply, Tool};
use crate::caller::Caller;
use crate::engine::{Attempt, Session};
use crate::error::{Code, Result};
use crate::manage::Workbench;
use crate::model::policy::Operation;
use crate::proof::{Prover, TestOptions};
use crate::scope::{DATA_READ, SCHEMA_READ};

pub(super) static TOOLS: [Tool; 2] = [
    Tool {
        name: "explain_access",
        title: "Explain access",
        description: "Tell why an operation on one row is allowed or not: each policy's verdict. It changes nothing, \
                      and works only on a row that you can read.",
        effect: Effect::Reads,
        scope: DATA_READ,
        arguments: &[
            COLLECTION,
            ID,
            optional(
                "operation",
                Kind::OneOf(&["select", "insert", "update", "delete"]),
                "Default: select.",
            ),
            optional(
                "as",
                Kind::Text,
                "Another user's uid; only the service identity can ask that. Default: you.",
            ),
            optional("roles", Kind::ListOf("string"), "That user's roles."),
            optional("claims", Kind::Object, "That user's custom claims."),
        ],
        handler: Handler::Rows(|actor, arguments| Box::pin(explain(&actor.session, arguments))),
        over_rest: None,
    },
    Tool {
        name: "rebase_policy_test",
        title: "Test the policies",
        description: "Run policies/*.test.yaml on a throwaway database, and report the failures with the policy that \
                      decided. The project's own database is not touched.",
        effect: Effect::Reads,
        scope: SCHEMA_READ,
        arguments: &[
            optional("filter", Kind::Text, "Part of a test's name, or of its file's."),
            optional(
                "coverage",
                Kind::Boolean,
                "List the policies not shown both allowing and refusing.",
            ),
            optional(
                "mutate",
                Kind::Boolean,
                "Break each policy, and list the changes that no test notices.",
            ),
        ],
        handler: Handler::Project(|bench, arguments| Box::pin(test(bench, arguments))),
        over_rest: None,
    },
];

async fn explain(session: &Session, mut arguments: Arguments) -> Result<Reply> {
    let (collection, id) = (arguments.text("collection")?, arguments.value("id"));
    let named = arguments.optional_text("operation")?;
    let operation = Operation::tried(named.as_deref().unwrap_or("select"));
    let operation =
        operation.map_err(|rule| Code::BadRequest.because(format!("`operation` {rule}.")))?;
    let subject = subject(session.caller(), &mut arguments)?;
    let explanation = session
        .explain_access(subject, Attempt { collection: &collection, id: &id, operation })
        .await?;
    Ok(Reply::Data(json!(explanation).to_string()))
}

/// The user who is asked about, unless that is the caller.
fn subject(caller: &Caller, arguments: &mut Arguments) -> Result<Option<Caller>> {
    let (uid, roles, claims) = (
        arguments.optional_text("as")?,
        arguments.texts("roles")?,
        arguments.optional_object("claims")?,
    );
    let is_described = !roles.is_empty() || !claims.is_empty();
    match uid {
        _ if !is_described && uid.as_ref().is_none_or(|uid| uid == caller.uid()) => Ok(None),
        _ if !caller.is_service() => Err(Code::Forbidden
            .because("Only the service identity can ask about somebody else. Leave out `as`, `roles` and `claims`.")),
        None => Err(Code::BadRequest.because("`roles` and `claims` are those of the user in `as`. Give that too.")),
        Some(uid) => Ok(Some(caller.lending_settings_to(Caller::user(&uid).with_roles(roles)?.with_claims(claims)))),
    }
}

async fn test(bench: &Workbench, mut arguments: Arguments) -> Result<Reply> {
    let options = TestOptions {
        filters: Vec::from_iter(arguments.optional_text("filter")?),
        measures_coverage: arguments.flag("coverage")?,
        mutates: arguments.flag("mutate")?,
        ..TestOptions::default()
    };
    let subject = bench.subject()?;
    let running = async {
        let prover = Prover::open(&subject).await?;
        let findings = prover.test(&options).await?;
        prover.close().await.map(|()| findings)
    };
    let findings =
        running.await.map_err(|error| Code::InvalidProject.because(format!("{error:#}.")))?;
    match findings.fault() {
        None => Ok(Reply::Data(findings.text(false))),
        Some(fault) => {
            Err(Code::PolicyTestFailed.because(format!("{fault}.\n{}\n", findings.text(false))))
        }
    }
}
