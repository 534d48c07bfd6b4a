//! What a verifier demands of a checkpoint, beyond the chain's own signature.

use selvage_tlog::{Cosigned, Policy};

use super::{CheckpointError, Origin, SignedCheckpoint};
use crate::Hex;

/// The witnesses that a verifier trusts, and the restores that it accepts.
#[derive(Clone, Debug, Default)]
pub struct Demands {
    /// The witnesses that must have cosigned, if any.
    pub witnesses: Option<Policy>,
    /// The hashes of the restores that do not count as forks.
    pub accepted_restores: Vec<Hex>,
}

/// A checkpoint that meets a verifier's demands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checked {
    /// The history that the checkpoint belongs to.
    pub origin: Origin,
    /// The number of blocks that it covers.
    pub size: u64,
    /// The root hash of their tree.
    pub root: Hex,
    /// The cosignatures, if the verifier demanded any.
    pub cosigned: Option<Cosigned>,
}

impl Demands {
    /// Verifies the cosignatures on `checkpoint`, and then that its restore, if any, is accepted.
    pub fn check(&self, checkpoint: &SignedCheckpoint) -> Result<Checked, CheckpointError> {
        let SignedCheckpoint { origin, head, note, .. } = checkpoint;
        let cosigned = self.witnesses.as_ref().map(|policy| policy.check(note)).transpose()?;
        match origin.restore.filter(|restore| !self.accepted_restores.contains(restore)) {
            Some(restore) => Err(CheckpointError::Restored(restore)),
            None => {
                Ok(Checked { origin: *origin, size: head.size, root: Hex(head.root), cosigned })
            }
        }
    }
}
