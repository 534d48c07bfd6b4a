//! The query service's metrics. They have Fabric-X's names where they mean the same.

use std::sync::LazyLock;

use selvage_telemetry::metrics::{Counter, Family, Gauge, Histogram, register, seconds};

pub(crate) struct Metrics {
    pub(crate) requests: Family<Counter>,
    pub(crate) latency: Family<Histogram>,
    pub(crate) keys_requested: Counter,
    pub(crate) keys_responded: Counter,
    pub(crate) views: Gauge,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    requests: register("queryservice_grpc_requests", "Calls, by method", Family::default()),
    latency: register(
        "queryservice_grpc_requests_latency_seconds",
        "Time to answer, by method",
        Family::new_with_constructor(seconds),
    ),
    keys_requested: register(
        "queryservice_grpc_key_requested",
        "Keys and ids asked for",
        Counter::default(),
    ),
    keys_responded: register(
        "queryservice_grpc_key_responded",
        "Keys and ids found",
        Counter::default(),
    ),
    views: register("queryservice_active_views", "Open views", Gauge::default()),
});
