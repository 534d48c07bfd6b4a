//! The VC manager.

use std::sync::Arc;

use futures_util::StreamExt;
use selvage_client::grpc::Channel;
use selvage_config::Release;
use selvage_ledger::Status;
use selvage_proto::{
    committerpb::TxStatusBatch,
    selvage::v1::runs_client::RunsClient,
    servicepb::{VcBatch, VcTx},
    sized,
};
use selvage_runtime::queue::{self, Sender};
use tokio::sync::watch;
use tonic::Code;

use crate::{
    Coordinator,
    batch::{self, Batch, Entry},
    database,
    graph::NodeId,
    metrics::{METRICS, PoolMetrics},
    pool::{Answers, Role, STATUS_BYTES, WINDOW, answers_to},
};

pub(crate) struct Vcs {
    pub(crate) coordinator: Arc<Coordinator>,
    /// The life of the database that the block stream began with.
    pub(crate) incarnation: String,
    pub(crate) rule: watch::Sender<Release>,
    pub(crate) finished: Sender<Vec<NodeId>>,
    pub(crate) statuses: Sender<TxStatusBatch>,
}

pub(crate) struct Stream {
    requests: Sender<VcBatch>,
    takes_runs: bool,
}

impl Role for Vcs {
    const NAME: &str = "VC";
    type Stream = Stream;

    fn metrics() -> &'static PoolMetrics {
        &METRICS.vcs
    }

    async fn open(channel: Channel) -> tonic::Result<(Stream, Answers)> {
        let queue = || queue::bounded("coordinator.to_vc", WINDOW);
        let (requests, queued) = queue();
        match sized!(RunsClient::new(channel.clone())).commit(queued.into_stream()).await {
            Ok(answers) => {
                Ok((Stream { requests, takes_runs: true }, answers.into_inner().boxed()))
            }
            Err(error) if error.code() == Code::Unimplemented => {
                let (requests, queued) = queue();
                let mut client = database::vc(channel);
                let call = async move {
                    client.start_validate_and_commit_stream(queued.into_stream()).await
                };
                Ok((Stream { requests, takes_runs: false }, answers_to(call)))
            }
            Err(error) => Err(error),
        }
    }

    fn takes_runs(stream: &Stream) -> bool {
        stream.takes_runs
    }

    fn all_take_runs(&self, all: bool) {
        self.rule.send_replace(if all { self.coordinator.config.release } else { Release::Waves });
    }

    fn send(&self, stream: &mut Stream, entries: &[Entry]) {
        let request = |entry: &Entry| VcTx {
            r#ref: Some(entry.tx.clone()),
            namespaces: entry.content.namespaces.clone(),
            prelim_invalid_tx_status: entry.failure.map(|status| status.0),
        };
        let batch = VcBatch {
            transactions: entries.iter().map(request).collect(),
            traces: batch::traces(entries),
            incarnation: self.incarnation.clone(),
        };
        stream.requests.push(batch, entries.iter().map(|entry| entry.bytes).sum());
    }

    async fn pass_on(&self, batch: Batch, statuses: Vec<Status>) {
        for equal in statuses.chunk_by(PartialEq::eq) {
            METRICS
                .committed
                .get_or_create(&[("status", equal[0].name())])
                .inc_by(equal.len() as u64);
        }
        let answer = |(entry, status): (Entry, Status)| {
            // Before the graph frees anything that this policy will judge.
            if status == Status::COMMITTED {
                self.coordinator.policies.apply(&entry.content);
            }
            status.of(entry.tx)
        };
        let status: Vec<_> = batch.entries.into_iter().zip(statuses).map(answer).collect();
        let count = status.len();
        // These channels close only when the whole pipeline is dropped.
        let _ = self.finished.send(batch.nodes, count * size_of::<NodeId>()).await;
        let _ = self.statuses.send(TxStatusBatch { status }, count * STATUS_BYTES).await;
    }
}
