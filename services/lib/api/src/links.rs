//! The request and response bodies for anchors and cross-chain transactions.

use serde::{Deserialize, Serialize};

use crate::NewEvent;

/// The response header that says why a receipt does not prove its event's outcome.
pub const ORDERING_ONLY_HEADER: &str = "selvage-ordering-only";

/// The response once a chain's head (its newest block) has been recorded in a block of its parent
/// chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchored {
    /// Always true, because a failure is an error response.
    pub success: bool,
    /// A sentence that says what was done.
    pub message: String,
    /// The anchored chain's name and its number of blocks, as in `orders_12`.
    pub proof_id: String,
    /// The hash of the anchored block.
    pub proof_hash: String,
    /// The parent chain's name.
    pub parent: String,
    /// The id of the parent's event that records the anchor. It has a receipt like any other event.
    pub event_id: String,
    /// The number of the parent's block that holds that event.
    pub block: u64,
}

/// A transaction that puts an event on each of two chains, or on neither.
#[derive(Clone, Debug, Serialize)]
pub struct NewTransaction {
    /// The id of the transaction and of both its events, which makes a retry safe.
    pub transaction_id: String,
    /// The name of the other chain.
    pub destination: String,
    /// The event for the source, which is the chain that receives the request.
    pub event: NewEvent,
    /// The event for the destination, if it differs from `event`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination_event: Option<NewEvent>,
}

/// A cross-chain transaction, as one of its chains knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    /// False once the transaction is rolled back.
    pub success: bool,
    /// The transaction's id, which is also the id of its event on each chain.
    pub transaction_id: String,
    /// The chain that coordinates the transaction.
    pub source: String,
    /// The other chain that takes part.
    pub destination: String,
    /// How far the transaction has progressed.
    pub status: TransactionStatus,
    /// The status as a sentence or, after a rollback, the reason for it.
    pub message: String,
    /// Whether the chain had already accepted the same transaction. Only the response to a
    /// submission sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duplicate: Option<bool>,
}

/// How far a cross-chain transaction has progressed through two-phase commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TransactionStatus {
    /// The source is waiting for the destination to prepare.
    Pending,
    /// The destination has prepared, and is waiting for the source's decision.
    Prepared,
    /// The source has decided to commit, and the destination has not confirmed that yet.
    InDoubt,
    /// Both events are in blocks, or will be whatever happens. This status is final.
    Committed,
    /// Neither event will ever be in a block. This status is final.
    RolledBack,
    /// The server sent a status that this release of the client does not know.
    #[serde(other)]
    Unknown,
}

/// How an administrator ends a cross-chain transaction whose other chain no longer responds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Settlement {
    /// On the destination, commits the prepared event.
    Commit,
    /// On the destination, rolls the prepared event back.
    Rollback,
    /// On the source, stops sending the decision to the destination. The decision itself stands.
    Forget,
}
