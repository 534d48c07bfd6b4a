//! Tests of anchors and cross-chain transactions between two chains of one process.

use selvage_config::Anchor;

use super::*;
use crate::Parent;

const OTHER: &str = "/api/ledger/chains/other";
const CROSS: &str = "cross-chain?wait=committed&timeout=120";

/// Starts two chains that reject events of the type `bad`, and events whose entity does not start
/// with `P-`.
async fn two_chains() -> Server {
    let rule = |expression: &str| selvage_config::CelRule {
        expression: expression.into(),
        message: "no".into(),
    };
    let rules = vec![rule("event.event != 'bad'"), rule("event.entity_id.startsWith('P-')")];
    let server = Server::with(|config| config.certification.rules = rules).await;
    let (other, _) = server.api.0.host.create("other").await.unwrap();
    within("the other chain", other.ready()).await;
    server
}

#[tokio::test]
async fn a_head_is_anchored_once_whatever_the_parents_rules() {
    let server = two_chains().await;
    server.post("submit-proof", "").await.refuses(409, "has no parent");
    let parent = Anchor { chain: Some("other".into()), ..Anchor::default() };
    server.api.set_parent(Parent::new(&parent).unwrap());
    server.post(&format!("{OTHER}/submit-proof"), "").await.refuses(409, "has no parent");

    server.order(event("P-1")).await;
    let first = server.post("submit-proof", "").await.expect(200);
    assert_eq!(first["proof_id"], "default_4");
    assert_eq!(first["proof_hash"], server.get("blocks/3").await.expect(200)["hash"]);
    assert_eq!(server.post("submit-proof", "").await.expect(200), first);
    let stored = server.get(&format!("{OTHER}/blocks/{}", first["block"])).await.expect(200);
    assert_eq!(stored["events"][0]["details"]["proof_hash"], first["proof_hash"]);
    assert_eq!(server.get(&format!("{OTHER}/stats")).await.expect(200)["proof_count"], 1);

    server.post(&format!("{OTHER}/lockdown"), "").await.expect(200);
    assert_eq!(server.order(event("P-2")).await["status"], "ordered");
    server.post("submit-proof", "").await.refuses(503, "locked down");
}

#[tokio::test]
async fn no_client_can_forge_an_anchor_or_take_its_id() {
    let server = Server::start().await;
    server.post("anchors", "{}").await.refuses(422, "missing field");
    // A chain can be ready before it has a signed block, so an event is ordered first.
    server.order(event("P-1")).await;
    let chain = server.api.chain("default").unwrap();
    let newest = chain.head().await.unwrap().unwrap();
    let mut head = json!(selvage_proof::Head::new("child", chain.identity().genesis(), &newest));
    head["block"]["time_micros"] = 1.into();
    server.post("anchors", head).await.refuses(422, "not signed by the chain");
    let squatter = event_with(json!({"event_id": "SYSTEM:anchor:00"}));
    server.post("events", squatter).await.refuses(422, "are the chain's own");
    assert_eq!(server.records().await, 1);
}

#[test]
fn bad_anchor_settings_are_refused_by_name() {
    let named = Anchor { chain: Some("main_chain".into()), ..Anchor::default() };
    for (anchor, words) in [
        (Anchor { url: Some("parent:2661".into()), ..named.clone() }, "anchor.url"),
        (Anchor { chain: Some("a.b".into()), ..Anchor::default() }, "anchor.chain"),
        (Anchor { interval: Interval::millis(99), ..named }, "anchor.interval"),
    ] {
        assert!(Parent::new(&anchor).err().unwrap().to_string().starts_with(words));
    }
}

#[tokio::test]
async fn a_transaction_has_one_status_on_both_chains() {
    let server = two_chains().await;
    for (id, kind, status) in [("t1", "received", "committed"), ("t2", "bad", "rolled_back")] {
        let transaction = json!({
            "transaction_id": id,
            "destination": "other",
            "event": signed(1, json!({"chain_id": "default", "nonce": id})),
            "destination_event": {"entity_id": "P-9", "event_type": kind},
        });
        for duplicate in [false, true] {
            let answer = server.post(CROSS, &transaction).await.expect(200);
            assert_eq!(
                (&answer["status"], &answer["duplicate"]),
                (&json!(status), &json!(duplicate))
            );
        }
        let there = selvage_testkit::eventually("the destination's record", async || {
            Some(server.get(&format!("{OTHER}/cross-chain/{id}?{WAIT}")).await)
                .filter(|it| it.status == 200)
        });
        assert_eq!(there.await.json, server.get(&format!("cross-chain/{id}")).await.expect(200));
    }
    let receipt = server.get(&format!("{OTHER}/events/t1/receipt?timeout=120")).await.expect(200);
    assert_eq!(
        receipt["event"]["cross_chain"],
        json!({"source": "default", "destination": "other"})
    );
    let rejected = server.get(&format!("events/t2?{WAIT}")).await.expect(200);
    assert_eq!([&rejected["status"], &rejected["message"]], ["rejected", "other refused: no"]);

    server.post(&format!("{OTHER}/lockdown"), "").await.expect(200);
    let same_event = json!({"destination": "other", "event": event("P-1")});
    let waiting = server.post("cross-chain?wait=committed&timeout=0", same_event).await.expect(202);
    assert_eq!(waiting["status"], "pending");
}

#[tokio::test]
async fn a_bad_transaction_names_its_field_and_leaves_no_record() {
    let server = two_chains().await;
    server.order(event_with(json!({"event_id": "plain"}))).await;
    server.get("cross-chain/plain").await.refuses(404, "not found");
    for (field, value, status, words) in [
        ("destination", json!("nowhere"), 422, "is not a peer"),
        ("destination", json!("default"), 422, "is not a peer"),
        ("destinaton_event", event("P-2"), 422, "nearest known one is 'destination_event'"),
        ("destination_event", json!({"entity_id": "P-2"}), 422, "destination_event.event_type"),
        ("event", event_with(json!({"expected_version": null})), 422, "event.expected_version"),
        ("event", event_with(json!({"event_id": "mine"})), 422, "equal the transaction_id"),
        ("event", signed(1, json!({"chain_id": "default"})), 422, "should be 'other'"),
        ("transaction_id", json!(" "), 422, "not blank"),
        ("transaction_id", json!("plain"), 409, "already the id"),
    ] {
        let mut transaction = json!({"destination": "other", "event": event("P-1")});
        transaction[field] = value;
        server.post(CROSS, transaction).await.refuses(status, words);
    }
    assert_eq!(server.records().await, 1);
}

#[tokio::test]
async fn an_admin_lists_and_settles_what_a_peer_leaves_unfinished() {
    let server = Server::with(|it| it.cross_chain.prepare_timeout = Interval::millis(100)).await;
    let (other, _) = server.api.0.host.create("other").await.unwrap();
    within("the other chain", other.ready()).await;
    other.set_lockdown(true).await.unwrap();
    let transaction = json!({"transaction_id": "t", "destination": "other", "event": event("P-1")});
    assert_eq!(server.post(CROSS, transaction).await.expect(200)["status"], "rolled_back");
    assert_eq!(server.get("cross-chain").await.expect(200)[0]["transaction_id"], "t");

    let settle = async |query: &str| server.post(&format!("cross-chain/t/settle{query}"), "").await;
    settle("").await.refuses(422, "commit, rollback or forget");
    settle("?action=commit").await.refuses(409, "the only action left is forget");
    settle("?action=forget").await.expect(200);
    settle("?action=forget").await.refuses(404, "no unfinished transaction");
    assert_eq!(server.get("cross-chain").await.expect(200), json!([]));
    assert_eq!(server.get("cross-chain/t").await.expect(200)["status"], "rolled_back");
}
