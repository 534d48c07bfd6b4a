//! The chains of one process, on the real disk and network.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::RwLock;
use selvage_config::Ordering;
use selvage_identity::{ChainIdentity, file};
use selvage_runtime::{Listener, metrics};
use selvage_storage::Directory;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    Chain, Error, Hooks, blocking, gauges, grpc,
    meters::Meters,
    setup::{self, Setup},
};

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
    pub async fn start(
        mut config: Ordering,
        grpc: SocketAddr,
        hooks: Hooks,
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
        host.create(&host.0.config.chain).await?;
        Ok(host)
    }

    /// The chain `name`, and whether this call had to open or make it.
    pub async fn create(&self, name: &str) -> Result<(Chain, bool), Error> {
        if !is_name(name) {
            return Err(Error::Name(name.chars().take(2 * NAME_BYTES_MAX).collect()));
        }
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
        let setup = blocking(move || real_setup(config, hooks, neighbours)).await?;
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
) -> Result<Setup, Error> {
    let directory = config.data_path.join(&config.chain);
    let path = config.identity_path.clone().unwrap_or_else(|| directory.join(IDENTITY));
    let identity =
        identity(&config, &directory, &path).map_err(|error| Error::Identity(path, error))?;
    let key = identity.orderer().key().clone();
    Ok(Setup {
        name: config.chain.clone(),
        cluster_key: Bytes::copy_from_slice(&identity.cluster_key()),
        identity,
        hooks,
        directory: Directory::real(directory),
        clock: Arc::new(SystemTime::now),
        fresh_id: rand::random_range(1..=u64::MAX),
        transport: Arc::new(grpc::Dialer::new(config.cluster.tls.clone())),
        courier: Arc::new(grpc::Post::new(key, &config.cross_chain.peers, neighbours)),
        meters: Meters::exported(),
        config,
    })
}

/// Reads the identity at `path`, making it first for a chain that is new.
fn identity(
    config: &Ordering,
    data: &Path,
    path: &Path,
) -> Result<ChainIdentity, Box<dyn std::error::Error + Send + Sync>> {
    let exists = || path.join(file::GENESIS).exists();
    if !exists() && !config.cluster.managed && !data.join("blocks").exists() {
        let read = |root: &PathBuf| {
            fs::read_to_string(root).map_err(|error| format!("{}: {error}", root.display()))
        };
        let roots: Vec<_> =
            config.server.tls.ca_cert_paths.iter().map(read).collect::<Result<_, _>>()?;
        let endpoint = config.cluster.peers.first().unwrap_or(&config.server.endpoint).to_string();
        let fresh = ChainIdentity::generate(&channel_id(&config.chain), &endpoint, &roots)?;
        // Replicas that share the directory may race to make it, and all use the winner's.
        fresh.write(path).or_else(|error| if exists() { Ok(()) } else { Err(error) })?;
    }
    Ok(ChainIdentity::read(path)?)
}

/// Whether a chain may be called so.
pub fn is_name(name: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// Fabric allows fewer names than HieraChain. A derived id has a dot, which no name has.
fn channel_id(name: &str) -> String {
    let plain = name.to_ascii_lowercase().replace('_', "-");
    if plain == name && name.starts_with(|first: char| first.is_ascii_lowercase()) {
        return plain;
    }
    format!("chain.{plain}.{}", hex::encode(&Sha256::digest(name)[..8]))
}
