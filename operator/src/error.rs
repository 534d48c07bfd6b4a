use crate::cluster::Kind;

/// Something that keeps a condition from holding.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Problem {
    /// One word, for programs.
    pub(crate) reason: &'static str,
    /// The cause and the fix, for people.
    pub(crate) message: String,
}

impl Problem {
    pub(crate) fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// Why a pass stopped early.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// Something has to be applied or mended first.
    #[error(transparent)]
    Blocked(#[from] Problem),
    /// The pass acted on an old view of the cluster. The next will see the new one.
    #[error("an object changed meanwhile")]
    Stale,
    /// The API server refused a request, or could not be reached.
    #[error("cannot {verb} {kind} {name:?}: {cause}")]
    Request { verb: &'static str, kind: Kind, name: String, code: Option<u16>, cause: String },
}

impl Error {
    pub(crate) fn request(verb: &'static str, kind: Kind, name: &str, error: kube::Error) -> Self {
        let (code, cause) = match error {
            kube::Error::Api(status) if status.code == 409 => return Self::Stale,
            kube::Error::Api(status) if kind == Kind::Secret => {
                (Some(status.code), without_data(&status.message))
            }
            kube::Error::Api(status) => (Some(status.code), status.message),
            other => (None, selvage_telemetry::Causes(&other).to_string()),
        };
        Self::Request { verb, kind, name: name.into(), code, cause }
    }

    /// How a condition tells of it.
    pub(crate) fn problem(&self) -> Problem {
        match self {
            Self::Blocked(problem) => problem.clone(),
            other => Problem::new("RequestFailed", other.to_string()),
        }
    }
}

/// A refusal without the values of a Secret, which an admission policy may quote. Those that the
/// operator generates are longer than any word, in base64 and decoded.
fn without_data(message: &str) -> String {
    const WORD_BYTES_MAX: usize = 40;
    let ends_word = |c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c);
    let shorten = |piece: &str| {
        let word = piece.trim_end_matches(ends_word);
        let shown = if word.len() > WORD_BYTES_MAX { "…" } else { word };
        format!("{shown}{}", &piece[word.len()..])
    };
    message.split_inclusive(ends_word).map(shorten).collect()
}
