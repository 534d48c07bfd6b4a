//! Checks that a block continues a hash chain. Signatures are checked by `selvage_policy`.

use selvage_proto::common::{Block, BlockHeader};

use crate::{BlockNumber, Hash, block};

/// The end of a chain, which the next block must continue. The default expects block 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tip {
    /// The number that the next block must have.
    pub next: BlockNumber,
    /// The hash of the last block. If it is `None`, the next block's previous hash is not checked.
    pub hash: Option<Hash>,
}

/// Why a block does not continue a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The block has no header.
    NoHeader,
    /// The block has this number instead of the expected one.
    Number(BlockNumber),
    /// The hash of the block's entries differs from the data hash in its header.
    DataHash,
    /// The block's previous hash differs from the hash of the chain's last block.
    PreviousHash,
}

impl Tip {
    /// Returns the tip of the chain that ends with `header`.
    pub fn at(header: &BlockHeader) -> Self {
        Self { next: BlockNumber(header.number).next(), hash: Some(block::hash(header)) }
    }

    /// Checks the block's number, data hash and previous hash, in that order. Returns its header.
    pub fn check<'a>(&self, block: &'a Block) -> Result<&'a BlockHeader, Mismatch> {
        if self.check_number(block)?.data_hash != block::data_hash(block::entries(block))[..] {
            return Err(Mismatch::DataHash);
        }
        self.check_header(block)
    }

    /// Checks only the block's number and previous hash, so its entries may be left out.
    pub fn check_header<'a>(&self, block: &'a Block) -> Result<&'a BlockHeader, Mismatch> {
        let header = self.check_number(block)?;
        let is_linked = self.hash.is_none_or(|hash| header.previous_hash == hash[..]);
        is_linked.then_some(header).ok_or(Mismatch::PreviousHash)
    }

    fn check_number<'a>(&self, block: &'a Block) -> Result<&'a BlockHeader, Mismatch> {
        let header = block.header.as_ref().ok_or(Mismatch::NoHeader)?;
        let number = BlockNumber(header.number);
        (number == self.next).then_some(header).ok_or(Mismatch::Number(number))
    }
}
