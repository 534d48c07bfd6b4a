//! Evidence that a chain has forked or gone back, which anyone can check offline.
//!
//! It consists of two signed checkpoints, so only a holder of the chain's checkpoint key can make
//! it. A key that has since been replaced may have been stolen, so the verdict says if one signed.

use std::fmt;

use selvage_ledger::BlockNumber;
use selvage_tlog::tree::Head;
use serde::{Deserialize, Serialize};

use super::{KeySource, LogKeys, Observation, ObservationError, Origin, SignedCheckpoint};
use crate::{ConfigPath, Hex, PathError};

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

/// What some [`Evidence`] proves, and what it shows about who could have made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proven {
    /// How the two checkpoints contradict each other.
    pub breach: Breach,
    /// The config block that has replaced the key which signed one of them, if one is known.
    pub key_replaced_in: Option<BlockNumber>,
    /// The config block at which the known configs contradict each other, if they do.
    pub configs_differ_in: Option<BlockNumber>,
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
    /// Verifies both checkpoints, and returns what they prove. Each is held to the configs that come
    /// with either and to the `known` ones, so that leaving out a rotation does not revive a key.
    pub fn check(
        &self,
        source: &KeySource,
        known: Option<&ConfigPath>,
    ) -> Result<Proven, EvidenceError> {
        let mut configs_differ_in = None;
        let [earlier_keys, later_keys] = match source {
            KeySource::Given(keys) => [keys.clone(), keys.clone()],
            KeySource::Genesis(genesis) => {
                let verify = |field: &'static str, it: &Observation| {
                    ConfigPath::verify(genesis, &it.configs)
                        .map_err(|why| EvidenceError::Untrusted(field, why.into()))
                };
                let paths = [verify("earlier", &self.earlier)?, verify("later", &self.later)?];
                paths.clone().map(|mut path| {
                    for other in known.into_iter().chain(&paths) {
                        match path.merge(other) {
                            Ok(longer) => path = longer,
                            Err(PathError::Fork(block)) => configs_differ_in = Some(block),
                            Err(_) => {}
                        }
                    }
                    LogKeys::of(&path)
                })
            }
        };
        let open = |field: &'static str, keys: &LogKeys, it: &Observation| {
            keys.open(&it.note).map_err(|why| EvidenceError::Untrusted(field, why.into()))
        };
        let earlier = open("earlier", &earlier_keys, &self.earlier)?;
        let later = open("later", &later_keys, &self.later)?;
        let breach = Breach::between(&earlier, &later, self.prefix.as_ref())?;
        let key_replaced_in = later_keys.replaced_in(&later).or(earlier_keys.replaced_in(&earlier));
        Ok(Proven { breach, key_replaced_in, configs_differ_in })
    }
}

impl fmt::Display for Proven {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.breach)?;
        if let Some(block) = self.configs_differ_in {
            write!(f, ". Its admin has also signed two different configs by block {block}")?;
        }
        if let Some(block) = self.key_replaced_in {
            write!(
                f,
                ". But block {block} replaced a key that signed this, so a thief of the old key could \
                 have made it"
            )?;
        }
        Ok(())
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
    fn between(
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
