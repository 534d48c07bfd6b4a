//! Tests of upgrading a chain from one format level to the next.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use selvage_storage::{self as storage, Directory, Format, Log};
use selvage_testkit::eventually;
use tokio::time::{sleep, timeout};

use super::{cluster::*, rig::*};
use crate::{Admission::*, Candidate, Error, FORMAT_LEVEL, Verdict};

const TEXT: &str = "born 1971-03-09";

fn journal(node: &Node, version: u32) -> storage::Result<Log> {
    let format = Format { name: "journal", magic: *b"SLVGJRNL", version };
    Log::open(&Directory::new(node.disk.clone(), "/chain/journal"), format)
}

/// Starts replicas that support only level 1, and makes the first found a chain.
pub(super) async fn of_level_1(count: usize) -> Vec<Node> {
    let mut nodes = nodes(count, true);
    nodes.iter_mut().for_each(|node| node.known_format_level = 1);
    let chains = join_all(nodes.iter().map(|node| async { node.start().await.unwrap() })).await;
    let founder = chains[0].replica().unwrap();
    founder.found(chains[0].status().replica_id, &nodes[0].address).await.unwrap();
    chains[0].ready().await;
    nodes
}

async fn upgrade(node: &mut Node) {
    node.known_format_level = FORMAT_LEVEL;
    node.restart().await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn level_rises_once_every_member_knows_it_and_takes_the_text_out_of_rejections() {
    let mut nodes = of_level_1(3).await;
    for node in &mut nodes {
        node.hooks.rules = vec![Arc::new(|_: &Candidate| Err(format!("no (No such key: {TEXT})")))];
    }
    resize(&nodes).await;
    for node in &mut nodes {
        node.restart().await;
    }
    let bad = wrap(&event("bad", "parcel", TEXT));
    assert_eq!(nodes[0].chain().submit(bad.clone()).await, Accepted);
    verdict(&nodes[0].chain(), "bad").await;
    for node in &mut nodes[..2] {
        upgrade(node).await;
    }
    // A member that is down cannot report its level, so the chain's level must not rise.
    nodes[2].crash();
    sleep(Duration::from_secs(10)).await;
    let refusal = nodes[0].chain().require_format_level(2).await.unwrap_err();
    assert!(refusal.0.starts_with("the upgrade is not finished"));
    assert_eq!(nodes[0].chain().submit(group(&["a", "b"])).await, Unavailable);
    assert!(nodes[0].holds(TEXT));
    nodes[0].crash();
    journal(&nodes[0], 1).unwrap();

    nodes[0].up().await;
    upgrade(&mut nodes[2]).await;
    sleep(Duration::from_secs(10)).await;
    for node in &mut nodes {
        let chain = node.restart().await;
        assert_eq!((chain.status().format_level, node.holds(TEXT)), (2, false));
        assert_eq!(chain.submit(bad.clone()).await, Duplicate);
        assert_eq!(verdict(&chain, "bad").await, Verdict::Rejected("no".into()));
    }
    nodes[0].crash();
    assert!(matches!(journal(&nodes[0], 1), Err(storage::Error::Newer { found: 2, .. })));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn replica_that_does_not_know_the_level_is_not_let_in() {
    let mut nodes = of_level_1(2).await;
    upgrade(&mut nodes[0]).await;
    assert!(timeout(Duration::from_secs(10), resize(&nodes)).await.is_err());
    assert_eq!(nodes[0].chain().status().members.len(), 1);
    upgrade(&mut nodes[1]).await;
    eventually("the level", async || nodes[1].chain().require_format_level(2).await.ok()).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn volume_of_a_later_level_is_refused_and_left_as_it_is() {
    let mut node = Node::default();
    accept(&node.up().await, &["a"]).await;
    node.crash();
    journal(&node, FORMAT_LEVEL + 1).unwrap().upgrade(FORMAT_LEVEL + 1).unwrap();
    let before = node.disk.files("/");
    assert!(matches!(node.start().await, Err(Error::Storage(storage::Error::Newer { .. }))));
    assert_eq!(node.disk.files("/"), before);
}
