//! Protects listeners that require no API key from requests made by web pages.
//!
//! A page from any site can make its visitor's browser send a request to loopback. If the page's
//! own host name then resolves to loopback, which is called DNS rebinding, the page can also read
//! the response.

use std::{future::ready, net::IpAddr, sync::Arc};

use axum::{Router, extract::Request, response::IntoResponse, routing::Route};
use futures_util::FutureExt;
use http::{
    HeaderValue, StatusCode,
    header::{HOST, ORIGIN},
    uri::Authority,
};
use tower::{Service, layer::layer_fn, service_fn};

use crate::api::Error;

const FETCH_SITE: &str = "sec-fetch-site";

/// Makes `router` reject cross-site requests. If `own_name` is set, it also rejects requests for
/// any host other than that name or this machine.
pub(super) fn guard(router: Router, own_name: Option<Arc<str>>) -> Router {
    // Axum's helpers for middleware would allocate several times for each request.
    router.layer(layer_fn(move |mut route: Route| {
        let own_name = own_name.clone();
        service_fn(move |request: Request| match check(own_name.as_deref(), &request) {
            Ok(()) => route.call(request).left_future(),
            Err(error) => ready(Ok(error.into_response())).right_future(),
        })
    }))
}

fn check(own_name: Option<&str>, request: &Request) -> Result<(), Error> {
    let text = |value| HeaderValue::to_str(value).unwrap_or("?");
    let header = |name| request.headers().get(name).map(text);
    let host = request.uri().authority().map(Authority::as_str).or(header(HOST.as_str()));

    let is_own = |origin: &str| origin.split_once("://").map(|it| it.1) == host;
    let is_cross_site = match header(FETCH_SITE) {
        Some(site) => !matches!(site, "same-origin" | "none"),
        None => header(ORIGIN.as_str()).is_some_and(|origin| !is_own(origin)),
    };
    let message = match own_name.zip(host) {
        _ if is_cross_site => {
            "This server has no API keys, so it refuses requests from other sites' pages".into()
        }
        Some((own_name, host)) if !names_this_machine(host, own_name) => format!(
            "This server has no API keys, so the header Host should be localhost or a loopback \
             address, not '{host:.100}'"
        ),
        _ => return Ok(()),
    };
    Err(Error::new(StatusCode::FORBIDDEN, message))
}

fn names_this_machine(host: &str, own_name: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    match name.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => {
            name.rsplit('.').next() == Some("localhost") || name.eq_ignore_ascii_case(own_name)
        }
    }
}

/// Rejects requests from browsers on a gRPC listener. No browser speaks gRPC, but a page can make
/// one post the bytes of a call over HTTP/1.
pub(super) async fn refuse_on_grpc(request: Request) -> Result<Request, StatusCode> {
    match request.headers().contains_key(ORIGIN) || request.headers().contains_key(FETCH_SITE) {
        true => Err(StatusCode::FORBIDDEN),
        false => Ok(request),
    }
}
