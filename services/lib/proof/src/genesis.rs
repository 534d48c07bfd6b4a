//! A chain's block 0, which is the root of trust for every proof.

use std::sync::Arc;

use bytes::Bytes;
use selvage_ledger::{BlockNumber, Mismatch, Tip};
use selvage_policy::ConfigError;
use selvage_proto::common::Block;

use crate::{Config, Hex};

/// A chain's block 0. Its hash identifies the chain, and its config says who may sign blocks
/// until the first change. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Genesis(pub(crate) Arc<Config>);

/// The reason why some data is not a chain's block 0.
#[derive(Debug, thiserror::Error)]
pub enum GenesisError {
    /// The data is not a block.
    #[error("it is not a block in protobuf")]
    NotABlock,
    /// The data is a later block.
    #[error("it is block {0}, not block 0")]
    Number(BlockNumber),
    /// The block's entries do not match its header, so its hash does not cover its config.
    #[error("its entries do not have the hash in its header")]
    DataHash,
    /// The block holds no usable config.
    #[error(transparent)]
    Config(#[from] ConfigError),
}

impl Genesis {
    /// Decodes the content of a `genesis.block` file.
    pub fn decode(file: impl Into<Bytes>) -> Result<Self, GenesisError> {
        Self::new(&selvage_proto::decode(file.into()).or(Err(GenesisError::NotABlock))?)
    }

    /// Checks that `block` is a valid block 0, and reads its config.
    pub fn new(block: &Block) -> Result<Self, GenesisError> {
        Tip::default().check(block).map_err(|mismatch| match mismatch {
            Mismatch::Number(number) => GenesisError::Number(number),
            Mismatch::DataHash => GenesisError::DataHash,
            Mismatch::NoHeader | Mismatch::PreviousHash => GenesisError::NotABlock,
        })?;
        Ok(Self(Arc::new(Config::read(block.clone())?)))
    }

    /// Returns the hash of block 0.
    pub fn hash(&self) -> Hex {
        self.0.hash()
    }

    /// Returns the chain's channel id. It equals the chain's name if Fabric allows that name as a
    /// channel id.
    pub fn channel_id(&self) -> &str {
        self.0.channel().channel_id()
    }
}
