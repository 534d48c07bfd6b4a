//! [`Host`], which opens the chains of one process and connects them to the real disk, clock and
//! network.

mod init;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use futures_util::future::join_all;
use parking_lot::RwLock;
use selvage_archive::{Access, Archive, Bucket};
use selvage_config::Ordering;
use selvage_storage::Directory;
use selvage_task::blocking;
use tokio::sync::Mutex;

use crate::{
    Chain, Error, FORMAT_LEVEL, Hooks,
    clock::{Clock, Reading},
    cross::transport::{GrpcTransport, LocalChains},
    dialer::Dialer,
    keyring::Keyring,
    metrics::Metrics,
    rule_threads::RuleThreads,
    rules_in_force::RuleCache,
    settings::{self, check_name, is_name},
    setup::Setup,
    tlog::settings::Witnesses,
};

pub use self::init::{Founded, init};

/// The chains of one process: the one that its settings name, and any that are created later. The
/// later ones each have a single replica. Cheap to clone.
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
    /// Opens the chain that `config` names. `grpc` is the address at which its gRPC services will
    /// listen. The chain becomes ready shortly afterwards, or once it has found its peers.
    ///
    /// A chain with one replica must already have been founded by [`init`]. That keeps a replica
    /// whose volume is not mounted from starting a second history.
    pub async fn open(config: Ordering, grpc: SocketAddr, hooks: Hooks) -> Result<Self, Error> {
        Self::new(config, grpc, hooks, false).await
    }

    /// Opens the chain like [`Self::open`], but first founds it if it has one replica and has never
    /// been founded. If the disk is full, the chain is unavailable until there is space to found
    /// it.
    pub async fn start(config: Ordering, grpc: SocketAddr, hooks: Hooks) -> Result<Self, Error> {
        Self::new(config, grpc, hooks, true).await
    }

    async fn new(
        mut config: Ordering,
        grpc: SocketAddr,
        hooks: Hooks,
        may_found: bool,
    ) -> Result<Self, Error> {
        settings::check(&config)?;
        Witnesses::new(&config)?;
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

    /// Returns the chain `name`, and whether this call had to open or found it.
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
            (config.witnesses, config.witness_threshold) = Default::default();
            config.chain = name.into();
        }
        let (hooks, host) = (self.0.hooks.clone(), Arc::downgrade(&self.0));
        let local_chains = Box::new(move |name: &str| Self(host.upgrade()?).chain(name));
        let setup = blocking(move || real_setup(config, hooks, local_chains, may_found)).await?;
        let chain = Chain::start(setup).await?;
        chain.tend_keys();
        chain.keep_log();
        self.0.chains.write().insert(name.into(), chain.clone());
        Ok((chain, true))
    }

    /// Opens every chain that [`Self::create`] has founded in the data directory.
    pub async fn open_stored(&self) -> Result<(), Error> {
        let data = &self.0.config.data_path;
        let names = match Directory::real(data).list() {
            // On a full disk, even the data directory may not have been created yet.
            Err(error) if error.is_not_found() => return Ok(()),
            names => names?,
        };
        for name in names {
            if is_name(&name) && data.join(&name).join(init::IDENTITY).is_dir() {
                self.create(&name).await?;
            }
        }
        Ok(())
    }

    /// Returns the chain `name`, if it is open.
    pub fn chain(&self, name: &str) -> Option<Chain> {
        self.0.chains.read().get(name).cloned()
    }

    /// Returns every open chain, sorted by name.
    pub fn chains(&self) -> Vec<Chain> {
        self.0.chains.read().values().cloned().collect()
    }

    /// Returns whether every chain is active or in lockdown.
    pub fn is_ready(&self) -> bool {
        self.0.chains.read().values().all(Chain::is_ready)
    }

    /// Returns the settings, whose `chain` names the first chain.
    pub fn config(&self) -> &Ordering {
        &self.0.config
    }

    /// Shuts every chain down. It takes seconds at most, even if a disk or a rule hangs.
    pub async fn shutdown(&self) {
        join_all(self.chains().iter().map(Chain::shutdown)).await;
    }

    /// Returns the chain `name`, or the configured chain if `name` is empty.
    pub(crate) fn named(&self, name: &str) -> tonic::Result<Chain> {
        let name = if name.is_empty() { &self.0.config.chain } else { name };
        self.chain(name).ok_or_else(|| tonic::Status::not_found("this replica has no such chain"))
    }

    /// Returns the chain with this channel id, or the configured chain if the id is empty.
    pub(crate) fn on_channel(&self, channel_id: &str) -> Option<Chain> {
        let is_meant = |chain: &&Chain| match channel_id {
            "" => chain.name() == self.0.config.chain,
            _ => chain.identity().channel_id() == channel_id,
        };
        self.0.chains.read().values().find(is_meant).cloned()
    }
}

/// Returns the bucket that `archive.url` names, if it is set.
fn bucket(Ordering { archive, .. }: &Ordering) -> Result<Option<Bucket>, Error> {
    let mut access = Access::from_environment();
    access.endpoint = archive.endpoint.clone().or(access.endpoint);
    access.region = archive.region.clone().or(access.region);
    Ok(archive.url.as_ref().map(|url| Bucket::open(url, &access)).transpose()?)
}

/// Builds a chain's setup with the real disk, clock and network. Performs blocking I/O.
fn real_setup(
    config: Ordering,
    hooks: Hooks,
    local_chains: LocalChains,
    may_found: bool,
) -> Result<Setup, Error> {
    let directory = config.data_path.join(&config.chain);
    let rules = RuleCache::new(&config).map_err(Box::new)?;
    let archive = bucket(&config)?.map(|bucket| Archive::new(bucket.join(&config.chain)));
    let (identity, founding) = init::identity(&config, may_found)?;
    Ok(Setup {
        name: config.chain.clone(),
        keyring: Keyring::new(&identity, Some(init::identity_path(&config))),
        identity,
        hooks,
        rules,
        rule_threads: RuleThreads::new(),
        pending_founding: founding.map(|it| Box::new(move || it.write()) as _).into(),
        directory: Directory::real(directory),
        archive,
        clock: Clock::new(Reading::of_this_machine),
        next_id: rand::random_range(1..=u64::MAX).into(),
        reported_members: Default::default(),
        election_doublings: Default::default(),
        known_format_level: FORMAT_LEVEL,
        transport: Arc::new(Dialer::new(config.cluster.tls.clone())),
        cross_transport: Arc::new(GrpcTransport::new(&config.cross_chain.peers, local_chains)),
        metrics: Metrics::exported(),
        config,
    })
}
