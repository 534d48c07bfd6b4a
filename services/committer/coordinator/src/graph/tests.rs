//! The dependency graph on examples, and against a model that compares every pair of entries.

use prost::Message;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_config::Release::{self, Runs, Waves};
use selvage_ledger::{
    BlockNumber, Height, Status, envelope::config_tx, namespace::META, view::VerifierTxView,
};
use selvage_proto::{applicationpb::Tx, committerpb::TxRef, servicepb::TxWithRef};
use selvage_telemetry::trace::Context;

use super::{BatchLimits, Chunk, Graph};
use crate::{
    access::Key,
    batch::{Batch, PendingTx},
    sampled::{Blocker, Sampled},
    tests::{namespace, tx},
};

const ANY: BatchLimits = BatchLimits { entries: usize::MAX, bytes: usize::MAX };

fn entry(id: &str, content: Tx) -> PendingTx {
    PendingTx { bytes: 1, ..arrived(Height::default().tx_ref(id), content) }
}

fn arrived(tx: TxRef, content: Tx) -> PendingTx {
    let encoded = TxWithRef { r#ref: Some(tx.clone()), content: Some(content) }.encode_to_vec();
    PendingTx::new(tx, VerifierTxView::new(&encoded).unwrap())
}

fn rejected(id: &str) -> PendingTx {
    PendingTx::rejected(Height::default().tx_ref(id), Status::NO_WRITES)
}

fn policy_update(id: &str) -> PendingTx {
    entry(id, Tx { namespaces: vec![namespace(META, &[], &["ns1"])], ..Tx::default() })
}

fn graph(chunks: impl IntoIterator<Item = Vec<PendingTx>>) -> Graph {
    let mut graph = Graph::default();
    chunks.into_iter().for_each(|chunk| graph.add(Chunk::new(chunk)));
    graph
}

fn ids(batch: &Batch) -> String {
    batch.entries.iter().map(|entry| entry.tx.tx_id.as_str()).collect::<Vec<_>>().join(" ")
}

/// Releases and finishes one batch after another, until the graph is empty.
fn drain(mut graph: Graph, rule: Release) -> Vec<String> {
    let mut batches = Vec::new();
    while graph.has_free() {
        let batch = graph.release(rule, ANY);
        assert!(!graph.has_free(), "release alone frees nothing");
        graph.finish(&batch.nodes);
        batches.push(ids(&batch));
    }
    assert!(graph.is_clear());
    batches
}

#[test]
fn example_1_independent_transactions() {
    let chunk = vec![entry("T1", tx(&["a"], &["x"])), entry("T2", tx(&["b"], &["c"]))];
    assert_eq!(drain(graph([chunk]), Waves), ["T1 T2"]);
}

#[test]
fn example_2_later_read_depends_on_earlier_write() {
    let chunk = || vec![entry("T1", tx(&[], &["a"])), entry("T2", tx(&["a"], &[]))];
    assert_eq!(drain(graph([chunk()]), Waves), ["T1", "T2"]);
    assert_eq!(drain(graph([chunk()]), Runs), ["T1 T2"]);
}

#[test]
fn example_3_two_writes_to_same_key_across_different_batches() {
    let chunks = ["T1", "T2"].map(|id| vec![entry(id, tx(&[], &["a"]))]);
    assert_eq!(drain(graph(chunks), Waves), ["T1", "T2"]);
}

#[test]
fn example_4_namespace_lifecycle_transaction_must_serialize_with_normal_traffic() {
    let chunk = || {
        vec![
            entry("T1", tx(&[], &["asset1"])),
            policy_update("T2"),
            entry("T3", tx(&[], &["asset2"])),
        ]
    };
    assert_eq!(drain(graph([chunk()]), Waves), ["T1", "T2", "T3"]);
    assert_eq!(drain(graph([chunk()]), Runs), ["T1 T2", "T3"]);
}

#[test]
fn example_5_two_blocks_two_transactions_each_mixed_dependencies() {
    let blocks = || {
        [
            vec![entry("B1T1", tx(&["a"], &["b"])), entry("B1T2", tx(&["b"], &["c"]))],
            vec![entry("B2T1", tx(&["c"], &["a"])), entry("B2T2", tx(&["a", "c"], &["b"]))],
        ]
    };
    assert_eq!(drain(graph(blocks()), Waves), ["B1T1", "B1T2", "B2T1", "B2T2"]);
    assert_eq!(drain(graph(blocks()), Runs), ["B1T1 B1T2 B2T1 B2T2"]);
}

#[test]
fn config_separates_what_is_before_it_from_what_is_after() {
    let config = entry("config", config_tx("envelope".into()));
    let chunk = vec![entry("T1", tx(&[], &["a"])), config, entry("T2", tx(&[], &["b"]))];
    assert_eq!(drain(graph([chunk]), Runs), ["T1 config", "T2"]);
}

#[test]
fn transaction_that_changes_its_own_policy_does_not_wait_for_itself() {
    let namespaces = vec![namespace(META, &[], &["ns1"]), namespace("ns1", &[], &["a"])];
    let both = entry("T1", Tx { namespaces, ..Tx::default() });
    assert_eq!(drain(graph([vec![both, entry("T2", tx(&[], &["b"]))]]), Runs), ["T1", "T2"]);
}

#[test]
fn reading_a_policy_twice_over_frees_no_other_readers_hold() {
    let namespaces = vec![namespace("ns1", &[], &["a"]), namespace(META, &["ns1"], &["ns2"])];
    let twice = entry("twice", Tx { namespaces, ..Tx::default() });
    let mut graph = graph([vec![twice], vec![entry("slow", tx(&[], &["b"]))]]);
    let batch = graph.release(Waves, ANY);
    graph.finish(&batch.nodes[..1]);

    graph.add(Chunk::new(vec![policy_update("update")]));
    assert!(!graph.has_free());
    graph.finish(&batch.nodes[1..]);
    assert_eq!(drain(graph, Waves), ["update"]);
}

#[test]
fn rejected_entry_waits_only_for_its_id() {
    let config = entry("same", config_tx("envelope".into()));
    let mut graph = graph([vec![config, rejected("other"), rejected("same")]]);
    let (config, other) = (graph.release(Runs, ANY), graph.release_rejected(ANY));
    assert_eq!((ids(&config), ids(&other)), ("same".into(), "other".into()));

    graph.finish(&[other.nodes, config.nodes].concat());
    let same = graph.release_rejected(ANY);
    assert_eq!(ids(&same), "same");
    graph.finish(&same.nodes);
    assert!(graph.is_clear());
}

#[test]
fn hot_key_advances_by_a_full_batch_per_commit() {
    let chunk = |n: usize| (0..7).map(|i| entry(&format!("{n}.{i}"), tx(&[], &["hot"]))).collect();
    let mut graph = graph((0..10).map(chunk));
    for limits in [BatchLimits { entries: 30, ..ANY }, BatchLimits { bytes: 30, ..ANY }] {
        let batch = graph.release(Runs, limits);
        assert_eq!((batch.entries.len(), batch.is_run, graph.has_free()), (30, true, false));
        graph.finish(&batch.nodes);
    }
    assert_eq!(graph.len(), 10);
}

/// A simple model of an entry, for which dependencies are found by direct comparison.
struct Plain {
    id: u8,
    reads: Vec<&'static str>,
    writes: Vec<&'static str>,
    changes_policy: bool,
}

impl Plain {
    fn random(rng: &mut StdRng) -> Self {
        let mut keys = |chance| {
            Vec::from_iter(["a", "b", "c", "d"].into_iter().filter(|_| rng.random_bool(chance)))
        };
        let (reads, writes) = (keys(0.25), keys(0.15));
        Self { id: rng.random_range(0..100), reads, writes, changes_policy: rng.random_bool(0.05) }
    }

    fn entry(&self, index: usize) -> PendingTx {
        let mut content = tx(&self.reads, &self.writes);
        content.namespaces.extend(self.changes_policy.then(|| namespace(META, &[], &["ns1"])));
        let tx = Height::new(BlockNumber(0), index as u32).tx_ref(self.id.to_string());
        arrived(tx, content)
    }

    fn needs_final(&self, earlier: &Self) -> bool {
        self.id == earlier.id || earlier.changes_policy
    }

    fn follows(&self, earlier: &Self) -> bool {
        let hits = |a: &Self, b: &Self| {
            a.writes.iter().any(|k| b.reads.contains(k) || b.writes.contains(k))
        };
        self.needs_final(earlier)
            || self.changes_policy
            || hits(self, earlier)
            || hits(earlier, self)
    }
}

#[test]
fn releases_agree_with_comparing_every_pair() {
    for seed in 0..100 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let all: Vec<Plain> = (0..60).map(|_| Plain::random(rng)).collect();
        let indexes =
            |batch: &Batch| Vec::from_iter(batch.entries.iter().map(|e| e.tx.tx_num as usize));
        let (mut graph, mut added, mut in_flight) = (Graph::default(), 0, Vec::<Batch>::new());
        let (mut released, mut done) = (vec![false; all.len()], vec![false; all.len()]);
        while done.contains(&false) {
            let blockers =
                |i: usize| Vec::from_iter((0..i).filter(|&e| !done[e] && all[i].follows(&all[e])));
            let some_are_free = (0..added).any(|i| !released[i] && blockers(i).is_empty());
            assert_eq!(graph.has_free(), some_are_free, "seed {seed}");
            match rng.random_range(0..3) {
                0 => {
                    let end = all.len().min(added + rng.random_range(1..12));
                    graph.add(Chunk::new((added..end).map(|i| all[i].entry(i)).collect()));
                    added = end;
                }
                1 => {
                    let rule = if seed % 2 == 0 { Runs } else { Waves };
                    let batch = graph
                        .release(rule, BatchLimits { entries: rng.random_range(1..20), ..ANY });
                    let members = indexes(&batch);
                    assert!(members.is_sorted(), "seed {seed}");
                    for &i in &members {
                        let may_share =
                            |e: &usize| members.contains(e) && !all[i].needs_final(&all[*e]);
                        assert!(blockers(i).iter().all(may_share), "seed {seed}");
                        assert!(
                            blockers(i).is_empty() || (batch.is_run && rule == Runs),
                            "seed {seed}"
                        );
                        released[i] = true;
                    }
                    in_flight.push(batch);
                }
                _ if in_flight.is_empty() => {}
                _ => {
                    let batch = in_flight.swap_remove(rng.random_range(0..in_flight.len()));
                    graph.finish(&batch.nodes);
                    indexes(&batch).into_iter().for_each(|i| done[i] = true);
                }
            }
        }
        assert!(graph.is_clear(), "seed {seed}");
    }
}

#[test]
fn sampled_entry_learns_which_entry_and_key_it_waited_for_last() {
    let parent = Context::parse(&format!("00-{:032}-{:016}-01", 1, 1)).unwrap();
    for (rule, same_run) in [(Waves, false), (Runs, true)] {
        let mut last = entry("last", tx(&["a", "b"], &[]));
        last.sampled = Some(Sampled::new(parent, &last.tx));
        let earlier = vec![entry("first", tx(&[], &["a"])), entry("second", tx(&["a"], &["b"]))];
        let mut graph = graph([earlier, vec![last]]);
        assert_eq!(graph.dependents(), 2);
        let sampled = loop {
            let mut batch = graph.release(rule, ANY);
            if let Some(sampled) = batch.entries.last_mut().unwrap().sampled.take() {
                break sampled;
            }
            graph.record_blockers(
                &batch.nodes,
                &Vec::from_iter(batch.entries.into_iter().map(|it| it.tx)),
            );
            graph.finish(&batch.nodes);
        };
        let (tx, key) = (Height::default().tx_ref("second"), Key::row("ns1", b"b"));
        assert_eq!(sampled.blocker, Some(Blocker { tx, key, same_run }));
        assert_eq!(graph.dependents(), 0);
    }
}

#[test]
fn graph_counts_what_it_holds_and_what_waits() {
    let entries = vec![entry("a", tx(&[], &["a"])), rejected("a"), rejected("b"), rejected("c")];
    let bytes = Vec::from_iter(entries.iter().map(|entry| entry.bytes));
    let mut graph = graph([entries]);
    let counts = |it: &Graph| (it.len(), it.bytes(), it.dependents(), it.has_rejected());
    assert_eq!(counts(&graph), (4, bytes.iter().sum(), 1, true));
    let batch = graph.release_rejected(ANY);
    graph.finish(&batch.nodes);
    assert_eq!(counts(&graph), (2, bytes[0] + bytes[1], 1, false));
}

#[test]
fn entry_that_exceeds_the_limits_is_released_alone() {
    let mut graph = graph([vec![entry("T1", tx(&[], &["a"])), entry("T2", tx(&[], &["b"]))]]);
    let batch = graph.release(Runs, BatchLimits { entries: 0, bytes: 0 });
    assert_eq!((ids(&batch), batch.is_run), ("T1".into(), false));
}

#[test]
fn run_takes_an_entry_only_if_all_that_it_waits_for_is_in_that_run() {
    let writers = ["a", "b"].map(|key| entry(key, tx(&[], &[key])));
    let mut graph = graph([writers.into(), vec![entry("both", tx(&["a", "b"], &[]))]]);
    let first = graph.release(Runs, BatchLimits { entries: 1, ..ANY });
    assert_eq!([ids(&first), ids(&graph.release(Runs, ANY))], ["a", "b"]);
}
