//! Tests of API keys: their scopes, expiry, rate limits and file.

use std::fs;

use futures_util::{StreamExt, stream::FuturesUnordered};
use reqwest::Method;
use selvage_client::rest::Client;
use selvage_serve::api::Keys;
use selvage_testkit::{eventually, within};
use serde_json::{Value, json};

use super::{Answer, SIGNED, Server, WAIT, event, event_with, send};
use crate::tracker::TRACKED_BYTES;

fn key(name: &str) -> String {
    format!("{name:-<32}")
}

fn holder(scope: &str) -> Value {
    json!({"user_id": scope, "permissions": [scope], "organisation": "acme"})
}

async fn call(server: &Server, name: &str, method: Method, path: &str) -> Answer {
    let body =
        if path.contains("events") && method == Method::POST { event("P-1") } else { json!({}) };
    send(server.request(method, path).header("X-API-Key", key(name)).json(&body)).await
}

#[tokio::test]
async fn a_key_opens_the_routes_of_its_scopes_and_no_others() {
    let scopes = ["events", "chains", "proofs", "admin", "all"];
    let server =
        Server::with_keys(&scopes.iter().map(|scope| (key(scope), holder(scope))).collect()).await;
    for (method, path, allowed) in [
        (Method::POST, "events", "events"),
        (Method::POST, "events/bulk", "events"),
        (Method::GET, "events/id", "events chains"),
        (Method::POST, SIGNED, "chains"),
        (Method::GET, "blocks/0", "chains"),
        (Method::GET, "genesis", "chains"),
        (Method::GET, "/api/ledger/entities/P-1/trace", "chains"),
        (Method::POST, "resume", "admin"),
    ] {
        send(server.request(method.clone(), path)).await.refuses(401, "X-API-Key");
        call(&server, "stranger", method.clone(), path).await.refuses(401, "not known");
        for scope in scopes {
            let status = call(&server, scope, method.clone(), path).await.status;
            assert_eq!(
                status != 403,
                scope == "all" || allowed.contains(scope),
                "{scope} on {path}"
            );
        }
    }
    call(&server, "events", Method::POST, "lockdown").await.refuses(403, "the scope 'admin'");
    for open in ["/health", "/api/ledger/health", "/api/ledger/ready", "/api/admin/status"] {
        server.get(open).await.expect(200);
    }
}

#[tokio::test]
async fn an_event_records_its_keys_name_and_organisation_and_may_claim_no_other() {
    let server = Server::with_keys(&json!({key("k"): holder("all")})).await;
    let claim =
        json!({"entity_id": "P", "event_type": "e", "submitted_by": "x", "organisation": "x"});
    let request = server.request(Method::POST, "events").header("X-API-Key", key("k"));
    send(request.json(&claim)).await.refuses(422, "submitted_by: Unknown field");
    call(&server, "k", Method::POST, &format!("events?{WAIT}")).await.expect(200);
    let stored = &call(&server, "k", Method::GET, "blocks/2").await.expect(200)["events"][0];
    assert_eq!((&stored["submitted_by"], &stored["organisation"]), (&json!("all"), &json!("acme")));
}

#[tokio::test]
async fn keys_expire_and_follow_their_file() {
    let until = |time: Value| json!({"name": "n", "scopes": ["all"], "expires_at": time});
    let server = Server::with_keys(&json!({
        key("old"): until(json!(1e9)),
        key("older"): until(json!("2001-01-01T00:00:00+07:00")),
        key("current"): until(json!("2999-01-01T00:00:00Z")),
    }))
    .await;
    let status = async |name| call(&server, name, Method::GET, "stats").await;
    status("old").await.refuses(401, "expired");
    status("older").await.refuses(401, "expired");
    status("current").await.expect(200);

    let path = server.config.api_keys_path.as_ref().unwrap();
    fs::write(path, json!({key("next"): holder("all")}).to_string()).unwrap();
    eventually("the new key", async || (status("next").await.status == 200).then_some(())).await;
    status("current").await.refuses(401, "not known");

    fs::write(path, "{ half a file").unwrap();
    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(1)).await;
    tokio::time::resume();
    status("next").await.expect(200);
}

#[tokio::test]
async fn a_feed_gets_no_event_after_its_key_is_revoked_or_narrowed() {
    let mut keys =
        Value::from_iter(["revoked", "narrowed", "kept"].map(|name| (key(name), holder("all"))));
    let server = Server::with_keys(&keys).await;
    let open = async |name| {
        let request = server.request(Method::GET, "feed?cursor=now");
        request.header("X-API-Key", key(name)).send().await.unwrap()
    };
    let (ended, mut kept) = ([open("revoked").await, open("narrowed").await], open("kept").await);

    keys.as_object_mut().unwrap().remove(&key("revoked"));
    keys[key("narrowed")]["entity_prefixes"] = json!(["Q-"]);
    fs::write(server.config.api_keys_path.as_ref().unwrap(), keys.to_string()).unwrap();
    let status = async || call(&server, "revoked", Method::GET, "stats").await.status;
    eventually("the revocation", async || (status().await == 401).then_some(())).await;
    call(&server, "kept", Method::POST, &format!("events?{WAIT}")).await.expect(200);

    for feed in ended {
        let text = within("the feed to end", feed.text()).await.unwrap();
        assert!(text.ends_with("event: renew\ndata: {}\n\n") && !text.contains("P-1"), "{text}");
    }
    let mut text = String::new();
    while !text.contains("P-1") {
        let chunk = within("the event", kept.chunk()).await.unwrap().unwrap();
        text += &String::from_utf8_lossy(&chunk);
    }
}

#[tokio::test]
async fn a_client_learns_the_prefix_with_which_its_key_may_make_up_ids() {
    let mut limited = holder("events");
    limited["event_id_prefixes"] = json!(["acme-", "old-"]);
    let server =
        Server::with_keys(&json!({key("limited"): limited, key("free"): holder("events")})).await;
    for (name, expected) in [("limited", "acme-"), ("free", "")] {
        call(&server, name, Method::GET, "id-prefix").await.expect(200);
        let chain = Client::new(&server.url).unwrap().api_key(&key(name)).unwrap().chain("default");
        let prefix = chain.id_prefix().await.unwrap();
        assert_eq!(prefix, expected);
        let event = super::event_with(json!({"event_id": format!("{prefix}1")}));
        assert!(chain.submit(&event, None).await.unwrap().success);
    }
}

#[tokio::test]
async fn a_rate_limit_belongs_to_its_key() {
    let limited = json!({"name": "n", "scopes": ["all"], "rate_limit": {"requests_per_second": 1, "burst": 3}});
    let server =
        Server::with_keys(&json!({key("limited"): limited, key("free"): holder("all")})).await;
    let stats = async |name| call(&server, name, Method::GET, "stats").await;
    for _ in 0..3 {
        stats("limited").await.expect(200);
    }
    let refusal =
        eventually("a 429", async || Some(stats("limited").await).filter(|a| a.status != 200))
            .await;
    assert_eq!(refusal.headers["retry-after"], "1");
    refusal.refuses(429, "limit of 1 requests a second");
    stats("free").await.expect(200);
    eventually("a new token", async || (stats("limited").await.status == 200).then_some(())).await;
}

#[test]
fn a_bad_key_file_is_refused_with_the_cause_and_without_the_key() {
    let secret = key("secret");
    let entry = |more: &str| format!(r#"{{"{secret}": {{"user_id": "erp", {more}}}}}"#);
    let open = |content: &[u8]| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, content).unwrap();
        Keys::open(Some(file.path())).map(drop).map_err(|error| error.to_string())
    };
    for (content, words) in [
        (entry(r#""permissions": ["event"]"#), "permissions[0]: unknown variant `event`"),
        (entry(r#""permissions": [], "expires": 1"#), "unknown field `expires`"),
        (entry(r#""permissions": [], "expires_at": 1798218837000"#), "not milliseconds"),
        (
            entry(r#""permissions": [], "entity_prefixes": null"#),
            "entity_prefixes: the limit has no",
        ),
        (entry(r#""permissions": [],"#), "trailing comma at line 1"),
        (json!({&secret[1..]: holder("all")}).to_string(), "at least 32 characters, not 31"),
        (json!([secret]).to_string(), "should be an object"),
        (json!({key("erp"): secret}).to_string(), "should be an object"),
    ] {
        let message = open(content.as_bytes()).unwrap_err();
        assert!(message.contains(words) && !message.contains(&secret[1..]), "{message}");
    }
    let good = format!("\u{feff}{}\r\n", entry(r#""permissions": ["all"]"#));
    assert_eq!(open(good.as_bytes()), Ok(()));
    assert_eq!(open(&good.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), Ok(()));
}

#[tokio::test]
async fn outcomes_that_a_key_waits_for_are_limited_to_its_half_of_the_budget() {
    let keys = json!({key("greedy"): holder("all"), key("other"): holder("all")});
    let server = Server::with_keys(&keys).await;
    let post = |name, path: &str, body: String| {
        server.request(Method::POST, path).header("X-API-Key", key(name)).body(body)
    };
    let paused = server.gate.lock().await;
    send(post("greedy", "events", event_with(json!({"event_id": "a"})).to_string()))
        .await
        .expect(200);

    // This is one request more than fits in 64 MiB.
    let ids = json!({"event_ids": vec!["a"; 1000]}).to_string();
    let wait = |_| send(post("greedy", &format!("outcomes?{WAIT}"), ids.clone()));
    let mut waiting: FuturesUnordered<_> =
        (0..=(64 << 20) / (1000 * TRACKED_BYTES)).map(wait).collect();
    waiting.next().await.unwrap().refuses(503, "no room");
    let bulk =
        |name| send(post(name, "events/bulk", format!("[{:<60000}]", event("P-1").to_string())));
    bulk("greedy").await.refuses(503, "no room");
    bulk("other").await.expect(200);

    drop(waiting);
    eventually("room for the key", async || (bulk("greedy").await.status == 200).then_some(()))
        .await;
    drop(paused);
}
