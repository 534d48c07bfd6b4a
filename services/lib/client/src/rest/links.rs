//! What links chains to each other: anchors and cross-chain transactions.

use reqwest::Method;
use serde::Serialize;

use super::{Anchored, Chain, Done, Error, NewTransaction, Settlement, Transaction, Wait, json};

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
