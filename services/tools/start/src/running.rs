//! A handle to a service that runs as a task of this process.

use std::net::SocketAddr;

use anyhow::{Context, anyhow};
use selvage_config::{Endpoint, Server};
use selvage_serve::{Listener, Readiness, monitoring};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// A service running in this process. Dropping it stops the service without waiting.
pub struct Running {
    name: &'static str,
    address: SocketAddr,
    readiness: Readiness,
    stop: CancellationToken,
    /// The service's task, or `None` once its result has been collected.
    task: Option<AbortOnDropHandle<anyhow::Result<()>>>,
}

impl Running {
    /// Binds a listener as `server` specifies, and spawns `serve` on it.
    pub async fn start<F, E>(
        name: &'static str,
        server: &Server,
        serve: impl FnOnce(Listener, CancellationToken) -> F,
    ) -> anyhow::Result<Self>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<anyhow::Error>,
    {
        let listener = Listener::bind(server).await?;
        let (address, readiness) = (listener.address(), listener.readiness());
        let stop = CancellationToken::new();
        let serving = serve(listener, stop.clone());
        let task = tokio::spawn(async { serving.await.map_err(Into::into) });
        Ok(Self { name, address, readiness, stop, task: Some(AbortOnDropHandle::new(task)) })
    }

    /// Returns the address on which the service listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns [`Self::address`] in the form that settings use.
    pub fn endpoint(&self) -> Endpoint {
        self.address.into()
    }

    /// Returns the flag that says whether the service is ready for work.
    pub fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    /// Waits until the service ends by itself, which it does only on failure, and returns its
    /// error. This is safe to cancel.
    pub async fn failure(&mut self) -> anyhow::Error {
        self.join().await.err().unwrap_or_else(|| anyhow!("the {} has stopped", self.name))
    }

    /// Stops the service, and waits until it has shut down.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        self.stop.cancel();
        self.join().await
    }

    async fn join(&mut self) -> anyhow::Result<()> {
        let Some(task) = &mut self.task else { return Ok(()) };
        let ended = task.await;
        self.task = None;
        ended?.with_context(|| format!("the {} stopped", self.name))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

/// Starts a service, and serves its metrics and health probes until it fails or `stop` is
/// cancelled.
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
        () = monitoring::serve(monitor, service.readiness(), stop) => service.stop().await,
        failure = service.failure() => Err(failure),
    }
}
