//! The chain's replicated configuration.

use std::sync::Arc;

use selvage_ledger::{block, envelope};
use selvage_proto::{common::Block, selvage::v1::raft::Snapshot};

use crate::{error::Error, level::FORMAT_LEVEL};

/// The settings that all replicas of a chain must agree on. Only a journal entry changes them, so
/// they never depend on a replica's local files.
#[derive(Clone, Debug, PartialEq)]
pub struct ChainConfig {
    /// The highest [format level](crate::level) whose formats the chain may use.
    pub format_level: u32,
    /// The numbers of the config blocks after block 0, in order.
    pub config_blocks: Arc<[u64]>,
    /// The last of those blocks. It names the keys and the organisations in force.
    pub latest: Option<Arc<Block>>,
}

impl Default for ChainConfig {
    fn default() -> Self {
        Self { format_level: 1, config_blocks: Arc::default(), latest: None }
    }
}

impl ChainConfig {
    /// Returns whether the chain may use the formats of `level`.
    pub fn allows(&self, level: u32) -> bool {
        self.format_level >= level
    }

    /// Returns whether `block` is a config block after block 0.
    pub fn is_changed_by(block: &Block) -> bool {
        matches!(block::entries(block), [only] if envelope::is_config(only))
            && block::number(block).0 > 0
    }

    /// Takes the chain's next block into account, which matters only if it is a config block.
    pub fn note_block(&mut self, block: &Block) {
        if Self::is_changed_by(block) {
            let number = block::number(block).0;
            self.config_blocks = self.config_blocks.iter().copied().chain([number]).collect();
            self.latest = Some(block.clone().into());
        }
    }

    /// Returns a snapshot that has only the config's fields.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            format_level: self.format_level,
            config_blocks: self.config_blocks.to_vec(),
            latest_config: self.latest.as_deref().cloned(),
            ..Snapshot::default()
        }
    }

    /// Reads the config in a snapshot. Fails if this release does not support its format level.
    pub(crate) fn restore(snapshot: &Snapshot) -> Result<Self, Error> {
        let config_blocks = snapshot.config_blocks[..].into();
        let latest = snapshot.latest_config.clone().map(Arc::new);
        Self { config_blocks, latest, ..Self::default() }.raised_to(snapshot.format_level)
    }

    /// Raises the format level to `level`, unless it is already higher. Fails if this release does
    /// not support `level`.
    pub(crate) fn raised_to(mut self, level: u32) -> Result<Self, Error> {
        if level > FORMAT_LEVEL {
            return Err(Error::UnknownLevel(level));
        }
        self.format_level = self.format_level.max(level);
        Ok(self)
    }
}

/// Returns the id of the event that records the config with this sequence number.
pub fn config_event_id(sequence: u64) -> String {
    format!("SYSTEM:config-changed:{sequence}")
}
