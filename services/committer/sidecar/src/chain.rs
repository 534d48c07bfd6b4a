//! Block verification: hashes, links and the orderers' signatures.
//!
//! A config that loads, is alone in its block and keeps the channel id *governs* the blocks after
//! it, whatever status it gets. So verification never waits for a commit.

use std::{sync::Arc, time::SystemTime};

use bytes::Bytes;
use selvage_ledger::{Hash, Status, block};
use selvage_policy::{BlockError, ChannelConfig, ConfigError};
use selvage_proto::{
    common::{Block, BlockHeader},
    selvage::v1,
};

use crate::{Error, spans::BlockSpans};

/// What the blocks so far demand of the next one. The default awaits block 0.
#[derive(Clone, Debug, Default)]
pub struct Chain {
    next: u64,
    /// The last block's hash, and the config that governs the next.
    head: Option<(Hash, Arc<Governing>)>,
}

/// A config that governs blocks.
#[derive(Debug)]
pub(crate) struct Governing {
    /// The block that holds it.
    pub number: u64,
    pub config: ChannelConfig,
    genesis_hash: Hash,
}

/// A block that a [`Chain`] has taken.
#[derive(Clone, Debug)]
pub struct Verified {
    pub(crate) block: Block,
    pub(crate) number: u64,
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
    Number(u64),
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

impl Chain {
    /// The number of the block that it awaits.
    pub fn next(&self) -> u64 {
        self.next
    }

    /// Takes the next block. A refusal changes nothing.
    pub fn extend(&mut self, block: Block) -> Result<Verified, Invalid> {
        let header = self.linked_header(&block)?;
        let entries = &block.data.as_ref().ok_or(Invalid::Incomplete)?.data;
        if header.data_hash != block::data_hash(entries)[..] {
            return Err(Invalid::DataHash);
        }
        let (number, hash) = (self.next, block::hash(header));
        let governing = match self.governing() {
            None => Arc::new(Governing::genesis(&block)?),
            Some(current) => {
                current.config.verify_block(&block, current.number)?;
                current.successor(number, &block).map_or_else(|| Arc::clone(current), Arc::new)
            }
        };
        *self = Self { next: number + 1, head: Some((hash, Arc::clone(&governing))) };
        Ok(Verified { block, number, hash, spans: BlockSpans::default(), arrived: None, governing })
    }

    /// Whether `block`, which needs no entries, proves that the orderers have made the next one.
    pub(crate) fn is_next_header(&self, block: &Block) -> bool {
        let signed = |current: &Arc<Governing>| current.config.verify_signatures(block).is_ok();
        self.linked_header(block).is_ok() && self.governing().is_none_or(signed)
    }

    pub(crate) fn governing(&self) -> Option<&Arc<Governing>> {
        self.head.as_ref().map(|(_, governing)| governing)
    }

    fn linked_header<'a>(&self, block: &'a Block) -> Result<&'a BlockHeader, Invalid> {
        let header = header(block)?;
        match &self.head {
            _ if header.number != self.next => Err(Invalid::Number(header.number)),
            Some((hash, current)) if header.previous_hash != hash[..] => {
                let signed = current.config.verify_signatures(block);
                Err(signed.map_or(Invalid::PreviousHash, |()| Invalid::Fork))
            }
            _ => Ok(header),
        }
    }
}

/// All that the blocks before some height decide about those after it.
#[derive(Clone, Debug, Default)]
pub struct Position {
    pub(crate) chain: Chain,
    /// What the last config that both governed and committed says.
    pub(crate) snapshots_reserved: bool,
}

impl Position {
    /// The position before block `next`, in a ledger whose blocks were verified and have statuses.
    /// It reads the two ends, and config blocks back to one that committed.
    pub(crate) fn before(
        next: u64,
        read: impl Fn(u64) -> Result<Block, Error>,
    ) -> Result<Self, Error> {
        let Some(mut number) = next.checked_sub(1) else {
            return Ok(Self::default());
        };
        let first = read(0)?;
        let genesis = Governing::genesis(&first).map_err(|why| Error::Block(0, why))?;
        let mut block = read(number)?;
        let last_hash = block::hash(header(&block).map_err(|why| Error::Block(number, why))?);

        let mut position = Self { chain: Chain { next, head: None }, snapshots_reserved: false };
        loop {
            if let Some(found) = genesis.successor(number, &block).map(Arc::new) {
                position.chain.head.get_or_insert((last_hash, Arc::clone(&found)));
                if recorded(&block).first() == Some(&(Status::COMMITTED.0 as u8)) {
                    position.snapshots_reserved = found.config.reserves_snapshots();
                    break;
                }
            }
            let Some(previous) = number.checked_sub(1) else { break };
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
        Ok(Self { number: 0, config, genesis_hash: block::hash(header(block)?) })
    }

    /// The config in `block`, if it governs from there on.
    fn successor(&self, number: u64, block: &Block) -> Option<Self> {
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
        Status(recorded(&self.block).get(index).map_or(0, |status| (*status).into()))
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

/// The status bytes in a block. Empty if no committer has seen it.
pub(crate) fn recorded(block: &Block) -> &[u8] {
    block::slots(block).get(block::STATUSES_SLOT).map_or(&[], |slot| slot)
}

/// Replaces the status bytes, which no hash or signature covers.
pub(crate) fn record(block: &mut Block, statuses: Bytes) {
    let slots = block.metadata.as_mut().map(|metadata| &mut metadata.metadata);
    if let Some(slot) = slots.and_then(|slots| slots.get_mut(block::STATUSES_SLOT)) {
        *slot = statuses;
    }
}

fn header(block: &Block) -> Result<&BlockHeader, Invalid> {
    let complete = block::slots(block).len() >= block::SLOTS;
    block.header.as_ref().filter(|_| complete).ok_or(Invalid::Incomplete)
}

#[cfg(test)]
mod tests;
