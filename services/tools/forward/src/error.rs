//! The faults that end a forwarder. It retries after every other fault.

use axum::BoxError;
use selvage_client::rest;

/// Why a forwarder has stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The URL, the key or the CA of the chain's server cannot be used.
    #[error(transparent)]
    Client(BoxError),
    /// The address for metrics cannot be used.
    #[error(transparent)]
    Listen(#[from] selvage_serve::ListenError),
    /// The data directory is locked, damaged or not writable.
    #[error("cannot keep the cursor")]
    Storage(#[from] selvage_storage::Error),
    /// The chain lacks the cursor's block. Resuming anywhere would hide that from the user.
    #[error(
        "the chain does not continue from the cursor, so choose where to resume with --cursor, or \
         with the webhook's field cursor on Kubernetes"
    )]
    Forked(#[source] rest::Error),
    /// The server finds the cursor or a filter invalid.
    #[error("the server refuses the cursor or a filter")]
    Invalid(#[source] rest::Error),
    /// The receiver has asked for no more deliveries.
    #[error("the receiver answered 410 Gone, which asks for no more deliveries")]
    Gone,
}
