//! What the operator reports.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::section;

section! {
    /// What every status has.
    Summary {
        /// The generation of the spec that this status describes.
        observed_generation: i64 = 0,
        /// The conditions in one word.
        phase: Phase = Phase::Pending,
        /// Available: it does its work. Ready: also, every pod is ready and runs the current
        /// spec. VolumesSized: every volume has the size asked for.
        #[schemars(length(max = 16))]
        #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
        conditions: Vec<Condition> = Vec::new(),
        /// The names that the pods' certificate must carry.
        dns_names: Vec<String> = Vec::new(),
    }
}

/// A resource's state in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    /// It has not worked yet.
    Pending,
    /// All is as the spec says.
    Running,
    /// It works, and is on its way to a new spec.
    Updating,
    /// It works, but something needs attention.
    Degraded,
    /// It has worked, and now does not.
    Unavailable,
    /// It refuses new events, as asked.
    LockedDown,
    /// The operator leaves it alone, as asked.
    Paused,
}

/// One aspect of a resource's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect.
    #[schemars(length(max = 64))]
    pub r#type: String,
    /// Whether it holds.
    pub status: Truth,
    /// Why, in one word for programs.
    #[schemars(length(max = 64))]
    pub reason: String,
    /// Why, for people, with the fix if one is needed.
    pub message: String,
    /// The generation of the spec that it describes.
    pub observed_generation: i64,
    /// When its status last changed.
    pub last_transition_time: Time,
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    /// It does.
    True,
    /// It does not.
    False,
    /// The operator cannot tell.
    Unknown,
}

impl Summary {
    /// The condition of that type.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == kind)
    }
}
