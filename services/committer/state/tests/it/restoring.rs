//! Restoring a dump, step by step, while a store is open.

use selvage_ledger::{BlockNumber, Version};
use selvage_state::Outage;
use selvage_testkit::{Postgres, eventually};

use super::*;

/// Creates a store with one row in each of two namespaces, and dumps its database to the file
/// `dump`.
async fn dumped(server: &Postgres) -> (String, Store) {
    let url = server.database().await;
    let store = open(&url).await;
    create(&store, &["a", "events"]).await;
    for id in ["a", "events"] {
        let inserts = vec![Insert { key: b"k", value: b"v", version: Version(0) }];
        store.commit(changes(id, NamespaceChanges { inserts, ..namespace(id) })).await.unwrap();
    }
    store.advance(0, "", BlockNumber(7), "".into()).await.unwrap();
    server.run("pg_dump", &["--format=custom", "--file=dump", &url]);
    (url, store)
}

async fn expect(outage: Outage, store: &Store) {
    eventually(&format!("{outage:?}"), async || match store.progress().await.unwrap_err() {
        Error::Outage(found, _) if found == outage => Some(()),
        _ => None,
    })
    .await;
}

#[tokio::test]
async fn a_database_is_not_used_until_the_last_table_has_its_key() {
    let server = Postgres::start();
    let (url, store) = dumped(&server).await;
    let restore = |part: &str| server.run("pg_restore", &["-e", part, "-d", &url, "dump"]);
    server.recreate(&url).await;
    expect(Outage::Emptied, &store).await;
    for section in ["--section=pre-data", "--section=data"] {
        restore(section);
        expect(Outage::Restoring, &store).await;
        expect(Outage::Restoring, &open(&url).await).await;
    }
    // A parallel restore finishes its tables in any order.
    let listing = String::from_utf8(server.try_run("pg_restore", &["-l", "dump"]).stdout).unwrap();
    let mut keys: Vec<_> = listing.lines().filter(|line| line.contains(" CONSTRAINT ")).collect();
    keys.sort_by_key(|line| line.contains(" ns_a "));
    for key in keys {
        expect(Outage::Restoring, &store).await;
        std::fs::write(server.directory().join("list"), key).unwrap();
        restore("--use-list=list");
    }
    assert_eq!(store.progress().await.unwrap().next_block, BlockNumber(8));
    assert_eq!(state(&store).await, ["a/k=v@0", "events/k=v@0"]);
}

#[tokio::test]
async fn a_restore_over_open_connections_is_noticed_too() {
    let server = Postgres::start();
    let (url, store) = dumped(&server).await;
    let incarnation = store.progress().await.unwrap().incarnation;
    Postgres::connect(&url)
        .await
        .batch_execute(
            "SET client_min_messages = error; DROP SCHEMA public CASCADE; CREATE SCHEMA public",
        )
        .await
        .unwrap();
    server.run("pg_restore", &["--section=pre-data", "--section=data", "-d", &url, "dump"]);
    let stale = Changes { incarnation: &incarnation, ..changes("new", namespace(META)) };
    assert!(matches!(store.commit(stale).await, Err(Error::Collision)));
    expect(Outage::Restoring, &store).await;
}

#[tokio::test]
async fn a_restore_that_comes_after_the_rebuild_has_begun_adds_nothing_to_it() {
    let server = Postgres::start();
    let (url, _) = dumped(&server).await;
    server.recreate(&url).await;
    let store = open(&url).await;
    create(&store, &["a"]).await;

    let refused = server.try_run("pg_restore", &["-d", &url, "dump"]);
    let said = String::from_utf8_lossy(&refused.stderr);
    assert!(!refused.status.success() && said.contains("Restore into an empty database"), "{said}");
    create(&store, &["events"]).await;
    assert_eq!(state(&store).await, [""; 0]);
    assert_eq!(store.latest().statuses(&["a", "events"]).await.unwrap(), [None, None]);
    assert_eq!(store.progress().await.unwrap().next_block, BlockNumber(0));
}

#[tokio::test]
async fn a_lost_table_of_statuses_is_not_replaced_with_an_empty_one() {
    let url = Postgres::shared().database().await;
    open(&url).await;
    Postgres::connect(&url).await.batch_execute("DROP TABLE tx_status").await.unwrap();
    assert!(matches!(Store::open(&Database::postgres(url)).await, Err(Error::MissingTable(_))));
}
