//! Tests of dry runs.

use axum::{Json, Router};
use selvage_client::rest::{self, Client, Status};
use selvage_config::CelRule;
use selvage_event::erasable::name_hash;

use super::*;

async fn rejecting_bad() -> Server {
    let rule = CelRule { expression: "event.entity_id != 'bad'".into(), message: "never".into() };
    Server::with(|config| config.certification.rules.push(rule)).await
}

#[tokio::test]
async fn a_dry_run_predicts_the_real_answers_and_records_nothing() {
    let server = rejecting_bad().await;
    let with = |id, entity| event_with(json!({"event_id": id, "entity_id": entity}));
    server.order(with("old", "a")).await;
    let events = json!([
        with("new", "a"),
        with("no", "bad"),
        with("no", "bad"),
        with("old", "a"),
        with("old", "b"),
        with("new", "b"),
        {},
    ]);
    let summary = |answer: &Value| -> Vec<Value> {
        let results = answer["results"].as_array().unwrap().iter();
        results.map(|it| json!([it["status"], it["duplicate"], it["status_code"]])).collect()
    };
    let dry = server.post(&format!("events/bulk?dry_run=true&{WAIT}"), &events).await.expect(200);
    assert_eq!((&dry["dry_run"], &dry["results"][1]["message"]), (&json!(true), &json!("never")));
    let mut expected = [
        json!(["pending", false, null]),
        json!(["rejected", false, null]),
        json!(["rejected", true, null]),
        json!(["ordered", true, null]),
        json!(["refused", null, 409]),
        json!(["refused", null, 409]),
        json!(["refused", null, 422]),
    ];
    assert_eq!(summary(&dry), expected);

    let alone = server.post("events?dry_run=true", with("no", "bad")).await.expect(200);
    assert_eq!((&alone["dry_run"], &alone["status"]), (&json!(true), &json!("rejected")));
    server.post("events?dry_run=true", with("old", "b")).await.refuses(409, "already the id");
    let queued = server.post(&format!("{SIGNED}?dry_run=true"), signed(1, json!({}))).await;
    assert_eq!((&queued.json["dry_run"], &queued.json["status"]), (&json!(true), &json!("queued")));
    for path in ["events?dry_run", "events?dry_run=1", "cross-chain?dry_run=true"] {
        server.post(path, event("a")).await.refuses(422, "dry_run: ");
    }
    assert_eq!(server.records().await, 1);

    let real = server.post(&format!("events/bulk?{WAIT}"), &events).await.expect(200);
    expected[0][0] = "ordered".into();
    assert_eq!((summary(&real), &real["dry_run"]), (expected.into(), &Value::Null));
}

#[tokio::test]
async fn the_client_sends_no_event_to_a_server_that_would_record_it() {
    let server = rejecting_bad().await;
    let dry_run = Client::new(&server.url).unwrap().chain("default").dry_run().await.unwrap();
    assert_eq!(dry_run.submit(&event("bad")).await.unwrap().status, Status::Rejected);
    assert_eq!(dry_run.submit_bulk(&[event("a")]).await.unwrap().accepted, 1);
    assert_eq!(server.records().await, 0);

    // This server ignores the parameter `dry_run`, as release 0.1.0 does.
    let answer = async |body: String| {
        assert_eq!(body, "[{}]");
        Json(json!({"success": false, "accepted": 0, "refused": 1, "results": []}))
    };
    let old = Listener::bind(&selvage_config::Server::loopback(0)).await.unwrap();
    let chain = Client::new(&format!("http://{}", old.address())).unwrap().chain("default");
    tokio::spawn(old.serve_http(Router::new().fallback(answer), server.stop.clone()));
    assert!(matches!(chain.dry_run().await, Err(rest::Error::NoDryRun)));
}

#[tokio::test]
async fn an_event_on_record_that_would_now_be_refused_is_still_a_duplicate() {
    let server = Server::start().await;
    let chain = server.api.chain("default").unwrap();
    for (id, mut fields) in
        [("time", json!({"occurred_at": 20260304})), ("float", json!({"details": {"v": 4e-17}}))]
    {
        fields["event_id"] = id.into();
        let text = signed(1, fields).to_string();
        server.post("events", &text).await.expect(422);

        let sent = selvage_event::RawEvent::parse(&text).unwrap();
        let request = sent.request_or_retry(selvage_event::Form::Plain, "default").unwrap();
        let (time, submitter) = (crate::server::now(), Default::default());
        let event = request.admit(selvage_event::Admission { id, time, submitter });
        chain.submit(crate::intake::envelope(&chain, &event).unwrap()).await;
        assert_eq!(server.order(&text).await["duplicate"], true);
    }
}

#[tokio::test]
async fn a_dry_run_shows_lists_of_erasable_details_only_to_keys_that_may_read_their_events() {
    let key = |name: &str| format!("{name:-<32}");
    let keys = json!({
        key("erp"): {"user_id": "erp", "permissions": ["events"]},
        key("rival"): {"user_id": "rival", "permissions": ["events"]},
        key("part"): {"user_id": "part", "permissions": ["events", "read"], "entity_prefixes": ["Q-"]},
        key("reader"): {"user_id": "reader", "permissions": ["all"]},
    });
    let server = Server::with_keys(&keys).await;
    let post = async |name: &str, path: &str, body: Value| {
        let request = server.request(Method::POST, path).header("X-API-Key", key(name));
        send(request.json(&body)).await.expect(200)
    };
    let lists = async |name: &str| {
        let answer = post(name, "events/bulk?dry_run=true", json!([{}])).await;
        json!([answer["erasable_lists"], answer["erasable_lists_incomplete"]])
    };
    assert_eq!(lists("rival").await, json!([null, null]));

    let event =
        json!({"event_id": "e", "details": {"diagnosis": "flu"}, "erasable": ["diagnosis"]});
    let paused = server.gate.lock().await;
    post("erp", "events", event_with(event)).await;
    let (all, hidden) = (json!([[name_hash("diagnosis")]]), json!([null, true]));
    // No search finds a pending event, so its own party is told its list.
    assert_eq!(lists("erp").await, json!([all, true]));
    assert_eq!(lists("rival").await, hidden);

    drop(paused);
    let ordered = server.request(Method::GET, &format!("events/e?{WAIT}"));
    send(ordered.header("X-API-Key", key("erp"))).await.expect(200);
    assert_eq!(lists("reader").await, json!([all, null]));
    for name in ["rival", "part"] {
        assert_eq!(lists(name).await, hidden, "{name}");
    }
}
