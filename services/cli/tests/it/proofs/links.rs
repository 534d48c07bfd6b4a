//! Tests links between chains that run in separate processes: anchors over REST, and transactions
//! over gRPC.

use std::fs;

use selvage_client::rest::{NewTransaction, TransactionStatus};

use super::*;

const ORDERING: &[&str] = &["start", "ordering"];

async fn proof_count(parent: &Node, count: u64) {
    let stats = async || parent.chain().stats().await.ok();
    eventually("an anchor", async || stats().await.filter(|it| it.proof_count == Some(count)))
        .await;
}

#[tokio::test]
async fn a_chain_that_starts_over_with_its_own_key_is_caught_by_its_anchors() {
    let (mut child, mut parent) = (Node::new(ORDERING, "orders"), Node::new(ORDERING, "root"));
    // Write the key as Notepad saves it, with a byte-order mark and CRLF.
    fs::write(child.path("key"), format!("\u{feff}{KEY}\r\n")).unwrap();
    child.config["identity-path"] = "identity".into();
    child.config["anchor"] =
        json!({"chain": "root", "url": parent.url(), "api-key-path": "key", "interval": "100ms"});
    let audit = format!(
        "audit --chain orders --url URL --parent root --parent-url {} --parent-api-key {KEY}",
        parent.url()
    );

    child.start().await;
    child.order("while the parent is down").await;
    assert_eq!(child.chain().submit_proof().await.unwrap_err().status(), Some(503));
    parent.start().await;
    proof_count(&parent, 1).await;
    child.order("shipped").await;
    proof_count(&parent, 2).await;
    child.run(&audit).await.expect(0, "2 on root, up to block 3");

    child.kill().await;
    fs::remove_dir_all(child.path("data")).unwrap();
    fs::remove_file(child.path("identity/founding")).unwrap();
    child.start().await;
    // The chain is ready before its new block 1 is sealed, so wait until that block has been
    // anchored.
    proof_count(&parent, 3).await;
    child.run(&audit).await.expect(1, "block 2 was dropped");
    child.order("while the parent is down").await;
    child.run(&audit).await.expect(1, "block 1 or 2 was rewritten");
    child.run("audit --chain orders --url URL").await.expect(0, "not checked");

    parent.kill().await;
    child.run(&audit).await.expect(2, "the parent root");
    let from_files = format!("--parent root --parent-data {}", parent.path("data").display());
    child
        .run(&format!("audit --chain orders --data data {from_files}"))
        .await
        .expect(1, "rewritten");
}

#[tokio::test]
async fn dev_anchors_on_its_main_chain_and_the_audit_looks_there() {
    let node = Node::dev().await;
    node.order("packed").await;
    node.run("audit --url URL --parent main_chain").await.expect(2, "holds no anchor");
    let anchored = eventually("an anchor", async || node.chain().submit_proof().await.ok()).await;
    assert_eq!((&*anchored.parent, &*anchored.proof_id), ("main_chain", "default_3"));
    for place in ["--url URL", "--data data"] {
        node.run(&format!("audit {place}")).await.expect(0, "1 on main_chain, up to block 2");
    }
}

fn introduce(node: &mut Node, peer: &Node) {
    let name = peer.config["chain"].as_str().unwrap();
    node.config["cross-chain"]["prepare-timeout"] = "1h".into();
    node.config["cross-chain"]["peers"] = json!([{
        "chain": name,
        "endpoints": [format!("127.0.0.1:{}", free_port()), peer.config["server"]["endpoint"]],
        "certificate-path": peer.path(&format!("data/{name}/identity/orderer.crt")),
    }]);
}

async fn begin(source: &Node, id: &str) {
    let transaction = NewTransaction {
        transaction_id: id.into(),
        destination: "b".into(),
        event: NewEvent::new("P-1", "sent"),
        destination_event: Some(NewEvent::new("P-1", "received")),
    };
    eventually("an answer", async || source.chain().transact(&transaction, false).await.ok()).await;
}

async fn reaches(node: &Node, id: &str, status: TransactionStatus) -> String {
    let ask = async || node.chain().transaction(id, true).await.ok();
    eventually(id, async || ask().await.filter(|it| it.status == status)).await.message
}

#[tokio::test]
async fn peers_commit_through_kills_and_take_no_impostors_word() {
    let (mut a, mut b) = (Node::new(ORDERING, "a"), Node::new(ORDERING, "b"));
    introduce(&mut a, &b);
    introduce(&mut b, &a);
    a.start().await;
    begin(&a, "t").await;
    a.kill().await;
    tokio::join!(a.start(), b.start());
    for node in [&a, &b] {
        reaches(node, "t", TransactionStatus::Committed).await;
        let outcome = async || node.chain().outcome("t", Some(Wait::Ordered)).await.ok();
        eventually("a block", async || outcome().await.filter(|it| it.block == Some(2))).await;
    }

    let mut impostor = Node::new(ORDERING, "a");
    introduce(&mut impostor, &b);
    impostor.config["cross-chain"]["prepare-timeout"] = "100ms".into();
    impostor.config["cross-chain"]["peers"][0]["endpoints"] =
        json!([b.config["server"]["endpoint"]]);
    impostor.start().await;
    begin(&impostor, "forged").await;
    let reason = reaches(&impostor, "forged", TransactionStatus::RolledBack).await;
    assert!(reason.contains("is not signed by a"), "{reason}");
    assert_eq!(b.chain().outcome("forged", None).await.unwrap_err().status(), Some(404));
}
