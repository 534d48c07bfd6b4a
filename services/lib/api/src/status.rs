//! The bodies that report the health of a chain and of its Committer.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{LogStatus, Stats};

/// A chain's counters, with the health that the responding replica reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChainStatus {
    /// The chain's counters and state.
    #[serde(flatten)]
    pub stats: Stats,
    /// Why the replica is not active, or what is wrong although it is.
    pub reason: Option<String>,
    /// The chain's format level. A server of release 0.1.0 does not report it.
    pub format_level: Option<u32>,
    /// The status of the chain's Committer, if the replica's settings name one.
    pub committer: Option<CommitterStatus>,
    /// The number of events that the chain has rejected. A server of release 0.1.0 does not report
    /// it.
    pub rejected_events: Option<u64>,
    /// The status of the chain's transparency log. A server of release 0.1.0 does not report it.
    pub log: Option<LogStatus>,
    /// The status of the chain's archive, if the replica's settings name one.
    pub archive: Option<ArchiveStatus>,
}

/// How far the archive has followed the chain, as the responding replica last saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ArchiveStatus {
    /// The number of blocks that the archive holds.
    pub blocks: u64,
    /// The number of the oldest block on the replica's disk.
    pub first_local_block: u64,
    /// For how long the archive has lacked blocks. It is 0 if it lacks none.
    pub behind_seconds: u64,
    /// Why the archive cannot be written or read, if it cannot.
    pub problem: Option<String>,
}

/// A Committer's progress. The numbers are `None` if it is unreachable.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CommitterStatus {
    /// Whether the Committer keeps up with its chain.
    pub state: CommitterState,
    /// The number of blocks that it has committed.
    pub height: Option<u64>,
    /// The number of the chain's blocks that it has not committed yet.
    pub lag_blocks: Option<u64>,
    /// The age of the oldest block that it has not committed yet.
    pub lag_seconds: Option<f64>,
}

/// Whether a Committer keeps up with its chain. The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CommitterState {
    /// The Committer is ready, and has committed every block except those of the last few seconds.
    Current,
    /// The Committer lacks older blocks, or its sidecar or database is not ready, but it has not
    /// been observed to stop.
    Behind,
    /// The Committer is behind, and is committing nothing.
    Stalled,
    /// The Committer's sidecar does not answer.
    Unreachable,
    /// The server sent a state that this release of the client does not know.
    #[serde(other)]
    Unknown,
}

impl ChainStatus {
    /// Creates a status from its fields.
    pub fn new(
        stats: Stats,
        reason: Option<String>,
        format_level: Option<u32>,
        committer: Option<CommitterStatus>,
    ) -> Self {
        Self {
            stats,
            reason,
            format_level,
            committer,
            rejected_events: None,
            log: None,
            archive: None,
        }
    }
}

impl CommitterStatus {
    /// Creates the status of a Committer that has reported its height.
    pub fn new(state: CommitterState, height: u64, lag_blocks: u64, lag_seconds: f64) -> Self {
        let (height, lag_blocks) = (Some(height), Some(lag_blocks));
        Self { state, height, lag_blocks, lag_seconds: Some(lag_seconds) }
    }

    /// Creates the status of a Committer whose sidecar does not answer.
    pub fn unreachable() -> Self {
        let state = CommitterState::Unreachable;
        Self { state, height: None, lag_blocks: None, lag_seconds: None }
    }
}

impl CommitterState {
    /// Returns whether new events will be committed, either now or once the Committer has caught
    /// up.
    pub fn is_working(self) -> bool {
        self <= Self::Behind
    }
}

impl fmt::Display for CommitterState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
