//! The coordinator's metrics, under Fabric-X's names.

use std::sync::LazyLock;

use selvage_task::queue;
use selvage_telemetry::metrics::{Counter, Family, Gauge, register};

pub(crate) struct Metrics {
    pub(crate) received: Counter,
    pub(crate) committed: Family<Counter>,
    pub(crate) graph_size: Gauge,
    pub(crate) dependents: Gauge,
    pub(crate) verifiers: PoolMetrics,
    pub(crate) vcs: PoolMetrics,
}

pub(crate) struct PoolMetrics {
    pub(crate) processed: Counter,
    pub(crate) retried: Counter,
    pub(crate) failures: Counter,
    pub(crate) connected: Gauge,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    for (channel, name) in [
        ("coordinator.free", "coordinator_verifier_input_tx_batch_queue_size"),
        ("coordinator.verified", "coordinator_verifier_output_validated_tx_batch_queue_size"),
        ("coordinator.finished", "coordinator_vcservice_output_validated_tx_batch_queue_size"),
        ("coordinator.statuses", "coordinator_vcservice_output_tx_status_batch_queue_size"),
    ] {
        register(name, &format!("Batches in the queue {channel}"), queue::depth(channel));
    }
    let gauge = |name, help| register(name, help, Gauge::default());
    let (received, committed) =
        ("coordinator_grpc_received_transaction", "coordinator_grpc_committed_transaction");
    Metrics {
        received: register(received, "Entries received", Counter::default()),
        committed: register(committed, "Final statuses, by status", Family::default()),
        graph_size: gauge("coordinator_global_dependency_graph_size", "Unfinished entries"),
        dependents: gauge(
            "coordinator_dependency_graph_dependent_transactions_queue_size",
            "Entries that are waiting for another entry",
        ),
        verifiers: PoolMetrics::named("coordinator_verifier"),
        vcs: PoolMetrics::named("coordinator_vcservice"),
    }
});

impl PoolMetrics {
    fn named(prefix: &str) -> Self {
        let counter = |name, help| register(&format!("{prefix}_{name}"), help, Counter::default());
        Self {
            processed: counter(
                "transaction_processed",
                "Entries that the pool's instances answered",
            ),
            retried: counter("retired_transaction", "Entries sent again after a broken stream"),
            failures: counter("connection_failure", "Broken streams"),
            connected: register(&format!("{prefix}_connected"), "Open streams", Gauge::default()),
        }
    }
}
