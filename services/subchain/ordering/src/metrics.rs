//! The service's counters and histograms. All chains of a process share them.

use std::sync::LazyLock;

use selvage_telemetry::metrics::{self, Counter, Family, Gauge, Histogram};

use crate::Admission;

#[derive(Clone)]
pub(crate) struct Metrics {
    pub(crate) received: Family<Counter>,
    pub(crate) certified: Counter,
    pub(crate) rejected: Counter,
    pub(crate) committed: Counter,
    pub(crate) blocks: Counter,
    pub(crate) repairs: Counter,
    pub(crate) batch_size: Histogram,
    pub(crate) admission: Histogram,
    pub(crate) latency: Histogram,
    pub(crate) processing: Histogram,
    pub(crate) journal_sync: Histogram,
    pub(crate) unsealed: Gauge,
    pub(crate) leading: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            received: Family::new_with_constructor(Counter::default),
            certified: Counter::default(),
            rejected: Counter::default(),
            committed: Counter::default(),
            blocks: Counter::default(),
            repairs: Counter::default(),
            batch_size: Histogram::new([1., 2., 5., 10., 20., 50., 100., 200., 500., 1e3, 1e4]),
            admission: metrics::seconds(),
            latency: metrics::seconds(),
            processing: metrics::seconds(),
            journal_sync: metrics::seconds(),
            unsealed: Gauge::default(),
            leading: Gauge::default(),
        }
    }
}

impl Metrics {
    /// Counts submissions by outcome, with one lookup for each run of equal outcomes.
    pub(crate) fn count(&self, admissions: &[Admission]) {
        for run in admissions.chunk_by(|a, b| a == b) {
            let outcome = match run[0] {
                Admission::Accepted => "accepted",
                Admission::Duplicate => "duplicate",
                Admission::IdConflict | Admission::NonceReused => "conflict",
                Admission::Stale | Admission::Malformed | Admission::TooLarge => "invalid",
                Admission::Backpressure => "backpressure",
                Admission::Reserved => "reserved",
                Admission::Lockdown => "lockdown",
                Admission::Unavailable => "unavailable",
                Admission::Unknown => "unknown",
            };
            self.received.get_or_create(&[("outcome", outcome)]).inc_by(run.len() as u64);
        }
    }

    /// Returns the instance that is registered on the process's metrics page.
    pub(crate) fn exported() -> Self {
        static EXPORTED: LazyLock<Metrics> = LazyLock::new(|| {
            let metrics = Metrics::default();
            macro_rules! export {
                ($($field:ident: $name:literal $help:literal,)*) => {$(
                    metrics::register(concat!("ordering_", $name), $help, metrics.$field.clone());
                )*};
            }
            export! {
                received: "events_received" "Submissions to this replica, by outcome",
                certified: "events_certified" "Entries that passed the rules on this replica",
                rejected: "events_rejected" "Rejections stored",
                committed: "events_committed" "Submitted entries in the blocks stored",
                blocks: "blocks_created" "Blocks of submitted entries stored",
                repairs: "repairs" "Damaged files that were repaired, and rejoins after damage",
                batch_size: "batch_size" "Submitted entries in each block stored",
                admission: "admission_seconds" "Time from receiving a submission to answering it",
                latency: "latency_seconds" "Time from receiving an entry to storing its block",
                processing: "processing_seconds" "Duration of each pass of certifying, cutting and signing",
                journal_sync: "journal_sync_seconds" "Duration of each sync of the journal",
                unsealed: "unsealed_entries" "Accepted entries that are not yet in a block or rejected",
                leading: "leading" "Chains that this replica leads",
            }
            metrics
        });
        EXPORTED.clone()
    }
}
