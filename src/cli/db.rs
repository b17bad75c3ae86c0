//! `rebase db`.

use anyhow::{Result, ensure};
use clap::Subcommand;

use super::options::DatabaseOptions;
use super::{branch, interruption, print};
use crate::branches::Branches;
use crate::caller::Caller;
use crate::db::{Source, url_on_database};
use crate::project::Project;
use crate::setup::SetupOptions;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Prepare a database: roles, schema `rebase`, grants. Run it again after adding tables
    Setup {
        /// Print the SQL, and run none of it
        #[arg(long)]
        dry_run: bool,
        /// Also add policies that let admins read and write every guarded table
        #[arg(long)]
        admin_policies: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        database: DatabaseOptions,
    },
    /// Hold the embedded database open for psql and other tools, and print its URL
    Start,
    /// Print the database's URL, with its password
    Url,
    /// Make, list, use and delete copies of the database
    Branch(branch::Options),
}

pub(super) async fn run(command: Command) -> Result<()> {
    let project = Project::discover()?;
    match command {
        Command::Setup { dry_run, admin_policies, json, database } => {
            let options =
                SetupOptions { dry_run, admin_policies, grants: project.manages_grants()? };
            let report = database.open(&project)?.0.engine_in_use()?.set_up(options).await?;
            print(if json {
                serde_json::to_string(&report)?
            } else {
                report.to_string().trim_end().to_owned()
            })
        }
        Command::Start => {
            ensure!(
                project.database_url()?.is_none(),
                "DATABASE_URL is set, so this project does not use the embedded database. Unset it first"
            );
            let (branches, _) = project.open(None, None)?;
            // This sets a new database up, so that the first policy can already call `rebase.uid()`.
            branches.main.session(Caller::service()).catalog().await?;
            let interrupted = interruption()?;
            print(url_of(&project, &branches).await?)?;
            crate::notice("The database is running. Press Ctrl-C to let it stop.");
            interrupted.await;
            Ok(())
        }
        Command::Url => print(url_of(&project, &project.open(None, None)?.0).await?),
        Command::Branch(options) => branch::run(&project, options).await,
    }
}

async fn url_of(project: &Project, branches: &Branches) -> Result<String> {
    let main = match branches.main.source() {
        Source::Embedded(database) => database.url().await?,
        _ => project.database_url()?.unwrap_or_default(),
    };
    Ok(branches.active()?.map(|branch| url_on_database(&main, &branch.database())).unwrap_or(main))
}
