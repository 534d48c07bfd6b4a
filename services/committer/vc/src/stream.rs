//! Serves one stream of batches, with a reader task, a queue and a few workers.
//!
//! Batches in flight are independent of each other, so they may be committed together and answered
//! in any order.

use std::sync::Arc;

use futures_util::{StreamExt, stream::BoxStream};
use prost::Message;
use selvage_config::ResourceLimits;
use selvage_ledger::{self as ledger, view::VcTxView};
use selvage_proto::{committerpb::TxStatusBatch, packed::servicepb::VcBatch};
use selvage_state::Error;
use selvage_task::queue::{self, Limits, Sender};
use selvage_telemetry::{
    Causes,
    metrics::GaugeShare,
    trace::{BATCH_SIZE, Context, Spans},
};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};
use tracing::Instrument;

use crate::{
    backlog::{Backlog, Waiting},
    committer::Committer,
    metrics::METRICS,
};

const QUEUE: Limits = Limits { items: 32_768, bytes: 32 << 20 };

pub(crate) type Answers = BoxStream<'static, tonic::Result<TxStatusBatch>>;
type Answer = (tonic::Result<TxStatusBatch>, GaugeShare);

/// Returns the stream of answers to `requests`, and a future that supervises the work. The future
/// ends when every request is answered, the caller disconnects, a task fails, or `stop` is
/// cancelled. It then drops `held`.
pub(crate) fn open(
    committer: Arc<Committer>,
    limits: &ResourceLimits,
    requests: Streaming<VcBatch>,
    stop: CancellationToken,
    held: impl Send + 'static,
) -> (Answers, impl Future<Output = ()> + Send + 'static) {
    let (batches_in, batches) = queue::bounded("vc.batches", QUEUE);
    let (answers, answers_out) = queue::bounded::<Answer>("vc.answers", QUEUE);
    let mut tasks = JoinSet::new();
    tasks.spawn(read(requests, batches_in));
    let backlog = Arc::new(Backlog::new(batches, limits.max_transaction_batch_size));
    for _ in 0..limits.max_workers_for_committer.clamp(1, 256) {
        let worker = Worker {
            committer: Arc::clone(&committer),
            backlog: Arc::clone(&backlog),
            answers: answers.clone(),
        };
        tasks.spawn(worker.run());
    }
    let supervise = async move {
        let ended = tokio::select! {
            ended = first_failure(&mut tasks) => ended,
            () = answers.closed() => Ok(()),
            () = stop.cancelled() => Err(Status::unavailable("the VC is stopping")),
        };
        tasks.shutdown().await;
        // Release the lock before the caller sees the stream end, so that its next stream is not
        // refused.
        drop(held);
        if let Err(status) = ended {
            answers.push((Err(status), GaugeShare::new(&METRICS.answers_waiting, 1)), 0);
        }
    };
    (answers_out.into_stream().map(|(answer, _)| answer).boxed(), supervise)
}

async fn first_failure(tasks: &mut JoinSet<tonic::Result<()>>) -> tonic::Result<()> {
    while let Some(ended) = tasks.join_next().await {
        ended.map_err(|error| Status::internal(error.to_string()))??;
    }
    Ok(())
}

async fn read(mut requests: Streaming<VcBatch>, batches: Sender<Waiting>) -> tonic::Result<()> {
    while let Some(batch) = requests.message().await? {
        METRICS.received.inc_by(batch.transactions.len() as u64);
        let waiting = Waiting::new(batch);
        let bytes = waiting.bytes;
        if batches.send(waiting, bytes).await.is_err() {
            break;
        }
    }
    Ok(())
}

struct Worker {
    committer: Arc<Committer>,
    backlog: Arc<Backlog>,
    answers: Sender<Answer>,
}

impl Worker {
    async fn run(self) -> tonic::Result<()> {
        while let Some((joined, in_progress)) = self.backlog.next_commit().await {
            let parents = joined.iter().flat_map(|batch| Context::parse_all(&batch.traces));
            let spans = Spans::under(parents, "vc.commit");
            let scope = spans.first();
            let txs = parse(&joined)?;
            let statuses =
                self.commit(&joined[0].incarnation, &txs, spans).instrument(scope).await?;
            drop(in_progress);
            METRICS.answered(&statuses);

            let refs = txs.into_iter().map(|tx| tx.tx().expect("every ref was checked").into());
            let mut statuses = refs.zip(statuses).map(|(tx, status)| status.of(tx));
            for batch in joined.iter().filter(|batch| !batch.transactions.is_empty()) {
                let status = statuses.by_ref().take(batch.transactions.len()).collect();
                let answer = TxStatusBatch { status };
                let bytes = answer.encoded_len();
                let answer = (Ok(answer), GaugeShare::new(&METRICS.answers_waiting, 1));
                if self.answers.send(answer, bytes).await.is_err() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    async fn commit(
        &self,
        incarnation: &str,
        txs: &[VcTxView<'_>],
        spans: Spans,
    ) -> Result<Vec<ledger::Status>, Error> {
        let spans = spans.number(BATCH_SIZE, txs.len());
        let statuses = self.committer.commit(incarnation, txs, &spans).await;
        statuses.inspect_err(|error| {
            spans.fail(error);
            match error {
                Error::OtherIncarnation => tracing::warn!("ending a stream: {error}"),
                _ => tracing::error!("cannot commit: {}", Causes(error)),
            }
        })
    }
}

/// Parses the transactions of `joined`, and fails if one is invalid protobuf or has no ref.
fn parse(joined: &[VcBatch]) -> tonic::Result<Vec<VcTxView<'_>>> {
    let mut txs = Vec::with_capacity(joined.iter().map(|batch| batch.transactions.len()).sum());
    for (place, encoded) in joined.iter().flat_map(|batch| batch.transactions.iter().enumerate()) {
        let refusal = |fault| Status::invalid_argument(format!("transactions[{place}] {fault}"));
        let tx =
            VcTxView::new(encoded).map_err(|cause| refusal(format!("is malformed: {cause}")))?;
        tx.tx().ok_or_else(|| refusal("has no ref".into()))?;
        txs.push(tx);
    }
    Ok(txs)
}
