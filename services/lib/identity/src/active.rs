//! Chooses, among an identity's keys, those that a config puts in force.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use selvage_ledger::{BlockNumber, Hash, block, envelope};
use selvage_policy::{ChannelConfig, KeyRole};
use selvage_proto::{
    applicationpb::Tx,
    common::{Block, Envelope, HeaderType, Payload},
};

use crate::{
    ChainIdentity, CheckpointKey, ClusterKey, Endorser, Error, Key, Signer, keyring::fingerprint,
};

/// The policy version of an event that a replica has endorsed without the key in force. No policy
/// has this version, so the leader endorses the event again.
const NO_VERSION: u64 = u64::MAX;

/// The part of a transaction that says which policy it is endorsed for. Decoding it skips the
/// writes and the endorsements, and allocates nothing. Several namespaces are merged into one.
#[derive(Message)]
struct TxOutline {
    #[prost(message, required, tag = 1)]
    namespace: NamespaceOutline,
}

#[derive(Message)]
struct NamespaceOutline {
    #[prost(bytes = "bytes", tag = 1)]
    id: Bytes,
    #[prost(uint64, tag = 2)]
    version: u64,
}

/// A chain's config in force, with the private keys that it names and that an identity holds.
#[derive(Clone)]
pub struct ActiveKeys {
    identity: Arc<ChainIdentity>,
    config: Arc<ChannelConfig>,
    block_number: BlockNumber,
    orderer: Option<Signer>,
    /// The endorser, and the version of the events' policy that it satisfies.
    endorser: Option<(Endorser, u64)>,
    checkpoint: Vec<CheckpointKey>,
    cluster: Vec<ClusterKey>,
    held: Vec<Hash>,
}

impl ActiveKeys {
    /// Chooses the keys of `identity` for the config in `config_block`, which must be verified.
    pub fn new(identity: Arc<ChainIdentity>, config_block: &Block) -> Result<Self, Error> {
        let config = ChannelConfig::from_block(config_block)?;
        Ok(Self::choose(identity, config.into(), block::number(config_block)))
    }

    /// Chooses the keys of `identity` for the same config.
    pub fn with_identity(&self, identity: Arc<ChainIdentity>) -> Self {
        Self::choose(identity, Arc::clone(&self.config), self.block_number)
    }

    /// Drops the cluster keys that a `later` config retires.
    #[must_use]
    pub fn without_cluster_keys_retired_by(mut self, later: &ChannelConfig) -> Self {
        let current = self.identity.keyring.cluster_keys_under(later);
        self.cluster.retain(|key| current.contains(key));
        self
    }

    fn choose(
        identity: Arc<ChainIdentity>,
        config: Arc<ChannelConfig>,
        block_number: BlockNumber,
    ) -> Self {
        let (held, named) = (&identity.keyring, config.named_keys());
        let orderer = match config.owner() {
            Some(_) => identity.holder(config.orderer_certificate(), &held.orderer),
            None => Some(identity.orderer().clone()),
        };
        let wanted = match named.endorser_version {
            0 => identity.founding_endorser.as_deref(),
            _ => Some(&named.endorser_key[..]),
        };
        let is_wanted = |key: &&Key| wanted == Some(&key.public_der()[..]);
        let endorser = (held.endorser.iter().find(is_wanted))
            .map(|key| (key, named.endorser_version))
            .or(held.endorser.last().map(|key| (key, NO_VERSION)))
            .map(|(key, version)| (Endorser::Ecdsa(key.clone()), version));
        let find = |public| held.checkpoint.iter().find(|key| key.public() == public).cloned();
        let checkpoint = config.checkpoint_keys().filter_map(find).collect();
        let mut cluster = held.cluster_keys_under(&config);
        cluster.sort_by_key(|key| named.cluster_key_hash != fingerprint(key)[..]);
        let held = KeyRole::OF_REPLICAS.map(|role| held.fingerprints(role)).concat();
        Self { identity, config, block_number, orderer, endorser, checkpoint, cluster, held }
    }

    /// Returns the identity, with every generation of its keys.
    pub fn identity(&self) -> &Arc<ChainIdentity> {
        &self.identity
    }

    /// Returns the config in force.
    pub fn config(&self) -> &Arc<ChannelConfig> {
        &self.config
    }

    /// Returns the number of the block that holds the config.
    pub fn block_number(&self) -> BlockNumber {
        self.block_number
    }

    /// Returns the identity that signs blocks, if its key is held.
    pub fn orderer(&self) -> Option<&Signer> {
        self.orderer.as_ref()
    }

    /// Returns the key that endorses events, and the version of their policy to endorse them for.
    pub fn endorser(&self) -> Option<(&Endorser, u64)> {
        self.endorser.as_ref().map(|(endorser, version)| (endorser, *version))
    }

    /// Returns the checkpoint keys that are both named and held, oldest first.
    pub fn checkpoint_keys(&self) -> &[CheckpointKey] {
        &self.checkpoint
    }

    /// Returns the held cluster keys that the config has not retired, starting with the one in
    /// force. The others belong to later configs, which another replica may already have applied.
    pub fn cluster_keys(&self) -> &[ClusterKey] {
        &self.cluster
    }

    /// Returns the fingerprints of all held keys that a replica can use, whether or not they are in
    /// force.
    pub fn held(&self) -> Vec<Hash> {
        self.held.clone()
    }

    /// Returns the roles for which a replica needs a key that the identity lacks.
    pub fn missing(&self) -> Vec<KeyRole> {
        let is_missing = |role: &KeyRole| match role {
            KeyRole::Orderer => self.orderer.is_none(),
            KeyRole::Endorser => self.lacks_endorser(),
            KeyRole::Cluster => self.cluster.is_empty(),
            _ => self.checkpoint.len() < self.config.checkpoint_keys().count(),
        };
        KeyRole::OF_REPLICAS.into_iter().filter(is_missing).collect()
    }

    /// Returns whether the identity can sign blocks, and endorse the events in them.
    pub fn can_seal(&self) -> bool {
        self.orderer.is_some() && !self.lacks_endorser()
    }

    /// A chain that has never had an endorser orders only Fabric-X transactions, and needs none.
    fn lacks_endorser(&self) -> bool {
        let version = self.endorser.as_ref().map_or(0, |(_, version)| *version);
        version != self.config.named_keys().endorser_version
    }

    /// Returns the entry of an event with a new endorsement. Returns `None` if `entry` is no event,
    /// or the identity has no endorser key.
    pub fn endorse(&self, entry: &Bytes) -> Option<Bytes> {
        self.endorse_if(entry, |_| true)
    }

    /// Like [`Self::endorse`], but only for an event that was endorsed for another version of its
    /// namespace's policy, and would therefore not commit.
    pub fn endorse_if_outdated(&self, entry: &Bytes) -> Option<Bytes> {
        self.endorse_if(entry, |version| version != self.config.named_keys().endorser_version)
    }

    fn endorse_if(&self, entry: &Bytes, is_due: impl FnOnce(u64) -> bool) -> Option<Bytes> {
        let (endorser, version) = self.endorser.as_ref()?;
        let scanned = envelope::scan(entry).ok();
        let scanned = scanned.filter(|it| it.kind == HeaderType::Message as i32)?;
        // The leader asks this of every entry that it seals, and almost none is due.
        let data = entry.slice_ref(scanned.data);
        let TxOutline { namespace } = TxOutline::decode(data.clone()).ok()?;
        if namespace.id != self.identity.namespace().as_bytes() || !is_due(namespace.version) {
            return None;
        }
        let mut tx = Tx::decode(data).ok()?;
        let [writes] = &mut tx.namespaces[..] else { return None };
        writes.ns_version = *version;
        endorser.endorse_tx(scanned.tx_id.0, &mut tx);
        let payload = Payload::decode(Envelope::decode(entry.clone()).ok()?.payload).ok()?;
        let payload = Payload { data: tx.encode_to_vec().into(), ..payload }.encode_to_vec();
        Some(Envelope { payload: payload.into(), signature: Bytes::new() }.encode_to_vec().into())
    }
}
