//! The scopes, which say which routes an API key or a token may call.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, de};

/// The scopes that read every party's events.
pub const READERS: &[Scope] = &[Scope::Chains, Scope::Read];
/// The scopes that read at least their own party's events.
pub const PARTIES: &[Scope] = &[Scope::Events, Scope::Chains, Scope::Read];

/// A permission that an API key or a token can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Submit events, and read the events of the key's own party.
    Events,
    /// Read chains and state, and change nothing.
    Read,
    /// Read chains and state, create chains, and submit signed events.
    Chains,
    /// Anchor a chain.
    Proofs,
    /// Copy a chain to a backup.
    Backup,
    /// Erase the erasable values of any party's events.
    Erase,
    /// Control a chain, and back it up.
    Admin,
    /// Do everything.
    All,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Scope {
    type Err = de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(de::value::StrDeserializer::new(name))
    }
}
