//! Tests of rotating keys while replicas fail, lag or lack the new keys.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use bytes::Bytes;
use selvage_identity::{ChainIdentity, Change, KeyRole, file};
use selvage_ledger::block;
use selvage_testkit::{MemoryDisk, eventually};
use tokio::time::sleep;

use super::{
    cluster::*,
    cross::{offer, settled},
    eras::{Admin, first_invalid},
    rig::*,
};
use crate::{Admission::Accepted, ReconfigureError, TransactionState, Verdict, stamp};

impl Admin {
    /// Plans a rotation, and gives its key to these running `nodes`.
    fn prepare(&mut self, nodes: &mut [Node], role: KeyRole) -> Bytes {
        let entry = self.plan(&nodes[0].chain(), &Change::Rotate(role));
        for node in nodes {
            let chain = node.chain();
            self.equip(node, Some(&chain));
        }
        entry
    }

    async fn rotate(&mut self, nodes: &mut [Node], role: KeyRole) {
        let entry = self.prepare(nodes, role);
        nodes[0].chain().reconfigure(entry, "ops").await.unwrap();
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn events_endorsed_with_any_older_key_commit_and_configs_survive_snapshots() {
    let (mut nodes, mut admin) = (three().await, Admin::default());
    for (turn, role) in KeyRole::ALL.repeat(2).into_iter().enumerate() {
        nodes.rotate_left(1);
        let entry = admin.prepare(&mut nodes, role);
        let (chain, other, ids) = (nodes[0].chain(), nodes[1].chain(), ids(&format!("{turn}"), 6));
        let (sealed, ()) =
            tokio::join!(chain.reconfigure(entry.clone(), "ops"), accept(&other, &ids));
        // A repeated call finds the change made.
        assert_eq!(other.reconfigure(entry, "ops").await.unwrap(), sealed.unwrap());
        assert_eq!(
            other.submit(group(&[&format!("g{turn}"), &format!("h{turn}")])).await,
            Accepted
        );
    }
    nodes[1].restart().await;
    nodes[2].crash();
    nodes[2].disk = MemoryDisk::default();
    let emptied = nodes[2].up().await;
    assert_eq!((emptied.status().config_sequence, emptied.status().reason), (12, "".into()));
    assert_eq!(emptied.config_blocks().await.unwrap().len(), 12);
    assert_eq!(agreed(&nodes).await.len(), 12 * (6 + 1 + 2) + 2);
    assert_eq!(first_invalid(&blocks(&emptied).await), None);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn change_waits_for_every_running_replica_to_hold_its_key_and_for_a_resumption() {
    let (mut nodes, mut admin) = (three().await, Admin::default());
    let (chain, entry) = (nodes[0].chain(), admin.prepare(&mut nodes[..2], KeyRole::Orderer));
    let refusal = chain.reconfigure(entry.clone(), "").await.unwrap_err();
    assert_eq!(refusal.to_string(), "the replica at pod-2:7050 lacks the new orderer.key");

    admin.prepare(&mut nodes, KeyRole::Orderer);
    chain.set_lockdown(true).await.unwrap();
    assert!(matches!(
        chain.reconfigure(entry.clone(), "").await,
        Err(ReconfigureError::LockedDown)
    ));
    chain.set_lockdown(false).await.unwrap();
    let rival = admin.plan(&chain, &Change::Rotate(KeyRole::Outcome));
    chain.reconfigure(entry, "").await.unwrap();
    assert!(matches!(chain.reconfigure(rival, "").await, Err(ReconfigureError::Outdated(_))));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn change_that_another_admin_signed_is_refused() {
    let chain = Node::default().up().await;
    let thief = ChainIdentity::generate("test", "localhost:7050", &[]).unwrap();
    let config = selvage_policy::ChannelConfig::from_block(thief.genesis()).unwrap();
    let change = Change::Rotate(KeyRole::Outcome);
    let forged = thief.stage(&config, &change).unwrap().plan(&config, &change).unwrap().unwrap();
    for entry in [forged, entry("event"), Bytes::new()] {
        assert!(matches!(chain.reconfigure(entry, "").await, Err(ReconfigureError::Invalid(_))));
    }
    assert_eq!(chain.stats().height, 2);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn leader_that_missed_a_rotation_says_so_and_hands_over() {
    let (mut nodes, mut admin) = (three().await, Admin::default());
    leader_first(&mut nodes);
    nodes[2].crash();
    admin.rotate(&mut nodes[..2], KeyRole::Orderer).await;
    admin.rotate(&mut nodes[..2], KeyRole::Endorser).await;
    let (late, leader) = (nodes[2].up().await, nodes[0].chain().replica().unwrap());
    let status = late.status();
    assert!(status.reason.contains("orderer.key and endorser.key"), "{}", status.reason);

    let term = || {
        openraft::async_runtime::WatchReceiver::borrow_watched(&leader.raft.metrics()).current_term
    };
    let before = term();
    leader.raft.trigger().transfer_leader(status.replica_id).await.unwrap();
    eventually("two changes of leader", async || (term() >= before + 2).then_some(())).await;
    retry_until_acknowledged(&late, "after").await;
    assert!(matches!(verdict(&late, "after").await, Verdict::Ordered(_)));
    assert_eq!(first_invalid(&blocks(&late).await), None);
    admin.equip(&mut nodes[2], Some(&late));
    assert_eq!(late.status().reason, "");
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn retired_cluster_key_is_refused_even_by_replicas_that_still_hold_it() {
    let (mut nodes, mut admin) = (three().await, Admin::default());
    leader_first(&mut nodes);
    nodes[2].crash();
    admin.rotate(&mut nodes[..2], KeyRole::Cluster).await;
    for chain in nodes[..2].iter().map(Node::chain) {
        chain.config_block().await.unwrap();
        assert!(chain.setup.authenticate(&IDENTITY.cluster_key()).is_err());
    }
    let late = nodes[2].start().await.unwrap();
    sleep(Duration::from_secs(10)).await;
    assert!(!late.is_ready());
    admin.equip(&mut nodes[2], Some(&late));
    retry_until_acknowledged(&late, "after").await;

    // After a blackout, no replica knows at first which of its two keys is in force.
    nodes.iter_mut().for_each(Node::crash);
    up(&nodes).await;
    assert!(agreed(&nodes).await.contains(&"after".into()));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn retired_cluster_key_is_refused_after_a_power_cut_before_there_is_a_leader() {
    let (mut nodes, mut admin) = (three().await, Admin::default());
    admin.rotate(&mut nodes, KeyRole::Cluster).await;
    nodes.iter_mut().for_each(Node::crash);
    let alone = nodes[0].start().await.unwrap();
    eventually("the replica to open its files", async || alone.replica().ok()).await;
    // A replica whose snapshot is older than the rotation stays at this config without a leader.
    alone.setup.keyring.follow(None).unwrap();
    let accepted = admin.0.cluster_keys().iter().map(|key| alone.setup.authenticate(key).is_ok());
    assert_eq!(Vec::from_iter(accepted), [false, true]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn replicas_that_lost_the_cluster_key_rotate_it_with_a_spare_one() {
    let (mut nodes, mut admin) = (three().await, Admin::default());
    admin.rotate(&mut nodes, KeyRole::Cluster).await;
    agreed(&nodes).await;
    admin.0 = IDENTITY.with_spare_cluster_key().unwrap();
    for node in &mut nodes {
        node.crash();
        admin.equip(node, None);
    }
    let chains = up(&nodes).await;
    admin.rotate(&mut nodes, KeyRole::Cluster).await;
    retry_until_acknowledged(&chains[0], "after").await;
    assert_eq!(chains[0].keys().cluster_keys(), &admin.0.cluster_keys()[2..]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn event_that_was_prepared_before_an_endorser_rotation_commits() {
    let network = Arc::default();
    let mut nodes = ["a", "b"].map(|name| {
        let mut node = Node::new(&network, &format!("{name}:7050"));
        node.config.chain = name.into();
        node
    });
    let chains = up(&nodes).await;
    *network.filter.lock() = Some(Box::new(|message, _| message.decision.is_none()));
    assert_eq!(chains[0].begin_transaction(offer("held", "good", "good")).await, Accepted);
    verdict(&chains[0], "held").await;
    Admin::default().rotate(&mut nodes[1..], KeyRole::Endorser).await;
    assert!(!ordered(&chains[1]).await.concat().contains(&"held".into()));

    *network.filter.lock() = None;
    assert_eq!(settled(&chains[0], &chains[1], "held").await, TransactionState::Committed);
    assert_eq!(first_invalid(&blocks(&chains[1]).await), None);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn lost_endorser_key_is_replaced_and_the_events_that_waited_for_it_commit() {
    let (mut nodes, mut admin) = (nodes(1, false), Admin::default());
    let chain = nodes[0].up().await;
    admin.rotate(&mut nodes, KeyRole::Endorser).await;
    let mut files = admin.0.to_files();
    files.remove(file::ENDORSER_KEY);
    admin.0 = ChainIdentity::from_files(&files).unwrap();
    admin.equip(&mut nodes[0], Some(&chain));
    accept(&chain, &["waiting"]).await;
    sleep(Duration::from_secs(5)).await;
    assert_eq!(chain.stats().unsealed, 1);

    admin.rotate(&mut nodes, KeyRole::Endorser).await;
    assert!(matches!(verdict(&chain, "waiting").await, Verdict::Ordered(_)));
    assert_eq!(first_invalid(&blocks(&chain).await), None);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn correction_of_the_clock_stays_out_of_a_config_block() {
    let mut nodes = nodes(1, false);
    nodes[0].clock_error.store(86_400, SeqCst);
    let chain = nodes[0].up().await;
    nodes[0].clock_error.store(0, SeqCst);
    sleep(Duration::from_secs(2)).await;
    nodes[0].clock.fetch_add(60, SeqCst);
    sleep(Duration::from_secs(2)).await;
    Admin::default().rotate(&mut nodes, KeyRole::Endorser).await;

    let blocks = blocks(&chain).await;
    let time = |number: usize| stamp(&blocks[number]).unwrap().time_micros;
    assert!(time(2) == time(1) && time(3) < time(2));
    assert_eq!(block::entries(&blocks[2]).len(), 1);
    assert_eq!(ordered(&chain).await[1].last().unwrap(), "SYSTEM:clock:3");
    assert_eq!(first_invalid(&blocks), None);
}
