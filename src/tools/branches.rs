//! The tools for database branches.

use serde_json::json;

use super::arguments::{Argument, Arguments, Kind, optional, required};
use super::{Effect, Handler, Reply, Tool};
use crate::branches::{BranchName, Branches, Evict};
use crate::error::Result;
use crate::scope::{DATABASE_READ, DATABASE_WRITE};

const NAME: Argument = required("name", Kind::Text, "The branch's name.");

pub(super) static TOOLS: [Tool; 5] = [
    Tool {
        name: "rebase_db_branch_create",
        title: "Create a branch",
        description: "Copy the database into a branch, to try things on. It does not switch to it.",
        effect: Effect::Adds,
        scope: DATABASE_WRITE,
        arguments: &[
            NAME,
            optional("from", Kind::Text, "A branch or the main database. Default: the one in use."),
        ],
        handler: Handler::Branches(|branches, arguments| Box::pin(create(branches, arguments))),
        over_rest: None,
    },
    Tool {
        name: "rebase_db_branch_list",
        title: "List branches",
        description: "List the database's branches, and which one is active.",
        effect: Effect::Reads,
        scope: DATABASE_READ,
        arguments: &[],
        handler: Handler::Branches(|branches, _| {
            Box::pin(async { Ok(Reply::of(&json!({ "branches": branches.list().await? }))) })
        }),
        over_rest: None,
    },
    Tool {
        name: "rebase_db_branch_info",
        title: "Describe a branch",
        description: "Get a branch's database, parent, age and size.",
        effect: Effect::Reads,
        scope: DATABASE_READ,
        arguments: &[NAME],
        handler: Handler::Branches(|branches, arguments| Box::pin(info(branches, arguments))),
        over_rest: None,
    },
    Tool {
        name: "rebase_db_branch_switch",
        title: "Switch branch",
        description: "Make all of this project's tools and commands use a branch. With no argument, tell which is in use.",
        effect: Effect::ChangesProject,
        scope: DATABASE_WRITE,
        arguments: &[
            optional("name", Kind::Text, "The branch."),
            optional("off", Kind::Boolean, "Go back to the main database."),
        ],
        handler: Handler::Branches(|branches, arguments| Box::pin(switch(branches, arguments))),
        over_rest: None,
    },
    Tool {
        name: "rebase_db_branch_delete",
        title: "Delete a branch",
        description: "Delete a branch and all its data. This is final. The active branch is refused.",
        effect: Effect::Destroys,
        scope: DATABASE_WRITE,
        arguments: &[NAME],
        handler: Handler::Branches(|branches, arguments| Box::pin(delete(branches, arguments))),
        over_rest: None,
    },
];

async fn create(branches: &Branches, mut arguments: Arguments) -> Result<Reply> {
    let (name, from) =
        (BranchName::parse(&arguments.text("name")?)?, arguments.optional_text("from")?);
    Ok(Reply::of(&branches.create(&name, from.as_deref(), Evict::OurOwn).await?))
}

async fn info(branches: &Branches, mut arguments: Arguments) -> Result<Reply> {
    Ok(Reply::of(&branches.info(&BranchName::parse(&arguments.text("name")?)?).await?))
}

async fn switch(branches: &Branches, mut arguments: Arguments) -> Result<Reply> {
    if arguments.flag("off")? {
        branches.switch_to(None).await?;
    } else if let Some(name) = arguments.optional_text("name")? {
        branches.switch_to(Some(&BranchName::parse(&name)?)).await?;
    }
    Ok(Reply::of(&json!({ "active": branches.active()?.as_ref().map(BranchName::as_str) })))
}

async fn delete(branches: &Branches, mut arguments: Arguments) -> Result<Reply> {
    let branch = branches.info(&BranchName::parse(&arguments.text("name")?)?).await?;
    branches.delete(&branch, Evict::OurOwn).await?;
    Ok(Reply::of(&json!({ "deleted": branch.name })))
}
