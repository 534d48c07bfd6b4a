//! Tests of slow rules. They use real time, because the paused clock stands still while a rule
//! runs.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use selvage_ledger::TxId;
use selvage_proto::selvage::v1::cross::CommitMessage;
use selvage_testkit::eventually;
use tokio::sync::RwLock;

use super::{cross::offer, rig::*};
use crate::{Admission, Candidate, rule_threads::THREADS_MAX};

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

#[tokio::test]
async fn dry_runs_and_cross_chain_events_share_the_threads_and_stop_with_their_callers() {
    let (mut node, lock) = (Node::default(), Arc::new(RwLock::new(())));
    let (held, begun) = (Arc::clone(&lock).write_owned().await, Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&begun);
    node.hooks.rules.push(Arc::new(move |candidate: &Candidate| {
        counter.fetch_add(1, SeqCst);
        drop(lock.blocking_read());
        no_bad_ids(candidate)
    }));
    let chain = node.up().await;
    let dry_run = || chain.dry_run(["a", "bad", "c"].map(|id| entry(id).into()).into());
    let share = THREADS_MAX / 2;
    let all_taken = async || (begun.load(SeqCst) >= share).then_some(());
    tokio::select! {
        _ = join_all((0..THREADS_MAX).map(|_| dry_run())) => panic!("the rule should hang"),
        () = eventually("the threads", all_taken) => {}
    }

    // The callers have gone, but their threads still count.
    let transaction = offer("t", "sent", "received");
    let prepare = CommitMessage {
        id: "u".into(),
        source: "b".into(),
        destination: chain.name().into(),
        event: transaction.destination_event.clone(),
        ..CommitMessage::default()
    };
    let (tried, source, destination) =
        tokio::join!(dry_run(), chain.begin_transaction(transaction), chain.receive(prepare));
    assert!(tried.unwrap_err().to_string().contains("no verdict"));
    assert_eq!(source, Admission::Backpressure);
    assert!(destination.unwrap_err().message().contains("no verdict"));
    assert_eq!(begun.load(SeqCst), share);

    drop(held);
    // Getting every permit shows that the abandoned threads have ended.
    join_all((0..share).map(|_| chain.setup.rule_threads.acquire(None))).await;
    assert_eq!(begun.load(SeqCst), share);
    let rejections = dry_run().await.unwrap().into_iter().map(|it| it.rejection);
    assert_eq!(Vec::from_iter(rejections), [None, Some("a bad id".into()), None]);
}
