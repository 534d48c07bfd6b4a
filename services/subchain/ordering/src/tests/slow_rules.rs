//! Tests of slow rules. They use real time, because the paused clock stands still while a rule
//! runs.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use selvage_ledger::TxId;
use selvage_testkit::eventually;
use tokio::sync::RwLock;

use super::rig::*;
use crate::{Admission, Candidate};

#[tokio::test]
async fn rule_that_hangs_holds_up_only_its_own_request_which_leaves_no_record() {
    let (mut node, lock) = (Node::default(), Arc::new(RwLock::new(())));
    let (held, begun) = (Arc::clone(&lock).write_owned().await, Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&begun);
    node.hooks.rules.push(Arc::new(move |candidate: &Candidate| {
        if candidate.id == "slow" {
            counter.fetch_add(1, SeqCst);
            drop(lock.blocking_read());
        }
        Ok(())
    }));
    let chain = node.up().await;
    let others = async {
        eventually("the rule", async || (begun.load(SeqCst) > 0).then_some(())).await;
        accept(&chain, &["quick"]).await;
        assert_eq!(verdict(&chain, "quick").await, at(2, 0));
    };
    assert_eq!(tokio::join!(chain.submit(entry("slow")), others).0, Admission::Backpressure);
    assert_eq!(chain.find(TxId("slow")).await.unwrap(), None);
    drop(held);
    accept(&chain, &["slow"]).await;
}

#[tokio::test]
async fn request_with_many_slow_events_is_taken_in_order_and_each_is_judged_once() {
    let (mut node, asked) = (Node::default(), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&asked);
    node.hooks.rules.push(Arc::new(move |candidate: &Candidate| {
        counter.fetch_add(1, SeqCst);
        std::thread::sleep(Duration::from_millis(200));
        no_bad_ids(candidate)
    }));
    let chain = node.up().await;
    accept(&chain, &["a", "b", "c", "bad", "d", "e", "f"]).await;
    assert_eq!(ordered(&chain).await.concat(), ["a", "b", "c", "d", "e", "f"]);
    assert_eq!(asked.load(SeqCst), 7);
}
