//! Who owns an API key, and what the key may do.

use serde::Deserialize;

/// A permission that an API key can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Submit events, and look up the outcome of the events of the key's own party.
    Events,
    /// Read chains and state, create chains, and submit signed events.
    Chains,
    /// Anchor a chain.
    Proofs,
    /// Flush, lock down and resume.
    Admin,
    /// Do everything.
    All,
}

/// The owner of an API key. A protected route finds it in the request's extensions as an
/// `Arc<Caller>`, unless the server has no key file.
#[derive(Debug, PartialEq, Eq)]
pub struct Caller {
    /// The key's `user_id`.
    pub name: String,
    /// The key's `organisation`.
    pub organisation: Option<String>,
    /// Whether the key's scopes let it read other parties' events.
    pub reads_all: bool,
}
