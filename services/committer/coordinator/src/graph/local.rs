//! The local stage: dependencies inside one chunk. It looks at nothing else, so chunks can go
//! through it in parallel.

use foldhash::{HashMap, HashMapExt};

use crate::{
    access::{Access, Key},
    batch::PendingTx,
};

/// A chunk's entries, and all that the global stage needs to know about them.
pub(crate) struct Chunk {
    /// Each has only those of its accesses that face other chunks.
    pub(super) entries: Vec<PendingTx>,
    pub(super) edges: Vec<LocalEdge>,
}

/// The entry at index `later` depends on the one at `earlier`.
pub(super) struct LocalEdge {
    pub(super) earlier: usize,
    pub(super) later: usize,
    pub(super) key: Key,
    pub(super) firm: bool,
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
                let Access { key, writes, firm, .. } = entries[later].accesses[index];
                let writer = match writes {
                    true => writers.insert(key, (later, index)),
                    false => writers.get(&key).copied(),
                };
                if let Some((earlier, write)) = writer {
                    entries[later].accesses[index].faces_earlier = false;
                    entries[earlier].accesses[write].faces_later &= !writes;
                    edges.push(LocalEdge { earlier, later, key, firm });
                }
                if !writes {
                    readers_since.entry(key).or_default().push((later, index));
                    continue;
                }
                for (earlier, read) in readers_since.remove(&key).unwrap_or_default() {
                    entries[earlier].accesses[read].faces_later = false;
                    edges.push(LocalEdge { earlier, later, key, firm: false });
                }
            }
        }
        for entry in &mut entries {
            entry.accesses.retain(|access| access.faces_earlier || access.faces_later);
        }
        Self { entries, edges }
    }
}
