//! A SubChain's links to others, and its zero-knowledge rule.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{KeyReference, Reference, yes};

/// The parent SubChain, on which a chain's head is recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Anchor {
    /// The parent's name. It need not exist yet, and the chain runs while it is down.
    #[schemars(length(max = 40), pattern(r"^[a-z][-a-z0-9]*$"))]
    pub name: String,
    /// The parent's namespace, if it is another. Its networkPolicy.allowFrom.clients must then let
    /// this chain's pods in.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// How often a new head is recorded, from 1s to 24h. Left out, 60s.
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^([0-9]{1,5}[smh]){1,3}$') \
                 && duration(self) >= duration('1s') && duration(self) <= duration('24h')",
        "message": "give a time from 1s to 24h, with its unit, such as 30s or 5m",
    }]))]
    pub interval: Option<String>,
    /// An API key of the parent with the scope proofs, under the key key. Left out, the parent's
    /// generated anchor-key, which only a parent in this namespace can lend.
    pub api_key_secret_ref: Option<KeyReference>,
    /// The authority behind the parent's HTTPS, under the key ca.crt. Left out, those that this
    /// chain's pods trust, which is enough for a parent in this namespace.
    pub ca_secret_ref: Option<KeyReference>,
    /// Whether the parent serves plain HTTP. Left out, true only if this chain has tls.mode Disabled
    /// and caSecretRef is not set.
    #[serde(rename = "plainHTTP")]
    pub plain_http: Option<bool>,
}

/// A SubChain in the same namespace with which a chain may commit. It must list that chain too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    /// Its name. It need not exist yet.
    #[schemars(length(max = 40), pattern(r"^[a-z][-a-z0-9]*$"))]
    pub name: String,
    /// Its own identitySecretRef, if it has one. Only orderer.crt is read.
    pub identity_secret_ref: Option<Reference>,
}

/// A Groth16 proof over BN254, in each event's details.zk_proof.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Zk {
    /// The circuit's key from snarkjs, under the key verification_key.json. A change restarts the
    /// pods.
    pub verification_key_secret_ref: KeyReference,
    /// The fields of details that are its public inputs, in order. The event's digest is the last
    /// input, and is not listed.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(min = 1, max = 256)))]
    pub public_inputs: Vec<String>,
    /// Whether an event without a proof is rejected. One with a bad proof always is.
    #[serde(default = "yes")]
    pub required: bool,
}
