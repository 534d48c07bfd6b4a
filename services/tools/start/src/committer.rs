//! Starts a coordinator with its verifiers and VCs in one process. They call each other over gRPC
//! on loopback, so this runs the same code as a cluster does.

use futures_util::future::select_all;
use selvage_config::{Client, Coordinator, Endpoint, Server, Vc, Verifier};
use selvage_state::Store;

use crate::running::Running;

/// The settings of the services to start. Their listen addresses and pool endpoints are ignored,
/// because each service takes a free loopback port.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The coordinator's settings.
    pub coordinator: Coordinator,
    /// The settings of each verifier to start.
    pub verifiers: Vec<Verifier>,
    /// The settings of each VC to start.
    pub vcs: Vec<Vc>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            coordinator: Coordinator::default(),
            verifiers: vec![Verifier::default()],
            vcs: vec![Vc::default()],
        }
    }
}

/// A running coordinator with its verifiers and VCs: every part of a Committer that a sidecar
/// needs.
pub struct Committer {
    coordinator: Running,
    pools: Vec<Running>,
}

impl Committer {
    /// Starts the services on `store`. Calls to the coordinator wait until they are all ready.
    pub async fn start(store: &Store, plan: Plan) -> anyhow::Result<Self> {
        let Plan { mut coordinator, verifiers, vcs } = plan;
        let any_port = &Server::loopback(0);
        let mut pools = Vec::new();
        for config in verifiers {
            pools.push(verifier(config, any_port).await?);
        }
        let verifiers = pools.len();
        for config in vcs {
            pools.push(vc(config, store.clone(), any_port).await?);
        }
        let (verifiers, vcs) = pools.split_at(verifiers);
        coordinator.verifier = Client::to(verifiers.iter().map(Running::endpoint));
        coordinator.validator_committer = Client::to(vcs.iter().map(Running::endpoint));
        Ok(Self { coordinator: self::coordinator(coordinator, any_port).await?, pools })
    }

    /// Returns the address on which the coordinator listens.
    pub fn endpoint(&self) -> Endpoint {
        self.coordinator.endpoint()
    }

    /// Waits until one of the services fails, and returns its error. This is safe to cancel.
    pub async fn failure(&mut self) -> anyhow::Error {
        let services = self.pools.iter_mut().chain([&mut self.coordinator]);
        select_all(services.map(|service| Box::pin(service.failure()))).await.0
    }

    /// Stops the coordinator first, and then the verifiers and VCs.
    pub async fn stop(self) -> anyhow::Result<()> {
        let mut outcome = self.coordinator.stop().await;
        for service in self.pools {
            outcome = outcome.and(service.stop().await);
        }
        outcome
    }
}

/// Starts a coordinator that listens as `server` specifies.
pub async fn coordinator(config: Coordinator, server: &Server) -> anyhow::Result<Running> {
    let serve = |listener, stop| selvage_coordinator::serve(config, listener, stop);
    Running::start("coordinator", server, serve).await
}

/// Starts a verifier that listens as `server` specifies.
pub async fn verifier(config: Verifier, server: &Server) -> anyhow::Result<Running> {
    let serve = |listener, stop| selvage_verifier::serve(config, listener, stop);
    Running::start("verifier", server, serve).await
}

/// Starts a VC that commits to `store` and listens as `server` specifies.
pub async fn vc(config: Vc, store: Store, server: &Server) -> anyhow::Result<Running> {
    Running::start("VC", server, |listener, stop| selvage_vc::serve(config, store, listener, stop))
        .await
}
