//! The history service: indexes a chain's events with their outcomes, and searches them.
//!
//! The indexer follows the sidecar's blocks and appends them to a store, which is PostgreSQL or
//! embedded. A store only keeps rows in order. All search logic is above it, so both stores give
//! the same answers. `docs/internals/history.md` explains the design.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod batch;
mod candidates;
mod decimal;
mod details;
mod entity;
mod filter;
mod index;
mod indexer;
mod keys;
mod metrics;
mod parameters;
mod postings;
mod reader;
mod record;
mod routes;
mod store;

use std::{
    net::SocketAddr,
    sync::{Arc, LazyLock},
};

use axum::Router;
use selvage_config::TlsMode;
use selvage_serve::{Listener, Readiness, api};
use tokio_util::sync::CancellationToken;

pub use crate::{routes::PATHS, store::Error as StoreError};

/// Why the service could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The database or the directory cannot be used, and waiting would not help.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The listener would show every event to anybody who can reach it.
    #[error(
        "{0} is not a loopback address, and whoever can connect to the history service can read \
         every event: set server.tls.mode to mtls and list the SubChain in server.clients.names, \
         or on a network that you trust set server.clients.unauthenticated to true"
    )]
    Unprotected(SocketAddr),
}

/// Indexes the sidecar's blocks and answers requests on `listener`, until `stop`.
///
/// The service is ready while its store answers, even if the index lags, so that it can tell its
/// clients how far it lags.
pub async fn serve(
    config: selvage_config::History,
    listener: Listener,
    stop: CancellationToken,
) -> Result<(), Error> {
    let (tls, clients) = (&config.server.tls, &config.server.clients);
    let admits_only_named = tls.mode == TlsMode::Mtls && !clients.names.is_empty();
    if !(admits_only_named || clients.unauthenticated || listener.address().ip().is_loopback()) {
        return Err(Error::Unprotected(listener.address()));
    }
    let history = History::open(config, None).await?;
    let router = listener.reject_cross_site(api::with_json_fallbacks(history.router()));
    let indexing = history.run(listener.readiness(), stop.clone());
    tokio::join!(indexing, listener.serve_http(router, stop));
    Ok(())
}

/// The history of one chain, for a process that serves the routes on a listener of its own.
pub struct History(Arc<index::Index>);

impl History {
    /// Opens the store. A PostgreSQL server that is out of reach is not an error here.
    ///
    /// A process that has several chains passes `chain`, which becomes a label of the gauges.
    pub async fn open(config: selvage_config::History, chain: Option<&str>) -> Result<Self, Error> {
        LazyLock::force(&metrics::METRICS);
        Ok(Self(Arc::new(index::Index::open(config, chain).await?)))
    }

    /// Returns the routes in [`PATHS`]. They check no API key, and trust the header
    /// [`SearchContext`](selvage_api::SearchContext), so clients must never reach them directly.
    pub fn router(&self) -> Router {
        routes::router(Arc::clone(&self.0))
    }

    /// Keeps the index up to date until `stop`, and then closes the store. It retries after every
    /// fault, and sets `readiness` while the store answers.
    pub async fn run(self, readiness: Readiness, stop: CancellationToken) {
        stop.run_until_cancelled(indexer::run(&self.0, &readiness)).await;
        readiness.set(false);
        self.0.store.close().await;
    }
}
