//! The statuses and changes that a run yields, without a store.

use prost::Message;
use selvage_ledger::{KEY_BYTES_MAX, TX_ID_BYTES_MAX, Version, view::VcTxView};
use selvage_state::{Check, Insert, LookupResult, NamespaceChanges, Outcome, Overwrite, Update};

use super::*;
use crate::{
    decide::{Decision, from_guess, from_lookup},
    run::{Run, Snapshots, mentions_snapshots},
};

/// Parses `txs` as block 1, and passes the run to `check`.
fn with_run<T>(
    snapshots: Snapshots,
    txs: impl IntoIterator<Item = Tx>,
    check: impl FnOnce(&Run) -> T,
) -> T {
    let encoded = Vec::from_iter(batch(1, txs).transactions.iter().map(Message::encode_to_vec));
    let views = Vec::from_iter(encoded.iter().map(|tx| VcTxView::new(tx).unwrap()));
    check(&Run::new(&views, snapshots))
}

fn statuses(decision: &Decision) -> Vec<i32> {
    decision.statuses.iter().map(|status| status.0).collect()
}

fn rows<'a>(decision: &'a Decision, id: &str) -> &'a NamespaceChanges<'a> {
    decision.changes.namespaces.iter().find(|rows| rows.id == id).unwrap()
}

#[test]
fn guess_makes_each_version_that_it_assumes_a_precondition() {
    let txs = [
        tx("1").reads("seen", Some(4)).writes("new", None, "1").writes("old", Some(6), "1"),
        tx("2").writes("new", Some(0), "2").writes("old", Some(7), "2").overwrites("blind", "2"),
        tx("3").reads("absent", None).overwrites("blind", "3"),
        tx("stale").reads("seen", Some(3)).overwrites("blind", "stale"),
    ];
    with_run(Snapshots::Ordinary, txs, |run| {
        let decision = from_guess(run);
        assert_eq!((statuses(&decision), decision.has_conflict), (vec![1, 1, 1, 3], true));
        let expected = NamespaceChanges {
            id: "a",
            checks: vec![
                Check { key: b"seen", version: Some(Version(4)) },
                Check { key: b"absent", version: None },
            ],
            inserts: vec![Insert { key: b"new", value: b"2", version: Version(1) }],
            updates: vec![Update { key: b"old", value: b"2", from: Version(6), to: Version(8) }],
            overwrites: vec![Overwrite { key: b"blind", value: b"3", writes: 2 }],
        };
        assert_eq!(*rows(&decision, "a"), expected);
        let policy = Check { key: b"a", version: Some(Version(0)) };
        assert_eq!(rows(&decision, "_meta").checks, [policy]);
    });
}

#[test]
fn lookup_decides_by_the_stored_versions_and_statuses() {
    let txs = [
        tx("replayed").overwrites("blind", "replayed"),
        tx("taken").overwrites("blind", "taken"),
        tx("current").reads("seen", Some(4)).writes("k", Some(2), "v"),
    ];
    with_run(Snapshots::Ordinary, txs, |run| {
        let keys: [(_, Vec<&[u8]>); 2] = [("a", vec![b"seen", b"k"]), ("_meta", vec![b"a"])];
        assert_eq!(run.keys_read(), keys);
        let found = |statuses, version| {
            let versions = [vec![Some(Version(4)), Some(Version(version))], vec![Some(Version(0))]];
            LookupResult { statuses, versions: versions.into(), ..LookupResult::default() }
        };
        let first = Outcome { height: Height::new(BlockNumber(1), 0), status: Status::COMMITTED };
        let decision = from_lookup(run, &found(vec![Some(first), Some(first), None], 2));
        assert_eq!((statuses(&decision), decision.has_conflict), (vec![1, 100, 1], true));
        let stored = Outcome { height: Height::new(BlockNumber(1), 2), ..first };
        assert_eq!(decision.changes.statuses, [(run.ids[2], stored)]);
        let updates = vec![Update { key: b"k", value: b"v", from: Version(2), to: Version(3) }];
        assert_eq!(
            *rows(&decision, "a"),
            NamespaceChanges { id: "a", updates, ..Default::default() }
        );

        for (version, expected) in [(2, (vec![1, 1, 1], false)), (3, (vec![1, 1, 3], true))] {
            let decision = from_lookup(run, &found(vec![None; 3], version));
            assert_eq!((statuses(&decision), decision.has_conflict), expected);
        }
    });
}

#[test]
fn member_that_is_malformed_or_past_a_limit_gets_its_status_without_a_lookup() {
    let (key, id) = (|bytes| vec![b'k'; bytes], |bytes| "i".repeat(bytes));
    let cases = [
        (1, tx(id(TX_ID_BYTES_MAX)).overwrites(key(KEY_BYTES_MAX), "v")),
        (101, tx(id(TX_ID_BYTES_MAX + 1)).overwrites("k", "v")),
        (104, tx("long key").overwrites(key(KEY_BYTES_MAX + 1), "v")),
        (3, tx("version too large").reads("large", Some(1 << 63))),
        (1, tx("largest version").reads("large", Some(i64::MAX as u64))),
        (102, tx("").overwrites("k", "v")),
        (106, tx("nothing")),
        (107, tx("twice").overwrites("k", "v").within("a", 0)),
        (108, tx("bad namespace").within("Upper", 0)),
        (108, tx("bad name").creates("Upper")),
        (108, tx("policies").creates("_meta")),
        (108, tx("config").creates("_config")),
        (109, tx("blind policy").within("_meta", 0).overwrites("b", "policy")),
        (111, tx("empty key").overwrites("", "v")),
        (112, tx("key twice").reads("k", None).overwrites("k", "v")),
        (2, tx("stored").overwrites("k", "v").rejected(Status::SIGNATURE_INVALID)),
        (100, tx("stored").overwrites("k", "v")),
        (101, tx("unstored").rejected(Status::BAD_ENVELOPE)),
        (1, tx("unstored").writes("k", None, "v").rejected(Status::COMMITTED)),
        (1, tx("create").creates("b")),
        (1, config("reconfigure", b"second")),
        (1, tx("any version").within("_config", 9).overwrites("k", "v")),
        (3, tx("stale config").creates("c")),
    ];
    let (expected, txs): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(with_run(Snapshots::Ordinary, txs, |run| statuses(&from_guess(run))), expected);
}

#[test]
fn snapshot_namespaces_need_a_policy_unless_they_are_reserved() {
    for id in ["_snapshot", "_checkpoint"] {
        let txs = [
            tx("create").creates(id),
            tx("use").within(id, 7).overwrites("k", "v"),
            tx("another version").within(id, 8).overwrites("k", "v"),
            tx("other").creates("b").within("a", 0).overwrites(id, "v"),
        ];
        for (snapshots, expected) in
            [(Snapshots::Ordinary, [1, 3, 3, 1]), (Snapshots::Reserved, [108, 1, 1, 1])]
        {
            assert_eq!(
                with_run(snapshots, txs.clone(), |run| statuses(&from_guess(run))),
                expected
            );
        }
        let mentions = |tx: Tx| {
            mentions_snapshots(
                VcTxView::new(&batch(1, [tx]).transactions[0].encode_to_vec()).unwrap(),
            )
        };
        assert_eq!(txs.map(mentions), [true, true, true, false]);
    }
}

#[test]
fn reserved_snapshot_is_stored_under_its_transactions_id() {
    with_run(Snapshots::Reserved, [tx("s").within("_snapshot", 0).overwrites("k", "v")], |run| {
        let tx_ref = Some(Height::new(BlockNumber(1), 0).tx_ref("s"));
        let state = selvage_proto::committerpb::SnapshotState { tx_ref, ..Default::default() };
        let insert = Insert { key: b"s", value: &state.encode_to_vec(), version: Version(0) };
        assert_eq!(rows(&from_guess(run), "_snapshot").inserts, [insert]);
    });
}
