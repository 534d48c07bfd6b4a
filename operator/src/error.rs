//! The errors of a reconciliation, and the problems that it reports in a resource's conditions.

use crate::kind::Kind;

/// The reason of a condition while a new spec is being rolled out. It is not a fault.
pub(crate) const UPDATING: &str = "Updating";
/// The reason of a condition while pods or other objects are being created. It is not a fault.
pub(crate) const STARTING: &str = "Starting";

/// The reason and message of a condition that is not true.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Problem {
    /// One word that programs can match.
    pub(crate) reason: &'static str,
    /// The cause and the fix, in a sentence for the user.
    pub(crate) message: String,
}

impl Problem {
    pub(crate) fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// Returns the problem of a spec that the schema accepts but the operator cannot use.
    pub(crate) fn invalid_spec(message: impl Into<String>) -> Self {
        Self::new("InvalidSpec", message)
    }
}

/// The result of a step of a reconciliation.
pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a reconciliation stopped early.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The user, or another controller, must create or fix something first.
    #[error(transparent)]
    Blocked(#[from] Problem),
    /// The reconciliation acted on an outdated cache. The next one will see the change.
    #[error("an object changed while it was being reconciled")]
    Stale,
    /// The API server refused a request, or could not be reached. The cause is kept as text because
    /// the server's message may have been redacted.
    #[error("cannot {verb} {kind} {name:?}: {cause}")]
    Request { verb: &'static str, kind: Kind, name: String, code: Option<u16>, cause: String },
}

impl Error {
    /// Describes a failed request. A conflict becomes [`Self::Stale`].
    pub(crate) fn request(verb: &'static str, kind: Kind, name: &str, error: kube::Error) -> Self {
        let (code, cause) = match error {
            kube::Error::Api(status) if status.code == 409 => return Self::Stale,
            kube::Error::Api(status) if kind == Kind::Secret => {
                (Some(status.code), redact(&status.message))
            }
            kube::Error::Api(status) => (Some(status.code), status.message),
            other => (None, selvage_telemetry::Causes(&other).to_string()),
        };
        Self::Request { verb, kind, name: name.into(), code, cause }
    }

    /// Returns the reason and message with which a condition reports this error.
    pub(crate) fn problem(&self) -> Problem {
        match self {
            Self::Blocked(problem) => problem.clone(),
            other => Problem::new("RequestFailed", other.to_string()),
        }
    }
}

/// Removes a Secret's values from an error message, since an admission policy may quote them. It
/// removes every very long word: the values that the operator generates are longer than any real
/// word, both in base64 and decoded.
fn redact(message: &str) -> String {
    const WORD_BYTES_MAX: usize = 40;
    let ends_word = |c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c);
    let shorten = |piece: &str| {
        let word = piece.trim_end_matches(ends_word);
        let shown = if word.len() > WORD_BYTES_MAX { "…" } else { word };
        format!("{shown}{}", &piece[word.len()..])
    };
    message.split_inclusive(ends_word).map(shorten).collect()
}
