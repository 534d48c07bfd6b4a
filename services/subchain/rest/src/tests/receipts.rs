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

#[tokio::test]
async fn a_receipt_lacks_its_outcome_only_for_a_lasting_reason_that_it_names() {
    let server = Server::start().await;
    server.order(event_with(json!({"event_id": "e"}))).await;
    let reason = async |query: &str| {
        let answer = server.get(&format!("events/e/receipt?{query}")).await;
        let reason = answer.headers["Selvage-Ordering-Only"].to_str().unwrap().to_owned();
        assert_eq!(answer.expect(200)["proves"], json!(["ordering"]));
        reason
    };
    let set_committer = |address: std::net::SocketAddr| {
        server.api.set_committer("default", &selvage_config::Client::to([address.into()]));
    };
    assert_eq!(reason("").await, "the chain has no Committer");
    server.get("events/e/receipt?wait=committed").await.refuses(424, "has no Committer");

    // The ordering service lacks the method, as Fabric-X's sidecar does.
    set_committer(server.grpc);
    assert!(reason("").await.contains("it is not Selvage's"));

    set_committer(([127, 0, 0, 1], selvage_testkit::free_port()).into());
    server.get("events/e/receipt?timeout=0.3").await.refuses(503, "it cannot be reached");
    assert_eq!(reason("wait=ordered").await, "the request asked for no more");

    // This listener accepts a connection and never answers, like a sidecar that is behind.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    set_committer(silent.local_addr().unwrap());
    server.get("events/e/receipt?timeout=0").await.refuses(503, "has not signed the outcomes");
}
