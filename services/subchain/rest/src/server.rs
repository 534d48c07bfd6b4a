//! The routes that describe the server itself. They need no API key.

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

use crate::{Api, MAIN_CHAIN, chains::state, committer::LAG_TIMEOUT};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Handles `GET health`, which succeeds as long as the server responds.
pub(crate) async fn health() -> Json<Value> {
    Json(json!({"status": "healthy", "timestamp": now().as_secs_f64()}))
}

/// Handles `GET ready`, which succeeds if every chain accepts events. It therefore fails during a
/// lockdown, and Kubernetes probes use `/readyz` instead.
///
/// A chain accepts and stores events while its Committer is down. So by default a failed Committer
/// is only reported, and does not take the server out of service.
pub(crate) async fn ready(
    State(api): State<Api>,
    query: Query,
) -> Result<(StatusCode, Json<Value>), Error> {
    /// The time for asking the Committers by default. A load balancer commonly allows a check one
    /// second.
    const QUICK_TIMEOUT: Duration = Duration::from_millis(500);
    let needs_committers = query.flag("committers")? == Some(true);
    let timeout = if needs_committers { LAG_TIMEOUT } else { QUICK_TIMEOUT };
    let chains = api.0.host.chains();
    let lags = join_all(chains.iter().map(|chain| api.lag(chain, timeout))).await;
    let worst = lags.into_iter().flatten().map(|lag| lag.status.state).max();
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
            format!("A Committer is {state}: events are accepted, but not committed").into();
    }
    Ok((code, Json(body)))
}

/// Handles `GET /api/admin/status`, in HieraChain's format.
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

/// Returns the response for `/openapi.json`.
pub(crate) fn openapi() -> ([(HeaderName, &'static str); 1], Bytes) {
    let mut document: Value =
        serde_saphyr::from_str(include_str!("../openapi.yaml")).expect("the tests have read it");
    document["info"]["version"] = VERSION.into();
    // A token needs the same scopes as an API key, so the source lists them only once.
    let paths = document["paths"].as_object_mut().into_iter().flat_map(|it| it.values_mut());
    for operation in paths.filter_map(Value::as_object_mut).flat_map(|it| it.values_mut()) {
        if let Some(Value::Array(ways)) = operation.get_mut("security") {
            let tokens = Vec::from_iter(ways.iter().map(|way| json!({"bearer": way["apiKey"]})));
            ways.extend(tokens);
        }
    }
    ([(CONTENT_TYPE, "application/json")], format!("{document:#}\n").into())
}

/// Returns the system time since the Unix epoch. Events are stamped with their chain's clock
/// instead.
pub(crate) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
