//! The registry of the process's Prometheus metrics.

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

/// A family of metrics with one label. The label's values must come from a fixed set.
pub type Family<M> = family::Family<[(&'static str, &'static str); 1], M, fn() -> M>;

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(readings::Sources));
    Mutex::new(registry)
});

/// Registers a metric, and returns it. Call this once per name, from a `LazyLock`. A counter's name
/// gets the suffix `_total`.
pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().register(name, help, metric.clone());
    metric
}

/// Returns a histogram for durations in seconds, with buckets from 100 µs to about 50 s.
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

/// One holder's contribution to a gauge. It is subtracted when this is dropped, so the gauge stays
/// correct however the holder's work ends.
pub struct GaugeShare {
    gauge: &'static Gauge,
    part: i64,
}

impl GaugeShare {
    /// Adds `part` to `gauge`.
    pub fn new(gauge: &'static Gauge, part: usize) -> Self {
        gauge.inc_by(part as i64);
        Self { gauge, part: part as i64 }
    }

    /// Changes this holder's contribution to `part`.
    pub fn set(&mut self, part: usize) {
        self.gauge.inc_by(part as i64 - self.part);
        self.part = part as i64;
    }
}

impl Drop for GaugeShare {
    fn drop(&mut self) {
        self.set(0);
    }
}
