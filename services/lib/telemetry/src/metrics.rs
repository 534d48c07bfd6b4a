//! The process's Prometheus metrics.

mod readings;

use std::sync::LazyLock;

use parking_lot::Mutex;
pub use prometheus_client::metrics::{counter::Counter, gauge::Gauge, histogram::Histogram};
use prometheus_client::{
    encoding::text,
    metrics::{family, histogram::exponential_buckets},
    registry::{Metric, Registry},
};

pub use self::readings::{Observed, Readings, observe, observe_disk};

/// Metrics told apart by one label, whose values come from a fixed set.
pub type Family<M> = family::Family<[(&'static str, &'static str); 1], M, fn() -> M>;

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(readings::Sources));
    Mutex::new(registry)
});

/// Adds a metric to the process's page. Call it once per name, from a `LazyLock`. A counter's name
/// gains `_total`.
pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().register(name, help, metric.clone());
    metric
}

/// A histogram of seconds, from 100 µs to about 50 s.
pub fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.0001, 2.0, 20))
}

/// Renders every metric as OpenMetrics text. It performs blocking I/O, so call it outside the
/// async runtime.
pub fn page() -> String {
    let mut page = String::new();
    text::encode(&mut page, &REGISTRY.lock()).expect("writing to a string cannot fail");
    page
}
