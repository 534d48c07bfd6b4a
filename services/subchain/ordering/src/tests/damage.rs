//! Tests with files that are deleted, truncated or corrupted.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::future::join_all;
use selvage_ledger::{BlockNumber, TxId};
use selvage_proto::common::Block;
use selvage_storage::{BlockStore, Directory, Disk, Log};
use selvage_testkit::{MemoryDisk, eventually};
use tokio::time::sleep;

use super::{cluster::*, rig::*};
use crate::{Admission::*, Chain, Phase, Verdict, chain_store::REJECTIONS};

const A_WHILE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub(super) enum Harm {
    Delete,
    Cut,
    Flip,
}

impl Harm {
    pub(super) const ALL: [Self; 3] = [Self::Delete, Self::Cut, Self::Flip];

    /// Damages the file at `path`. `place` is the position in the file, as a fraction from 0 to 1.
    pub(super) fn strike(self, disk: &MemoryDisk, path: &Path, place: f64) {
        let at = |file: &[u8]| (file.len() as f64 * place) as usize;
        match self {
            Self::Delete => disk.lose(path),
            Self::Cut => disk.damage(path, |file| file.truncate(at(file))),
            Self::Flip => disk.damage(path, |file| {
                let at = at(file);
                file.get_mut(at).into_iter().for_each(|byte| *byte ^= 0x10);
            }),
        }
    }
}

/// Returns stopped replicas whose blocks and rejections each span several segments, and the blocks
/// that they hold.
async fn with_history(count: usize, managed: bool) -> (Vec<Node>, Vec<Block>) {
    let mut nodes = nodes(count, managed);
    if managed {
        let chains = join_all(nodes.iter().map(|node| async { node.start().await.unwrap() })).await;
        let founder = chains[0].replica().unwrap();
        founder.found(chains[0].status().replica_id, &nodes[0].address).await.unwrap();
        resize(&nodes).await;
        nodes.iter_mut().for_each(Node::kill);
    }
    for round in 0..3 {
        if round > 0 {
            nodes.iter().for_each(close_segments);
        }
        let chains = up(&nodes).await;
        for id in ["good", "bad", "fine"] {
            accept(&chains[0], &[format!("{id}-{round}")]).await;
            verdict(&chains[0], &format!("{id}-{round}")).await;
        }
        agreed(&nodes).await;
        // The purge that follows a rejection takes a snapshot, after which the journal can no
        // longer recreate these records.
        sleep(Duration::from_secs(6)).await;
        if round == 2 {
            accept(&chains[0], &["late"]).await;
            agreed(&nodes).await;
            let blocks = blocks(&chains[0]).await;
            nodes.iter_mut().for_each(Node::kill);
            return (nodes, blocks);
        }
        nodes.iter_mut().for_each(Node::kill);
    }
    unreachable!()
}

fn close_segments(node: &Node) {
    let directory = Directory::new(node.disk.clone(), "/chain");
    BlockStore::open(&directory.join("blocks")).unwrap().log().close_segment().unwrap();
    Log::open(&directory.join("rejections"), REJECTIONS).unwrap().close_segment().unwrap();
}

fn segment(node: &Node, store: &str, place: usize) -> PathBuf {
    node.disk.files(format!("/chain/{store}")).into_keys().nth(place).unwrap()
}

/// Returns `Some` if the replica is ready and its own files hold the whole history. A failed read
/// gives `None`, and a wrong answer fails the test.
async fn is_whole(chain: &Chain, expected: &[Block]) -> Option<()> {
    for (number, expected) in (0..).zip(expected) {
        assert_eq!(chain.block(BlockNumber(number)).await.ok()?.as_ref(), Some(expected));
    }
    for id in ["bad-0", "bad-1", "bad-2", "good-0", "fine-1", "late"] {
        let verdict = chain.find(TxId(id)).await.ok()?.unwrap().verdict;
        assert_eq!(verdict == Verdict::Rejected("a bad id".into()), id.starts_with("bad"));
    }
    (chain.is_ready() && !chain.is_damaged()).then_some(())
}

async fn becomes_whole(chain: &Chain, expected: &[Block]) {
    eventually("the whole history", async || is_whole(chain, expected).await).await;
}

fn has_set_aside(node: &Node) -> bool {
    node.disk.files("/").keys().any(|path| path.extension().is_some_and(|it| it == "damaged"))
}

/// Returns every combination of a file of the first node and a kind of damage, at varying
/// positions.
fn cases(nodes: &[Node]) -> Vec<(PathBuf, Harm, f64)> {
    let files = nodes[0].disk.files("/").into_keys();
    let all = files.flat_map(|path| Harm::ALL.map(|harm| (path.clone(), harm)));
    let places = [0.5, 0.02, 0.8, 0.97].into_iter().cycle();
    let cases: Vec<_> = all.zip(places).map(|((path, harm), place)| (path, harm, place)).collect();
    assert!(cases.len() >= 3 * 16, "{cases:?}");
    cases
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn one_replica_of_three_ends_equal_whichever_file_is_harmed() {
    let (mut nodes, expected) = with_history(3, false).await;
    let disks: Vec<_> = nodes.iter().map(|node| node.disk.snapshot()).collect();
    for (path, harm, place) in cases(&nodes) {
        println!("{path:?} {harm:?} {place}");
        nodes.iter_mut().zip(&disks).for_each(|(node, disk)| node.disk = disk.snapshot());
        harm.strike(&nodes[0].disk, &path, place);
        let chains = join_all(nodes.iter().map(|node| async { node.start().await.unwrap() })).await;
        becomes_whole(&chains[0], &expected).await;
        // The repaired replica must count towards a majority again.
        nodes[1].crash();
        assert_eq!(retry_until_acknowledged(&chains[0], "good-0").await, Duplicate);
        retry_until_acknowledged(&chains[0], "new").await;
        assert!(!has_set_aside(&nodes[0]));
        nodes.iter_mut().for_each(Node::crash);
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn only_replica_ends_equal_or_names_the_file_and_the_remedy() {
    let (mut nodes, expected) = with_history(1, false).await;
    let (cases, disk, node) = (cases(&nodes), nodes[0].disk.snapshot(), &mut nodes[0]);
    for (path, harm, place) in cases {
        node.disk = disk.snapshot();
        harm.strike(&node.disk, &path, place);
        let chain = node.start().await.unwrap();
        // A damaged index is noticed when it is read, and is then rebuilt.
        for _ in 0..2 {
            is_whole(&chain, &expected).await;
            sleep(Duration::from_secs(2)).await;
        }
        if is_whole(&chain, &expected).await.is_none() {
            let (reason, directory) = (chain.status().reason, path.parent().unwrap());
            let is_named = reason.contains(path.to_str().unwrap())
                || reason.contains(&format!("{} ", directory.display()));
            assert!(is_named && reason.contains("chain restore"), "{path:?} {harm:?}: {reason}");
            assert!(chain.is_damaged() && !has_set_aside(node) && !directory.ends_with("index"));
        }
        node.crash();
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn leader_mends_an_old_block_that_a_follower_needs() {
    let (mut nodes, expected) = with_history(3, false).await;
    up(&nodes).await;
    sleep(A_WHILE).await;
    leader_first(&mut nodes);
    let leader = nodes[0].chain().status().replica_id;
    nodes[2].crash();
    nodes[2].disk = MemoryDisk::default();
    Harm::Flip.strike(&nodes[0].disk, &segment(&nodes[0], "blocks", 0), 0.9);
    Harm::Delete.strike(&nodes[0].disk, &segment(&nodes[0], "rejections", 1), 0.0);
    becomes_whole(&nodes[2].up().await, &expected).await;
    assert_eq!((nodes[0].metrics.repairs.get(), nodes[0].chain().status().leader_id), (2, leader));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn check_mends_what_nobody_reads_even_if_every_replica_has_other_damage() {
    let (nodes, _) = with_history(3, false).await;
    let chains = up(&nodes).await;
    sleep(A_WHILE).await;
    for (node, (segment_place, place)) in nodes.iter().zip([(1, 0.2), (1, 0.8), (2, 0.5)]) {
        Harm::Flip.strike(&node.disk, &segment(node, "blocks", segment_place), place);
    }
    // The clock skips ahead, because simulating six hours of heartbeats would be slow.
    tokio::time::advance(Duration::from_secs(6 * 3600)).await;
    sleep(A_WHILE).await;
    assert_eq!(Vec::from_iter(nodes.iter().map(|node| node.metrics.repairs.get())), [1; 3]);
    retry_until_acknowledged(&chains[0], "new").await;
    assert_eq!(agreed(&nodes).await.len(), 8);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn scrub_repairs_the_index_and_the_journal_of_a_running_replica_that_has_no_peers() {
    let (mut nodes, expected) = with_history(1, false).await;
    let (disk, node) = (nodes[0].disk.snapshot(), &mut nodes[0]);
    let files = [".run", ".log", "snapshot", "bounds", "replica", "volume"];
    let flipped = files.map(|name| (name, Harm::Flip));
    for (name, harm) in flipped.into_iter().chain(files[2..].iter().map(|it| (*it, Harm::Delete))) {
        node.disk = disk.snapshot();
        // No snapshot is due, so nothing but the scrub replaces a file.
        node.config.journal = Default::default();
        let chain = node.up().await;
        sleep(A_WHILE).await;
        if name == ".log" {
            accept(&chain, &["journaled"]).await;
            sleep(A_WHILE).await;
        }
        let directory = if name == ".run" { "/chain/index" } else { "/chain/journal" };
        let mut paths = node.disk.files(directory).into_keys();
        let path = paths.rfind(|path| path.to_str().unwrap().ends_with(name)).unwrap();
        harm.strike(&node.disk, &path, if name == ".log" { 0.5 } else { 0.7 });
        let damaged = node.disk.files(directory).remove(&path);

        tokio::time::advance(Duration::from_secs(6 * 3600)).await;
        sleep(A_WHILE).await;
        if name == ".run" {
            // The rebuilt index no longer needs the file, and deletes it at its next checkpoint.
            chain.replica().unwrap().ledger.chain_store.sync().unwrap();
        }
        assert_ne!(node.disk.files(directory).remove(&path), damaged, "{name} {harm:?}");
        assert!(chain.is_ready() && !chain.is_damaged(), "{name}: {}", chain.status().reason);
        node.kill();
        becomes_whole(&node.up().await, &expected).await;
        node.crash();
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn missing_segment_is_named_by_its_blocks_until_it_is_put_back() {
    let (nodes, expected) = with_history(1, false).await;
    let (disk, path) = (&nodes[0].disk, segment(&nodes[0], "blocks", 1));
    disk.rename(&path, "/chain/blocks/away".as_ref()).unwrap();
    let chain = nodes[0].up().await;
    sleep(A_WHILE).await;
    for reason in [chain.status().reason, chain.block(BlockNumber(5)).await.unwrap_err().0] {
        assert!(
            reason.starts_with("blocks 4 to 5 are missing") && reason.contains("chain restore")
        );
    }
    assert_eq!(chain.block(BlockNumber(3)).await.unwrap().as_ref(), Some(&expected[3]));
    assert_ne!(chain.submit(entry("good-1")).await, Accepted);
    chain.shutdown().await;
    disk.rename("/chain/blocks/away".as_ref(), &path).unwrap();
    becomes_whole(&nodes[0].up().await, &expected).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn damaged_replica_touches_nothing_until_the_others_have_a_majority_without_it() {
    for managed in [false, true] {
        let (mut nodes, expected) = with_history(3, managed).await;
        up(&nodes[..2]).await;
        retry_until_acknowledged(&nodes[0].chain(), "precious").await;
        nodes[..2].iter_mut().for_each(Node::kill);
        Harm::Flip.strike(&nodes[0].disk, "/chain/journal/snapshot".as_ref(), 0.5);
        let kept = nodes[0].disk.inode(&segment(&nodes[0], "blocks", 0)).unwrap();

        let chain = nodes[0].start().await.unwrap();
        nodes[2].start().await.unwrap();
        sleep(A_WHILE).await;
        assert_eq!((chain.phase(), has_set_aside(&nodes[0])), (Phase::Maintenance, false));
        assert!(chain.is_damaged() && chain.status().reason.contains("snapshot is damaged"));

        nodes[1].up().await;
        becomes_whole(&chain, &expected).await;
        assert_eq!(agreed(&nodes).await.last().unwrap(), "precious");
        assert_eq!(nodes[0].disk.inode(&segment(&nodes[0], "blocks", 0)).unwrap(), kept);
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn damaged_replica_does_not_join_a_chain_that_was_founded_anew() {
    let (old, _) = with_history(3, false).await;
    let mut nodes = three().await;
    nodes[0].crash();
    nodes[0].disk = old[0].disk.snapshot();
    Harm::Delete.strike(&nodes[0].disk, "/chain/journal/bounds".as_ref(), 0.0);
    let chain = nodes[0].start().await.unwrap();
    sleep(A_WHILE).await;
    assert!(chain.is_damaged() && !has_set_aside(&nodes[0]));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn rejoining_survives_a_power_cut_at_any_step_and_never_keeps_the_old_id() {
    let (mut nodes, expected) = with_history(3, false).await;
    let old = crate::founding::stored(&nodes[0].setup().directory).unwrap().unwrap().id;
    Harm::Flip.strike(&nodes[0].disk, &segment(&nodes[0], "blocks", 2), 0.1);
    let disks: Vec<_> = nodes.iter().map(|node| node.disk.snapshot()).collect();
    for steps in (0..44).step_by(3) {
        nodes.iter_mut().zip(&disks).for_each(|(node, disk)| node.disk = disk.snapshot());
        let mut chains = up(&nodes[1..]).await;
        chains.push(nodes[0].start().await.unwrap());
        nodes[0].disk.fail_after(steps);
        sleep(Duration::from_secs(2)).await;
        nodes[0].crash();
        chains.push(nodes[0].start().await.unwrap());
        becomes_whole(&chains[3], &expected).await;
        assert_ne!(chains[3].status().replica_id, old, "{steps}");
        nodes.iter_mut().for_each(Node::crash);
    }
}
