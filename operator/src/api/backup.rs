//! The `backup` and `restore` sections of a SubChain's spec.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    reference::{KeyReference, Reference},
    section::section,
};

/// A scheduled backup of the chain to a volume. The backup contains no keys, so back up the
/// identity Secret as well.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    /// The PersistentVolumeClaim to write to, which you create. The backup goes into a directory
    /// named after the chain.
    pub claim_ref: Reference,
    /// When to update the backup, in the cron syntax of a CronJob.
    #[serde(default = "hourly")]
    #[schemars(length(min = 1, max = 128))]
    pub schedule: String,
    /// The maximum age of the last successful backup, such as 90m or 26h. Beyond it the chain is
    /// Degraded. A backup run is stopped after this time or after one hour, whichever is longer.
    #[serde(default = "three_hours")]
    #[schemars(pattern(r"^[1-9][0-9]{0,4}[smh]$"))]
    pub stale_after: String,
    /// A Secret that holds an API key with the scope backup, in its entry `key`. It is required if
    /// rest.apiKeysSecretRef is set.
    pub api_key_secret_ref: Option<KeyReference>,
    /// The URL at which the backup calls the chain's REST API. Set it if the REST certificate is
    /// not valid for the host in status.endpoint.
    #[schemars(length(max = 512), pattern(r"^https?://[^\s$]+$"))]
    pub url: Option<String>,
    /// A Secret that holds the CA of the REST certificate, in its entry `ca.crt`. The default is
    /// the CA of the pods' certificate or, if url or rest.tlsSecretRef is set, the CAs that the
    /// image trusts.
    pub ca_secret_ref: Option<KeyReference>,
    /// The scheduled check of the whole backup. A backup run verifies only what it adds.
    #[serde(default)]
    pub check: Check,
}

section! {
    /// A CronJob that reads a whole copy of the chain, and verifies every block in it.
    Check {
        /// Whether the check runs. The default is true, except for a backup whose image is pinned
        /// to a tag that is not a version later than 0.1.0.
        enabled: Option<bool> = None,
        /// When to run the check, in the cron syntax of a CronJob.
        #[schemars(length(min = 1, max = 128))]
        schedule: String = "30 2 * * 0".into(),
        /// How long a run may take, such as 90m or 72h. A run that takes longer has failed.
        #[schemars(pattern(r"^[1-9][0-9]{0,4}[smh]$"))]
        timeout: String = "24h".into(),
    }
}

/// Restores a chain that existed before from copies of its blocks. The chain's original identity
/// Secret must exist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    /// PersistentVolumeClaims that hold a backup or a sidecar's ledger. Claims that remain from the
    /// chain's own pods are used too, and need not be listed.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub claim_refs: Vec<Reference>,
    /// Whether to restore from the bucket in spec.archive, which needs no other copy. The older
    /// blocks stay in the bucket.
    #[serde(default)]
    pub from_archive: bool,
    /// Allows the restored chain to seal new blocks. They fork the chain if it once had more blocks
    /// than were restored. The chain stays locked down until this is true.
    #[serde(default)]
    pub allow_fork: bool,
}

fn hourly() -> String {
    "0 * * * *".into()
}

fn three_hours() -> String {
    "3h".into()
}
