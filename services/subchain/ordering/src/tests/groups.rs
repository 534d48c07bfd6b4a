//! Tests of atomic groups: their ids, nonces, rules and rejections.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use selvage_event::Event;
use selvage_ledger::{TxId, envelope};
use selvage_proto::{applicationpb::Tx, common::HeaderType};
use selvage_testkit::PATIENCE;
use tokio::time::sleep;

use super::{rejections::sent_by, rig::*};
use crate::{Admission, Admission::*, Candidate, Chain, Verdict};

async fn submit_all(chain: &Chain, envelopes: &[Bytes]) -> Vec<Admission> {
    chain.submit_all(envelopes.iter().cloned().map(Into::into).collect()).await
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn each_id_is_taken_in_the_batch_in_the_backlog_and_in_a_block() {
    let mut node = Node::default();
    let gate = node.gate();
    let broadcast =
        envelope::unsigned(HeaderType::Message, "test", "b", Tx::default().encode_to_vec().into());
    let (later, answers): (Vec<_>, Vec<_>) = [
        (group(&["a", "b"]), Duplicate),
        (group(&["b", "a"]), Duplicate),
        (wrap(&event("a", "a", "{}")), IdConflict),
        (broadcast.encode_to_vec().into(), IdConflict),
        (group(&["free", "b"]), IdConflict),
        (group(&["a", "b", "free"]), IdConflict),
        (group(&["free", "single"]), IdConflict),
        (wrap_group([event("a", "", "{}"), event("b", "", "{ }")]), IdConflict),
    ]
    .into_iter()
    .unzip();
    let all = [&[entry("single"), group(&["a", "b"])], &later[..]].concat();
    let chain = node.up().await;
    assert_eq!(submit_all(&chain, &all).await, [&[Accepted; 2], &answers[..]].concat());
    assert_eq!(submit_all(&chain, &later).await, answers);

    gate.open();
    assert_eq!([verdict(&chain, "a").await, verdict(&chain, "b").await], [at(2, 1), at(2, 1)]);
    assert_eq!(node.metrics.committed.get(), 3);
    let chain = node.restart().await;
    assert_eq!(submit_all(&chain, &later).await, answers);
    assert_eq!(chain.find(TxId("free")).await.unwrap(), None);
    assert_eq!(chain.stats().entries, 2 + 3);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn nonce_and_timestamp_of_every_event_are_checked() {
    let mut node = Node::default();
    node.hooks.rules.push(Arc::new(no_bad_ids));
    let chain = node.up().await;
    let signed = |id, nonce| Event { nonce: Some([nonce; 32]), ..event(id, "parcel", "{}") };
    let pair = |event| wrap_group([signed("other", 9), event]);
    let used = [["a", "b"], ["bad", "c"]].into_iter().zip([1, 3]);
    let used = Vec::from_iter(used.map(|([x, y], n)| wrap_group([signed(x, n), signed(y, n + 1)])));
    let replays =
        [wrap(&signed("d", 2)), wrap(&signed("d", 4)), pair(signed("d", 1)), pair(signed("d", 9))];
    let answers = submit_all(&chain, &[&used[..], &replays].concat()).await;
    assert_eq!(answers, [&[Accepted; 2][..], &[NonceReused; 4]].concat());
    assert_eq!(submit_all(&chain, &replays).await, [NonceReused; 4]);
    blocks(&chain).await;
    assert_eq!(submit_all(&node.restart().await, &replays).await, [NonceReused; 4]);
    let stale = pair(Event { signed_at: Some(1.0), ..signed("d", 5) });
    assert_eq!(node.chain().submit(stale).await, Stale);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn rule_sees_each_event_as_if_it_had_been_sent_alone() {
    let (mut node, seen) = (Node::default(), Arc::new(Mutex::new(Vec::new())));
    let record = Arc::clone(&seen);
    node.hooks.rules.push(Arc::new(move |candidate: &Candidate| {
        let decoded = Event::read(candidate.envelope, "events").unwrap();
        assert_eq!((&*decoded.id, &decoded.json), (candidate.id, &candidate.event.unwrap().json));
        record.lock().push(decoded.id);
        no_bad_ids(candidate)
    }));
    let chain = node.up().await;
    assert_eq!(
        submit_all(&chain, &[group(&["a", "b"]), group(&["c", "bad"])]).await,
        [Accepted; 2]
    );
    let reason = "The event 'bad' of the atomic group failed a rule: a bad id";
    let found = chain.verdicts(["a", "b", "c", "bad"].map(Into::into).into(), PATIENCE).await;
    let found = Vec::from_iter(found.unwrap().into_iter().map(|it| it.unwrap().verdict));
    let rejected = Verdict::Rejected(reason.into());
    assert_eq!(found, [at(2, 0), at(2, 0), rejected.clone(), rejected]);
    assert_eq!(*seen.lock(), ["a", "b", "c", "bad"]);
    assert_eq!([node.metrics.certified.get(), node.metrics.rejected.get()], [2, 2]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn rejected_group_keeps_no_text_and_holds_its_ids_for_its_own_party_only() {
    const SECRET: &str = "born 1971-03-09";
    let mut node = Node::default();
    node.hooks.rules.push(Arc::new(no_bad_ids));
    let of = |key, ids: [&str; 2], text| {
        wrap_group(ids.map(|id| Event::read(&sent_by(key, id, text), "events").unwrap()))
    };
    let first = of("erp@acme", ["a", "bad"], SECRET);
    assert_eq!(node.up().await.submit(first.clone()).await, Accepted);
    sleep(Duration::from_secs(8)).await;
    assert!(!node.holds(SECRET));

    let later = [
        sent_by("wms@acme", "a", SECRET),
        of("erp@acme", ["a", "b"], SECRET),
        of("erp@zenith", ["a", "b"], "fine"),
        first,
    ];
    let chain = node.restart().await;
    assert_eq!(submit_all(&chain, &later).await, [IdConflict, IdConflict, Accepted, Duplicate]);
    assert_eq!(verdict(&chain, "b").await, at(2, 0));
    assert_eq!(chain.ordered_group_of("a").await.unwrap().unwrap(), selvage_core::id_of(&later[2]));
    assert_eq!(chain.ordered_group_of("bad").await.unwrap(), None);
}
