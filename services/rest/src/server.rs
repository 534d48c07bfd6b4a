//! The routes about the server itself, which need no key.

use std::time::{Duration, SystemTime};

use axum::{
    Json,
    body::Bytes,
    extract::State,
    http::{HeaderName, StatusCode, header::CONTENT_TYPE},
};
use selvage_ordering::Phase;
use serde_json::{Value, json};

use crate::{Api, MAIN_CHAIN, chains::state};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) async fn health() -> Json<Value> {
    Json(json!({"status": "healthy", "timestamp": now().as_secs_f64()}))
}

/// Ready means that every chain takes events, so a lockdown is not ready. Probes use `/readyz`.
pub(crate) async fn ready(State(api): State<Api>) -> (StatusCode, Json<Value>) {
    let timestamp = now().as_secs_f64();
    match api.0.host.chains().iter().find(|chain| chain.phase() != Phase::Active) {
        None => (StatusCode::OK, Json(json!({"status": "ready", "timestamp": timestamp}))),
        Some(chain) => {
            let message = format!("A chain is in the state '{}'", state(chain));
            let body = json!({"status": "not_ready", "timestamp": timestamp, "message": message});
            (StatusCode::SERVICE_UNAVAILABLE, Json(body))
        }
    }
}

pub(crate) async fn status(State(api): State<Api>) -> Json<Value> {
    let chains = api.0.host.chains();
    let active = chains.iter().filter(|c| c.phase() == Phase::Active && c.name() != MAIN_CHAIN);
    let seconds = api.0.started.elapsed().as_secs();
    Json(json!({
        "status": "active",
        "version": VERSION,
        "chains_active": active.count(),
        "license_active": true,
        "uptime": format!("{}h {}m {}s", seconds / 3600, seconds / 60 % 60, seconds % 60),
    }))
}

/// The OpenAPI document, with the query routes only if they are served here.
pub(crate) fn openapi(with_state: bool) -> ([(HeaderName, &'static str); 1], Bytes) {
    let mut document: Value =
        serde_saphyr::from_str(include_str!("../openapi.yaml")).expect("the tests have read it");
    document["info"]["version"] = VERSION.into();
    if let Some(paths) = document["paths"].as_object_mut() {
        paths.retain(|path, _| with_state || !path.starts_with("/api/state/"));
    }
    ([(CONTENT_TYPE, "application/json")], format!("{document:#}\n").into())
}

/// The time since the Unix epoch.
pub(crate) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
