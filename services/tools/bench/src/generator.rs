//! Generates and signs, in order, the blocks of the chain that a benchmark commits.

use std::sync::Arc;

use bytes::Bytes;
use rayon::prelude::*;
use selvage_identity::{Channel, Endorser, Key, create_namespace, rule};
use selvage_ledger::{BlockNumber, Height, block, envelope};
use selvage_proto::{
    applicationpb::{ReadWrite, Tx, TxNamespace},
    committerpb::TxRef,
    selvage::v1::Chain,
    servicepb::{CoordinatorBatch, TxWithRef},
};
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use crate::{
    block_file::BlockFile,
    error::Error,
    tracker::FILLER,
    workload::{Access, Workload},
};

const CHANNEL: &str = "bench";
const NAMESPACE: &str = "bench";
/// A config must name an orderer, but nothing connects to this address.
const ORDERER: &str = "127.0.0.1:7050";

/// The number of keys that each loading transaction creates. It is large because the pipeline
/// spends more on each signature and status than on each key.
pub(super) const KEYS_PER_LOAD: u64 = 1000;
const FILLERS_PER_BLOCK: u64 = 2000;

pub(super) struct Generator {
    channel: Channel,
    policy: Bytes,
    /// Transactions use these endorsers in rotation.
    endorsers: Arc<[Endorser]>,
    height: u64,
}

impl Generator {
    pub(super) fn new(workload: Workload) -> Self {
        let channel = Channel::new(CHANNEL, 3, &[ORDERER]);
        let organizations = &channel.organizations;
        let (policy, endorsers) = if workload == Workload::Msp {
            let pair =
                |first: usize| [first, (first + 1) % 3].map(|n| organizations[n].member.by_id());
            let policy = rule::members(2, organizations.iter().map(|each| &each.msp_id));
            (policy, (0..3).map(|first| Endorser::Msp(pair(first).into())).collect())
        } else {
            let endorser = Endorser::Ecdsa(Key::generate());
            (endorser.policy(), Arc::from([endorser]))
        };
        Self { channel, policy, endorsers, height: 0 }
    }

    /// Returns the channel id and genesis hash by which a database identifies this chain.
    pub(super) fn chain(&self) -> Chain {
        let header = self.channel.genesis().header.expect("a generated block has a header");
        Chain { channel_id: CHANNEL.into(), genesis_hash: block::hash(&header).to_vec().into() }
    }

    /// Returns the number of blocks generated so far.
    pub(super) fn height(&self) -> u64 {
        self.height
    }

    /// Generates block 0, which holds the channel config.
    pub(super) fn genesis(&mut self) -> Result<BlockFile, Error> {
        let tx = envelope::config_tx(self.channel.config_entry());
        self.single_tx_block(tx_ref(self.height, 0), tx)
    }

    /// Generates the block that creates the namespace.
    pub(super) fn namespace(&mut self) -> Result<BlockFile, Error> {
        let name = tx_ref(self.height, 0);
        let mut tx = create_namespace(NAMESPACE, self.policy.clone(), 0);
        self.channel.lifecycle_endorser().endorse_tx(&name.tx_id, &mut tx);
        self.single_tx_block(name, tx)
    }

    /// Generates blocks that create the first `count` keys.
    pub(super) async fn keys(&mut self, count: u64) -> Result<BlockFile, Error> {
        let firsts = (0..count).step_by(KEYS_PER_LOAD as usize);
        let loads = firsts.map(|first| first..count.min(first + KEYS_PER_LOAD));
        self.transactions(loads.map(|keys| keys.map(Access::create).collect::<Vec<_>>()), 8).await
    }

    /// Generates blocks of malformed entries, which store `count` statuses and no state.
    pub(super) fn fillers(&mut self, count: u64) -> Result<BlockFile, Error> {
        let mut file = BlockFile::new().map_err(Error::BlockFile)?;
        for first in (0..count).step_by(FILLERS_PER_BLOCK as usize) {
            let indexes = 0..FILLERS_PER_BLOCK.min(count - first) as usize;
            let rejected = indexes.map(|index| FILLER.of(tx_ref(self.height, index))).collect();
            self.record(&mut file, CoordinatorBatch { rejected, ..CoordinatorBatch::default() })?;
        }
        Ok(file)
    }

    /// Generates one transaction for each item of `accesses`, in blocks of `block_size`.
    pub(super) async fn transactions(
        &mut self,
        mut accesses: impl Iterator<Item: AsRef<[Access]> + Send + Sync + 'static>,
        block_size: usize,
    ) -> Result<BlockFile, Error> {
        let mut file = BlockFile::new().map_err(Error::BlockFile)?;
        loop {
            let block: Vec<_> = accesses.by_ref().take(block_size).collect();
            if block.is_empty() {
                return Ok(file);
            }
            let (number, endorsers) = (self.height, Arc::clone(&self.endorsers));
            let signing = spawn_blocking(move || {
                let sign = |(index, accesses): (usize, &[Access])| {
                    let endorser = &endorsers[index % endorsers.len()];
                    transaction(tx_ref(number, index), accesses, endorser)
                };
                block.par_iter().map(AsRef::as_ref).enumerate().map(sign).collect()
            });
            let txs = signing.await.expect("signing cannot fail");
            self.record(&mut file, CoordinatorBatch { txs, ..CoordinatorBatch::default() })?;
        }
    }

    fn single_tx_block(&mut self, name: TxRef, tx: Tx) -> Result<BlockFile, Error> {
        let mut file = BlockFile::new().map_err(Error::BlockFile)?;
        let txs = vec![TxWithRef { r#ref: Some(name), content: Some(tx) }];
        self.record(&mut file, CoordinatorBatch { txs, ..CoordinatorBatch::default() })?;
        Ok(file)
    }

    fn record(&mut self, file: &mut BlockFile, batch: CoordinatorBatch) -> Result<(), Error> {
        file.record(self.height, &batch).map_err(Error::BlockFile)?;
        self.height += 1;
        Ok(())
    }
}

fn transaction(name: TxRef, accesses: &[Access], endorser: &Endorser) -> TxWithRef {
    let value = hash(name.tx_id.as_bytes());
    let read_write = |&Access { key, version }| ReadWrite {
        key: hash(&u64::to_be_bytes(key)),
        version,
        value: value.clone(),
    };
    let namespace = TxNamespace {
        ns_id: NAMESPACE.into(),
        read_writes: accesses.iter().map(read_write).collect(),
        ..TxNamespace::default()
    };
    let mut tx = Tx { namespaces: vec![namespace], ..Tx::default() };
    endorser.endorse_tx(&name.tx_id, &mut tx);
    TxWithRef { r#ref: Some(name), content: Some(tx) }
}

/// Returns the position and id of a transaction. Ids are hashes, as real ids are, so that they
/// spread over the whole database index.
fn tx_ref(block: u64, index: usize) -> TxRef {
    let id = hash(&[block.to_be_bytes(), (index as u64).to_be_bytes()].concat());
    Height::new(BlockNumber(block), index as u32).tx_ref(hex::encode(id))
}

fn hash(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&Sha256::digest(bytes))
}
