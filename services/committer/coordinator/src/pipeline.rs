//! The pipeline that serves one block stream: the graph, the verifier and VC managers, and the five
//! channels between them.
//!
//! A pipeline keeps running after its stream has ended, until every entry that it received is
//! final. Only then does the next pipeline start, from what the database holds at that time.
//! Dropping a pipeline discards its graph.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use selvage_config::Release;
use selvage_proto::{committerpb::TxStatusBatch, packed::servicepb::CoordinatorBatch};
use selvage_task::queue::{self, Limits, Receiver, Sender};
use selvage_telemetry::trace::StagedSpan;
use tokio::{sync::watch, task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use crate::{
    batch::{PendingTx, STATUS_BYTES, Statuses},
    graph, intake,
    metrics::METRICS,
    pool::Pool,
    shared::Coordinator,
    vcs::Vcs,
    verifiers::Verifiers,
};

pub(crate) const CHANNEL_BYTES_MAX: usize = 32 << 20;
/// How often a pipeline checks whether the database's incarnation has changed.
const INCARNATION_INTERVAL: Duration = Duration::from_secs(2);

/// The gRPC stream that connects a pipeline to the sidecar.
pub(crate) struct BlockStream {
    pub(crate) blocks: Streaming<CoordinatorBatch>,
    pub(crate) replies: Sender<tonic::Result<TxStatusBatch>>,
    /// Cancel this to end the stream. The entries already received are still processed.
    pub(crate) disconnect: CancellationToken,
}

/// Runs a pipeline until the stream has ended and all of its entries are final. If the database's
/// incarnation is no longer `incarnation`, this fails and abandons the unfinished entries.
pub(crate) async fn run(
    coordinator: Arc<Coordinator>,
    incarnation: String,
    stream: BlockStream,
) -> tonic::Result<()> {
    let config = &coordinator.config;
    let limits =
        Limits { items: config.per_channel_buffer_size_per_goroutine, bytes: CHANNEL_BYTES_MAX };
    let (received, to_graph) = queue::bounded("coordinator.received", limits);
    let (free, to_verifiers) = queue::bounded("coordinator.free", limits);
    let (verified, to_vcs) = queue::bounded("coordinator.verified", limits);
    let (finished, back_to_graph) = queue::bounded("coordinator.finished", limits);
    let (statuses, to_sidecar) = queue::bounded("coordinator.statuses", limits);
    let (rule, current_rule) = watch::channel(Release::Waves);

    let graph = graph::Manager {
        settings: config.dependency_graph.clone(),
        rule: current_rule,
        received: to_graph,
        free,
        rejected: verified.clone(),
        finished: back_to_graph,
    };
    let deadline = config.batch_deadline.0;
    let verifiers = Verifiers { coordinator: Arc::clone(&coordinator), verified };
    let vcs = Vcs {
        coordinator: Arc::clone(&coordinator),
        incarnation: incarnation.clone(),
        rule,
        finished,
        statuses,
    };
    let chunk_size = graph.settings.chunk_size.min(graph.settings.waiting_txs_limit).max(1);

    let mut tasks = JoinSet::new();
    tasks.spawn(reply(to_sidecar, stream.replies.clone()).map(Ok));
    tasks.spawn(receive(stream, received, chunk_size).map(Ok));
    tasks.spawn(graph.run().map(Ok));
    tasks.spawn(Pool::new(verifiers, config.verifier.clone(), deadline, to_verifiers).run());
    tasks.spawn(Pool::new(vcs, config.validator_committer.clone(), deadline, to_vcs).run());

    // Each task ends once its input has closed and its own work is done.
    let drained = async {
        while let Some(ended) = tasks.join_next().await {
            ended.map_err(|bug| Status::internal(bug.to_string()))??;
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = drained => outcome,
        changed = incarnation_changed(&coordinator, &incarnation) => Err(changed),
    };
    tasks.shutdown().await;
    outcome
}

/// Passes the sidecar's batches to the graph in chunks, until the stream ends. A batch that has
/// been read is always passed on completely.
async fn receive(mut stream: BlockStream, received: Sender<Vec<PendingTx>>, chunk_size: usize) {
    loop {
        let batch = tokio::select! {
            batch = stream.blocks.message() => batch,
            () = stream.replies.closed() => return,
        };
        let mut entries = match batch.transpose().map(|batch| intake::entries(batch?)) {
            Some(Ok(entries)) => entries.into_iter(),
            Some(Err(refusal)) => return stream.replies.push(Err(refusal), 0),
            None => return stream.disconnect.cancel(),
        };
        METRICS.received.inc_by(entries.len() as u64);
        while entries.len() > 0 {
            let chunk: Vec<PendingTx> = entries.by_ref().take(chunk_size).collect();
            let bytes = chunk.iter().map(|entry| entry.bytes).sum();
            if received.send(chunk, bytes).await.is_err() {
                return;
            }
        }
    }
}

/// Sends statuses to the sidecar. After the sidecar disconnects they are discarded, so that the
/// pipeline can finish its work.
async fn reply(statuses: Receiver<Statuses>, replies: Sender<tonic::Result<TxStatusBatch>>) {
    while let Some(Statuses { batch, trails }) = statuses.recv().await {
        trails.into_iter().for_each(StagedSpan::finish);
        let bytes = batch.status.len() * STATUS_BYTES;
        let _ = replies.send(Ok(batch), bytes).await;
    }
}

/// Polls the database until its incarnation changes, and returns the error for that. Commits detect
/// the change too, but an idle chain has no commits.
async fn incarnation_changed(coordinator: &Coordinator, incarnation: &str) -> Status {
    loop {
        sleep(INCARNATION_INTERVAL).await;
        if let Ok(now) = coordinator.database.next_block().await
            && let Err(changed) = check_incarnation(incarnation, &now.incarnation)
        {
            return changed;
        }
    }
}

/// Fails if the two incarnations differ. An empty one always passes, because Fabric-X's services do
/// not report an incarnation.
pub(crate) fn check_incarnation(expected: &str, actual: &str) -> tonic::Result<()> {
    if expected.is_empty() || actual.is_empty() || expected == actual {
        return Ok(());
    }
    Err(Status::aborted(
        "the database was restarted, restored or replaced: ask for the next block again",
    ))
}
