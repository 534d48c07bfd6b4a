//! The `archive` sections of a SubChain's spec and status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{backup::Check, reference::Reference, section::section};

/// An S3 bucket to which the chain copies itself continuously, and from which it reads the blocks
/// that it has pruned. The archive contains no keys, so back up the identity Secret as well.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Archive {
    /// The bucket and a prefix in it, as s3://bucket/prefix. The chain's objects go under its name
    /// within that prefix.
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^s3://[a-z0-9][-.a-z0-9]*(/[-_a-zA-Z0-9][-_.a-zA-Z0-9]*)*/?$')",
        "message": "give s3://bucket/prefix, with only letters, digits, dots, hyphens and \
                    underscores in the prefix",
    }]))]
    pub url: String,
    /// A Secret with the entries `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. Changing them
    /// restarts the pods.
    pub secret_ref: Reference,
    /// The URL of the S3 server. The default is Amazon's.
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^https?://[^@?#/$ ]+(/[^?#$ ]*)?$')",
        "message": "give an http or https URL without a password or a query",
    }]))]
    pub endpoint: Option<String>,
    /// The bucket's region. The default is us-east-1.
    #[schemars(length(max = 64), pattern(r"^[-a-zA-Z0-9]+$"))]
    pub region: Option<String>,
    /// How much of the newest blocks each pod keeps on its volume. It must be less than
    /// storage.size, and leave room for the index and for an outage of the bucket.
    #[serde(default = "five_gibibytes")]
    #[schemars(length(max = 20), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[1-9][0-9]{0,5}(Ki|[MGT]i?)$')",
        "message": "give a whole number of Ki, Mi, Gi, Ti, M, G or T, such as 5Gi",
    }]))]
    pub keep_bytes: String,
    /// How often the chain copies what is new, from 100ms to 1h. The default is 30s.
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^([0-9]{1,5}([.][0-9]{1,3})?(ms|s|m|h)){1,3}$') \
                 && duration(self) >= duration('100ms') && duration(self) <= duration('1h')",
        "message": "give a time from 100ms to 1h, with its unit, such as 10s or 5m",
    }]))]
    pub interval: Option<String>,
    /// The scheduled check of the whole archive.
    #[serde(default)]
    pub check: Check,
}

fn five_gibibytes() -> String {
    "5Gi".into()
}

section! {
    /// How far the archive has followed the chain, and what the pods keep.
    ArchiveStatus {
        /// The number of blocks in the archive.
        height: u64 = 0,
        /// For how long the archive has lacked blocks that the chain has.
        behind_seconds: u64 = 0,
        /// The most blocks that any pod has pruned from its volume.
        pruned_blocks: u64 = 0,
        /// The largest size of the blocks on any pod's volume.
        local_bytes: u64 = 0,
        /// Why a pod cannot write or read the archive.
        last_error: Option<String> = None,
        /// When the last successful check of the whole archive ended.
        last_check_time: Option<Time> = None,
    }
}
