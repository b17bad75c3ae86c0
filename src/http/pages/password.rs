//! The pages that ask for a link by mail, and that set a password by it.

use askama::Template;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;

use super::{notice, page, trouble};
use crate::error::{Code, Result};
use crate::http::auth::{Forgotten, RECOVERY, Reset};
use crate::http::call::Call;
use crate::http::route::Handler::Page;
use crate::http::route::{Route, route};

pub(in crate::http) static ROUTES: &[Route] = &[
    route(
        "GET",
        "/forgot-password",
        "Ask for an address",
        Page(|call| {
            Box::pin(async { page(StatusCode::OK, &Asking { app: call.app_name(), error: None }) })
        }),
    ),
    route(
        "POST",
        "/forgot-password",
        "Mail a link",
        Page(|call| Box::pin(or_trouble(call, async { mail(call) }))),
    )
    .limited(RECOVERY),
    route(
        "GET",
        "/reset-password",
        "Ask for a password",
        Page(|call| Box::pin(or_trouble(call, ask(call)))),
    ),
    route("POST", "/reset-password", "Set it", Page(|call| Box::pin(or_trouble(call, set(call)))))
        .limited(RECOVERY),
];

#[derive(Template)]
#[template(path = "pages/forgot.html")]
struct Asking<'a> {
    app: &'a str,
    error: Option<String>,
}

#[derive(Template)]
#[template(path = "pages/reset.html")]
struct Choosing<'a> {
    app: &'a str,
    token: &'a str,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Link {
    token: String,
}

async fn or_trouble(call: &Call, work: impl Future<Output = Result<Response>>) -> Response {
    work.await.unwrap_or_else(|error| match error.code {
        Code::InvalidToken => page(
            StatusCode::BAD_REQUEST,
            &Asking { app: call.app_name(), error: Some(error.message) },
        ),
        _ => trouble(call, error.into()),
    })
}

fn mail(call: &Call) -> Result<Response> {
    call.accounts().forgot_password(call.form::<Forgotten>()?.email)?;
    Ok(notice(
        call,
        StatusCode::OK,
        "Check your mail",
        "If that address has an account, a link is on its way. It works for one hour.",
    ))
}

async fn ask(call: &Call) -> Result<Response> {
    let Link { token } = call.query()?;
    call.accounts().check_reset_link(&token).await?;
    Ok(page(StatusCode::OK, &Choosing { app: call.app_name(), token: &token, error: None }))
}

async fn set(call: &Call) -> Result<Response> {
    let Reset { token, password } = call.form()?;
    match call.accounts().reset_password(&token, &password).await {
        Err(error) if error.code == Code::WeakPassword => Ok(page(
            StatusCode::BAD_REQUEST,
            &Choosing { app: call.app_name(), token: &token, error: Some(error.message) },
        )),
        outcome => outcome.map(|()| {
            notice(
                call,
                StatusCode::OK,
                "Your password is set",
                "You were signed out everywhere. Go back to the app, and sign in with the new password.",
            )
        }),
    }
}
