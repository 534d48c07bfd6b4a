//! The behaviour that PostgreSQL and the embedded store share.

use futures_util::future::join_all;
use selvage_ledger::{BlockNumber, TxId, Version};
use selvage_state::{Check, Overwrite, Update};
use selvage_testkit::on_both_stores;

use super::*;

on_both_stores!(
    opened;
    a_small_commit_applies_whole_or_not_at_all,
    a_large_commit_applies_whole_or_not_at_all,
    one_of_several_racing_commits_wins,
    look_ups_line_up_with_the_question,
    unknown_namespaces_are_named,
    a_scan_is_ordered_by_namespace_and_then_by_key,
    pages_cover_a_prefix_exactly,
    pages_of_large_values_end_early,
    keys_of_any_length_can_be_asked_for,
    a_snapshot_sees_no_later_commit_and_survives_a_bad_query,
    the_block_number_never_decreases,
    a_database_keeps_to_one_chain,
);

async fn opened(database: Database) -> Store {
    Store::open(&database).await.unwrap()
}

async fn a_small_commit_applies_whole_or_not_at_all(store: Store) {
    commit_applies_whole_or_not_at_all(store, 0).await;
}

async fn a_large_commit_applies_whole_or_not_at_all(store: Store) {
    commit_applies_whole_or_not_at_all(store, 600).await;
}

async fn commit_applies_whole_or_not_at_all(store: Store, padding: usize) {
    create(&store, &["a", "padding"]).await;
    insert(&store, "a", &["checked", "overwritten", "updated"], b"old").await.unwrap();
    store.commit(changes("taken", namespace("a"))).await.unwrap();
    let (before, incarnation) = (state(&store).await, store.progress().await.unwrap().incarnation);
    let names: Vec<_> = (0..padding).map(|number| number.to_string()).collect();
    let good = || {
        let mut good = changes(
            "new",
            NamespaceChanges {
                id: "a",
                checks: vec![
                    Check { key: b"checked", version: Some(Version(0)) },
                    Check { key: b"absent", version: None },
                ],
                inserts: vec![Insert { key: b"inserted", value: b"", version: Version(2) }],
                updates: vec![Update {
                    key: b"updated",
                    value: b"new",
                    from: Version(0),
                    to: Version(5),
                }],
                overwrites: vec![
                    Overwrite { key: b"overwritten", value: b"new", writes: 3 },
                    Overwrite { key: b"fresh", value: b"new", writes: 2 },
                ],
            },
        );
        let pad = |name| Insert { key: String::as_bytes(name), value: b"", version: Version(0) };
        let inserts = names.iter().map(pad).collect();
        good.namespaces.push(NamespaceChanges { inserts, ..namespace("padding") });
        good.statuses.extend(names.iter().map(|name| (TxId(name), COMMITTED)));
        Changes { incarnation: &incarnation, ..good }
    };

    let faults: [fn(&mut Changes); 8] = [
        |changes| changes.incarnation = "earlier",
        |changes| changes.statuses[0].0 = TxId("taken"),
        |changes| changes.namespaces[0].checks[0].version = Some(Version(1)),
        |changes| changes.namespaces[0].checks[0].version = None,
        |changes| changes.namespaces[0].checks[1].version = Some(Version(0)),
        |changes| changes.namespaces[0].updates[0].from = Version(1),
        |changes| changes.namespaces[0].updates[0].key = b"missing",
        |changes| {
            changes.namespaces[0].checks.clear();
            changes.namespaces[0].inserts[0].key = b"checked";
        },
    ];
    for (number, fault) in faults.iter().enumerate() {
        let mut bad = good();
        fault(&mut bad);
        let result = store.commit(bad).await;
        assert!(matches!(result, Err(Error::Collision)), "fault {number}: {result:?}");
        assert_eq!(state(&store).await, before, "fault {number}");
        assert_eq!(store.latest().statuses(&["new", "0"]).await.unwrap(), [None, None]);
    }

    store.commit(good()).await.unwrap();
    let after = state(&store).await;
    let expected = [
        "a/checked=old@0",
        "a/fresh=new@1",
        "a/inserted=@2",
        "a/overwritten=new@3",
        "a/updated=new@5",
    ];
    assert_eq!(after[..5], expected);
    assert_eq!(after.len(), 5 + padding);
    let stored = store.latest().statuses(&names).await.unwrap();
    assert_eq!(stored, vec![Some(COMMITTED); padding]);
}

async fn one_of_several_racing_commits_wins(store: Store) {
    let race = (0..8).map(|_| {
        let mut changes = changes("once", namespace(META));
        changes.namespaces[0].inserts.push(Insert {
            key: b"a",
            value: b"policy",
            version: Version(0),
        });
        let overwrites = vec![Overwrite { key: b"count", value: b"", writes: 1 }];
        changes.namespaces.push(NamespaceChanges { overwrites, ..namespace("a") });
        store.commit(changes)
    });
    let results = join_all(race).await;
    let lost = results.iter().filter(|result| matches!(result, Err(Error::Collision)));
    assert_eq!(lost.count(), 7, "{results:?}");
    assert_eq!(state(&store).await, ["a/count=@0"]);
}

async fn look_ups_line_up_with_the_question(store: Store) {
    create(&store, &["a"]).await;
    let inserts = vec![Insert { key: b"k", value: b"v", version: Version(7) }];
    store.commit(changes("stored", NamespaceChanges { inserts, ..namespace("a") })).await.unwrap();

    let keys = [("nowhere", vec![&b"k"[..]]), ("a", vec![&b"z"[..], b"k", b"k"]), (META, vec![])];
    let found = store.look_up("", &[TxId("unknown"), TxId("stored")], &keys).await.unwrap();
    assert_eq!(found.statuses, [None, Some(COMMITTED)]);
    assert_eq!(
        found.versions,
        [vec![None], vec![None, Some(Version(7)), Some(Version(7))], vec![]]
    );

    store.look_up(&found.incarnation, &[], &[]).await.unwrap();
    assert!(matches!(store.look_up("earlier", &[], &[]).await, Err(Error::OtherIncarnation)));
}

async fn unknown_namespaces_are_named(store: Store) {
    for id in ["nowhere", "x; DROP TABLE tx_status", ""] {
        let named = |error| matches!(error, Error::UnknownNamespace(named) if named == id);
        assert!(named(store.latest().rows(id, &["k"]).await.unwrap_err()));
        assert!(named(store.latest().list(id, b"", None, 1).await.unwrap_err()));
        assert!(named(store.latest().list(id, b"a", Some(b"b"), 1).await.unwrap_err()));
        let error = insert(&store, id, &["k"], b"v").await.unwrap_err();
        assert!(matches!(error, Error::MissingTable(_)) || named(error));
    }
    let namespaces = store.latest().namespaces().await.unwrap();
    assert_eq!(namespaces, ["_checkpoint", "_config", "_meta", "_snapshot"]);
}

async fn a_scan_is_ordered_by_namespace_and_then_by_key(store: Store) {
    let ids = ["a_", "a", "a0", "0", "empty"];
    create(&store, &ids).await;
    let mut lines = Vec::new();
    for (id, count) in ids.into_iter().zip([3_u16, 5000, 3, 3, 0]) {
        let counted = (0..count).map(|number| number.to_le_bytes().to_vec());
        let keys: Vec<_> = counted.chain([vec![0], vec![255]]).take(count.into()).collect();
        insert(&store, id, &keys, b"v").await.unwrap();
        lines.extend(keys.iter().map(|key| format!("{id}\t{}\t", hex::encode(key))));
        lines.push(format!("{META}\t{}\t", hex::encode(id)));
    }
    lines.sort();
    let scanned = store.scan().map_ok(|(id, row)| format!("{id}\t{}\t", hex::encode(row.key)));
    assert_eq!(scanned.try_collect::<Vec<_>>().await.unwrap(), lines);
}

async fn pages_cover_a_prefix_exactly(store: Store) {
    create(&store, &["a", "a0"]).await;
    let keys: [&[u8]; 9] =
        [b"\0", b"a", b"a\0", b"ab", b"a\xff", b"a\xff\xff", b"b", b"\xff", b"\xff\xff"];
    insert(&store, "a", &keys, b"v").await.unwrap();
    insert(&store, "a0", &["a"], b"another namespace").await.unwrap();

    for prefix in keys.into_iter().chain([&b""[..], b"c"]) {
        for size in [1, 2, 100] {
            let mut listed: Vec<bytes::Bytes> = Vec::new();
            loop {
                let after = listed.last().map(|key| &key[..]);
                let page = store.latest().list("a", prefix, after, size).await.unwrap();
                assert!(page.rows.len() <= size && (after.is_none() || !page.rows.is_empty()));
                listed.extend(page.rows.into_iter().map(|row| row.key));
                if !page.more {
                    break;
                }
            }
            let expected: Vec<_> = keys.into_iter().filter(|key| key.starts_with(prefix)).collect();
            assert_eq!(listed, expected);
        }
    }
}

async fn pages_of_large_values_end_early(store: Store) {
    create(&store, &["a"]).await;
    insert(&store, "a", &["1", "2", "3"], &vec![7; 3 << 20]).await.unwrap();
    let page = store.latest().list("a", b"", None, 100).await.unwrap();
    assert_eq!((page.rows.len(), page.more), (2, true));
}

async fn keys_of_any_length_can_be_asked_for(store: Store) {
    create(&store, &["a"]).await;
    let long = "k".repeat(100_000);
    insert(&store, "a", &[&long[..2600], "l"], b"v").await.unwrap();
    let reader = store.latest();
    assert_eq!(reader.rows("a", &["", &long]).await.unwrap(), [None, None]);
    assert_eq!(reader.statuses(&["", &long]).await.unwrap(), [None, None]);
    assert_eq!(reader.list("a", long.as_bytes(), None, 9).await.unwrap().rows, []);
    assert_eq!(reader.list("a", b"", Some(long.as_bytes()), 9).await.unwrap().rows[0].key, "l");
}

async fn a_snapshot_sees_no_later_commit_and_survives_a_bad_query(store: Store) {
    create(&store, &["a"]).await;
    insert(&store, "a", &["early"], b"v").await.unwrap();
    let snapshot = store.snapshot(None).await.unwrap();
    create(&store, &["b"]).await;
    let inserts = vec![Insert { key: b"late", value: b"v", version: Version(0) }];
    store.commit(changes("late", NamespaceChanges { inserts, ..namespace("a") })).await.unwrap();

    for id in ["b", "nowhere"] {
        assert!(matches!(snapshot.rows(id, &["k"]).await, Err(Error::UnknownNamespace(_))));
    }
    let rows = snapshot.rows("a", &["late", "early"]).await.unwrap();
    assert_eq!((rows[0].is_some(), rows[1].is_some()), (false, true));
    assert_eq!(snapshot.statuses(&["late"]).await.unwrap(), [None]);
    assert_eq!(store.latest().statuses(&["late"]).await.unwrap(), [Some(COMMITTED)]);
}

async fn the_block_number_never_decreases(store: Store) {
    let progress = async || {
        let progress = store.progress().await.unwrap();
        (progress.next_block, progress.last_block_hash.unwrap_or_default())
    };
    assert_eq!(progress().await, (BlockNumber(0), "".into()));
    store.advance(0, "", BlockNumber(0), "zero".into()).await.unwrap();
    assert_eq!(progress().await, (BlockNumber(1), "zero".into()));

    let racing = [300, 7, 256, 299]
        .map(|number| store.advance(0, "", BlockNumber(number), number.to_string().into()));
    join_all(racing).await.into_iter().for_each(Result::unwrap);
    assert_eq!(progress().await, (BlockNumber(301), "300".into()));

    let forked = store.advance(0, "", BlockNumber(300), "fork".into()).await;
    assert!(matches!(forked, Err(Error::OtherHistory { .. })));
    let stale = store.advance(0, "earlier", BlockNumber(400), "".into()).await;
    assert!(matches!(stale, Err(Error::OtherIncarnation)));
    store.advance(0, "", BlockNumber(300), "".into()).await.unwrap();
    assert_eq!(progress().await, (BlockNumber(301), "300".into()));

    store.advance(0, "", BlockNumber(301), "".into()).await.unwrap();
    assert_eq!(
        progress().await,
        (BlockNumber(302), "".into()),
        "an earlier block's hash is not passed off"
    );
}

async fn a_database_keeps_to_one_chain(store: Store) {
    let claims = ["\x01", "\x02", "\x03"].map(|hash| store.claim_chain("ours", hash.into()));
    let results = join_all(claims).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
    let winner = 1 + results.iter().position(Result::is_ok).unwrap() as u8;

    store.claim_chain("ours", vec![winner].into()).await.unwrap();
    let error = store.claim_chain("theirs", vec![winner].into()).await.unwrap_err().to_string();
    assert!(error.contains("\"ours\"") && error.contains("\"theirs\""), "{error}");
}
