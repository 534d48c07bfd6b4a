//! The errors of certification.

use std::io;

use selvage_event::{NotASigner, Problem, Signer, Uncorrectable, limits::EVENT_BYTES_MAX};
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
    #[error("`{0}` is not defined; use event, submitter, entity, corrected, now or occurred_at")]
    UnknownVariable(String),
    #[error("`{variable}` has no field `{field}`; it has {}", known.join(", "))]
    UnknownField { variable: Box<str>, field: Box<str>, known: &'static [&'static str] },
    #[error("there is no function `{0}`")]
    UnknownFunction(String),
    #[error(
        "`{0}` cannot read its argument; write it as in duration('36h') or timestamp('2026-03-01T08:30:00Z')"
    )]
    BadTime(String),
    #[error("with the signers and the verification key they may have {EVENT_BYTES_MAX} bytes")]
    TooLarge,
    #[error(transparent)]
    Text(#[from] serde_json::Error),
    #[error("rules cannot use message types")]
    MessageType,
    #[error("it gives a {0}, not true or false")]
    NotBoolean(String),
    #[error("the CEL library panicked on it")]
    Panicked,
}

/// Why an event fails certification. The text becomes the message of its rejection.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum Rejection {
    #[error("{0}")]
    Malformed(Problem),
    #[error(transparent)]
    NotASigner(#[from] NotASigner),
    #[error(transparent)]
    Untrusted(#[from] UntrustedSigner),
    #[error("This chain requires a signature over the whole event")]
    Unsigned,
    #[error("corrects: only the organisation that sent an event may correct it")]
    OtherOrganisation,
    /// This field of the corrected event is outside the limits of the correction's API key.
    #[error("corrects: this API key may not write an event with the corrected event's {0}")]
    BeyondLimits(&'static str),
    #[error(
        "corrects: an event of a cross-chain transaction cannot be corrected or voided; send a \
         compensating transaction"
    )]
    CrossChain,
    #[error(transparent)]
    Uncorrectable(#[from] Uncorrectable),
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
