//! The Kubernetes operator for SubChain and Committer resources.
//!
//! To reconcile a resource, the operator reads the objects that its spec refers to, builds the
//! manifests of its children, applies them, and writes its status. `controller` decides when that
//! happens, and `subchain` and `committer` each reconcile one kind. Their decisions are pure
//! functions, and their I/O goes through `context`. The operator uses owner references instead of
//! finalizers, so a deletion never waits for it.
//!
//! The custom resources are a stable interface, but this crate's Rust API is internal to Selvage.

pub mod api;
mod apply;
mod certificates;
mod cluster;
mod committer;
mod context;
mod controller;
mod dial;
mod error;
mod gauges;
mod health;
mod identity_part;
mod k8s;
mod kind;
mod leader;
mod manifest;
mod metrics;
mod names;
mod object;
mod observed;
mod owner;
mod pki;
mod quantity;
mod rollout;
mod secret_data;
mod secrets;
mod settings;
mod status;
mod subchain;
#[cfg(test)]
mod tests;
mod volumes;

use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::future::join_all;
use kube::{Api, Client, Config};
use selvage_config::{Logging, Server};
use selvage_serve::{Listener, shutdown};
use selvage_telemetry::Telemetry;

pub use settings::Settings;

/// Ends a list request that gets no response, for which a watcher would wait forever. It is longer
/// than a quiet watch (290 s) plus the time for which its connection may have been idle before (90
/// s).
const READ_TIMEOUT: Duration = Duration::from_secs(400);

/// Waits to become the leader, and then reconciles resources until the process gets a stop signal.
/// It returns an error if this instance loses the Lease.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let logs = Logging {
        // At `info`, kube-runtime's span would repeat the resource's name in every line. Below
        // `error`, kube-client logs whole responses, which may contain a Secret.
        log_spec: format!("kube_runtime=warn:kube_client=error:{}", settings.log_level),
        format: settings.log_format.clone(),
    };
    Telemetry::start("operator", &logs)?.during(serve(settings)).await
}

async fn serve(settings: Settings) -> anyhow::Result<()> {
    if settings.certificate_lifetime < settings.propagation_delay * 6 {
        bail!(
            "certificates could expire before the renewed ones reach the pods; \
             set --certificate-lifetime to at least 6 times --propagation-delay"
        );
    }
    let stop = shutdown::on_signal()?;
    let mut config = Config::infer().await.context("cannot find a cluster")?;
    config.read_timeout = Some(READ_TIMEOUT);
    let client = Client::try_from(config).context("cannot use the cluster's credentials")?;
    cluster::with_timeout(client.apiserver_version())
        .await
        .context("cannot reach the API server")?;

    let server = Server { endpoint: settings.monitoring.clone(), ..Server::default() };
    let listener = Listener::bind(&server).await?;
    // A standby reports ready too. Otherwise a rolling update could never replace the leader.
    let readiness = listener.readiness();
    readiness.set(true);
    metrics::set_leader(false);
    tokio::spawn(selvage_serve::monitoring::serve(listener, readiness, stop.clone()));

    let leases = Api::namespaced(client.clone(), &settings.namespace);
    let mut candidate = leader::Candidate::new(leases, &settings);
    let lead = async {
        let since = candidate.acquire().await;
        tracing::info!("leading as {}", settings.identity);
        metrics::set_leader(true);
        let scopes: Vec<_> = match settings.watch_namespaces.as_slice() {
            [] => vec![None],
            listed => listed.iter().map(|namespace| Some(namespace.as_str())).collect(),
        };
        let controllers =
            scopes.into_iter().map(|scope| controller::run(&client, &settings, scope));
        tokio::select! {
            () = candidate.hold(since) => {}
            _ = join_all(controllers) => {}
        }
    };
    // A reconciliation can safely be cancelled at any point, because the next one starts from the
    // state of the cluster.
    if stop.run_until_cancelled(lead).await.is_some() {
        bail!("lost the lease {:?}, so another instance may be leading", settings.lease);
    }
    candidate.release().await;
    Ok(())
}
