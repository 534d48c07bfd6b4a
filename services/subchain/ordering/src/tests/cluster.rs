//! Tests of chains with several replicas: failover, partitions and membership changes.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_ledger::TxId;
use selvage_proto::selvage::v1::{Declaration, ReplicaStatus, raft::forward::Work};
use selvage_testkit::{MemoryDisk, eventually, within};
use tokio::time::{Instant, sleep, timeout};

use super::rig::*;
use crate::{Admission::*, Chain, Phase, Verdict};

/// Returns `count` nodes that are not started. Unless `managed` is set, each lists all of them as
/// its peers.
pub(super) fn nodes(count: usize, managed: bool) -> Vec<Node> {
    let network = Arc::default();
    let addresses: Vec<_> = (0..count).map(|ordinal| format!("pod-{ordinal}:7050")).collect();
    let node = |address: &String| {
        let mut node = Node::new(&network, address);
        node.keep_little_journal();
        node.config.batching.block_size = 4;
        node.hooks.rules.push(Arc::new(no_bad_ids));
        node.config.cluster.managed = managed;
        if !managed {
            node.config.cluster.peers = addresses.iter().map(|it| it.parse().unwrap()).collect();
        }
        node
    };
    addresses.iter().map(node).collect()
}

pub(super) async fn up(nodes: &[Node]) -> Vec<Chain> {
    join_all(nodes.iter().map(Node::up)).await
}

pub(super) async fn three() -> Vec<Node> {
    let nodes = nodes(3, false);
    up(&nodes).await;
    nodes
}

/// Rotates `nodes` until the leader is first.
pub(super) fn leader_first(nodes: &mut [Node]) {
    let leads = |status: ReplicaStatus| status.leader_id == status.replica_id;
    let leader = nodes.iter().position(|node| leads(node.chain().status())).unwrap();
    nodes.rotate_left(leader);
}

/// Checks that all nodes have the same blocks, and returns the ids in those blocks.
pub(super) async fn agreed(nodes: &[Node]) -> Vec<String> {
    let first = blocks(&nodes[0].chain()).await;
    for node in &nodes[1..] {
        assert!(blocks(&node.chain()).await == first, "{} has other blocks", node.address);
    }
    ordered(&nodes[0].chain()).await.concat()
}

/// Declares `nodes` as the members, and waits until they are the only voters.
pub(super) async fn resize(nodes: &[Node]) {
    let members: Vec<_> = nodes.iter().map(|node| node.address.clone()).collect();
    let declare = Work::Declare(Declaration { members: members.clone(), lockdown: false });
    eventually("the members", async || {
        let status = nodes[0].chain().command(declare.clone()).await.ok()?.status?;
        let voters = status.members.iter().map(|it| it.voter.then_some(&it.address));
        voters.eq(members.iter().map(Some)).then_some(())
    })
    .await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn any_replica_takes_writes_and_every_replica_reads_them_at_once() {
    let nodes = three().await;
    let ids = ids("event", 9);
    for (turn, id) in ids.iter().enumerate() {
        accept(&nodes[turn % 3].chain(), &[id]).await;
        assert!(nodes[(turn + 1) % 3].chain().find(TxId(id)).await.unwrap().is_some());
    }
    assert_eq!(agreed(&nodes).await, ids);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn new_leader_seals_what_the_dead_one_accepted_and_writes_resume_within_three_seconds() {
    let mut nodes = three().await;
    leader_first(&mut nodes);
    accept(&nodes[0].chain(), &["before"]).await;
    nodes[0].crash();
    let start = Instant::now();
    accept(&nodes[1].chain(), &["after", "bad"]).await;
    assert!(start.elapsed() < Duration::from_secs(3));
    nodes[0].up().await;
    assert_eq!(agreed(&nodes).await, ["before", "after"]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn leader_that_shuts_down_hands_over_without_an_election_timeout() {
    let mut nodes = three().await;
    leader_first(&mut nodes);
    let start = Instant::now();
    nodes[0].chain().shutdown().await;
    accept(&nodes[1].chain(), &["after"]).await;
    assert!(start.elapsed() < Duration::from_millis(500), "{:?}", start.elapsed());
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn leader_that_is_cut_off_acknowledges_nothing_and_leaves_service() {
    let mut nodes = three().await;
    leader_first(&mut nodes);
    let old = nodes[0].chain();
    nodes[0].set_cut_off(true);
    assert_eq!(old.submit(entry("lost")).await, Unknown);
    accept(&nodes[1].chain(), &["kept"]).await;
    within("maintenance", old.readiness(false)).await;
    assert!(old.find(TxId("kept")).await.is_err(), "it must not deny what it cannot know");
    nodes[0].set_cut_off(false);
    assert_eq!(agreed(&nodes).await, ["kept"]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn leader_that_reaches_one_follower_of_four_is_replaced() {
    let mut nodes = nodes(5, false);
    up(&nodes).await;
    leader_first(&mut nodes);
    // Nodes 1 to 3 are a majority, but only with node 1, which still hears from the leader.
    nodes[4].crash();
    nodes[2..4].iter().for_each(|node| node.sever_from(&nodes[0]));
    retry_until_acknowledged(&nodes[2].chain(), "a").await;
    assert_eq!(agreed(&nodes[1..4]).await, ["a"]);
}

/// This runs in real time, because the paused clock stands still during a sync. To be quick, it
/// scales both the default election timeout and a sync time of 250 ms by two fifths.
#[tokio::test]
async fn leader_is_elected_on_disks_too_slow_for_the_election_timeout() {
    let mut nodes = nodes(3, false);
    for node in &mut nodes {
        node.config.cluster.election_timeout = selvage_config::Interval::millis(600);
    }
    up(&nodes).await;
    nodes.iter().for_each(|node| node.disk.set_sync_time(Duration::from_millis(100)));
    nodes.iter_mut().for_each(Node::crash);
    let chains = up(&nodes[1..]).await;
    retry_until_acknowledged(&chains[0], "a").await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn lockdown_reaches_every_replica_and_outlasts_the_leader() {
    let mut nodes = three().await;
    leader_first(&mut nodes);
    nodes[1].chain().set_lockdown(true).await.unwrap();
    nodes[0].crash();
    eventually("the refusal", async || {
        (nodes[2].chain().submit(entry("a")).await == Lockdown).then_some(())
    })
    .await;
    assert_eq!(nodes[0].up().await.phase(), Phase::Lockdown);
    nodes[0].chain().set_lockdown(false).await.unwrap();
    accept(&nodes[2].chain(), &["a"]).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn emptied_first_replica_founds_nothing_and_catches_up_in_its_predecessors_place() {
    let mut nodes = three().await;
    let (ids, old) = (ids("event", 60), nodes[0].chain().status());
    accept(&nodes[1].chain(), &["bad"]).await;
    for id in &ids {
        accept(&nodes[1].chain(), &[id]).await;
    }
    assert_eq!(nodes[1].journaled("event-0"), 0);

    nodes.iter_mut().for_each(Node::crash);
    nodes[0].disk = MemoryDisk::default();
    let chain = nodes[0].start().await.unwrap();
    assert!(timeout(Duration::from_secs(10), chain.ready()).await.is_err());
    up(&nodes[1..]).await;
    within("the catch-up", chain.ready()).await;
    assert_eq!(agreed(&nodes).await, ids);
    assert_eq!(verdict(&chain, "bad").await, Verdict::Rejected("a bad id".into()));

    let new = chain.status();
    assert_eq!((new.founder_id, new.members.len()), (old.founder_id, 3));
    assert!(new.members.iter().all(|it| it.voter && it.replica_id != old.replica_id));
    nodes[1].crash();
    assert_eq!(retry_until_acknowledged(&chain, &ids[0]).await, Duplicate);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn chain_goes_from_one_to_three_to_five_to_three_and_back_under_load() {
    let mut nodes = nodes(5, true);
    let chains = join_all(nodes.iter().map(|node| async { node.start().await.unwrap() })).await;
    let founder = chains[0].status().replica_id;
    assert!(timeout(Duration::from_secs(3), chains[0].ready()).await.is_err());
    assert!(chains[1].replica().unwrap().found(founder, &nodes[1].address).await.is_err());
    chains[0].replica().unwrap().found(founder, &nodes[0].address).await.unwrap();

    let mut sent = Vec::new();
    for size in [1, 3, 5, 3, 5, 1] {
        let load = async {
            for id in ids(&format!("event-{}", sent.len()), 12) {
                retry_until_acknowledged(&chains[0], &id).await;
                sent.push(id);
                sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::join!(resize(&nodes[..size]), load);
        assert_eq!(agreed(&nodes[..size]).await, sent);
        within(
            "the others to leave service",
            join_all(chains[size..].iter().map(|it| it.readiness(false))),
        )
        .await;
        if size == 5 && chains[0].status().leader_id == founder {
            // Transfers leadership to a replica that is about to be removed.
            chains[0]
                .replica()
                .unwrap()
                .raft
                .trigger()
                .transfer_leader(chains[4].status().replica_id)
                .await
                .unwrap();
        }
    }
    nodes.iter_mut().for_each(Node::crash);
    accept(&nodes[0].up().await, &["alone"]).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn replica_of_another_founding_is_never_mixed_in() {
    let nodes = nodes(2, true);
    for node in &nodes {
        let chain = node.start().await.unwrap();
        chain.replica().unwrap().found(chain.status().replica_id, &node.address).await.unwrap();
        retry_until_acknowledged(&chain, &node.address).await;
    }
    assert!(timeout(Duration::from_secs(5), resize(&nodes)).await.is_err());
    for node in &nodes {
        assert_eq!(ordered(&node.chain()).await, [[node.address.clone()]]);
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn no_acknowledged_event_is_lost_or_doubled_by_random_faults() {
    for (seed, count) in [(1, 1), (2, 1), (3, 3), (4, 3)] {
        let (mut random, mut nodes) = (StdRng::seed_from_u64(seed), nodes(count, false));
        up(&nodes).await;
        let mut clients = Vec::new();
        for round in 0..12 {
            for (ordinal, node) in nodes.iter().enumerate() {
                let (chain, ids) = (node.chain(), ids(&format!("{round}-{ordinal}"), 8));
                clients.push(tokio::spawn(async move {
                    let mut acknowledged = Vec::new();
                    for (number, id) in ids.into_iter().enumerate() {
                        let id = if number == 3 { format!("bad-{id}") } else { id };
                        let (Accepted | Duplicate) = chain.submit(entry(&id)).await else { break };
                        acknowledged.push(id);
                    }
                    acknowledged
                }));
            }
            // The sleep gives replication time, and the yields let the writer threads run. A lone
            // replica finishes all its work during any sleep, so it gets one only in some rounds.
            let pauses = count > 1 || round % 3 == 0;
            sleep(Duration::from_millis(random.random_range(0..20) * u64::from(pauses))).await;
            for _ in 0..random.random_range(0..300) {
                tokio::task::yield_now().await;
            }
            let node = &mut nodes[random.random_range(0..count)];
            match random.random_range(0..4) {
                0 => node.disk.fail_syncs(1),
                1 => node.set_cut_off(true),
                _ => {
                    node.disk.fail_syncs(0);
                    node.crash_keeping(|| random.random());
                    node.start().await.unwrap();
                }
            }
            sleep(Duration::from_millis(random.random_range(0..2500))).await;
            node.set_cut_off(false);
        }
        let acknowledged = join_all(clients).await.into_iter().flat_map(Result::unwrap);
        nodes.iter().for_each(|node| node.disk.fail_syncs(0));
        nodes.iter_mut().for_each(Node::crash);
        let chains = up(&nodes).await;
        let mut ordered = agreed(&nodes).await;
        assert!(ordered.len() > 10, "seed {seed}");
        for id in acknowledged {
            assert_eq!(ordered.contains(&id), !id.starts_with("bad"), "seed {seed}: {id}");
            assert_ne!(verdict(&chains[0], &id).await, Verdict::Pending);
        }
        ordered.sort();
        assert!(ordered.array_windows().all(|[a, b]| a != b), "seed {seed}");
    }
}
