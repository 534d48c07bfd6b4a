//! The local stage: dependencies inside one chunk. It looks at nothing else, so chunks can go
//! through it in parallel.

use foldhash::{HashMap, HashMapExt};
use selvage_ledger::namespace::{CONFIG, CONFIG_KEY, META};

use crate::batch::{Entry, Key};

/// A chunk's entries, and all that the global stage needs to know about them.
pub(crate) struct Chunk {
    /// Each entry, with those of its accesses that face other chunks.
    pub(super) entries: Vec<(Entry, Vec<Access>)>,
    pub(super) edges: Vec<LocalEdge>,
}

/// The entry at index `later` depends on the one at `earlier`.
pub(super) struct LocalEdge {
    pub(super) earlier: usize,
    pub(super) later: usize,
    pub(super) key: Key,
    pub(super) firm: bool,
}

/// One entry's use of one key.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub(super) key: Key,
    pub(super) writes: bool,
    /// The key's last writer must be final first: sharing a run with it is not enough.
    pub(super) firm: bool,
    /// Nothing before it in the chunk writes the key, so it may depend on earlier chunks.
    pub(super) faces_earlier: bool,
    /// Nothing after it in the chunk writes the key, so later chunks may depend on it.
    pub(super) faces_later: bool,
}

/// An entry's index, and the index of one of its accesses.
type Place = (usize, usize);

#[derive(Default)]
struct Users {
    writer: Option<Place>,
    readers_since: Vec<Place>,
}

impl Chunk {
    /// Finds the dependencies among `entries`, which are in height order.
    pub(crate) fn new(entries: Vec<Entry>) -> Self {
        let mut accesses: Vec<Vec<Access>> = entries.iter().map(accesses).collect();
        let mut keys = HashMap::<Key, Users>::with_capacity(accesses.iter().map(Vec::len).sum());
        let mut edges = Vec::new();
        for later in 0..accesses.len() {
            for index in 0..accesses[later].len() {
                let Access { key, writes, firm, .. } = accesses[later][index];
                let users = keys.entry(key).or_default();
                if let Some((earlier, _)) = users.writer {
                    accesses[later][index].faces_earlier = false;
                    edges.push(LocalEdge { earlier, later, key, firm });
                }
                if !writes {
                    users.readers_since.push((later, index));
                    continue;
                }
                for (earlier, read) in users.readers_since.drain(..) {
                    accesses[earlier][read].faces_later = false;
                    edges.push(LocalEdge { earlier, later, key, firm: false });
                }
                if let Some((earlier, write)) = users.writer.replace((later, index)) {
                    accesses[earlier][write].faces_later = false;
                }
            }
        }
        for accesses in &mut accesses {
            accesses.retain(|access| access.faces_earlier || access.faces_later);
        }
        Self { entries: entries.into_iter().zip(accesses).collect(), edges }
    }
}

/// Every key that `entry` uses, once each, so that it never waits for itself.
fn accesses(entry: &Entry) -> Vec<Access> {
    let access =
        |key, writes, firm| Access { key, writes, firm, faces_earlier: true, faces_later: true };
    let mut all = Vec::with_capacity(6);
    // The first entry with an id uses it up. Answers are matched by id, so the next must not be in
    // flight beside it.
    all.push(access(Key::tx_id(&entry.tx.tx_id), true, true));
    for ns in &entry.content.namespaces {
        // Its signatures are judged by these two rows, and verifiers learn only of final changes.
        all.push(access(Key::row(CONFIG, CONFIG_KEY), false, true));
        all.push(access(Key::row(META, ns.ns_id.as_bytes()), false, true));

        let row = |key: &[u8], writes| access(Key::row(&ns.ns_id, key), writes, false);
        all.extend(ns.reads_only.iter().map(|read| row(&read.key, false)));
        all.extend(ns.read_writes.iter().map(|write| row(&write.key, true)));
        all.extend(ns.blind_writes.iter().map(|write| row(&write.key, true)));
    }
    all.sort_unstable_by_key(|access| access.key);
    all.dedup_by(|repeat, kept| {
        let same = repeat.key == kept.key;
        kept.writes |= same && repeat.writes;
        kept.firm |= same && repeat.firm;
        same
    });
    all
}
