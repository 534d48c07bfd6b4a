//! Tests getting receipts, and verifying them offline.

use std::fs;

use super::*;

#[tokio::test]
async fn a_receipt_proves_its_event_after_the_server_is_gone() {
    let mut node = Node::dev().await;
    node.order("erp-1").await;
    let receipt = node.run("proof get erp-1 --chain default --url URL").await.expect(0, "");
    node.run("proof get erp-2 --url URL").await.expect(1, "not found");
    node.run("proof genesis --url URL --output genesis.block").await.expect(0, "");
    node.run("proof genesis --url URL --chain main_chain --output other.block").await.expect(0, "");
    node.run("proof genesis --url URL --output genesis.block").await.expect(0, "");
    let over = "proof genesis --url URL --chain main_chain --output genesis.block";
    node.run(over).await.expect(1, "genesis.block: it exists");
    node.kill().await;

    fs::write(node.path("good.json"), &receipt).unwrap();
    fs::write(node.path("bad.json"), receipt.replace("412.5", "412.6")).unwrap();
    let verify = async |receipt: &str, genesis: &str| {
        node.run(&format!("proof verify {receipt} --genesis {genesis}")).await
    };
    let event = verify("good.json", "genesis.block").await.expect(0, "entry 0 of block 2");
    let event: Value = serde_json::from_str(&event).unwrap();
    assert_eq!((&event["event_id"], &event["details"]), (&json!("erp-1"), &json!({"kg": 412.5})));
    verify("good.json", "data/default/identity/genesis.block").await.expect(0, "verified");

    assert_eq!(verify("bad.json", "genesis.block").await.expect(1, "its `event` is not"), "");
    verify("good.json", "other.block").await.expect(1, "another chain");
    verify("good.json", "good.json").await.expect(1, "good.json is not a chain's block 0");
    verify("none.json", "genesis.block").await.expect(1, "cannot read none.json");
}
