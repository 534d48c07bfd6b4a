//! Tests of submitting the envelopes of separate requests together.

use std::sync::Arc;

use serde_json::json;

use super::{cluster::*, entity_rig::*, rejections::sent_by, rig::*};
use crate::{Admission::*, Candidate, Submission};

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn batch_is_answered_envelope_by_envelope_at_every_replica() {
    let mut nodes = nodes(3, false);
    nodes.iter_mut().for_each(|node| node.hooks.rules.clear());
    up(&nodes).await;
    for (node, id) in nodes.iter().zip(["a", "b", "c"]) {
        let other_content = wrap(&event(id, "parcel", "[]"));
        let batch = [entry(id), entry(id), other_content].map(Submission::from);
        assert_eq!(node.chain().submit_batch(&batch).await, [Accepted, Duplicate, IdConflict]);
    }
    assert_eq!(agreed(&nodes).await, ["a", "b", "c"]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn batch_stops_at_an_envelope_that_needs_a_precheck_and_records_no_more() {
    let (_node, chain) = alone("true").await;
    let void = about("void", "P", "received", json!({"corrects": "p", "void": true}));
    let batch = [plain("p", "P", "received"), void, plain("q", "Q", "received")];
    assert_eq!(chain.submit_batch(&batch).await, [Accepted]);
    for submission in &batch[1..] {
        assert_eq!(chain.submit(submission.clone()).await, Accepted);
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn batch_is_not_taken_under_a_slow_rule() {
    let mut node = Node::default();
    node.hooks.rules.push(Arc::new(|candidate: &Candidate| no_bad_ids(candidate)));
    let chain = node.up().await;
    assert_eq!(chain.submit_batch(&[entry("a").into()]).await, []);
    accept(&chain, &["a"]).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn batch_never_takes_a_party_over_its_share_of_the_queue() {
    let mut node = Node::default();
    node.config.api_keys_path = Some("keys.json".into());
    node.config.batching.queue_capacity = 12;
    node.config.batching.block_size = 4;
    let _shut = node.gate();
    let chain = node.up().await;
    let batch = Vec::from_iter(ids("e", 7).iter().map(|id| sent_by("erp@acme", id, "").into()));
    assert_eq!(chain.submit_batch(&batch).await, []);
    assert_eq!(chain.submit_batch(&batch[..5]).await, [Accepted; 5]);
    assert_eq!(chain.submit_batch(&batch[5..]).await, []);
    assert_eq!(chain.submit(batch[5].clone()).await, Accepted);
    assert_eq!(chain.submit(batch[6].clone()).await, Backpressure);
}
