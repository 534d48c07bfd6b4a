//! Decides which keys get a precomputed table.
//!
//! A key is admitted after [`USES_TO_ADMIT`] verifications without a table, which together cost
//! more than building one. An evicted key starts again from zero. In any order of keys, building
//! tables therefore adds only a fraction to the cost of having none.

use std::sync::Arc;

use foldhash::HashMap;

const USES_TO_ADMIT: u64 = 256;
/// After this many uses in total, every count is halved. Old uses then weigh less, and rare keys
/// are forgotten.
const USES_PER_AGE: u64 = 1 << 16;

/// A frequency-based cache with one value for each of at most `capacity` keys.
#[derive(Default)]
pub(crate) struct Cache<T> {
    capacity: usize,
    residents: HashMap<Box<[u8]>, Resident<T>>,
    /// The recent use counts of keys that are not cached.
    candidates: HashMap<Box<[u8]>, u64>,
    uses_in_age: u64,
}

struct Resident<T> {
    uses: u64,
    value: Arc<T>,
}

impl<T: Default> Cache<T> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// Counts `uses` of `key`. Returns its value if the key is cached, or has just been admitted.
    pub(crate) fn record(&mut self, key: &[u8], uses: u64) -> Option<Arc<T>> {
        if self.capacity == 0 {
            return None;
        }
        self.age(uses);
        if let Some(resident) = self.residents.get_mut(key) {
            resident.uses += uses;
            return Some(Arc::clone(&resident.value));
        }
        let total = self.candidates.entry(key.into()).or_default();
        *total += uses;
        let uses = *total;
        if uses < USES_TO_ADMIT || !self.make_room(uses) {
            return None;
        }
        self.candidates.remove(key);
        let value = Arc::default();
        self.residents.insert(key.into(), Resident { uses, value: Arc::clone(&value) });
        Some(value)
    }

    /// Evicts the least used key if the cache is full, but only for a key that is over twice as
    /// busy. Equally busy keys therefore never evict each other in turn.
    fn make_room(&mut self, uses: u64) -> bool {
        if self.residents.len() == self.capacity {
            let idlest = self.residents.iter().min_by_key(|(_, resident)| resident.uses);
            let Some((key, _)) = idlest.filter(|(_, resident)| uses > 2 * resident.uses) else {
                return false;
            };
            self.residents.remove(&key.clone());
        }
        true
    }

    fn age(&mut self, uses: u64) {
        self.uses_in_age += uses;
        if self.uses_in_age >= USES_PER_AGE {
            self.uses_in_age = 0;
            self.residents.values_mut().for_each(|resident| resident.uses /= 2);
            self.candidates.retain(|_, uses| {
                *uses /= 2;
                *uses > 0
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::OnceLock;

    use super::*;

    /// Records `uses` of each key in turn, and returns how many tables that builds.
    fn builds(
        cache: &mut Cache<OnceLock<()>>,
        keys: impl Iterator<Item = u64>,
        uses: u64,
    ) -> usize {
        let values = keys.filter_map(|key| cache.record(&key.to_le_bytes(), uses));
        values.filter(|value| value.set(()).is_ok()).count()
    }

    #[test]
    fn key_gets_a_table_after_enough_uses() {
        let cache = &mut Cache::new(4);
        assert_eq!(builds(cache, 0..1, USES_TO_ADMIT - 1), 0);
        assert_eq!(builds(cache, 0..1, 1), 1);
        assert_eq!(builds(&mut Cache::new(0), 0..1, USES_TO_ADMIT), 0);
    }

    #[test]
    fn more_busy_keys_than_places_do_not_take_turns() {
        let cache = &mut Cache::new(4);
        assert_eq!(builds(cache, (0..5).cycle().take(20_000), 100), 4);
        assert_eq!(cache.residents.len(), 4);
    }

    #[test]
    fn busy_key_replaces_one_that_has_gone_quiet() {
        let cache = &mut Cache::new(1);
        assert_eq!(builds(cache, (0..1).cycle().take(10_000), 100), 1);
        assert_eq!(builds(cache, (1..2).cycle().take(2_000), 100), 1);
        assert_eq!(cache.residents.len(), 1);
    }

    #[test]
    fn rare_keys_are_forgotten() {
        let cache = &mut Cache::new(1);
        assert_eq!(builds(cache, 0..3 * USES_PER_AGE, 1), 0);
        assert!(cache.candidates.len() as u64 <= USES_PER_AGE);
    }
}
