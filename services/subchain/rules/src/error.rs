//! The errors of certification.

use std::io;

use selvage_event::{NotASigner, Problem, Signer};
use selvage_proof::zk::{KeyError, ProofError};

/// A `certification` setting that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("certification.{setting}, `{value}`, cannot be used: {reason}")]
pub struct CertificationError {
    pub(crate) setting: String,
    pub(crate) value: String,
    pub(crate) reason: SettingError,
}

/// What is wrong with the value of a setting.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SettingError {
    #[error(transparent)]
    Signer(#[from] NotASigner),
    #[error("zk.public-inputs is set, so a key is needed")]
    NoKey,
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("an expression has 1 to {0} characters")]
    Length(usize),
    #[error(transparent)]
    Syntax(#[from] cel::ParseErrors),
    #[error("it is nested deeper than the limit of {0} levels")]
    TooDeep(usize),
    #[error("`{0}` is not defined; use `event` or `submitter`")]
    UnknownVariable(String),
    #[error("`{variable}` has no field `{field}`; it has {}", known.join(", "))]
    UnknownField { variable: Box<str>, field: Box<str>, known: &'static [&'static str] },
    #[error("there is no function `{0}`")]
    UnknownFunction(String),
    #[error("rules cannot use message types")]
    MessageType,
    #[error("it gives a {0}, not true or false")]
    NotBoolean(String),
    #[error("the CEL library panicked on it")]
    Panicked,
}

/// Why an event fails certification. The text becomes the message of its rejection.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("{0}")]
    Malformed(Problem),
    #[error(transparent)]
    NotASigner(#[from] NotASigner),
    #[error(transparent)]
    Untrusted(#[from] UntrustedSigner),
    #[error("This chain requires a signature over the whole event")]
    Unsigned,
    /// A CEL rule with this message evaluated to false.
    #[error("{0}")]
    False(String),
    /// A CEL rule has no result, for the given `cause`.
    #[error("{message} ({cause})")]
    Failed { message: String, cause: String },
    #[error(transparent)]
    Proof(#[from] ProofError),
}

/// The error for an event whose sender is not among `certification.trusted-signers`.
#[derive(Debug, thiserror::Error)]
#[error("sender: {0} is not one of this chain's trusted signers")]
pub struct UntrustedSigner(pub(crate) Signer);
