//! The routes about the server itself, which need no key.

use std::time::{Duration, SystemTime};

use axum::{
    Json,
    body::Bytes,
    extract::State,
    http::{HeaderName, StatusCode, header::CONTENT_TYPE},
};
use futures_util::future::join_all;
use selvage_ordering::Phase;
use selvage_serve::api::{Error, Query};
use serde_json::{Value, json};

use crate::{Api, MAIN_CHAIN, chains::state, lag};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) async fn health() -> Json<Value> {
    Json(json!({"status": "healthy", "timestamp": now().as_secs_f64()}))
}

/// Ready means that every chain takes events, so a lockdown is not ready. Probes use `/readyz`.
///
/// Events are taken and kept while a Committer is down, so by default that is reported and does not
/// take the server out of service.
pub(crate) async fn ready(
    State(api): State<Api>,
    query: Query,
) -> Result<(StatusCode, Json<Value>), Error> {
    /// Less than the second that a load balancer commonly gives a check.
    const GLANCE: Duration = Duration::from_millis(500);
    let needs_committers = query.flag("committers")? == Some(true);
    let patience = if needs_committers { lag::FULL_READING } else { GLANCE };
    let chains = api.0.host.chains();
    let lags = join_all(chains.iter().map(|chain| api.lag(chain, patience))).await;
    let worst = lags.into_iter().flatten().map(|lag| lag.state).max();
    let broken = worst.filter(|state| !state.is_working());
    let inactive = chains.iter().find(|chain| chain.phase() != Phase::Active);

    let (code, status) = match inactive.is_some() || (needs_committers && broken.is_some()) {
        true => (StatusCode::SERVICE_UNAVAILABLE, "not_ready"),
        false => (StatusCode::OK, "ready"),
    };
    let mut body = json!({"status": status, "timestamp": now().as_secs_f64(), "committers": worst});
    if let Some(chain) = inactive {
        body["message"] = format!("A chain is in the state '{}'", state(chain)).into();
    } else if let Some(state) = broken {
        body["message"] =
            format!("A Committer is {state}: events are taken, but not committed").into();
    }
    Ok((code, Json(body)))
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

/// The machine's time since the Unix epoch. Events get their chain's.
pub(crate) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
