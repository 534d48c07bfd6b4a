//! The public key of an event's sender.

use std::{fmt, str::FromStr};

use aws_lc_rs::signature::{self as algorithms, ParsedPublicKey, VerificationAlgorithm};

/// A sender's public key: 32 bytes of Ed25519, or an ECDSA key in DER. It is parsed from and
/// displayed as hex.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signer(pub(crate) Vec<u8>);

impl Signer {
    /// Returns the key's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Parses the key for HieraChain's scheme, or returns `None` if it is not of a supported type.
    pub(crate) fn key(&self) -> Option<ParsedPublicKey> {
        const DER_SEQUENCE: u8 = 0x30;
        let candidates: &[&'static dyn VerificationAlgorithm] = match self.0.as_slice() {
            raw if raw.len() == 32 => &[&algorithms::ED25519],
            [DER_SEQUENCE, ..] => &[
                &algorithms::ECDSA_P256_SHA256_ASN1,
                &algorithms::ECDSA_P256K1_SHA256_ASN1,
                &algorithms::ECDSA_P384_SHA256_ASN1,
                &algorithms::ECDSA_P521_SHA256_ASN1,
            ],
            _ => &[],
        };
        candidates.iter().find_map(|&algorithm| ParsedPublicKey::new(algorithm, &self.0).ok())
    }
}

/// The error for text that is not a [`Signer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("Input should be a public key in hex: 32 bytes of Ed25519, or an ECDSA key in DER")]
pub struct NotASigner;

impl FromStr for Signer {
    type Err = NotASigner;

    fn from_str(text: &str) -> Result<Self, NotASigner> {
        unhex(text).map(Self).filter(|signer| signer.key().is_some()).ok_or(NotASigner)
    }
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{}", hex::encode(&self.0))
    }
}

/// Decodes hex digits that may have the prefix `0x`.
pub(crate) fn unhex(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("0x").unwrap_or(text)).ok()
}
