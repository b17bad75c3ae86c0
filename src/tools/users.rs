//! The tools for accounts and roles.

use super::arguments::{Argument, Arguments, Kind, optional, required};
use super::{Effect, Handler, Reply, Tool};
use crate::accounts::Actor;
use crate::error::{Code, Result, quoted};
use crate::scope::{USERS_READ, USERS_WRITE};

const UID: Argument = required("uid", Kind::Text, "From list_users.");
const EMAIL: Argument = required("email", Kind::Text, "The account's address.");
const NAME: Argument = optional("displayName", Kind::Text, "The person's name.");
const PASSWORD: Argument = optional(
    "password",
    Kind::Text,
    "Default: a link is mailed, or else a temporary password is returned.",
);
const ROLES: Argument = optional("roles", Kind::ListOf("string"), "All of the account's roles.");

pub(super) static TOOLS: [Tool; 6] = [
    Tool {
        name: "list_users",
        title: "List accounts",
        description: "List the app's accounts, the newest first.",
        effect: Effect::Reads,
        scope: USERS_READ,
        arguments: &[
            optional("search", Kind::Text, "Part of an address or a name."),
            optional("role", Kind::Text, "Only those who hold it."),
            optional("limit", Kind::Integer, "Default: 25."),
            optional("offset", Kind::Integer, "Accounts to skip."),
        ],
        handler: Handler::Accounts(|actor, arguments| {
            Box::pin(async {
                Ok(Reply::of(&actor.accounts.list_users(arguments.into_body()?).await?))
            })
        }),
    },
    Tool {
        name: "create_user",
        title: "Create an account",
        description: "Create an account that a person can sign in to.",
        effect: Effect::Adds,
        scope: USERS_WRITE,
        arguments: &[
            EMAIL,
            NAME,
            PASSWORD,
            ROLES,
            optional("uid", Kind::Text, "If the app has one for this person already."),
        ],
        handler: Handler::Accounts(|actor, arguments| {
            Box::pin(async { Ok(Reply::of(&actor.create_user(arguments.into_body()?).await?)) })
        }),
    },
    Tool {
        name: "update_user",
        title: "Update an account",
        description: "Change an account's address, name or roles, or disable it. The last admin stays one.",
        effect: Effect::Destroys,
        scope: USERS_WRITE,
        arguments: &[
            UID,
            optional("email", Kind::Text, "A new address."),
            NAME,
            ROLES,
            optional("disabled", Kind::Boolean, "Signs it out, and keeps it from signing in."),
        ],
        handler: Handler::Accounts(|actor, arguments| Box::pin(update(actor, arguments))),
    },
    Tool {
        name: "delete_user",
        title: "Delete an account",
        description: "Delete an account. This is final. It is refused if other rows would go with it or lose their link.",
        effect: Effect::Destroys,
        scope: USERS_WRITE,
        arguments: &[UID],
        handler: Handler::Accounts(|actor, mut arguments| {
            Box::pin(
                async move { Ok(Reply::of(&actor.delete_user(&arguments.text("uid")?).await?)) },
            )
        }),
    },
    Tool {
        name: "list_roles",
        title: "List roles",
        description: "List the declared roles, with their scopes.",
        effect: Effect::Reads,
        scope: USERS_READ,
        arguments: &[],
        handler: Handler::Accounts(|actor, _| {
            Box::pin(async { Ok(Reply::of(&actor.accounts.roles().await?)) })
        }),
    },
    Tool {
        name: "rebase_auth_reset_password",
        title: "Reset a password",
        description: "Give an account a new password, and sign it out everywhere.",
        effect: Effect::Destroys,
        scope: USERS_WRITE,
        arguments: &[EMAIL, PASSWORD],
        handler: Handler::Accounts(|actor, arguments| Box::pin(reset(actor, arguments))),
    },
];

async fn update(actor: &Actor, mut arguments: Arguments) -> Result<Reply> {
    Ok(Reply::of(&actor.update_user(&arguments.text("uid")?, arguments.into_body()?).await?))
}

async fn reset(actor: &Actor, mut arguments: Arguments) -> Result<Reply> {
    let (email, password) = (arguments.text("email")?, arguments.optional_text("password")?);
    let account = actor.accounts.account_by_email(&email).await?;
    let account = account.ok_or_else(|| {
        Code::NotFound.because(format!("User with email {} not found.", quoted(&email)))
    })?;
    let mut reply = actor.reset_user_password(&account.uid, password.as_deref()).await?;
    reply["message"] = format!("Password reset for {}", account.email).into();
    Ok(Reply::of(&reply))
}
