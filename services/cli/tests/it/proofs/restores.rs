//! Tests audits of chains that were restored from a backup.

use super::*;

impl Node {
    /// Anchors the head of `default` on `main_chain`.
    pub(super) async fn anchor(&self) {
        eventually("an anchor", async || self.chain().submit_proof().await.ok()).await;
    }

    pub(super) async fn back_up(&self, chain: &str, directory: &str) {
        self.run(&format!("chain backup {directory} --chain {chain} --url URL"))
            .await
            .expect(0, "");
    }

    /// Restores `chain` from a backup alone, and starts it locked down.
    pub(super) async fn restore(&mut self, chain: &str, backup: &str) {
        self.kill().await;
        let old = format!("{backup}-replaced");
        std::fs::rename(self.path(&format!("data/{chain}")), self.path(&old)).unwrap();
        let places = format!("--from {backup} --identity {old}/identity --data data");
        self.run(&format!("chain restore --chain {chain} {places}")).await.expect(0, "locked down");
        self.spawn();
        let chain = self.client().chain(chain);
        eventually("the lockdown", async || {
            chain.stats().await.ok().filter(|it| it.state == "lockdown")
        })
        .await;
    }

    pub(super) async fn resume(&self, chain: &str) {
        let chain = self.client().chain(chain);
        eventually("consent", async || chain.resume().await.ok()).await;
        self.ready().await;
    }
}

/// Returns the hash that follows the last `label` in `text`.
pub(super) fn hash_after(text: &str, label: &str) -> String {
    text.rsplit_once(label).unwrap().1.trim_start()[..64].into()
}

#[tokio::test]
async fn a_restore_behind_the_last_anchor_is_reported_and_passes_once_accepted() {
    let mut node = Node::dev().await;
    node.order("kept").await;
    node.anchor().await;
    node.back_up("default", "first").await;
    for id in ["lost-3", "lost-4", "lost-5"] {
        node.order(id).await;
        node.anchor().await;
    }

    node.restore("default", "first").await;
    node.run("audit --url URL --no-anchors").await.expect(0, "3 blocks");
    node.run("audit --url URL --parent main_chain").await.expect(1, "block 3 was dropped");
    // In this backup, the event that records the first restore is still pending.
    node.back_up("default", "locked").await;
    node.restore("default", "locked").await;
    node.resume("default").await;
    node.order("new").await;
    node.anchor().await;

    let alone =
        node.run("audit --url URL --no-anchors").await.expect(1, "block 3 records a restore");
    let hash = hash_after(&alone, "  restore ");
    let report = node.run("audit --url URL --parent main_chain").await.expect(1, &hash);
    assert!(report.contains("gave up 3 anchors, of blocks 3 to 5"), "{report}");
    node.run(&format!("audit --url URL --accept-restore {}", "0".repeat(64)))
        .await
        .expect(1, &hash);
    let accept = format!("--accept-restore {hash}");
    for (place, words) in [
        ("--url URL --no-anchors", "(accepted)"),
        ("--url URL --parent main_chain", "2 on main_chain"),
        ("--data data", "2 on main_chain"),
    ] {
        node.run(&format!("audit {place} {accept}")).await.expect(0, words);
    }
    node.run(&format!("audit --data first {accept}")).await.expect(1, "it records no restore");

    node.back_up("default", "second").await;
    node.restore("default", "second").await;
    node.resume("default").await;
    node.order("newer").await;
    let report = node.run(&format!("audit --url URL {accept}")).await.expect(1, "not accepted");
    let both =
        format!("audit --url URL {accept} --accept-restore {}", hash_after(&report, "  restore "));
    node.run(&both).await.expect(0, "is sound");
}

#[tokio::test]
async fn a_parent_that_was_restored_vouches_for_nothing_until_that_is_accepted() {
    let mut node = Node::dev().await;
    node.anchor().await;
    node.back_up("main_chain", "backup").await;
    node.order("packed").await;
    node.anchor().await;
    node.restore("main_chain", "backup").await;
    node.resume("main_chain").await;
    node.order("shipped").await;
    node.anchor().await;

    let refused = node.run("audit --url URL").await;
    let errors = refused.errors.clone();
    refused.expect(2, "may have lost anchors");
    let accept =
        format!("audit --url URL --accept-restore {}", hash_after(&errors, "--accept-restore"));
    node.run(&accept).await.expect(0, "main_chain went on from block 2");
}
