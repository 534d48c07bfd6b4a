//! The history service: indexes a chain's events with their outcomes, and searches them.
//!
//! The indexer follows the sidecar's blocks and appends them to a store, which is PostgreSQL or
//! embedded. A store only keeps rows in order. All search logic is above it, so both stores give
//! the same answers. `docs/internals/history.md` explains the design.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod answers;
pub mod audit;
mod batch;
mod candidates;
mod checkpoints;
mod corrections;
mod counts;
mod current;

mod details;
mod entity;
mod filter;
pub mod fuzzing;
mod index;
mod indexer;
mod keys;
mod lineage;
mod lineage_page;
mod matches;
mod metrics;
mod parameters;
mod postings;
mod reader;
mod record;
mod routes;
mod store;
mod views;

use std::{
    net::SocketAddr,
    sync::{Arc, LazyLock},
};

use selvage_serve::Listener;
use tokio_util::sync::CancellationToken;

pub use crate::store::Error as StoreError;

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
/// clients how far it lags. It retries after every fault of the store or the sidecar.
///
/// A process that has several chains passes `chain`, which becomes a label of the gauges.
pub async fn serve(
    config: selvage_config::History,
    chain: Option<String>,
    listener: Listener,
    stop: CancellationToken,
) -> Result<(), Error> {
    if !config.server.is_private(listener.address()) {
        return Err(Error::Unprotected(listener.address()));
    }
    LazyLock::force(&metrics::METRICS);
    let index = Arc::new(index::Index::open(config, chain).await?);
    let (router, readiness) = (routes::router(Arc::clone(&index)), listener.readiness());
    let indexing = stop.run_until_cancelled(indexer::run(&index, &readiness));
    tokio::join!(indexing, listener.serve_subchain(router, stop.clone()));
    index.store.close().await;
    Ok(())
}
