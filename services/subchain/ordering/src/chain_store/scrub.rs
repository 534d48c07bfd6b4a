//! Reading the chain store in order to find damage before a client needs the damaged part.

use std::ops::Range;

use prost::Message;
use selvage_core::id_of;
use selvage_event::Content;
use selvage_ledger::{BlockNumber, Height, block};

use super::{
    ChainStore, READ_BYTES_MAX,
    damage::StoreKind,
    keys::{REJECTED, entry_keys, position, rejection_keys},
    outline,
};
use crate::Error;

/// For pacing, each read of a record or of the index counts as at least this many bytes.
const READ_BYTES_MIN: usize = 4 << 10;
/// One in this many entries is looked up in the index. An index page holds 128 keys, so a scrub
/// of the whole chain store misses a given page less than once in 1,000 times.
const INDEX_SAMPLING: u32 = 16;

impl ChainStore {
    /// Reads the first few records of `numbers` and some of their index pages, and returns the
    /// remaining numbers. Performs blocking I/O.
    ///
    /// A damaged record is recorded for the repair task. A damaged index is returned as an error.
    pub(crate) fn scrub(
        &self,
        store: StoreKind,
        mut numbers: Range<u64>,
    ) -> Result<Range<u64>, Error> {
        // No lookup reads an index file's filter, and its last page may hold too few keys for a sample
        // to reach it. So those are read once in each scrub of all blocks.
        if matches!(store, StoreKind::Blocks) && numbers.start == 0 {
            self.index.check_ends().map_err(Error::Index)?;
        }
        let mut lookups = Vec::new();
        let (mut bytes, is_sampled) = (0, || rand::random_ratio(1, INDEX_SAMPLING));
        while bytes + lookups.len() * READ_BYTES_MIN < READ_BYTES_MAX
            && let Some(number) = numbers.next()
        {
            let mut size = 0;
            match store {
                StoreKind::Blocks if self.is_outlined(number) => {
                    let found = self.outline(number).ok().flatten().unwrap_or_default();
                    size = found.encoded_len();
                    lookups.extend(outline::pairs(&found).filter(|_| is_sampled()));
                }
                StoreKind::Blocks if let Ok(Some(block)) = self.block(BlockNumber(number)) => {
                    size = block.encoded_len();
                    for (index, entry) in (0..).zip(block::entries(&block)).filter(|_| is_sampled())
                    {
                        let content = Content::read(entry, &self.namespace);
                        let keys = entry_keys(id_of(entry), &content);
                        let at = position(Height::new(BlockNumber(number), index));
                        lookups.extend(keys.map(|key| (key, at)));
                    }
                }
                StoreKind::Rejections if let Ok(Some(rejection)) = self.rejection(number) => {
                    size = rejection.encoded_len();
                    let keys = rejection_keys(&rejection, &self.namespace).filter(|_| is_sampled());
                    lookups.extend(keys.map(|key| (key, REJECTED | number)));
                }
                _ => {}
            }
            bytes += size.max(READ_BYTES_MIN);
        }
        lookups.into_iter().try_for_each(|(key, at)| self.positions(key, at, 1).map(drop))?;
        Ok(numbers)
    }
}
