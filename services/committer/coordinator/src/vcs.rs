//! The VC manager, which sends verified batches to the VCs and passes their final statuses to the
//! graph and the sidecar.

use std::sync::Arc;

use futures_util::StreamExt;
use selvage_client::grpc::Channel;
use selvage_config::Release;
use selvage_ledger::Status;
use selvage_proto::{
    committerpb::{TxStatus, TxStatusBatch},
    packed::{
        selvage::v1::runs_client::RunsClient,
        servicepb::{
            VcBatch, validation_and_commit_service_client::ValidationAndCommitServiceClient,
        },
    },
    sized,
};
use selvage_task::queue::{self, Sender};
use tokio::sync::watch;
use tonic::Code;

use crate::{
    batch::{Batch, Finished, PendingTx, STATUS_BYTES, Statuses},
    metrics::{METRICS, PoolMetrics},
    pool::role::{Answers, Role, WINDOW, answers_to},
    shared::Coordinator,
    spans,
};

pub(crate) struct Vcs {
    pub(crate) coordinator: Arc<Coordinator>,
    /// The database's incarnation when the block stream began.
    pub(crate) incarnation: String,
    /// Tells the graph whether it may release runs.
    pub(crate) rule: watch::Sender<Release>,
    pub(crate) finished: Sender<Finished>,
    pub(crate) statuses: Sender<Statuses>,
}

pub(crate) struct Stream {
    requests: Sender<VcBatch>,
    supports_runs: bool,
}

impl Role for Vcs {
    const NAME: &str = "VC";
    const SPANS: (&str, &str) = (spans::VERIFIED, spans::COMMIT);
    type Stream = Stream;

    fn metrics() -> &'static PoolMetrics {
        &METRICS.vcs
    }

    async fn open(channel: Channel) -> tonic::Result<(Stream, Answers)> {
        let queue = || queue::bounded("coordinator.to_vc", WINDOW);
        let (requests, queued) = queue();
        match sized!(RunsClient::new(channel.clone())).commit(queued.into_stream()).await {
            Ok(answers) => {
                Ok((Stream { requests, supports_runs: true }, answers.into_inner().boxed()))
            }
            Err(error) if error.code() == Code::Unimplemented => {
                let (requests, queued) = queue();
                let mut client = sized!(ValidationAndCommitServiceClient::new(channel));
                let call = async move {
                    client.start_validate_and_commit_stream(queued.into_stream()).await
                };
                Ok((Stream { requests, supports_runs: false }, answers_to(call)))
            }
            Err(error) => Err(error),
        }
    }

    fn supports_runs(stream: &Stream) -> bool {
        stream.supports_runs
    }

    fn set_runs_supported(&self, all: bool) {
        self.rule.send_replace(if all { self.coordinator.config.release } else { Release::Waves });
    }

    fn send(&self, stream: &mut Stream, entries: &[PendingTx]) {
        let batch = VcBatch {
            transactions: entries.iter().map(|entry| entry.message.clone()).collect(),
            traces: spans::contexts(entries),
            incarnation: self.incarnation.clone(),
        };
        stream.requests.push(batch, entries.iter().map(|entry| entry.bytes).sum());
    }

    async fn forward(&self, batch: Batch, status: Vec<TxStatus>) {
        for equal in status.chunk_by(|one, next| one.status == next.status) {
            METRICS
                .committed
                .get_or_create(&[("status", Status(equal[0].status).name())])
                .inc_by(equal.len() as u64);
        }
        let (mut in_channel, mut trails) = (Vec::new(), Vec::new());
        let settle = |(entry, answer): (PendingTx, &TxStatus)| {
            // Record the new policy before the graph frees any transaction that must be verified
            // against it.
            if entry.changes_policies && Status(answer.status) == Status::COMMITTED {
                self.coordinator.policies.apply(&entry.namespaces());
            }
            if let Some(sampled) = entry.sampled {
                let (span, trail) = sampled.decided(Status(answer.status));
                in_channel.push(span);
                trails.push(trail);
            }
            entry.tx
        };
        let txs = batch.entries.into_iter().zip(&status).map(settle).collect();
        let finished =
            Finished { nodes: batch.nodes, txs, _in_channel: in_channel.into_iter().collect() };
        let bytes = status.len() * STATUS_BYTES;
        // These channels close only when the whole pipeline is dropped.
        let _ = self.finished.send(finished, bytes).await;
        let _ =
            self.statuses.send(Statuses { batch: TxStatusBatch { status }, trails }, bytes).await;
    }
}
