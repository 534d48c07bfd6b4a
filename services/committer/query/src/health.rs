//! The health routes of the JSON port, which need no API key and show no data.
//!
//! They have the same paths as the ordering service's, so one load balancer check suits both.

use axum::{Json, Router, http::StatusCode, routing::get};
use selvage_serve::Readiness;
use serde_json::json;

/// Returns the liveness routes, and the route that reports `readiness`.
pub(crate) fn router(readiness: Readiness) -> Router {
    let alive = get(async || Json(json!({"status": "healthy"})));
    let ready = async move || match readiness.get() {
        true => (StatusCode::OK, Json(json!({"status": "ready"}))),
        false => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "not_ready"}))),
    };
    Router::new()
        .route("/health", alive.clone())
        .route("/api/ledger/health", alive)
        .route("/api/ledger/ready", get(ready))
}
