//! Witness policies, which say how many of which witnesses must have cosigned a checkpoint.

use std::cmp::Reverse;

use crate::{Note, NoteError, VerifierKey};

/// A set of witnesses, and the number of them that must cosign.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    keys: Vec<VerifierKey>,
    threshold: usize,
}

/// The cosignatures with which a note meets a policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cosigned {
    /// The names of the policy's witnesses that have cosigned, in the policy's order.
    pub witnesses: Vec<String>,
    /// The latest Unix time at or after which enough of them cosigned, by their own clocks.
    pub time: u64,
}

/// Why some keys and a threshold are not a policy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PolicyError {
    /// The threshold is 0, or higher than the number of witnesses.
    #[error("the threshold is {0}, and must be from 1 to the number of witnesses, which is {1}")]
    Threshold(usize, usize),
    /// Two keys have the same name or the same public key, so one witness could count twice.
    #[error("the witness {0} has the same name or public key as another")]
    Repeated(String),
}

/// Why a note does not meet a policy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unwitnessed {
    /// A cosignature in the name of one of the witnesses is not valid.
    #[error(transparent)]
    Invalid(#[from] NoteError),
    /// Too few of the witnesses have cosigned.
    #[error(
        "it has {found} of the {threshold} cosignatures that are required, and none from {}",
        missing.join(" or ")
    )]
    TooFew {
        /// The number of witnesses that have cosigned.
        found: usize,
        /// The number that must.
        threshold: usize,
        /// The names of the others.
        missing: Vec<String>,
    },
}

impl Policy {
    /// Returns the policy that `threshold` of these witnesses must cosign, or by default all.
    pub fn new(keys: Vec<VerifierKey>, threshold: Option<usize>) -> Result<Self, PolicyError> {
        let threshold = threshold.unwrap_or(keys.len());
        if !(1..=keys.len()).contains(&threshold) {
            return Err(PolicyError::Threshold(threshold, keys.len()));
        }
        for (index, key) in keys.iter().enumerate() {
            if keys[..index].iter().any(|it| it.name() == key.name() || it.public() == key.public())
            {
                return Err(PolicyError::Repeated(key.name().into()));
            }
        }
        Ok(Self { keys: keys.into_iter().map(VerifierKey::for_cosignatures).collect(), threshold })
    }

    /// Returns the witnesses' keys, in the order in which they were given.
    pub fn keys(&self) -> &[VerifierKey] {
        &self.keys
    }

    /// Returns how many of the witnesses must cosign.
    pub fn threshold(&self) -> usize {
        self.threshold
    }

    /// Verifies the witnesses' cosignatures on `note`, and that there are enough of them.
    pub fn check(&self, note: &Note) -> Result<Cosigned, Unwitnessed> {
        let (mut witnesses, mut missing, mut times) = (Vec::new(), Vec::new(), Vec::new());
        for key in &self.keys {
            let time = note.verify(key)?;
            let names = if time.is_some() { &mut witnesses } else { &mut missing };
            names.push(key.name().to_owned());
            times.extend(time);
        }
        times.sort_unstable_by_key(|time| Reverse(*time));
        match times.get(self.threshold - 1) {
            Some(&time) => Ok(Cosigned { witnesses, time }),
            None => {
                Err(Unwitnessed::TooFew { found: times.len(), threshold: self.threshold, missing })
            }
        }
    }
}
