//! A coordinator with its verifiers and VCs, in one process. They meet over gRPC on loopback, so
//! this runs the code that a cluster runs.

use futures_util::future::select_all;
use selvage_config::{Client, Coordinator, Endpoint, Server, Vc, Verifier};
use selvage_state::Store;

use crate::Running;

/// What to start. Listeners and pools in the settings are not used: each service takes a free port.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The coordinator's settings.
    pub coordinator: Coordinator,
    /// One verifier for each.
    pub verifiers: Vec<Verifier>,
    /// One VC for each.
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

/// All of a Committer that lies behind its sidecar.
pub struct Committer {
    coordinator: Running,
    pools: Vec<Running>,
}

impl Committer {
    /// Starts the services on `store`. The coordinator's calls wait until they are ready.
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

    /// Where the coordinator listens.
    pub fn endpoint(&self) -> Endpoint {
        self.coordinator.endpoint()
    }

    /// Waits until one of the services fails. Safe to cancel.
    pub async fn failure(&mut self) -> anyhow::Error {
        let services = self.pools.iter_mut().chain([&mut self.coordinator]);
        select_all(services.map(|service| Box::pin(service.failure()))).await.0
    }

    /// Stops the coordinator, then its pools.
    pub async fn stop(self) -> anyhow::Result<()> {
        let mut outcome = self.coordinator.stop().await;
        for service in self.pools {
            outcome = outcome.and(service.stop().await);
        }
        outcome
    }
}

/// Starts a coordinator on `server`.
pub async fn coordinator(config: Coordinator, server: &Server) -> anyhow::Result<Running> {
    let serve = |listener, stop| selvage_coordinator::serve(config, listener, stop);
    Running::start("coordinator", server, serve).await
}

/// Starts a verifier on `server`.
pub async fn verifier(config: Verifier, server: &Server) -> anyhow::Result<Running> {
    let serve = |listener, stop| selvage_verifier::serve(config, listener, stop);
    Running::start("verifier", server, serve).await
}

/// Starts a VC on `server`.
pub async fn vc(config: Vc, store: Store, server: &Server) -> anyhow::Result<Running> {
    Running::start("VC", server, |listener, stop| selvage_vc::serve(config, store, listener, stop))
        .await
}
