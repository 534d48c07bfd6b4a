//! The proof that a checkpoint includes a block, as a receipt carries it.

use selvage_ledger::BlockNumber;
use serde::{Deserialize, Serialize};

use super::{Checked, CheckpointError, Demands, LogEntry, LogKeys};
use crate::Hex;

/// A checkpoint, and the path from one block's leaf to its root.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inclusion {
    /// The checkpoint, as a signed note with its cosignatures.
    pub note: String,
    /// The hashes of the leaf's sibling subtrees, from the leaf up.
    pub path: Vec<Hex>,
}

impl Inclusion {
    /// Verifies that the chain has signed the checkpoint, that it holds `entry` for `block`, and
    /// that it meets `demands`.
    pub fn verify(
        &self,
        block: BlockNumber,
        entry: &LogEntry,
        keys: &LogKeys,
        demands: &Demands,
    ) -> Result<Checked, CheckpointError> {
        let checkpoint = keys.open(&self.note)?;
        let path = Vec::from_iter(self.path.iter().map(|hash| hash.0));
        if !checkpoint.head.includes(block.0, &entry.0, &path) {
            return Err(CheckpointError::NotIncluded(block));
        }
        demands.check(&checkpoint)
    }
}
