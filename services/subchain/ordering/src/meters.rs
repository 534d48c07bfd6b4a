//! The service's metrics. Chains in one process add up.

use std::sync::LazyLock;

use selvage_telemetry::metrics::{self, Counter, Family, Gauge, Histogram};

use crate::Admission;

#[derive(Clone)]
pub(crate) struct Meters {
    pub(crate) received: Family<Counter>,
    pub(crate) certified: Counter,
    pub(crate) rejected: Counter,
    pub(crate) committed: Counter,
    pub(crate) blocks: Counter,
    pub(crate) mended: Counter,
    pub(crate) batch_size: Histogram,
    pub(crate) admission: Histogram,
    pub(crate) latency: Histogram,
    pub(crate) processing: Histogram,
    pub(crate) journal_sync: Histogram,
    pub(crate) unsealed: Gauge,
    pub(crate) leading: Gauge,
}

impl Default for Meters {
    fn default() -> Self {
        Self {
            received: Family::new_with_constructor(Counter::default),
            certified: Counter::default(),
            rejected: Counter::default(),
            committed: Counter::default(),
            blocks: Counter::default(),
            mended: Counter::default(),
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

impl Meters {
    pub(crate) fn count(&self, admission: Admission) {
        let outcome = match admission {
            Admission::Accepted => "accepted",
            Admission::Duplicate => "duplicate",
            Admission::IdConflict | Admission::NonceReused => "conflict",
            Admission::Stale | Admission::Malformed | Admission::TooLarge => "invalid",
            Admission::Backpressure => "backpressure",
            Admission::Lockdown => "lockdown",
            Admission::Unavailable => "unavailable",
            Admission::Unknown => "unknown",
        };
        self.received.get_or_create(&[("outcome", outcome)]).inc();
    }

    /// The ones on the process's page.
    pub(crate) fn exported() -> Self {
        static EXPORTED: LazyLock<Meters> = LazyLock::new(|| {
            let meters = Meters::default();
            macro_rules! export {
                ($($field:ident: $name:literal $help:literal,)*) => {$(
                    metrics::register(concat!("ordering_", $name), $help, meters.$field.clone());
                )*};
            }
            export! {
                received: "events_received" "Submissions to this replica, by what became of them",
                certified: "events_certified" "Entries that passed the rules on this replica",
                rejected: "events_rejected" "Rejections stored",
                committed: "events_committed" "Submitted entries in the blocks stored",
                blocks: "blocks_created" "Blocks of submitted entries stored",
                mended: "repairs" "Segments mended from other replicas, and rejoins after damage",
                batch_size: "batch_size" "Submitted entries in each block stored",
                admission: "admission_seconds" "From a submission's receipt to its answer",
                latency: "latency_seconds" "From an entry's receipt to the storing of its block",
                processing: "processing_seconds" "Each pass of certifying, cutting and signing",
                journal_sync: "journal_sync_seconds" "Each sync of the journal",
                unsealed: "unsealed_entries" "Entries that are accepted and await their verdict",
                leading: "leading" "Chains that this replica leads",
            }
            meters
        });
        EXPORTED.clone()
    }
}
