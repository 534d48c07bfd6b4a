//! Tests of how blocks are cut, signed and read, and of the metrics about them.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use bytes::Bytes;
use prometheus_client::{encoding::text, registry::Registry};
use prost::Message;
use selvage_config::Interval;
use selvage_core::Head;
use selvage_ledger::{BlockNumber, TxId, block, merkle};
use selvage_policy::ChannelConfig;
use selvage_telemetry::metrics::Histogram;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use super::rig::*;
use crate::{Candidate, Draft, Finalizer, Submission, Verdict, stamp};

/// A finalizer that appends an event to each block.
struct Closing;

impl Finalizer for Closing {
    fn finalize(&self, draft: &Draft<'_>) -> Result<Vec<Bytes>, String> {
        let id = format!("closing-{}-of-{}", draft.number, draft.entries.len());
        Ok(vec![wrap(&event(&id, "SYSTEM", "{}"))])
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn block_is_cut_when_full_or_overdue_or_flushed_and_never_empty() {
    let mut node = Node::default();
    (node.config.batching.block_size, node.config.batching.batch_timeout) =
        (2, Interval::seconds(7));
    let chain = node.up().await;
    let start = Instant::now();
    accept(&chain, &["a", "b", "c"]).await;
    // This waits for blocks and not for events, because waiting for an event would cut its block
    // early.
    let sealed = async |number: BlockNumber| {
        (chain.blocks(number..number.next()).await, start.elapsed().as_secs()).1
    };
    assert_eq!([sealed(BlockNumber(2)).await, sealed(BlockNumber(3)).await], [0, 7]);
    accept(&chain, &["d"]).await;
    chain.flush().await.unwrap();
    assert_eq!(sealed(BlockNumber(4)).await, 7);
    chain.flush().await.unwrap();
    sleep(Duration::from_secs(10)).await;
    assert_eq!(ordered(&chain).await, [&["a", "b"][..], &["c"], &["d"]]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn verdicts_on_many_ids_are_those_on_each_in_whatever_order_they_are_asked() {
    let mut node = Node::default();
    node.config.batching.block_size = 3;
    node.hooks.rules.push(Arc::new(no_bad_ids));
    let chain = node.up().await;
    accept(&chain, &["a", "b", "bad", "c", "d", "e", "f", "last"]).await;
    verdict(&chain, "f").await;
    for asked in ["a b bad c d e f last", "f e d c", "a c a a b other c", "b d"] {
        let (ids, mut each) = (Vec::from_iter(asked.split(' ').map(String::from)), Vec::new());
        for id in &ids {
            each.push(chain.find(TxId(id)).await.unwrap().map(Into::into));
        }
        assert_eq!(chain.verdicts(ids, Duration::ZERO).await.unwrap(), each, "{asked}");
    }
    let waited = chain.verdicts(vec!["f".into(), "last".into()], Duration::from_secs(9)).await;
    assert_eq!(waited.unwrap(), [Some(at(3, 2).into()), Some(at(4, 0).into())]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn block_larger_than_a_step_of_certifying_is_still_filled() {
    let mut node = Node::default();
    node.config.batching.block_size = 2500;
    let chain = node.up().await;
    accept(&chain, &ids("event", 2501)).await;
    assert_eq!(ordered(&chain).await.iter().map(Vec::len).collect::<Vec<_>>(), [2500, 1]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn blocks_are_linked_stamped_and_signed_with_the_finalizers_entries() {
    let mut node = Node::default();
    node.config.batching.block_size = 2;
    node.hooks.finalizer = Some(Arc::new(Closing));
    let chain = node.up().await;
    node.clock.store(EPOCH - 60, SeqCst);
    accept(&chain, &["a", "b", "c"]).await;
    let expected = [vec!["a", "b", "closing-2-of-2"], vec!["c", "closing-3-of-1"]];
    assert_eq!(ordered(&chain).await, expected);
    assert_eq!(verdict(&chain, "closing-3-of-1").await, at(3, 1));

    let blocks = blocks(&chain).await;
    assert_eq!(&blocks[0], IDENTITY.genesis());
    assert_eq!(block::entries(&blocks[1]), [IDENTITY.setup_entry().unwrap().clone()]);
    let config = ChannelConfig::from_block(&blocks[0]).unwrap();
    for [previous, block] in blocks.array_windows() {
        let (header, entries) = (block.header.as_ref().unwrap(), block::entries(block));
        assert_eq!(header.previous_hash, Head::of(previous).hash[..]);
        assert_eq!(header.data_hash, block::data_hash(entries)[..]);
        config.verify_block(block, BlockNumber(0)).unwrap();
        let linked =
            stamp(previous).map_or(Vec::new(), |it| Sha256::digest(it.encode_to_vec()).to_vec());
        let stamp = stamp(block).unwrap();
        assert_eq!(stamp.previous_stamp_hash, linked);
        assert_eq!(stamp.merkle_root, merkle::root(entries)[..]);
        assert_eq!(stamp.time_micros, EPOCH * 1_000_000, "time went backwards");
        assert_eq!(chain.block_by_hash(&block::hash(header)).await.unwrap().as_ref(), Some(block));
    }
    assert_eq!(chain.block_by_hash(&[0; 32]).await.unwrap(), None);
    assert_eq!(chain.stats().entries, 7);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn rejection_is_prompt_final_and_outlives_its_rule() {
    let mut node = Node::default();
    let long_winded =
        |it: &Candidate| if it.id == "long" { Err("€".repeat(1000)) } else { Ok(()) };
    node.hooks.rules = vec![Arc::new(no_bad_ids), Arc::new(long_winded)];
    let chain = node.up().await;
    let start = Instant::now();
    accept(&chain, &["a", "bad", "b", "long"]).await;
    let rejected = Verdict::Rejected("a bad id".into());
    assert_eq!((&verdict(&chain, "bad").await, start.elapsed().as_secs()), (&rejected, 0));
    assert_eq!(verdict(&chain, "long").await, Verdict::Rejected("€".repeat(341)));
    assert_eq!((chain.stats().unsealed, chain.stats().rejected), (2, 2));

    node.hooks.rules.clear();
    let chain = node.restart().await;
    assert_eq!(verdict(&chain, "bad").await, rejected);
    assert_eq!(ordered(&chain).await, [["a", "b"]]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn trace_pages_through_one_entitys_ordered_events() {
    let mut node = Node::default();
    node.keep_little_journal();
    node.config.batching.block_size = 3;
    node.hooks.rules.push(Arc::new(no_bad_ids));
    let chain = node.up().await;
    let mine = ids("mine", 20);
    for id in &mine {
        accept(&chain, &[id, &format!("bad-{id}")]).await;
        chain.submit(wrap(&event(&format!("other-{id}"), "parcel2", "{}"))).await;
    }
    blocks(&chain).await;
    let (mut pages, mut after) = (Vec::new(), None);
    while let page @ [.., (last, _)] = &chain.trace("parcel", after, 8).await.unwrap()[..] {
        pages.push(page.iter().map(|(_, event)| event.id.clone()).collect::<Vec<_>>());
        after = Some(*last);
    }
    assert_eq!(pages, mine.chunks(8).collect::<Vec<_>>());
    assert_eq!(chain.trace("nobody", None, 8).await.unwrap(), []);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn trace_context_stays_with_its_entry_and_out_of_the_block() {
    // Spans have no trace context unless a subscriber is installed.
    selvage_telemetry::logging::init(&selvage_config::Logging {
        log_spec: "off".into(),
        ..Default::default()
    })
    .unwrap();
    let chain = Node::default().up().await;
    let parent = format!("00-{:032}-{:016}-01", 1, 1);
    let sampled = Submission { traceparent: Some(parent.clone()), ..entry("b").into() };
    chain.submit_all(vec![entry("a").into(), sampled]).await;
    assert_eq!(block::entries(&blocks(&chain).await[2]), [entry("a"), entry("b")]);
    let (traces, _) = chain.replica().unwrap().ledger.traces.lock().of(BlockNumber(2));
    assert_eq!(
        traces.iter().map(|it| (it.tx_num, &*it.traceparent)).collect::<Vec<_>>(),
        [(1, &*parent)]
    );
}

/// Returns a histogram's count and sum, as a scrape shows them.
fn observed(histogram: &Histogram) -> [f64; 2] {
    let (mut registry, mut page) = (Registry::default(), String::new());
    registry.register("it", "", histogram.clone());
    text::encode(&mut page, &registry).unwrap();
    let value = |name| page.lines().find_map(|line| line.strip_prefix(name)?.parse().ok()).unwrap();
    ["it_count ", "it_sum "].map(value)
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn metrics_count_stored_events_only_each_from_its_own_receipt() {
    let mut node = Node::default();
    node.config.batching.block_size = 2;
    node.hooks.rules.push(Arc::new(no_bad_ids));
    let (chain, metrics) = (node.up().await, &node.metrics);
    accept(&chain, &["a"]).await;
    node.clock.store(EPOCH + 10, SeqCst);
    accept(&chain, &["b", "bad", "c"]).await;
    verdict(&chain, "b").await;
    assert_eq!(
        [&metrics.committed, &metrics.blocks, &metrics.rejected].map(|it| it.get()),
        [2, 1, 1]
    );
    assert_eq!([&metrics.batch_size, &metrics.latency].map(observed), [[1., 2.], [2., 10.]]);

    node.clock.store(EPOCH + 15, SeqCst);
    verdict(&chain, "c").await;
    assert_eq!([&metrics.batch_size, &metrics.latency].map(observed), [[2., 3.], [3., 15.]]);
    assert_eq!(metrics.received.get_or_create(&[("outcome", "accepted")]).get(), 4);
    assert_eq!(metrics.certified.get(), 3);
}
