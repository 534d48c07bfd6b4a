//! Tests of where erasable values are kept, of what rules see of them, and of their erasure.

mod pruning;
mod value_writer;

use std::{sync::Arc, time::Duration};

use selvage_event::{Content, Event, Form, Request};
use selvage_ledger::TxId;
use selvage_testkit::{MemoryBucket, PATIENCE, eventually};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    cluster::*,
    cross::{offer, settled},
    entity_rig::*,
    rig::*,
};
use crate::{
    Admission::*, Chain, ErasurePlan, Submission, Target, TransactionRequest, TransactionState,
    Verdict,
};

/// Returns the erasable value of the event `id`.
pub(super) fn secret(id: &str) -> String {
    format!("<driver of {id}>")
}

fn admit(request: &Value) -> Event {
    let text = request.to_string();
    let request = Request::parse(&text, Form::Plain, "test").unwrap();
    let (id, time) = (request.id().unwrap(), Duration::from_secs(EPOCH));
    request.admit(selvage_event::Admission { id, time, submitter: Default::default() })
}

fn concealed(request: Value) -> Submission {
    let mut event = admit(&request);
    let values = event.conceal(&["driver".into()]).unwrap();
    Submission::with_values(wrap(&event), values)
}

fn request(id: &str, of: &str) -> Value {
    let details = json!({"driver": secret(of), "lot": 7});
    json!({"event_id": id, "entity_id": "truck", "event_type": "loaded", "details": details})
}

/// Returns the event `id`, whose erasable detail `driver` has the secret of `of`.
pub(super) fn personal(id: &str, of: &str) -> Submission {
    concealed(request(id, of))
}

async fn target(chain: &Chain, id: &str, max_wait: Duration) -> Option<Target> {
    let found = chain.wait(TxId(id), max_wait).await.ok()??;
    let Verdict::Ordered(at) = found.verdict else { return None };
    let event = Content::read(&found.envelope, "events").into_events().next()?;
    Some(Target { id: id.into(), block: at.block, json: event.json })
}

/// Returns the detail `driver` of the event `id`, as a reader sees it.
pub(super) async fn driver(chain: &Chain, id: &str) -> Option<Value> {
    let Target { json, .. } = target(chain, id, Duration::from_secs(2)).await?;
    let json = chain.reveal(move |values| values.event(&json)).await.ok()?;
    Some(serde_json::from_slice::<Value>(&json).unwrap()["details"]["driver"].take())
}

/// Erases the values of the event `id`, and returns the erasure's id once that is in a block.
pub(super) async fn try_to_erase(chain: &Chain, id: &str, max_wait: Duration) -> Option<String> {
    let (plan, target) =
        (ErasurePlan::new([].into(), "asked".into()), target(chain, id, max_wait).await?);
    let plan = chain.plan_erasure(plan, vec![target]).await.ok()?;
    let (erasure, _) = chain.erase(&plan, Default::default()).await;
    self::target(chain, &erasure, max_wait).await.map(|_| erasure)
}

async fn unconfirmed(chain: &Chain) -> Vec<String> {
    let all = chain.confirmations(None).await.unwrap();
    all.into_iter().filter(|it| !it.is_confirmed).map(|it| it.name).collect()
}

async fn finished(chain: &Chain) {
    let is_finished = async || {
        chain.confirmations(None).await.ok()?.iter().all(|it| it.is_confirmed).then_some(())
    };
    eventually("the confirmations", is_finished).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn chain_without_erasable_values_has_no_files_for_them() {
    let (node, chain) = alone("true").await;
    deliver(&chain, vec![plain("a", "truck", "loaded")]).await;
    blocks(&chain).await;
    assert!(!node.disk.files("/").keys().any(|path| path.to_string_lossy().contains("value")));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn erasure_is_unfinished_until_a_replica_that_was_down_has_carried_it_out() {
    let mut nodes = nodes(3, false);
    let chain = up(&nodes).await.remove(0);
    deliver(&chain, vec![personal("gone", "gone"), personal("kept", "kept")]).await;
    agreed(&nodes).await;
    assert!(nodes.iter().all(|node| node.holds(&secret("gone"))));
    assert_eq!(chain.submit(personal("gone", "other")).await, IdConflict);

    nodes[2].crash();
    deliver(&chain, vec![personal("later", "later")]).await;
    let erasure = try_to_erase(&chain, "gone", PATIENCE).await.unwrap();
    sleep(Duration::from_secs(10)).await;
    assert_eq!(unconfirmed(&chain).await, [nodes[2].address.clone()]);
    for of in ["gone", "other"] {
        assert_eq!(chain.submit(personal("gone", of)).await, Duplicate);
    }

    // Until it has caught up, it shows no value at all.
    nodes[2].set_cut_off(true);
    let late = nodes[2].start().await.unwrap();
    assert_eq!(driver(&late, "gone").await, None);
    nodes[2].set_cut_off(false);
    finished(&chain).await;
    for node in &nodes {
        assert!(!node.holds(&secret("gone")), "{}", node.address);
        assert_eq!(driver(&node.chain(), "gone").await, Some(json!({"erased_by": erasure})));
        for id in ["kept", "later"] {
            assert_eq!(driver(&node.chain(), id).await, Some(secret(id).into()));
        }
    }
}

/// It runs on the real clock, because a paused one stands still while a sync is held.
#[tokio::test]
async fn replica_confirms_only_once_its_slow_journal_has_written_and_purged_the_value() {
    let mut nodes = nodes(3, false);
    up(&nodes).await;
    agreed(&nodes).await;
    nodes.sort_by_key(|node| node.chain().status().replica_id != node.chain().status().leader_id);
    let (held, chain) = (nodes[0].disk.hold_syncs_in("/chain/journal"), nodes[1].chain());
    retry_until_acknowledged(&chain, "stuck").await;
    while !matches!(chain.submit(personal("gone", "gone")).await, Accepted | Duplicate) {
        sleep(Duration::from_millis(100)).await;
    }
    eventually("the erasure", async || try_to_erase(&chain, "gone", PATIENCE).await).await;
    sleep(Duration::from_secs(1)).await;
    drop(held);
    finished(&chain).await;
    assert!(!nodes.iter().any(|node| node.holds(&secret("gone"))));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn rules_see_the_values_of_the_event_the_entity_and_the_original_until_they_are_erased() {
    let same = "event.details.driver == entity.details.driver \
                && event.details.driver == entity.last.details.driver";
    let rule = format!(
        "corrected != null ? corrected.details.driver == event.details.driver : !entity.exists || ({same})"
    );
    let (node, chain) = alone(&rule).await;
    let mut correction = request("fix", "ann");
    correction["corrects"] = "second".into();
    let first = vec![personal("first", "ann"), personal("second", "ann"), personal("other", "bob")];
    deliver(&chain, first).await;
    assert_eq!(rejection(&chain, "other").await.as_deref(), Some("no"));
    deliver(&chain, vec![concealed(correction), personal("third", "ann")]).await;
    for id in ["first", "second", "fix", "third"] {
        assert_eq!(rejection(&chain, id).await, None, "{id}");
        try_to_erase(&chain, id, PATIENCE).await.unwrap();
    }
    deliver(&chain, vec![personal("fourth", "ann")]).await;
    assert_eq!(rejection(&chain, "fourth").await.as_deref(), Some("no"));
    sleep(Duration::from_secs(15)).await;
    assert!(!node.holds(&secret("ann")) && !node.holds(&secret("bob")));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn setting_is_replicated_and_no_replica_can_order_a_value_in_the_clear() {
    let mut nodes = nodes(3, false);
    nodes[..2].iter_mut().for_each(|node| node.config.erasable = vec!["driver".into()]);
    let chain = up(&nodes).await.remove(2);
    let is_known = async || (chain.always_erasable() == ["driver"]).then_some(());
    eventually("the setting", is_known).await;
    assert_eq!(chain.submit(wrap(&admit(&request("clear", "ann")))).await, Unavailable);
    assert!(!nodes.iter().any(|node| node.holds(&secret("ann"))));
    assert_eq!(chain.submit(personal("clear", "ann")).await, Accepted);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn damaged_value_log_is_repaired_without_bringing_a_value_back() {
    let nodes = nodes(3, false);
    let chain = up(&nodes).await.remove(0);
    deliver(&chain, vec![personal("gone", "gone"), personal("kept", "kept")]).await;
    agreed(&nodes).await;
    let mut files = nodes[0].disk.files("/chain/value-log").into_keys();
    let segment = files.find(|path| path.extension().is_some_and(|it| it == "log")).unwrap();
    nodes[0].disk.damage(segment, |bytes| bytes[60] ^= 1);
    try_to_erase(&nodes[1].chain(), "gone", PATIENCE).await.unwrap();
    agreed(&nodes).await;
    finished(&chain).await;
    assert!(!nodes[0].holds(&secret("gone")));
    assert_eq!(driver(&chain, "kept").await, Some(secret("kept").into()));
    assert_eq!(nodes[0].metrics.repairs.get(), 1);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn source_of_a_cross_chain_transaction_keeps_no_value_of_the_destination() {
    let network = Default::default();
    let mut nodes = ["a", "b"].map(|name| Node::new(&network, &format!("{name}:7050")));
    (nodes[0].config.chain, nodes[1].config.chain) = ("a".into(), "b".into());
    nodes[1].config.erasable = vec!["driver".into()];
    let (source, destination) = (nodes[0].up().await, nodes[1].up().await);
    for (id, erasable, outcome) in
        [("listed", json!(["driver"]), "Committed"), ("unlisted", json!([]), "must list")]
    {
        let mut there = request(id, id);
        there["erasable"] = erasable;
        let event = admit(&json!({"event_id": id, "entity_id": "crate", "event_type": "left"}));
        let transaction = TransactionRequest {
            event,
            destination: "b".into(),
            destination_event: there.to_string(),
        };
        assert_eq!(source.begin_transaction(transaction).await, Accepted);
        let state = source.transaction(id, PATIENCE).await.unwrap().unwrap().tx_state;
        assert!(format!("{state:?}").contains(outcome), "{state:?}");
    }
    assert_eq!(driver(&destination, "listed").await, Some(secret("listed").into()));
    try_to_erase(&destination, "listed", PATIENCE).await.unwrap();
    sleep(Duration::from_secs(15)).await;
    assert!(!nodes.iter().any(|node| node.holds("<driver of")));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn cross_chain_retry_with_another_value_for_the_destination_conflicts_until_it_is_erased() {
    let network = Arc::<Network>::default();
    let mut nodes = ["a", "b"].map(|name| Node::new(&network, &format!("{name}:7050")));
    (nodes[0].config.chain, nodes[1].config.chain) = ("a".into(), "b".into());
    let (source, destination) = (nodes[0].up().await, nodes[1].up().await);
    let send = |of: &str| {
        let mut there = request("t", of);
        there["erasable"] = json!(["driver"]);
        let destination_event = there.to_string();
        source.begin_transaction(TransactionRequest { destination_event, ..offer("t", "left", "") })
    };
    let cut_off = || *network.filter.lock() = Some(Box::new(|_, _| false));

    // Until it decides, the source has the value itself.
    cut_off();
    assert_eq!(send("ann").await, Accepted);
    assert_eq!([send("ann").await, send("bob").await], [Duplicate, IdConflict]);

    *network.filter.lock() = None;
    assert_eq!(settled(&source, &destination, "t").await, TransactionState::Committed);
    assert_eq!([send("ann").await, send("bob").await], [Duplicate, IdConflict]);
    assert_eq!(driver(&destination, "t").await, Some(secret("ann").into()));

    cut_off();
    assert_eq!([send("ann").await, send("bob").await], [Unknown, Unknown]);

    *network.filter.lock() = None;
    try_to_erase(&destination, "t", PATIENCE).await.unwrap();
    sleep(Duration::from_secs(15)).await;
    assert_eq!([send("ann").await, send("bob").await], [Duplicate, Duplicate]);
    assert!(!nodes.iter().any(|node| node.holds("<driver of")));
}

/// Returns whether an object of values in `bucket` has `text`. Those objects are not compressed.
pub(super) fn archived(bucket: &MemoryBucket, text: &str) -> bool {
    bucket.objects().values().any(|bytes| occurrences(bytes, text) > 0)
}

/// Starts a chain whose event `gone` is archived and pruned, in an object of values that is full.
async fn with_pruned_value(bucket: &MemoryBucket) -> (Node, Chain) {
    let mut node = Node::default();
    node.keep_little_journal();
    node.archive_in(bucket);
    node.config.batching.block_size = 4;
    let chain = node.up().await;
    deliver(&chain, vec![personal("gone", "gone"), personal("kept", "kept")]).await;
    let height = chain.stats().height;
    deliver(&chain, ids("later", 16).iter().map(|id| personal(id, id)).collect()).await;
    eventually("pruning", async || {
        let status = chain.status().archive?;
        (status.first_local_block >= height && status.archived_blocks == chain.stats().height)
            .then_some(())
    })
    .await;
    (node, chain)
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn erasure_reaches_the_archive_wherever_an_outage_interrupts_it() {
    for requests in 0..14 {
        let bucket = MemoryBucket::default();
        let (_node, chain) = with_pruned_value(&bucket).await;
        assert!(archived(&bucket, &secret("gone")));
        let retries = vec![personal("gone", "gone"), personal("gone", "other")];
        assert_eq!(chain.submit_all(retries).await, [Duplicate, IdConflict]);

        try_to_erase(&chain, "gone", PATIENCE).await.unwrap();
        bucket.fail_after(requests, requests % 2 == 0);
        sleep(Duration::from_secs(10)).await;
        let waiting = unconfirmed(&chain).await;
        assert!(waiting == ["memory://bucket/test"] || !archived(&bucket, &secret("gone")));
        bucket.heal();
        finished(&chain).await;
        assert_eq!(chain.submit(personal("gone", "gone")).await, Duplicate);
        assert!(!archived(&bucket, &secret("gone")) && archived(&bucket, &secret("kept")));
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn archive_drops_a_value_that_a_slow_writer_puts_back_and_replaces_a_lost_object() {
    let bucket = MemoryBucket::default();
    let (mut node, chain) = with_pruned_value(&bucket).await;
    let mut before = bucket.objects().clone();
    before.retain(|path, _| path.contains("/values/"));
    try_to_erase(&chain, "gone", PATIENCE).await.unwrap();
    finished(&chain).await;

    bucket.objects().extend(before);
    sleep(Duration::from_secs(10)).await;
    assert!(!archived(&bucket, &secret("gone")));
    // The replica keeps its newest values, so it can write their object again.
    node.config.archive.keep_bytes = selvage_config::ByteSize(1 << 20);
    let chain = node.restart().await;
    deliver(&chain, vec![personal("new", "new")]).await;
    eventually("the copy", async || archived(&bucket, &secret("new")).then_some(())).await;
    assert!(node.holds(&secret("new")));
    bucket.objects().retain(|_, bytes| occurrences(bytes, &secret("new")) == 0);
    sleep(Duration::from_secs(10)).await;
    assert!(!archived(&bucket, &secret("gone")) && archived(&bucket, &secret("new")));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn only_replica_repairs_its_value_log_from_the_archive_and_finishes_an_erasure() {
    let bucket = MemoryBucket::default();
    let (node, chain) = with_pruned_value(&bucket).await;
    let mut files = node.disk.files("/chain/value-log").into_keys();
    let segment = files.find(|path| path.extension().is_some_and(|it| it == "log")).unwrap();
    node.disk.damage(segment, |bytes| bytes[60] ^= 1);
    try_to_erase(&chain, "later-15", PATIENCE).await.unwrap();
    finished(&chain).await;
    assert!(!node.holds(&secret("later-15")));
    assert_eq!(driver(&chain, "kept").await, Some(secret("kept").into()));
    assert_eq!(node.metrics.repairs.get(), 1);
}
