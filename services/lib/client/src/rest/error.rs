//! The error type of the REST client.

use selvage_api::{AsOf, Refusal};

/// The reason why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server's address is not an HTTP or HTTPS URL.
    #[error("{0:?} is not a URL such as http://127.0.0.1:2661")]
    Url(String),
    /// The API key has characters that an HTTP header cannot hold.
    #[error("an API key must be printable ASCII")]
    Key,
    /// The token is empty, or has characters that no token has.
    #[error("a token must be one word of printable ASCII")]
    Token,
    /// The file does not give a token.
    #[error("cannot read a token from {}", .0.display())]
    TokenFile(std::path::PathBuf, #[source] std::io::Error),
    /// The TLS files cannot be used.
    #[error("cannot set up TLS")]
    Tls(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The server responded with an error status.
    #[error("{0}")]
    Refused(Refusal),
    /// No response arrived, or its body could not be decoded.
    #[error(transparent)]
    Transport(#[from] reqwest::Error),
    /// The response lacks the named content, which the API promises.
    #[error("the server's answer does not hold {0}")]
    Garbled(&'static str),
    /// A feed's connection ended unexpectedly.
    #[error("the connection was cut")]
    Cut,
    /// A feed with `follow: false` timed out while waiting for the chain's Committer.
    #[error("the chain's Committer gives no outcome")]
    NoOutcome,
    /// The server does not support dry runs or atomic groups, and would record each event.
    #[error("the server does not do dry runs or atomic groups; upgrade it from release 0.1.0")]
    NoDryRun,
}

impl Error {
    /// Returns the HTTP status code, if the server responded with an error.
    pub fn status(&self) -> Option<u16> {
        let Self::Refused(refusal) = self else { return None };
        Some(refusal.status_code)
    }

    /// Returns whether the call needs a Committer, and the chain has none. That lasts until somebody
    /// adds one, so the error does not count as transient.
    pub fn lacks_committer(&self) -> bool {
        self.status() == Some(424)
    }

    /// Returns the cursor at which the old and the new history diverge, if a feed's cursor was lost
    /// in a restore.
    pub fn diverged_at(&self) -> Option<&str> {
        let Self::Refused(refusal) = self else { return None };
        refusal.other.get("cursor")?.as_str()
    }

    /// Returns the chain and height of the state that was searched, if the error is that a key was
    /// not found.
    pub fn as_of(&self) -> Option<AsOf> {
        let Self::Refused(refusal) = self else { return None };
        serde_json::from_value(refusal.other.clone().into()).ok()
    }

    /// Returns whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        use std::error::Error;
        match self {
            Self::Refused(refusal) => refusal.is_transient(),
            // reqwest also reports a truncated body as a decoding error. Only invalid JSON is
            // permanent, so the cause decides.
            Self::Transport(error) => {
                !error.source().is_some_and(|it| it.is::<serde_json::Error>())
            }
            Self::Cut | Self::NoOutcome => true,
            _ => false,
        }
    }
}
