//! The coordinator: decides when each transaction may be verified and committed.
//!
//! ```text
//!            1 received          2 free               3 verified
//! service ──────────────► graph ─────────► verifiers ───────────► VCs
//!    ▲                     ▲ └──── rejected entries ─────────────► │
//!    │                     └────────────── 4 finished ─────────────┤
//!    └──────────────────────────────────── 5 statuses ─────────────┘
//! ```
//!
//! The [`service`] accepts a stream of blocks and starts a [`pipeline`] for it. The [`graph`] holds
//! each transaction until its dependencies allow it to proceed. The managers of the [`verifiers`]
//! and of the [`vcs`] spread batches over a [`pool`] of instances, and resend the unanswered
//! batches when a stream breaks. When a commit changes the [`policies`], each verifier receives the
//! change before any transaction that needs it.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod access;
mod batch;
mod database;
mod graph;
mod intake;
mod metrics;
mod pipeline;
mod policies;
mod pool;
mod sampled;
mod service;
mod shared;
mod spans;
#[cfg(test)]
mod tests;
mod vcs;
mod verifiers;

use std::sync::{Arc, LazyLock};

use selvage_config::Coordinator as Config;
use selvage_net::tls;
use selvage_serve::Listener;
use selvage_telemetry::Causes;
use tokio_util::sync::CancellationToken;

use crate::{database::Database, policies::Policies, service::Service, shared::Coordinator};

/// Why a coordinator cannot run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A pool has no endpoints.
    #[error("the coordinator needs {0}.endpoints or {0}.discovery")]
    NoPool(&'static str),
    /// A pool's TLS settings cannot be used.
    #[error("cannot use {0}.tls")]
    Tls(&'static str, #[source] tls::Error),
    /// No VC answered in the time that `validator-committer.reconnect` allows.
    #[error("cannot load policies from a VC: {}", Causes(.0))]
    Recovery(tonic::Status),
}

/// Runs a coordinator until `stop`. It is ready once it has loaded the policies from a VC.
pub async fn serve(
    config: Config,
    listener: Listener,
    stop: CancellationToken,
) -> Result<(), Error> {
    let pools =
        [("verifier", &config.verifier), ("validator-committer", &config.validator_committer)];
    for (name, pool) in pools {
        if pool.is_empty() {
            return Err(Error::NoPool(name));
        }
        tls::client(&pool.tls, &tls::Roots::default()).map_err(|error| Error::Tls(name, error))?;
    }
    let database = Database::new(config.validator_committer.clone(), config.batch_deadline.0);
    let coordinator = Arc::new(Coordinator { config, database, policies: Policies::default() });

    LazyLock::force(&metrics::METRICS);
    let stop = stop.child_token();
    let _pipelines_end_with_us = stop.drop_guard_ref();
    let readiness = listener.readiness();
    let routes = Service::new(Arc::clone(&coordinator), readiness.clone(), stop.clone()).routes();
    let serving = async {
        listener.serve_grpc(routes, stop.clone()).await;
        Ok(())
    };
    let starting = async {
        if let Some(recovered) = stop.run_until_cancelled(coordinator.start()).await {
            recovered.map_err(Error::Recovery)?;
            readiness.set(true);
        }
        Ok(())
    };
    tokio::try_join!(serving, starting).map(drop)
}
