//! Tests of the route that returns receipts.

use selvage_config::CelRule;
use selvage_proof::{Genesis, Receipt};

use super::*;

#[tokio::test]
async fn a_receipt_waits_for_its_block_and_proves_a_signed_event() {
    let server = Server::start().await;
    let gate = server.gate.lock().await;
    let events = json!([event("before"), signed(1, json!({"event_id": "a/b"})), event("after")]);
    server.post("events/bulk", events).await.expect(200);
    server.get("events/a%2Fb/receipt?timeout=0").await.refuses(503, "not in a block yet");
    drop(gate);

    let answer = server.get("events/a%2Fb/receipt?timeout=120").await;
    let genesis = Genesis::new(server.api.chain("default").unwrap().identity().genesis()).unwrap();
    let proved =
        Receipt::parse(answer.text.as_bytes()).unwrap().verify(&genesis, "events").unwrap();
    assert_eq!((&*proved.event.id, proved.height.block.0, proved.height.index), ("a/b", 2, 1));
}

#[tokio::test]
async fn what_is_not_an_ordered_event_has_no_receipt() {
    let rule = CelRule { expression: "false".into(), message: "closed today".into() };
    let server = Server::with(|config| config.certification.rules.push(rule)).await;
    server.order(event_with(json!({"event_id": "e"}))).await;
    server.get("events/e/receipt").await.refuses(409, "closed today");
    server.get("events/other/receipt").await.refuses(404, "not found");
    let setup = server.get("blocks/1").await.expect(200)["events"][0]["event_id"].take();
    let path = format!("events/{}/receipt", setup.as_str().unwrap());
    server.get(&path).await.refuses(409, "is a transaction");
}
