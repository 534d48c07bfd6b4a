//! Tests of bulk submissions.

use reqwest::Method;
use selvage_client::rest::{BulkResult, Client, NewEvent, Status, Wait};
use selvage_event::limits::{BULK_BYTES_MAX, BULK_EVENTS_MAX, EVENT_BYTES_MAX};
use serde_json::json;

use super::{Server, WAIT, event, event_with, send};

#[tokio::test]
async fn each_event_gets_its_own_result_and_the_good_ones_keep_their_order() {
    let server = Server::start().await;
    let events = [
        NewEvent::new("P-1", "made").id("a"),
        NewEvent::new("P-1", ""),
        NewEvent::new("P-1", "made").id("a"),
        NewEvent::new("P-2", "made").id("a"),
        NewEvent::new("P-1", "sold").details(&json!({"price": 3})).unwrap(),
    ];
    let chain = Client::new(&server.url).unwrap().chain("default");
    let answer = chain.submit_bulk(&events, Some(Wait::Ordered)).await.unwrap();
    assert_eq!((answer.success, answer.accepted, answer.refused), (false, 3, 2));
    let results = answer.results.into_iter().map(|result| match result {
        BulkResult::Accepted(outcome) => Ok((outcome.status, outcome.index, outcome.duplicate)),
        BulkResult::Refused(refusal) => Err(refusal.status_code),
    });
    let ordered = |index, duplicate| Ok((Status::Ordered, Some(index), Some(duplicate)));
    assert_eq!(
        results.collect::<Vec<_>>(),
        [ordered(0, false), Err(422), ordered(0, true), Err(409), ordered(1, false)]
    );
    assert_eq!(server.records().await, 2);
}

#[tokio::test]
async fn an_idempotency_key_makes_the_whole_request_safe_to_repeat() {
    let server = Server::start().await;
    let body =
        json!({"events": [event("P-1"), event("P-1"), event_with(json!({"event_id": "own"}))]});
    for duplicate in [false, true] {
        let request = server.request(Method::POST, "events/bulk").header("Idempotency-Key", "k");
        let answer = send(request.json(&body)).await.expect(200);
        for (result, id) in answer["results"].as_array().unwrap().iter().zip(["k:0", "k:1", "own"])
        {
            assert_eq!(
                (&result["event_id"], &result["duplicate"]),
                (&json!(id), &json!(duplicate))
            );
        }
    }
    assert_eq!(server.records().await, 3);
}

#[tokio::test]
async fn count_and_size_are_limited_from_both_sides() {
    let server = Server::start().await;
    let many = |count| json!(vec![event("P-1"); count]);
    let most = server.post(&format!("events/bulk?{WAIT}"), many(BULK_EVENTS_MAX)).await.expect(200);
    assert_eq!(most["accepted"], BULK_EVENTS_MAX);
    server.post("events/bulk", many(BULK_EVENTS_MAX + 1)).await.refuses(422, "at most 1000 events");
    server.post("events/bulk", many(0)).await.refuses(422, "at least 1 event");

    let padded =
        |bytes: usize| many(1).to_string() + &" ".repeat(bytes - many(1).to_string().len());
    server.post("events/bulk", padded(BULK_BYTES_MAX)).await.expect(200);
    server.post("events/bulk", padded(BULK_BYTES_MAX + 1)).await.refuses(413, "8388608 bytes");

    let large = json!([event_with(json!({"details": {"a": "x".repeat(EVENT_BYTES_MAX)}}))]);
    let answer = server.post("events/bulk", large).await.expect(200);
    assert_eq!(answer["results"][0]["message"], "An event should have at most 1048576 bytes");
    assert_eq!(server.records().await, BULK_EVENTS_MAX as u64 + 1);
}
