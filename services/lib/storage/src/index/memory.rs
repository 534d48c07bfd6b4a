//! The pairs of the index that are not on disk yet.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::run::Pair;

/// A set of pairs. Most keys have one value, which a hash table finds far faster than a tree.
#[derive(Default)]
pub(super) struct Memory {
    /// The value that was inserted first for each key.
    first: HashMap<u64, u64>,
    /// All other pairs.
    further: BTreeSet<Pair>,
}

impl Memory {
    pub(super) fn len(&self) -> usize {
        self.first.len() + self.further.len()
    }

    pub(super) fn extend(&mut self, pairs: &[Pair]) {
        for &(key, value) in pairs {
            if *self.first.entry(key).or_insert(value) != value {
                self.further.insert((key, value));
            }
        }
    }

    /// Adds values of `key` that are at least `start` to `found`, in no order. They include the
    /// lowest `limit` such values.
    pub(super) fn find(&self, key: u64, start: u64, limit: usize, found: &mut Vec<u64>) {
        if let Some(&first) = self.first.get(&key) {
            let further = self.further.range((key, start)..=(key, u64::MAX));
            found.extend((first >= start).then_some(first));
            found.extend(further.take(limit).map(|pair| pair.1));
        }
    }

    pub(super) fn sorted(&self) -> Vec<Pair> {
        let mut pairs = Vec::with_capacity(self.len());
        pairs.extend(self.first.iter().map(|(key, value)| (*key, *value)));
        pairs.extend(&self.further);
        pairs.sort_unstable();
        pairs
    }
}
