//! The path of config blocks from block 0, which says whose signature each block needs.
//!
//! A config block is signed by the orderer key and by the admin of the config before it. So the
//! thief of an orderer key cannot make up a config, but can still sign blocks, and show a path that
//! ends before the key was replaced. A verifier who [merges](ConfigPath::merge) that path with a
//! later one refuses every such block from the one before the change on.
//!
//! No path can refuse a forged block with an earlier number. That takes the hashes of the blocks in
//! between, which an audit checks, or a checkpoint from after the change.

use std::sync::Arc;

use selvage_ledger::{BlockNumber, block, merkle};
use selvage_policy::{BlockError, ChangeError, ConfigError, last_config_index};
use selvage_proto::common::{Block, BlockData};
use serde::{Deserialize, Serialize};

use crate::{Config, Genesis, ReceiptError, signed_block::SignedBlock, text::Base64};

/// Block 0 and the config blocks that follow it, all verified, with none left out. The chain may
/// have later ones. Cheap to clone.
#[derive(Clone, Debug)]
pub struct ConfigPath {
    genesis: Genesis,
    changes: Arc<Vec<Arc<Config>>>,
}

/// The config blocks after block 0, oldest first, as receipts and anchors carry them. They are not
/// verified.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ConfigBlocks(Vec<ConfigBlock>);

/// A config block in JSON. Every field is signed, or is recomputed from signed data and compared.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConfigBlock {
    block: SignedBlock,
    entry: Base64,
}

/// The reason why a config block does not continue a path.
#[derive(Debug, thiserror::Error)]
pub enum PathError {
    /// The block is malformed, or is not where the path needs one.
    #[error("config block {0} {1}")]
    Malformed(BlockNumber, &'static str),
    /// The orderer of the previous config has not signed the block.
    #[error("config block {0} is not signed by the orderer of the config before it")]
    Signature(BlockNumber, #[source] BlockError),
    /// The block's config cannot be used.
    #[error("config block {0} holds no usable config")]
    Config(BlockNumber, #[source] ConfigError),
    /// The previous config does not allow the change.
    #[error("config block {0} is not a change that the config before it allows")]
    Change(BlockNumber, #[source] ChangeError),
    /// Two paths have different config blocks. This is the first in which they differ.
    #[error("config block {0} contradicts the config blocks that are known")]
    Fork(BlockNumber),
}

impl ConfigBlock {
    pub(crate) fn of(block: &Block) -> Option<Self> {
        let [entry] = block::entries(block) else { return None };
        Some(Self { block: SignedBlock::of(block)?, entry: Base64(entry.clone()) })
    }
}

impl ConfigBlocks {
    /// Converts config blocks. Returns `None` if one is unsigned, or has not exactly one entry.
    pub fn of<'a>(blocks: impl IntoIterator<Item = &'a Block>) -> Option<Self> {
        blocks.into_iter().map(ConfigBlock::of).collect::<Option<_>>().map(Self)
    }

    pub(crate) fn as_slice(&self) -> &[ConfigBlock] {
        &self.0
    }

    /// Returns whether there are no blocks.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl ConfigPath {
    /// Returns the path that has only block 0.
    pub fn new(genesis: &Genesis) -> Self {
        Self { genesis: genesis.clone(), changes: Arc::default() }
    }

    /// Verifies the config blocks that follow `genesis`.
    pub fn verify(genesis: &Genesis, blocks: &ConfigBlocks) -> Result<Self, PathError> {
        let mut path = Self::new(genesis);
        blocks.0.iter().try_for_each(|block| path.extend(block))?;
        Ok(path)
    }

    /// Verifies the chain's next config block, and adds it. After an error, the path is unchanged.
    pub fn push(&mut self, block: &Block) -> Result<(), PathError> {
        let malformed = |what| PathError::Malformed(block::number(block), what);
        if last_config_index(block).ok() != Some(block::number(block)) {
            return Err(malformed("does not name itself as the last config"));
        }
        let block = ConfigBlock::of(block);
        self.extend(&block.ok_or_else(|| malformed("needs one entry, a stamp and a signature"))?)
    }

    pub(crate) fn extend(&mut self, next: &ConfigBlock) -> Result<(), PathError> {
        let (signed, previous) = (&next.block, self.latest());
        let (number, entries) = (BlockNumber(signed.number), vec![next.entry.0.clone()]);
        let holds =
            |is_true: bool, what| is_true.then_some(()).ok_or(PathError::Malformed(number, what));
        holds(number > previous.number(), "does not come after the config block before it")?;
        holds(
            signed.data_hash.0 == block::data_hash(&entries)
                && (signed.entries, signed.merkle_root.0) == (1, merkle::root(&entries)),
            "has an entry that does not match its header or its stamp",
        )?;
        let block = Block { data: Some(BlockData { data: entries }), ..signed.rebuild(number) };
        let channel = previous.channel();
        channel.verify_signatures(&block).map_err(|why| PathError::Signature(number, why))?;
        holds(signed.check_form().is_ok(), "has a hash or a signature that was altered")?;
        channel.verify_change(&next.entry.0).map_err(|why| PathError::Change(number, why))?;
        let config = Config::read(block).map_err(|why| PathError::Config(number, why))?;
        Arc::make_mut(&mut self.changes).push(Arc::new(config));
        Ok(())
    }

    /// Returns the longer of two paths, if it begins with the shorter one.
    pub fn merge(&self, other: &Self) -> Result<Self, PathError> {
        let mut pairs = self.configs().zip(other.configs());
        if let Some((ours, _)) = pairs.find(|(ours, theirs)| ours.hash() != theirs.hash()) {
            return Err(PathError::Fork(ours.number()));
        }
        Ok(if other.changes.len() > self.changes.len() { other } else { self }.clone())
    }

    /// Returns block 0.
    pub fn genesis(&self) -> &Genesis {
        &self.genesis
    }

    /// Returns the newest config.
    pub fn latest(&self) -> &Config {
        self.config(self.changes.len())
    }

    /// Iterates over the configs, starting with block 0.
    pub fn configs(&self) -> impl DoubleEndedIterator<Item = &Config> + ExactSizeIterator {
        (0..self.changes.len() + 1).map(|index| self.config(index))
    }

    fn config(&self, index: usize) -> &Config {
        index.checked_sub(1).map_or(&self.genesis.0, |change| &self.changes[change])
    }

    /// Returns the config under which `block` is signed, which is the last one before it.
    pub fn signer_of(&self, block: BlockNumber) -> &Config {
        self.config(self.changes.partition_point(|config| config.number() < block))
    }

    /// Returns the config in `block`, if it is one of the config blocks.
    pub fn config_in(&self, block: BlockNumber) -> Option<&Config> {
        let last = self.config(self.changes.partition_point(|config| config.number() <= block));
        (last.number() == block).then_some(last)
    }

    /// Returns the path without the config blocks after `block`.
    #[must_use]
    pub fn through(&self, block: BlockNumber) -> Self {
        let changes = self.changes.iter().take_while(|config| config.number() <= block);
        Self { genesis: self.genesis.clone(), changes: Arc::new(changes.cloned().collect()) }
    }

    /// Returns the config block that replaced the key which signs `block`, if the path has one.
    pub fn retired_at(&self, block: BlockNumber) -> Option<BlockNumber> {
        self.replacement(self.signer_of(block))
    }

    /// Returns the first config block after `old` that names another key for signing blocks.
    fn replacement(&self, old: &Config) -> Option<BlockNumber> {
        let mut later = self.configs().filter(|config| config.number() > old.number());
        later.find(|config| config.replaces_key_of(old)).map(Config::number)
    }

    /// Returns the config blocks after block 0.
    pub fn blocks(&self) -> ConfigBlocks {
        ConfigBlocks::of(self.changes.iter().map(|config| config.block()))
            .expect("the blocks were converted when they were verified")
    }

    /// Verifies the signature on `block` under the config in force there. If it is a config block,
    /// it must have its entries.
    pub(crate) fn check_signature(&self, block: &Block) -> Result<(), BlockError> {
        let config = self.signer_of(block::number(block));
        config.channel().verify_block(block, config.number())
    }

    /// Returns the config block that replaced the key with which `block` is signed, if that came
    /// before `block`.
    pub(crate) fn replacement_of_signer(&self, block: &Block) -> Option<BlockNumber> {
        let earlier = self.through(block::number(block).previous()?);
        let signs = |config: &&Config| config.channel().verify_signatures(block).is_ok();
        let last_valid = earlier.configs().rfind(signs)?;
        earlier.replacement(last_valid)
    }
}

impl SignedBlock {
    /// Verifies the signature under the config that `path` has for this block, and that every field
    /// matches what it covers.
    pub(crate) fn verify(&self, path: &ConfigPath) -> Result<(), ReceiptError> {
        let number = BlockNumber(self.number);
        let (signer, own) = (path.signer_of(number), path.config_in(number));
        let block = self.rebuild(own.unwrap_or(signer).number());
        if let Err(error) = signer.channel().verify_signatures(&block) {
            // A thief's block names the last config of the path that comes with it.
            let signs = |config: &&Config| {
                config.channel().verify_signatures(&self.rebuild(config.number())).is_ok()
            };
            let shown = path.configs().rfind(signs);
            let retired = shown.and_then(|it| path.replacement(it)).filter(|at| *at < number);
            return Err(retired.map_or(error.into(), ReceiptError::RetiredKey));
        }
        self.check_form()?;

        // The config blocks themselves fix their own hashes, and those of the blocks before them.
        let contradicts_own = own.is_some_and(|config| {
            SignedBlock::of(config.block())
                .is_none_or(|it| (it.hash, it.stamp_hash()) != (self.hash, self.stamp_hash()))
        });
        let next = self.number.checked_add(1).and_then(|it| path.config_in(BlockNumber(it)));
        let named = next.and_then(|config| SignedBlock::of(config.block()));
        let contradicts_next = named.is_some_and(|it| {
            (it.previous_hash, it.previous_stamp_hash) != (self.hash, self.stamp_hash())
        });
        match contradicts_own || contradicts_next {
            true => Err(ReceiptError::OtherHistory),
            false => Ok(()),
        }
    }
}
