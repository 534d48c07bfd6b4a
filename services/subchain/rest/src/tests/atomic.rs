//! Tests of atomic groups.

use selvage_client::rest::Client;
use selvage_config::CelRule;
use selvage_event::limits::BULK_EVENTS_MAX;
use selvage_proof::{Genesis, Receipt};

use super::{feed::feed, *};

/// Returns one event for each word of `ids`, which is also the event's entity.
pub(super) fn events(ids: &str) -> Value {
    ids.split(' ').map(|id| event_with(json!({"event_id": id, "entity_id": id}))).collect()
}

async fn atomic(server: &Server, events: Value) -> Answer {
    server.post(&format!("events/bulk?atomic=true&{WAIT}"), events).await
}

fn each(list: &Value, pointer: &str) -> Value {
    list.as_array().unwrap().iter().map(|it| it.pointer(pointer).cloned()).collect()
}

#[tokio::test]
async fn each_event_has_its_own_outcome_receipt_and_place_in_the_feed() {
    let server = Server::with(|config| config.batching.batch_timeout = Interval::seconds(60)).await;
    server.post("events", &events("before")[0]).await.expect(200);
    let pending = server.post("events/bulk?atomic=true", events("c a b")).await.expect(200);
    let group_id = &pending["results"][0]["group_id"];
    assert!(group_id.as_str().unwrap().starts_with("SYSTEM:group:"));
    server.order(&events("after")[0]).await;

    let ids = json!(["before", "c", "a", "b", "after"]);
    let outcomes = server.post("outcomes", json!({"event_ids": ids})).await.expect(200);
    let (indexes, groups) =
        (json!([0, 1, 1, 1, 2]), json!([null, group_id, group_id, group_id, null]));
    assert_eq!(each(&outcomes["outcomes"], "/index"), indexes);
    assert_eq!(each(&outcomes["outcomes"], "/group_id"), groups);
    let block = server.get("blocks/2").await.expect(200);
    assert_eq!(
        (each(&block["events"], "/event_id"), &block["events_count"]),
        (ids.clone(), &json!(5))
    );
    assert_eq!(each(&block["events"], "/atomic_group/index"), json!([null, 0, 1, 2, null]));
    assert_eq!(server.get("stats").await.json["total_events"], 2 + 5);
    let trace = server.get("/api/ledger/entities/a/trace").await.expect(200);
    assert_eq!(each(&trace["events"], "/event_id"), json!(["a"]));

    let all = feed(&server, "").await;
    let shown = all.iter().map(|it| it.1.clone()).collect();
    assert_eq!((each(&shown, "/event_id"), each(&shown, "/index")), (ids, indexes));
    for (place, (cursor, _)) in all.iter().enumerate() {
        assert_eq!(feed(&server, &format!("cursor={cursor}")).await, all[place + 1..]);
    }
    assert_eq!(feed(&server, "entity_id=a").await, all[2..3]);

    let genesis = Genesis::new(server.api.chain("default").unwrap().identity().genesis()).unwrap();
    for (id, group) in [("before", 0), ("c", 3), ("b", 3)] {
        let text = server.get(&format!("events/{id}/receipt")).await.text;
        let proved = Receipt::parse(text.as_bytes()).unwrap().verify(&genesis, "events").unwrap();
        assert_eq!((&*proved.event.id, proved.group.len()), (id, group));
    }
}

#[tokio::test]
async fn only_the_same_events_are_a_retry() {
    let server = Server::start().await;
    atomic(&server, events("a b c")).await.expect(200);
    let retry = atomic(&server, events("c a b")).await.expect(200);
    assert_eq!(each(&retry["results"], "/event_id"), json!(["c", "a", "b"]));
    assert_eq!(each(&retry["results"], "/duplicate"), json!([true, true, true]));
    for ids in ["b c", "new b", "b a c new", "b"] {
        assert_eq!(atomic(&server, events(ids)).await.expect(409)["event_id"], "b");
    }
    server.post("events", &events("b")[0]).await.expect(409);

    // A group of one event is an ordinary event.
    assert_eq!(
        atomic(&server, events("one")).await.expect(200)["results"][0]["group_id"],
        Value::Null
    );
    assert_eq!(server.order(&events("one")[0]).await["duplicate"], true);
    for duplicate in [false, true] {
        let request = server.request(Method::POST, "events/bulk?atomic=true");
        let request = request.header("Idempotency-Key", "k").json(&json!([event("x"), event("y")]));
        let second = &send(request).await.expect(200)["results"][1];
        assert_eq!((&second["event_id"], &second["duplicate"]), (&json!("k:1"), &json!(duplicate)));
    }
    assert_eq!(server.records().await, 6);
}

#[tokio::test]
async fn a_bad_event_or_a_broken_limit_refuses_the_whole_request() {
    let server = Server::start().await;
    let of_size = |count: usize, bytes| {
        let details = json!({"text": "x".repeat(bytes)});
        (0..count)
            .map(|n| event_with(json!({"entity_id": n.to_string(), "details": details})))
            .collect()
    };
    let same_id = event_with(json!({"event_id": "a"}));
    let nonces = ["x", "y"].map(|entity| signed(1, json!({"entity_id": entity, "nonce": "n"})));
    for (body, status, words) in [
        (json!([event("a"), event("b"), event("a")]), 422, "events.2.entity_id: An atomic group"),
        (json!([events("a")[0], same_id]), 422, "events.1.event_id: An atomic group"),
        (json!([event("a"), {"entity_id": "b"}]), 422, "events.1.event_type: Field required"),
        (events("a SYSTEM:group:0"), 422, "events.1.event_id: Ids that start with"),
        (json!([event("a"), signed(1, json!({"timestamp": 1}))]), 422, "300 seconds"),
        (json!(nonces), 409, "nonce"),
        (of_size(5, 900_000), 413, "over the limit of 4194304 bytes"),
    ] {
        atomic(&server, body).await.refuses(status, words);
    }
    server.post("events/bulk?atomic=yes", events("a b")).await.refuses(422, "atomic: ");
    assert_eq!(server.records().await, 0);
    for (count, bytes) in [(4, 1_040_000), (BULK_EVENTS_MAX, 1)] {
        assert_eq!(atomic(&server, of_size(count, bytes)).await.expect(200)["accepted"], count);
    }

    server.post("lockdown", "").await.expect(200);
    let refusal = atomic(&server, events("a b")).await.expect(503);
    assert_eq!(each(&refusal["results"], "/detail/event_id"), json!(["a", "b"]));
}

#[tokio::test]
async fn one_failed_rule_rejects_every_event_as_a_dry_run_predicts() {
    let expression = "event.entity_id != 'bad' || !has(event.atomic_group)".into();
    let rule = CelRule { expression, message: "never".into() };
    let server = Server::with(|config| config.certification.rules.push(rule)).await;
    let message = "The event 'bad' of the atomic group failed a rule: never";
    let dry_run =
        async |ids| server.post("events/bulk?atomic=true&dry_run=true", events(ids)).await;
    assert_eq!(
        each(&dry_run("a b").await.json["results"], "/status"),
        json!(["pending", "pending"])
    );
    let predicted = dry_run("a bad").await.expect(200);
    assert_eq!(server.records().await, 0);

    let chain = Client::new(&server.url).unwrap().chain("default");
    let sent = chain.submit_atomic(events("a bad").as_array().unwrap(), None).await.unwrap();
    assert_eq!(sent.accepted, 2);
    for answer in
        [predicted, atomic(&server, events("a bad")).await.json, dry_run("a bad").await.json]
    {
        assert_eq!(each(&answer["results"], "/status"), json!(["rejected", "rejected"]));
        assert_eq!(each(&answer["results"], "/message"), json!([message, message]));
    }
    dry_run("a b").await.expect(409);
    server.get("events/a/receipt").await.refuses(409, message);
}
