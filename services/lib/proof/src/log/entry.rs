//! The entry that stands for a block in the log.

use selvage_event::RESTORE_ID_PREFIX;
use selvage_ledger::{block, envelope, stamp};
use selvage_proto::common::Block;
use sha2::{Digest, Sha256};

use crate::Hex;

/// The hash of a block's header, followed by the hash of its stamp. It commits to every entry and
/// time up to that block, and reveals none of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogEntry(pub [u8; 64]);

impl LogEntry {
    /// Returns the entry of the block with these hashes.
    pub fn new(block_hash: Hex, stamp_hash: Hex) -> Self {
        let mut bytes = [0; 64];
        bytes[..32].copy_from_slice(&block_hash.0);
        bytes[32..].copy_from_slice(&stamp_hash.0);
        Self(bytes)
    }

    /// Returns the entry of `block`, or `None` if it has no header. Block 0 has no stamp, and zeros
    /// take the place of that hash.
    pub fn of(block: &Block) -> Option<Self> {
        let hash = block::hash(block.header.as_ref()?);
        Some(Self::new(Hex(hash), Hex(stamp::hash(block).unwrap_or_default())))
    }

    /// Returns whether `block`, which must be sound, records a restore.
    pub fn records_restore(block: &Block) -> bool {
        let first = block::entries(block).first().and_then(|entry| envelope::scan(entry).ok());
        first.is_some_and(|first| first.tx_id.starts_with(RESTORE_ID_PREFIX))
    }

    /// Returns the hash by which an auditor accepts the restore that this entry's block records.
    pub fn restore_hash(&self) -> Hex {
        Hex(Sha256::digest(self.0).into())
    }
}
