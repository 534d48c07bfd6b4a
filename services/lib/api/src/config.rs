//! The bodies that show and change a chain's config: its keys and its member organisations.

use serde::{Deserialize, Serialize};

/// A chain's config in force, and the changes that have led to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChainConfig {
    /// How many times the config has changed since block 0.
    pub sequence: u64,
    /// The number of the block that holds the config.
    pub block: u64,
    /// The keys in force.
    pub keys: Vec<KeyInForce>,
    /// The member organisations, without the one that runs the chain.
    pub organisations: Vec<Organisation>,
    /// Each change, oldest first.
    pub changes: Vec<ConfigChange>,
    /// That block, as protobuf in base64.
    pub raw: String,
}

/// A key that a config names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyInForce {
    /// The key's job: `orderer`, `endorser`, `admin`, `cluster`, `checkpoint` or `outcome`.
    pub role: String,
    /// The SHA-256 hash of the public key, or of the cluster's secret.
    pub fingerprint: String,
}

/// One change of a chain's config, as the event `config_changed` records it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConfigChange {
    /// The sequence number of the resulting config.
    pub sequence: u64,
    /// The number of the block that holds that config.
    pub block: u64,
    /// The time at which the change was sealed.
    pub timestamp: f64,
    /// The name of the API key or token that sent the change. It is empty if there was none.
    pub administrator: String,
    /// A phrase for each thing that changed, such as `rotated the orderer key`.
    pub changes: Vec<String>,
}

/// A member organisation. Each text holds one or more PEM blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Organisation {
    /// The organisation's MSP id: up to 64 letters, digits, dots and hyphens.
    pub name: String,
    /// Its root CAs.
    pub root_certificates: Vec<String>,
    /// The CAs between the roots and its members.
    #[serde(default)]
    pub intermediate_certificates: Vec<String>,
    /// Its admins. If there are any, every certificate of its CAs is a member. Otherwise each
    /// member's certificate must have one of the units (OUs) client, peer, admin and orderer.
    #[serde(default)]
    pub admin_certificates: Vec<String>,
    /// The lists of the certificates that its CAs have revoked.
    #[serde(default)]
    pub revocation_lists: Vec<String>,
    /// The root CAs of the TLS clients that may call the chain's Committers.
    #[serde(default)]
    pub tls_root_certificates: Vec<String>,
}
