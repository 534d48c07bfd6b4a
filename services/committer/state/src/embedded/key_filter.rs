//! A Bloom filter of every key in the trees, which spares a commit the search for a new key.
//!
//! fjall has filters for its files, but not for its memtables, and it asks one filter for each
//! level. This one answers for the whole store with a single memory access. It is not stored: it is
//! filled when the store is opened, which reads every key anyway.

use selvage_storage::BloomFilter;
use xxhash_rust::xxh3::xxh3_64;

/// The filter takes 8 MiB. It rules out 99% of new keys in a store of 5 million keys and statuses,
/// and half of them at 30 million. Any other key is searched for in its tree.
const WORDS: usize = 1 << 20;

pub(super) struct KeyFilter(BloomFilter);

impl Default for KeyFilter {
    fn default() -> Self {
        Self(BloomFilter::with_words(WORDS))
    }
}

impl KeyFilter {
    /// Adds `key`. Returns true only if it has certainly not been added before.
    pub(super) fn insert(&mut self, key: &[u8]) -> bool {
        self.0.insert(xxh3_64(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_is_new_twice_and_nearly_every_key_is_new_once() {
        let mut filter = KeyFilter::default();
        let mut count_new = || (0..200_000_u32).filter(|n| filter.insert(&n.to_be_bytes())).count();
        assert!(count_new() > 199_900);
        assert_eq!(count_new(), 0);
    }
}
