//! The error for a receipt, or a signed block header, that fails verification.

use selvage_ledger::BlockNumber;
use selvage_policy::BlockError;

use crate::{CheckpointError, Hex, PathError};

/// The version that release 0.1.0 issued, which proves ordering only.
pub(crate) const FIRST_VERSION: u64 = 1;
/// The version that this release issues.
pub(crate) const VERSION: u64 = 2;

/// The reason why a receipt fails verification.
#[derive(Debug, thiserror::Error)]
pub enum ReceiptError {
    /// The receipt cannot be parsed.
    #[error("it is not a receipt: {0}")]
    Malformed(String),
    /// The receipt has a format version that this release does not know.
    #[error(
        "it has receipt format {0}, and this release reads formats {FIRST_VERSION} and {VERSION}"
    )]
    Version(u64),
    /// The receipt belongs to a chain with a different block 0.
    #[error("it is for another chain, whose block 0 has the hash {0}")]
    OtherChain(Hex),
    /// The chain's orderer has not signed this block.
    #[error("its block is not signed by the chain")]
    Signature(#[from] BlockError),
    /// The block is signed with a key that this earlier config block replaced.
    #[error("its block is signed with a key that the chain replaced in block {0}")]
    RetiredKey(BlockNumber),
    /// The block is signed, but a config block shows that the chain has another one there.
    #[error("its block is signed, but contradicts the chain's config blocks")]
    OtherHistory,
    /// The Merkle path does not show that the entry is at this position in this block.
    #[error("its `entry`, `index` and `path` do not lead to the block's Merkle root")]
    Path,
    /// The entry is a transaction that is not an event.
    #[error("its entry is not an event in the namespace {0:?}")]
    NotAnEvent(String),
    /// A config block does not follow from block 0, or contradicts a known one.
    #[error(transparent)]
    Config(#[from] PathError),
    /// The outcome key has not signed this status for this entry.
    #[error("its `outcome` is not what the chain's Committer has signed")]
    Outcome,
    /// The checkpoint does not prove the block, or does not meet the verifier's demands.
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    /// The verifier demands witnesses, and there is no checkpoint.
    #[error("it has no witnessed checkpoint; get it again with --witnessed")]
    NoCheckpoint,
    /// The named field contradicts the signed data.
    #[error("its `{0}` is not what the chain has signed")]
    Altered(&'static str),
}
