//! The web console: read-only pages about a chain, which the ordering service serves on its REST
//! port.
//!
//! The console gets all its data by calling the REST API's router in this process, with `GET` and
//! the visitor's API key or token. The API's access checks and limits therefore apply to every page, and no
//! page can change a chain. The browser tests are in `tests/browser`.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod assets;
mod bundle;
mod chart;
mod cipher;
mod cookie;
mod csv;
mod details;
mod download;
mod erased;
mod event;
mod format;
mod health;
mod lineage;
mod links;
mod pages;
mod problem;
mod provider;
mod query;
mod session;
mod timeline;
mod visit;

use std::sync::Arc;

use axum::{
    Router,
    http::Uri,
    middleware::{from_fn_with_state, map_request, map_response},
    routing::{get, post},
};
use selvage_config::{Ordering, TlsMode};
use selvage_serve::{
    Listener,
    api::{Bound, Keys, PARTIES, budget::FairSemaphore},
};

use crate::{cipher::Cipher, visit::Shared};

/// How many pages may parse events at a time. Parsing takes many times an event's size in memory.
const PARSERS_MAX: usize = 4;

/// The console's settings, which have been checked.
pub struct Console {
    settings: selvage_config::Console,
    first_chain: String,
    has_tls: bool,
}

/// The setting `console.jaeger-url` is not the address of a web page.
#[derive(Debug, thiserror::Error)]
#[error("console.jaeger-url must be an http or https address, such as http://localhost:16686")]
pub struct BadJaegerUrl;

impl Console {
    /// Takes the console's settings from those of the ordering service.
    pub fn new(config: &Ordering) -> Result<Self, BadJaegerUrl> {
        let is_web = |url: Uri| matches!(url.scheme_str(), Some("http" | "https"));
        if config.console.jaeger_url.as_ref().is_some_and(|url| !url.parse().is_ok_and(is_web)) {
            return Err(BadJaegerUrl);
        }
        Ok(Self {
            settings: config.console.clone(),
            first_chain: config.chain.clone(),
            has_tls: config.rest.tls.mode != TlsMode::None,
        })
    }

    /// Returns a router that serves both `api` and the console, for [`Listener::serve_http`].
    ///
    /// Without API keys, both refuse what [`Listener::reject_cross_site`] refuses. The exception is
    /// a link from another site to one of the console's pages.
    ///
    /// Cookies are encrypted with a key derived from what `secret` returns, which all replicas must
    /// share. When it changes, every visitor has to sign in again.
    pub fn mount(
        self,
        api: Router,
        keys: &Keys,
        secret: impl Fn() -> [u8; 32] + Send + Sync + 'static,
        listener: &Listener,
    ) -> Router {
        let shared = Arc::new(Shared {
            api: api.clone(),
            settings: self.settings,
            first_chain: self.first_chain,
            has_tls: self.has_tls,
            cipher: Box::new(move || Cipher::new(&secret())),
            keys: keys.clone(),
            parsers: FairSemaphore::new(PARSERS_MAX),
        });
        // The API's guard names the visitor, and charges each page's memory to the visitor's key.
        // The API applies the key's limits to each request that a page makes.
        let console = (keys.protect(PARTIES, Bound::Handler, pages::router()))
            .route("/sign-in", post(session::sign_in).get(session::go_home))
            .route("/sign-in/provider", get(provider::begin))
            .route("/sign-in/callback", get(provider::finish))
            .route("/sign-out", post(session::sign_out))
            .route_layer(from_fn_with_state(Arc::clone(&shared), session::wrap_page))
            .route("/assets/{name}", get(assets::get))
            .layer(map_response(assets::add_security_headers))
            .with_state(shared);
        if !keys.is_disabled() {
            return api.merge(console);
        }
        let console = listener.reject_cross_site(console).layer(map_request(session::allow_links));
        listener.reject_cross_site(api).merge(console)
    }
}
