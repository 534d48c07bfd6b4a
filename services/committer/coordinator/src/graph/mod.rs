//! The dependency graph, and the task that owns it.
//!
//! An entry depends on every earlier unfinished entry that shares a key with it, unless both only
//! read that key. An entry counts as writing its own id, and as reading the channel config and the
//! policies of its namespaces.

mod global;
mod local;
#[cfg(test)]
mod tests;

use std::pin::pin;

use futures_util::StreamExt;
use selvage_config::{DependencyGraph, Release};
use selvage_task::queue::{Receiver, Sender};
use selvage_telemetry::metrics::GaugeShare;
use tokio::{sync::watch, task::spawn_blocking};

use self::{
    global::{BatchLimits, Graph},
    local::Chunk,
};
use crate::{
    batch::{Batch, Finished, PendingTx},
    intake,
    metrics::METRICS,
    spans,
};

/// The graph accepts no more entries while the unfinished ones use this much memory, however few
/// they are.
const WAITING_BYTES_MAX: usize = 256 << 20;
const BATCH_BYTES_MAX: usize = 8 << 20;

/// The task that owns the graph, with the channels that connect it to the rest of the pipeline.
pub(crate) struct Manager {
    pub(crate) settings: DependencyGraph,
    /// Whether to release runs or waves. It depends on what the connected VCs support.
    pub(crate) rule: watch::Receiver<Release>,
    pub(crate) received: Receiver<Vec<PendingTx>>,
    pub(crate) free: Sender<Batch>,
    pub(crate) rejected: Sender<Batch>,
    pub(crate) finished: Receiver<Finished>,
}

impl Manager {
    /// Runs until the stream has ended and every entry of it is final.
    ///
    /// The pipeline's channels form a cycle. This task always waits on all of its channels at once,
    /// so a full channel cannot cause a deadlock.
    pub(crate) async fn run(self) {
        let local_stage = |mut entries: Vec<PendingTx>| async move {
            let is_slow = entries.iter().any(|entry| entry.changes_policies);
            let work = move || {
                spans::enter(&mut entries, spans::GRAPH);
                intake::reject_invalid_policies(&mut entries);
                Chunk::new(entries)
            };
            if is_slow { spawn_blocking(work) } else { tokio::spawn(async { work() }) }.await.ok()
        };
        let workers = self.settings.num_of_local_dep_constructors.max(1);
        let mut chunks = pin!(self.received.into_stream().map(local_stage).buffered(workers));
        let limits = BatchLimits { entries: self.settings.release_size, bytes: BATCH_BYTES_MAX };
        let mut graph = Graph::default();
        let mut size = GaugeShare::new(&METRICS.graph_size, 0);
        let mut dependents = GaugeShare::new(&METRICS.dependents, 0);
        let mut open = true;
        while open || graph.len() > 0 {
            let has_room = graph.len() < self.settings.waiting_txs_limit.max(1)
                && graph.bytes() < WAITING_BYTES_MAX;
            tokio::select! {
                // Releases have the lowest priority, so that batches grow when there is a backlog.
                biased;
                finished = self.finished.recv() => match finished {
                    Some(Finished { nodes, txs, .. }) => {
                        graph.record_blockers(&nodes, &txs);
                        graph.finish(&nodes);
                    }
                    None => return,
                },
                chunk = chunks.next(), if open && has_room => match chunk.flatten() {
                    Some(chunk) => graph.add(chunk),
                    None => open = false,
                },
                Ok(()) = self.rejected.room(), if graph.has_rejected() => {
                    push(&self.rejected, spans::VERIFIED, graph.release_rejected(limits));
                }
                Ok(()) = self.free.room(), if graph.has_free() => {
                    push(&self.free, spans::FREE, graph.release(*self.rule.borrow(), limits));
                }
            }
            size.set(graph.len());
            dependents.set(graph.dependents());
        }
    }
}

fn push(channel: &Sender<Batch>, span: &'static str, mut batch: Batch) {
    spans::released(&mut batch.entries, span);
    let bytes = batch.bytes;
    channel.push(batch, bytes);
}
