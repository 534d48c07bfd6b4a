//! The monitoring listener: a process's metrics, and its liveness and readiness probes.

use axum::{Router, http::StatusCode, http::header::CONTENT_TYPE, routing::get};
use selvage_telemetry::metrics::{observe, page};
use tokio_util::sync::CancellationToken;

use crate::{Listener, Readiness};

/// Serves `/metrics`, `/healthz` and `/readyz` until `stop` is cancelled. `/readyz` reports
/// `readiness`.
pub async fn serve(listener: Listener, readiness: Readiness, stop: CancellationToken) {
    let page = async || {
        let page = selvage_task::blocking(page).await;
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
    // Only `/metrics` is shielded. The probes reveal no data, and a prober may send any `Host`
    // header.
    let router = (listener.reject_cross_site(Router::new().route("/metrics", get(page))))
        .route("/healthz", get("alive\n"))
        .route("/readyz", get(ready));
    listener.serve_http(router, stop).await;
}
