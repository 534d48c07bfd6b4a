//! A config block that has been verified, and the config that it holds.

use selvage_ledger::{BlockNumber, block};
use selvage_policy::{ChannelConfig, ConfigError};
use selvage_proto::common::Block;

use crate::Hex;

/// One of a chain's config blocks, which says who may sign the blocks after it.
#[derive(Debug)]
pub struct Config {
    block: Block,
    hash: Hex,
    channel: ChannelConfig,
}

impl Config {
    /// Reads the config in `block`, whose hashes and signatures the caller checks.
    pub(crate) fn read(block: Block) -> Result<Self, ConfigError> {
        let header = block.header.as_ref().ok_or(ConfigError::NotConfigBlock)?;
        let (hash, channel) = (Hex(block::hash(header)), ChannelConfig::from_block(&block)?);
        Ok(Self { block, hash, channel })
    }

    /// Returns the block's number.
    pub fn number(&self) -> BlockNumber {
        block::number(&self.block)
    }

    /// Returns the block's hash.
    pub fn hash(&self) -> Hex {
        self.hash
    }

    /// Returns the block.
    pub fn block(&self) -> &Block {
        &self.block
    }

    /// Returns the config, which names the chain's organisations and keys.
    pub fn channel(&self) -> &ChannelConfig {
        &self.channel
    }

    /// Returns whether this config names another key for signing blocks than `other` does. A new
    /// certificate for the same key is no such change.
    pub(crate) fn replaces_key_of(&self, other: &Self) -> bool {
        self.channel.orderer_key() != other.channel.orderer_key()
    }
}
