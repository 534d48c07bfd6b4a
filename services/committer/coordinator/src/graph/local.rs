//! The local stage of the dependency graph, which finds the dependencies within one chunk of
//! entries. It uses no shared state, so several chunks can be processed in parallel.

use foldhash::{HashMap, HashMapExt};

use crate::{
    access::{Access, Key},
    batch::PendingTx,
};

/// Consecutive entries and the dependencies among them, ready for the global stage.
pub(crate) struct Chunk {
    /// The entries. Each keeps only the accesses that can create a dependency with another chunk.
    pub(super) entries: Vec<PendingTx>,
    pub(super) edges: Vec<LocalEdge>,
}

/// The entry at index `later` depends on the one at `earlier`.
pub(super) struct LocalEdge {
    pub(super) earlier: usize,
    pub(super) later: usize,
    pub(super) key: Key,
    pub(super) needs_final: bool,
}

/// An entry's index, and the index of one of its accesses.
type Place = (usize, usize);

impl Chunk {
    /// Finds the dependencies among `entries`, which are in height order.
    pub(crate) fn new(mut entries: Vec<PendingTx>) -> Self {
        let writes = entries.iter().flat_map(|entry| &entry.accesses).filter(|it| it.writes);
        let mut writers = HashMap::<Key, Place>::with_capacity(writes.count());
        let mut readers_since = HashMap::<Key, Vec<Place>>::new();
        let mut edges = Vec::new();
        for later in 0..entries.len() {
            for index in 0..entries[later].accesses.len() {
                let Access { key, writes, needs_final, .. } = entries[later].accesses[index];
                let writer = match writes {
                    true => writers.insert(key, (later, index)),
                    false => writers.get(&key).copied(),
                };
                if let Some((earlier, write)) = writer {
                    entries[later].accesses[index].may_depend_on_earlier = false;
                    entries[earlier].accesses[write].visible_to_later &= !writes;
                    edges.push(LocalEdge { earlier, later, key, needs_final });
                }
                if !writes {
                    readers_since.entry(key).or_default().push((later, index));
                    continue;
                }
                for (earlier, read) in readers_since.remove(&key).unwrap_or_default() {
                    entries[earlier].accesses[read].visible_to_later = false;
                    edges.push(LocalEdge { earlier, later, key, needs_final: false });
                }
            }
        }
        for entry in &mut entries {
            entry.accesses.retain(|access| access.may_depend_on_earlier || access.visible_to_later);
        }
        Self { entries, edges }
    }
}
