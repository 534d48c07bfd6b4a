//! The VC's metrics. They have Fabric-X's names where they mean the same.

use std::{sync::LazyLock, time::Instant};

use selvage_ledger::Status;
use selvage_telemetry::metrics::{Counter, Gauge, Histogram, register, seconds};

pub(crate) struct Metrics {
    pub(crate) received: Counter,
    processed: Counter,
    committed: Counter,
    duplicates: Counter,
    conflicts: Counter,
    pub(crate) wrong_guesses: Counter,
    pub(crate) batches_waiting: Gauge,
    pub(crate) answers_waiting: Gauge,
    pub(crate) preparer: Histogram,
    pub(crate) validator: Histogram,
    pub(crate) committer: Histogram,
    pub(crate) look_up: Histogram,
    pub(crate) commit: Histogram,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let counter = |name, help| register(&format!("vcservice_{name}"), help, Counter::default());
    let queue =
        |name, help| register(&format!("vcservice_{name}_queue_size"), help, Gauge::default());
    let latency =
        |name, help| register(&format!("vcservice_{name}_latency_seconds"), help, seconds());
    Metrics {
        received: counter("grpc_received_transaction", "Transactions received"),
        processed: counter("grpc_processed_transaction", "Transactions answered"),
        committed: counter("committed_transaction", "Answers with status 1"),
        duplicates: counter("duplicate_transaction", "Answers with status 100"),
        conflicts: counter("mvcc_conflict", "Answers with status 3"),
        wrong_guesses: counter("wrong_guess", "Commits tried without reading, and then repeated"),
        batches_waiting: queue("preparer_input", "Batches waiting for a worker"),
        answers_waiting: queue("txstatus_output", "Answers waiting to be sent"),
        preparer: latency("preparer_tx_batch", "Time to parse a batch"),
        validator: latency("validator_tx_batch", "Time to decide a batch in memory"),
        committer: latency("committer_tx_batch", "Time from taking a batch up to its statuses"),
        look_up: latency("database_tx_batch_validation", "Time to read statuses and versions"),
        commit: latency("database_tx_batch_commit", "Time of one attempt to commit"),
    }
});

impl Metrics {
    pub(crate) fn answered(&self, statuses: &[Status]) {
        let count = |wanted| statuses.iter().filter(|status| **status == wanted).count() as u64;
        self.processed.inc_by(statuses.len() as u64);
        self.committed.inc_by(count(Status::COMMITTED));
        self.duplicates.inc_by(count(Status::DUPLICATE_TX_ID));
        self.conflicts.inc_by(count(Status::MVCC_CONFLICT));
    }
}

/// Records in a histogram the time from its creation until it is dropped.
pub(crate) struct Timer(&'static Histogram, Instant);

impl Timer {
    pub(crate) fn start(histogram: &'static Histogram) -> Self {
        Self(histogram, Instant::now())
    }

    pub(crate) fn time<T>(histogram: &'static Histogram, work: impl FnOnce() -> T) -> T {
        let _timer = Self::start(histogram);
        work()
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.observe(self.1.elapsed().as_secs_f64());
    }
}
