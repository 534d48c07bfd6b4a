//! Starts the ordering service, which serves its chains over gRPC on one port and REST on another.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use selvage_config::{self as config, P256Implementation, TlsMode};
use selvage_console::Console;
use selvage_ordering::{Hooks, Host};
use selvage_rest::{Api, Create, Parent};
use selvage_rules::Certifier;
use selvage_serve::{Listener, api::Keys, monitoring};
use tokio_util::sync::CancellationToken;

/// The default limit on open Broadcast and Deliver streams. Each stream can buffer megabytes.
const STREAMS_MAX: usize = 256;

/// The addresses on which an ordering service listens.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    /// The address of the REST API.
    pub rest: SocketAddr,
    /// The gRPC address, for Broadcast, Deliver, the admin service and the other replicas.
    pub grpc: SocketAddr,
    /// The address of the metrics and health probes.
    pub monitoring: SocketAddr,
}

/// Whether the service may found (create) its chain when it starts.
#[derive(Clone, Copy)]
pub enum FoundingPolicy {
    /// The chain must be founded by something else: `selvage chain init`, a restore or the admin
    /// service.
    Done,
    /// The service founds the chain itself, unless it has been founded before.
    IfNew,
}

/// An ordering service that has bound its ports and begun to open its first chain, but does not
/// serve yet.
pub struct Ordering {
    /// The chains that the service hosts.
    pub host: Host,
    /// The state of the REST API.
    pub api: Api,
    keys: Keys,
    console: Console,
    rest: Listener,
    grpc: Listener,
    monitoring: Listener,
}

/// Runs an ordering service until `stop` is cancelled.
pub async fn ordering(config: config::Ordering, stop: CancellationToken) -> anyhow::Result<()> {
    ensure!(
        config.anchor.chain.is_none() || config.anchor.url.is_some(),
        "anchor.url must give the address of the parent chain's REST API"
    );
    let ordering = Ordering::open(&config, FoundingPolicy::Done).await?;
    ordering.api.set_committer(&config.chain, &config.committer);
    ordering.api.set_readers(&config.chain, &config.query, &config.history);
    let Addresses { rest, grpc, monitoring } = ordering.addresses();
    tracing::info!("listening on {grpc}, with REST on {rest} and metrics on {monitoring}");
    if let Some(path) = config.committer_count_path {
        let watcher = ordering.api.watch_committer_count(&config.chain, path).await;
        tokio::spawn(stop.clone().run_until_cancelled_owned(watcher.run()));
    }
    ordering.serve(None, stop).await;
    Ok(())
}

impl Ordering {
    /// Binds the ports and opens the chain. Errors in the rules, API keys or ports are reported
    /// before any data is created.
    pub async fn open(config: &config::Ordering, founding: FoundingPolicy) -> anyhow::Result<Self> {
        Certifier::new(&config.certification)?;
        let parent = Parent::new(&config.anchor)?;
        let console = Console::new(config)?;
        let keys = Keys::open(config.api_keys_path.as_deref())?
            .with_issuers(&config.openid)?
            .limited_to(&config.api_key_rate_limit);
        ensure!(
            config.requires_credentials()
                || config.rest.tls.mode == TlsMode::Mtls
                || is_loopback(&config.rest.endpoint).await,
            "{} is not a loopback address, so REST needs API keys: name a key file in the setting \
             api-keys-path, or issuers of tokens in openid.issuers",
            config.rest.endpoint,
        );
        let rest = Listener::bind(&config.rest).await?;
        let grpc = Listener::bind(&config.server).await.context("server.endpoint")?;
        let grpc = grpc.for_many_clients(STREAMS_MAX);
        let monitoring = Listener::bind(&config.monitoring).await.context("monitoring.endpoint")?;

        let kernel = match config.p256_implementation {
            P256Implementation::Auto => selvage_signature::signing_kernel(),
            P256Implementation::Library => Ok("the library"),
        };
        match kernel {
            Ok(kernel) => tracing::info!("signing batches of events with {kernel}"),
            Err(mismatch) => tracing::error!("{mismatch}"),
        }

        let hooks = Hooks::default();
        let host = match founding {
            FoundingPolicy::Done => Host::open(config.clone(), grpc.address(), hooks).await?,
            FoundingPolicy::IfNew => Host::start(config.clone(), grpc.address(), hooks).await?,
        };
        let api = Api::new(host.clone());
        api.set_parent(parent);
        Ok(Self { api, host, keys, console, rest, grpc, monitoring })
    }

    /// Returns the addresses on which the service listens.
    pub fn addresses(&self) -> Addresses {
        Addresses {
            rest: self.rest.address(),
            grpc: self.grpc.address(),
            monitoring: self.monitoring.address(),
        }
    }

    /// Serves until `stop` is cancelled, and returns once the chains have shut down. `create` lets
    /// clients add chains.
    pub async fn serve(self, create: Option<Create>, stop: CancellationToken) {
        let readiness = self.grpc.readiness();
        let first =
            self.host.chain(&self.host.config().chain).expect("a host opens its first chain");
        let secret = move || {
            let keys = first.keys();
            keys.cluster_keys().first().copied().unwrap_or_else(|| keys.identity().cluster_key())
        };
        let api = self.api.router(&self.keys, create);
        let rest = self.console.mount(api, &self.keys, secret, &self.rest);
        tokio::join!(
            self.rest.serve_http(rest, stop.clone()),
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
