//! The bodies that report the health of a chain and of its Committer.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Stats;

/// A chain's counts, with what a replica knows of its health.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChainStatus {
    /// Its counts and its state.
    #[serde(flatten)]
    pub stats: Stats,
    /// Why the replica is not active, or what is wrong although it is.
    pub reason: Option<String>,
    /// The chain's format level. Release 0.1.0 does not give it.
    pub format_level: Option<u32>,
    /// Its Committer, if the replica's settings name one.
    pub committer: Option<CommitterStatus>,
}

/// How far a Committer has got. The numbers are absent if it is out of reach.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CommitterStatus {
    /// Whether it keeps up.
    pub state: CommitterState,
    /// How many blocks it has committed.
    pub height: Option<u64>,
    /// How many more the chain has.
    pub lag_blocks: Option<u64>,
    /// How long ago the oldest of those was sealed.
    pub lag_seconds: Option<f64>,
}

/// Whether a Committer keeps up with its chain. Later variants are worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CommitterState {
    /// It has committed every block but those of the last few seconds.
    Current,
    /// It lacks older blocks too or its sidecar is not ready, and it has not been seen to stand still.
    Behind,
    /// It is behind, and commits nothing.
    Stalled,
    /// Its sidecar does not answer.
    Unreachable,
    /// A state that is newer than this client.
    #[serde(other)]
    Unknown,
}

impl ChainStatus {
    /// The status of a chain with these parts.
    pub fn new(
        stats: Stats,
        reason: Option<String>,
        format_level: Option<u32>,
        committer: Option<CommitterStatus>,
    ) -> Self {
        Self { stats, reason, format_level, committer }
    }
}

impl CommitterStatus {
    /// The status of a Committer that has answered.
    pub fn new(state: CommitterState, height: u64, lag_blocks: u64, lag_seconds: f64) -> Self {
        let (height, lag_blocks) = (Some(height), Some(lag_blocks));
        Self { state, height, lag_blocks, lag_seconds: Some(lag_seconds) }
    }

    /// The status of one that has not.
    pub fn unreachable() -> Self {
        let state = CommitterState::Unreachable;
        Self { state, height: None, lag_blocks: None, lag_seconds: None }
    }
}

impl CommitterState {
    /// Whether new events get committed, now or once it has caught up.
    pub fn is_working(self) -> bool {
        self <= Self::Behind
    }
}

impl fmt::Display for CommitterState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
