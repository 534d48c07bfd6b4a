//! The sections of a SubChain's spec and status that concern the chain's config: its keys and its
//! member organisations.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{reference::Reference, section::section};

section! {
    /// Requests to replace the chain's keys.
    Rotation {
        /// Each new number replaces the admin key, the chain's CA and the reader's key.
        #[schemars(range(min = 1, max = 2_147_483_647))]
        admin: Option<u32> = None,
        /// Each new number replaces the secret with which the replicas admit each other.
        #[schemars(range(min = 1, max = 2_147_483_647))]
        cluster: Option<u32> = None,
        /// Each new number replaces the key that signs blocks.
        #[schemars(range(min = 1, max = 2_147_483_647))]
        orderer: Option<u32> = None,
        /// Each new number replaces the key that endorses events.
        #[schemars(range(min = 1, max = 2_147_483_647))]
        endorser: Option<u32> = None,
        /// Each new number replaces the key that signs checkpoints.
        #[schemars(range(min = 1, max = 2_147_483_647))]
        checkpoint: Option<u32> = None,
        /// Each new number replaces the key with which Committers sign the outcomes in receipts.
        #[schemars(range(min = 1, max = 2_147_483_647))]
        outcome: Option<u32> = None,
        /// Whether the old checkpoint key keeps signing until every witness has the new one. Set it
        /// to false if the old key has leaked.
        wait_for_witnesses: bool = true,
    }
}

/// A member organisation. Its members may endorse transactions and run Committers of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Organisation {
    /// The organisation's MSP ID.
    #[schemars(length(max = 64), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[a-zA-Z0-9][-.a-zA-Z0-9]*$')",
        "message": "use letters, digits, dots and hyphens, and start with a letter or a digit",
    }]))]
    pub name: String,
    /// A Secret with the organisation's root CAs in `ca.crt`. It may also have `intermediate.crt`,
    /// `admin.crt`, revocation lists in `ca.crl`, and the root CAs of the organisation's TLS
    /// clients in `tls-ca.crt`. The chain follows changes to it.
    pub secret_ref: Reference,
}

section! {
    /// The config in force.
    ConfigStatus {
        /// How many times the config has changed since block 0.
        sequence: u64 = 0,
        /// The number of the block that holds the config.
        block: u64 = 0,
        /// The keys in force.
        keys: Vec<KeyStatus> = Vec::new(),
        /// The member organisations.
        organisations: Vec<OrganisationStatus> = Vec::new(),
    }
}

/// A key that the config names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeyStatus {
    /// The key's job, as in spec.rotation.
    pub role: String,
    /// The SHA-256 hash of the public key, or of the cluster's secret.
    pub fingerprint: String,
}

/// A member organisation that the config names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OrganisationStatus {
    /// The organisation's MSP ID.
    pub name: String,
    /// When the first of its CA certificates expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiry_time: Option<Time>,
}

/// A change of the config that is not in force yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeStatus {
    /// What is to change, such as "rotate the orderer key".
    pub change: String,
    /// Why it has not changed yet, as one word that programs can match.
    pub reason: String,
    /// The reason in a sentence, with the fix if one is needed.
    pub message: String,
}
