//! Helpers that run a VC on a real store and call it over gRPC.

mod decisions;
mod faults;
mod serial;
mod statuses;

use std::net::SocketAddr;

use futures_util::TryStreamExt;
use selvage_client::grpc::{Channel, dial};
use selvage_config::{Database, Endpoint, Server, Tls};
use selvage_ledger::{BlockNumber, Height, Status, namespace};
use selvage_proto::{
    applicationpb::{Read, ReadWrite, TxNamespace, Write},
    committerpb::TxStatusBatch,
    selvage::v1::runs_client::RunsClient,
    servicepb::{
        VcBatch, VcTx, validation_and_commit_service_client::ValidationAndCommitServiceClient,
    },
};
use selvage_serve::{Listener, Readiness};
use selvage_state::Store;
use selvage_task::queue::{self, Limits, Sender};
use selvage_testkit::{on_both_stores, within};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

struct Vc {
    store: Store,
    address: SocketAddr,
    readiness: Readiness,
    stop: CancellationToken,
    served: JoinHandle<Result<(), crate::Error>>,
}

impl Vc {
    async fn start(database: Database) -> Self {
        Self::on(Store::open(&database).await.unwrap()).await
    }

    async fn on(store: Store) -> Self {
        let listener = Listener::bind(&Server::loopback(0)).await.unwrap();
        let (address, readiness) = (listener.address(), listener.readiness());
        let stop = CancellationToken::new();
        let serve = crate::serve(Default::default(), store.clone(), listener, stop.clone());
        Self { store, address, readiness, stop, served: tokio::spawn(serve) }
    }

    /// Starts a VC, and commits a block 0 that holds a config and creates the namespace `a`.
    async fn with_config(database: Database) -> Self {
        let vc = Self::start(database).await;
        let setup = [config("config", b"not a usable one"), tx("create").creates("a")];
        assert_eq!(vc.commit(0, setup).await, [1, 1]);
        vc
    }

    fn client(&self) -> ValidationAndCommitServiceClient<Channel> {
        ValidationAndCommitServiceClient::new(channel(self.address))
    }

    async fn commit(&self, block: u64, txs: impl IntoIterator<Item = Tx>) -> Vec<i32> {
        Link::open(self.address).await.commit(batch(block, txs)).await.unwrap()
    }

    /// Returns each row of a namespace as `key=value@version`.
    async fn state(&self, wanted: &str) -> Vec<String> {
        let rows: Vec<_> = self.store.scan().try_collect().await.unwrap();
        let rows = rows.iter().filter(|(namespace, _)| namespace == wanted);
        let text = |bytes: &[u8]| bytes.escape_ascii().to_string();
        rows.map(|(_, row)| format!("{}={}@{}", text(&row.key), text(&row.value), row.version))
            .collect()
    }
}

fn channel(address: SocketAddr) -> Channel {
    dial(Endpoint::loopback(address.port()), &Tls::default())
}

/// An open `Runs/Commit` stream to a VC.
struct Link {
    requests: Sender<VcBatch>,
    answers: Streaming<TxStatusBatch>,
}

impl Link {
    async fn open(address: SocketAddr) -> Self {
        let (requests, sent) = queue::bounded("test", Limits { items: 1, bytes: 1 });
        let mut client = RunsClient::new(channel(address));
        let answers = within("response headers", client.commit(sent.into_stream())).await;
        Self { requests, answers: answers.unwrap().into_inner() }
    }

    fn send(&self, batch: VcBatch) {
        self.requests.push(batch, 0);
    }

    async fn answer(&mut self) -> tonic::Result<TxStatusBatch> {
        Ok(within("an answer", self.answers.message()).await?.expect("the stream ended"))
    }

    async fn commit(&mut self, batch: VcBatch) -> tonic::Result<Vec<i32>> {
        let refs: Vec<_> = batch.transactions.iter().map(|tx| tx.r#ref.clone()).collect();
        self.send(batch);
        let answer = self.answer().await?.status;
        assert!(answer.iter().map(|status| &status.r#ref).eq(&refs), "answers keep their order");
        Ok(answer.iter().map(|status| status.status).collect())
    }
}

fn batch(block: u64, txs: impl IntoIterator<Item = Tx>) -> VcBatch {
    let placed = txs.into_iter().zip(0..).map(|(Tx { id, content }, index)| VcTx {
        r#ref: Some(Height::new(BlockNumber(block), index).tx_ref(id)),
        ..content
    });
    VcBatch { transactions: placed.collect(), ..VcBatch::default() }
}

/// Builds a transaction that has no height yet. Keys are added to the namespace that was named
/// last, or to `a` by default.
#[derive(Clone)]
struct Tx {
    id: String,
    content: VcTx,
}

fn tx(id: impl Into<String>) -> Tx {
    Tx { id: id.into(), content: VcTx::default() }
}

fn config(id: &str, envelope: &[u8]) -> Tx {
    tx(id).within(namespace::CONFIG, 0).overwrites(namespace::CONFIG_KEY, envelope)
}

impl Tx {
    fn within(mut self, id: &str, ns_version: u64) -> Self {
        let namespace = TxNamespace { ns_id: id.into(), ns_version, ..TxNamespace::default() };
        self.content.namespaces.push(namespace);
        self
    }

    fn creates(self, id: &str) -> Self {
        self.within(namespace::META, 0).writes(id, None, "policy")
    }

    fn reads(self, key: impl AsRef<[u8]>, version: Option<u64>) -> Self {
        let key = key.as_ref().to_vec().into();
        self.edit(|namespace| namespace.reads_only.push(Read { key, version }))
    }

    fn writes(self, key: impl AsRef<[u8]>, version: Option<u64>, value: impl AsRef<[u8]>) -> Self {
        let (key, value) = (key.as_ref().to_vec().into(), value.as_ref().to_vec().into());
        self.edit(|namespace| namespace.read_writes.push(ReadWrite { key, version, value }))
    }

    fn overwrites(self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        let (key, value) = (key.as_ref().to_vec().into(), value.as_ref().to_vec().into());
        self.edit(|namespace| namespace.blind_writes.push(Write { key, value }))
    }

    fn rejected(mut self, status: Status) -> Self {
        self.content.prelim_invalid_tx_status = Some(status.0);
        self
    }

    fn edit(self, edit: impl FnOnce(&mut TxNamespace)) -> Self {
        let mut tx = if self.content.namespaces.is_empty() { self.within("a", 0) } else { self };
        edit(tx.content.namespaces.last_mut().unwrap());
        tx
    }
}
