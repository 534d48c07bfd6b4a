//! Builds channel configs that both Selvage and Fabric-X accept.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use selvage_ledger::{
    BlockNumber,
    block::{self, SIGNATURES_SLOT},
    envelope,
};
use selvage_proto::{
    common::{
        Block, BlockDataHashingStructure, Capabilities, Capability, Config, ConfigEnvelope,
        ConfigGroup, ConfigPolicy, ConfigValue, Consenter, HashingAlgorithm, HeaderType,
        ImplicitMetaPolicy, LastConfig, Metadata, OrdererAddresses, OrdererBlockMetadata, Orderers,
        Policy, implicit_meta_policy::Rule, msp_role::MspRoleType, policy::PolicyType,
    },
    msp::MspConfig,
    msppb::FabricMspConfig,
    orderer::{BatchSize, BatchTimeout, ConsensusType},
};

use crate::{Endorser, Organization, Role, Signer, rule};

/// The policy that Fabric's orderers check before they change a part of the config.
pub(crate) const ADMINS: &str = "Admins";

/// A channel, with the private keys of all its members.
#[derive(Clone, Debug)]
pub struct Channel {
    /// The channel id: a lower-case letter, then lower-case letters, digits, dots and hyphens.
    pub id: String,
    /// How many times the config has been updated.
    pub sequence: u64,
    /// The consensus type of the ordering service.
    pub consensus_type: String,
    /// The data that the config holds for that consensus type.
    pub consensus_metadata: Bytes,
    /// The application organisations. A write to `_meta` needs the admins of a majority of them.
    pub organizations: Vec<Organization>,
    /// The organisation to which all orderers belong.
    pub orderer_organization: Organization,
    /// The orderer parties. A block needs the signatures of a Byzantine quorum of them.
    pub orderers: Vec<Orderer>,
    /// Whether the config has the policies that make `_snapshot` and `_checkpoint` system namespaces.
    pub snapshots: bool,
}

/// One party of the ordering service.
#[derive(Clone, Debug)]
pub struct Orderer {
    /// The orderer's party id, which is also its consenter id.
    pub id: u32,
    /// The orderer's address, as `host:port`.
    pub endpoint: String,
    /// The identity with which it signs blocks.
    pub signer: Signer,
}

impl Channel {
    /// Generates a channel whose organisations are named `Org1`, `Org2` and so on, with an orderer
    /// at each `host:port`.
    pub fn new(id: &str, organizations: usize, orderer_endpoints: &[impl AsRef<str>]) -> Self {
        let organizations = (1..=organizations).map(|n| Organization::new(&format!("Org{n}")));
        Self::of(id, organizations.collect(), Organization::new("Orderers"), orderer_endpoints)
    }

    pub(crate) fn of(
        id: &str,
        organizations: Vec<Organization>,
        orderer_organization: Organization,
        endpoints: &[impl AsRef<str>],
    ) -> Self {
        let orderers = (1..).zip(endpoints).map(|(id, endpoint)| Orderer {
            id,
            endpoint: endpoint.as_ref().into(),
            signer: orderer_organization.issue(Role::Orderer, &format!("orderer-{id}")),
        });
        Self {
            id: id.into(),
            sequence: 0,
            // The consensus type `arma` requires at least one endpoint.
            consensus_type: if endpoints.is_empty() { "solo" } else { "arma" }.into(),
            consensus_metadata: Bytes::new(),
            organizations,
            orderers: orderers.collect(),
            orderer_organization,
            snapshots: false,
        }
    }

    /// Returns block 0, which holds [`Channel::config_entry`] and is not signed.
    pub fn genesis(&self) -> Block {
        let last_config = Some(LastConfig { index: 0 });
        let value = encode(OrdererBlockMetadata { last_config, ..Default::default() });
        let mut block = block::new(BlockNumber::GENESIS, &[], vec![self.config_entry()]);
        block.metadata.get_or_insert_default().metadata[SIGNATURES_SLOT] =
            encode(Metadata { value, signatures: Vec::new() });
        block
    }

    /// Returns the CONFIG envelope for the channel's current state. Its id is `config-<sequence>`.
    pub fn config_entry(&self) -> Bytes {
        let config = Config { sequence: self.sequence, channel_group: Some(self.root()) };
        let data = encode(ConfigEnvelope { config: Some(config), last_update: None });
        let tx_id = format!("config-{}", self.sequence);
        encode(envelope::unsigned(HeaderType::Config, &self.id, &tx_id, data))
    }

    /// Applies `change`, increments the sequence number, and returns the new config entry.
    pub fn update(&mut self, change: impl FnOnce(&mut Self)) -> Bytes {
        change(self);
        self.sequence += 1;
        self.config_entry()
    }

    /// Returns an endorser that satisfies the policies of `_meta`, `_snapshot` and `_checkpoint`.
    pub fn lifecycle_endorser(&self) -> Endorser {
        let majority = self.organizations.iter().take(self.organizations.len() / 2 + 1);
        Endorser::Msp(majority.map(|organization| organization.admin.clone()).collect())
    }

    /// Adds every orderer's signature to `block`.
    pub fn sign_block(&self, block: &mut Block, last_config: u64) {
        for orderer in &self.orderers {
            orderer.signer.sign_block(block, last_config, Bytes::new());
        }
    }

    fn root(&self) -> ConfigGroup {
        let mut root = parent([("Application", self.application()), ("Orderer", self.orderer())]);
        root.values = values([
            ("BlockDataHashingStructure", encode(BlockDataHashingStructure { width: u32::MAX })),
            ("Capabilities", capability("V3_0")),
            ("HashingAlgorithm", encode(HashingAlgorithm { name: "SHA256".into() })),
        ]);
        root
    }

    fn application(&self) -> ConfigGroup {
        let groups = self.organizations.iter().map(|org| (&*org.msp_id, leaf(&org.msp_config())));
        let mut group = parent(groups);
        let names = ["LifecycleEndorsement", "SnapshotEndorsement", "CheckpointEndorsement"];
        for name in names.into_iter().take(if self.snapshots { 3 } else { 1 }) {
            group.policies.insert(name.into(), implicit_meta(Rule::Majority, ADMINS));
        }
        group
    }

    fn orderer(&self) -> ConfigGroup {
        let address = |o: &Orderer| format!("id={},broadcast,deliver,{}", o.id, o.endpoint);
        let addresses = self.orderers.iter().map(address).collect();
        let mut organization = leaf(&self.orderer_organization.msp_config());
        organization.values.extend(values([("Endpoints", encode(OrdererAddresses { addresses }))]));

        let mut group = parent([(&*self.orderer_organization.msp_id, organization)]);
        // No committer uses the batch settings, but a config without them is invalid.
        let size = BatchSize {
            max_message_count: 500,
            absolute_max_bytes: 10 << 20,
            preferred_max_bytes: 2 << 20,
        };
        let consensus = ConsensusType {
            r#type: self.consensus_type.clone(),
            metadata: self.consensus_metadata.clone(),
            ..Default::default()
        };
        let consenter_mapping = self.orderers.iter().map(Orderer::consenter).collect();
        group.values = values([
            ("BatchSize", encode(size)),
            ("BatchTimeout", encode(BatchTimeout { timeout: "1s".into() })),
            ("Capabilities", capability("V2_0")),
            ("ConsensusType", encode(consensus)),
            ("Orderers", encode(Orderers { consenter_mapping })),
        ]);

        let parties = self.orderers.len();
        let faulty_max = parties.saturating_sub(1) / 3;
        let signers = self.orderers.iter().map(|orderer| rule::identity(&orderer.signer));
        let quorum = rule::out_of((parties + faulty_max + 1).div_ceil(2), signers.collect());
        group.policies.insert("BlockValidation".into(), policy(PolicyType::Signature, quorum));
        group
    }
}

impl Orderer {
    fn consenter(&self) -> Consenter {
        // A malformed endpoint is not an error here. Loading the config reports it.
        let (host, port) = self.endpoint.rsplit_once(':').unwrap_or_default();
        Consenter {
            id: self.id,
            host: host.into(),
            port: port.parse().unwrap_or_default(),
            msp_id: self.signer.msp_id().into(),
            identity: self.signer.certificate_pem().to_owned().into(),
            ..Consenter::default()
        }
    }
}

/// Returns a group whose `Readers`, `Writers` and `Admins` policies delegate to its children.
fn parent<'a>(children: impl IntoIterator<Item = (&'a str, ConfigGroup)>) -> ConfigGroup {
    let rules = [("Readers", Rule::Any), ("Writers", Rule::Any), (ADMINS, Rule::Majority)];
    ConfigGroup {
        groups: children.into_iter().map(|(name, child)| (name.into(), child)).collect(),
        policies: rules.map(|(name, rule)| (name.into(), implicit_meta(rule, name))).into(),
        mod_policy: ADMINS.into(),
        ..ConfigGroup::default()
    }
}

/// Returns the config group of one organisation.
pub(crate) fn leaf(organization: &FabricMspConfig) -> ConfigGroup {
    let msp = MspConfig { r#type: 0, config: encode(organization.clone()) };
    let any = |role| {
        policy(PolicyType::Signature, rule::out_of(1, vec![rule::role(&organization.name, role)]))
    };
    let (member, admin) = (MspRoleType::Member, MspRoleType::Admin);
    let roles = [("Readers", member), ("Writers", member), (ADMINS, admin)];
    ConfigGroup {
        values: values([("MSP", encode(msp))]),
        policies: roles.map(|(name, role)| (name.into(), any(role))).into(),
        mod_policy: ADMINS.into(),
        ..ConfigGroup::default()
    }
}

pub(crate) fn values<const N: usize>(entries: [(&str, Bytes); N]) -> BTreeMap<String, ConfigValue> {
    let entry = |value| ConfigValue { version: 0, value, mod_policy: ADMINS.into() };
    entries.map(|(key, value)| (key.into(), entry(value))).into()
}

/// Returns an implicit meta policy, which applies `rule` to the child groups' policies called
/// `name`.
fn implicit_meta(rule: Rule, name: &str) -> ConfigPolicy {
    let meta = ImplicitMetaPolicy { sub_policy: name.into(), rule: rule.into() };
    policy(PolicyType::ImplicitMeta, encode(meta))
}

pub(crate) fn policy(kind: PolicyType, value: Bytes) -> ConfigPolicy {
    let policy = Some(Policy { r#type: kind.into(), value });
    ConfigPolicy { version: 0, policy, mod_policy: ADMINS.into() }
}

fn capability(name: &str) -> Bytes {
    encode(Capabilities { capabilities: [(name.into(), Capability {})].into() })
}

pub(crate) fn encode(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}
