//! Block verification: hashes, links and the orderers' signatures.
//!
//! A config becomes the *active* config for the blocks after it if it is valid, is the only entry
//! in its block, and keeps the channel id. Its status does not matter, so verification never waits
//! for a commit.

use std::{sync::Arc, time::SystemTime};

use bytes::Bytes;
use selvage_ledger::{BlockNumber, Hash, Mismatch, Status, Tip, block, envelope};
use selvage_policy::{BlockError, ChangeError, ChannelConfig, ConfigError};
use selvage_proto::{
    common::{Block, BlockHeader},
    selvage::v1,
};

use crate::spans::BlockSpans;

/// Verifies a chain's blocks in order. The default value expects block 0.
#[derive(Clone, Debug, Default)]
pub struct ChainVerifier {
    pub(crate) tip: Tip,
    /// The config against which the next block is verified. It is `None` before block 0.
    pub(crate) active_config: Option<Arc<ActiveConfig>>,
}

/// A channel config against which blocks are verified.
#[derive(Debug)]
pub(crate) struct ActiveConfig {
    /// The number of the block that holds the config.
    pub number: BlockNumber,
    pub config: ChannelConfig,
    genesis_hash: Hash,
}

/// A block that a [`ChainVerifier`] has accepted.
#[derive(Clone, Debug)]
pub struct Verified {
    pub(crate) block: Block,
    pub(crate) number: BlockNumber,
    pub(crate) hash: Hash,
    pub(crate) spans: BlockSpans,
    /// When the block arrived from an orderer. It is `None` for a block that was read from disk.
    pub(crate) arrived: Option<SystemTime>,
    /// The active config after this block.
    active_config: Arc<ActiveConfig>,
}

/// Why a block is not a valid next block of the chain.
#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    /// The block lacks its header, its data or a metadata slot.
    #[error("it lacks its header, its data or some of its {} metadata slots", block::SLOTS)]
    Incomplete,
    /// The block has this number, which is not the expected one.
    #[error("it has the number {0}")]
    Number(BlockNumber),
    /// The block's previous hash is wrong, and its signatures are not valid either.
    #[error("the hash chain is broken: its previous hash is not that of the block before it")]
    PreviousHash,
    /// The block's previous hash is wrong, but the orderers did sign it. They follow another chain
    /// than the preceding blocks.
    #[error(
        "the hash chain is broken: it is validly signed, but the block before it belongs to another \
         chain or was changed"
    )]
    Fork,
    /// The block's entries do not match the data hash in its header.
    #[error("its entries do not match its data hash")]
    DataHash,
    /// The block's signatures do not satisfy the active config.
    #[error("its block signature is not valid")]
    Signatures(#[from] BlockError),
    /// The block changes a SubChain's config, and the admin has not allowed that.
    #[error("it holds a config that may not replace the active one")]
    Change(#[from] ChangeError),
    /// Block 0 does not hold a valid channel config.
    #[error("a chain must begin with a usable channel config")]
    Genesis(#[source] ConfigError),
}

impl ChainVerifier {
    /// Returns the number of the next block to verify.
    pub fn next(&self) -> BlockNumber {
        self.tip.next
    }

    /// Verifies the next block and advances past it. If the block is invalid, the verifier does not
    /// change.
    pub fn extend(&mut self, block: Block) -> Result<Verified, Invalid> {
        // Check the previous hash first, because a mismatch there may reveal a fork.
        self.check_header(&block)?;
        block.data.as_ref().ok_or(Invalid::Incomplete)?;
        let header = self.tip.check(&block).map_err(|mismatch| self.refusal(mismatch, &block))?;
        let (number, hash) = (self.tip.next, block::hash(header));
        let active_config = match self.active_config() {
            None => Arc::new(ActiveConfig::genesis(&block)?),
            Some(current) => {
                current.config.verify_block(&block, current.number)?;
                current.check_change(&block)?;
                current.successor(number, &block).map_or_else(|| Arc::clone(current), Arc::new)
            }
        };
        self.tip = Tip { next: number.next(), hash: Some(hash) };
        self.active_config = Some(Arc::clone(&active_config));
        let spans = BlockSpans::default();
        Ok(Verified { block, number, hash, spans, arrived: None, active_config })
    }

    /// Returns whether `block` has a validly signed header for the next block, which proves that
    /// the block exists. Its entries are not needed.
    pub(crate) fn is_next_header(&self, block: &Block) -> bool {
        let signed = |current: &Arc<ActiveConfig>| current.config.verify_signatures(block).is_ok();
        self.check_header(block).is_ok() && self.active_config().is_none_or(signed)
    }

    pub(crate) fn active_config(&self) -> Option<&Arc<ActiveConfig>> {
        self.active_config.as_ref()
    }

    fn check_header(&self, block: &Block) -> Result<(), Invalid> {
        header(block)?;
        self.tip.check_header(block).map(drop).map_err(|mismatch| self.refusal(mismatch, block))
    }

    fn refusal(&self, mismatch: Mismatch, block: &Block) -> Invalid {
        let is_signed =
            |current: &Arc<ActiveConfig>| current.config.verify_signatures(block).is_ok();
        match mismatch {
            Mismatch::NoHeader => Invalid::Incomplete,
            Mismatch::Number(number) => Invalid::Number(number),
            Mismatch::DataHash => Invalid::DataHash,
            Mismatch::PreviousHash if self.active_config().is_some_and(is_signed) => Invalid::Fork,
            Mismatch::PreviousHash => Invalid::PreviousHash,
        }
    }
}

impl ActiveConfig {
    pub(crate) fn genesis(block: &Block) -> Result<Self, Invalid> {
        let config = ChannelConfig::from_block(block).map_err(Invalid::Genesis)?;
        Ok(Self { number: BlockNumber::GENESIS, config, genesis_hash: block::hash(header(block)?) })
    }

    /// On a SubChain, checks that a config in `block` is its only entry, and that this config's admin
    /// has signed it. The orderer's key alone then cannot replace the policies.
    fn check_change(&self, block: &Block) -> Result<(), ChangeError> {
        let entries = block::entries(block);
        if self.config.owner().is_none() || !entries.iter().any(|entry| envelope::is_config(entry))
        {
            return Ok(());
        }
        let [entry] = entries else { return Err(ChangeError::Envelope) };
        self.config.verify_change(entry).map(drop)
    }

    /// Returns the config in `block`, if it replaces this one as the active config.
    pub(crate) fn successor(&self, number: BlockNumber, block: &Block) -> Option<Self> {
        let config = ChannelConfig::from_block(block).ok()?;
        let same_channel = config.channel_id() == self.config.channel_id();
        same_channel.then_some(Self { number, config, genesis_hash: self.genesis_hash })
    }
}

impl Verified {
    pub(crate) fn entries(&self) -> &[Bytes] {
        block::entries(&self.block)
    }

    /// Returns the status that the block already records for entry `index`, or `UNSPECIFIED` if it
    /// has none.
    pub(crate) fn recorded(&self, index: usize) -> Status {
        Status(block::statuses(&self.block).get(index).map_or(0, |status| (*status).into()))
    }

    /// Returns the config that is active after this block.
    pub(crate) fn active_config(&self) -> &ChannelConfig {
        &self.active_config.config
    }

    /// Returns the number of the block that holds [`Self::active_config`].
    pub(crate) fn config_block(&self) -> BlockNumber {
        self.active_config.number
    }

    /// Returns the config in this block, if it is the active config from here on.
    pub(crate) fn config(&self) -> Option<&ChannelConfig> {
        (self.active_config.number == self.number).then_some(&self.active_config.config)
    }

    /// Returns whether snapshot namespaces are reserved after this block, if it holds an active config
    /// and that config has the `status` `COMMITTED`.
    pub(crate) fn reserves_snapshots(&self, status: Status) -> Option<bool> {
        self.config().filter(|_| status == Status::COMMITTED).map(ChannelConfig::reserves_snapshots)
    }

    /// Returns the channel id and genesis hash of the block's chain.
    pub(crate) fn chain(&self) -> v1::Chain {
        let channel_id = self.active_config.config.channel_id().into();
        let genesis_hash = Bytes::copy_from_slice(&self.active_config.genesis_hash);
        v1::Chain { channel_id, genesis_hash }
    }

    /// Returns the approximate memory that the block uses.
    pub(crate) fn bytes(&self) -> usize {
        let parts = self.entries().iter().chain(block::slots(&self.block));
        size_of::<Self>() + parts.map(|part| size_of::<Bytes>() + part.len()).sum::<usize>()
    }
}

/// Returns the header of `block`, if it has one and has all of its metadata slots.
pub(crate) fn header(block: &Block) -> Result<&BlockHeader, Invalid> {
    let complete = block::slots(block).len() >= block::SLOTS;
    block.header.as_ref().filter(|_| complete).ok_or(Invalid::Incomplete)
}

#[cfg(test)]
mod tests;
