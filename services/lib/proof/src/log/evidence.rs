//! Evidence that a chain has forked or gone back, which anyone can check offline.
//!
//! It consists of two checkpoints that the chain has signed, so its bearer cannot make it up.

use std::fmt;

use selvage_tlog::tree::Head;
use serde::{Deserialize, Serialize};

use super::{KeySource, Observation, ObservationError, Origin, SignedCheckpoint};
use crate::Hex;

/// Two checkpoints that contradict each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    /// The checkpoint that was seen first.
    pub earlier: Observation,
    /// The checkpoint that does not continue it.
    pub later: Observation,
    /// If `later` has more blocks, how its tree begins.
    pub prefix: Option<Prefix>,
}

/// The root that a tree had at a smaller size, and the consistency proof from there.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prefix {
    /// The root at the smaller size.
    pub root: Hex,
    /// RFC 6962's consistency proof.
    pub proof: Vec<Hex>,
}

/// What two checkpoints prove against a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// The chain has signed two histories, which differ within this many blocks.
    Fork(u64),
    /// The chain has signed one size, and afterwards a smaller one as its newest.
    Rollback {
        /// The size that it signed first.
        from: u64,
        /// The size that it signed afterwards.
        to: u64,
    },
    /// The chain has signed under two origins, of which this is the later checkpoint's.
    Restore(Origin),
}

/// Why some [`Evidence`] proves nothing.
#[derive(Debug, thiserror::Error)]
pub enum EvidenceError {
    /// The chain has not signed the checkpoint in this field.
    #[error("its {0} checkpoint cannot be trusted")]
    Untrusted(&'static str, #[source] ObservationError),
    /// The prefix is missing, or is not that of the later checkpoint's tree.
    #[error("it does not prove how the tree of its later checkpoint begins")]
    Prefix,
    /// The later checkpoint is smaller, and does not name the earlier one.
    #[error("it does not prove that the smaller checkpoint was signed after the larger")]
    Unordered,
    /// The later checkpoint continues the earlier one.
    #[error("its two checkpoints agree")]
    Consistent,
}

impl Evidence {
    /// Verifies both checkpoints, and returns what they prove.
    pub fn check(&self, keys: &KeySource) -> Result<Breach, EvidenceError> {
        let open = |field, it| keys.open(it).map_err(|why| EvidenceError::Untrusted(field, why));
        let (earlier, later) = (open("earlier", &self.earlier)?, open("later", &self.later)?);
        Breach::between(&earlier, &later, self.prefix.as_ref())
    }
}

impl Prefix {
    /// Returns whether this is how the tree with `head` began when it had `size` leaves.
    pub fn is_of(&self, head: &Head, size: u64) -> bool {
        let proof = Vec::from_iter(self.proof.iter().map(|hash| hash.0));
        head.extends(&Head { size, root: self.root.0 }, &proof)
    }
}

impl Breach {
    /// Compares two signed checkpoints. `prefix` is needed if the later one is the larger.
    pub fn between(
        earlier: &SignedCheckpoint,
        later: &SignedCheckpoint,
        prefix: Option<&Prefix>,
    ) -> Result<Self, EvidenceError> {
        let (from, to) = (earlier.head.size, later.head.size);
        if earlier.origin != later.origin {
            return Ok(Self::Restore(later.origin));
        }
        if to < from {
            let rollback = later.is_after(earlier).then_some(Self::Rollback { from, to });
            return rollback.ok_or(EvidenceError::Unordered);
        }
        let root = match prefix {
            None if to == from => later.head.root,
            Some(prefix) if prefix.is_of(&later.head, from) => prefix.root.0,
            _ => return Err(EvidenceError::Prefix),
        };
        (root != earlier.head.root).then_some(Self::Fork(from)).ok_or(EvidenceError::Consistent)
    }

    /// Returns a word for the kind of breach.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Fork(_) => "fork",
            Self::Rollback { .. } => "rollback",
            Self::Restore(_) => "restore",
        }
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fork(size) => write!(
                f,
                "the chain has forked: it has signed two different histories of its first {size} \
                 blocks"
            ),
            Self::Rollback { from, to } => write!(
                f,
                "the chain was rolled back: it signed {from} blocks, and afterwards that it has {to}"
            ),
            Self::Restore(Origin { restore: Some(hash), .. }) => write!(
                f,
                "the chain has forked: it has left one history for that of the restore {hash}"
            ),
            Self::Restore(Origin { restore: None, .. }) => f.write_str(
                "the chain has forked: it has signed a history with a restore, and one without",
            ),
        }
    }
}
