//! The errors of certification.

use selvage_event::Signer;

/// A `certification` setting that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("certification.{setting}, `{value}`, cannot be used: {reason}")]
pub struct CertificationError {
    pub(crate) setting: String,
    pub(crate) value: String,
    pub(crate) reason: String,
}

/// The error for an event whose sender is not among `certification.trusted-signers`.
#[derive(Debug, thiserror::Error)]
#[error("sender: {0} is not one of this chain's trusted signers")]
pub struct UntrustedSigner(pub(crate) Signer);
