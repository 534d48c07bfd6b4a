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

/// Registers the metrics, so that they are exported before the first stream opens.
pub(crate) fn register() {
    LazyLock::force(&METRICS);
}

/// Adds a count to a gauge until it is dropped, so that the gauge is correct however a stream ends.
pub(crate) struct GaugeGuard(&'static Gauge, i64);

impl GaugeGuard {
    pub(crate) fn new(gauge: &'static Gauge, count: usize) -> Self {
        gauge.inc_by(count as i64);
        Self(gauge, count as i64)
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec_by(self.1);
    }
}
