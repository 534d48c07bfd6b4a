//! The keys that may sign a chain's checkpoints, and the check of their signatures.

use selvage_ledger::BlockNumber;
use selvage_tlog::{Checkpoint, Note, VerifierKey, tree::Head};
use sha2::{Digest, Sha256};

use super::{CheckpointError, Origin};
use crate::{Config, ConfigPath, Hex};

/// The checkpoint keys of one chain.
#[derive(Clone, Debug)]
pub struct LogKeys {
    genesis: Hex,
    /// The number of each config block with the keys that it names, oldest first.
    periods: Vec<(BlockNumber, Vec<[u8; 32]>)>,
}

/// A checkpoint that its chain has signed.
#[derive(Clone, Debug)]
pub struct SignedCheckpoint {
    /// The history that the checkpoint belongs to.
    pub origin: Origin,
    /// The number of blocks, and the root hash of their tree.
    pub head: Head,
    /// The whole note, whose cosignatures have not been verified.
    pub note: Note,
    extensions: Vec<String>,
}

impl LogKeys {
    /// Returns the keys that the configs of `path` name.
    pub fn of(path: &ConfigPath) -> Self {
        let period = |it: &Config| (it.number(), it.channel().checkpoint_keys().collect());
        Self { genesis: path.genesis().hash(), periods: path.configs().map(period).collect() }
    }

    /// Trusts these verifier keys for checkpoints of any size, also after a restore. Returns `None`
    /// unless they are all keys of one Selvage chain.
    pub fn given(keys: &[VerifierKey]) -> Option<Self> {
        let genesis_of = |key: &VerifierKey| Some(Origin::parse(key.name())?.genesis);
        let genesis = genesis_of(keys.first()?)?;
        let periods = vec![(BlockNumber::GENESIS, keys.iter().map(VerifierKey::public).collect())];
        keys.iter().all(|key| genesis_of(key) == Some(genesis)).then_some(Self { genesis, periods })
    }

    /// Returns the public keys that may sign a checkpoint of `size` blocks, oldest first. They are
    /// those of the newest config among the blocks.
    pub fn at(&self, size: u64) -> &[[u8; 32]] {
        let period = self.periods.iter().rfind(|(block, _)| block.is_within(size));
        period.map_or(&[], |(_, keys)| keys)
    }

    /// Returns the first config block after `checkpoint` that names none of the keys that signed it.
    pub fn replaced_in(&self, checkpoint: &SignedCheckpoint) -> Option<BlockNumber> {
        let SignedCheckpoint { origin, head, note, .. } = checkpoint;
        let has_signed = |key: &[u8; 32]| matches!(note.verify(&origin.key(*key)), Ok(Some(_)));
        let mut later = self.periods.iter().filter(|(block, _)| !block.is_within(head.size));
        later.find(|(_, keys)| !keys.iter().any(has_signed)).map(|(block, _)| *block)
    }

    /// Parses a checkpoint, and verifies that this chain has signed it.
    pub fn open(&self, note: &str) -> Result<SignedCheckpoint, CheckpointError> {
        let note: Note = note.parse()?;
        let Checkpoint { origin, size, root, extensions } = note.text().parse()?;
        let own = Origin::parse(&origin).filter(|it| it.genesis == self.genesis);
        let origin = own.ok_or(CheckpointError::OtherLog(origin))?;
        let mut is_signed = false;
        for &public in self.at(size) {
            is_signed |= note.verify(&origin.key(public))?.is_some();
        }
        let signed = SignedCheckpoint { origin, head: Head { size, root }, note, extensions };
        is_signed.then_some(signed).ok_or(CheckpointError::Unsigned)
    }
}

impl SignedCheckpoint {
    /// Returns the SHA-256 of the whole note. It covers the chain's signature, so nobody else can
    /// know it before the chain has signed.
    pub fn digest(&self) -> Hex {
        Hex(Sha256::digest(self.note.to_string()).into())
    }

    /// Returns the extension line with which a chain states that a checkpoint was its newest after
    /// it had been shown `digest`.
    pub fn after_line(digest: Hex) -> String {
        format!("after {digest}")
    }

    /// Returns whether the chain states that it signed this checkpoint after `earlier`.
    pub fn is_after(&self, earlier: &Self) -> bool {
        self.extensions.contains(&Self::after_line(earlier.digest()))
    }
}
