//! Tests of submitting single events.

use reqwest::Method;
use selvage_config::Interval;
use selvage_event::limits::EVENT_BYTES_MAX;
use serde_json::json;

use super::{SIGNED, Server, WAIT, event, event_with, send, signed};
use crate::server::now;

#[tokio::test]
async fn the_id_in_the_answer_is_the_one_in_the_block() {
    let server = Server::start().await;
    let answer = server.post("events", event("P-1")).await.expect(200);
    assert_eq!(answer["message"], "Event added to chain 'default'");
    assert_eq!(answer["status"], "pending");

    let id = answer["event_id"].as_str().unwrap();
    let outcome = server.get(&format!("events/{id}?{WAIT}")).await.expect(200);
    assert_eq!((&outcome["status"], &outcome["block"]), (&json!("ordered"), &json!(2)));
    assert_eq!(server.get("blocks/2").await.expect(200)["events"][0]["event_id"], id);
    server.get("events/other?wait=ordered").await.refuses(404, "'other' not found");
}

#[tokio::test]
async fn text_and_numbers_and_the_root_over_them_survive_a_restart() {
    let details = r#"{"z":1.5777777777770001,"big":123456789012345678901234567890,"t":1.50,"s":"A&B <é> {{x}} token"}"#;
    let server = Server::start().await;
    server.order(format!(r#"{{"entity_id":"a/b ?","event_type":"e","details":{details}}}"#)).await;
    let before = server.get("blocks/2?raw=true").await.text;
    assert!(before.contains(details), "{before}");

    let server = server.restart().await;
    assert_eq!(server.get("blocks/2?raw=true").await.text, before);
    assert!(server.get("/api/ledger/entities/a%2Fb%20%3F/trace").await.text.contains(details));
}

#[tokio::test]
async fn a_retry_makes_no_second_event_and_other_content_is_a_conflict() {
    let server = Server::start().await;
    let first = server.order(event_with(json!({"event_id": "bulk"}))).await;
    assert_eq!(first["duplicate"], false);

    let server = server.restart().await;
    let with_key = |body: serde_json::Value| {
        send(server.request(Method::POST, "events").header("Idempotency-Key", "bulk").json(&body))
    };
    let retry = with_key(event("P-1")).await.expect(200);
    assert_eq!((&retry["duplicate"], &retry["block"]), (&json!(true), &first["block"]));
    with_key(event("P-2")).await.refuses(409, "'bulk' is already the id");
    with_key(event_with(json!({"event_id": "x"}))).await.refuses(422, "Idempotency-Key");
    assert_eq!(server.get("events/bulk").await.expect(200)["status"], "ordered");
    assert_eq!(server.records().await, 1);
}

#[tokio::test]
async fn bad_input_names_its_field_and_limit_and_leaves_no_record() {
    let server = Server::start().await;
    let missing = server.post("events", json!({"entity_id": "P-1"})).await.expect(422);
    assert_eq!(
        missing["detail"],
        json!([{"type": "missing", "loc": ["body", "event_type"], "msg": "Field required", "input": null}])
    );
    for (body, words) in [
        (String::new(), "Invalid JSON"),
        ("[1]".into(), "should be a JSON object"),
        (event(" ").to_string(), "entity_id: "),
        (event("SYSTEM").to_string(), "entity_id: SYSTEM is reserved"),
        (event(&"x".repeat(513)).to_string(), "entity_id: Input should be at most 512"),
        (
            event_with(json!({"event_id": "x".repeat(257)})).to_string(),
            "event_id: Input should be at most 256",
        ),
        (event_with(json!({"expected_version": "1"})).to_string(), "expected_version: "),
        (event_with(json!({"occurred_at": "01/02/2026"})).to_string(), "occurred_at: "),
    ] {
        server.post("events", body).await.refuses(422, words);
    }
    server
        .post("events?wait=soon", event("P"))
        .await
        .refuses(422, "wait: Input should be 'ordered'");
    server
        .post("events?timeout=121", event("P"))
        .await
        .refuses(422, "timeout: Input should be a number of seconds from 0 to 120");
    server
        .post("/api/ledger/chains/no/events", event("P"))
        .await
        .refuses(404, "Sub-chain 'no' not found");
    server.post("/api/ledger/chains/a.b/events", event("P")).await.refuses(400, "'a.b'");
    server.post("/api/ledger/chains/%FF/events", event("P")).await.refuses(400, "UTF-8");
    assert_eq!(server.records().await, 0);
}

#[tokio::test]
async fn size_and_depth_are_limited_from_both_sides() {
    let server = Server::start().await;
    let sized = |bytes: usize| {
        let with = |text: String| signed(1, json!({"details": {"a": text}})).to_string();
        with("x".repeat(bytes - with(String::new()).len()))
    };
    assert_eq!(server.order(sized(EVENT_BYTES_MAX)).await["status"], "ordered");
    server.post("events", sized(EVENT_BYTES_MAX + 1)).await.refuses(413, "1048576 bytes");

    let chunks = (0..64).map(|_| Ok::<_, std::io::Error>(vec![b' '; 1 << 16]));
    let undeclared = reqwest::Body::wrap_stream(futures_util::stream::iter(chunks));
    send(server.request(Method::POST, "events").body(undeclared)).await.refuses(413, "1 MiB");

    let nested =
        |depth| event_with(json!({"details": (0..depth).fold(json!(1), |a, _| json!({"a": a}))}));
    assert_eq!(server.order(nested(10)).await["status"], "ordered");
    server.post("events", nested(11)).await.refuses(422, "limit of 10 levels");
    assert_eq!(server.records().await, 2);
}

#[tokio::test]
async fn a_wait_that_runs_out_tells_how_far_the_event_has_got() {
    let server = Server::with(|config| config.batching.batch_timeout = Interval::seconds(60)).await;
    let event = event_with(json!({"event_id": "e"}));
    let early = server.post("events?wait=committed&timeout=0", event).await.expect(202);
    assert_eq!(early["status"], "pending");

    server.post("flush", "").await.expect(200);
    let alone = server.get("events/e?wait=committed&timeout=50").await.expect(200);
    assert_eq!(alone["message"], "Event ordered in block 2; the chain has no Committer configured");

    // This listener never answers, so the Committer is configured but silent.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let sidecar = selvage_config::Client::to([silent.local_addr().unwrap().into()]);
    server.api.set_committer("default", &sidecar);
    // Another replica may have reported a final status for the event.
    let unknown = server.get("events/e?wait=committed&timeout=0.01").await;
    assert_eq!(unknown.headers["retry-after"], "1");
    unknown.refuses(503, "The Committer does not answer");
    assert_eq!(server.get("events/e?wait=ordered").await.expect(200)["status"], "ordered");
    // An event that the request itself adds has no earlier status.
    server.post("events?wait=committed&timeout=0.01", super::event("P-2")).await.expect(202);
}

#[tokio::test]
async fn a_full_chain_answers_503_with_the_id_and_leaves_no_record() {
    let server = Server::with(|config| {
        config.batching.enqueue_timeout = Interval::millis(10);
        (config.batching.queue_capacity, config.batching.block_size) = (2, 2);
    })
    .await;
    let _stalled = server.gate.lock().await;
    server.post("events/bulk", json!([event("a"), event("b")])).await.expect(200);
    let refusal = server.post("events", event_with(json!({"event_id": "x"}))).await.expect(503);
    assert_eq!(refusal["detail"], refusal["message"]);
    assert_eq!(
        (&refusal["detail"]["event_id"], &refusal["detail"]["journaled"]),
        (&json!("x"), &json!(false))
    );
    server.get("events/x").await.expect(404);
}

#[tokio::test]
async fn a_signed_event_reaches_a_block_also_with_a_null_timestamp() {
    let server = Server::start().await;
    let sent = signed(1, json!({"timestamp": null, "details": {"w": 1.5}}));
    let answer = server.post(SIGNED, &sent).await.expect(200);
    assert_eq!(answer["status"], "queued");
    server
        .get(&format!("events/{}?{WAIT}", answer["event_hash"].as_str().unwrap()))
        .await
        .expect(200);
    let stored = &server.get("blocks/2").await.expect(200)["events"][0];
    assert_eq!(stored["signature"], sent["signature"]);
    assert_eq!(stored["signature_content"]["details"], json!({"w": 1.5}));
}

#[tokio::test]
async fn a_signed_event_is_checked_for_forgery_age_and_replay() {
    let server = Server::start().await;
    let mut forged = signed(1, json!({}));
    forged["entity_id"] = "P-2".into();
    server.post(SIGNED, forged).await.refuses(422, "signature: Invalid signature");
    server.post(SIGNED, event("P-1")).await.refuses(422, "sender: Field required");
    let old = signed(1, json!({"timestamp": now().as_secs_f64() - 301.0}));
    server.post(SIGNED, old).await.refuses(422, "timestamp: Input should be within 300 seconds");

    let first = signed(1, json!({"nonce": "n", "event_id": "e", "timestamp": now().as_secs_f64()}));
    server.post(SIGNED, &first).await.expect(200);
    assert_eq!(server.post(SIGNED, &first).await.expect(200)["duplicate"], true);
    server.post(SIGNED, signed(1, json!({"nonce": "n"}))).await.refuses(409, "nonce");
    server.post(SIGNED, signed(2, json!({"nonce": "n"}))).await.expect(200);
    assert_eq!(server.records().await, 2);
}

#[tokio::test]
async fn a_misspelt_or_repeated_guard_is_refused() {
    let server = Server::start().await;
    for (path, words) in [
        ("events?wiat=committed", "wiat: Unknown parameter; the nearest known one is 'wait'"),
        ("events?dryRun=true", "the nearest known one is 'dry_run'"),
        ("events?dry_run=true&dry_run=false", "dry_run: This parameter appears twice"),
        ("events?wait=", "wait: Input should be 'ordered' or 'committed'"),
    ] {
        server.post(path, event("P")).await.refuses(422, words);
    }
    let twice = server.request(Method::POST, "events").json(&event("P"));
    let twice = twice.header("Idempotency-Key", "a").header("Idempotency-Key", "b");
    send(twice).await.refuses(422, "Idempotency-Key: This header appears twice");
    let ids = r#"{"event_ids": ["a"], "event_ids": ["b"]}"#;
    server.post("outcomes", ids).await.refuses(422, "event_ids: This key appears twice");
    let head = json!({"block": {"numbr": 1}});
    server.post("anchors", head).await.refuses(422, "block.numbr: Unknown field");
    server.post("create?chain_type=supply", "").await.refuses(422, "'generic'");
    server.post("flush", "now").await.refuses(422, "takes no body");
    server.post("flush", "{}").await.expect(200);
    assert_eq!(server.records().await, 0);
}
