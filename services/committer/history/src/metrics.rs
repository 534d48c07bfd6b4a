//! The service's counters and histograms. Its gauges are in `index.rs`, since each chain has its own.

use std::sync::LazyLock;

use selvage_telemetry::metrics::{Counter, Family, Histogram, register, seconds};

pub(crate) struct Metrics {
    pub(crate) requests: Family<Counter>,
    pub(crate) request_seconds: Family<Histogram>,
    pub(crate) failures: Family<Counter>,
    pub(crate) events: Counter,
    pub(crate) batch_seconds: Histogram,
    pub(crate) rebuilds: Counter,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    requests: register("history_requests", "Requests, by route", Family::default()),
    request_seconds: register(
        "history_request_seconds",
        "Time to answer a request, by route",
        Family::new_with_constructor(seconds),
    ),
    failures: register(
        "history_failed_requests",
        "Valid requests that could not be answered, by cause",
        Family::default(),
    ),
    events: register("history_indexed_events", "Events added to the index", Counter::default()),
    batch_seconds: register("history_batch_seconds", "Time to index a batch of blocks", seconds()),
    rebuilds: register("history_rebuilds", "Times that an index was discarded", Counter::default()),
});
