//! The tests of both kinds of store, and the helpers that they share.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod both;
mod clients;
mod embedded;
mod incarnation;
mod postgres;
mod restoring;

use futures_util::TryStreamExt;
use selvage_config::Database;
use selvage_ledger::{BlockNumber, Height, Status, TxId, Version, namespace::META};
use selvage_state::{Changes, Error, Insert, NamespaceChanges, Outcome, Store};

const COMMITTED: Outcome =
    Outcome { height: Height::new(BlockNumber(256), 3), status: Status::COMMITTED };

async fn open(url: &str) -> Store {
    Store::open(&Database::postgres(url)).await.unwrap()
}

fn namespace(id: &str) -> NamespaceChanges<'_> {
    NamespaceChanges { id, ..NamespaceChanges::default() }
}

fn changes<'a>(tx_id: &'a str, rows: NamespaceChanges<'a>) -> Changes<'a> {
    Changes { incarnation: "", statuses: vec![(TxId(tx_id), COMMITTED)], namespaces: vec![rows] }
}

/// Creates `keys`, all with the same value, and stores no status.
async fn insert(
    store: &Store,
    id: &str,
    keys: &[impl AsRef<[u8]>],
    value: &[u8],
) -> Result<(), Error> {
    let inserts =
        keys.iter().map(|key| Insert { key: key.as_ref(), value, version: Version(0) }).collect();
    let namespaces = vec![NamespaceChanges { inserts, ..namespace(id) }];
    store.commit(Changes { namespaces, ..Changes::default() }).await
}

async fn create(store: &Store, ids: &[&str]) {
    insert(store, META, ids, b"policy").await.unwrap();
}

/// Returns every row outside `_meta`, as `namespace/key=value@version`.
async fn state(store: &Store) -> Vec<String> {
    let rows: Vec<_> = store.scan().try_collect().await.unwrap();
    let shown = rows.iter().filter(|(id, _)| id != META).map(|(id, row)| {
        format!("{id}/{}={}@{}", row.key.escape_ascii(), row.value.escape_ascii(), row.version)
    });
    shown.collect()
}
