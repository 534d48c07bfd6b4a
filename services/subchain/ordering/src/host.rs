//! The chains of one process, on the real disk and network.

mod init;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::RwLock;
use selvage_config::Ordering;
use selvage_serve::Listener;
use selvage_storage::Directory;
use selvage_task::blocking;
use selvage_telemetry::metrics;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    Chain, Error, FORMAT_LEVEL, Hooks,
    clock::{Clock, Reading},
    gauges, grpc,
    meters::Meters,
    setup::{self, Setup},
};

pub use self::init::{Founded, init};

const NAME_BYTES_MAX: usize = 64;
const IDENTITY: &str = "identity";

/// The chains of one process: the one that its settings name, and any that are made later, each
/// with a single replica. Cheap to clone.
#[derive(Clone)]
pub struct Host(Arc<Shared>);

struct Shared {
    config: Ordering,
    hooks: Hooks,
    chains: RwLock<BTreeMap<String, Chain>>,
    /// Held while a chain is opened, so that none is opened twice.
    opening: Mutex<()>,
}

impl Host {
    /// Opens the chain that `config` names, whose gRPC services will be at `grpc`. The chain
    /// becomes ready a little later, or once it has found its peers.
    ///
    /// A chain with one replica must have been founded by [`init`]. So a volume that is not mounted
    /// cannot begin another history.
    pub async fn open(config: Ordering, grpc: SocketAddr, hooks: Hooks) -> Result<Self, Error> {
        Self::new(config, grpc, hooks, false).await
    }

    /// As [`Self::open`], but founds a chain with one replica if it has never been founded.
    pub async fn start(config: Ordering, grpc: SocketAddr, hooks: Hooks) -> Result<Self, Error> {
        Self::new(config, grpc, hooks, true).await
    }

    async fn new(
        mut config: Ordering,
        grpc: SocketAddr,
        hooks: Hooks,
        may_found: bool,
    ) -> Result<Self, Error> {
        setup::check(&config)?;
        config.server.endpoint.port = grpc.port();
        if config.server.endpoint.host.is_empty() || grpc.ip().is_unspecified() {
            config.server.endpoint.host = "localhost".into();
        }
        let host = Self(Arc::new(Shared {
            config,
            hooks,
            chains: RwLock::default(),
            opening: Mutex::default(),
        }));
        host.open_chain(&host.0.config.chain, may_found).await?;
        Ok(host)
    }

    /// The chain `name`, and whether this call had to open or make it.
    pub async fn create(&self, name: &str) -> Result<(Chain, bool), Error> {
        self.open_chain(name, true).await
    }

    async fn open_chain(&self, name: &str, may_found: bool) -> Result<(Chain, bool), Error> {
        check_name(name)?;
        let _opening = self.0.opening.lock().await;
        if let Some(chain) = self.chain(name) {
            return Ok((chain, false));
        }
        let mut config = self.0.config.clone();
        if name != config.chain {
            (config.identity_path, config.cluster) = Default::default();
            config.cross_chain.peers.clear();
            config.chain = name.into();
        }
        let (hooks, host) = (self.0.hooks.clone(), Arc::downgrade(&self.0));
        let neighbours = Box::new(move |name: &str| Self(host.upgrade()?).chain(name));
        let setup = blocking(move || real_setup(config, hooks, neighbours, may_found)).await?;
        let chain = Chain::start(setup).await?;
        self.0.chains.write().insert(name.into(), chain.clone());
        Ok((chain, true))
    }

    /// Opens every chain that [`Self::create`] has ever made in the data directory.
    pub async fn open_stored(&self) -> Result<(), Error> {
        let data = &self.0.config.data_path;
        for name in Directory::real(data).list()? {
            if is_name(&name) && data.join(&name).join(IDENTITY).is_dir() {
                self.create(&name).await?;
            }
        }
        Ok(())
    }

    /// The chain `name`, if it is open.
    pub fn chain(&self, name: &str) -> Option<Chain> {
        self.0.chains.read().get(name).cloned()
    }

    /// Every open chain, by name.
    pub fn chains(&self) -> Vec<Chain> {
        self.0.chains.read().values().cloned().collect()
    }

    /// Whether every chain is active or in lockdown.
    pub fn is_ready(&self) -> bool {
        self.0.chains.read().values().all(Chain::is_ready)
    }

    /// Serves gRPC until `stop`, and then shuts down. `listener` is ready while the configured
    /// chain is.
    pub async fn serve(&self, listener: Listener, stop: CancellationToken) {
        let (readiness, stopped) = (listener.readiness(), CancellationToken::new());
        let _disk = metrics::observe_disk(&self.0.config.data_path);
        let report = async {
            let Some(chain) = self.chain(&self.0.config.chain) else { return };
            let shown = chain.clone();
            let _gauges = metrics::observe(move |page| gauges::read(&shown, page));
            loop {
                chain.readiness(!readiness.get()).await;
                readiness.set(!readiness.get());
            }
        };
        let run = async {
            stop.run_until_cancelled(report).await;
            readiness.set(false);
            // The listener outlasts the chains, since a leader hands over through it.
            self.shutdown().await;
            stopped.cancel();
        };
        tokio::join!(
            run,
            listener.serve_grpc(grpc::routes(self.clone(), stop.clone()), stopped.clone())
        );
    }

    /// Shuts every chain down. It takes seconds at most, even if a disk or a rule hangs.
    pub async fn shutdown(&self) {
        join_all(self.chains().iter().map(Chain::shutdown)).await;
    }

    /// The chain `name`, or the configured one if that is empty.
    pub(crate) fn named(&self, name: &str) -> tonic::Result<Chain> {
        let name = if name.is_empty() { &self.0.config.chain } else { name };
        self.chain(name).ok_or_else(|| tonic::Status::not_found("this replica has no such chain"))
    }

    /// The chain with this channel id, or the configured one if that is empty.
    pub(crate) fn on_channel(&self, channel_id: &str) -> Option<Chain> {
        let is_meant = |chain: &&Chain| match channel_id {
            "" => chain.name() == self.0.config.chain,
            _ => chain.identity().channel_id() == channel_id,
        };
        self.0.chains.read().values().find(is_meant).cloned()
    }
}

/// Blocks.
fn real_setup(
    config: Ordering,
    hooks: Hooks,
    neighbours: grpc::Neighbours,
    may_found: bool,
) -> Result<Setup, Error> {
    let directory = config.data_path.join(&config.chain);
    let identity = init::identity(&config, may_found)?;
    let key = identity.orderer().key().clone();
    Ok(Setup {
        name: config.chain.clone(),
        cluster_key: Bytes::copy_from_slice(&identity.cluster_key()),
        identity,
        hooks,
        directory: Directory::real(directory),
        clock: Clock::new(Reading::of_this_machine),
        next_id: rand::random_range(1..=u64::MAX).into(),
        heard_members: Default::default(),
        election_doublings: Default::default(),
        known_format_level: FORMAT_LEVEL,
        transport: Arc::new(grpc::Dialer::new(config.cluster.tls.clone())),
        courier: Arc::new(grpc::Post::new(key, &config.cross_chain.peers, neighbours)),
        meters: Meters::exported(),
        config,
    })
}

/// Whether a chain may be called so.
pub fn is_name(name: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn check_name(name: &str) -> Result<(), Error> {
    let shown = || name.chars().take(2 * NAME_BYTES_MAX).collect();
    is_name(name).then_some(()).ok_or_else(|| Error::Name(shown()))
}
