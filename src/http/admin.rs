//! `/api/admin`: accounts, roles and keys.

use serde_json::json;

use super::answer::Answer;
use super::auth::{created, ok};
use super::call::Call;
use super::route::Handler::Scoped;
use super::route::{Input, Route, route, schema_of};
use crate::accounts::Actor;
use crate::accounts::keys::{KeyFields, Keyring};
use crate::accounts::users::{NewUser, UserChanges, UserQuery};
use crate::error::{Code, Result};
use crate::scope::{KEYS_READ, KEYS_WRITE, USERS_READ, USERS_WRITE};

pub(super) static ROUTES: &[Route] = &[
    route(
        "GET",
        "/api/admin/users",
        "List accounts",
        Scoped(USERS_READ, |call, _| {
            Box::pin(async { ok(call.accounts().list_users(call.query()?)).await })
        }),
    )
    .with(Input::Query(schema_of::<UserQuery>)),
    route(
        "POST",
        "/api/admin/users",
        "Create an account",
        Scoped(USERS_WRITE, |call, actor| {
            Box::pin(async { created(actor.create_user(call.json()?)).await })
        }),
    )
    .taking::<NewUser>(),
    route(
        "GET",
        "/api/admin/users/{uid}",
        "Get an account",
        Scoped(USERS_READ, |call, _| {
            Box::pin(async { ok(call.accounts().user(&call.parameter())).await })
        }),
    ),
    route(
        "PUT",
        "/api/admin/users/{uid}",
        "Change an account",
        Scoped(USERS_WRITE, |call, actor| {
            Box::pin(async { ok(actor.update_user(&call.parameter(), call.json()?)).await })
        }),
    )
    .taking::<UserChanges>(),
    route(
        "DELETE",
        "/api/admin/users/{uid}",
        "Delete an account",
        Scoped(USERS_WRITE, |call, actor| {
            Box::pin(async { ok(actor.delete_user(&call.parameter())).await })
        }),
    ),
    route(
        "POST",
        "/api/admin/users/{uid}/reset-password",
        "Reset a password",
        Scoped(USERS_WRITE, |call, actor| Box::pin(reset(call, actor))),
    )
    .taking::<NewPassword>(),
    route(
        "DELETE",
        "/api/admin/users/{uid}/mfa",
        "Remove an account's second factors",
        Scoped(USERS_WRITE, |call, actor| {
            Box::pin(async { ok(actor.drop_user_factors(&call.parameter())).await })
        }),
    ),
    route(
        "GET",
        "/api/admin/roles",
        "List the roles",
        Scoped(USERS_READ, |call, _| Box::pin(ok(call.accounts().roles()))),
    ),
    route(
        "GET",
        "/api/admin/api-keys",
        "List API keys",
        Scoped(KEYS_READ, |_, actor| Box::pin(ok(actor.list_keys(Keyring::All)))),
    ),
    route(
        "POST",
        "/api/admin/api-keys",
        "Create a service's key",
        Scoped(KEYS_WRITE, |call, actor| {
            Box::pin(async { created(actor.create_key(Keyring::All, call.json()?)).await })
        }),
    )
    .taking::<KeyFields>(),
    route(
        "GET",
        "/api/admin/api-keys/{id}",
        "Get a key, masked",
        Scoped(KEYS_READ, |call, actor| Box::pin(key(call, actor))),
    ),
    route(
        "PUT",
        "/api/admin/api-keys/{id}",
        "Change a key",
        Scoped(KEYS_WRITE, |call, actor| {
            Box::pin(async { ok(actor.update_key(&call.parameter(), call.json()?)).await })
        }),
    )
    .taking::<KeyFields>(),
    route(
        "DELETE",
        "/api/admin/api-keys/{id}",
        "Revoke a key",
        Scoped(KEYS_WRITE, |call, actor| {
            Box::pin(async { ok(actor.revoke_key(Keyring::All, &call.parameter())).await })
        }),
    ),
    route(
        "GET",
        "/api/admin/dev/emails",
        "Read the mail that `rebase dev` kept",
        Scoped(USERS_WRITE, |call, actor| Box::pin(async { kept_mail(call, actor) })),
    ),
];

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct NewPassword {
    password: Option<String>,
}

async fn reset(call: &Call, actor: &Actor) -> Result<Answer> {
    ok(actor
        .reset_user_password(&call.parameter(), call.json::<NewPassword>()?.password.as_deref()))
    .await
}

async fn key(call: &Call, actor: &Actor) -> Result<Answer> {
    Ok(json!({ "key": actor.key(Keyring::All, &call.parameter()).await? }).into())
}

/// A link in it opens any account, so it is only for those whom nobody outranks.
fn kept_mail(call: &Call, actor: &Actor) -> Result<Answer> {
    actor.require(KEYS_WRITE)?;
    let mails = call
        .accounts()
        .settings
        .mailer
        .iter()
        .find_map(crate::accounts::Mailer::kept)
        .filter(|_| actor.caller().is_admin());
    mails.map(|mails| json!({ "emails": mails }).into()).ok_or_else(|| {
        Code::NotFound.because("Only `rebase dev` with no SMTP_HOST keeps mail, for admins.")
    })
}
