//! Starts services in this process: one at a time for `selvage start`, or several for other tools.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod committer;
pub mod ordering;
mod running;

use anyhow::ensure;
use selvage_config::{
    Coordinator, Database, History, Interval, Query, Retry, Server, Sidecar, TlsMode, Vc, Verifier,
};
use selvage_net::Backoff;
use selvage_state::Store;
use tokio_util::sync::CancellationToken;

use crate::{ordering::is_loopback, running::supervise};

pub use selvage_ordering::init as init_chain;

pub use crate::{ordering::ordering, running::Running};

/// Runs a sidecar until `stop` is cancelled.
pub async fn sidecar(config: Sidecar, stop: CancellationToken) -> anyhow::Result<()> {
    let serve = |listener, stop| selvage_sidecar::serve(config.clone(), listener, stop);
    supervise(Running::start("sidecar", &config.server, serve), &config.monitoring, stop).await
}

/// Runs a coordinator until `stop` is cancelled.
pub async fn coordinator(config: Coordinator, stop: CancellationToken) -> anyhow::Result<()> {
    require_protection("coordinator", &config.server).await?;
    supervise(committer::coordinator(config.clone(), &config.server), &config.monitoring, stop)
        .await
}

/// Runs a verifier until `stop` is cancelled.
pub async fn verifier(config: Verifier, stop: CancellationToken) -> anyhow::Result<()> {
    require_protection("verifier", &config.server).await?;
    supervise(committer::verifier(config.clone(), &config.server), &config.monitoring, stop).await
}

/// Runs a VC until `stop` is cancelled.
pub async fn vc(config: Vc, stop: CancellationToken) -> anyhow::Result<()> {
    require_protection("VC", &config.server).await?;
    let starting = async {
        committer::vc(config.clone(), Store::open(&config.database).await?, &config.server).await
    };
    supervise(starting, &config.monitoring, stop).await
}

/// Fails if unauthenticated clients on the network could reach the service and change state, unless
/// the settings explicitly allow that.
async fn require_protection(service: &str, server: &Server) -> anyhow::Result<()> {
    ensure!(
        server.tls.mode == TlsMode::Mtls
            || server.clients.unauthenticated
            || is_loopback(&server.endpoint).await,
        "{} is not a loopback address, and anyone who can connect to a {service} can change the \
         state: set server.tls.mode to mtls, or on a network that you trust set \
         server.clients.unauthenticated to true",
        server.endpoint,
    );
    Ok(())
}

/// Runs a query service until `stop` is cancelled.
pub async fn query(config: Query, stop: CancellationToken) -> anyhow::Result<()> {
    let starting = async {
        let store = Store::open_for_clients(&config.database).await?;
        let serve = |listener, stop| selvage_query::serve(config.clone(), store, listener, stop);
        Running::start("query service", &config.server, serve).await
    };
    supervise(starting, &config.monitoring, stop).await
}

/// Runs a history service until `stop` is cancelled.
pub async fn history(config: History, stop: CancellationToken) -> anyhow::Result<()> {
    let serve = |listener, stop| selvage_history::serve(config.clone(), None, listener, stop);
    let starting = Running::start("history service", &config.server, serve);
    supervise(starting, &config.monitoring, stop).await
}

/// Creates the database's tables, waiting up to `timeout` for the server to become reachable.
pub async fn init_db(database: Database, timeout: Interval) -> anyhow::Result<()> {
    let store = Store::open(&database).await?;
    let mut backoff = Backoff::new(&Retry { max_elapsed_time: timeout, ..database.retry });
    loop {
        match store.check().await {
            Err(error) if error.is_transient() && backoff.pause().await => {}
            checked => return Ok(checked?),
        }
    }
}
