//! A checksum of all rows and statuses, which every write updates in the same batch as its changes.
//!
//! fjall checksums each block of a file, but it cannot detect that a whole part is missing, or that
//! one tree is at an earlier commit than another. This checksum detects both.

use selvage_ledger::Version;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The sum of one hash for each row and each status, so the order of writes does not matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Checksum(u64);

impl Checksum {
    /// The checksum's key in the `metadata` tree. It is part of the stored format.
    pub(super) const KEY: &[u8] = b"selvage tally";

    pub(super) fn add_status(&mut self, id: &[u8], outcome: &[u8]) {
        self.0 = self.0.wrapping_add(xxh3_64_with_seed(id, xxh3_64_with_seed(outcome, 0)));
    }

    /// Updates the checksum for the row `key` moving from the version `from`, or from being absent,
    /// to the version `to`.
    pub(super) fn move_row(&mut self, key: &[u8], from: Option<Version>, to: Version) {
        let old = from.map_or(0, |version| xxh3_64_with_seed(key, version.0));
        self.0 = self.0.wrapping_sub(old).wrapping_add(xxh3_64_with_seed(key, to.0));
    }

    pub(super) fn encode(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }
}
