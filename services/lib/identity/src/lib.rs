//! Generates keys, certificates, genesis blocks and config changes, and signs with the keys.
//!
//! Keys come from the operating system's randomness. Nothing here reads the clock. The certificates
//! of an MSP never expire, because committers ignore their expiry anyway.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod active;
mod authority;
mod certificate;
mod chain;
mod change;
mod channel;
mod checkpoint_key;
mod directory;
mod draft;
mod endorser;
pub mod file;
mod key;
mod keyring;
mod member;
mod organization;
pub mod rule;
mod signer;

use std::{io, path::PathBuf};

pub use active::ActiveKeys;
pub use authority::{Authority, Credential, Validity};
pub use certificate::tls_names;
pub use chain::ChainIdentity;
pub use change::Change;
pub use channel::{Channel, Orderer};
pub use checkpoint_key::CheckpointKey;
pub use endorser::{Endorser, create_namespace};
pub use key::{EddsaKey, Key, is_signed_by};
pub use keyring::ClusterKey;
pub use member::{Member, member_of, pem_blocks};
pub use organization::{Organization, Role};
pub use selvage_policy::KeyRole;
use selvage_policy::{ChangeError, ConfigError};
pub use signer::Signer;

/// Why the supplied keys, certificates or names cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A private key cannot be read.
    #[error("expected an unencrypted ECDSA P-256 private key in PEM")]
    Key,
    /// A checkpoint key cannot be read.
    #[error("expected an unencrypted Ed25519 private key in PEM")]
    CheckpointKey,
    /// A cluster key cannot be read.
    #[error("expected 64 hexadecimal digits on each line")]
    ClusterKey,
    /// A certificate cannot be read.
    #[error("expected an X.509 certificate in PEM")]
    Certificate,
    /// A revocation list cannot be read.
    #[error("expected an X.509 revocation list in PEM")]
    RevocationList,
    /// A key and a certificate do not belong together.
    #[error("the private key does not belong to the certificate")]
    Mismatch,
    /// A certificate cannot be issued, for example because a name is not ASCII.
    #[error("cannot issue the certificate")]
    Issue(#[from] rcgen::Error),
    /// A channel config cannot be used.
    #[error("the channel config cannot be used")]
    Config(#[from] ConfigError),
    /// A config change would be refused.
    #[error(transparent)]
    Change(#[from] ChangeError),
    /// The named file is absent, or is older than the chain's config.
    #[error("the identity has no {0} with the key that the chain's config names")]
    NotInForce(&'static str),
    /// An organisation's name is not allowed.
    #[error(
        "{0:?} is not an organisation's name: use 1 to 64 letters, digits, dots and hyphens, \
         starting with a letter or a digit"
    )]
    MemberName(String),
    /// An organisation's name differs only in letter case from this one.
    #[error("the chain already has the organisation {0}; write the name in the same letter case")]
    MemberCase(String),
    /// One of an organisation's texts is not what it should be.
    #[error("the {what} must be intact PEM blocks labelled {label}, and nothing else")]
    MemberPem {
        /// The kind of text.
        what: &'static str,
        /// The label that each block must have.
        label: &'static str,
    },
    /// A change would replace or remove the organisation with this name, which runs the chain.
    #[error("{0} is the organisation that runs the chain, and cannot be replaced or removed")]
    Owner(String),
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
    /// A file cannot be written.
    #[error("cannot write {0}")]
    Write(PathBuf, #[source] io::Error),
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
