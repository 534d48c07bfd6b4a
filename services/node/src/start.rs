//! One service as a process of its own: `selvage start`.

use anyhow::Context;
use selvage_config::{
    Coordinator, Database, Interval, Query, Retry, Server, Sidecar, Vc, Verifier,
};
pub use selvage_ordering::init as init_chain;
use selvage_runtime::{Backoff, Listener, metrics};
use selvage_state::Store;
use tokio_util::sync::CancellationToken;

pub use crate::ordering::ordering;
use crate::{Running, committer};

/// Runs a sidecar until `stop`.
pub async fn sidecar(config: Sidecar, stop: CancellationToken) -> anyhow::Result<()> {
    let serve = |listener, stop| selvage_sidecar::serve(config.clone(), listener, stop);
    supervise(Running::start("sidecar", &config.server, serve), &config.monitoring, stop).await
}

/// Runs a coordinator until `stop`.
pub async fn coordinator(config: Coordinator, stop: CancellationToken) -> anyhow::Result<()> {
    supervise(committer::coordinator(config.clone(), &config.server), &config.monitoring, stop)
        .await
}

/// Runs a verifier until `stop`.
pub async fn verifier(config: Verifier, stop: CancellationToken) -> anyhow::Result<()> {
    supervise(committer::verifier(config.clone(), &config.server), &config.monitoring, stop).await
}

/// Runs a VC until `stop`.
pub async fn vc(config: Vc, stop: CancellationToken) -> anyhow::Result<()> {
    let starting = async {
        committer::vc(config.clone(), Store::open(&config.database).await?, &config.server).await
    };
    supervise(starting, &config.monitoring, stop).await
}

/// Runs a query service until `stop`.
pub async fn query(config: Query, stop: CancellationToken) -> anyhow::Result<()> {
    let starting = async {
        let store = Store::open(&config.database).await?.for_clients();
        let serve = |listener, stop| selvage_query::serve(config.clone(), store, listener, stop);
        Running::start("query service", &config.server, serve).await
    };
    supervise(starting, &config.monitoring, stop).await
}

/// Creates the database's tables, waiting up to `patience` for the server.
pub async fn init_db(database: Database, patience: Interval) -> anyhow::Result<()> {
    let store = Store::open(&database).await?;
    let mut backoff = Backoff::new(&Retry { max_elapsed_time: patience, ..database.retry });
    loop {
        match store.check().await {
            Err(error) if error.is_transient() && backoff.pause().await => {}
            checked => return Ok(checked?),
        }
    }
}

/// Starts a service, and serves its metrics and probes until it fails or is told to stop.
pub(crate) async fn supervise(
    starting: impl Future<Output = anyhow::Result<Running>>,
    monitoring: &Server,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let monitor = Listener::bind(monitoring).await.context("monitoring.endpoint")?;
    let Some(started) = stop.run_until_cancelled(starting).await else { return Ok(()) };
    let mut service = started?;
    tracing::info!("listening on {}, with metrics on {}", service.address(), monitor.address());
    tokio::select! {
        () = metrics::serve(monitor, service.readiness(), stop) => service.stop().await,
        failure = service.failure() => Err(failure),
    }
}
