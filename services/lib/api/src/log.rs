//! The body that reports on a chain's transparency log and its witnesses.

use serde::{Deserialize, Serialize};

/// A chain's transparency log, as the responding replica has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogStatus {
    /// The name of the log, which is the first line of its checkpoints. A restore changes it.
    pub origin: Option<String>,
    /// The number of blocks in the log.
    pub size: u64,
    /// The verifier key of the chain's newest checkpoint key.
    pub key: Option<String>,
    /// Why the replica signs no checkpoints, if it does not.
    pub reason: Option<String>,
    /// How many witnesses must cosign a checkpoint. It is 0 if the chain has none.
    pub witness_threshold: usize,
    /// The number of blocks that the last witnessed checkpoint covers.
    pub witnessed_size: Option<u64>,
    /// The time since the witnesses cosigned that checkpoint.
    pub witnessed_age_seconds: Option<f64>,
    /// The witnesses in the replica's settings.
    pub witnesses: Vec<WitnessStatus>,
}

/// The outcome of the leader's last request to a witness.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WitnessStatus {
    /// The name in the witness's key.
    pub name: String,
    /// Why the witness did not cosign, if it did not.
    pub problem: Option<String>,
    /// Whether the witness has accepted a checkpoint that only the newest key had signed.
    pub has_newest_key: bool,
}

impl LogStatus {
    /// Returns the names of the witnesses that may still need an older checkpoint key.
    pub fn witnesses_without_newest_key(&self) -> Vec<&str> {
        self.witnesses.iter().filter(|it| !it.has_newest_key).map(|it| it.name.as_str()).collect()
    }
}
