//! The global stage of the dependency graph, which holds every unfinished entry and its
//! dependencies.
//!
//! For each key, the graph keeps only the last writer and the readers since that write. That is
//! enough because each of them already depends on the earlier users of the key. The cost is
//! therefore linear in the number of accesses, even for a hot key.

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
    batch::{Batch, NodeId, PendingTx},
    sampled::Blocker,
};

/// The limits on a released batch. A batch always takes its first entry, even if that exceeds them.
#[derive(Clone, Copy)]
pub(crate) struct BatchLimits {
    pub(crate) entries: usize,
    pub(crate) bytes: usize,
}

#[derive(Default)]
pub(crate) struct Graph {
    nodes: Slab<Node>,
    /// The last unfinished writer of each key.
    writers: HashMap<Key, NodeId>,
    /// The unfinished readers of each key since its last write.
    readers_since: HashMap<Key, HashSet<NodeId>>,
    /// Unreleased transactions that have no unfinished dependencies.
    free: ArrivalQueue,
    /// Unreleased rejected entries whose id is not used by an earlier unfinished entry.
    rejected: ArrivalQueue,
    /// How many entries have been added in total.
    arrivals: u64,
    /// How many times [`Self::release`] has been called. The count identifies the batch being
    /// built.
    releases: u64,
    /// How many entries have been released in total.
    released: u64,
    bytes: usize,
}

struct Node {
    arrival: u64,
    /// The entry, until it is moved into a batch.
    entry: Option<Box<PendingTx>>,
    bytes: usize,
    accesses: Vec<Access>,
    /// The number of edges to this node from unfinished nodes.
    waits: u32,
    /// The number of a release, and how many of `waits` come from entries in that release's batch.
    waits_in_run: (u64, u32),
    dependents: Vec<Edge>,
}

#[derive(Clone, Copy)]
struct Edge {
    to: NodeId,
    /// The key that causes the dependency.
    key: Key,
    /// Whether the earlier entry must be final first, so that the two cannot be in the same run.
    needs_final: bool,
}

/// A queue of nodes that yields the earliest arrival first.
type ArrivalQueue = BinaryHeap<Reverse<(u64, NodeId)>>;

impl Graph {
    /// Returns the number of unfinished entries.
    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Returns the approximate memory that the unfinished entries use.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns the number of entries that are waiting for another entry.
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
        for LocalEdge { earlier, later, key, needs_final } in chunk.edges {
            link(&mut self.nodes, ids[earlier], Edge { to: ids[later], key, needs_final });
        }
        ids.into_iter().for_each(|id| self.free_if_clear(id));
    }

    /// Releases a batch of the earliest free transactions. With [`Release::Runs`], the batch also
    /// takes transactions whose only dependencies are in the same batch.
    pub(crate) fn release(&mut self, rule: Release, limits: BatchLimits) -> Batch {
        self.releases += 1;
        let mut batch = Batch::default();
        let mut followers = ArrivalQueue::new();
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

    /// Releases a batch of rejected entries. They need no verifier, and depend only on earlier
    /// entries with the same id.
    pub(crate) fn release_rejected(&mut self, limits: BatchLimits) -> Batch {
        let mut batch = Batch::default();
        while take(&mut self.rejected, &mut self.nodes, &mut batch, limits).is_some() {}
        self.released += batch.nodes.len() as u64;
        batch
    }

    /// Records, for tracing, which entry each sampled dependent of `ids` was waiting for. `txs`
    /// identifies the entries at `ids`, which are about to finish.
    pub(crate) fn record_blockers(&mut self, ids: &[NodeId], txs: &[TxRef]) {
        for (&id, tx) in ids.iter().zip(txs) {
            for index in 0..self.nodes[id].dependents.len() {
                let edge = self.nodes[id].dependents[index];
                self.nodes[edge.to].record_blocker(tx, edge.key, false);
            }
        }
    }

    /// Removes entries that have their final statuses, and frees the entries that were waiting only
    /// for them.
    pub(crate) fn finish(&mut self, ids: &[NodeId]) {
        for &id in ids {
            let node = self.nodes.remove(id);
            assert!(node.waits == 0, "an entry finished before one that it depends on");
            self.bytes -= node.bytes;
            for access in node.accesses.iter().filter(|access| access.visible_to_later) {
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
        for &Access { key, writes, needs_final, may_depend_on_earlier, visible_to_later } in
            &accesses
        {
            let writer = match writes {
                true => self.writers.insert(key, id),
                false => self.writers.get(&key).copied(),
            };
            if let Some(writer) = writer.filter(|_| may_depend_on_earlier) {
                link(&mut self.nodes, writer, Edge { to: id, key, needs_final });
            }
            if writes {
                for reader in self.readers_since.remove(&key).into_iter().flatten() {
                    link(&mut self.nodes, reader, Edge { to: id, key, needs_final: false });
                }
            } else if visible_to_later {
                self.readers_since.entry(key).or_default().insert(id);
            }
        }
        self.nodes[id].accesses = accesses;
        id
    }

    /// Removes node `id` from the key's writer or readers, unless a later writer has already
    /// replaced it.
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

    /// Queues node `id` for release if it is unreleased and has no unfinished dependencies.
    fn free_if_clear(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        if let (0, Some(entry)) = (node.waits, &node.entry) {
            let heap = if entry.needs_verifier { &mut self.free } else { &mut self.rejected };
            heap.push(Reverse((node.arrival, id)));
        }
    }

    /// Called when node `id` joins a run. Adds to `followers` each dependent whose dependencies are
    /// now all in that run.
    fn find_followers(&mut self, id: NodeId, tx: &TxRef, followers: &mut ArrivalQueue) {
        let dependents = mem::take(&mut self.nodes[id].dependents);
        for edge in dependents.iter().filter(|edge| !edge.needs_final) {
            let node = &mut self.nodes[edge.to];
            let (release, count) = node.waits_in_run;
            let count = if release == self.releases { count + 1 } else { 1 };
            node.waits_in_run = (self.releases, count);
            if count == node.waits {
                node.record_blocker(tx, edge.key, true);
                followers.push(Reverse((node.arrival, edge.to)));
            }
        }
        self.nodes[id].dependents = dependents;
    }

    /// Returns whether the graph retains nothing from the entries that passed through it.
    #[cfg(test)]
    pub(super) fn is_clear(&self) -> bool {
        self.nodes.len() + self.writers.len() + self.readers_since.len() + self.bytes == 0
    }
}

impl Node {
    fn record_blocker(&mut self, tx: &TxRef, key: Key, same_run: bool) {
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
    source: &mut ArrivalQueue,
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
