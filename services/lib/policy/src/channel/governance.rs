//! Reads who governs a SubChain from its config: the keys in force, and the member organisations.

use std::{fmt, str};

use bytes::Bytes;
use selvage_encoding::pem;
use selvage_ledger::Hash;
use selvage_proto::{
    common::ConfigGroup, decode, msp::MspConfig, msppb::FabricMspConfig, orderer::ConsensusType,
    selvage::v1::NamedKeys,
};
use sha2::{Digest, Sha256};

use super::ChannelConfig;

/// The consensus type of the configs that Selvage generates. Only these can be changed.
pub const CONSENSUS_TYPE: &str = "selvage";

/// The job of one of a chain's keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyRole {
    /// Signs blocks, and messages to other chains.
    Orderer,
    /// Endorses events.
    Endorser,
    /// Changes the config and creates namespaces. The chain's CA is replaced with it.
    Admin,
    /// The secret with which replicas admit each other.
    Cluster,
    /// Signs checkpoints for witnesses.
    Checkpoint,
    /// Signs the statuses that a Committer has computed.
    Outcome,
}

impl KeyRole {
    /// Every role.
    pub const ALL: [Self; 6] = [
        Self::Orderer,
        Self::Endorser,
        Self::Admin,
        Self::Cluster,
        Self::Checkpoint,
        Self::Outcome,
    ];

    /// The roles whose keys every replica of the ordering service must hold.
    pub const OF_REPLICAS: [Self; 4] =
        [Self::Orderer, Self::Endorser, Self::Cluster, Self::Checkpoint];

    /// Returns the role's name in commands and in the REST API.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Orderer => "orderer",
            Self::Endorser => "endorser",
            Self::Admin => "admin",
            Self::Cluster => "cluster",
            Self::Checkpoint => "checkpoint",
            Self::Outcome => "outcome",
        }
    }
}

impl fmt::Display for KeyRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The parts of a config that Selvage generated. They are empty for any other config.
#[derive(Debug, Default)]
pub(super) struct Governance {
    owner: Option<FabricMspConfig>,
    members: Vec<FabricMspConfig>,
    named_keys: NamedKeys,
}

impl Governance {
    /// Never fails, because a config's status must not depend on what only Selvage reads.
    pub(super) fn read(root: &ConfigGroup) -> Self {
        let read = || {
            let orderer = root.groups.get("Orderer")?;
            let consensus: ConsensusType =
                decode(orderer.values.get("ConsensusType")?.value.clone()).ok()?;
            if consensus.r#type != CONSENSUS_TYPE || orderer.groups.len() != 1 {
                return None;
            }
            let owner = msp(orderer.groups.values().next()?)?;
            let members = root.groups.get("Application")?.groups.values().filter_map(msp);
            Some(Self {
                members: members.filter(|member| member.name != owner.name).collect(),
                owner: Some(owner),
                named_keys: decode(consensus.metadata).ok()?,
            })
        };
        read().unwrap_or_default()
    }
}

fn msp(organisation: &ConfigGroup) -> Option<FabricMspConfig> {
    let MspConfig { config, .. } = decode(organisation.values.get("MSP")?.value.clone()).ok()?;
    decode(config).ok()
}

impl ChannelConfig {
    /// Returns how many changes have led from block 0 to this config.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Returns the SHA-256 hash of the config's entry, which the next config must repeat.
    pub fn hash(&self) -> Hash {
        self.hash
    }

    /// Returns the whole tree of the config, from `/Channel` down.
    pub fn root(&self) -> &ConfigGroup {
        &self.root
    }

    /// Returns the MSP of the organisation that runs the chain. It is `None` unless Selvage
    /// generated the config, and such a config cannot be changed.
    pub fn owner(&self) -> Option<&FabricMspConfig> {
        self.governance.owner.as_ref()
    }

    /// Returns the MSPs of the other organisations, sorted by name.
    pub fn members(&self) -> &[FabricMspConfig] {
        &self.governance.members
    }

    /// Returns the keys that the config names in addition to Fabric's own.
    pub fn named_keys(&self) -> &NamedKeys {
        &self.governance.named_keys
    }

    /// Returns the certificate that signs blocks, in PEM, if the config has only one orderer.
    pub fn orderer_certificate(&self) -> Option<&str> {
        let [only] = &self.consenters[..] else { return None };
        str::from_utf8(&only.identity).ok()
    }

    /// Returns the public key that signs blocks, as a SubjectPublicKeyInfo in DER. A new CA gives
    /// the same key a new certificate.
    pub fn orderer_key(&self) -> Option<Vec<u8>> {
        public_key(self.orderer_certificate()?)
    }

    /// Returns the certificate that must sign the next config, in PEM.
    pub fn admin_certificate(&self) -> Option<&str> {
        str::from_utf8(self.owner()?.known_certs.first()?).ok()
    }

    /// Returns the certificate of the chain's own CA, in PEM.
    pub fn authority_certificate(&self) -> Option<&str> {
        str::from_utf8(self.owner()?.root_certs.first()?).ok()
    }

    /// Returns the key with which a Committer signs statuses, as a SubjectPublicKeyInfo in DER.
    pub fn outcome_key(&self) -> Option<&[u8]> {
        Some(&self.named_keys().outcome_key[..]).filter(|key| !key.is_empty())
    }

    /// Iterates over the Ed25519 keys that sign checkpoints, oldest first.
    pub fn checkpoint_keys(&self) -> impl DoubleEndedIterator<Item = [u8; 32]> {
        self.named_keys().checkpoint_keys.iter().filter_map(|key| key[..].try_into().ok())
    }

    /// Returns the fingerprints of the keys that the config names for `role`, oldest first. A
    /// fingerprint is the SHA-256 hash of a public key, or of the cluster's secret.
    pub fn fingerprints(&self, role: KeyRole) -> Vec<Hash> {
        let keys = self.named_keys();
        let of_key = |key: Vec<u8>| Hash::from(Sha256::digest(key));
        let of_all = |keys: &[Bytes]| {
            keys.iter().filter(|key| !key.is_empty()).map(|key| of_key(key.to_vec())).collect()
        };
        match role {
            KeyRole::Orderer => Vec::from_iter(self.orderer_key().map(of_key)),
            KeyRole::Admin => {
                Vec::from_iter(self.admin_certificate().and_then(public_key).map(of_key))
            }
            KeyRole::Endorser => of_all(std::slice::from_ref(&keys.endorser_key)),
            KeyRole::Outcome => of_all(std::slice::from_ref(&keys.outcome_key)),
            KeyRole::Checkpoint => of_all(&keys.checkpoint_keys),
            KeyRole::Cluster => Vec::from_iter(Hash::try_from(&keys.cluster_key_hash[..]).ok()),
        }
    }
}

fn public_key(certificate_pem: &str) -> Option<Vec<u8>> {
    let (_, der) = pem::first(certificate_pem.as_bytes())?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
    Some(certificate.public_key().raw.to_vec())
}
