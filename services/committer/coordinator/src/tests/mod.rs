//! Helpers that run a real coordinator between a scripted sidecar, scripted verifiers and scripted
//! VCs.

mod failures;
mod peers;
mod streams;

use bytes::Bytes;
use prost::Message;
use selvage_client::grpc::{self, Channel};
use selvage_config::{Client, Coordinator as Config, Server, Tls};
use selvage_ledger::{BlockNumber, Height, Status, namespace::META};
use selvage_proto::{
    applicationpb::{
        NamespacePolicy, Read, ReadWrite, ThresholdRule, Tx, TxNamespace, namespace_policy::Rule,
    },
    committerpb::{TxRef, TxStatusBatch},
    servicepb::{
        CoordinatorBatch, TxWithRef, VcBatch, VerifierBatch, coordinator_client::CoordinatorClient,
    },
};
use selvage_serve::{Listener, Readiness};
use selvage_task::queue::{self, Limits, Sender};
use selvage_testkit::{eventually, within};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Streaming;

use self::peers::{Call, Peers};

pub(crate) fn namespace(id: &str, reads: &[&'static str], writes: &[&'static str]) -> TxNamespace {
    let write = |key: &&'static str| ReadWrite { key: (*key).into(), ..ReadWrite::default() };
    TxNamespace {
        ns_id: id.into(),
        reads_only: reads.iter().map(|key| Read { key: (*key).into(), version: None }).collect(),
        read_writes: writes.iter().map(write).collect(),
        ..TxNamespace::default()
    }
}

/// Returns a transaction in the namespace `ns1`.
pub(crate) fn tx(reads: &[&'static str], writes: &[&'static str]) -> Tx {
    Tx { namespaces: vec![namespace("ns1", reads, writes)], ..Tx::default() }
}

/// Returns a valid policy, which `mark` distinguishes from others.
fn policy(mark: &'static str) -> Bytes {
    let rule = ThresholdRule { scheme: "NONE".into(), public_key: mark.into() };
    NamespacePolicy { rule: Some(Rule::ThresholdRule(rule)) }.encode_to_vec().into()
}

fn set_policy(value: Bytes) -> Tx {
    let mut meta = namespace(META, &[], &["ns1"]);
    meta.read_writes[0].value = value;
    Tx { namespaces: vec![meta], ..Tx::default() }
}

/// Returns the ref of the entry at `index` in block 1. Its id is the same number.
fn at(index: u32) -> TxRef {
    Height::new(BlockNumber(1), index).tx_ref(index.to_string())
}

fn block(first: u32, txs: impl IntoIterator<Item = Tx>) -> CoordinatorBatch {
    let placed = |(index, tx)| TxWithRef { r#ref: Some(at(index)), content: Some(tx) };
    CoordinatorBatch {
        txs: (first..).zip(txs).map(placed).collect(),
        ..CoordinatorBatch::default()
    }
}

/// Gives the refs of the entries in a batch for a verifier or a VC.
trait Refs {
    fn refs(&self) -> Vec<TxRef>;
}

impl Refs for VerifierBatch {
    fn refs(&self) -> Vec<TxRef> {
        self.requests.iter().filter_map(|tx| tx.r#ref.clone()).collect()
    }
}

impl Refs for VcBatch {
    fn refs(&self) -> Vec<TxRef> {
        self.transactions.iter().filter_map(|tx| tx.r#ref.clone()).collect()
    }
}

impl<B: Refs> Call<B> {
    /// Receives the next batch, and answers `COMMITTED` for every entry.
    async fn pass(&mut self) -> B {
        let batch = self.next().await;
        self.answer(batch.refs(), Status::COMMITTED);
        batch
    }

    /// Answers `COMMITTED` for every entry until the coordinator closes the stream. Returns the
    /// number of entries.
    async fn pass_all(mut self) -> usize {
        let mut count = 0;
        while let Some(batch) = self.next_or_end().await {
            count += batch.refs().len();
            self.answer(batch.refs(), Status::COMMITTED);
        }
        count
    }
}

struct Rig {
    config: Config,
    verifiers: Peers<VerifierBatch>,
    vcs: Peers<VcBatch>,
}

impl Rig {
    /// Starts one verifier, and one VC for each element of `supports_runs`.
    async fn new(supports_runs: &[bool]) -> Self {
        let (verifiers, vcs) = (Peers::<VerifierBatch>::new(), Peers::<VcBatch>::new());
        let mut config =
            Config { verifier: Client::to([verifiers.listen().await]), ..Config::default() };
        for &supports_runs in supports_runs {
            config.validator_committer.endpoints.push(vcs.listen(supports_runs).await);
        }
        Self { config, verifiers, vcs }
    }

    async fn start(&self) -> Running {
        let listener = Listener::bind(&Server::loopback(0)).await.unwrap();
        let channel = grpc::dial(listener.address(), &Tls::default());
        let (readiness, stop) = (listener.readiness(), CancellationToken::new());
        tokio::spawn(crate::serve(self.config.clone(), listener, stop.clone()));
        Running {
            client: CoordinatorClient::new(channel.clone()),
            channel,
            readiness,
            _stop: stop.drop_guard(),
        }
    }

    /// Opens a block stream, and accepts the streams that the coordinator then opens to a verifier
    /// and a VC.
    async fn connect(
        &self,
        coordinator: &Running,
    ) -> (Sidecar, Call<VerifierBatch>, Call<VcBatch>) {
        (coordinator.stream().await.unwrap(), self.verifiers.call().await, self.vcs.call().await)
    }
}

struct Running {
    client: CoordinatorClient<Channel>,
    channel: Channel,
    readiness: Readiness,
    _stop: DropGuard,
}

impl Running {
    async fn stream(&self) -> tonic::Result<Sidecar> {
        let (blocks, unsent) =
            queue::bounded("test.blocks", Limits { items: 1000, bytes: usize::MAX });
        let statuses =
            self.client.clone().block_processing(unsent.into_stream()).await?.into_inner();
        Ok(Sidecar { blocks, statuses })
    }

    /// Waits until the coordinator has noticed the end of the block stream, and returns whether it
    /// is idle.
    async fn is_idle(&self) -> bool {
        let ask = async || self.client.clone().no_pending_transaction_processing(()).await.ok();
        eventually("the stream to end", ask).await.into_inner()
    }

    async fn becomes_idle(&self) {
        eventually("idleness", async || self.is_idle().await.then_some(())).await;
    }
}

struct Sidecar {
    blocks: Sender<CoordinatorBatch>,
    statuses: Streaming<TxStatusBatch>,
}

impl Sidecar {
    fn send(&self, block: CoordinatorBatch) {
        self.blocks.push(block, 0);
    }

    /// Returns the next batch of statuses, as pairs of index and status.
    async fn next(&mut self) -> Vec<(u32, Status)> {
        let batch = within("statuses", self.statuses.message()).await.unwrap().unwrap();
        batch.status.into_iter().map(|s| (s.r#ref.unwrap().tx_num, Status(s.status))).collect()
    }

    async fn error(&mut self) -> tonic::Status {
        within("an error", self.statuses.message()).await.unwrap_err()
    }
}
