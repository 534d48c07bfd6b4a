//! The reasons for refusing a checkpoint.

use selvage_ledger::BlockNumber;
use selvage_tlog::{NoteError, Unwitnessed};

use crate::Hex;

/// Why a checkpoint is not accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckpointError {
    /// The note is malformed, or a signature by one of the chain's keys is not valid.
    #[error("the checkpoint is not valid")]
    Invalid(#[from] NoteError),
    /// The checkpoint has this origin, which is not one of the chain's.
    #[error("the checkpoint belongs to another log, {0:.200?}")]
    OtherLog(String),
    /// None of the keys that may sign a checkpoint of this size has signed it.
    #[error("the checkpoint is not signed with the chain's checkpoint key")]
    Unsigned,
    /// The inclusion proof of this block does not lead to the checkpoint's root.
    #[error("the checkpoint does not include block {0}")]
    NotIncluded(BlockNumber),
    /// The checkpoint lacks the cosignatures that the verifier demands.
    #[error("the checkpoint is not witnessed")]
    Unwitnessed(#[from] Unwitnessed),
    /// The checkpoint follows the restore with this hash, which the verifier has not accepted.
    #[error(
        "the chain has forked: it was restored from a backup, and may have lost blocks; to accept \
         that, give --accept-restore {0}"
    )]
    Restored(Hex),
}
