//! The relay's ordering rules and limits.

use bytes::Bytes;
use selvage_ledger::BlockNumber;
use selvage_proto::selvage::v1::TraceContext;

use super::*;
use crate::{
    spans::{Arrival, BlockSpans},
    testing::{ChainBuilder, creation, good, malformed},
};

const ROOMY: usize = 1000;

/// Returns a relay that holds all of `builder`'s blocks after block 0.
fn relay(builder: &ChainBuilder, limits: Limits) -> Relay {
    let mut relay = Relay::new(limits, ConfigWithoutId::Apply, false);
    builder.verified().1.into_iter().skip(1).for_each(|block| relay.push(block));
    relay
}

/// Takes the next batch, and returns the statuses that a coordinator would give if every
/// well-formed entry committed.
fn send(relay: &mut Relay) -> Vec<TxStatus> {
    let CoordinatorBatch { txs, rejected, .. } = relay.next_batch().0;
    txs.into_iter().map(|tx| Status::COMMITTED.of(tx.r#ref.unwrap())).chain(rejected).collect()
}

fn ids(sent: &[TxStatus]) -> Vec<&str> {
    sent.iter().map(|it| &*it.r#ref.as_ref().unwrap().tx_id).collect()
}

fn answer(relay: &mut Relay, sent: &[TxStatus]) {
    sent.iter().for_each(|status| relay.answer(status).unwrap());
}

fn finished(relay: &mut Relay) -> Vec<Vec<i32>> {
    let blocks = std::iter::from_fn(|| relay.pop_finished());
    blocks.map(|(block, _)| block.statuses().map(|(_, status)| status.0).collect()).collect()
}

fn run(mut relay: Relay) -> Vec<Vec<i32>> {
    while relay.can_send() {
        let sent = send(&mut relay);
        answer(&mut relay, &sent);
    }
    finished(&mut relay)
}

#[test]
fn config_waits_for_every_earlier_transaction_however_many_were_malformed() {
    let mut builder = ChainBuilder::new();
    builder.add(vec![malformed("m1"), malformed("m2"), malformed("m3"), good("slow")]);
    builder.reconfigure(|_| ());
    builder.add(vec![good("later")]);
    let mut relay = relay(&builder, Limits::new(ROOMY));

    let first = send(&mut relay);
    assert_eq!(ids(&first), ["slow", "m1", "m2", "m3"]);
    answer(&mut relay, &first[1..]);
    assert!(!relay.can_send() && send(&mut relay).is_empty());
    answer(&mut relay, &first[..1]);

    let config = send(&mut relay);
    assert_eq!(ids(&config), ["config-1"]);
    assert!(!relay.can_send() && send(&mut relay).is_empty());
    answer(&mut relay, &config);
    assert_eq!(run(relay), [vec![106, 106, 106, 1], vec![1], vec![1]]);
}

#[test]
fn config_among_other_entries_is_in_flight_alone_too() {
    let mut builder = ChainBuilder::new();
    builder.add(vec![good("before"), builder.channel.clone().update(|_| ()), good("after")]);
    let mut relay = relay(&builder, Limits::new(ROOMY));
    for id in ["before", "config-1", "after"] {
        let sent = send(&mut relay);
        assert_eq!(ids(&sent), [id]);
        answer(&mut relay, &sent);
    }
}

#[test]
fn id_is_in_flight_once_whether_or_not_it_is_well_formed() {
    let mut builder = ChainBuilder::new();
    builder.add(vec![malformed("x"), good("x"), good("y")]);
    builder.add(vec![malformed("y"), Bytes::from_static(b"\xff"), good("")]);
    let statuses = run(relay(&builder, Limits::new(ROOMY)));
    assert_eq!(statuses, [[106, 100, 1], [100, 101, 102]]);
}

#[test]
fn snapshot_namespaces_are_reserved_from_the_config_that_commits() {
    let mut builder = ChainBuilder::new();
    builder.add(vec![creation("a", "_snapshot")]);
    builder.reconfigure(|channel| channel.snapshots = true);
    builder.add(vec![creation("b", "_snapshot")]);
    assert_eq!(run(relay(&builder, Limits::new(ROOMY))), [[1], [1], [108]]);

    selvage_ledger::block::set_statuses(&mut builder.blocks[2], vec![115].into());
    assert_eq!(run(relay(&builder, Limits::new(ROOMY))), [[1], [115], [1]]);
}

#[test]
fn blocks_finish_in_order_and_stray_answers_are_ignored() {
    let mut builder = ChainBuilder::new();
    builder.add(vec![good("a")]);
    builder.add(Vec::new());
    builder.add(vec![good("b")]);
    let mut relay = relay(&builder, Limits::new(ROOMY));
    let sent = send(&mut relay);

    let stray = |block, id| Status::MVCC_CONFLICT.of(Height::new(BlockNumber(block), 0).tx_ref(id));
    answer(&mut relay, &[sent[1].clone(), stray(3, "b"), stray(9, "a"), stray(1, "c")]);
    answer(&mut relay, &[TxStatus::default()]);
    assert!(finished(&mut relay).is_empty());

    let unknown = TxStatus { status: 0, ..sent[0].clone() };
    assert_eq!(relay.answer(&unknown), Err(InvalidStatus(Height::new(BlockNumber(1), 0), 0)));
    answer(&mut relay, &[TxStatus { status: 122, ..unknown }]);
    assert_eq!(finished(&mut relay), [vec![122], vec![], vec![1]]);
    assert!(relay.is_empty() && relay.held_bytes == 0);
}

#[test]
fn limits_hold_inside_a_block_and_none_is_too_small_for_progress() {
    let mut builder = ChainBuilder::new();
    builder.add(["a", "b", "c", "d", "e"].map(good).into());
    let roomy = Limits::new(ROOMY);
    for (limits, first) in [
        (Limits::new(2), 2),
        (Limits::new(0), 1),
        (Limits { batch_entries: 3, ..roomy }, 3),
        (Limits { batch_bytes: 1, ..roomy }, 1),
    ] {
        assert_eq!(send(&mut relay(&builder, limits)).len(), first);
        assert_eq!(run(relay(&builder, limits)), [[1; 5]]);
    }

    let mut full = relay(&builder, Limits { held_bytes: 1, ..roomy });
    let sent = send(&mut full);
    assert!(!full.wants_block());
    answer(&mut full, &sent);
    assert!(full.pop_finished().is_some() && full.wants_block());
}

#[test]
fn trace_travels_with_its_transaction() {
    // A span has a trace context only if the process has a subscriber.
    selvage_telemetry::logging::init(&Default::default()).unwrap();
    let mut builder = ChainBuilder::new();
    builder.add(vec![good("a"), good("b")]);
    let traceparent = format!("00-{:032}-{:016}-01", 1, 1);
    let trace = TraceContext { block_num: 1, tx_num: 1, traceparent };
    let traces = vec![TraceContext { tx_num: 9, ..trace.clone() }, trace.clone(), trace.clone()];
    let at = std::time::SystemTime::now();
    let arrival = Arrival { at, number: BlockNumber(1), entries: 2, traces, block_trace: None };
    let mut relay = relay(&builder, Limits { batch_entries: 1, ..Limits::new(ROOMY) });
    relay.held[0].verified.spans = BlockSpans::begin(arrival);
    assert_eq!([relay.next_batch().0.traces, relay.next_batch().0.traces], [vec![], vec![trace]]);
}
