//! The Bloom filter of a run's keys, which lets most lookups of a new key skip the run.
//!
//! A key sets four bits in one 64-bit word, so a test costs one read from memory. The keys are
//! hashes already, and their own bits choose the word and the four bits.

/// With this many pairs for each word, about one in a hundred absent keys passes.
const WORD_PAIRS: u64 = 5;
/// A run that would need a larger filter has none, so that memory does not grow with the index.
pub(super) const BYTES_MAX: u64 = 8 << 20;

/// A filter without words passes every key.
#[derive(Default)]
pub(super) struct Filter(Vec<u64>);

impl Filter {
    /// Returns an empty filter for a run of up to this many `pairs`.
    pub(super) fn for_pairs(pairs: u64) -> Self {
        match pairs.div_ceil(WORD_PAIRS) {
            words if words * size_of::<u64>() as u64 > BYTES_MAX => Self::default(),
            words => Self(vec![0; words as usize]),
        }
    }

    pub(super) fn insert(&mut self, key: u64) {
        let (place, bits) = self.locate(key);
        if let Some(word) = self.0.get_mut(place) {
            *word |= bits;
        }
    }

    pub(super) fn may_contain(&self, key: u64) -> bool {
        let (place, bits) = self.locate(key);
        self.0.get(place).is_none_or(|word| word & bits == bits)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        self.0.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    pub(super) fn decode(bytes: &[u8]) -> Self {
        Self(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// Returns the key's word, from its high bits, and its four bits there, from its low bits.
    fn locate(&self, key: u64) -> (usize, u64) {
        let place = ((key >> 32) * self.0.len() as u64) >> 32;
        (place as usize, (0..4).fold(0, |bits, at| bits | 1 << ((key >> (6 * at)) % 64)))
    }
}
