//! Tests with machines whose wall clocks are wrong or jump.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use tokio::time::sleep;

use super::{cluster::*, rig::*};
use crate::{Admission, Chain, stamp};

const YEAR: i64 = 365 * 86_400;

/// Orders an event. Returns the time that the replica now stamps events with, and the time of the
/// event's block, in seconds after `EPOCH`.
async fn times(chain: &Chain, id: &str) -> [i64; 2] {
    retry_until_acknowledged(chain, id).await;
    let block = stamp(blocks(chain).await.last().unwrap()).unwrap().time_micros / 1_000_000;
    [chain.now().as_secs(), block].map(|time| time as i64 - EPOCH as i64)
}

/// Advances every machine's clocks by `seconds`, and lets the replicas compare clocks before and
/// after.
async fn pass(nodes: &[Node], seconds: u64) {
    sleep(Duration::from_secs(2)).await;
    nodes.iter().for_each(|node| _ = node.clock.fetch_add(seconds, SeqCst));
    sleep(Duration::from_secs(2)).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn brief_jump_stamps_nothing_even_if_every_machine_makes_it() {
    for (count, jump) in [(1, YEAR), (1, -YEAR), (3, YEAR)] {
        let nodes = nodes(count, false);
        let chain = up(&nodes).await.remove(0);
        nodes.iter().for_each(|node| node.clock_error.store(jump, SeqCst));
        pass(&nodes, 59).await;
        assert_eq!(chain.submit(entry("during")).await, Admission::Unavailable);
        assert!(chain.status().reason.contains("by 31536000 s"), "{}", chain.status().reason);
        nodes.iter().for_each(|node| node.clock_error.store(0, SeqCst));
        pass(&nodes, 1).await;
        assert_eq!(times(&chain, "after").await, [60; 2]);
        assert_eq!(chain.status().reason, "");
        assert_eq!(agreed(&nodes).await, ["after"]);
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn lone_replica_stamps_neither_event_nor_block_with_the_time_from_before_a_step() {
    let nodes = nodes(1, false);
    let chain = nodes[0].up().await;
    accept(&chain, &["before"]).await;
    nodes[0].clock_error.store(30, SeqCst);
    pass(&nodes, 59).await;
    assert_eq!(chain.submit(entry("during")).await, Admission::Unavailable);
    assert!(chain.is_ready() && chain.status().reason.contains("has jumped by 30 s"));
    assert_eq!(chain.stats().unsealed, 1);
    pass(&nodes, 1).await;
    assert_eq!(times(&chain, "after").await, [90; 2]);
    let first = stamp(&blocks(&chain).await[2]).unwrap();
    assert_eq!(first.time_micros, (EPOCH + 90) * 1_000_000);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn leader_whose_clock_jumps_carries_on_if_one_other_replica_confirms_the_old_time() {
    let mut nodes = three().await;
    leader_first(&mut nodes);
    nodes[2].crash();
    nodes[0].clock_error.store(YEAR, SeqCst);
    pass(&nodes, 1).await;
    assert_eq!(times(&nodes[0].chain(), "a").await, [1; 2]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn leader_whose_clock_stays_wrong_uses_the_time_of_the_others() {
    let mut nodes = three().await;
    leader_first(&mut nodes);
    nodes[0].clock_error.store(YEAR, SeqCst);
    pass(&nodes, 3600).await;
    assert_eq!(times(&nodes[0].chain(), "a").await, [3600; 2]);
    // The two remaining replicas disagree, so the time that was last agreed stays in use.
    nodes[2].crash();
    pass(&nodes, 3600).await;
    assert_eq!(times(&nodes[0].chain(), "b").await, [7200; 2]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn replica_that_starts_with_a_wrong_clock_takes_no_event_that_it_has_stamped_so() {
    let mut nodes = three().await;
    nodes[0].crash();
    nodes[0].clock_error.store(YEAR, SeqCst);
    let chain = nodes[0].start().await.unwrap();
    assert_eq!(chain.now().as_secs(), EPOCH + YEAR as u64);
    assert_eq!(chain.submit(entry("a")).await, Admission::Unavailable);
    assert_eq!(times(&chain, "a").await, [0; 2]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn time_is_set_back_on_record_after_a_jump_that_lasted() {
    for count in [1, 3] {
        let nodes = nodes(count, false);
        let chain = up(&nodes).await.remove(0);
        nodes.iter().for_each(|node| node.clock_error.store(YEAR, SeqCst));
        pass(&nodes, 60).await;
        assert_eq!(times(&chain, "wrong").await, [YEAR + 60; 2]);
        nodes.iter().for_each(|node| node.clock_error.store(0, SeqCst));
        pass(&nodes, 60).await;
        assert_eq!(times(&chain, "right").await, [120; 2]);
        assert_eq!(times(&chain, "next").await, [120; 2]);
        assert_eq!(agreed(&nodes).await, ["wrong", "right", "SYSTEM:clock:3", "next"]);
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn time_is_not_set_back_by_a_little_or_to_a_clock_that_was_never_set() {
    for error in [-300, -(EPOCH as i64)] {
        let mut node = Node::default();
        times(&node.up().await, "first").await;
        node.clock_error.store(error, SeqCst);
        assert_eq!(times(&node.restart().await, "second").await, [error, 0]);
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn brief_jump_to_a_time_that_was_corrected_earlier_stamps_nothing() {
    for (count, error) in [(1, YEAR), (1, -YEAR), (3, YEAR)] {
        let nodes = nodes(count, false);
        let set_error = |error| nodes.iter().for_each(|node| node.clock_error.store(error, SeqCst));
        set_error(error);
        let chain = up(&nodes).await.remove(0);
        set_error(0);
        pass(&nodes, 60).await;
        assert_eq!(times(&chain, "corrected").await, [60; 2]);
        set_error(error);
        pass(&nodes, 2).await;
        assert_eq!(chain.submit(entry("during")).await, Admission::Unavailable);
        set_error(0);
        pass(&nodes, 1).await;
        assert_eq!(times(&chain, "after").await, [63; 2]);
    }
}
