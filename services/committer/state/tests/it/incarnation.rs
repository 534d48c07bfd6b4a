//! Every way in which PostgreSQL can lose commits gives it a new incarnation.

use std::fs;

use selvage_ledger::BlockNumber;
use selvage_testkit::{Postgres, eventually};

use super::*;

async fn incarnation(store: &Store) -> String {
    eventually("the database", async || store.progress().await.ok()).await.incarnation
}

/// Checks that the incarnation differs from `known` and that a commit in the old one is refused.
/// Then updates `known`.
async fn expect_another(store: &Store, known: &mut String, after: &str) {
    let refused = async || {
        let stale = Changes { incarnation: known, ..changes("stale", namespace(META)) };
        let result = store.commit(stale).await;
        (!matches!(result, Err(Error::Unavailable(_)))).then_some(result)
    };
    let result = eventually("the database", refused).await;
    assert!(matches!(result, Err(Error::Collision)), "after {after}: {result:?}");
    let current = incarnation(store).await;
    assert_ne!(current, *known, "after {after}");
    *known = current;
}

#[tokio::test]
async fn every_process_sees_the_same_one() {
    let url = Postgres::shared().database().await;
    let (one, other) = (open(&url).await, open(&url).await);
    let (first, second) = tokio::join!(incarnation(&one), incarnation(&other));
    assert_eq!(first, second);
    create(&one, &["a"]).await;
    Postgres::connect(&url).await.batch_execute("VACUUM ANALYZE").await.unwrap();
    assert_eq!(incarnation(&open(&url).await).await, first);
}

#[tokio::test]
async fn crashes_and_restores_change_it() {
    let server = Postgres::start();
    let url = server.database().await;
    let store = open(&url).await;
    create(&store, &["a"]).await;
    insert(&store, "a", &["durable"], b"v").await.unwrap();
    let mut known = incarnation(&store).await;

    server.crash();
    server.resume();
    expect_another(&store, &mut known, "a crash").await;
    assert_eq!(state(&store).await, ["a/durable=v@0"]);

    // When one backend is killed, the server runs crash recovery without restarting the postmaster.
    let doomed = Postgres::connect(&url).await;
    let pid: i32 = doomed.query_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0);
    server.run("pg_ctl", &["kill", "KILL", &pid.to_string()]);
    let recovered = async || (incarnation(&store).await != known).then_some(());
    eventually("recovery", recovered).await;
    expect_another(&store, &mut known, "one process's crash").await;

    server.run("pg_dump", &["--format=custom", "--file=dump", &url]);
    server.run("pg_restore", &["--clean", "--dbname", &url, "dump"]);
    expect_another(&store, &mut known, "restoring a dump").await;

    // A clean restart must count too, because the files could have been replaced with a copy
    // meanwhile.
    server.run("pg_ctl", &["stop", "-m", "fast", "-D", "data"]);
    server.resume();
    expect_another(&store, &mut known, "a clean restart").await;
    assert_eq!(state(&store).await, ["a/durable=v@0"]);
}

#[tokio::test]
async fn promoting_a_replica_that_lags_changes_it() {
    let server = Postgres::start();
    let url = server.url("postgres");
    let store = open(&url).await;
    store.advance(0, "", BlockNumber(1), "".into()).await.unwrap();
    let mut known = incarnation(&store).await;
    server.run("pg_basebackup", &["--checkpoint=fast", "-N", "-D", "replica", "--dbname", &url]);
    store.advance(0, &known, BlockNumber(2), "".into()).await.unwrap();

    server.crash();
    let data = server.directory().join("data");
    fs::remove_dir_all(&data).unwrap();
    fs::rename(server.directory().join("replica"), &data).unwrap();
    fs::write(data.join("standby.signal"), "").unwrap();
    server.resume();
    eventually("the standby", async || store.latest().namespaces().await.ok()).await;
    assert!(store.progress().await.unwrap_err().is_transient(), "a standby is waited for");

    server.run("pg_ctl", &["promote", "-w", "-D", "data"]);
    expect_another(&store, &mut known, "a promotion").await;
    assert_eq!(store.progress().await.unwrap().next_block, BlockNumber(2));
}
