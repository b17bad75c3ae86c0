//! `/api/functions`.

use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::Response;

use super::auth::ok;
use super::call::Call;
use super::route::Handler::{Known, Service};
use super::route::{Load, Route, route};
use crate::backend::functions::{self, BASE, Request};
use crate::error::Result;

/// They are about one connection, or about bytes that we frame anew.
const NOT_PASSED_ON: [&str; 5] =
    ["connection", "content-length", "keep-alive", "transfer-encoding", "upgrade"];

const fn to_function(method: &'static str) -> Route {
    route(
        method,
        "/api/functions/{*path}",
        "Call a function",
        Service(|call| Box::pin(invoke(call))),
    )
    .carrying(Load::Opaque)
}

pub(super) static ROUTES: &[Route] = &[
    route(
        "GET",
        BASE,
        "List the functions",
        Known(|_, actor| Box::pin(ok(functions::list(actor)))),
    ),
    to_function("GET"),
    to_function("POST"),
    to_function("PUT"),
    to_function("PATCH"),
    to_function("DELETE"),
    to_function("OPTIONS"),
];

async fn invoke(call: &Call) -> Result<Response> {
    let target = call.head.uri.path_and_query().map_or("", |target| target.as_str());
    let below = target.get(BASE.len() + 1..).unwrap_or_default();
    let public =
        call.server.settings.public_url.as_ref().map(|url| url.origin().ascii_serialization());
    let request = Request {
        name: &call.parameter(),
        method: call.head.method.as_str(),
        origin: public.as_deref().unwrap_or("http://localhost"),
        rest: below.find(['/', '?']).map_or("", |end| &below[end..]),
        headers: call
            .head
            .headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)))
            .collect(),
        body: &call.body,
        id: call.id,
    };
    let functions::Response { status, headers, body } =
        functions::invoke(&call.visitor().await?, request).await?;
    let mut response = Response::new(body.into());
    *response.status_mut() =
        StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    for (name, value) in headers.iter().filter(|(name, _)| !NOT_PASSED_ON.contains(&name.as_str()))
    {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            response.headers_mut().append(name, value);
        }
    }
    Ok(response)
}
