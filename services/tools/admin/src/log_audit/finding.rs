//! The faults that only a comparison with checkpoints or receipts can find.

use selvage_ledger::BlockNumber;
use selvage_proof::{CheckpointError, Hex, Proven};

/// A reason not to accept a chain whose blocks may all be sound.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogFinding {
    /// Two of the chain's checkpoints contradict each other.
    #[error("{0}")]
    Breach(Proven),
    /// The chain continues from the restore with this hash, which the auditor has not accepted.
    #[error("{}", CheckpointError::Restored(*.0))]
    Restored(Hex),
    /// The auditor has accepted the restore with this hash, and the chain does not have it.
    #[error(
        "it records no restore with the hash {0}, so it is not the history in which that was accepted"
    )]
    NoRestore(Hex),
    /// No checkpoint shows that the witnesses have seen all the blocks, for this reason.
    #[error("the witnesses have not seen all of its {0} blocks: {1}")]
    Unwitnessed(u64, String),
    /// The witnesses have cosigned other blocks than the first so many of the chain.
    #[error("it was rewritten: the witnesses have seen another history of its first {0} blocks")]
    OtherHistory(u64),
    /// The chain has the first number of blocks, and the witnesses have seen the second.
    #[error("blocks were dropped: it has {0}, and the witnesses have seen {1}")]
    Dropped(u64, u64),
    /// The chain lacks the block that the receipt for this event proves it once had.
    #[error(
        "the event {0:?} is no longer on the chain: it lacks the block {1} that the receipt has"
    )]
    ReceiptGone(String, BlockNumber),
}

impl LogFinding {
    /// Returns a word for the kind of fault.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Breach(proven) => proven.breach.kind(),
            Self::Restored(_) | Self::NoRestore(_) => "restore",
            Self::Unwitnessed(..) => "unwitnessed",
            Self::OtherHistory(_) => "fork",
            Self::Dropped(..) => "rollback",
            Self::ReceiptGone(..) => "receipt",
        }
    }
}
