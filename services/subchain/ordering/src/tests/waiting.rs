//! Tests of blocks that are cut early for a waiting client, on a simulated clock.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{cluster::*, rig::*};

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn block_is_cut_at_once_for_a_waiter_at_any_replica_and_on_time_otherwise() {
    let nodes = three().await;
    for (number, chain) in (2..).zip(nodes.iter().map(Node::chain)) {
        let (id, start) = (format!("awaited-{number}"), Instant::now());
        accept(&chain, &[&id]).await;
        assert_eq!(verdict(&chain, &id).await, at(number, 0));
        assert!(start.elapsed() < Duration::from_millis(50), "{:?}", start.elapsed());
    }
    let chain = nodes[0].chain();
    accept(&chain, &["unwatched"]).await;
    // Neither a lookup that does not wait, nor waiting for an event that is already sealed, cuts a
    // block early.
    chain.verdicts(vec!["unwatched".into()], Duration::ZERO).await.unwrap();
    verdict(&chain, "awaited-2").await;
    sleep(Duration::from_millis(900)).await;
    assert_eq!(chain.stats().unsealed, 1);
    sleep(Duration::from_millis(200)).await;
    assert_eq!(chain.stats().unsealed, 0);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn blocks_fill_under_load_although_somebody_always_waits() {
    let node = Node::default();
    let chain = node.up().await;
    let load = async {
        for id in ids("load", 500) {
            accept(&chain, &[id]).await;
            sleep(Duration::from_millis(1)).await;
        }
    };
    let waiter = async {
        for id in ids("awaited", 8) {
            sleep(Duration::from_millis(3)).await;
            accept(&chain, &[&id]).await;
            verdict(&chain, &id).await;
        }
    };
    tokio::join!(load, waiter);
    let sizes: Vec<_> = ordered(&chain).await.iter().map(Vec::len).collect();
    assert_eq!(sizes[..10], [50; 10]);
}
