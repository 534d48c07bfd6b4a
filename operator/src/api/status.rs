//! The phase and conditions that the operator reports in the status of every resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::section::section;

/// The annotation that pauses a resource. While it is `"true"`, the operator updates the resource's
/// status and writes nothing else.
pub const PAUSED: &str = "selvage.dev/paused";
/// The reason of the `VolumesSized` condition while a StorageClass or its driver refuses a size.
pub(crate) const CANNOT_EXPAND: &str = "CannotExpand";

section! {
    /// The fields that the statuses of both kinds of resource have.
    Summary {
        /// The generation of the spec that this status describes.
        observed_generation: i64 = 0,
        /// A one-word summary of the conditions.
        phase: Phase = Phase::Pending,
        /// Available is true while the resource serves requests. Ready is true if, in addition,
        /// every pod is ready and runs the current spec. VolumesSized is true if every volume has
        /// the requested size.
        #[schemars(length(max = 16))]
        #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
        conditions: Vec<Condition> = Vec::new(),
        /// The DNS names for which a certificate in spec.tls.secretRef must be valid.
        dns_names: Vec<String> = Vec::new(),
    }
}

/// A one-word summary of a resource's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    /// The resource has not been available yet.
    Pending,
    /// The resource is available and matches its spec.
    Running,
    /// The resource is available, and a new spec is being rolled out.
    Updating,
    /// The resource is available, but something needs attention.
    Degraded,
    /// The resource was available before, and is not now.
    Unavailable,
    /// The chain refuses new events because it is locked down.
    LockedDown,
    /// The operator does not apply the spec because the resource is paused.
    Paused,
}

/// One aspect of a resource's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The condition's type: Available, Ready or VolumesSized.
    #[schemars(length(max = 64))]
    pub r#type: String,
    /// Whether the condition holds.
    pub status: ConditionStatus,
    /// The reason for the status, as one word that programs can match.
    #[schemars(length(max = 64))]
    pub reason: String,
    /// The reason for the status in a sentence, with the fix if one is needed.
    pub message: String,
    /// The generation of the spec that this condition describes.
    pub observed_generation: i64,
    /// When the condition's status last changed.
    pub last_transition_time: Time,
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    /// The condition holds.
    True,
    /// The condition does not hold.
    False,
    /// The operator cannot tell whether the condition holds.
    Unknown,
}

impl Summary {
    /// Returns the condition whose type is `kind`.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == kind)
    }
}
