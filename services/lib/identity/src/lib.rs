//! Generates keys, certificates and genesis blocks, and signs with the keys.
//!
//! Keys come from the operating system's randomness. Nothing here reads the clock. The certificates
//! of an MSP never expire, because committers ignore their expiry anyway.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod authority;
mod certificate;
mod chain;
mod channel;
mod endorser;
mod key;
mod organization;
pub mod rule;
mod signer;

use std::{io, path::PathBuf};

pub use authority::{Authority, Credential, Validity};
pub use certificate::tls_names;
pub use chain::{ChainIdentity, file};
pub use channel::{Channel, Orderer};
pub use endorser::{Endorser, create_namespace};
pub use key::{EddsaKey, Key, is_signed_by};
pub use organization::{Organization, Role};
use selvage_policy::ConfigError;
pub use signer::Signer;

/// Why the supplied keys, certificates or names cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A private key cannot be read.
    #[error("expected an unencrypted ECDSA P-256 private key in PEM")]
    Key,
    /// A certificate cannot be read.
    #[error("expected an X.509 certificate in PEM")]
    Certificate,
    /// A key and a certificate do not belong together.
    #[error("the private key does not belong to the certificate")]
    Mismatch,
    /// A certificate cannot be issued, for example because a name is not ASCII.
    #[error("cannot issue the certificate")]
    Issue(#[from] rcgen::Error),
    /// A channel config cannot be used.
    #[error("the channel config cannot be used")]
    Config(#[from] ConfigError),
    /// The genesis file is damaged, or is not a block 0.
    #[error("expected an intact block 0 in protobuf")]
    Genesis,
    /// Blocks signed by this orderer would be refused.
    #[error("this certificate alone does not satisfy the genesis block's policy BlockValidation")]
    NotOrderer,
    /// A namespace id is not allowed.
    #[error("expected a namespace id: 1 to 60 characters of a-z, 0-9 and _")]
    Namespace,
    /// Block 1 would not create the namespace for events.
    #[error("setup.envelope does not create {0:?}, which the file namespace names for events")]
    Setup(String),
    /// A chain's identity was written by a newer release.
    #[error("the chain's identity has format {0:?}, and this release reads only format 1")]
    Format(String),
    /// A required file is absent.
    #[error("{0} is missing")]
    Missing(String),
    /// The named file cannot be used, for the given reason.
    #[error("cannot use {0}")]
    File(String, #[source] Box<Error>),
    /// A file system operation failed.
    #[error("cannot access {0}")]
    Io(PathBuf, #[source] io::Error),
}

impl Error {
    fn in_file(name: impl ToString) -> impl FnOnce(Self) -> Self {
        move |cause| Self::File(name.to_string(), cause.into())
    }

    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io(path.into(), cause)
    }
}

/// Decodes a file's text, without the byte order mark that some editors add.
fn text(file: &[u8]) -> String {
    String::from_utf8_lossy(file).trim_start_matches('\u{feff}').into()
}

#[cfg(test)]
mod tests;
