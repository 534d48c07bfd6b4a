//! A Bloom filter of every key in the trees, which spares a commit the search for a new key.
//!
//! fjall has filters for its files, but not for its memtables, and it asks one filter for each
//! level. This one answers for the whole store with a single memory access. It is not stored: it is
//! filled when the store is opened, which reads every key anyway.

use xxhash_rust::xxh3::xxh3_64;

/// The filter takes 8 MiB. It rules out 99% of new keys in a store of 5 million keys and statuses,
/// and half of them at 30 million. Any other key is searched for in its tree.
const WORDS: usize = 1 << 20;
/// How many bits of one word a key sets.
const BITS_PER_KEY: u32 = 4;

pub(super) struct KeyFilter(Box<[u64]>);

impl Default for KeyFilter {
    fn default() -> Self {
        Self(vec![0; WORDS].into())
    }
}

impl KeyFilter {
    /// Adds `key`. Returns true only if it has certainly not been added before.
    pub(super) fn insert(&mut self, key: &[u8]) -> bool {
        let hash = xxh3_64(key);
        let word = &mut self.0[(hash >> 32) as usize % WORDS];
        let bits = (0..BITS_PER_KEY).fold(0, |bits, n| bits | 1 << ((hash >> (6 * n)) % 64));
        let is_new = *word & bits != bits;
        *word |= bits;
        is_new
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
