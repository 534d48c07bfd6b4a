//! The Kubernetes operator for SubChain and Committer resources.
//!
//! A pass over a resource resolves what its spec refers to, builds manifests, applies them, and
//! reports. `subchain` and `committer` hold one pass each; what they decide is pure, and all that
//! they do goes through `pass`. There are no finalizers: owner references clean up, so a deletion
//! never waits for the operator.
//!
//! Internal to Selvage: the resources are stable, this crate's Rust API is not.

pub mod api;
mod certificates;
mod cluster;
mod committer;
mod controller;
mod dial;
mod error;
mod health;
mod leader;
mod manifest;
mod metrics;
mod observed;
mod owner;
mod pass;
mod pki;
mod report;
mod rollout;
mod secrets;
mod settings;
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
use selvage_telemetry::Exporting;

pub use settings::Settings;

/// Ends a list that gets no answer, which a watcher would await for ever. It is above a watch's
/// 290 s, and the 90 s that its connection may have been idle before.
const READ_TIMEOUT: Duration = Duration::from_secs(400);

/// Waits for the lease, then reconciles until a signal. It fails if it loses the lease.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let logs = Logging {
        // The runtime's span would repeat, in every line, the resource that the line names. The
        // client logs whole answers, which may hold a Secret.
        log_spec: format!("kube_runtime=warn:kube_client=error:{}", settings.log_level),
        format: settings.log_format.clone(),
    };
    Exporting::start("operator", &logs)?.during(serve(settings)).await
}

async fn serve(settings: Settings) -> anyhow::Result<()> {
    if settings.certificate_lifetime < settings.propagation_delay * 6 {
        bail!(
            "certificates could expire before their successors reach the pods; \
             set --certificate-lifetime to at least 6 times --propagation-delay"
        );
    }
    let stop = shutdown::on_signal()?;
    let mut config = Config::infer().await.context("cannot find a cluster")?;
    config.read_timeout = Some(READ_TIMEOUT);
    let client = Client::try_from(config).context("cannot use the cluster's credentials")?;
    cluster::answered(client.apiserver_version()).await.context("cannot reach the API server")?;

    let server = Server { endpoint: settings.monitoring.clone(), ..Server::default() };
    let listener = Listener::bind(&server).await?;
    // A standby is ready too, or a rolling update could never replace the leader.
    let readiness = listener.readiness();
    readiness.set(true);
    metrics::leading(false);
    tokio::spawn(selvage_serve::monitoring::serve(listener, readiness, stop.clone()));

    let leases = Api::namespaced(client.clone(), &settings.namespace);
    let mut candidate = leader::Candidate::new(leases, &settings);
    let lead = async {
        let since = candidate.acquire().await;
        tracing::info!("leading as {}", settings.identity);
        metrics::leading(true);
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
    // A pass may be cut off anywhere: the next one starts from what the cluster holds.
    if stop.run_until_cancelled(lead).await.is_some() {
        bail!("lost the lease {:?}, so another instance may be leading", settings.lease);
    }
    candidate.release().await;
    Ok(())
}
