//! A checkpoint as an auditor keeps it, and the two ways in which an auditor can know its keys.

use serde::{Deserialize, Serialize};

use super::{CheckpointError, LogKeys, SignedCheckpoint};
use crate::{ConfigBlocks, ConfigPath, Genesis, PathError};

/// A checkpoint with what it takes to verify it offline.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Observation {
    /// The checkpoint, as a signed note.
    pub note: String,
    /// The chain's config blocks. They are left out if the auditor was given the keys.
    pub configs: ConfigBlocks,
}

/// Where an auditor gets a chain's checkpoint keys from.
#[derive(Clone, Debug)]
pub enum KeySource {
    /// From the config blocks that follow this block 0, so rotations are followed.
    Genesis(Genesis),
    /// From whoever runs the chain, as a witness does.
    Given(LogKeys),
}

/// Why an [`Observation`] is not a checkpoint of the chain.
#[derive(Debug, thiserror::Error)]
pub enum ObservationError {
    /// The config blocks are not valid.
    #[error(transparent)]
    Configs(#[from] PathError),
    /// The checkpoint is not valid.
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
}

impl KeySource {
    /// Verifies that the chain has signed the observed checkpoint.
    pub fn open(&self, observed: &Observation) -> Result<SignedCheckpoint, ObservationError> {
        self.open_after(observed, &ConfigBlocks::default())
    }

    /// Like [`Self::open`], but also refuses the keys that the `known` config blocks have replaced.
    pub fn open_after(
        &self,
        Observation { note, configs }: &Observation,
        known: &ConfigBlocks,
    ) -> Result<SignedCheckpoint, ObservationError> {
        Ok(match self {
            Self::Given(keys) => keys.open(note)?,
            Self::Genesis(genesis) => {
                let known = ConfigPath::verify(genesis, known)?;
                LogKeys::of(&ConfigPath::verify(genesis, configs)?.merge(&known)?).open(note)?
            }
        })
    }
}
