//! The position of an entry in the chain, and its stored encoding.

use derive_more::Display;
use selvage_proto::committerpb::TxRef;

use crate::BlockNumber;

/// An entry's position in the chain. Serial execution follows this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("block {block}, entry {index}")]
pub struct Height {
    /// The block's number, from 0.
    pub block: BlockNumber,
    /// The entry's index in the block, from 0.
    pub index: u32,
}

impl Height {
    /// Returns the height of entry `index` of block `block`.
    pub const fn new(block: BlockNumber, index: u32) -> Self {
        Self { block, index }
    }

    /// Returns a reference to the transaction `tx_id` at this height.
    pub fn tx_ref(self, tx_id: impl Into<String>) -> TxRef {
        TxRef { block_num: self.block.0, tx_num: self.index, tx_id: tx_id.into() }
    }

    /// Appends the stored encoding, in which each number is a length byte followed by its
    /// significant big-endian bytes.
    pub fn encode(self, out: &mut Vec<u8>) {
        for number in [self.block.0, self.index.into()] {
            let digits = &number.to_be_bytes()[number.leading_zeros() as usize / 8..];
            out.push(digits.len() as u8);
            out.extend_from_slice(digits);
        }
    }

    /// Reads what [`Height::encode`] wrote.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let mut number = || {
            let length = *bytes.split_off_first().filter(|length| **length <= 8)?;
            let digits = bytes.split_off(..usize::from(length))?;
            Some(digits.iter().fold(0, |n, digit| n << 8 | u64::from(*digit)))
        };
        let height = Self::new(BlockNumber(number()?), number()?.try_into().ok()?);
        bytes.is_empty().then_some(height)
    }
}

impl From<&TxRef> for Height {
    fn from(tx: &TxRef) -> Self {
        Self::new(BlockNumber(tx.block_num), tx.tx_num)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_form_is_fabric_xs() {
        for (height, stored) in [
            (Height::new(BlockNumber(0), 0), "0000"),
            (Height::new(BlockNumber(256), 3), "0201000103"),
            (Height::new(BlockNumber(u64::MAX), u32::MAX), "08ffffffffffffffff04ffffffff"),
        ] {
            let mut bytes = Vec::new();
            height.encode(&mut bytes);
            assert_eq!(hex::encode(&bytes), stored);
            assert_eq!(Height::decode(&bytes), Some(height));
        }
    }

    #[test]
    fn damaged_stored_form_is_refused() {
        for stored in ["", "00", "0201", "000000", "00050100000000", "09"] {
            assert_eq!(Height::decode(&hex::decode(stored).unwrap()), None, "{stored}");
        }
    }
}
