//! New keys, certificates and genesis blocks, and signing with them.
//!
//! Keys come from the operating system's randomness. Time is always an argument, and the
//! certificates of an MSP never expire, as no committer would notice if they did.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod authority;
mod chain;
mod channel;
mod endorser;
mod key;
mod organization;
pub mod rule;
mod signer;

use std::{io, path::PathBuf};

pub use authority::{Authority, Credential, Validity, tls_names};
pub use chain::{ChainIdentity, file};
pub use channel::{Channel, Orderer};
pub use endorser::{Endorser, create_namespace};
pub use key::{EddsaKey, Key, is_signed_by};
pub use organization::{Organization, Role};
use selvage_policy::ConfigError;
pub use signer::Signer;

/// Why given keys, certificates or names cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A private key cannot be read.
    #[error("expected an unencrypted ECDSA P-256 private key in PEM")]
    Key,
    /// A certificate cannot be read.
    #[error("expected an X.509 certificate in PEM")]
    Certificate,
    /// A key and a certificate do not belong together.
    #[error("the private key is not that of the certificate")]
    Mismatch,
    /// A certificate cannot be issued, as for a name that is not ASCII.
    #[error("cannot issue the certificate")]
    Issue(#[from] rcgen::Error),
    /// A channel config cannot be used.
    #[error("the channel config cannot be used")]
    Config(#[from] ConfigError),
    /// A genesis block is something else, or damaged.
    #[error("expected an intact block 0 in protobuf")]
    Genesis,
    /// The chain's blocks would be refused.
    #[error("this certificate alone does not satisfy the genesis block's policy BlockValidation")]
    NotOrderer,
    /// A namespace id is not allowed.
    #[error("expected a namespace id: 1 to 60 characters of a-z, 0-9 and _")]
    Namespace,
    /// Block 1 would not create the namespace of events.
    #[error("setup.envelope does not create {0:?}, which the file namespace names for events")]
    Setup(String),
    /// A chain's identity was written by a newer release.
    #[error("the chain's identity has format {0:?}, and this release reads only format 1")]
    Format(String),
    /// A required file is absent.
    #[error("{0} is missing")]
    Missing(String),
    /// The named file has the given fault.
    #[error("cannot use {0}")]
    File(String, #[source] Box<Error>),
    /// The file system refused.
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

/// A file's text, without the byte order mark that some editors put first.
fn text(file: &[u8]) -> String {
    String::from_utf8_lossy(file).trim_start_matches('\u{feff}').into()
}

#[cfg(test)]
mod tests;
