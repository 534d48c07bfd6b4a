//! The verifier's metrics, under Fabric-X's names.

use std::sync::LazyLock;

use selvage_telemetry::metrics::{self, Gauge};

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let gauge = |name, help| metrics::register(name, help, Gauge::default());
    Metrics {
        // These two only increase, but they are gauges. As counters their names would end in
        // `_total`, and dashboards made for Fabric-X would not find them.
        received: gauge("verifier_server_tx_input_throughput", "Transactions received"),
        answered: gauge("verifier_server_tx_output_throughput", "Transactions answered"),
        streams: gauge("verifier_server_grpc_active_streams", "Open streams"),
        requests: gauge(
            "verifier_server_parallel_executor_active_requests",
            "Transactions received and not yet answered",
        ),
    }
});

pub(crate) struct Metrics {
    pub(crate) received: Gauge,
    pub(crate) answered: Gauge,
    pub(crate) streams: Gauge,
    pub(crate) requests: Gauge,
}
