//! The validator-committer: checks read versions and commits state.
//!
//! [`run`] and [`decide`] are pure: they turn transactions, and what is known about the database,
//! into statuses and one set of changes. [`committer`] commits those changes, and explains why
//! replays and races are harmless. [`stream`] and [`service`] implement the gRPC API.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod backlog;
mod committer;
mod decide;
mod metrics;
mod run;
mod service;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

use selvage_config::Vc;
use selvage_proto::{
    packed::{
        selvage::v1::runs_server::RunsServer,
        servicepb::validation_and_commit_service_server::ValidationAndCommitServiceServer,
    },
    selvage::v1::history_server::HistoryServer,
    sized,
};
use selvage_serve::Listener;
use selvage_state::Store;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::service::Service;

pub use selvage_state::Error;

/// Runs a VC until `stop`. It is ready while the database answers, and fails only if the database
/// can never be used.
pub async fn serve(
    config: Vc,
    store: Store,
    listener: Listener,
    stop: CancellationToken,
) -> Result<(), Error> {
    LazyLock::force(&metrics::METRICS);
    let stop = stop.child_token();
    let _also_when_dropped = stop.drop_guard_ref();
    let service = Arc::new(Service::new(&config, store.clone(), stop.clone()));
    let routes = Routes::new(sized!(ValidationAndCommitServiceServer::from_arc(service.clone())))
        .add_service(sized!(RunsServer::from_arc(service.clone())))
        .add_service(sized!(HistoryServer::from_arc(service.clone())));
    let readiness = listener.readiness();
    let ended = tokio::select! {
        () = listener.serve_grpc(routes, stop.clone()) => Ok(()),
        Err(error) = store.monitor(|up| readiness.set(up && !stop.is_cancelled())) => Err(error),
    };
    stop.cancel();
    service.streams_ended().await;
    ended
}
