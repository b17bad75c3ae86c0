//! The tools for the schema and the files that follow from it. None has an argument that allows
//! data to be lost.

use super::arguments::{Arguments, Kind, required};
use super::{Effect, Handler, Reply, Rest, Tool};
use crate::error::{Code, Result};
use crate::manage::{Generated, IntrospectOptions, Report, Workbench};
use crate::schema::{Consent, migrate};
use crate::scope::{SCHEMA_READ, SCHEMA_WRITE};

pub(super) static TOOLS: [Tool; 8] = [
    Tool {
        name: "rebase_schema_plan",
        title: "Plan a schema change",
        description: "Tell what one collection's new definition would change in the database, and whether that is safe. Writes nothing.",
        effect: Effect::Reads,
        scope: SCHEMA_READ,
        arguments: &[
            required("collectionId", Kind::Text, "Its slug."),
            required(
                "collection",
                Kind::Object,
                "The whole definition, as JSON. A relation's target is a slug.",
            ),
        ],
        handler: Handler::Project(|bench, arguments| Box::pin(plan(bench, arguments))),
        over_rest: Some(|rest, arguments| Box::pin(plan_over(rest, arguments))),
    },
    Tool {
        name: "rebase_db_push",
        title: "Push the schema",
        description: "Bring the database to the collection files: tables, indexes and policies. A destructive change is refused.",
        effect: Effect::Destroys,
        scope: SCHEMA_WRITE,
        arguments: &[],
        handler: Handler::Project(|bench, _| {
            Box::pin(async { bench.push(Consent::Withheld).await.map(text) })
        }),
        over_rest: None,
    },
    Tool {
        name: "rebase_db_generate",
        title: "Write a migration",
        description: "Write a migration file for what has changed in the collection files since the last one.",
        effect: Effect::ChangesProject,
        scope: SCHEMA_WRITE,
        arguments: &[],
        handler: Handler::Project(|bench, _| {
            Box::pin(async { bench.generate_migration(None).await.map(text) })
        }),
        over_rest: None,
    },
    Tool {
        name: "rebase_db_migrate",
        title: "Apply migrations",
        description: "Apply the pending migration files. Destructive ones are refused.",
        effect: Effect::Destroys,
        scope: SCHEMA_WRITE,
        arguments: &[],
        handler: Handler::Project(|bench, _| {
            Box::pin(async {
                bench
                    .migrate(migrate::Options { baseline: None, refuses_destructive: true })
                    .await
                    .map(text)
            })
        }),
        over_rest: None,
    },
    Tool {
        name: "rebase_schema_introspect",
        title: "Write collection files",
        description: "Write a collection file for each table that has none. From then on, only collections are served.",
        effect: Effect::ChangesProject,
        scope: SCHEMA_WRITE,
        arguments: &[],
        handler: Handler::Project(|bench, _| {
            Box::pin(async { bench.introspect(IntrospectOptions::default()).await.map(text) })
        }),
        over_rest: None,
    },
    Tool {
        name: "rebase_schema_generate",
        title: "Write the Drizzle schema",
        description: "Write schema.generated.ts from the collection files. It does not change the database.",
        effect: Effect::ChangesProject,
        scope: SCHEMA_WRITE,
        arguments: &[],
        handler: Handler::Project(|bench, _| Box::pin(generate(bench, Generated::DrizzleSchema))),
        over_rest: None,
    },
    Tool {
        name: "rebase_generate_sdk",
        title: "Write the SDK's types",
        description: "Write TypeScript types for the collections' rows.",
        effect: Effect::ChangesProject,
        scope: SCHEMA_WRITE,
        arguments: &[],
        handler: Handler::Project(|bench, _| Box::pin(generate(bench, Generated::SdkTypes))),
        over_rest: None,
    },
    Tool {
        name: "rebase_doctor",
        title: "Check for drift",
        description: "Check that the collection files load, and that the generated files, the database and its policies match them. Also lints row-level security.",
        effect: Effect::Reads,
        scope: SCHEMA_READ,
        arguments: &[],
        handler: Handler::Project(|bench, _| Box::pin(doctor(bench))),
        over_rest: None,
    },
];

async fn plan(bench: &Workbench, mut arguments: Arguments) -> Result<Reply> {
    let (slug, definition) = (arguments.text("collectionId")?, arguments.object("collection")?);
    Ok(Reply::Data(bench.plan_with(&slug, definition).await?.to_string()))
}

async fn plan_over(rest: &Rest, mut arguments: Arguments) -> Result<Reply> {
    let proposal = serde_json::json!({ "collectionId": arguments.text("collectionId")?, "collection": arguments.object("collection")? });
    rest.post(&["admin", "schema", "plan"]).json(&proposal).reply().await
}

async fn generate(bench: &Workbench, generated: Generated) -> Result<Reply> {
    generated.write(&*bench.definitions().await?, None).map(text)
}

async fn doctor(bench: &Workbench) -> Result<Reply> {
    match bench.doctor(false, false).await {
        (report, true) => Ok(text(report)),
        (report, false) => {
            Err(Code::SchemaDrift.because(format!("The doctor found errors.\n{}\n", report.text)))
        }
    }
}

fn text(report: Report) -> Reply {
    Reply::Data(report.text)
}
