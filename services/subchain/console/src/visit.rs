//! One request for a page: who makes it, for which chain, and how it reads the API on their behalf.

use std::sync::Arc;

use askama::Template;
use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::{FromRequestParts, Request},
    http::{HeaderValue, StatusCode, request::Parts},
    response::{Html, IntoResponse, Response},
};
use selvage_api::Refusal;
use selvage_net::KEY_HEADER;
use selvage_serve::api::{
    Access, Error, Keys,
    budget::{self, FairSemaphore},
};
use serde::{Serialize, de::DeserializeOwned};
use tower::ServiceExt;

use crate::{
    assets,
    cipher::Cipher,
    format::{NAME_CHARS, visible},
    links::{Links, url},
};

/// The query parameters of a request that has none.
pub(crate) const NO_PARAMETERS: &[(&str, &str)] = &[];

/// The state that all pages share.
pub(crate) struct Shared {
    pub api: Router,
    pub settings: selvage_config::Console,
    /// The chain that `/` shows.
    pub first_chain: String,
    pub has_tls: bool,
    /// Returns the cipher for the chain's cluster key in force.
    pub cipher: Box<dyn Fn() -> Cipher + Send + Sync>,
    pub keys: Keys,
    pub parsers: FairSemaphore,
}

/// A visitor's request for a page.
#[derive(Clone)]
pub(crate) struct Visit {
    pub shared: Arc<Shared>,
    /// The header with the visitor's API key or token.
    pub credential: Option<(&'static str, HeaderValue)>,
    access: Access,
    pub chain: String,
    pub links: Links,
}

/// What the layout around every page shows.
pub(crate) struct Frame {
    pub title: String,
    /// The item of the navigation that the page belongs to.
    pub section: &'static str,
    pub chain: String,
    /// The path of the chain's overview, which the paths of its other pages start with.
    pub base: String,
    /// The name of the visitor's API key.
    pub user: Option<String>,
    pub is_signed_in: bool,
    /// Whether the visitor may read only their own party's events.
    pub is_restricted: bool,
    /// The prefixes of the entities that the visitor may read, as one text, if there is such a limit.
    pub entities: Option<String>,
    pub reads_blocks: bool,
    pub assets: u64,
}

impl FromRequestParts<Arc<Shared>> for Visit {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Error> {
        let visit = Self::new(parts, shared);
        match chain_in(parts) {
            Some(name) if name != visit.chain => {
                Err(Error::new(StatusCode::NOT_FOUND, "No chain can have this name"))
            }
            _ => Ok(visit),
        }
    }
}

impl Visit {
    /// Describes a request. If its path has no valid chain name, the first chain is used, or else
    /// the first that the visitor may use.
    pub(crate) fn new(parts: &Parts, shared: &Arc<Shared>) -> Self {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let is_valid = |name: &&str| (1..=64).contains(&name.len()) && name.bytes().all(is_allowed);
        let access = Access::of(&parts.extensions);
        let allowed =
            access.grants().limits().chains.iter().flatten().map(String::as_str).find(is_valid);
        let home = allowed.filter(|_| !access.grants().may_use_chain(&shared.first_chain));
        let chain = chain_in(parts).filter(is_valid).or(home).unwrap_or(&shared.first_chain);
        let header = |name: &'static str| Some((name, parts.headers.get(name)?.clone()));
        let token = header("authorization")
            .filter(|it| it.1.as_bytes().to_ascii_lowercase().starts_with(b"bearer "));
        Self {
            shared: Arc::clone(shared),
            credential: header(KEY_HEADER).or(token),
            chain: chain.into(),
            links: Links::new(chain),
            access,
        }
    }

    /// Returns whether the visitor may read only their own party's events. This decides what a page
    /// asks for. The API decides what it gets.
    pub(crate) fn is_restricted(&self) -> bool {
        !self.access.grants().reads_all_parties()
    }

    /// Returns whether the visitor may read the whole chain, including its blocks and its counts.
    pub(crate) fn reads_all(&self) -> bool {
        !self.is_restricted() && self.access.grants().entity_prefixes().is_none()
    }

    pub(crate) fn frame(&self, section: &'static str, title: &str) -> Frame {
        Frame {
            title: visible(title, NAME_CHARS),
            section,
            chain: self.chain.clone(),
            base: self.links.base.clone(),
            user: self.access.caller().map(|caller| visible(&caller.name, NAME_CHARS)),
            is_signed_in: !self.shared.keys.is_disabled() && self.credential.is_some(),
            is_restricted: self.is_restricted(),
            entities: self
                .access
                .grants()
                .entity_prefixes()
                .map(|it| visible(&it.join(", "), NAME_CHARS)),
            reads_blocks: self.reads_all(),
            assets: *assets::VERSION,
        }
    }

    /// Sends `GET` to the API with the visitor's key, and returns a successful response.
    /// `route` is relative to the chain's routes, unless it starts with a slash.
    ///
    /// This is the console's only access to a chain.
    pub(crate) async fn open(
        &self,
        route: &str,
        parameters: &[impl Serialize],
    ) -> Result<Response, Error> {
        let path = match route.starts_with('/') {
            true => route.into(),
            false => format!("/api/ledger/chains/{}/{route}", self.chain),
        };
        let mut request = Request::get(url(&path, parameters))
            .body(Body::empty())
            .map_err(|_| Error::new(StatusCode::BAD_REQUEST, "The address is too long"))?;
        if let Some((name, value)) = &self.credential {
            request.headers_mut().insert(*name, value.clone());
        }
        let Ok(response) = self.shared.api.clone().oneshot(request).await;
        match response.status().is_success() {
            true => Ok(response),
            false => Err(error_in(response).await),
        }
    }

    /// Like [`Self::open`], but reads the whole body. A large body counts against the API's memory
    /// budget until it is dropped.
    pub(crate) async fn get(
        &self,
        route: &str,
        parameters: &[impl Serialize],
    ) -> Result<Bytes, Error> {
        body_of(self.open(route, parameters).await?).await
    }

    /// Like [`Self::get`], but decodes the body. Use it only for responses without events.
    pub(crate) async fn json<T: DeserializeOwned>(
        &self,
        route: &str,
        parameters: &[impl Serialize],
    ) -> Result<T, Error> {
        serde_json::from_slice(&self.get(route, parameters).await?).map_err(unreadable)
    }

    /// Decodes `body` and passes it to `convert`, on a thread where large events delay no other
    /// request.
    pub(crate) async fn parse<T: DeserializeOwned, U: Send + 'static>(
        &self,
        body: Bytes,
        convert: impl FnOnce(T, &Links) -> U + Send + 'static,
    ) -> Result<U, Error> {
        let (turn, links) = (self.shared.parsers.take().await?, self.links.clone());
        selvage_task::blocking(move || {
            let _turn = turn;
            Ok(convert(serde_json::from_slice(&body).map_err(unreadable)?, &links))
        })
        .await
    }
}

/// Reads the whole body of one of the API's responses.
pub(crate) async fn body_of(response: Response) -> Result<Bytes, Error> {
    to_bytes(response.into_body(), usize::MAX).await.map_err(unreadable)
}

fn chain_in(parts: &Parts) -> Option<&str> {
    parts.uri.path().strip_prefix("/chains/")?.split('/').next()
}

/// Renders a page, without charging it to a budget. Use it only for small pages.
pub(crate) fn html(page: &impl Template) -> Response {
    Html(page.render().expect("the templates only write strings and numbers")).into_response()
}

/// Renders a page, and charges it to the API's memory budget until the browser has received it.
pub(crate) async fn respond(page: impl Template + Send) -> Result<Response, Error> {
    budget::make_page(async move { Ok(html(&page)) }).await
}

/// Recovers the status and message from one of the API's error responses.
pub(crate) async fn error_in(response: Response) -> Error {
    let status = response.status();
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    match serde_json::from_slice::<Refusal>(&body) {
        Ok(refusal) => Error::new(status, refusal.message),
        Err(_) => Error::new(status, status.canonical_reason()),
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(StatusCode::BAD_GATEWAY, format!("The API's response cannot be read: {cause}"))
}
