//! The batches that wait for a stream's workers, and how they are joined into commits.
//!
//! A commit costs the database less for each row the larger it is, because its sorted keys share
//! more pages. A worker therefore takes all the batches that are waiting. While a large commit is in
//! progress, the database is busy anyway, so the next commit also waits for that one to end, unless
//! it is full sooner. Nothing waits for a timer, and nothing waits for a small commit.

use prost::Message;
use selvage_proto::packed::servicepb::VcBatch;
use selvage_task::queue::Receiver;
use selvage_telemetry::{
    metrics::GaugeShare,
    trace::{Context, Spans},
};
use tokio::sync::{Mutex, RwLock, RwLockReadGuard};

use crate::metrics::METRICS;

/// The most bytes that are joined into one commit.
const JOINED_BYTES_MAX: usize = 32 << 20;
/// A commit of at least this many transactions is large.
const LARGE_MIN: usize = 1000;

pub(crate) struct Backlog {
    /// The lock is held while a commit is being joined, so that workers do not split the backlog.
    queue: Mutex<Receiver<Waiting>>,
    /// Each large commit holds a read lock, so the write lock is free once none is in progress.
    large_commits: RwLock<()>,
    transactions_max: usize,
}

/// A batch in the queue. Its span and its count in the gauge end when a worker takes it.
pub(crate) struct Waiting {
    batch: VcBatch,
    pub(crate) bytes: usize,
    _counted: GaugeShare,
    _queued: Spans,
}

impl Waiting {
    pub(crate) fn new(batch: VcBatch) -> Self {
        let _queued = Spans::under(Context::parse_all(&batch.traces), "vc.queue");
        let _counted = GaugeShare::new(&METRICS.batches_waiting, 1);
        Self { bytes: batch.encoded_len(), batch, _counted, _queued }
    }
}

/// Marks a commit as in progress until it is dropped.
pub(crate) struct InProgress<'a> {
    _large: Option<RwLockReadGuard<'a, ()>>,
}

impl Backlog {
    pub(crate) fn new(queue: Receiver<Waiting>, transactions_max: usize) -> Self {
        Self { queue: queue.into(), large_commits: RwLock::default(), transactions_max }
    }

    /// Waits for the batches of the next commit, which are whole and name the same incarnation.
    /// Returns `None` once the queue is closed and empty.
    pub(crate) async fn next_commit(&self) -> Option<(Vec<VcBatch>, InProgress<'_>)> {
        let queue = self.queue.lock().await;
        let first = queue.recv().await?;
        let (mut transactions, mut bytes) = (first.batch.transactions.len(), first.bytes);
        let mut joined = vec![first];
        while transactions < self.transactions_max {
            let next = tokio::select! {
                biased;
                Some(next) = queue.recv() => next,
                _ = self.large_commits.write() => break,
            };
            let fits = transactions + next.batch.transactions.len() <= self.transactions_max
                && bytes + next.bytes <= JOINED_BYTES_MAX;
            if !fits || next.batch.incarnation != joined[0].batch.incarnation {
                let bytes = next.bytes;
                queue.requeue(next, bytes);
                break;
            }
            transactions += next.batch.transactions.len();
            bytes += next.bytes;
            joined.push(next);
        }
        let _large = match transactions >= LARGE_MIN {
            true => Some(self.large_commits.read().await),
            false => None,
        };
        Some((joined.into_iter().map(|waiting| waiting.batch).collect(), InProgress { _large }))
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use selvage_task::queue::{self, Limits};

    use super::*;

    /// Returns a backlog, and a function that adds a batch of some size and incarnation to it.
    fn backlog(transactions_max: usize) -> (Backlog, impl Fn(usize, &str)) {
        let (sender, queue) = queue::bounded("test", Limits { items: 100, bytes: usize::MAX });
        let add = move |size, incarnation: &str| {
            let transactions = vec![Default::default(); size];
            let batch = VcBatch { transactions, incarnation: incarnation.into(), traces: vec![] };
            sender.push(Waiting::new(batch), 1);
        };
        (Backlog::new(queue, transactions_max), add)
    }

    /// Polls `next` once, and returns the sizes of its batches if it is ready.
    fn ready<'a>(
        next: impl Future<Output = Option<(Vec<VcBatch>, InProgress<'a>)>>,
    ) -> Option<(Vec<usize>, InProgress<'a>)> {
        let (joined, in_progress) = next.now_or_never()??;
        Some((joined.iter().map(|batch| batch.transactions.len()).collect(), in_progress))
    }

    #[test]
    fn waiting_batches_are_joined_whole_and_within_one_incarnation() {
        let (backlog, add) = backlog(10);
        for (size, incarnation) in [(4, "a"), (6, "a"), (1, "a"), (30, "a"), (1, "a"), (1, "b")] {
            add(size, incarnation);
        }
        // All of these commits stay in progress, and none of them delays the next.
        let (sizes, _in_progress): (Vec<_>, Vec<_>) =
            std::iter::from_fn(|| ready(backlog.next_commit())).unzip();
        assert_eq!(sizes, [vec![4, 6], vec![1], vec![30], vec![1], vec![1]]);
    }

    #[test]
    fn commit_behind_a_large_one_grows_until_that_ends_or_it_is_full() {
        let (backlog, add) = backlog(2 * LARGE_MIN);
        add(LARGE_MIN, "");
        let (_, large) = ready(backlog.next_commit()).unwrap();

        let mut next = pin!(backlog.next_commit());
        add(LARGE_MIN, "");
        assert!(ready(&mut next).is_none());
        add(LARGE_MIN, "");
        assert_eq!(ready(next).unwrap().0, [LARGE_MIN, LARGE_MIN]);

        let mut next = pin!(backlog.next_commit());
        for size in [1, 2] {
            add(size, "");
            assert!(ready(&mut next).is_none());
        }
        drop(large);
        assert_eq!(ready(next).unwrap().0, [1, 2]);
    }
}
