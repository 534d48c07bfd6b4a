//! Tests of cross-chain transactions from the chain `a` to the chain `b`.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use selvage_config::Interval;
use selvage_event::Event;
use selvage_ledger::TxId;
use selvage_proto::selvage::v1::cross::{
    CommitMessage, CommitReply, Decision, commit_reply::ParticipantState,
};
use selvage_testkit::{PATIENCE, eventually};
use serde_json::json;
use tokio::time::sleep;

use super::rig::*;
use crate::{
    Admission::*, Candidate, Chain, SettleError, Settlement, TransactionRequest, TransactionState,
    Verdict,
};

/// Starts the replicas of `a` and of `b`. Both chains reject events of the type `bad`.
async fn chains(replicas: usize) -> (Arc<Network>, [Vec<Node>; 2]) {
    let network = Arc::default();
    let chain = |name: &str| {
        let addresses: Vec<_> = (0..replicas).map(|n| format!("{name}-{n}:7050")).collect();
        let node = |address: &String| {
            let mut node = Node::new(&network, address);
            node.config.chain = name.into();
            node.config.cluster.peers = addresses.iter().map(|it| it.parse().unwrap()).collect();
            node.config.batching.batch_timeout = Interval::millis(100);
            // Snapshots are frequent, so that a restart finds the transaction in a snapshot as
            // often as in the journal.
            (node.config.journal.snapshot_bytes, node.config.journal.kept_entries) = (600, 2);
            node.hooks.rules.push(Arc::new(no_bad_type));
            node
        };
        addresses.iter().map(node).collect::<Vec<_>>()
    };
    let both = [chain("a"), chain("b")];
    join_all(both.iter().flatten().map(Node::up)).await;
    (network, both)
}

async fn pair() -> (Arc<Network>, Node, Node) {
    let (network, [mut a, mut b]) = chains(1).await;
    (network, a.remove(0), b.remove(0))
}

pub(super) fn no_bad_type(candidate: &Candidate) -> Result<(), String> {
    let is_bad = candidate.envelope.windows(5).any(|it| it == br#""bad""#);
    if is_bad { Err("a bad type".into()) } else { Ok(()) }
}

fn request(kind: &str) -> String {
    json!({"entity_id": "parcel", "event_type": kind}).to_string()
}

/// Returns a transaction whose source event has the type `here`, and whose destination event has
/// the type `there`.
pub(super) fn offer(id: &str, here: &str, there: &str) -> TransactionRequest {
    let time = Duration::from_secs(EPOCH);
    let admission = selvage_event::Admission { id, time, submitter: Default::default() };
    let event = Event::cross_chain_part(&request(here), "a", admission).unwrap();
    TransactionRequest { event, destination: "b".into(), destination_event: request(there) }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn transaction_and_atomic_group_never_share_an_id() {
    let (network, a, b) = pair().await;
    assert_eq!(a.chain().submit(group(&["here", "1"])).await, Accepted);
    assert_eq!(b.chain().submit(group(&["there", "2"])).await, Accepted);
    assert_eq!(a.chain().begin_transaction(offer("here", "good", "good")).await, IdConflict);
    assert_eq!(a.chain().begin_transaction(offer("there", "good", "good")).await, Accepted);
    assert!(matches!(verdict(&a.chain(), "there").await, Verdict::Rejected(_)));

    *network.filter.lock() = Some(Box::new(|_, _| false));
    assert_eq!(a.chain().begin_transaction(offer("held", "good", "good")).await, Accepted);
    assert_eq!(a.chain().submit(group(&["3", "held"])).await, IdConflict);
}

async fn tx_state(chain: &Chain, id: &str) -> Option<TransactionState> {
    chain.transaction(id, Duration::ZERO).await.unwrap().map(|it| it.tx_state)
}

/// Waits until both chains have finished the transaction, checks that they agree, and returns its
/// outcome.
pub(super) async fn settled(source: &Chain, destination: &Chain, id: &str) -> TransactionState {
    eventually("the source to forget", async || {
        let replica = source.replica().ok()?;
        replica.catch_up(PATIENCE).await.ok()?;
        let verdict = source.find(TxId(id)).await.ok()??.verdict;
        let is_told = replica.ledger.state().transactions.snapshot().1.iter().all(|it| it.id != id);
        (verdict != Verdict::Pending && is_told).then_some(())
    })
    .await;
    let outcome = tx_state(source, id).await.unwrap();
    for chain in [source, destination] {
        let times = ordered(chain).await.concat().iter().filter(|it| *it == id).count();
        assert_eq!(times, usize::from(outcome == TransactionState::Committed), "{id}: {outcome:?}");
        assert_eq!(tx_state(chain, id).await.as_ref(), Some(&outcome));
    }
    outcome
}

/// Lets the first `passes` messages through, counting both requests and answers. Later ones are
/// dropped, and their requests are collected in the result.
fn stop_after(network: &Network, mut passes: usize) -> Arc<Mutex<Vec<CommitMessage>>> {
    let stopped = Arc::new(Mutex::new(Vec::new()));
    let kept = Arc::clone(&stopped);
    *network.filter.lock() =
        Some(Box::new(move |message: &CommitMessage, _: Option<&CommitReply>| {
            let left = passes.checked_sub(1);
            match left {
                Some(left) => passes = left,
                None => kept.lock().push(message.clone()),
            }
            left.is_some()
        }));
    stopped
}

async fn first_of(stopped: &Mutex<Vec<CommitMessage>>) -> CommitMessage {
    eventually("a message", async || stopped.lock().first().cloned()).await
}

fn rolled_back(reason: &str) -> TransactionState {
    TransactionState::RolledBack(reason.into())
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn each_chain_orders_its_event_once_however_often_it_is_asked() {
    let (_, a, b) = pair().await;
    let (a, b) = (a.chain(), b.chain());
    assert_eq!(a.begin_transaction(offer("t", "sent", "received")).await, Accepted);
    assert_eq!(a.begin_transaction(offer("t", "sent", "received")).await, Duplicate);
    assert_eq!(settled(&a, &b, "t").await, TransactionState::Committed);
    assert_eq!(a.begin_transaction(offer("t", "sent", "received")).await, Duplicate);
    assert_eq!(a.begin_transaction(offer("t", "sent", "lost")).await, IdConflict);

    let (_, event) = b.trace("parcel", None, 9).await.unwrap().remove(0);
    let event: serde_json::Value = serde_json::from_slice(&event.json).unwrap();
    assert_eq!([&event["event_type"], &event["submitted_by"]], ["received", "chain:a"]);
    assert_eq!(event["cross_chain"], json!({"source": "a", "destination": "b"}));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn refusal_by_either_chain_leaves_the_event_on_neither() {
    let (_, a, b) = pair().await;
    let (a, b) = (a.chain(), b.chain());
    a.begin_transaction(offer("there", "sent", "bad")).await;
    assert_eq!(settled(&a, &b, "there").await, rolled_back("b refused: a bad type"));

    a.begin_transaction(offer("here", "bad", "received")).await;
    assert_eq!(tx_state(&a, "here").await, Some(rolled_back("a refused: a bad type")));
    assert_eq!(verdict(&a, "here").await, Verdict::Rejected("a refused: a bad type".into()));

    accept(&b, &["taken"]).await;
    a.begin_transaction(offer("taken", "sent", "received")).await;
    let outcome = a.transaction("taken", PATIENCE).await.unwrap().unwrap().tx_state;
    assert_eq!(outcome, rolled_back("b refused: another event has this id"));
    assert_eq!([tx_state(&b, "here").await, tx_state(&b, "taken").await], [None, None]);
    assert_eq!([ordered(&a).await.concat(), ordered(&b).await.concat()], [&[][..], &["taken"]]);
}

/// Crashes either chain or both after each phase: prepared at the source, prepared at the
/// destination, decided at the source, and decided at the destination. A lone replica restarts from
/// its disk. With three replicas, the leader stays down until the transaction is finished.
async fn kill_at_every_boundary(replicas: usize) {
    let (network, mut both) = chains(replicas).await;
    for (there, expected) in
        [("received", TransactionState::Committed), ("bad", rolled_back("b refused: a bad type"))]
    {
        for boundary in 0..4 {
            for victims in [&[0][..], &[1], &[0, 1]] {
                let id = format!("{}-{boundary}-{victims:?}", there.len());
                let stopped = stop_after(&network, boundary);
                assert_eq!(
                    both[0][0].chain().begin_transaction(offer(&id, "sent", there)).await,
                    Accepted
                );
                first_of(&stopped).await;
                for &side in victims {
                    let leads = |node: &Node| node.chain().replica().unwrap().raft.is_leader();
                    let leader = both[side].iter().position(leads).unwrap();
                    both[side].swap(leader, replicas - 1);
                    both[side][replicas - 1].crash();
                }
                *network.filter.lock() = None;
                let revive = || join_all(victims.iter().map(|side| both[*side][replicas - 1].up()));
                if replicas == 1 {
                    revive().await;
                }
                assert_eq!(settled(&both[0][0].chain(), &both[1][0].chain(), &id).await, expected);
                if replicas > 1 {
                    revive().await;
                }
            }
        }
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn power_cut_on_either_side_at_every_phase_leaves_both_events_or_neither() {
    kill_at_every_boundary(1).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn new_leader_on_either_side_finishes_from_every_phase() {
    kill_at_every_boundary(3).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn commit_stays_in_doubt_past_any_timeout_and_no_later_rule_or_event_can_undo_it() {
    let (network, mut a, mut b) = pair().await;
    let stopped = stop_after(&network, 2);
    a.chain().begin_transaction(offer("t", "sent", "received")).await;
    first_of(&stopped).await;
    for node in [&mut a, &mut b] {
        node.hooks.rules.push(Arc::new(|_: &Candidate| Err("nothing passes".into())));
        assert_eq!(node.restart().await.submit(entry("t")).await, IdConflict);
    }
    let (a, b) = (a.chain(), b.chain());
    sleep(Duration::from_secs(70)).await;
    assert_eq!(tx_state(&a, "t").await, Some(TransactionState::InDoubt));
    assert_eq!(tx_state(&b, "t").await, Some(TransactionState::Prepared));
    assert!(ordered(&b).await.is_empty());
    *network.filter.lock() = None;
    assert_eq!(settled(&a, &b, "t").await, TransactionState::Committed);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn commit_that_the_destination_has_no_record_of_is_never_rolled_back() {
    let (network, a, mut b) = pair().await;
    let stopped = stop_after(&network, 2);
    a.chain().begin_transaction(offer("t", "sent", "received")).await;
    first_of(&stopped).await;
    b.crash();
    b.begin_anew();
    b.up().await;
    *network.filter.lock() = None;
    sleep(Duration::from_secs(40)).await;
    assert_eq!(tx_state(&a.chain(), "t").await, Some(TransactionState::InDoubt));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn silence_rolls_back_and_leaves_a_tombstone_that_no_late_letter_moves() {
    // Either the prepare request or its answer is lost.
    for passes in [0, 1] {
        let (network, a, mut b) = pair().await;
        let (a, stopped) = (a.chain(), stop_after(&network, passes));
        a.begin_transaction(offer("t", "sent", "received")).await;
        let prepare = first_of(&stopped).await;
        assert_eq!(tx_state(&a, "t").await, Some(TransactionState::Pending));
        accept(&a, &["meanwhile"]).await;
        assert_eq!(verdict(&a, "meanwhile").await, at(2, 0));

        let outcome = a.transaction("t", PATIENCE).await.unwrap().unwrap().tx_state;
        assert_eq!(outcome, rolled_back("b did not prepare in time: no answer"));
        *network.filter.lock() = None;
        assert_eq!(settled(&a, &b.chain(), "t").await, outcome);
        let b = b.restart().await;
        let decision = Some(Decision { commit: true, reason: String::new() });
        for late in [prepare.clone(), CommitMessage { decision, ..prepare }] {
            assert_eq!(b.receive(late).await.unwrap().state(), ParticipantState::RolledBack);
        }
        assert!(ordered(&b).await.is_empty());
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn first_decision_wins_and_only_the_source_can_give_one() {
    let (network, a, b) = pair().await;
    let stopped = stop_after(&network, 1);
    a.chain().begin_transaction(offer("t", "sent", "received")).await;
    let (prepare, b) = (first_of(&stopped).await, b.chain());
    let decide = |commit| CommitMessage {
        decision: Some(Decision { commit, reason: "no".into() }),
        ..prepare.clone()
    };
    b.receive(CommitMessage { source: "c".into(), ..decide(false) }).await.unwrap();
    b.receive(CommitMessage { fingerprint: Bytes::new(), ..decide(false) }).await.unwrap();
    assert_eq!(tx_state(&b, "t").await, Some(TransactionState::Prepared));

    let (first, second) = tokio::join!(b.receive(decide(true)), b.receive(decide(false)));
    let state = first.unwrap().state();
    assert_eq!(second.unwrap().state(), state);
    assert_eq!(ordered(&b).await.len(), usize::from(state == ParticipantState::Committed));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn lockdown_takes_no_new_transaction_and_delays_the_block_of_a_prepared_one() {
    let (network, a, b) = pair().await;
    let (a, b, stopped) = (a.chain(), b.chain(), stop_after(&network, 2));
    a.begin_transaction(offer("before", "sent", "received")).await;
    first_of(&stopped).await;
    b.set_lockdown(true).await.unwrap();
    *network.filter.lock() = None;
    a.begin_transaction(offer("during", "sent", "received")).await;
    let refused = rolled_back("b did not prepare in time: it is locked down");
    assert_eq!(a.transaction("during", PATIENCE).await.unwrap().unwrap().tx_state, refused);
    assert_eq!(b.find(TxId("before")).await.unwrap().unwrap().verdict, Verdict::Pending);

    b.set_lockdown(false).await.unwrap();
    assert_eq!(settled(&a, &b, "before").await, TransactionState::Committed);
    assert_eq!(settled(&a, &b, "during").await, refused);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn unfinished_transactions_are_limited_in_bytes_and_keep_no_other_event_out() {
    let (network, mut a, _b) = pair().await;
    a.config.journal = Default::default();
    let (a, _) = (a.restart().await, stop_after(&network, 0));
    let details = json!({"text": "x".repeat(1_000_000)});
    let large = json!({"entity_id": "parcel", "event_type": "received", "details": details});
    let large = |id: &str| TransactionRequest {
        destination_event: large.to_string(),
        ..offer(id, "sent", "")
    };
    let admissions = join_all(ids("t", 17).iter().map(|id| a.begin_transaction(large(id)))).await;
    let count = |wanted| admissions.iter().filter(|it| **it == wanted).count();
    assert_eq!((count(Accepted), count(Backpressure)), (16, 1));
    accept(&a, &["plain"]).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn administrator_settles_on_record_what_a_dead_peer_leaves_unfinished() {
    let by_hand = rolled_back("an administrator rolled it back");
    // After two messages the source has decided to commit. After only one, it times out and rolls
    // back.
    for (passes, settlement, action, outcome) in [
        (2, Settlement::Commit, "commit", TransactionState::Committed),
        (1, Settlement::Rollback, "rollback", by_hand),
    ] {
        let (network, mut a, mut b) = pair().await;
        let stopped = stop_after(&network, passes);
        assert_eq!(a.chain().begin_transaction(offer("t", "sent", "received")).await, Accepted);
        first_of(&stopped).await;
        sleep(Duration::from_secs(40)).await;

        for (node, wrong, right, action) in [
            (&mut a, settlement, Settlement::Forget, "forget"),
            (&mut b, Settlement::Forget, settlement, action),
        ] {
            let chain = node.chain();
            assert_eq!(chain.unfinished().await.unwrap()[0].0, "t");
            assert!(matches!(
                chain.settle("t", wrong, "ops").await,
                Err(SettleError::NotApplicable(_))
            ));
            let both =
                tokio::join!(chain.settle("t", right, "ops"), chain.settle("t", right, "ops"));
            assert!(both.0.is_ok() != both.1.is_ok(), "{both:?}");

            let chain = node.restart().await;
            assert_eq!(chain.unfinished().await.unwrap(), []);
            let is_ordered = ordered(&chain).await.concat().contains(&"t".into());
            assert_eq!(is_ordered, outcome == TransactionState::Committed);
            let [(_, record)] = &chain.trace("SYSTEM", None, 9).await.unwrap()[..] else {
                panic!()
            };
            let record: serde_json::Value = serde_json::from_slice(&record.json).unwrap();
            let details = json!({"transaction_id": "t", "source": "a", "destination": "b",
                                 "action": action, "administrator": "ops"});
            assert_eq!(record["details"], details);
        }
        assert_eq!(tx_state(&b.chain(), "t").await, Some(outcome));
    }
}
