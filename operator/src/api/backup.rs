//! A SubChain's backups, and its start from them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{KeyReference, Reference};

/// A scheduled copy of the chain on a volume. It holds no keys: keep the identity's Secret too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    /// Your PersistentVolumeClaim. The backup is in a directory named after the chain.
    pub claim_ref: Reference,
    /// When to bring it up to date, as for a CronJob.
    #[serde(default = "hourly")]
    #[schemars(length(min = 1, max = 128))]
    pub schedule: String,
    /// How old the last good backup may be before the chain is Degraded, such as 90m or 26h. A
    /// run that lasts longer than this, and than an hour, is ended.
    #[serde(default = "three_hours")]
    #[schemars(pattern(r"^[1-9][0-9]{0,4}[smh]$"))]
    pub stale_after: String,
    /// An API key with the scope admin, under `key`. It is needed with rest.apiKeysSecretRef.
    pub api_key_secret_ref: Option<KeyReference>,
    /// The chain's REST routes, if their certificate does not cover status.endpoint.
    #[schemars(length(max = 512), pattern(r"^https?://[^\s$]+$"))]
    pub url: Option<String>,
    /// The authority behind that certificate, under `ca.crt`. Left out, that of the pods'
    /// certificate, or with url or rest.tlsSecretRef the image's own.
    pub ca_secret_ref: Option<KeyReference>,
}

/// Where a chain that has existed before takes its blocks from. It needs its old identity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    /// Claims with a backup, or with a sidecar's ledger. The chain's own old claims count too,
    /// without being listed.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub claim_refs: Vec<Reference>,
    /// Consent to new blocks, which fork the chain if it ever had more than were restored. Until
    /// then it is locked down.
    #[serde(default)]
    pub allow_fork: bool,
}

fn hourly() -> String {
    "0 * * * *".into()
}

fn three_hours() -> String {
    "3h".into()
}
