//! Why a `certification` setting cannot be used.

/// A `certification` setting that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("certification.{setting}, `{value}`, cannot be used: {reason}")]
pub struct CertificationError {
    pub(crate) setting: String,
    pub(crate) value: String,
    pub(crate) reason: String,
}
