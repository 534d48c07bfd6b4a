//! Everything that a chain takes from outside: settings, keys, disk, time, chance and network.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use selvage_config::Ordering;
use selvage_event::Event;
use selvage_identity::ChainIdentity;
use selvage_storage::Directory;
use sha2::{Digest, Sha256};

use crate::{
    Error, Hooks, clock::Clock, cross::Courier, host::is_name, meters::Meters, raft::Transport,
};

/// The most replicas of one chain.
pub(crate) const MEMBERS_MAX: usize = 9;
const QUEUE_CAPACITY_MAX: usize = 100_000;
const MINUTE: Duration = Duration::from_secs(60);

pub(crate) struct Setup {
    pub(crate) name: String,
    pub(crate) config: Ordering,
    pub(crate) identity: ChainIdentity,
    /// Shows that a caller holds `identity`.
    pub(crate) cluster_key: Bytes,
    pub(crate) hooks: Hooks,
    pub(crate) directory: Directory,
    /// The time for stamps. Timeouts follow tokio's.
    pub(crate) clock: Clock,
    /// Random and not 0: the replica's id, if its volume has none yet.
    pub(crate) next_id: AtomicU64,
    /// The members' addresses, as another replica last gave them.
    pub(crate) heard_members: Mutex<Vec<String>>,
    /// How many times `cluster.election-timeout` has been doubled since the process started.
    pub(crate) election_doublings: AtomicU32,
    /// The highest format level that it reports, and raises a chain to.
    pub(crate) known_format_level: u32,
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) courier: Arc<dyn Courier>,
    pub(crate) meters: Meters,
}

impl Setup {
    /// An id that no replica has had. One that lost its journal must never get its old id again.
    pub(crate) fn fresh_id(&self) -> u64 {
        self.next_id.swap(rand::random_range(1..=u64::MAX), SeqCst)
    }

    pub(crate) fn election_doublings(&self) -> u32 {
        self.election_doublings.load(SeqCst)
    }

    pub(crate) fn now_micros(&self) -> u64 {
        self.clock.now_micros()
    }

    /// How often replicas look at each other.
    pub(crate) fn tick(&self) -> Duration {
        self.config.cluster.election_timeout.0 / 3
    }

    pub(crate) fn authenticate(&self, cluster_key: &[u8]) -> tonic::Result<()> {
        // Comparing hashes gives away nothing by its timing.
        if Sha256::digest(cluster_key) == Sha256::digest(&self.cluster_key) {
            return Ok(());
        }
        Err(tonic::Status::permission_denied("the caller does not hold this chain's identity"))
    }

    /// The addresses in `cluster.peers`.
    pub(crate) fn peers(&self) -> Vec<String> {
        self.config.cluster.peers.iter().map(ToString::to_string).collect()
    }
}

/// The envelope of an event that the chain makes itself. Without an endorsement key it has none.
pub(crate) fn wrap(identity: &ChainIdentity, event: &Event) -> Bytes {
    event.wrap(identity.channel_id(), identity.namespace(), |tx| {
        identity.endorser().map(|endorser| endorser.endorse(tx)).unwrap_or_default()
    })
}

/// Refuses the first setting that is out of range.
pub(crate) fn check(
    Ordering { chain, batching, cluster, cross_chain, .. }: &Ordering,
) -> Result<(), Error> {
    let peers = &cross_chain.peers;
    let is_one_other = |name: &String| {
        is_name(name) && name != chain && peers.iter().filter(|it| it.chain == *name).count() == 1
    };
    let millis = Duration::from_millis;
    let rules = [
        (
            (1..=QUEUE_CAPACITY_MAX).contains(&batching.queue_capacity),
            "batching.queue-capacity must be from 1 to 100000",
        ),
        (
            (1..=batching.queue_capacity).contains(&batching.block_size),
            "batching.block-size must be from 1 to batching.queue-capacity",
        ),
        (
            (millis(100)..=MINUTE).contains(&batching.batch_timeout.0),
            "batching.batch-timeout must be from 100ms to 60s",
        ),
        (
            (Duration::from_nanos(1)..=MINUTE).contains(&batching.enqueue_timeout.0),
            "batching.enqueue-timeout must be above 0 and at most 60s",
        ),
        (
            (millis(150)..=MINUTE).contains(&cluster.election_timeout.0),
            "cluster.election-timeout must be from 150ms to 60s",
        ),
        (
            cluster.peers.is_empty() || is_member_list(&cluster.peers),
            "cluster.peers must list at most 9 addresses, each once",
        ),
        (
            cluster.peers.is_empty() || !cluster.managed,
            "cluster.peers must be empty when cluster.managed is set",
        ),
        (
            peers.iter().all(|peer| is_one_other(&peer.chain)),
            "each of cross-chain.peers must name another chain, and no two the same",
        ),
        (
            peers.iter().all(|it| !it.endpoints.is_empty() && it.certificate_path != Path::new("")),
            "each of cross-chain.peers needs endpoints and a certificate-path",
        ),
        (
            (millis(100)..=60 * MINUTE).contains(&cross_chain.prepare_timeout.0),
            "cross-chain.prepare-timeout must be from 100ms to 1h",
        ),
    ];
    rules.into_iter().try_for_each(|(holds, rule)| holds.then_some(()).ok_or(Error::Setting(rule)))
}

pub(crate) fn is_member_list(addresses: &[impl PartialEq]) -> bool {
    (1..=MEMBERS_MAX).contains(&addresses.len())
        && addresses.iter().enumerate().all(|(at, address)| !addresses[..at].contains(address))
}
