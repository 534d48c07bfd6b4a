//! [`Setup`], which holds everything that a chain takes from its environment: settings, keys, disk,
//! clock, random ids and network.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use selvage_archive::Archive;
use selvage_config::Ordering;
use selvage_core::Party;
use selvage_event::{Content, Event};
use selvage_identity::ChainIdentity;
use selvage_proto::selvage::v1::raft::{Request, Response};
use selvage_storage::Directory;
use sha2::{Digest, Sha256};

use crate::{
    Error, Hooks,
    clock::Clock,
    keyring::Keyring,
    metrics::Metrics,
    rule_threads::RuleThreads,
    rules_in_force::RuleCache,
    transport::{CrossChainTransport, Transport},
};

/// Writes the first files of a new chain. It can be called again after a failure.
type WriteFounding = Box<dyn Fn() -> Result<(), Error> + Send>;

pub(crate) struct Setup {
    pub(crate) name: String,
    pub(crate) config: Ordering,
    /// The identity as the replica found it at its start. `keyring` has the keys now in force.
    pub(crate) identity: ChainIdentity,
    pub(crate) keyring: Arc<Keyring>,
    pub(crate) rules: RuleCache,
    pub(crate) hooks: Hooks,
    pub(crate) rule_threads: RuleThreads,
    pub(crate) directory: Directory,
    pub(crate) archive: Option<Arc<Archive>>,
    /// Set for a new chain until its first files are written, which a full disk can delay.
    pub(crate) pending_founding: Mutex<Option<WriteFounding>>,
    /// The clock for stamps. Timeouts use tokio's clock instead.
    pub(crate) clock: Clock,
    /// The id that the replica takes if its volume has none yet. It is random, and never 0.
    pub(crate) next_id: AtomicU64,
    /// The members' addresses from the last probe that another replica sent. A replica that cannot
    /// read its own files contacts these.
    pub(crate) reported_members: Mutex<Vec<String>>,
    /// How many times `cluster.election-timeout` has been doubled since the process started.
    pub(crate) election_doublings: AtomicU32,
    /// The highest format level that this replica reports, and raises the chain to as leader.
    pub(crate) known_format_level: u32,
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) cross_transport: Arc<dyn CrossChainTransport>,
    pub(crate) metrics: Metrics,
}

impl Setup {
    /// Writes the first files of a new chain, unless that is done. Performs blocking I/O.
    pub(crate) fn finish_founding(&self) -> Result<(), Error> {
        let mut pending = self.pending_founding.lock();
        pending.as_ref().map_or(Ok(()), |write| write())?;
        *pending = None;
        Ok(())
    }

    /// Returns an id that no replica has had. A replica that lost its journal must never get its
    /// old id again.
    pub(crate) fn fresh_id(&self) -> u64 {
        self.next_id.swap(rand::random_range(1..=u64::MAX), SeqCst)
    }

    pub(crate) fn election_doublings(&self) -> u32 {
        self.election_doublings.load(SeqCst)
    }

    pub(crate) fn now_micros(&self) -> u64 {
        self.clock.now_micros()
    }

    /// Returns the interval of periodic tasks, such as probing the other replicas.
    pub(crate) fn tick(&self) -> Duration {
        self.config.cluster.election_timeout.0 / 3
    }

    pub(crate) fn authenticate(&self, cluster_key: &[u8]) -> tonic::Result<()> {
        // Hashes are compared, so that the comparison's timing reveals nothing about the key.
        let (shown, active) = (Sha256::digest(cluster_key), self.keyring.active());
        if active.cluster_keys().iter().any(|key| Sha256::digest(key) == shown) {
            return Ok(());
        }
        Err(tonic::Status::permission_denied("the caller does not hold this chain's identity"))
    }

    /// Sends `request` to the replica at `address`, with the chain's name and cluster key. If that
    /// replica has already retired the key, the newer ones are tried.
    pub(crate) async fn call_replica(
        &self,
        address: &str,
        request: Request,
        timeout: Duration,
    ) -> tonic::Result<Response> {
        let send = |key: &[u8; 32], request| {
            let (chain, cluster_key) = (self.name.clone(), Bytes::copy_from_slice(key));
            self.transport.call(address, Request { chain, cluster_key, ..request }, timeout)
        };
        let active = self.keyring.active();
        let Some((last, others)) = active.cluster_keys().split_last() else {
            return Err(tonic::Status::unavailable("this replica's cluster key has been retired"));
        };
        for key in others {
            match send(key, request.clone()).await {
                Err(status) if status.code() == tonic::Code::PermissionDenied => {}
                answer => return answer,
            }
        }
        send(last, request).await
    }

    /// Returns the party that submitted `envelope`. It is read from the first event, which also
    /// works for a forwarded request. A chain without API keys has no parties, and is spared the
    /// parsing.
    pub(crate) fn party_of(&self, envelope: &Bytes) -> Option<Party> {
        self.config.requires_credentials().then_some(())?;
        Party::of(Content::read(envelope, self.identity.namespace()).events().first()?)
    }

    /// Returns the addresses in `cluster.peers`.
    pub(crate) fn peers(&self) -> Vec<String> {
        self.config.cluster.peers.iter().map(ToString::to_string).collect()
    }
}

/// Wraps an event that the chain creates itself in an envelope. The envelope is endorsed if the
/// identity has an endorsement key. If that key has been rotated, the leader endorses it again.
pub(crate) fn wrap(identity: &ChainIdentity, event: &Event) -> Bytes {
    event.wrap(identity.channel_id(), identity.namespace(), |tx| {
        identity.endorser().map(|endorser| endorser.endorse(tx)).unwrap_or_default()
    })
}
