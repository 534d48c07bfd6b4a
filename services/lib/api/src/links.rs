//! The bodies for anchors and cross-chain transactions.

use serde::{Deserialize, Serialize};

use crate::NewEvent;

/// A chain's head that is in a block of its parent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchored {
    /// Always true.
    pub success: bool,
    /// What was done.
    pub message: String,
    /// The chain's name and its count of blocks, as in `orders_12`.
    pub proof_id: String,
    /// The head's hash.
    pub proof_hash: String,
    /// The parent.
    pub parent: String,
    /// The parent's event, which has a receipt like any other.
    pub event_id: String,
    /// The parent's block that holds it.
    pub block: u64,
}

/// A transaction that puts an event on each of two chains, or on neither.
#[derive(Clone, Debug, Serialize)]
pub struct NewTransaction {
    /// Its id and that of both events, which makes a retry safe.
    pub transaction_id: String,
    /// The other chain.
    pub destination: String,
    /// The event for the chain that is asked.
    pub event: NewEvent,
    /// The event for the other one, if it differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination_event: Option<NewEvent>,
}

/// A cross-chain transaction, as one of its chains knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    /// False once it is rolled back.
    pub success: bool,
    /// Its id, and that of its event on each chain.
    pub transaction_id: String,
    /// The chain that coordinates it.
    pub source: String,
    /// The other one.
    pub destination: String,
    /// How far it has got.
    pub status: TransactionStatus,
    /// The same for people, or why it was rolled back.
    pub message: String,
    /// In the answer to a submission: whether the same transaction had been accepted before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duplicate: Option<bool>,
}

/// How far a cross-chain transaction has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TransactionStatus {
    /// At the source: the destination has not prepared yet.
    Pending,
    /// At the destination: it waits for the source's decision.
    Prepared,
    /// At the source: it will commit, and the destination has not confirmed that yet.
    InDoubt,
    /// Both events are in blocks, or will be whatever happens. Final.
    Committed,
    /// Neither will ever be. Final.
    RolledBack,
    /// A status that is newer than this client.
    #[serde(other)]
    Unknown,
}

/// What an administrator does with a cross-chain transaction whose peer is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Settlement {
    /// At the destination: commits the prepared event.
    Commit,
    /// At the destination: rolls it back.
    Rollback,
    /// At the source: stops telling the destination of the decision, which stands.
    Forget,
}
