//! Tests what must follow a config change: the audit, anchors, backups, restores and readers.

use selvage_storage::{BlockReader, BlockStore, Directory};

use super::*;

impl Node {
    async fn rotate(&self, role: &str) {
        self.run(&format!("chain rotate {role} --url URL")).await.expect(0, "");
    }

    /// Copies the identity of the chain `default`, as an administrator saves it.
    fn save_identity(&self, directory: &str) {
        let identity = selvage_identity::ChainIdentity::read(&self.path("data/default/identity"));
        identity.unwrap().write(&self.path(directory)).unwrap();
    }

    /// Returns the types of the events of `SYSTEM` on the parent.
    async fn recorded_by_parent(&self) -> Vec<String> {
        let trace = self.run("entity trace SYSTEM --chain main_chain --url URL --json").await;
        let kind = |line: &str| serde_json::from_str::<Value>(line).unwrap()["event_type"].take();
        trace.expect(0, "").lines().map(|line| kind(line).as_str().unwrap().into()).collect()
    }
}

#[tokio::test]
async fn anchors_and_readers_follow_rotations_and_the_parent_refuses_the_old_key() {
    let mut node = Node::dev().await;
    node.order("first").await;
    node.back_up("default", "early").await;
    node.rotate("orderer").await;
    node.rotate("endorser").await;
    node.order("second").await;
    for _ in 0..2 {
        node.anchor().await;
    }
    let recorded = ["config_anchored", "config_anchored", "proof_submission", "key_retired"];
    assert_eq!(node.recorded_by_parent().await, recorded);
    node.run("audit --url URL").await.expect(0, "1 on main_chain, up to block 7");
    node.run("block get 3 --url URL").await.expect(0, "SYSTEM:config:1  SYSTEM  config");
    node.run("event status second --wait committed --url URL").await.expect(0, "committed");
    for reader in ["event export", "event search --entity P-1 --json"] {
        let events = node.run(&format!("{reader} --url URL")).await.expect(0, "second");
        assert!(events.contains("first") && !events.contains("SYSTEM:config:"), "{events}");
    }
    let page = format!("{}/chains/default/block?id=3", node.url());
    let page = crate::service::HTTP.get(page).header("x-api-key", KEY).send().await.unwrap();
    let page = page.text().await.unwrap();
    assert!(
        page.contains(r#""kind"><bdi>config</bdi>"#) && !page.contains("could not be read"),
        "{page}"
    );

    // A chain that is restored to a point before the rotation is what a thief would show.
    node.restore("default", "early").await;
    node.resume("default").await;
    node.order("third").await;
    let refusal = node.chain().submit_proof().await.unwrap_err().to_string();
    assert!(refusal.contains("a key that its chain has replaced"), "{refusal}");
    node.rotate("orderer").await;
    node.anchor().await;
    let report = node.run("audit --url URL").await.expect(1, "gave up 1 anchor, of block 7");
    let accept = format!("--accept-restore {}", restores::hash_after(&report, "  restore "));
    node.run(&format!("audit --url URL {accept}")).await.expect(0, "is sound");
}

#[tokio::test]
async fn a_backup_names_its_identity_and_a_restore_refuses_an_older_one() {
    let mut node = Node::dev().await;
    node.order("first").await;
    node.save_identity("founding");
    node.back_up("default", "early").await;
    node.rotate("orderer").await;
    node.rotate("endorser").await;
    node.run("chain backup late --url URL").await.expect(0, "after config change 2 (block 5)");
    node.save_identity("newest");
    node.kill().await;

    let restore = async |from: &str, identity: &str, more: &str| {
        node.run(&format!("chain restore --from {from} --identity {identity} --data {more}")).await
    };
    restore("late", "founding", "a")
        .await
        .expect(1, "lacks the chain's current orderer and endorser");
    assert!(!node.path("a/default").exists());
    restore("early", "newest", "b").await.expect(0, "rotate them again");

    // This copy ends with the config block of the endorser's rotation.
    let whole = BlockReader::open(&Directory::real(node.path("late/blocks"))).unwrap();
    let cut = BlockStore::open(&Directory::real(node.path("cut/blocks"))).unwrap();
    for number in (0..=5).map(selvage_ledger::BlockNumber) {
        cut.append(&whole.read(number).unwrap().unwrap()).unwrap();
    }
    cut.sync().unwrap();
    drop(cut);
    restore("cut", "newest", "c").await.expect(1, "no copy has block 6 intact");
    restore("cut", "newest", "c --allow-fork").await.expect(0, "ends before the config change");
    restore("late", "newest", "d --allow-fork").await.expect(0, "open");

    for (data, blocks) in [("c", 5), ("d", 7)] {
        node.config["data-path"] = data.into();
        node.start().await;
        node.order("after").await;
        node.run("event status after --wait committed --url URL").await.expect(0, "committed");
        let finding =
            format!("block {blocks} records a restore that is not accepted; nothing else");
        node.run("audit --url URL --no-anchors").await.expect(1, &finding);
        node.kill().await;
    }
}

#[tokio::test]
async fn a_lockdown_and_a_resumption_name_the_api_key() {
    let node = Node::dev().await;
    node.order("first").await;
    node.run("chain lockdown --url URL").await.expect(0, "locked down");
    let sealed = node.run("block get latest --url URL").await.expect(0, "chain_locked_down");
    assert!(sealed.contains("erp"), "{sealed}");
    node.resume("default").await;
    node.order("second").await;
    let acts = node.run("entity trace SYSTEM --url URL").await.expect(0, "chain_resumed");
    assert_eq!(acts.lines().filter(|line| line.contains("erp")).count(), 2, "{acts}");
    node.run("audit --url URL --no-anchors").await.expect(0, "is sound");
}
