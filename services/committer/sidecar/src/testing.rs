//! Builds signed chains and entries for this crate's unit tests.

use bytes::Bytes;
use prost::Message;
use selvage_identity::{Channel, Endorser, create_namespace};
use selvage_ledger::{BlockNumber, block, envelope};
use selvage_proto::common::{Block, HeaderType};

use crate::{ChainVerifier, Verified};

pub(crate) struct ChainBuilder {
    pub channel: Channel,
    pub blocks: Vec<Block>,
    pub last_config: u64,
}

impl ChainBuilder {
    pub(crate) fn new() -> Self {
        Self::on(Channel::new("test", 1, &["127.0.0.1:1"]))
    }

    pub(crate) fn on(channel: Channel) -> Self {
        Self { blocks: vec![channel.genesis()], channel, last_config: 0 }
    }

    /// Returns a signed next block, without adding it to the chain.
    pub(crate) fn draft(&self, entries: Vec<Bytes>, last_config: u64) -> Block {
        let previous = block::hash(self.blocks.last().unwrap().header.as_ref().unwrap());
        let mut block = block::new(BlockNumber(self.blocks.len() as u64), &previous, entries);
        self.channel.sign_block(&mut block, last_config);
        block
    }

    pub(crate) fn add(&mut self, entries: Vec<Bytes>) {
        self.blocks.push(self.draft(entries, self.last_config));
    }

    /// Adds a config block that applies `change`. The orderers of the previous config sign it.
    pub(crate) fn reconfigure(&mut self, change: impl FnOnce(&mut Channel)) {
        let mut changed = self.channel.clone();
        self.last_config = self.blocks.len() as u64;
        self.add(vec![changed.update(change)]);
        self.channel = changed;
    }

    pub(crate) fn verified(&self) -> (ChainVerifier, Vec<Verified>) {
        let mut chain = ChainVerifier::default();
        let blocks = self.blocks.iter().map(|block| chain.extend(block.clone()).unwrap()).collect();
        (chain, blocks)
    }
}

pub(crate) fn entry(kind: HeaderType, id: &str, data: impl Into<Bytes>) -> Bytes {
    envelope::unsigned(kind, "test", id, data.into()).encode_to_vec().into()
}

/// Returns a well-formed transaction that creates `namespace`.
pub(crate) fn creation(id: &str, namespace: &str) -> Bytes {
    let mut tx = create_namespace(namespace, Endorser::None.policy(), 0);
    Endorser::None.endorse_tx(id, &mut tx);
    entry(HeaderType::Message, id, tx.encode_to_vec())
}

pub(crate) fn good(id: &str) -> Bytes {
    creation(id, "any")
}

/// Returns a malformed transaction, which has an id but no namespaces.
pub(crate) fn malformed(id: &str) -> Bytes {
    entry(HeaderType::Message, id, "")
}
