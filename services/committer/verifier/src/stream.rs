//! Serves one stream: batches are read into a queue, verified on all cores, and answered in order.
//!
//! Nothing waits for a timer. The batches that queue up while the cores are busy are verified
//! together, which lowers the cost of each signature. On an idle stream, a single transaction is
//! verified at once.

use std::{error::Error, sync::Arc};

use bytes::Bytes;
use prost::Message;
use rayon::{ThreadPool, prelude::*};
use selvage_policy::PolicySet;
use selvage_proto::{
    committerpb::{TxStatus, TxStatusBatch},
    decode,
    packed::servicepb::VerifierBatch,
    servicepb::{TxWithRef, VerifierUpdates},
};
use selvage_task::queue::{self, Limits, Receiver, Sender};
use selvage_telemetry::{
    Causes,
    metrics::GaugeShare,
    trace::{BATCH_SIZE, Context, Spans},
};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use crate::metrics::METRICS;

const QUEUED_BATCHES_MAX: usize = 256;
/// The queue's size for each thread, which is enough for the next round. A longer backlog would not
/// improve throughput, so it stays in the coordinator.
const QUEUED_BYTES_PER_THREAD: usize = 512 << 10;
/// Queued batches are joined until they give each thread this many transactions.
const JOINED_PER_THREAD: usize = 512;
/// The fewest transactions that are worth giving to another thread.
const CHUNK_MIN: usize = 8;
/// The most transactions in one thread's chunk. A larger chunk is no cheaper for each signature,
/// and spreads the work less evenly.
const CHUNK_MAX: usize = 128;
/// A single transaction of up to this size is verified on the async thread, because waking a pool
/// thread usually takes longer. In the worst case it has twenty BLS signatures, or causes a key's
/// table to be computed.
const INLINE_BYTES_MAX: usize = 2 << 10;

type Answer = tonic::Result<TxStatusBatch>;

/// Returns the answers to `requests`, and the future that produces them.
pub(crate) fn open(
    requests: Streaming<VerifierBatch>,
    policies: PolicySet,
    pool: Arc<ThreadPool>,
    stop: CancellationToken,
) -> (Receiver<Answer>, impl Future<Output = ()>) {
    let bytes = QUEUED_BYTES_PER_THREAD * pool.current_num_threads();
    let limits = Limits { items: QUEUED_BATCHES_MAX, bytes };
    let (answers, answered) = queue::bounded("verifier.answers", limits);
    let work = async move {
        let _active = GaugeShare::new(&METRICS.streams, 1);
        let (arrivals, backlog) = queue::bounded("verifier.requests", limits);
        let served = async {
            tokio::try_join!(read(requests, arrivals), answer(backlog, policies, &pool, &answers))
        };
        let end = tokio::select! {
            () = answers.closed() => None,
            () = stop.cancelled() => Some(Status::unavailable("the verifier is stopping")),
            served = served => served.err(),
        };
        if let Some(status) = end {
            answers.push(Err(status), 0);
        }
    };
    (answered, work)
}

/// A batch in the queue.
struct Arrival {
    batch: VerifierBatch,
    bytes: usize,
    active: GaugeShare,
    _queued: Spans,
}

async fn read(mut requests: Streaming<VerifierBatch>, queue: Sender<Arrival>) -> tonic::Result<()> {
    while let Some(batch) = requests.message().await? {
        METRICS.received.inc_by(batch.requests.len() as i64);
        let active = GaugeShare::new(&METRICS.requests, batch.requests.len());
        let bytes = batch.encoded_len();
        let _queued = Spans::under(Context::parse_all(&batch.traces), "verifier.queue");
        if queue.send(Arrival { batch, bytes, active, _queued }, bytes).await.is_err() {
            break;
        }
    }
    Ok(())
}

async fn answer(
    backlog: Receiver<Arrival>,
    mut policies: PolicySet,
    pool: &ThreadPool,
    answers: &Sender<Answer>,
) -> tonic::Result<()> {
    while let Some(first) = backlog.recv().await {
        let mut round =
            Round::gather(first, &backlog, JOINED_PER_THREAD * pool.current_num_threads());
        let _active = std::mem::take(&mut round.active);
        let checking = Spans::under(round.traces.drain(..), "verifier.check");
        let checking = checking.number(BATCH_SIZE, round.txs.len());
        let verified;
        if round.fits_inline() {
            verified = verify(&policies, &round.txs).map(|status| vec![TxStatusBatch { status }]);
        } else {
            let (done, outcome) = oneshot::channel();
            pool.spawn(move || drop(done.send((round.verify(&mut policies), policies))));
            (verified, policies) =
                outcome.await.map_err(|_| Status::internal("a verifier thread has failed"))?;
        }
        drop(checking);

        for batch in verified? {
            METRICS.answered.inc_by(batch.status.len() as i64);
            let bytes = batch.encoded_len();
            let sent = answers.send(Ok(batch), bytes).await;
            sent.map_err(|_| Status::cancelled("the caller has gone"))?;
        }
    }
    Ok(())
}

fn refusal(error: impl Error + 'static) -> Status {
    tracing::warn!("ending a stream: {}", Causes(&error));
    Status::invalid_argument(Causes(&error).to_string())
}

/// Consecutive batches that are verified together, under the same policies.
#[derive(Default)]
struct Round {
    update: Option<VerifierUpdates>,
    txs: Vec<Bytes>,
    /// How many of `txs` came from each batch.
    sizes: Vec<usize>,
    active: Vec<GaugeShare>,
    traces: Vec<Context>,
}

impl Round {
    /// Joins `first` with the queued batches after it, until there are `txs_wanted` transactions or
    /// a batch changes the policies.
    fn gather(mut first: Arrival, backlog: &Receiver<Arrival>, txs_wanted: usize) -> Self {
        let mut round = Self { update: first.batch.update.take(), ..Self::default() };
        round.add(first);
        // The stream is not read during this loop, so the queue's limits also bound the round.
        while round.txs.len() < txs_wanted
            && let Some(next) = backlog.try_recv()
        {
            if next.batch.update.as_ref().is_some_and(|update| *update != Default::default()) {
                let bytes = next.bytes;
                backlog.requeue(next, bytes);
                break;
            }
            round.add(next);
        }
        round
    }

    fn add(&mut self, mut arrival: Arrival) {
        self.sizes.push(arrival.batch.requests.len());
        self.txs.append(&mut arrival.batch.requests);
        self.traces.extend(Context::parse_all(&arrival.batch.traces));
        self.active.push(arrival.active);
    }

    fn fits_inline(&self) -> bool {
        self.update.is_none() && matches!(&self.txs[..], [tx] if tx.len() <= INLINE_BYTES_MAX)
    }

    /// Applies the round's policy update and verifies its transactions. Returns one answer for each
    /// batch that had transactions. It must run on the thread pool.
    fn verify(self, policies: &mut PolicySet) -> tonic::Result<Vec<TxStatusBatch>> {
        if let Some(update) = &self.update {
            policies.apply(update).map_err(refusal)?;
        }
        let chunk = self.txs.len().div_ceil(rayon::current_num_threads());
        let chunks = self.txs.par_chunks(chunk.clamp(CHUNK_MIN, CHUNK_MAX));
        let statuses: Vec<_> = chunks.map(|txs| verify(policies, txs)).collect::<Result<_, _>>()?;

        let mut statuses = statuses.into_iter().flatten();
        let sizes = self.sizes.into_iter().filter(|size| *size > 0);
        Ok(sizes
            .map(|size| TxStatusBatch { status: statuses.by_ref().take(size).collect() })
            .collect())
    }
}

/// Decodes and verifies one chunk of transactions. Decoding happens here so that the decoded data
/// stays in this core's cache.
fn verify(policies: &PolicySet, encoded: &[Bytes]) -> tonic::Result<Vec<TxStatus>> {
    let txs = encoded.iter().map(|tx| decode::<TxWithRef>(tx.clone()).map_err(refusal));
    let txs = txs.collect::<Result<Vec<_>, _>>()?;
    let statuses = policies.judge(&txs).into_iter().zip(txs);
    Ok(statuses.map(|(status, tx)| TxStatus { r#ref: tx.r#ref, status: status.0 }).collect())
}
