//! The ordering service: its chains, with gRPC on one port and REST on another.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, ensure};
use selvage_config::{self as config, TlsMode};
use selvage_ordering::{Hooks, Host};
use selvage_rest::{Api, DevRoutes, Parent};
use selvage_rules::Certifier;
use selvage_serve::{Listener, api::Keys, monitoring};
use tokio_util::sync::CancellationToken;

/// Broadcast and Deliver streams, unless the settings name another number. Each can hold megabytes.
const STREAMS_MAX: usize = 256;

/// Where an ordering service listens.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    /// REST.
    pub rest: SocketAddr,
    /// Broadcast, Deliver, administration and the other replicas.
    pub grpc: SocketAddr,
    /// Metrics and probes.
    pub monitoring: SocketAddr,
}

/// Who founds the chain.
#[derive(Clone, Copy)]
pub enum Founding {
    /// `selvage chain init`, a restore or the admin service.
    Done,
    /// The service itself, unless the chain has been founded before.
    IfNew,
}

/// An ordering service whose ports are bound and whose first chain is opening.
pub struct Ordering {
    /// Its chains.
    pub host: Host,
    /// Its REST API.
    pub api: Api,
    keys: Keys,
    rest: Listener,
    grpc: Listener,
    monitoring: Listener,
}

/// Runs an ordering service until `stop`.
pub async fn ordering(config: config::Ordering, stop: CancellationToken) -> anyhow::Result<()> {
    ensure!(
        config.anchor.chain.is_none() || config.anchor.url.is_some(),
        "anchor.url must give the address of the parent chain's REST API"
    );
    let ordering = Ordering::open(&config, Founding::Done).await?;
    ordering.api.set_committer(&config.chain, &config.committer);
    let Addresses { rest, grpc, monitoring } = ordering.addresses();
    tracing::info!("listening on {grpc}, with REST on {rest} and metrics on {monitoring}");
    ordering.serve(None, stop).await;
    Ok(())
}

impl Ordering {
    /// Whatever can be wrong with the rules, the keys or the ports shows before any data is made.
    pub async fn open(config: &config::Ordering, founding: Founding) -> anyhow::Result<Self> {
        let certifier = Arc::new(Certifier::new(&config.certification)?);
        let parent = Parent::new(&config.anchor)?;
        let keys =
            Keys::open(config.api_keys_path.as_deref())?.limited_to(&config.api_key_rate_limit);
        ensure!(
            config.api_keys_path.is_some()
                || config.rest.tls.mode == TlsMode::Mtls
                || is_loopback(&config.rest.endpoint).await,
            "{} is not a loopback address, so REST needs API keys: name a key file in the setting \
             api-keys-path",
            config.rest.endpoint,
        );
        let rest = Listener::bind(&config.rest).await?;
        let grpc = Listener::bind(&config.server).await.context("server.endpoint")?;
        let grpc = grpc.for_many_clients(STREAMS_MAX);
        let monitoring = Listener::bind(&config.monitoring).await.context("monitoring.endpoint")?;

        let hooks = Hooks { rules: vec![certifier.clone()], finalizer: None };
        let host = match founding {
            Founding::Done => Host::open(config.clone(), grpc.address(), hooks).await?,
            Founding::IfNew => Host::start(config.clone(), grpc.address(), hooks).await?,
        };
        let api = Api::new(host.clone(), certifier);
        api.set_parent(parent);
        Ok(Self { api, host, keys, rest, grpc, monitoring })
    }

    /// Where it listens.
    pub fn addresses(&self) -> Addresses {
        Addresses {
            rest: self.rest.address(),
            grpc: self.grpc.address(),
            monitoring: self.monitoring.address(),
        }
    }

    /// Serves until `stop`, and returns once the chains have shut down.
    pub async fn serve(self, dev: Option<DevRoutes>, stop: CancellationToken) {
        let readiness = self.grpc.readiness();
        tokio::join!(
            self.rest.serve_api(self.api.router(&self.keys, dev), &self.keys, stop.clone()),
            stop.run_until_cancelled(self.api.keep_anchored()),
            self.host.serve(self.grpc, stop.clone()),
            monitoring::serve(self.monitoring, readiness, stop.clone()),
        );
    }
}

pub(crate) async fn is_loopback(endpoint: &config::Endpoint) -> bool {
    let addresses = tokio::net::lookup_host((endpoint.host.as_str(), endpoint.port)).await;
    addresses.is_ok_and(|mut addresses| addresses.all(|address| address.ip().is_loopback()))
}
