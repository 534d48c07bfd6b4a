//! Loads a channel config, which defines the chain's organisations, orderers and system policies.

mod block;
mod change;
mod difference;
mod endpoint;
mod error;
mod governance;
mod policies;
mod request;
mod tree;

use std::sync::Arc;

pub use block::{BlockError, last_config_index};
use bytes::Bytes;
pub use change::{CHANGE_BYTES_MAX, ChangeError, PolicyUpdate, config_id};
pub use difference::Difference;
pub use endpoint::OrdererEndpoint;
pub use error::ConfigError;
pub use governance::{CONSENSUS_TYPE, KeyRole};
pub use request::{Forbidden, Right};
use selvage_ledger::{Hash, block::entries, envelope, namespace};
use selvage_proto::common::{
    Block, ChannelHeader, ConfigEnvelope, ConfigGroup, Consenter, Envelope, Payload,
};
use sha2::{Digest, Sha256};

use self::{
    governance::Governance,
    policies::Policies,
    tree::{Tree, read},
};
use crate::{msp::Msps, namespace::Kind, rule::Rule};

const LIFECYCLE: &str = "Application/LifecycleEndorsement";
const SNAPSHOT: &str = "Application/SnapshotEndorsement";
const CHECKPOINT: &str = "Application/CheckpointEndorsement";
const BLOCK_VALIDATION: &str = "Orderer/BlockValidation";

/// A channel config that has passed every check.
#[derive(Debug)]
pub struct ChannelConfig {
    channel_id: String,
    sequence: u64,
    /// The hash of the config's entry, and the one that the entry gives for the config before it.
    hash: Hash,
    previous_hash: Bytes,
    root: ConfigGroup,
    governance: Governance,
    pub(crate) msps: Msps,
    lifecycle: Option<Kind>,
    /// The policies of `_snapshot` and `_checkpoint`. They apply only if both exist.
    snapshots: Option<(Kind, Kind)>,
    block_validation: Option<Arc<Rule>>,
    admins: Option<Arc<Rule>>,
    readers: Option<Arc<Rule>>,
    writers: Option<Arc<Rule>>,
    consensus_type: String,
    consenters: Vec<Consenter>,
    endpoints: Vec<OrdererEndpoint>,
    orderer_tls_roots: Vec<Bytes>,
    application_tls_roots: Vec<Bytes>,
}

/// What a config is loaded for. Fabric-X has different requirements for each purpose.
enum Purpose {
    /// To commit it as a transaction.
    Commit,
    /// To fetch and verify the blocks that follow it.
    GovernBlocks,
}

impl ChannelConfig {
    /// Loads a CONFIG envelope in order to commit it. If this fails, the entry's status is
    /// [`CONFIG_TX_INVALID`](selvage_ledger::Status::CONFIG_TX_INVALID).
    pub fn load(entry: Bytes) -> Result<Self, ConfigError> {
        Self::new(&entry, Purpose::Commit)
    }

    /// Loads the config in `block`, in order to fetch and verify later blocks. If this fails, the
    /// previous config stays in force.
    pub fn from_block(block: &Block) -> Result<Self, ConfigError> {
        match entries(block) {
            [entry] if envelope::is_config(entry) => Self::new(entry, Purpose::GovernBlocks),
            _ => Err(ConfigError::NotConfigBlock),
        }
    }

    fn new(entry: &[u8], purpose: Purpose) -> Result<Self, ConfigError> {
        // Copy the entry, so that the config does not keep a whole block or batch in memory.
        let envelope: Envelope = read("the envelope", &Bytes::copy_from_slice(entry))?;
        let payload: Payload = read("the envelope's payload", &envelope.payload)?;
        let header = payload.header.ok_or_else(|| missing("the envelope's header"))?;
        let header: ChannelHeader = read("the channel header", &header.channel_header)?;
        let ConfigEnvelope { config, .. } = read("the config envelope", &payload.data)?;
        let sequence = config.as_ref().map_or(0, |config| config.sequence);
        let root = config.and_then(|it| it.channel_group).ok_or_else(|| missing("/Channel"))?;

        let tree = Tree::read(&header.channel_id, &root)?;
        let policies = Policies::read("/Channel".into(), &root)?;
        let endpoints = tree.endpoints.iter().filter_map(|text| OrdererEndpoint::parse(text));
        let endpoints: Vec<_> = match purpose {
            Purpose::Commit => {
                policies.require(LIFECYCLE)?;
                endpoints.flatten().collect()
            }
            Purpose::GovernBlocks => {
                policies.require(BLOCK_VALIDATION)?;
                root.groups.get("Application").ok_or_else(|| missing("/Channel/Application"))?;
                endpoints.collect::<Result<_, _>>()?
            }
        };
        let system = |path| policies.get(path).map(Kind::Msp);
        Ok(Self {
            channel_id: header.channel_id,
            sequence,
            hash: Sha256::digest(entry).into(),
            previous_hash: header.extension,
            root: root.clone(),
            governance: Governance::read(&root),
            msps: tree.msps,
            lifecycle: system(LIFECYCLE),
            snapshots: system(SNAPSHOT).zip(system(CHECKPOINT)),
            block_validation: policies.get(BLOCK_VALIDATION),
            admins: policies.get("Admins"),
            readers: policies.get(Right::Read.policy()),
            writers: policies.get(Right::Write.policy()),
            consensus_type: tree.consensus_type,
            consenters: tree.consenters,
            endpoints,
            orderer_tls_roots: tree.orderer_tls_roots,
            application_tls_roots: tree.application_tls_roots,
        })
    }

    /// Returns the channel id from the envelope's header.
    pub fn channel_id(&self) -> &str {
        &self.channel_id
    }

    /// Returns whether `_snapshot` and `_checkpoint` are system namespaces rather than ordinary
    /// ones.
    pub fn reserves_snapshots(&self) -> bool {
        self.snapshots.is_some()
    }

    /// Returns the ids of all organisations' X.509 MSPs.
    pub fn msp_ids(&self) -> impl Iterator<Item = &str> {
        self.msps.0.keys().map(String::as_str)
    }

    /// Returns the orderer's consensus type, such as `arma`.
    pub fn consensus_type(&self) -> &str {
        &self.consensus_type
    }

    /// Returns the endpoints of all orderer organisations.
    pub fn orderer_endpoints(&self) -> &[OrdererEndpoint] {
        &self.endpoints
    }

    /// Returns the orderer organisations' TLS roots, in PEM.
    pub fn orderer_tls_roots(&self) -> &[Bytes] {
        &self.orderer_tls_roots
    }

    /// Returns the application organisations' TLS roots, in PEM.
    pub fn application_tls_roots(&self) -> &[Bytes] {
        &self.application_tls_roots
    }

    /// Returns the endorsement policy of the system namespace `id`, if it is one.
    pub(crate) fn policy_of(&self, id: &str) -> Option<&Kind> {
        match (id, &self.snapshots) {
            (namespace::META, _) => self.lifecycle.as_ref(),
            (namespace::SNAPSHOT, Some((snapshot, _))) => Some(snapshot),
            (namespace::CHECKPOINT, Some((_, checkpoint))) => Some(checkpoint),
            _ => None,
        }
    }
}

fn missing(what: &str) -> ConfigError {
    ConfigError::Missing(what.into())
}
