//! Tests of lockdown, and of journal entries that must have no effect.

use std::time::Duration;

use selvage_event::Owner;
use selvage_ledger::TxId;
use selvage_proto::selvage::v1::{
    Declaration,
    raft::{Accept, Admitted, Seal, entry::Kind, forward::Work},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::rig::*;
use crate::{Admission::*, Chain, Phase, Verdict, Viewer};

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn lockdown_holds_events_and_blocks_until_resume_even_across_a_restart() {
    let mut node = Node::default();
    let mut chain = node.up().await;
    accept(&chain, &["before"]).await;
    assert_eq!(chain.set_lockdown(true).await, Ok(true));
    for _ in 0..2 {
        assert_eq!(chain.phase(), Phase::Lockdown);
        assert_eq!(chain.submit(entry("during")).await, Lockdown);
        assert_eq!(chain.submit(entry("before")).await, Duplicate);
        chain.flush().await.unwrap();
        sleep(Duration::from_secs(3)).await;
        assert_eq!(chain.find(TxId("before")).await.unwrap().unwrap().verdict, Verdict::Pending);
        chain = node.restart().await;
    }
    assert_eq!(node.journaled("during"), 0);
    assert_eq!((chain.set_lockdown(false).await, chain.phase()), (Ok(false), Phase::Active));
    let blocks = ordered(&chain).await;
    let kinds = |ids: &Vec<String>| Vec::from_iter(ids.iter().map(|id| kind_of(id).to_owned()));
    let blocks = Vec::from_iter(blocks.iter().map(kinds));
    assert_eq!(blocks[0], ["SYSTEM:chain_locked_down"]);
    assert_eq!(blocks[1..].concat(), ["before", "SYSTEM:chain_resumed"]);
}

/// Returns an id without the random part that the chain gives to its own events.
fn kind_of(id: &str) -> &str {
    id.rsplit_once(':').map_or(id, |(kind, _)| kind)
}

/// Returns the type and the details of each event of `SYSTEM` that is in a block.
async fn acts(chain: &Chain) -> Value {
    let events = chain.trace("SYSTEM", None, 99).await.unwrap().into_iter();
    let stored = events.map(|(_, event)| serde_json::from_slice::<Value>(&event.json).unwrap());
    stored.map(|it| json!([it["event_type"], it["details"]])).collect()
}

fn act(kind: &str, administrator: &str, declared: bool) -> Value {
    json!([kind, {"administrator": administrator, "declared": declared}])
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn lockdown_is_sealed_under_its_authors_name_at_once_although_the_finalizer_fails() {
    let mut node = Node::default();
    node.gate();
    let owner = Owner { name: Some("ops".into()), organisation: None };
    let chain = node.up().await.for_viewer(Viewer { owner, ..Viewer::default() });
    accept(&chain, &["stuck"]).await;
    let began = Instant::now();
    for _ in 0..2 {
        assert_eq!(chain.set_lockdown(true).await, Ok(true));
    }
    assert!(began.elapsed() < Duration::from_millis(100), "it waited for a timer");
    assert_eq!(acts(&chain).await, json!([act("chain_locked_down", "ops", false)]));
    assert_eq!(chain.stats().unsealed, 1);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn acts_on_a_chain_that_cannot_seal_are_recorded_in_order_once_it_can() {
    let mut node = Node::default();
    let chain = node.up().await;
    accept(&chain, &["a"]).await;
    ordered(&chain).await;
    let declare = |lockdown| Work::Declare(Declaration { members: vec![], lockdown });
    chain.command(declare(true)).await.unwrap();
    for lockdown in [true, false] {
        assert_eq!(chain.set_lockdown(lockdown).await, Ok(true));
    }
    assert_eq!(acts(&chain).await, json!([act("chain_locked_down", "operator", true)]));

    let chain = node.restart().await;
    chain.command(declare(false)).await.unwrap();
    ordered(&chain).await;
    let expected = json!([
        act("chain_locked_down", "operator", true),
        act("chain_locked_down", "", false),
        act("chain_resumed", "", false),
        act("chain_resumed", "operator", true),
    ]);
    assert_eq!(acts(&chain).await, expected);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn resume_does_not_lift_a_declared_lockdown() {
    let chain = Node::default().up().await;
    let declare =
        |lockdown| chain.command(Work::Declare(Declaration { members: vec![], lockdown }));
    declare(true).await.unwrap();
    assert_eq!(chain.set_lockdown(false).await, Ok(true));
    declare(false).await.unwrap();
    assert_eq!(chain.phase(), Phase::Active);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn entries_decided_on_an_older_state_or_before_a_lockdown_do_nothing() {
    let mut node = Node::default();
    node.gate();
    let chain = node.up().await;
    accept(&chain, &["a"]).await;
    let ledger = chain.replica().unwrap().ledger.clone();
    let head = chain.stats().head_hash;
    let admitted = vec![Admitted { envelope: entry("b"), ..Admitted::default() }];
    let accept = |after| Kind::Accept(Accept { after, admitted: admitted.clone() });
    let seal = |hash: &[u8], rejections| {
        let (previous_hash, rejected) = (hash.to_vec().into(), [(0, "no".into())].into());
        Kind::Seal(Seal { previous_hash, rejections, rejected, ..Seal::default() })
    };
    for (entry, takes_effect) in [
        (accept(0), false),
        (seal(&[0; 32], 0), false),
        (seal(&head, 1), false),
        (Kind::Lockdown(true), true),
        (accept(1), false),
        (seal(&head, 0), false),
        (Kind::Lockdown(false), true),
        (accept(1), true),
        (seal(&head, 0), true),
    ] {
        assert_eq!(ledger.apply(entry.clone()).unwrap(), takes_effect, "{entry:?}");
    }
    assert_eq!((chain.stats().unsealed, chain.stats().rejected), (1, 1));
}
