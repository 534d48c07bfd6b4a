//! The interfaces through which a replica reaches the network. Tests replace them with a simulation.

use std::time::Duration;

use futures_util::future::BoxFuture;
use selvage_proto::selvage::v1::{
    cross::{CommitMessage, CommitReply},
    raft::{Request, Response},
};

/// The timeout for calls that the other replica answers quickly, such as a status probe.
pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// The timeout for calls that may wait for a slow disk. Raft itself gives up on heartbeats and votes
/// much sooner.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// Carries calls to the chain's other replicas. It may lose, delay or repeat a call.
pub(crate) trait Transport: Send + Sync {
    fn call<'a>(
        &'a self,
        address: &'a str,
        request: Request,
        timeout: Duration,
    ) -> BoxFuture<'a, tonic::Result<Response>>;
}

/// Carries two-phase commit messages to other chains. It may lose, delay or repeat a message, but
/// never forges one.
pub(crate) trait CrossChainTransport: Send + Sync {
    /// Returns whether this chain may run transactions with the chain `peer`.
    fn is_peer(&self, peer: &str) -> bool;

    /// Delivers a message to any replica of its destination, and returns the answer or fails within
    /// a bounded time.
    fn send(&self, message: CommitMessage) -> BoxFuture<'_, tonic::Result<CommitReply>>;
}
