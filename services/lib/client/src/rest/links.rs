//! What links chains to each other: anchors and cross-chain transactions.

use reqwest::Method;
use serde::{Deserialize, Serialize};

use super::{Chain, Done, Error, NewEvent, Wait, json};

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

impl Chain {
    /// Records its head on its parent now.
    pub async fn submit_proof(&self) -> Result<Anchored, Error> {
        json(self.request(Method::POST, &["submit-proof"])).await
    }

    /// Records another chain's head on this one. Ordering services call it.
    pub async fn record_anchor(&self, head: &impl Serialize) -> Result<Anchored, Error> {
        json(self.request(Method::POST, &["anchors"]).json(head)).await
    }

    /// Begins a cross-chain transaction, and if asked to, waits a while for it to be rolled back,
    /// or for this chain's event to be committed.
    pub async fn transact(
        &self,
        transaction: &NewTransaction,
        wait: bool,
    ) -> Result<Transaction, Error> {
        let wait = [("wait", wait.then_some(Wait::Committed))];
        json(self.request(Method::POST, &["cross-chain"]).query(&wait).json(transaction)).await
    }

    /// The cross-chain transactions from or to this chain that wait for their peer.
    pub async fn unfinished_transactions(&self) -> Result<Vec<Transaction>, Error> {
        json(self.request(Method::GET, &["cross-chain"])).await
    }

    /// Ends one of those without its peer. The chain records that.
    pub async fn settle(&self, id: &str, settlement: Settlement) -> Result<Done, Error> {
        let request = self.request(Method::POST, &["cross-chain", "-", "settle"]);
        json(request.query(&[("id", id)]).query(&[("action", settlement)])).await
    }

    /// What has become of a cross-chain transaction from or to this chain.
    pub async fn transaction(&self, id: &str, wait: bool) -> Result<Transaction, Error> {
        let wait = [("wait", wait.then_some(Wait::Committed))];
        json(self.request(Method::GET, &["cross-chain", id]).query(&wait)).await
    }
}
