//! The sidecar's metrics, under Fabric-X's names where it has them.

use std::sync::LazyLock;

use selvage_telemetry::metrics::{self, Counter, Family, Gauge, Histogram, register};

pub(crate) struct Metrics {
    pub sent: Counter,
    pub waiting: Gauge,
    pub statuses: Family<Counter>,
    pub height: Gauge,
    pub append_seconds: Histogram,
    pub block_seconds: Histogram,
    pub sessions_failed: Counter,
    pub source_changes: Family<Counter>,
    pub notifier_streams: Gauge,
    pub awaited_ids: Gauge,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    sent: register(
        "sidecar_grpc_coordinator_sent_transaction",
        "Transactions sent to the coordinator",
        Counter::default(),
    ),
    waiting: register(
        "sidecar_relay_waiting_transactions_queue_size",
        "Transactions that await their status",
        Gauge::default(),
    ),
    statuses: register(
        "sidecar_ledger_transaction",
        "Entries added to the ledger, by status",
        Family::default(),
    ),
    height: register("sidecar_ledger_block_height", "Blocks in the ledger", Gauge::default()),
    append_seconds: register(
        "sidecar_ledger_append_block_seconds",
        "Time to add a block to the ledger",
        metrics::seconds(),
    ),
    block_seconds: register(
        "sidecar_block_latency_seconds",
        "From a block's arrival to its place in the ledger",
        metrics::seconds(),
    ),
    sessions_failed: register(
        "sidecar_coordinator_connection_failure",
        "Failed attempts to work with the coordinator",
        Counter::default(),
    ),
    source_changes: register(
        "sidecar_delivery_source_change",
        "Times that an orderer was left for another, by reason",
        Family::default(),
    ),
    notifier_streams: register(
        "sidecar_notifier_active_streams",
        "Open notification streams",
        Gauge::default(),
    ),
    awaited_ids: register(
        "sidecar_notifier_pending_tx_ids",
        "Ids that subscribers await",
        Gauge::default(),
    ),
});
