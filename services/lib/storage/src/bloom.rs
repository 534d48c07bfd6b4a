//! A Bloom filter in which a key sets four bits of one 64-bit word, so that a test costs one read
//! from memory.
//!
//! The keys must be hashes already, because their own bits choose the word and the four bits. The
//! runs of an [`Index`](crate::Index) store their filters, so that choice is part of their format.

/// A set of hashed keys that may report a key that it lacks, but never misses one that it has. The
/// default has no words, and passes every key.
#[derive(Default)]
pub struct BloomFilter(Vec<u64>);

impl BloomFilter {
    /// Returns an empty filter of this many words. With five keys for each word, about one in a
    /// hundred absent keys passes.
    pub fn with_words(words: usize) -> Self {
        Self(vec![0; words])
    }

    /// Adds `key`. Returns true only if it has certainly not been added before.
    #[inline]
    pub fn insert(&mut self, key: u64) -> bool {
        let (place, bits) = self.locate(key);
        let Some(word) = self.0.get_mut(place) else { return false };
        let is_new = *word & bits != bits;
        *word |= bits;
        is_new
    }

    pub(crate) fn may_contain(&self, key: u64) -> bool {
        let (place, bits) = self.locate(key);
        self.0.get(place).is_none_or(|word| word & bits == bits)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        self.0.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Self {
        Self(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// Returns the key's word, from its high bits, and its four bits there, from its low bits.
    #[inline]
    fn locate(&self, key: u64) -> (usize, u64) {
        let place = ((key >> 32) * self.0.len() as u64) >> 32;
        (place as usize, (0..4).fold(0, |bits, at| bits | 1 << ((key >> (6 * at)) % 64)))
    }
}
