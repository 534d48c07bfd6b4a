//! The `witnesses` of a SubChain's spec, and the `witnessing` section of its status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{reference::KeyReference, section::section};

/// An independent server that cosigns a checkpoint only if it extends the last one that it saw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.caSecretRef) || self.url.startsWith('https:')",
    "message": "caSecretRef is used only with an https URL; remove it, or use https",
}]))]
pub struct Witness {
    /// The URL to which /add-checkpoint is appended.
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^https?://[^@?#/ ]+(/[^?# ]*)?$')",
        "message": "give an http or https URL without a password or a query",
    }]))]
    pub url: String,
    /// The witness's verifier key, in the form name+id+key.
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = [{
        "rule": "!self.contains('PRIVATE+KEY+')",
        "message": "this is a private key; give the witness's verifier key, which is public",
    }]))]
    pub key: String,
    /// A Secret that holds the CA of the witness's HTTPS certificate, in its entry `ca.crt`. The
    /// default is the CAs that the image trusts.
    pub ca_secret_ref: Option<KeyReference>,
}

section! {
    /// How far the witnesses have followed the chain.
    WitnessingStatus {
        /// The number of blocks that the last witnessed checkpoint covers.
        height: Option<u64> = None,
        /// When enough witnesses last cosigned a checkpoint.
        last_witnessed_time: Option<Time> = None,
        /// The outcome of the leader's last request to each witness.
        witnesses: Vec<WitnessStatus> = Vec::new(),
    }
}

/// The outcome of the leader's last request to a witness.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WitnessStatus {
    /// The name in the witness's key.
    pub name: String,
    /// Why the witness did not cosign. It is removed when the witness cosigns again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
}
