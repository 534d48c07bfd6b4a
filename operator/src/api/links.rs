//! The `anchor`, `peers` and `certification.zk` sections of a SubChain's spec.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    reference::{KeyReference, Reference},
    section::yes,
};

/// The parent SubChain, on which a chain regularly records the hash of its newest block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Anchor {
    /// The parent's name. The parent need not exist yet, and this chain keeps running while the
    /// parent is down.
    #[schemars(length(max = 40), pattern(r"^[a-z][-a-z0-9]*$"))]
    pub name: String,
    /// The parent's namespace, if it differs from this chain's. The parent's
    /// networkPolicy.allowFrom.clients must then admit this chain's pods.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// How often the newest block is recorded on the parent, from 1s to 24h. The default is 60s.
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^([0-9]{1,5}[smh]){1,3}$') \
                 && duration(self) >= duration('1s') && duration(self) <= duration('24h')",
        "message": "give a time from 1s to 24h, with its unit, such as 30s or 5m",
    }]))]
    pub interval: Option<String>,
    /// A Secret that holds an API key of the parent with the scope proofs, in its entry `key`. The
    /// default is the parent's generated anchor-key, which is available only if the parent is in
    /// this namespace.
    pub api_key_secret_ref: Option<KeyReference>,
    /// A Secret that holds the CA of the parent's HTTPS certificate, in its entry `ca.crt`. The
    /// default is the CAs that this chain's pods trust, which is enough for a parent in this
    /// namespace.
    pub ca_secret_ref: Option<KeyReference>,
    /// Whether the parent serves plain HTTP. The default is true if this chain has tls.mode
    /// Disabled and caSecretRef is not set, and false otherwise.
    #[serde(rename = "plainHTTP")]
    pub plain_http: Option<bool>,
}

/// A SubChain in the same namespace with which this chain may commit cross-chain transactions. The
/// peer must list this chain too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    /// The peer's name. The peer need not exist yet.
    #[schemars(length(max = 40), pattern(r"^[a-z][-a-z0-9]*$"))]
    pub name: String,
    /// A Secret with the peer's `orderer.crt` and `genesis.block`. The default is the one that the
    /// operator keeps up to date for the peer.
    pub identity_secret_ref: Option<Reference>,
}

/// Checks a Groth16 proof over the curve BN254, which each event carries in details.zk_proof.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Zk {
    /// A Secret that holds the circuit's verification key as snarkjs exports it, in its entry
    /// `verification_key.json`. Changing the key restarts the pods.
    pub verification_key_secret_ref: KeyReference,
    /// The fields of an event's details that are the circuit's public inputs, in order. The event's
    /// digest is always the last input, and is not listed here.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(min = 1, max = 256)))]
    pub public_inputs: Vec<String>,
    /// Whether an event without a proof is rejected. An event with an invalid proof is always
    /// rejected.
    #[serde(default = "yes")]
    pub required: bool,
}
