//! The global stage: every unfinished entry, and what it waits for.
//!
//! Per key it keeps only the last writer and the readers since. Each of those waits for the ones
//! before it, so that is enough, and the cost stays linear in keys touched however hot one is.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, hash_map::Entry::Occupied},
    mem,
};

use foldhash::{HashMap, HashSet};
use selvage_config::Release;
use selvage_proto::committerpb::TxRef;
use slab::Slab;

use super::local::{Chunk, LocalEdge};
use crate::{
    access::{Access, Key},
    batch::{Batch, PendingTx},
    spans::Blocker,
};

/// An unfinished entry's place in the [`Graph`].
pub(crate) type NodeId = usize;

/// The most that one released batch holds, unless its first entry alone is larger.
#[derive(Clone, Copy)]
pub(crate) struct BatchLimits {
    pub(crate) entries: usize,
    pub(crate) bytes: usize,
}

#[derive(Default)]
pub(crate) struct Graph {
    nodes: Slab<Node>,
    writers: HashMap<Key, NodeId>,
    readers_since: HashMap<Key, HashSet<NodeId>>,
    /// Transactions that wait for nothing.
    free: Earliest,
    /// Rejected entries whose id no unfinished entry holds.
    rejected: Earliest,
    arrivals: u64,
    releases: u64,
    /// How many entries were ever released.
    released: u64,
    bytes: usize,
}

struct Node {
    arrival: u64,
    /// Taken when it is released.
    entry: Option<Box<PendingTx>>,
    bytes: usize,
    accesses: Vec<Access>,
    /// Edges to it from unfinished nodes.
    waits: u32,
    /// How many of those come from the run being built, and which release that is.
    waits_in_run: (u64, u32),
    dependents: Vec<Edge>,
}

#[derive(Clone, Copy)]
struct Edge {
    to: NodeId,
    /// What the two share.
    key: Key,
    /// The two cannot share a run.
    firm: bool,
}

/// Nodes, by arrival.
type Earliest = BinaryHeap<Reverse<(u64, NodeId)>>;

impl Graph {
    /// How many entries are unfinished.
    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// What they weigh.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many of them wait for another.
    pub(crate) fn dependents(&self) -> usize {
        (self.arrivals - self.released) as usize - self.free.len() - self.rejected.len()
    }

    pub(crate) fn has_free(&self) -> bool {
        !self.free.is_empty()
    }

    pub(crate) fn has_rejected(&self) -> bool {
        !self.rejected.is_empty()
    }

    /// Adds the next chunk of the stream.
    pub(crate) fn add(&mut self, chunk: Chunk) {
        let ids: Vec<NodeId> = chunk.entries.into_iter().map(|entry| self.insert(entry)).collect();
        for LocalEdge { earlier, later, key, firm } in chunk.edges {
            link(&mut self.nodes, ids[earlier], Edge { to: ids[later], key, firm });
        }
        ids.into_iter().for_each(|id| self.free_if_clear(id));
    }

    /// Takes the earliest free transactions. In runs, it also takes those that wait only for others
    /// in the same batch.
    pub(crate) fn release(&mut self, rule: Release, limits: BatchLimits) -> Batch {
        self.releases += 1;
        let mut batch = Batch::default();
        let mut followers = Earliest::new();
        loop {
            // The heaps hold reversed arrivals, so the greater head is the earlier one.
            let follows = followers.peek() > self.free.peek();
            let source = if follows { &mut followers } else { &mut self.free };
            let Some(id) = take(source, &mut self.nodes, &mut batch, limits) else {
                self.released += batch.nodes.len() as u64;
                return batch;
            };
            batch.is_run |= follows;
            if let (Release::Runs, Some(entry)) = (rule, batch.entries.last()) {
                self.find_followers(id, &entry.tx, &mut followers);
            }
        }
    }

    /// Takes rejected entries. They need no verifier, and wait for nothing but their id.
    pub(crate) fn release_rejected(&mut self, limits: BatchLimits) -> Batch {
        let mut batch = Batch::default();
        while take(&mut self.rejected, &mut self.nodes, &mut batch, limits).is_some() {}
        self.released += batch.nodes.len() as u64;
        batch
    }

    /// Tells the sampled entries that wait for `ids`, which are about to finish, who those are.
    pub(crate) fn blame(&mut self, ids: &[NodeId], txs: &[TxRef]) {
        for (&id, tx) in ids.iter().zip(txs) {
            for index in 0..self.nodes[id].dependents.len() {
                let edge = self.nodes[id].dependents[index];
                self.nodes[edge.to].note_blocker(tx, edge.key, false);
            }
        }
    }

    /// Forgets a released batch that has its final statuses, and frees what waited only for it.
    pub(crate) fn finish(&mut self, ids: &[NodeId]) {
        for &id in ids {
            let node = self.nodes.remove(id);
            assert!(node.waits == 0, "an entry finished before one that it depends on");
            self.bytes -= node.bytes;
            for access in node.accesses.iter().filter(|access| access.faces_later) {
                self.forget(id, access);
            }
            for edge in node.dependents {
                self.nodes[edge.to].waits -= 1;
                self.free_if_clear(edge.to);
            }
        }
    }

    fn insert(&mut self, mut entry: PendingTx) -> NodeId {
        let accesses = mem::take(&mut entry.accesses);
        self.arrivals += 1;
        self.bytes += entry.bytes;
        let id = self.nodes.insert(Node {
            arrival: self.arrivals,
            bytes: entry.bytes,
            entry: Some(entry.into()),
            accesses: Vec::new(),
            waits: 0,
            waits_in_run: (0, 0),
            dependents: Vec::new(),
        });
        for &Access { key, writes, firm, faces_earlier, faces_later } in &accesses {
            let writer = match writes {
                true => self.writers.insert(key, id),
                false => self.writers.get(&key).copied(),
            };
            if let Some(writer) = writer.filter(|_| faces_earlier) {
                link(&mut self.nodes, writer, Edge { to: id, key, firm });
            }
            if writes {
                for reader in self.readers_since.remove(&key).into_iter().flatten() {
                    link(&mut self.nodes, reader, Edge { to: id, key, firm: false });
                }
            } else if faces_later {
                self.readers_since.entry(key).or_default().insert(id);
            }
        }
        self.nodes[id].accesses = accesses;
        id
    }

    /// A later writer may have taken its place already.
    fn forget(&mut self, id: NodeId, access: &Access) {
        if access.writes {
            if let Occupied(writer) = self.writers.entry(access.key)
                && *writer.get() == id
            {
                writer.remove();
            }
        } else if let Occupied(mut readers) = self.readers_since.entry(access.key) {
            readers.get_mut().remove(&id);
            if readers.get().is_empty() {
                readers.remove();
            }
        }
    }

    fn free_if_clear(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        if let (0, Some(entry)) = (node.waits, &node.entry) {
            let heap = if entry.needs_verifier { &mut self.free } else { &mut self.rejected };
            heap.push(Reverse((node.arrival, id)));
        }
    }

    /// Adds to `followers` the nodes that wait for nothing outside the run, now that `id` is in it.
    fn find_followers(&mut self, id: NodeId, tx: &TxRef, followers: &mut Earliest) {
        let dependents = mem::take(&mut self.nodes[id].dependents);
        for edge in dependents.iter().filter(|edge| !edge.firm) {
            let node = &mut self.nodes[edge.to];
            let (release, count) = node.waits_in_run;
            let count = if release == self.releases { count + 1 } else { 1 };
            node.waits_in_run = (self.releases, count);
            if count == node.waits {
                node.note_blocker(tx, edge.key, true);
                followers.push(Reverse((node.arrival, edge.to)));
            }
        }
        self.nodes[id].dependents = dependents;
    }

    /// Whether nothing at all is left of the entries that went through.
    #[cfg(test)]
    pub(super) fn is_clear(&self) -> bool {
        self.nodes.len() + self.writers.len() + self.readers_since.len() + self.bytes == 0
    }
}

impl Node {
    fn note_blocker(&mut self, tx: &TxRef, key: Key, same_run: bool) {
        if let Some(PendingTx { sampled: Some(sampled), .. }) = self.entry.as_deref_mut() {
            sampled.blocker = Some(Blocker { tx: tx.clone(), key, same_run });
        }
    }
}

fn link(nodes: &mut Slab<Node>, from: NodeId, edge: Edge) {
    nodes[from].dependents.push(edge);
    nodes[edge.to].waits += 1;
}

/// Moves the earliest entry of `source` into `batch`, if there is one and it fits.
fn take(
    source: &mut Earliest,
    nodes: &mut Slab<Node>,
    batch: &mut Batch,
    limits: BatchLimits,
) -> Option<NodeId> {
    let Reverse((_, id)) = *source.peek()?;
    let node = &mut nodes[id];
    let fits = batch.nodes.len() < limits.entries && batch.bytes + node.bytes <= limits.bytes;
    if !fits && !batch.nodes.is_empty() {
        return None;
    }
    source.pop();
    batch.entries.push(*node.entry.take().expect("an entry is released once"));
    batch.nodes.push(id);
    batch.bytes += node.bytes;
    Some(id)
}
