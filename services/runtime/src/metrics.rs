//! The process's Prometheus metrics, and the listener that shows them.

mod readings;

use std::sync::LazyLock;

use axum::{Router, http::StatusCode, http::header::CONTENT_TYPE, routing::get};
use parking_lot::Mutex;
pub use prometheus_client::metrics::{counter::Counter, gauge::Gauge, histogram::Histogram};
use prometheus_client::{
    encoding::text,
    metrics::{family, histogram::exponential_buckets},
    registry::{Metric, Registry},
};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

pub(crate) use self::readings::observe_certificate;
pub use self::readings::{Observed, Readings, observe, observe_disk};
use crate::{Listener, Readiness};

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

/// Blocks.
fn page() -> String {
    let mut page = String::new();
    text::encode(&mut page, &REGISTRY.lock()).expect("writing to a string cannot fail");
    page
}

/// Serves `/metrics`, `/healthz` and, from `readiness`, `/readyz`, until `stop`.
pub async fn serve(listener: Listener, readiness: Readiness, stop: CancellationToken) {
    let page = async || {
        let page = spawn_blocking(page).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE);
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page)
    };
    let shown = readiness.clone();
    let _observed = observe(move |page| {
        page.add(("selvage_ready", "1 while the process can take work"), &[], shown.get());
    });
    let ready = async move || match readiness.get() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    };
    // The probes show no data, and whoever sends them may name any host.
    let router = (listener.shield(Router::new().route("/metrics", get(page))))
        .route("/healthz", get("alive\n"))
        .route("/readyz", get(ready));
    listener.serve_http(router, stop).await;
}
