//! Encodes hashes and bytes as JSON strings. Each value has exactly one valid spelling, so every
//! change to the text is detected.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use selvage_ledger::Hash;
use serde::{Deserialize, Serialize};

/// The error for text that is not the valid spelling of any value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TextError {
    /// The text is not a [`Hex`].
    #[error("expected 64 hex digits in lower case")]
    Hex,
    /// The text is not padded base64.
    #[error("expected base64")]
    Base64,
}

/// A hash that is written as 64 hex digits in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Hex(pub Hash);

impl Hex {
    pub(crate) fn from_slice(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub(crate) fn to_bytes(self) -> Bytes {
        Bytes::from_owner(self.0)
    }
}

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl From<Hex> for String {
    fn from(hash: Hex) -> Self {
        hash.to_string()
    }
}

impl TryFrom<String> for Hex {
    type Error = TextError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let hash = hex::decode(&text).ok().and_then(|bytes| Self::from_slice(&bytes));
        hash.filter(|hash| hash.to_string() == text).ok_or(TextError::Hex)
    }
}

/// Bytes that are written in padded base64.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Base64(pub(crate) Bytes);

impl From<Base64> for String {
    fn from(Base64(bytes): Base64) -> Self {
        BASE64_STANDARD.encode(bytes)
    }
}

impl TryFrom<String> for Base64 {
    type Error = TextError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(|bytes| Self(bytes.into())).or(Err(TextError::Base64))
    }
}
