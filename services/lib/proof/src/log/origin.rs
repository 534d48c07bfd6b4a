//! The name of a chain's log.

use std::fmt;

use selvage_tlog::VerifierKey;

use crate::Hex;

const PREFIX: &str = "selvage/";

/// The name of one history of a chain, and the first line of its checkpoints.
///
/// A log may never contradict what it has signed. A restored chain may, so it continues under a new
/// origin, which names the restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The hash of the chain's block 0.
    pub genesis: Hex,
    /// The hash of the chain's last restore, if it has had one.
    pub restore: Option<Hex>,
}

impl Origin {
    /// Parses an origin, or returns `None` if it is not that of a Selvage chain.
    pub fn parse(text: &str) -> Option<Self> {
        let hash = |text: &str| Hex::try_from(text.to_owned()).ok();
        let hashes = text.strip_prefix(PREFIX)?;
        Some(match hashes.split_once('/') {
            None => Self { genesis: hash(hashes)?, restore: None },
            Some((genesis, restore)) => {
                Self { genesis: hash(genesis)?, restore: Some(hash(restore)?) }
            }
        })
    }

    /// Returns the verifier key under which a checkpoint key signs for this origin.
    pub fn key(&self, public: [u8; 32]) -> VerifierKey {
        VerifierKey::of_log(&self.to_string(), public)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", self.genesis)?;
        self.restore.map_or(Ok(()), |restore| write!(f, "/{restore}"))
    }
}
