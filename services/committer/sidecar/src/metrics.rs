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
    pub fetched: Counter,
    pub fetch_failures: Family<Counter>,
    pub notifier_streams: Gauge,
    pub awaited_ids: Gauge,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let counter = |name, help| register(&format!("sidecar_{name}"), help, Counter::default());
    let family = |name, help| register(&format!("sidecar_{name}"), help, Family::default());
    let gauge = |name, help| register(&format!("sidecar_{name}"), help, Gauge::default());
    let time = |name, help| register(&format!("sidecar_{name}"), help, metrics::seconds());
    Metrics {
        sent: counter("grpc_coordinator_sent_transaction", "Transactions sent to the coordinator"),
        waiting: gauge("relay_waiting_transactions_queue_size", "Transactions awaiting a status"),
        statuses: family("ledger_transaction", "Entries added to the ledger, by status"),
        height: gauge("ledger_block_height", "Blocks in the ledger"),
        append_seconds: time("ledger_append_block_seconds", "Time to add a block to the ledger"),
        block_seconds: time("block_latency_seconds", "Time from receiving a block to storing it"),
        sessions_failed: counter("coordinator_connection_failure", "Failed coordinator sessions"),
        source_changes: family("delivery_source_change", "Switches to another orderer, by reason"),
        fetched: counter("ledger_fetched_block", "Pruned blocks fetched from an orderer again"),
        fetch_failures: family("ledger_fetch_failure", "Failed requests for pruned blocks"),
        notifier_streams: gauge("notifier_active_streams", "Open notification streams"),
        awaited_ids: gauge("notifier_pending_tx_ids", "Ids that subscribers are waiting for"),
    }
});
