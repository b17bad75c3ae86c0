//! The tools for accounts and roles.

use serde_json::{Value, json};

use super::arguments::{Argument, Arguments, Kind, optional, required};
use super::{Effect, Handler, Reply, Rest, Tool};
use crate::accounts::Actor;
use crate::error::{Code, Error, Result, quoted};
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
        handler: Handler::Rows(|actor, arguments| {
            Box::pin(async {
                Ok(Reply::of(&actor.accounts.list_users(arguments.into_body()?).await?))
            })
        }),
        over_rest: Some(|rest, arguments| {
            Box::pin(rest.get(&["admin", "users"]).query(&arguments.into_rest()).reply())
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
        handler: Handler::Rows(|actor, arguments| {
            Box::pin(async { Ok(Reply::of(&actor.create_user(arguments.into_body()?).await?)) })
        }),
        over_rest: Some(|rest, arguments| {
            Box::pin(async {
                rest.post(&["admin", "users"]).json(&arguments.into_body::<Value>()?).reply().await
            })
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
        handler: Handler::Rows(|actor, arguments| Box::pin(update(actor, arguments))),
        over_rest: Some(|rest, arguments| Box::pin(on_user(rest, "PUT", arguments))),
    },
    Tool {
        name: "delete_user",
        title: "Delete an account",
        description: "Delete an account. This is final. It is refused if other rows would go with it or lose their link.",
        effect: Effect::Destroys,
        scope: USERS_WRITE,
        arguments: &[UID],
        handler: Handler::Rows(|actor, mut arguments| {
            Box::pin(
                async move { Ok(Reply::of(&actor.delete_user(&arguments.text("uid")?).await?)) },
            )
        }),
        over_rest: Some(|rest, arguments| Box::pin(on_user(rest, "DELETE", arguments))),
    },
    Tool {
        name: "list_roles",
        title: "List roles",
        description: "List the declared roles, with their scopes.",
        effect: Effect::Reads,
        scope: USERS_READ,
        arguments: &[],
        handler: Handler::Rows(|actor, _| {
            Box::pin(async { Ok(Reply::of(&actor.accounts.roles().await?)) })
        }),
        over_rest: Some(|rest, _| Box::pin(rest.get(&["admin", "roles"]).reply())),
    },
    Tool {
        name: "rebase_auth_reset_password",
        title: "Reset a password",
        description: "Give an account a new password, and sign it out everywhere.",
        effect: Effect::Destroys,
        scope: USERS_WRITE,
        arguments: &[EMAIL, PASSWORD],
        handler: Handler::Rows(|actor, arguments| Box::pin(reset(actor, arguments))),
        over_rest: Some(|rest, arguments| Box::pin(reset_over(rest, arguments))),
    },
];

async fn update(actor: &Actor, mut arguments: Arguments) -> Result<Reply> {
    Ok(Reply::of(&actor.update_user(&arguments.text("uid")?, arguments.into_body()?).await?))
}

async fn reset(actor: &Actor, mut arguments: Arguments) -> Result<Reply> {
    let (email, password) = (arguments.text("email")?, arguments.optional_text("password")?);
    let account = actor.accounts.account_by_email(&email).await?;
    let account = account.ok_or_else(|| no_such(&email))?;
    Ok(was_reset(
        &account.email,
        actor.reset_user_password(&account.uid, password.as_deref()).await?,
    ))
}

async fn on_user(rest: &Rest, method: &str, mut arguments: Arguments) -> Result<Reply> {
    rest.to(method, &["admin", "users", &arguments.text("uid")?])
        .json(&arguments.into_body::<Value>()?)
        .reply()
        .await
}

async fn reset_over(rest: &Rest, mut arguments: Arguments) -> Result<Reply> {
    let (email, mut offset) = (arguments.text("email")?.trim().to_lowercase(), 0);
    loop {
        // The search also finds longer addresses.
        let page = rest
            .get(&["admin", "users"])
            .query(&json!({ "search": email, "limit": 100, "offset": offset }))
            .value()
            .await?;
        let users = page["users"]
            .as_array()
            .filter(|users| !users.is_empty() && offset < 100_000)
            .ok_or_else(|| no_such(&email))?;
        if let Some(user) = users
            .iter()
            .find(|user| user["email"].as_str().is_some_and(|own| own.to_lowercase() == email))
        {
            let request = rest.post(&[
                "admin",
                "users",
                user["uid"].as_str().unwrap_or_default(),
                "reset-password",
            ]);
            return Ok(was_reset(
                &email,
                request
                    .json(&json!({ "password": arguments.optional_text("password")? }))
                    .value()
                    .await?,
            ));
        }
        offset += users.len();
    }
}

fn was_reset(email: &str, mut reply: Value) -> Reply {
    if let Some(reply) = reply.as_object_mut() {
        reply.insert("message".to_owned(), format!("Password reset for {email}").into());
    }
    Reply::of(&reply)
}

fn no_such(email: &str) -> Error {
    Code::NotFound.because(format!("User with email {} not found.", quoted(email)))
}
