//! One stream: batches are read into a queue, judged on all cores, and answered in order.
//!
//! There is no timer. Whatever has queued up while the cores were busy is judged together, which
//! makes each signature cheaper; an idle stream judges a lone transaction at once.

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
    trace::{BATCH_SIZE, Context, Spans},
};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use crate::metrics::{Active, METRICS};

const QUEUED_BATCHES_MAX: usize = 256;
/// Room for the next round. A longer backlog gains nothing here, and waits in the coordinator.
const QUEUED_BYTES_PER_THREAD: usize = 512 << 10;
/// Queued batches are joined until they give each thread this many transactions.
const JOINED_PER_THREAD: usize = 512;
/// The least that is worth waking another thread for.
const SHARE_MIN: usize = 8;
/// Beyond this a larger share is no cheaper, and only spreads the work less evenly.
const SHARE_MAX: usize = 128;
/// A lone transaction up to this size is judged in place, as waking another thread usually takes
/// longer. At worst it holds twenty BLS signatures, or earns its key a table.
const SLIGHT_BYTES_MAX: usize = 2 << 10;

type Answer = tonic::Result<TxStatusBatch>;

/// A stream's answers, and the work that produces them.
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
        let _active = Active::new(&METRICS.streams, 1);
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

struct Arrival {
    batch: VerifierBatch,
    bytes: usize,
    active: Active,
    _queued: Spans,
}

async fn read(mut requests: Streaming<VerifierBatch>, queue: Sender<Arrival>) -> tonic::Result<()> {
    while let Some(batch) = requests.message().await? {
        METRICS.received.inc_by(batch.requests.len() as i64);
        let active = Active::new(&METRICS.requests, batch.requests.len());
        let bytes = batch.encoded_len();
        let _queued = Spans::under(Context::beside(&batch.traces), "verifier.queue");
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
        let judged;
        if round.is_slight() {
            judged = judge(&policies, &round.txs).map(|status| vec![TxStatusBatch { status }]);
        } else {
            let (done, outcome) = oneshot::channel();
            pool.spawn(move || drop(done.send((round.judge(&mut policies), policies))));
            (judged, policies) =
                outcome.await.map_err(|_| Status::internal("a thread has failed"))?;
        }
        drop(checking);

        for batch in judged? {
            METRICS.answered.inc_by(batch.status.len() as i64);
            let bytes = batch.encoded_len();
            answers.send(Ok(batch), bytes).await.map_err(|_| Status::cancelled("nobody reads"))?;
        }
    }
    Ok(())
}

fn refusal(error: impl Error + 'static) -> Status {
    tracing::warn!("ending a stream: {}", Causes(&error));
    Status::invalid_argument(Causes(&error).to_string())
}

/// Consecutive batches that are judged together, by the same policies.
#[derive(Default)]
struct Round {
    update: Option<VerifierUpdates>,
    txs: Vec<Bytes>,
    /// How many of `txs` each batch brought.
    sizes: Vec<usize>,
    active: Vec<Active>,
    traces: Vec<Context>,
}

impl Round {
    fn gather(mut first: Arrival, backlog: &Receiver<Arrival>, txs_wanted: usize) -> Self {
        let mut round = Self { update: first.batch.update.take(), ..Self::default() };
        round.add(first);
        // Nothing is read meanwhile, so the queue's limits bound the round too.
        while round.txs.len() < txs_wanted
            && let Some(next) = backlog.try_recv()
        {
            if next.batch.update.as_ref().is_some_and(|update| *update != Default::default()) {
                let bytes = next.bytes;
                backlog.put_back(next, bytes);
                break;
            }
            round.add(next);
        }
        round
    }

    fn add(&mut self, mut arrival: Arrival) {
        self.sizes.push(arrival.batch.requests.len());
        self.txs.append(&mut arrival.batch.requests);
        self.traces.extend(Context::beside(&arrival.batch.traces));
        self.active.push(arrival.active);
    }

    fn is_slight(&self) -> bool {
        self.update.is_none() && matches!(&self.txs[..], [tx] if tx.len() <= SLIGHT_BYTES_MAX)
    }

    /// One answer for each batch that had requests. Runs on the pool.
    fn judge(self, policies: &mut PolicySet) -> tonic::Result<Vec<TxStatusBatch>> {
        if let Some(update) = &self.update {
            policies.apply(update).map_err(refusal)?;
        }
        let share = self.txs.len().div_ceil(rayon::current_num_threads());
        let shares = self.txs.par_chunks(share.clamp(SHARE_MIN, SHARE_MAX));
        let statuses: Vec<_> = shares.map(|txs| judge(policies, txs)).collect::<Result<_, _>>()?;

        let mut statuses = statuses.into_iter().flatten();
        let sizes = self.sizes.into_iter().filter(|size| *size > 0);
        Ok(sizes
            .map(|size| TxStatusBatch { status: statuses.by_ref().take(size).collect() })
            .collect())
    }
}

/// Transactions are decoded only here, a share at a time, so they never leave this core's cache.
fn judge(policies: &PolicySet, encoded: &[Bytes]) -> tonic::Result<Vec<TxStatus>> {
    let txs = encoded.iter().map(|tx| decode::<TxWithRef>(tx.clone()).map_err(refusal));
    let txs = txs.collect::<Result<Vec<_>, _>>()?;
    let statuses = policies.judge(&txs).into_iter().zip(txs);
    Ok(statuses.map(|(status, tx)| TxStatus { r#ref: tx.r#ref, status: status.0 }).collect())
}
