//! Clients' reads are refused while a store may have lost commits.

use selvage_ledger::BlockNumber;
use selvage_state::Outage;
use selvage_testkit::{Postgres, eventually};

use super::*;

/// Returns whether client reads are answered. Asserts that either every kind of read is answered,
/// or every kind is refused as catching up.
async fn answers(store: &Store) -> bool {
    let (clients, reader) = (store.for_clients(), store.for_clients().latest());
    let reads = tokio::join!(
        async { clients.progress().await.map(drop) },
        async { clients.snapshot(None).await.map(drop) },
        async { reader.rows(META, &["a"]).await.map(drop) },
        async { reader.statuses(&["a"]).await.map(drop) },
        async { reader.list(META, b"", None, 1).await.map(drop) },
    );
    let reads: [_; 5] = reads.into();
    let is_refusal = |read: &_| matches!(read, Err(Error::Outage(Outage::CatchingUp, _)));
    assert!(reads.iter().all(Result::is_ok) || reads.iter().all(is_refusal), "{reads:?}");
    reads[0].is_ok()
}

/// Checks when client reads are refused. `restart` must give the store a new incarnation.
async fn is_refused_until_it_has_caught_up(store: Store, restart: impl AsyncFn(Store) -> Store) {
    let advance = async |store: &Store, reported, number| {
        store.advance(reported, "", number, "".into()).await.unwrap();
    };
    assert!(!answers(&store).await, "it has no block");
    advance(&store, 0, BlockNumber(0)).await;
    let store = restart(store).await;
    assert!(answers(&store).await, "no sidecar has said what was reported");

    advance(&store, 3, BlockNumber(1)).await;
    assert!(!answers(&store).await);
    advance(&store, 3, BlockNumber(2)).await;
    advance(&store, 100, BlockNumber(2)).await;
    assert!(answers(&store).await, "a sidecar that reconnects refuses nobody");

    let store = restart(store).await;
    assert!(!answers(&store).await, "nobody knows yet what it has lost");
    advance(&store, 0, BlockNumber(2)).await;
    assert!(answers(&store).await, "a sidecar of Fabric-X's has taken over");
}

#[tokio::test]
async fn the_embedded_store_is_refused_until_it_has_caught_up() {
    let directory = tempfile::tempdir().unwrap();
    let open = async || Store::open(&Database::embedded(directory.path())).await.unwrap();
    is_refused_until_it_has_caught_up(open().await, async |store| {
        drop(store);
        open().await
    })
    .await;
}

#[tokio::test]
async fn postgresql_is_refused_until_it_has_caught_up() {
    let server = Postgres::start();
    is_refused_until_it_has_caught_up(open(&server.database().await).await, async |store| {
        server.crash();
        server.resume();
        eventually("the database", async || store.check().await.ok()).await;
        // Connections from before the crash fail once each.
        for _ in 0..20 {
            let _ = store.check().await;
        }
        store
    })
    .await;
}
