//! A checksum over all rows and statuses, which every write stores along with its changes.
//!
//! The trees checksum each piece of a file, but they cannot tell that a whole piece is gone, or that
//! one tree is at an earlier commit than another. The tally can.

use selvage_ledger::Version;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The sum of one hash for each row and each status, so the order of writes does not matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tally(u64);

impl Tally {
    /// Its key among the metadata.
    pub(super) const KEY: &[u8] = b"selvage tally";

    pub(super) fn add_status(&mut self, id: &[u8], outcome: &[u8]) {
        self.0 = self.0.wrapping_add(xxh3_64_with_seed(id, xxh3_64_with_seed(outcome, 0)));
    }

    /// Counts the row `key` at the version `to`, in place of the version `from` if it had one.
    pub(super) fn move_row(&mut self, key: &[u8], from: Option<Version>, to: Version) {
        let old = from.map_or(0, |version| xxh3_64_with_seed(key, version.0));
        self.0 = self.0.wrapping_sub(old).wrapping_add(xxh3_64_with_seed(key, to.0));
    }

    pub(super) fn encode(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }
}
