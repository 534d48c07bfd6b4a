//! Tests of lockdown, and of journal entries that must have no effect.

use std::time::Duration;

use selvage_ledger::TxId;
use selvage_proto::selvage::v1::{
    Declaration,
    raft::{Accept, Admitted, Seal, entry::Kind, forward::Work},
};
use tokio::time::sleep;

use super::rig::*;
use crate::{Admission::*, Phase, Verdict};

#[tokio::test(start_paused = true)]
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
    assert_eq!(ordered(&chain).await, [["before"]]);
}

#[tokio::test(start_paused = true)]
async fn resume_does_not_lift_a_declared_lockdown() {
    let chain = Node::default().up().await;
    let declare =
        |lockdown| chain.command(Work::Declare(Declaration { members: vec![], lockdown }));
    declare(true).await.unwrap();
    assert_eq!(chain.set_lockdown(false).await, Ok(true));
    declare(false).await.unwrap();
    assert_eq!(chain.phase(), Phase::Active);
}

#[tokio::test(start_paused = true)]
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
