//! The chain's replicated configuration.

use crate::{error::Error, level::FORMAT_LEVEL};

/// The settings that all replicas of a chain must agree on. Only a journal entry changes them, so
/// they never depend on a replica's local files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChainConfig {
    /// The highest [format level](crate::level) whose formats the chain may use.
    pub format_level: u32,
}

impl Default for ChainConfig {
    fn default() -> Self {
        Self { format_level: 1 }
    }
}

impl ChainConfig {
    /// Returns whether the chain may use the formats of `level`.
    pub fn allows(&self, level: u32) -> bool {
        self.format_level >= level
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
