//! Signs visitors in through an OpenID provider. The session's cookie then holds their ID token, so
//! the session ends when that expires.

use axum::{
    http::{
        HeaderValue, StatusCode,
        header::{AUTHORIZATION, SET_COOKIE},
        request::Parts,
    },
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use selvage_net::KEY_HEADER;
use selvage_serve::api::{
    Error, PARTIES, Query,
    openid::{Attempt, Issuer},
};
use serde::{Deserialize, Serialize};

use crate::{
    cookie::{self, Cookie},
    problem::Problem,
    session::{SESSION_SECONDS, own_page, sign_in_page},
    visit::Visit,
};

/// How long a visitor may stay at the provider.
const ATTEMPT_SECONDS: u32 = 600;
/// The longest address that is kept in the attempt's cookie.
const NEXT_BYTES_MAX: usize = 1200;

/// What the browser keeps while it is at the provider.
#[derive(Serialize, Deserialize)]
struct Pending {
    issuer: String,
    attempt: Attempt,
    /// The page to open after signing in.
    next: String,
}

/// Handles `GET /sign-in/provider`, which sends the browser to the provider in the parameter `name`.
pub(crate) async fn begin(visit: Visit, query: Query) -> Result<Response, Error> {
    let issuer = issuer(&visit, query.text("name").unwrap_or_default())?;
    let (attempt, url) = issuer.begin_sign_in().await?;
    let next = own_page(query.text("next").filter(|it| it.len() <= NEXT_BYTES_MAX).unwrap_or("/"));
    let pending = Pending { issuer: issuer.name().into(), attempt, next: next.into() };
    let (text, is_https) = (serde_json::json!(pending).to_string(), issuer.redirects_to_https());
    let cookie = Cookie::ATTEMPT.set(&visit.shared, is_https, &text, ATTEMPT_SECONDS);
    Ok(([(SET_COOKIE, cookie)], Redirect::to(&url)).into_response())
}

/// Handles `GET /sign-in/callback`, to which the provider sends the browser back.
pub(crate) async fn finish(visit: Visit, query: Query, parts: Parts) -> Response {
    let pending = Cookie::ATTEMPT.get(&visit.shared, &parts.headers);
    let Some(pending) = pending.and_then(|it| serde_json::from_slice::<Pending>(&it).ok()) else {
        let why = "The attempt to sign in has expired, or it began at another address. Try again.";
        return sign_in_page(&visit, String::new(), Some(why.into()));
    };
    match start_session(&visit, &pending, &query, parts).await {
        Ok(response) => response,
        Err(error) => sign_in_page(&visit, pending.next, Some(Problem::from(error).cause)),
    }
}

async fn start_session(
    visit: &Visit,
    pending: &Pending,
    answer: &Query,
    mut parts: Parts,
) -> Result<Response, Error> {
    let (shared, issuer) = (&visit.shared, issuer(visit, &pending.issuer)?);
    let credential = format!("Bearer {}", issuer.finish_sign_in(&pending.attempt, answer).await?);
    parts.headers.remove(KEY_HEADER);
    let header = HeaderValue::from_str(&credential).expect("a verified token is ASCII");
    parts.headers.insert(AUTHORIZATION, header);
    shared.keys.check(&parts, PARTIES).await?;

    let is_https = issuer.redirects_to_https();
    let session = Cookie::SESSION.set(shared, is_https, &credential, SESSION_SECONDS);
    if session.len() > cookie::BYTES_MAX {
        let message = format!(
            "The provider's token has {} bytes, which is too many for a cookie. Have it send fewer \
             claims or groups",
            credential.len()
        );
        return Err(Error::new(StatusCode::BAD_GATEWAY, message));
    }
    let cookies = [session, Cookie::ATTEMPT.delete(shared, is_https)].map(|it| (SET_COOKIE, it));
    Ok((AppendHeaders(cookies), Redirect::to(&pending.next)).into_response())
}

fn issuer<'a>(visit: &'a Visit, name: &str) -> Result<&'a Issuer, Error> {
    let found = visit.shared.keys.issuers().for_console().find(|issuer| issuer.name() == name);
    found.ok_or_else(|| Error::new(StatusCode::NOT_FOUND, "The console knows no such provider"))
}
