//! Block 0, from which all trust starts.

use bytes::Bytes;
use selvage_ledger::{BlockNumber, Mismatch, Tip, block};
use selvage_policy::{BlockError, ChannelConfig, ConfigError};
use selvage_proto::common::Block;

use crate::Hex;

/// A chain's block 0. Its hash names the chain, and its config says who may sign blocks.
#[derive(Debug)]
pub struct Genesis {
    hash: Hex,
    config: ChannelConfig,
}

/// Why something is not a chain's block 0.
#[derive(Debug, thiserror::Error)]
pub enum GenesisError {
    /// It is some other kind of file.
    #[error("it is not a block in protobuf")]
    NotABlock,
    /// It is a later block.
    #[error("it is block {0}, not block 0")]
    Number(BlockNumber),
    /// Its hash does not cover its config.
    #[error("its entries do not have the hash in its header")]
    DataHash,
    /// It holds no usable config.
    #[error(transparent)]
    Config(#[from] ConfigError),
}

impl Genesis {
    /// Reads a `genesis.block` file.
    pub fn decode(file: impl Into<Bytes>) -> Result<Self, GenesisError> {
        Self::new(&selvage_proto::decode(file.into()).or(Err(GenesisError::NotABlock))?)
    }

    /// Takes `block` as a chain's first.
    pub fn new(block: &Block) -> Result<Self, GenesisError> {
        let header = Tip::default().check(block).map_err(|mismatch| match mismatch {
            Mismatch::Number(number) => GenesisError::Number(number),
            Mismatch::DataHash => GenesisError::DataHash,
            Mismatch::NoHeader | Mismatch::PreviousHash => GenesisError::NotABlock,
        })?;
        Ok(Self { hash: Hex(block::hash(header)), config: ChannelConfig::from_block(block)? })
    }

    /// Its hash.
    pub fn hash(&self) -> Hex {
        self.hash
    }

    /// The chain's channel id, which is its name wherever Fabric allows that name.
    pub fn channel_id(&self) -> &str {
        self.config.channel_id()
    }

    /// Checks the signature on a block's header and stamp. Block 0 is a SubChain's only config.
    pub(crate) fn check_signature(&self, block: &Block) -> Result<(), BlockError> {
        self.config.verify_block(block, BlockNumber::GENESIS)
    }
}
