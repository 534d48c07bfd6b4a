//! Reports a forwarder's lag and its current fault, as metrics and as JSON for the operator.

use std::sync::{Arc, LazyLock};

use axum::{Json, Router, http::header::CONTENT_TYPE, routing::get};
use jiff::Timestamp;
use parking_lot::Mutex;
use selvage_serve::Listener;
use selvage_telemetry::metrics::{self, Counter, Family};
use serde_json::json;
use tokio_util::sync::CancellationToken;

const LAG_BLOCKS: (&str, &str) =
    ("forward_lag_blocks", "Blocks whose events have not all been delivered or filtered out");
const LAG_SECONDS: (&str, &str) =
    ("forward_lag_seconds", "How long ago the event that is being delivered was recorded");
const FAILING: (&str, &str) =
    ("forward_failing", "1 while the forwarder cannot read the feed or deliver an event");

static ATTEMPTS: LazyLock<Family<Counter>> = LazyLock::new(|| {
    metrics::register("forward_attempts", "Requests to the receiver, by result", Family::default())
});

/// Counts a request to the receiver.
pub(crate) fn count_attempt(is_delivered: bool) {
    let result = if is_delivered { "delivered" } else { "failed" };
    ATTEMPTS.get_or_create(&[("result", result)]).inc();
}

/// How far a forwarder has got.
#[derive(Default)]
pub(crate) struct Progress {
    /// The number of blocks in the chain.
    pub(crate) height: u64,
    /// The number of blocks that have no event left to deliver.
    pub(crate) finished: u64,
    /// When the event that is being delivered was recorded, in Unix seconds.
    pub(crate) recorded_at: Option<f64>,
    /// Why the last attempt to read or to deliver failed, if it did.
    pub(crate) error: Option<String>,
}

impl Progress {
    fn lag_blocks(&self) -> u64 {
        self.height.saturating_sub(self.finished)
    }

    fn lag_seconds(&self) -> u64 {
        let now = Timestamp::now().as_duration().as_secs_f64();
        self.recorded_at.map_or(0, |time| (now - time) as u64)
    }
}

/// Serves `/metrics`, `/status` and `/healthz` until `stop`.
pub(crate) async fn serve(
    listener: Listener,
    progress: Arc<Mutex<Progress>>,
    stop: CancellationToken,
) {
    let observed = Arc::clone(&progress);
    let _gauges = metrics::observe(move |page| {
        let progress = observed.lock();
        page.add(LAG_BLOCKS, &[], progress.lag_blocks());
        page.add(LAG_SECONDS, &[], progress.lag_seconds());
        page.add(FAILING, &[], progress.error.is_some());
    });
    let status = async move || {
        let progress = progress.lock();
        Json(json!({
            "lag_blocks": progress.lag_blocks(),
            "lag_seconds": progress.lag_seconds(),
            "error": progress.error,
        }))
    };
    let page = async || {
        let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        ([(CONTENT_TYPE, format)], selvage_task::blocking(metrics::page).await)
    };
    let router = Router::new().route("/metrics", get(page)).route("/status", get(status));
    let router = listener.reject_cross_site(router).route("/healthz", get("alive\n"));
    listener.serve_http(router, stop).await;
}
