//! Tests of corrections and views on a chain whose old blocks are out of reach.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use selvage_ledger::BlockNumber;
use selvage_proto::selvage::v1::raft::{FetchViews, ViewPiece};
use selvage_storage::Directory;
use selvage_testkit::{MemoryBucket, MemoryDisk, eventually, within};
use serde_json::json;
use tokio::time::sleep;

use super::{archive::*, cluster::*, entity_rig::*, rig::*};
use crate::{
    Chain, Error, Submission,
    backup::{RestoredValues, Start, Writer},
    chain_store::ChainStore,
    raft::Machine,
};

/// Starts `count` replicas that have pruned the receiving and the shipping of `P` and of `Q`, and the
/// receiving of 50 entities `R-n`. The leader is first.
async fn pruned(count: usize, bucket: &MemoryBucket, expression: &str) -> Vec<Node> {
    let mut nodes = nodes(count, false);
    with_rules(&mut nodes, &rule(expression));
    nodes.iter_mut().for_each(|node| node.archive_in(bucket));
    let chain = up(&nodes).await.remove(0);
    let mut events = Vec::from_iter(ids("R", 50).iter().map(|id| plain(id, id, "received")));
    for entity in ["P", "Q"] {
        events.push(plain(&format!("got-{entity}"), entity, "received"));
        events.push(plain(&format!("sent-{entity}"), entity, "shipped"));
    }
    deliver(&chain, events).await;
    let height = blocks(&chain).await.len() as u64;
    fill(&chain, "filler").await;
    eventually("pruning", async || (status(&chain).first_local_block >= height).then_some(()))
        .await;
    sleep(A_WHILE).await;
    leader_first(&mut nodes);
    nodes
}

/// Sends enough events of another entity to fill several segments.
async fn fill(chain: &Chain, prefix: &str) {
    deliver(chain, ids(prefix, 100).iter().map(|id| plain(id, "filler", "moved")).collect()).await;
}

/// Voids the shipping of `entity`.
fn undo(entity: &str) -> Submission {
    let void = json!({"corrects": format!("sent-{entity}"), "void": true});
    about(&format!("undo-{entity}"), entity, "note", void)
}

/// Restarts the replicas, and has them accept `submissions` that they cannot seal. Then the power and
/// the bucket fail, and the replicas can seal again.
async fn crash_after_accepting(
    nodes: &mut [Node],
    bucket: &MemoryBucket,
    submissions: Vec<Submission>,
) {
    let gates: Vec<Arc<Gate>> = nodes.iter_mut().map(Node::gate).collect();
    nodes.iter_mut().for_each(Node::kill);
    deliver(&up(nodes).await[0], submissions).await;
    nodes.iter_mut().for_each(Node::crash);
    bucket.fail_after(0, false);
    gates.iter().for_each(|gate| gate.open());
}

/// Waits until the replica's views have followed every block.
async fn followed(chain: &Chain) {
    let is_done =
        || Some(chain.replica().ok()?.ledger.chain_store.views.height() == chain.stats().height);
    eventually("the views", async || is_done()?.then_some(())).await;
}

/// Checks that `entity` can be shipped exactly once more.
async fn assert_ships_once(chain: &Chain, entity: &str) {
    let ids = ids(&format!("ship-{entity}"), 2);
    deliver(chain, ids.iter().map(|id| plain(id, entity, "shipped")).collect()).await;
    let rejections = [rejection(chain, &ids[0]).await, rejection(chain, &ids[1]).await];
    assert_eq!(rejections, [None, Some("no".into())], "{entity}");
}

/// Hands the leadership to `node`, so that its views give the verdicts.
async fn let_lead(nodes: &[Node], node: &Node) -> Chain {
    let id = node.chain().status().replica_id;
    eventually("the new leader", async || {
        for other in nodes.iter().filter_map(|it| it.chain().replica().ok()) {
            if other.raft.is_leader() && node.chain().status().leader_id != id {
                other.raft.trigger().transfer_leader(id).await.ok()?;
            }
        }
        sleep(A_WHILE).await;
        (node.chain().status().leader_id == id).then(|| node.chain())
    })
    .await
}

fn lose_views(node: &mut Node) {
    node.kill();
    node.disk.files("/chain/views").into_keys().for_each(|path| node.disk.lose(path));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn next_leader_seals_an_accepted_correction_and_all_follow_it_without_the_bucket() {
    for count in [1, 3] {
        let bucket = MemoryBucket::default();
        let mut nodes = pruned(count, &bucket, SHIP_ONCE).await;
        let conflict = json!({"corrects": "sent-Q", "void": true, "expected_version": 7});
        let twice = about("twice", "P", "note", json!({"corrects": "sent-P"}));
        let all = vec![undo("P"), twice, about("stale", "Q", "note", conflict)];
        crash_after_accepting(&mut nodes, &bucket, all).await;
        let chains = up(&nodes).await;
        assert_eq!(rejection(&chains[0], "undo-P").await, None);
        assert!(rejection(&chains[0], "twice").await.unwrap().contains("already been corrected"));
        assert_ships_once(&chains[0], "P").await;
        deliver(&chains[0], vec![plain("again", "Q", "shipped")]).await;
        assert_eq!(rejection(&chains[0], "again").await, Some("no".into()));
        for chain in &chains {
            followed(chain).await;
        }
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn views_that_a_crash_sets_back_follow_a_correction_that_has_left_the_journal() {
    let bucket = MemoryBucket::default();
    let mut nodes = pruned(1, &bucket, SHIP_ONCE).await;
    let node = &mut nodes[0];
    node.config.archive.keep_bytes.0 = 1 << 30;
    node.config.journal.snapshot_bytes = 1 << 30;
    let chain = node.restart().await;
    followed(&chain).await;
    let saved = || node.disk.files("/chain/views").remove(Path::new("/chain/views/manifest"));
    let before = saved();

    // The rejection purges the journal, and no checkpoint of the views is due.
    deliver(&chain, vec![undo("P"), plain("early", "S", "shipped")]).await;
    assert_eq!(rejection(&chain, "undo-P").await, None);
    sleep(A_WHILE).await;
    assert_eq!(node.journaled("undo-P"), 0);
    assert_eq!(saved(), before);
    bucket.fail_after(0, false);
    assert_ships_once(&node.restart().await, "P").await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn accepted_correction_is_sealed_before_the_rules_change() {
    for (old, new) in [(SHIP_ONCE, SLOWLY_SHIP_ONCE), ("true", "event.event_type != 'note'")] {
        let bucket = MemoryBucket::default();
        let mut nodes = pruned(1, &bucket, old).await;
        let all = vec![undo("P"), plain("after", "S", "note")];
        crash_after_accepting(&mut nodes, &bucket, all).await;
        nodes[0].config.certification = rule(new);
        let chain = nodes[0].up().await;
        assert_eq!(rejection(&chain, "undo-P").await, None);
        assert_eq!(rejection(&chain, "after").await.is_some(), old == "true");
        assert!(!chain.status().reason.contains("certification"));
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn first_rule_that_names_the_entity_waits_for_the_views_while_the_chain_goes_on() {
    let bucket = MemoryBucket::default();
    let mut nodes = pruned(3, &bucket, "true").await;
    bucket.fail_after(0, false);
    for node in &mut nodes[..2] {
        node.kill();
        node.config.certification = rule(SHIP_ONCE);
        node.start().await.unwrap();
    }
    let leader = let_lead(&nodes, &nodes[0]).await;
    deliver(&nodes[2].chain(), vec![plain("early", "S", "shipped")]).await;
    assert_eq!(rejection(&nodes[2].chain(), "early").await, None);

    bucket.heal();
    within("the views and the rules", leader.ready()).await;
    assert_ships_once(&leader, "R-1").await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn restore_keeps_the_verdicts_only_of_a_state_that_ends_where_its_blocks_do() {
    let bucket = MemoryBucket::default();
    let mut nodes = pruned(1, &bucket, SHIP_ONCE).await;
    let all = blocks(&nodes[0].chain()).await;
    nodes[0].gate();
    let chain = nodes[0].restart().await;
    deliver(&chain, vec![undo("P")]).await;
    let state = chain.backup_state().await.unwrap();
    for lost in [0, 1] {
        let place = tempfile::tempdir().unwrap();
        let mut writer = Writer::open(place.path()).unwrap();
        all[..all.len() - lost].iter().for_each(|block| writer.add_block(block).unwrap());
        writer
            .found(&IDENTITY, vec![state.clone()], &RestoredValues::default(), Start::Open)
            .unwrap();
        let saved =
            Machine::saved(&Directory::real(place.path().join("journal"))).unwrap().unwrap();
        assert_eq!(saved.unsealed[1].prechecked.is_some(), lost == 0);
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn new_damaged_or_lagging_replica_gets_its_views_from_a_peer() {
    let bucket = MemoryBucket::default();
    let mut nodes = pruned(3, &bucket, SHIP_ONCE).await;

    // Even with the bucket at hand, a new replica does not read its old blocks.
    nodes[2].kill();
    nodes[2].disk = MemoryDisk::default();
    nodes[2].up().await;
    let chain = let_lead(&nodes, &nodes[2]).await;
    bucket.fail_after(0, false);
    let first = chain.block(BlockNumber(5)).await;
    assert!(first.is_err(), "the block is in the cache of packs");
    assert_ships_once(&chain, "R-1").await;

    // This replica misses a correction, and catches up by blocks, which do not have the views.
    nodes[1].kill();
    bucket.heal();
    deliver(&chain, vec![undo("P")]).await;
    bucket.fail_after(0, false);
    fill(&chain, "more").await;
    assert_ships_once(&chain, "R-2").await;
    sleep(A_WHILE).await;
    assert_eq!(nodes[2].journaled("undo-P"), 0);
    nodes[1].up().await;
    let chain = let_lead(&nodes, &nodes[1]).await;
    assert_ships_once(&chain, "P").await;

    for is_new in [true, false] {
        lose_views(&mut nodes[0]);
        if is_new {
            nodes[0].disk = MemoryDisk::default();
        }
        nodes[0].up().await;
        let chain = let_lead(&nodes, &nodes[0]).await;
        let shipped = |entity: &String| plain(&format!("{is_new}-{entity}"), entity, "shipped");
        deliver(&chain, ids("R", 50).iter().map(shipped).collect()).await;
        for (number, entity) in ids("R", 50).iter().enumerate() {
            let passes = rejection(&chain, &format!("{is_new}-{entity}")).await.is_none();
            assert_eq!(passes, is_new && ![1, 2].contains(&number), "{entity}");
        }
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn interrupted_copy_and_one_of_another_chain_leave_the_views_right() {
    let bucket = MemoryBucket::default();
    let mut nodes = pruned(3, &bucket, SHIP_ONCE).await;
    let source = nodes[0].chain().replica().unwrap();
    let fetch = |height, cursor| {
        let fetch = FetchViews { start: 0, height, cursor };
        source.ledger.chain_store.share_views(1, fetch).unwrap().unwrap()
    };
    let first = fetch(1, Default::default());

    lose_views(&mut nodes[2]);
    let store = ChainStore::open(&nodes[2].setup(), false).unwrap();
    let foreign = ViewPiece { head_hash: vec![0; 32].into(), ..first.clone() };
    assert_eq!(store.start_receiving_views(&foreign).unwrap(), None);
    assert_eq!(store.start_receiving_views(&first).unwrap(), Some(0));
    let piece = fetch(first.height, first.cursor);
    assert!(!piece.records.is_empty() && !piece.cursor.is_empty());
    store.receive_views(piece).unwrap();
    assert!(matches!(store.follow_views(first.height), Err(Error::ViewsBehind)));
    store.views.copying.stop_receiving();
    while !store.follow_views(first.height).unwrap() {}

    // The views, built from the archive on top of that piece, equal the source's.
    let all = |store: &ChainStore| {
        let (mut views, mut cursor) = (BTreeMap::new(), Default::default());
        loop {
            let fetch = FetchViews { start: 0, height: first.height, cursor };
            let piece = store.share_views(2, fetch).unwrap().unwrap();
            views.extend(piece.records.into_iter().map(|it| (it.key, it.value)));
            cursor = piece.cursor;
            if cursor.is_empty() {
                return views;
            }
        }
    };
    assert_eq!(all(&store).len(), 53);
    assert_eq!(all(&store), all(&source.ledger.chain_store));
}
