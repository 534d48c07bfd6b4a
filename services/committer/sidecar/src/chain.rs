//! Block verification: hashes, links and the orderers' signatures.
//!
//! A config that loads, is alone in its block and keeps the channel id *governs* the blocks after
//! it, whatever status it gets. So verification never waits for a commit.

use std::{sync::Arc, time::SystemTime};

use bytes::Bytes;
use selvage_ledger::{BlockNumber, Hash, Mismatch, Status, Tip, block};
use selvage_policy::{BlockError, ChannelConfig, ConfigError};
use selvage_proto::{
    common::{Block, BlockHeader},
    selvage::v1,
};

use crate::{Error, spans::BlockSpans};

/// Verifies a chain's blocks in order. The default expects block 0.
#[derive(Clone, Debug, Default)]
pub struct ChainVerifier {
    tip: Tip,
    /// The config that governs the next block. There is none before block 0.
    governing: Option<Arc<Governing>>,
}

/// A config that governs blocks.
#[derive(Debug)]
pub(crate) struct Governing {
    /// The block that holds it.
    pub number: BlockNumber,
    pub config: ChannelConfig,
    genesis_hash: Hash,
}

/// A block that a [`ChainVerifier`] has taken.
#[derive(Clone, Debug)]
pub struct Verified {
    pub(crate) block: Block,
    pub(crate) number: BlockNumber,
    pub(crate) hash: Hash,
    pub(crate) spans: BlockSpans,
    /// When it came, if that was from an orderer.
    pub(crate) arrived: Option<SystemTime>,
    /// Governs the next block.
    governing: Arc<Governing>,
}

/// Why a block cannot be the next one.
#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    /// A part is missing.
    #[error("it lacks its header, its data or some of its {} metadata slots", block::SLOTS)]
    Incomplete,
    /// It belongs elsewhere.
    #[error("the block in its place has number {0}")]
    Number(BlockNumber),
    /// It names another predecessor, and its signatures do not vouch for that.
    #[error("the hash chain is broken: its previous hash is not that of the block before it")]
    PreviousHash,
    /// It names another predecessor, and the orderers signed that.
    #[error(
        "the hash chain is broken: it is well signed, but the block before it is of another chain \
         or was changed"
    )]
    Fork,
    /// Its entries are not those that its header stands for.
    #[error("its entries do not match its data hash")]
    DataHash,
    /// The orderers did not sign it.
    #[error("its block signature does not hold")]
    Signatures(#[from] BlockError),
    /// A chain must begin with a config.
    #[error("a chain must begin with a usable channel config")]
    Genesis(#[source] ConfigError),
}

impl ChainVerifier {
    /// The number of the block that it awaits.
    pub fn next(&self) -> BlockNumber {
        self.tip.next
    }

    /// Takes the next block. A refusal changes nothing.
    pub fn extend(&mut self, block: Block) -> Result<Verified, Invalid> {
        // A broken link is reported first, since it may show a fork.
        self.check_header(&block)?;
        block.data.as_ref().ok_or(Invalid::Incomplete)?;
        let header = self.tip.check(&block).map_err(|mismatch| self.refusal(mismatch, &block))?;
        let (number, hash) = (self.tip.next, block::hash(header));
        let governing = match self.governing() {
            None => Arc::new(Governing::genesis(&block)?),
            Some(current) => {
                current.config.verify_block(&block, current.number)?;
                current.successor(number, &block).map_or_else(|| Arc::clone(current), Arc::new)
            }
        };
        self.tip = Tip { next: number.next(), hash: Some(hash) };
        self.governing = Some(Arc::clone(&governing));
        Ok(Verified { block, number, hash, spans: BlockSpans::default(), arrived: None, governing })
    }

    /// Whether `block`, which needs no entries, proves that the orderers have made the next one.
    pub(crate) fn is_next_header(&self, block: &Block) -> bool {
        let signed = |current: &Arc<Governing>| current.config.verify_signatures(block).is_ok();
        self.check_header(block).is_ok() && self.governing().is_none_or(signed)
    }

    pub(crate) fn governing(&self) -> Option<&Arc<Governing>> {
        self.governing.as_ref()
    }

    fn check_header(&self, block: &Block) -> Result<(), Invalid> {
        header(block)?;
        self.tip.check_header(block).map(drop).map_err(|mismatch| self.refusal(mismatch, block))
    }

    fn refusal(&self, mismatch: Mismatch, block: &Block) -> Invalid {
        let is_signed = |current: &Arc<Governing>| current.config.verify_signatures(block).is_ok();
        match mismatch {
            Mismatch::NoHeader => Invalid::Incomplete,
            Mismatch::Number(number) => Invalid::Number(number),
            Mismatch::DataHash => Invalid::DataHash,
            Mismatch::PreviousHash if self.governing().is_some_and(is_signed) => Invalid::Fork,
            Mismatch::PreviousHash => Invalid::PreviousHash,
        }
    }
}

/// All that the blocks before some height decide about those after it.
#[derive(Clone, Debug, Default)]
pub struct Position {
    pub(crate) chain: ChainVerifier,
    /// What the last config that both governed and committed says.
    pub(crate) snapshots_reserved: bool,
}

impl Position {
    /// The position before block `next`, in a ledger whose blocks were verified and have statuses.
    /// It reads the two ends, and config blocks back to one that committed.
    pub(crate) fn before(
        next: BlockNumber,
        read: impl Fn(BlockNumber) -> Result<Block, Error>,
    ) -> Result<Self, Error> {
        let Some(mut number) = next.previous() else {
            return Ok(Self::default());
        };
        let first = read(BlockNumber::GENESIS)?;
        let genesis =
            Governing::genesis(&first).map_err(|why| Error::Block(BlockNumber::GENESIS, why))?;
        let mut block = read(number)?;
        let last_hash = block::hash(header(&block).map_err(|why| Error::Block(number, why))?);

        let tip = Tip { next, hash: Some(last_hash) };
        let mut position =
            Self { chain: ChainVerifier { tip, governing: None }, snapshots_reserved: false };
        loop {
            if let Some(found) = genesis.successor(number, &block).map(Arc::new) {
                position.chain.governing.get_or_insert(Arc::clone(&found));
                if block::statuses(&block).first() == Some(&(Status::COMMITTED.0 as u8)) {
                    position.snapshots_reserved = found.config.reserves_snapshots();
                    break;
                }
            }
            let Some(previous) = number.previous() else { break };
            // A config block may name itself, usable or not.
            number =
                selvage_policy::last_config_index(&block).map_or(previous, |n| n.min(previous));
            block = read(number)?;
        }
        Ok(position)
    }
}

impl Governing {
    fn genesis(block: &Block) -> Result<Self, Invalid> {
        let config = ChannelConfig::from_block(block).map_err(Invalid::Genesis)?;
        Ok(Self { number: BlockNumber::GENESIS, config, genesis_hash: block::hash(header(block)?) })
    }

    /// The config in `block`, if it governs from there on.
    fn successor(&self, number: BlockNumber, block: &Block) -> Option<Self> {
        let config = ChannelConfig::from_block(block).ok()?;
        let same_channel = config.channel_id() == self.config.channel_id();
        same_channel.then_some(Self { number, config, genesis_hash: self.genesis_hash })
    }
}

impl Verified {
    pub(crate) fn entries(&self) -> &[Bytes] {
        block::entries(&self.block)
    }

    /// The status that an earlier committer gave to entry `index`, if the block says.
    pub(crate) fn recorded(&self, index: usize) -> Status {
        Status(block::statuses(&self.block).get(index).map_or(0, |status| (*status).into()))
    }

    /// Its own config, if that governs.
    pub(crate) fn config(&self) -> Option<&ChannelConfig> {
        (self.governing.number == self.number).then_some(&self.governing.config)
    }

    /// Names the chain that it is part of.
    pub(crate) fn chain(&self) -> v1::Chain {
        let channel_id = self.governing.config.channel_id().into();
        v1::Chain { channel_id, genesis_hash: Bytes::copy_from_slice(&self.governing.genesis_hash) }
    }

    /// About how much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        let parts = self.entries().iter().chain(block::slots(&self.block));
        size_of::<Self>() + parts.map(|part| size_of::<Bytes>() + part.len()).sum::<usize>()
    }
}

fn header(block: &Block) -> Result<&BlockHeader, Invalid> {
    let complete = block::slots(block).len() >= block::SLOTS;
    block.header.as_ref().filter(|_| complete).ok_or(Invalid::Incomplete)
}

#[cfg(test)]
mod tests;
