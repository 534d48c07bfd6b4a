//! The verifier manager. It sends the batches that have no unfinished dependencies to the
//! verifiers, and passes them on with their verdicts to the VC manager.

use std::sync::Arc;

use selvage_client::grpc::Channel;
use selvage_ledger::Status;
use selvage_proto::{
    committerpb::TxStatus,
    packed::servicepb::{VerifierBatch, verifier_client::VerifierClient},
    sized,
};
use selvage_task::queue::{self, Sender};

use crate::{
    batch::{Batch, PendingTx},
    metrics::{METRICS, PoolMetrics},
    policies::PolicyCursor,
    pool::role::{Answers, Role, WINDOW, answers_to},
    shared::Coordinator,
    spans,
};

pub(crate) struct Verifiers {
    pub(crate) coordinator: Arc<Coordinator>,
    pub(crate) verified: Sender<Batch>,
}

pub(crate) struct Stream {
    requests: Sender<VerifierBatch>,
    cursor: PolicyCursor,
}

impl Role for Verifiers {
    const NAME: &str = "verifier";
    const SPANS: (&str, &str) = (spans::FREE, spans::VERIFY);
    type Stream = Stream;

    fn metrics() -> &'static PoolMetrics {
        &METRICS.verifiers
    }

    async fn open(channel: Channel) -> tonic::Result<(Stream, Answers)> {
        let (requests, queued) = queue::bounded("coordinator.to_verifier", WINDOW);
        let mut client = sized!(VerifierClient::new(channel));
        let answers = answers_to(async move { client.start_stream(queued.into_stream()).await });
        Ok((Stream { requests, cursor: PolicyCursor::default() }, answers))
    }

    /// Returns true, because no entry of a run changes a policy that applies to a later entry of
    /// the same run.
    fn supports_runs(_: &Stream) -> bool {
        true
    }

    fn send(&self, stream: &mut Stream, entries: &[PendingTx]) {
        let batch = VerifierBatch {
            update: self.coordinator.policies.updates_since(&mut stream.cursor),
            requests: entries.iter().map(|entry| entry.message.clone()).collect(),
            traces: spans::contexts(entries),
        };
        stream.requests.push(batch, entries.iter().map(|entry| entry.bytes).sum());
    }

    async fn forward(&self, mut batch: Batch, verdicts: Vec<TxStatus>) {
        for (entry, verdict) in batch.entries.iter_mut().zip(verdicts) {
            entry.apply_verdict(Status(verdict.status));
        }
        spans::enter(&mut batch.entries, spans::VERIFIED);
        let bytes = batch.entries.iter().map(|entry| entry.bytes).sum();
        batch.bytes = bytes;
        // The channel closes only when the whole pipeline is dropped.
        let _ = self.verified.send(batch, bytes).await;
    }
}
