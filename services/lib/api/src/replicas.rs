//! The body that reports on all replicas of a chain.

use serde::{Deserialize, Serialize};

/// What a chain's replicas have answered to the responding one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replicas {
    /// The replicas, by address. The list is empty if the responding replica does not know them,
    /// because it is new or cannot read its files.
    pub replicas: Vec<Replica>,
    /// The time since the last successful backup that any of them knows.
    pub last_backup_age_seconds: Option<f64>,
}

/// One replica of a chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    /// The address at which the other replicas reach it.
    pub address: String,
    /// Its role, as far as the responding replica knows.
    pub role: ReplicaRole,
    /// Its state, as in [`Stats::state`](crate::Stats::state). It is `None` if it did not answer.
    pub state: Option<String>,
    /// Why it is not active, or what is wrong although it is.
    pub reason: Option<String>,
    /// The number of blocks that it holds. It is `None` if it did not answer.
    pub height: Option<u64>,
}

/// A replica's role in Raft.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReplicaRole {
    /// The replica orders the events.
    Leader,
    /// The replica votes, and can become the leader.
    Follower,
    /// The replica is still catching up, and has no vote.
    Learner,
}
