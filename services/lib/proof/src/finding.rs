//! The faults that an audit can find in a chain.

use std::{fmt, ops::RangeInclusive};

use selvage_ledger::BlockNumber;
use selvage_policy::BlockError;

use crate::{GenesisError, Hex, PathError};

/// The first fault that an audit found, and the blocks in which it may lie.
#[derive(Debug)]
pub struct Finding {
    /// The range that holds the first bad block. The evidence does not always identify a single
    /// block.
    pub blocks: RangeInclusive<BlockNumber>,
    /// The fault in that block.
    pub fault: Fault,
}

/// A fault in a block. The messages say *altered* for a change that anybody could make, and
/// *rewritten* for one that needs the chain's signing key.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The server or directory has the block, but cannot read it.
    #[error("was altered: {0}")]
    Unreadable(String),
    /// The first block is not a valid block 0.
    #[error("was altered: {0}")]
    Genesis(GenesisError),
    /// The block's header or stamp does not match its signature.
    #[error("was altered: {0}")]
    Signature(BlockError),
    /// The block's entries do not match its header.
    #[error("was altered: its entries do not have the hash in its header")]
    DataHash,
    /// The block with this number is in the expected block's position.
    #[error("was dropped: block {0} is in its place")]
    Displaced(BlockNumber),
    /// The chain has no blocks at all.
    #[error("was dropped: the chain has no blocks")]
    Empty,
    /// The chain ends before this block, which it has signed and anchored.
    #[error("was dropped: the chain ends there, but block {0} was anchored")]
    Short(BlockNumber),
    /// The parent holds an anchor of a different history, which this chain has also signed.
    #[error("was rewritten: the parent holds another {0} for block {1}, signed by this chain")]
    Anchor(&'static str, BlockNumber),
    /// Block 0 belongs to a different chain than the trusted one.
    #[error("was rewritten: it has the hash {found}, and should have {expected}")]
    OtherGenesis {
        /// The hash of the trusted block 0.
        expected: Hex,
        /// The hash of the audited chain's block 0.
        found: Hex,
    },
    /// Two consecutive blocks are both signed, but the later one does not link to the earlier one.
    #[error("was rewritten: both are signed, but the later names another {0} for the earlier")]
    Link(&'static str),
    /// The block is signed, but a correct ordering service would not have produced it.
    #[error("was rewritten: it is signed, but {0}")]
    Stamp(&'static str),
    /// The block is signed with a key that this earlier config block replaced.
    #[error("was rewritten: it is signed with a key that the chain replaced in block {0}")]
    RetiredKey(BlockNumber),
    /// The block is signed, but holds a config that does not follow from the one before it.
    #[error("was rewritten: it is signed, but {0}")]
    Config(PathError),
    /// The auditor knows a config block with this number, and the chain has another block there.
    #[error("was rewritten: block {0} is not the config block that was given")]
    OtherConfig(BlockNumber),
    /// The chain ends before this config block, which the auditor knows.
    #[error("was dropped: the chain ends there, but config block {0} was given")]
    BeforeConfig(BlockNumber),
    /// The chain was restored from a backup, and the auditor has not accepted that restore. This is
    /// checked last.
    #[error("records a restore that is not accepted; nothing else is wrong up to block {0}")]
    Unaccepted(BlockNumber),
}

impl Finding {
    /// Creates the finding for a fault in a single block.
    pub fn at(block: BlockNumber, fault: Fault) -> Self {
        Self { blocks: block..=block, fault }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.blocks.clone().into_inner() {
            (first, last) if first == last => write!(f, "block {first} {}", self.fault),
            (first, last) if first.next() == last => {
                write!(f, "block {first} or {last} {}", self.fault)
            }
            (first, last) => write!(f, "a block from {first} to {last} {}", self.fault),
        }
    }
}

impl std::error::Error for Finding {}
