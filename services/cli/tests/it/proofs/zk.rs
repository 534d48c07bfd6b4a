//! Tests chains that require zero-knowledge proofs.

use std::fs;

use selvage_testkit::fixture;

use super::*;

fn file(name: &str) -> Value {
    serde_json::from_slice(&fs::read(fixture(&format!("groth16/{name}.json"))).unwrap()).unwrap()
}

/// Submits `event`, and returns its rejection message, or `None` if it is not rejected.
async fn rejection(node: &Node, event: &Value) -> Option<String> {
    let outcome = eventually("a verdict", async || {
        let outcome = node.chain().submit(event, Some(Wait::Ordered)).await.unwrap();
        (outcome.status != Status::Pending).then_some(outcome)
    });
    Some(outcome.await).filter(|it| it.status == Status::Rejected).map(|it| it.message)
}

#[tokio::test]
async fn a_groth16_proof_admits_its_own_event_and_no_other() {
    let mut node = Node::new(&["dev"], "default");
    node.config["certification"]["zk"] = json!({
        "verification-key-path": fixture("groth16/verification_key.json"),
        "public-inputs": ["product"],
    });
    node.start().await;
    let mut event = file("event");
    fs::write(node.path("event.json"), event.to_string()).unwrap();
    let digest = node.run("proof digest event.json --chain default").await.expect(0, "");
    assert_eq!(digest.trim(), file("public")[1]);

    event["details"]["zk_proof"] = file("proof");
    assert_eq!(rejection(&node, &event).await, None);
    event["event_id"] = "copy".into();
    assert!(rejection(&node, &event).await.unwrap().contains("does not hold for this event"));
    let bare = |id| json!({"event_id": id, "entity_id": "P-1", "event_type": "sealed"});
    assert!(rejection(&node, &bare("a")).await.unwrap().contains("requires a Groth16 proof"));

    node.kill().await;
    node.config["certification"]["zk"]["required"] = false.into();
    node.start().await;
    assert_eq!(rejection(&node, &bare("b")).await, None);
    event["event_id"] = "another copy".into();
    assert!(rejection(&node, &event).await.is_some());
}

#[tokio::test]
async fn a_bad_verification_key_stops_the_start() {
    let node = Node::new(&["dev"], "default");
    let dev = "dev --listen 127.0.0.1:0 --set certification.zk.verification-key-path=keys.json";
    node.run(dev).await.expect(1, "missing field `vk_alpha_1`");
}
