//! Tests of what the API reports when the Committer is down.

use super::*;

#[tokio::test]
async fn a_dead_committer_shows_in_stats_and_readiness_and_holds_back_a_transaction() {
    let server = Server::start().await;
    let stats = server.get("stats").await.expect(200);
    assert_eq!([&stats["committer"], &stats["reason"]], [&Value::Null; 2]);
    let (other, _) = server.api.0.host.create("other").await.unwrap();
    within("the other chain", other.ready()).await;
    let transaction = json!({"transaction_id": "t", "destination": "other", "event": event("P")});
    let alone = server.post("cross-chain?wait=committed&timeout=120", transaction).await;
    assert_eq!(alone.expect(200)["event_status"], "ordered");

    let nobody = selvage_config::Endpoint::loopback(selvage_testkit::free_port());
    server.api.set_committer("default", &selvage_config::Client::to([nobody]));
    let stats = server.get("stats").await.expect(200);
    assert_eq!(stats["format_level"], selvage_ordering::FORMAT_LEVEL);
    assert_eq!(stats["committer"]["state"], "unreachable");
    assert_eq!(server.get("/api/ledger/ready").await.expect(200)["committers"], "unreachable");
    server.get("/api/ledger/ready?committers=true").await.refuses(503, "not committed");

    server.get("cross-chain/t?wait=committed&timeout=0.1").await.refuses(503, "does not answer");
    let new = json!({"transaction_id": "u", "destination": "other", "event": event("P")});
    let waiting = server.post("cross-chain?wait=committed&timeout=5", new).await.expect(202);
    assert_eq!([&waiting["status"], &waiting["event_status"]], ["committed", "ordered"]);
    server.get("cross-chain/t?wait=ordered").await.expect(200);
}
