//! The query service over real connections, on both stores.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod grpc;
mod json;

use selvage_client::grpc::{Channel, dial};
use selvage_config::{Database, Endpoint, Tls};
use selvage_ledger::{BlockNumber, Height, Status, TxId, Version, namespace::META};
use selvage_proto::committerpb::query_service_client::QueryServiceClient;
use selvage_serve::{Listener, Readiness};
use selvage_state::{Changes, Insert, NamespaceChanges, Outcome, Overwrite, Store};
use selvage_testkit::{on_both_stores, within};
use tokio_util::sync::{CancellationToken, DropGuard};

type Config = selvage_config::Query;

const HEIGHT: Height = Height::new(BlockNumber(7), 2);

/// Opens a store, and commits the namespace `a`, its key `k`, and a status for the transaction
/// `tx`.
async fn seeded(database: Database) -> Store {
    let store = Store::open(&database).await.unwrap();
    let inserts = vec![Insert { key: b"a", value: b"policy", version: Version(3) }];
    let changes = Changes {
        incarnation: "",
        statuses: vec![(TxId("tx"), Outcome { height: HEIGHT, status: Status::MVCC_CONFLICT })],
        namespaces: vec![NamespaceChanges { id: META, inserts, ..NamespaceChanges::default() }],
    };
    store.commit(changes).await.unwrap();
    write(&store, "a", b"k", b"first").await;
    store
}

async fn write(store: &Store, id: &str, key: &[u8], value: &[u8]) {
    let overwrites = vec![Overwrite { key, value, writes: 1 }];
    let namespaces = vec![NamespaceChanges { id, overwrites, ..NamespaceChanges::default() }];
    store.commit(Changes { namespaces, ..Changes::default() }).await.unwrap();
}

struct Running {
    endpoint: Endpoint,
    ready: Readiness,
    _stop: DropGuard,
}

impl Running {
    /// Starts a query service, and waits until it is ready.
    async fn start(config: Config, store: &Store) -> Self {
        let running = Self::spawn(config, store).await;
        within("readiness", running.ready.wait()).await;
        running
    }

    async fn spawn(mut config: Config, store: &Store) -> Self {
        config.server.endpoint = Endpoint::loopback(0);
        let listener = Listener::bind(&config.server).await.unwrap();
        let (endpoint, ready) =
            (Endpoint::loopback(listener.address().port()), listener.readiness());
        let stop = CancellationToken::new();
        tokio::spawn(selvage_query::serve(config, store.clone(), listener, stop.clone()));
        Self { endpoint, ready, _stop: stop.drop_guard() }
    }

    fn client(&self, tls: &Tls) -> QueryServiceClient<Channel> {
        QueryServiceClient::new(dial(self.endpoint.clone(), tls))
    }
}
