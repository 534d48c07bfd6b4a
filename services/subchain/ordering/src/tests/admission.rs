//! Tests of admission: acknowledgements, retries, nonces, size limits and backpressure.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::join_all;
use selvage_config::{Interval, Ordering};
use selvage_event::Event;
use selvage_ledger::TxId;
use tokio::time::Instant;

use super::rig::*;
use crate::{Admission::*, ENVELOPE_BYTES_MAX, Error, Phase, Verdict};

fn signed(id: &str, nonce: u8, signed_at: u64) -> Bytes {
    wrap(&Event {
        nonce: Some([nonce; 32]),
        signed_at: Some(signed_at as f64),
        ..event(id, "parcel", "{}")
    })
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn acknowledgement_means_journaled_and_not_yet_ordered() {
    let node = Node::default();
    let chain = node.up().await;
    accept(&chain, &["only-one"]).await;
    assert_eq!(node.journaled("only-one"), 1);
    assert_eq!(chain.find(TxId("only-one")).await.unwrap().unwrap().verdict, Verdict::Pending);
    assert_eq!(chain.find(TxId("another")).await.unwrap(), None);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn retry_adds_no_record_and_other_content_conflicts_at_every_stage() {
    let mut node = Node::default();
    node.hooks.rules.push(std::sync::Arc::new(no_bad_ids));
    let mut chain = node.up().await;
    accept(&chain, &["good-one", "bad-one"]).await;
    for stage in ["pending", "sealed", "restarted"] {
        for id in ["good-one", "bad-one"] {
            // The server's own fields, such as the time, differ in a retry.
            let retry = Event { json: "later".into(), ..event(id, "parcel", "{}") };
            assert_eq!(chain.submit(wrap(&retry)).await, Duplicate, "{id} {stage}");
            assert_eq!(chain.submit(wrap(&event(id, "parcel", "other"))).await, IdConflict);
            assert_eq!(node.journaled(id), 1, "{id} {stage}");
        }
        assert_eq!(ordered(&chain).await, [["good-one"]]);
        if stage == "sealed" {
            chain = node.restart().await;
        }
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn copies_in_one_request_are_stored_once_and_keep_their_places() {
    let chain = Node::default().up().await;
    let other = wrap(&event("a", "parcel", "other"));
    let all = [entry("a"), "junk".into(), entry("a"), other, entry("b")];
    let admissions = chain.submit_all(all.map(Into::into).into()).await;
    assert_eq!(admissions, [Accepted, Malformed, Duplicate, IdConflict, Accepted]);
    assert_eq!(ordered(&chain).await, [["a", "b"]]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn long_request_keeps_its_order() {
    let chain = Node::default().up().await;
    let ids = ids("event", 2100);
    accept(&chain, &ids).await;
    assert_eq!(ordered(&chain).await.concat(), ids);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn concurrent_submissions_share_syncs() {
    let node = Node::default();
    let chain = node.up().await;
    let before = node.disk.syncs();
    let admissions = join_all(ids("event", 500).iter().map(|id| chain.submit(entry(id)))).await;
    assert_eq!(admissions, [Accepted; 500]);
    assert_eq!(ordered(&chain).await.len(), 10);
    let syncs = node.disk.syncs() - before;
    assert!(syncs < 20, "{syncs} syncs");
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn clock_is_checked_for_new_events_only() {
    let mut node = Node::default();
    let gate = node.gate();
    let chain = node.up().await;
    for (nonce, (offset, expected)) in
        (0..).zip([(-301, Stale), (-300, Accepted), (300, Accepted), (301, Stale)])
    {
        let id = format!("offset{offset}");
        let admission = chain.submit(signed(&id, nonce, EPOCH.strict_add_signed(offset))).await;
        assert_eq!((admission, node.journaled(&id)), (expected, usize::from(expected == Accepted)));
    }
    node.crash();
    gate.open();
    node.clock.store(EPOCH + 86_400, SeqCst);
    let chain = node.up().await;
    assert_eq!(chain.submit(signed("offset300", 2, EPOCH + 300)).await, Duplicate);
    assert_eq!(ordered(&chain).await, [["offset-300", "offset300"]]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn nonce_is_used_up_for_ten_minutes_whatever_the_verdict() {
    for (first, expected) in [("good", at(2, 0)), ("bad", Verdict::Rejected("a bad id".into()))] {
        let mut node = Node::default();
        node.hooks.rules.push(Arc::new(no_bad_ids));
        let chain = node.up().await;
        let together = vec![signed(first, 1, EPOCH).into(), signed("second", 1, EPOCH).into()];
        assert_eq!(chain.submit_all(together).await, [Accepted, NonceReused]);
        assert_eq!(chain.submit(signed("second", 1, EPOCH)).await, NonceReused);
        assert_eq!(verdict(&chain, first).await, expected);
        let chain = node.restart().await;
        for (age, expected) in [(600, NonceReused), (601, Accepted)] {
            node.clock.store(EPOCH + age, SeqCst);
            assert_eq!(chain.submit(signed("second", 1, EPOCH + age)).await, expected);
        }
        verdict(&chain, "second").await;
        assert_eq!(chain.submit(signed("third", 1, EPOCH + 601)).await, NonceReused);
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn envelope_is_limited_in_bytes() {
    let chain = Node::default().up().await;
    let of_content = |bytes| wrap(&event("big", "parcel", &"x".repeat(bytes)));
    let overhead = of_content(3 << 20).len() - (3 << 20);
    assert_eq!(chain.submit(of_content(ENVELOPE_BYTES_MAX - overhead + 1)).await, TooLarge);
    assert_eq!(chain.submit(of_content(ENVELOPE_BYTES_MAX - overhead)).await, Accepted);
    // The envelope fills a block by its size alone, so the block is cut at once.
    let start = Instant::now();
    assert_eq!((verdict(&chain, "big").await, start.elapsed().as_secs()), (at(2, 0), 0));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn full_queue_refuses_after_the_enqueue_timeout_and_leaves_no_record() {
    let mut node = Node::default();
    let gate = node.gate();
    (node.config.batching.queue_capacity, node.config.batching.block_size) = (2, 2);
    node.config.batching.enqueue_timeout = Interval::seconds(3);
    let chain = node.up().await;
    accept(&chain, &["first"]).await;
    accept(&chain, &["second"]).await;

    let start = Instant::now();
    let admissions = chain.submit_all(vec![entry("first").into(), entry("third").into()]).await;
    assert_eq!((admissions, start.elapsed().as_secs()), (vec![Duplicate, Backpressure], 3));
    assert_eq!((node.journaled("first"), node.journaled("third")), (1, 0));

    let (admission, ()) = tokio::join!(chain.submit(entry("third")), async { gate.open() });
    assert_eq!(admission, Accepted);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn shutdown_wakes_waiting_producers_and_closes_the_files() {
    let mut node = Node::default();
    let gate = node.gate();
    (node.config.batching.queue_capacity, node.config.batching.block_size) = (1, 1);
    node.config.batching.enqueue_timeout = Interval::seconds(60);
    let chain = node.up().await;
    accept(&chain, &["first"]).await;

    let start = Instant::now();
    let (admission, ()) = tokio::join!(chain.submit(entry("second")), chain.shutdown());
    assert_eq!((admission, chain.phase()), (Backpressure, Phase::Shutdown));
    assert!(start.elapsed() < Duration::from_millis(100));
    assert!(chain.set_lockdown(false).await.is_err());

    gate.open();
    assert_eq!(ordered(&node.up().await).await, [["first"]]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn setting_out_of_range_fails_the_start_by_name() {
    type Set = fn(&mut Ordering, u64);
    let settings: [(&str, Set, [u64; 4]); 5] = [
        (
            "enqueue-timeout",
            |it, n| it.batching.enqueue_timeout = Interval::millis(n),
            [0, 1, 60_000, 60_001],
        ),
        (
            "batch-timeout",
            |it, n| it.batching.batch_timeout = Interval::millis(n),
            [99, 100, 60_000, 60_001],
        ),
        ("block-size", |it, n| it.batching.block_size = n as usize, [0, 1, 10_000, 10_001]),
        (
            "queue-capacity",
            |it, n| it.batching.queue_capacity = n as usize,
            [49, 50, 100_000, 100_001],
        ),
        (
            "election-timeout",
            |it, n| it.cluster.election_timeout = Interval::millis(n),
            [149, 150, 60_000, 60_001],
        ),
    ];
    for (name, set, values) in settings {
        for (value, allowed) in values.into_iter().zip([false, true, true, false]) {
            let mut node = Node::default();
            set(&mut node.config, value);
            match node.start().await {
                Err(Error::Setting(rule)) => assert!(!allowed && rule.contains(name), "{rule}"),
                started => assert!(allowed && started.is_ok(), "{name} {value}"),
            }
        }
    }
}
