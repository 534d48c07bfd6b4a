//! Signs visitors in and out, and turns the errors of a page into pages.
//!
//! The cookie holds the API key or the token in encrypted form. Every replica can therefore check
//! it without shared state, and revoking the key ends the session. Only the console's routes read
//! the cookie, so it never authorises a request to the API.

use std::sync::Arc;

use askama::Template;
use axum::{
    body::to_bytes,
    extract::{Request, State},
    http::{
        HeaderValue, Method, StatusCode,
        header::{CONTENT_TYPE, HOST, ORIGIN, SET_COOKIE, WWW_AUTHENTICATE},
        request::Parts,
    },
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use selvage_net::KEY_HEADER;
use selvage_serve::api::{BODY_TIMEOUT, Error, PARTIES};
use serde::Deserialize;
use tokio::time::timeout;

use crate::{
    cookie::Cookie,
    links::url,
    problem::Problem,
    visit::{Frame, Shared, Visit, error_in, html},
};

pub(crate) const SESSION_SECONDS: u32 = 12 * 3600;
const FORM_BYTES_MAX: usize = 32 << 10;
const FETCH_SITE: &str = "sec-fetch-site";

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage {
    frame: Frame,
    /// The page to open after signing in.
    next: String,
    /// Why the key in the form or the cookie was refused.
    refusal: Option<String>,
    takes_keys: bool,
    /// The name of each OpenID provider, and the address that signs in through it.
    providers: Vec<(String, String)>,
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage {
    frame: Frame,
    problem: Problem,
}

#[derive(Deserialize)]
struct SignInForm {
    key: String,
    #[serde(default)]
    next: String,
}

/// Middleware that presents the cookie's key or token as the request's own, and that replaces a
/// JSON error with the sign-in form or an error page.
pub(crate) async fn wrap_page(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    if let Some(kept) = Cookie::SESSION.get(&shared, &parts.headers).and_then(|it| sensitive(&it)) {
        // No API key has a space.
        let is_token = kept.as_bytes().starts_with(b"Bearer ");
        parts.headers.remove(KEY_HEADER);
        parts.headers.insert(if is_token { "authorization" } else { KEY_HEADER }, kept);
    }
    let (visit, target) = (Visit::new(&parts, &shared), parts.uri.path_and_query().cloned());
    let response = next.run(Request::from_parts(parts, body)).await;
    let status = response.status();
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if status.is_success() || !is_json {
        return response;
    }
    let problem = Problem::from(error_in(response).await);
    if status == StatusCode::UNAUTHORIZED {
        let next = target.map(|it| it.to_string()).unwrap_or_default();
        return sign_in_page(&visit, next, visit.credential.is_some().then_some(problem.cause));
    }
    (status, html(&ErrorPage { frame: visit.frame("", problem.title), problem })).into_response()
}

/// Handles `POST /sign-in`, which stores the key in a cookie if the API accepts it.
pub(crate) async fn sign_in(visit: Visit, request: Request) -> Result<Response, Error> {
    let (mut parts, body) = request.into_parts();
    check_same_origin(&parts)?;
    let body = timeout(BODY_TIMEOUT, to_bytes(body, FORM_BYTES_MAX)).await;
    let form = body.ok().and_then(|body| serde_urlencoded::from_bytes(&body.ok()?).ok());
    let SignInForm { key, next } =
        form.ok_or_else(|| Error::new(StatusCode::BAD_REQUEST, "The form is incomplete"))?;
    if visit.shared.keys.is_disabled() {
        return Ok(go_home().await.into_response());
    }
    let key = key.trim();
    parts
        .headers
        .insert(KEY_HEADER, sensitive(key.as_bytes()).unwrap_or(HeaderValue::from_static("-")));
    if let Err(error) = visit.shared.keys.check(&parts, PARTIES).await {
        return Ok(sign_in_page(&visit, next, Some(Problem::from(error).cause)));
    }
    let cookie = Cookie::SESSION.set(&visit.shared, is_https(&parts), key, SESSION_SECONDS);
    Ok(([(SET_COOKIE, cookie)], Redirect::to(own_page(&next))).into_response())
}

/// Handles `POST /sign-out`, which deletes the cookie.
pub(crate) async fn sign_out(visit: Visit, parts: Parts) -> Result<Response, Error> {
    check_same_origin(&parts)?;
    Ok(([(SET_COOKIE, Cookie::SESSION.delete(&visit.shared, is_https(&parts)))], go_home().await)
        .into_response())
}

/// Redirects to `/`, which shows the sign-in form to a visitor who needs it.
pub(crate) async fn go_home() -> Redirect {
    Redirect::to("/")
}

/// Middleware that treats a link from another site like a typed address, which a server without API
/// keys allows. The other site cannot read a page that opens in its own tab or window.
pub(crate) async fn allow_links(mut request: Request) -> Request {
    let has = |name, value| request.headers().get(name).is_some_and(|it| it == value);
    let is_link = has("sec-fetch-mode", "navigate") && has("sec-fetch-dest", "document");
    if is_link && request.method() == Method::GET {
        request.headers_mut().insert(FETCH_SITE, HeaderValue::from_static("none"));
    }
    request
}

/// Returns the host and port to which the browser sent the request.
pub(crate) fn host(parts: &Parts) -> Option<&str> {
    let authority = parts.uri.authority().map(|it| it.as_str());
    authority.or_else(|| parts.headers.get(HOST)?.to_str().ok())
}

/// Shows the ways to sign in, and why the last attempt was refused.
pub(crate) fn sign_in_page(visit: &Visit, next: String, refusal: Option<String>) -> Response {
    let link = |name: &str| url("/sign-in/provider", &[("name", name), ("next", own_page(&next))]);
    let issuers = visit.shared.keys.issuers().for_console();
    let providers = issuers.map(|issuer| (issuer.name().into(), link(issuer.name()))).collect();
    let (frame, takes_keys) = (visit.frame("", "Sign in"), visit.shared.keys.has_file());
    let page = SignInPage { frame, next, refusal, takes_keys, providers };
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "APIKey")], html(&page)).into_response()
}

/// Refuses a form unless the browser says that it came from one of the console's own pages.
fn check_same_origin(parts: &Parts) -> Result<(), Error> {
    // Browsers send `Sec-Fetch-Site` only over HTTPS and to loopback, but always send `Origin`.
    let is_own = match parts.headers.get(FETCH_SITE) {
        Some(site) => site == "same-origin",
        None => origin(parts).is_some_and(|(_, from)| Some(from) == host(parts)),
    };
    let message = "Signing in and out works only from the console's own pages";
    if is_own { Ok(()) } else { Err(Error::new(StatusCode::FORBIDDEN, message)) }
}

/// Returns the scheme and the host in the header `Origin`.
fn origin(parts: &Parts) -> Option<(&str, &str)> {
    parts.headers.get(ORIGIN)?.to_str().ok()?.split_once("://")
}

/// Returns `next` if it is one of the console's pages, and otherwise `/`.
pub(crate) fn own_page(next: &str) -> &str {
    let is_page = next.starts_with("/chains/") && next.bytes().all(|it| it.is_ascii_graphic());
    if is_page { next } else { "/" }
}

/// Returns whether a form came from a page with HTTPS. Behind a proxy that terminates TLS, only its
/// origin shows that.
fn is_https(parts: &Parts) -> bool {
    origin(parts).is_some_and(|it| it.0 == "https")
}

/// Converts a key to a header's value that is never logged.
fn sensitive(key: &[u8]) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(key).ok()?;
    value.set_sensitive(true);
    Some(value)
}
