//! The head of the chain, which the next block links to.

use bytes::Bytes;
use selvage_ledger::{BlockNumber, Hash, Tip, block, stamp};
use selvage_proto::common::Block;

/// The parts of the newest block that are needed to build the next one.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    /// How many blocks the chain has.
    pub height: u64,
    /// The newest block's hash.
    pub hash: Hash,
    /// The newest block's encoded stamp. It is empty for block 0, which has no stamp.
    pub stamp: Bytes,
}

impl Head {
    /// Returns the head of a chain that ends with `block`.
    ///
    /// # Panics
    ///
    /// If the block has no header. Check a block from outside the process first.
    pub fn of(block: &Block) -> Self {
        let header = block.header.as_ref().expect("a checked block has a header");
        let stamp = stamp::encoded(block).unwrap_or_default();
        Self { height: header.number + 1, hash: block::hash(header), stamp }
    }

    /// Returns the number and the previous hash that the next block must have.
    pub fn tip(&self) -> Tip {
        Tip { next: BlockNumber::after(self.height), hash: Some(self.hash) }
    }
}
