//! Tries every REST route without an API key, with an unknown or expired one, and with each scope.

use std::{collections::BTreeSet, fs};

use axum::Router;
use bytes::Bytes;
use reqwest::Method;
use selvage_config::Server;
use selvage_serve::Listener;
use selvage_testkit::{Postgres, Process, eventually};
use serde_json::{Value, json};
use tokio::{process::Command, sync::watch};
use tokio_util::sync::CancellationToken;

use super::assert_hidden;
use crate::service::{HTTP, Service, free_address, program};

const SCOPES: [&str; 8] = ["events", "read", "chains", "proofs", "backup", "erase", "admin", "all"];
/// The routes that need no API key. None of them reveals a chain's name or content.
const OPEN: [&str; 8] = [
    "/api/ledger/chains/{chain}/log/checkpoint",
    "/api/ledger/chains/{chain}/log/latest",
    "/api/ledger/chains/{chain}/log/tile/{tile}",
    "/api/admin/status",
    "/api/ledger/health",
    "/api/ledger/ready",
    "/health",
    "/openapi.json",
];

fn key(name: &str) -> String {
    format!("{name}-0123456789-this-key-must-stay-secret")
}

/// Sends a request, and returns the response's status and body.
async fn call(method: &Method, url: &str, key: Option<&str>) -> Option<(u16, String)> {
    let mut request = HTTP.request(method.clone(), url);
    if let Some(key) = key {
        request = request.header("X-API-Key", key);
    }
    let answer = request.send().await.ok()?;
    Some((answer.status().as_u16(), answer.text().await.ok()?))
}

/// Starts a mock OTLP collector, and returns its URL and everything that it receives.
async fn collector() -> (String, watch::Receiver<String>) {
    let listener = Listener::bind(&Server::default()).await.unwrap();
    let (url, (sender, spans)) =
        (format!("http://{}", listener.address()), watch::channel(String::new()));
    let keep =
        async move |body: Bytes| sender.send_modify(|all| *all += &String::from_utf8_lossy(&body));
    tokio::spawn(listener.serve_http(Router::new().fallback(keep), CancellationToken::new()));
    (url, spans)
}

#[tokio::test]
async fn every_route_asks_for_the_scopes_that_the_document_gives_it_and_no_key_is_shown() {
    let root = tempfile::tempdir().unwrap();
    let mut holders = json!({key("expired"): {"name": "n", "scopes": ["all"], "expires_at": 1}});
    SCOPES.iter().for_each(|it| holders[key(it)] = json!({"name": "n", "scopes": [it]}));
    let keys = root.path().join("keys.json");
    fs::write(&keys, holders.to_string()).unwrap();

    let (dev_address, query_address) = (free_address(), free_address());
    let (collector, spans) = collector().await;
    let mut dev = Command::new(program());
    dev.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector).env("OTEL_TRACES_SAMPLER", "always_on");
    dev.args(["dev", "--set=logging.logSpec=trace", &format!("--listen={dev_address}")]);
    let dev = Process::spawn(dev.arg("--api-keys").arg(&keys).current_dir(&root));
    let settings = json!({
        "rest": {"endpoint": query_address},
        "api-keys-path": keys,
        "database": {"url": Postgres::shared().database().await},
        "logging": {"logSpec": "trace"},
    });
    let query = Service::start(root.path(), "query", free_address(), settings);
    let get =
        async |url: String| eventually(&url, async || call(&Method::GET, &url, None).await).await;
    get(format!("http://{query_address}/")).await;
    let (_, document) = get(format!("http://{dev_address}/openapi.json")).await;
    let document: Value = serde_json::from_str(&document).unwrap();

    let (mut open, mut shown) = (BTreeSet::new(), String::new());
    for (template, item) in document["paths"].as_object().unwrap() {
        // Use a chain that does not exist, so that the calls that are admitted change nothing.
        let fill = |part| if str::starts_with(part, '{') { "no.such" } else { part };
        let path = template.split('/').map(fill).collect::<Vec<_>>().join("/");
        let servers = [Some(dev_address), path.starts_with("/api/state/").then_some(query_address)];
        let operations =
            item.as_object().unwrap().iter().filter(|it| it.1["responses"].is_object());
        for (method, operation) in operations {
            let method: Method = method.to_uppercase().parse().unwrap();
            let ways = operation["security"].as_array().cloned().unwrap_or_default();
            let allows = |scope: &str| scope == "all" || ways.contains(&json!({"apiKey": [scope]}));
            for scope in SCOPES {
                let lists = |scheme: &str| ways.contains(&json!({scheme: [scope]}));
                assert_eq!(lists("bearer"), lists("apiKey"), "{method} {template}");
            }
            // The scope `read` opens every route that only reads, except for those of a backup.
            let reads = method == Method::GET && !ways.is_empty() && !allows("backup");
            assert_eq!(allows("read"), reads || template.ends_with("/outcomes"), "{template}");
            open.extend(ways.is_empty().then_some(template.as_str()));
            let strangers = [None, Some("unknown"), Some("expired")].map(|name| (name, Some(401)));
            let holders = SCOPES.map(|scope| (Some(scope), (!allows(scope)).then_some(403)));
            for (name, refusal) in strangers.into_iter().chain(holders) {
                for url in servers.iter().flatten().map(|it| format!("http://{it}{path}")) {
                    let (status, body) =
                        call(&method, &url, name.map(key).as_deref()).await.unwrap();
                    let refused = Some(status).filter(|status| [401, 403].contains(status));
                    let expected = refusal.filter(|_| !ways.is_empty());
                    assert_eq!(refused, expected, "{method} {template} as {name:?}: {body}");
                    assert!(body != r#"{"detail":"Not Found"}"#, "{template} is not served");
                    shown += &body;
                }
            }
        }
    }
    assert_eq!(open, OPEN.into());
    let event = HTTP.post(format!("http://{dev_address}/api/ledger/chains/default/events"));
    let event = event.header("X-API-Key", key("all")).body(r#"{"entity_id":"P","event_type":"e"}"#);
    eventually("an event", async || event.try_clone()?.send().await.ok()?.error_for_status().ok())
        .await;
    let whole = |spans: &String| spans.contains("ordering.request") && spans.contains("vc.commit");
    shown += &eventually("its spans", async || Some(spans.borrow().clone()).filter(whole)).await;
    let secrets = SCOPES.iter().chain(&["unknown", "expired"]).map(|name| key(name).into_bytes());
    assert_hidden(&Vec::from_iter(secrets), &(shown + &dev.output() + &query.process.output()));
}
