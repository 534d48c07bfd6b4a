//! Tests the sidecar between mock orderers and a real coordinator, verifier and VC.

mod clients;
mod following;
mod pruning;
mod recovery;
mod releases;
mod repair;
mod snapshots;

use std::{fs, ops::Range, path::PathBuf};

use bytes::Bytes;
use futures_util::TryStreamExt;
use prost::Message;
use selvage_client::{deliver::Request, grpc};
use selvage_config::{Client, Database, Interval, Sidecar, Tls};
use selvage_identity::{Channel, create_namespace};
use selvage_ledger::{BlockNumber, block, envelope};
use selvage_proto::common::{Block, HeaderType};
use selvage_sidecar::{Blocks, LedgerReader};
use selvage_start::{
    Running,
    committer::{Committer, Plan},
};
use selvage_state::Store;
use selvage_telemetry::Causes;
use selvage_testkit::{eventually, fixture, within};
use tempfile::TempDir;

use super::committer::orderer::Orderer;

/// A coordinator, verifier and VC on a new database, and the settings for a sidecar in front of
/// them.
struct Harness {
    config: Sidecar,
    store: Store,
    _committer: Committer,
    directory: TempDir,
}

impl Harness {
    async fn new(orderers: &[&Orderer]) -> Self {
        let directory = TempDir::new().unwrap();
        let store = Store::open(&Database::embedded(directory.path().join("state"))).await.unwrap();
        let committer = Committer::start(&store, Plan::default()).await.unwrap();
        let mut config = Sidecar {
            server: Default::default(),
            committer: Client::to([committer.endpoint()]),
            last_committed_block_set_interval: Interval::millis(10),
            ..Sidecar::default()
        };
        config.ledger.path = directory.path().join("ledger");
        config.orderer.endpoints = orderers.iter().map(|orderer| orderer.address.into()).collect();
        Self { config, store, _committer: committer, directory }
    }

    async fn start(&self) -> Running {
        let serve = |listener, stop| selvage_sidecar::serve(self.config.clone(), listener, stop);
        Running::start("sidecar", &self.config.server, serve).await.unwrap()
    }

    /// Runs a sidecar that is expected to fail, and returns its error.
    async fn failure(&self) -> String {
        let error = within("the sidecar to stop", self.start().await.failure()).await;
        Causes(error.as_ref()).to_string()
    }

    /// Runs a sidecar until its ledger and the database both have `height` blocks, and returns the
    /// blocks.
    async fn run_to(&self, height: usize) -> Vec<Block> {
        let mut sidecar = self.start().await;
        let channel = dial(&sidecar);
        let blocks = tokio::select! {
            error = sidecar.failure() => panic!("{error:#}"),
            blocks = delivered(channel, 0..height as u64) => blocks,
        };
        let recorded =
            async || self.store.progress().await.unwrap().next_block >= BlockNumber(height as u64);
        eventually("the block number", async || recorded().await.then_some(())).await;
        sidecar.stop().await.unwrap();
        blocks
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    fn start_from(&mut self, config_block: &Block) {
        let path = self.write("config.block", config_block.encode_to_vec());
        self.config.orderer.latest_known_config_block_path = Some(path);
    }
}

/// A signed chain that a test builds block by block.
#[derive(Clone)]
struct TestChain {
    channel: Channel,
    blocks: Vec<Block>,
    last_config: u64,
}

impl TestChain {
    fn new(channel: Channel) -> Self {
        Self { blocks: vec![channel.genesis()], channel, last_config: 0 }
    }

    fn of(orderers: &[&Orderer]) -> Self {
        let endpoints: Vec<_> = orderers.iter().map(|it| it.address.to_string()).collect();
        Self::new(Channel::new("script", 1, &endpoints))
    }

    /// Returns a transaction that creates `namespace`. It commits under the first config, if the
    /// namespace is new.
    fn creation(&self, id: &str, namespace: &str) -> Bytes {
        let endorser = self.channel.lifecycle_endorser();
        let mut tx = create_namespace(namespace, endorser.policy(), 0);
        tx.metadata = vec!["note".into()];
        endorser.endorse_tx(id, &mut tx);
        message(id, tx.encode_to_vec())
    }

    fn create(&mut self, namespace: &str) {
        self.add(vec![self.creation(namespace, namespace)]);
    }

    fn add(&mut self, entries: Vec<Bytes>) {
        let last = self.blocks.last().and_then(|last| last.header.as_ref()).unwrap();
        let mut block = block::new(BlockNumber(last.number + 1), &block::hash(last), entries);
        self.channel.sign_block(&mut block, self.last_config);
        self.blocks.push(block);
    }

    fn reconfigure(&mut self, change: impl FnOnce(&mut Channel)) {
        self.last_config = self.blocks.len() as u64;
        let entry = self.channel.update(change);
        self.add(vec![entry]);
    }
}

fn message(id: &str, data: impl Into<Bytes>) -> Bytes {
    envelope::unsigned(HeaderType::Message, "script", id, data.into()).encode_to_vec().into()
}

fn dial(sidecar: &Running) -> grpc::Channel {
    grpc::dial(sidecar.endpoint(), &Tls::default())
}

/// Waits for these blocks from a sidecar. The range must start at or below the sidecar's height.
async fn delivered(sidecar: grpc::Channel, numbers: Range<u64>) -> Vec<Block> {
    let blocks = Request::new("", numbers.start..=numbers.end - 1).ask_committer(sidecar);
    within("blocks", blocks.map_ok(|it| it.block).try_collect()).await.unwrap()
}

fn statuses(blocks: &[Block]) -> Vec<&[u8]> {
    blocks.iter().map(|block| &block::slots(block)[block::STATUSES_SLOT][..]).collect()
}

/// Returns a fixture's blocks as Fabric-X's sidecar stored them.
fn recorded(name: &str) -> Vec<Block> {
    let ledger = LedgerReader::open(&fixture(&format!("ledgers/{name}/ledger"))).unwrap().unwrap();
    (0..ledger.height()).map(|number| ledger.read(BlockNumber(number)).unwrap()).collect()
}

async fn orderer_of(blocks: &[Block]) -> Orderer {
    let orderer = Orderer::start().await;
    orderer.publish(blocks);
    orderer
}
