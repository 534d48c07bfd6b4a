//! The routes that link chains to each other: anchors and cross-chain transactions.

use reqwest::Method;
use serde::Serialize;

use super::{
    Anchored, Chain, Done, Error, NewTransaction, Settlement, Transaction, Wait, client::json,
};

impl Chain {
    /// Anchors this chain's newest block on its parent chain now.
    pub async fn submit_proof(&self) -> Result<Anchored, Error> {
        json(self.request(Method::POST, &["submit-proof"])).await
    }

    /// Records another chain's head on this chain. The other chain's ordering service calls this.
    pub async fn record_anchor(&self, head: &impl Serialize) -> Result<Anchored, Error> {
        json(self.request(Method::POST, &["anchors"]).json(head)).await
    }

    /// Begins a cross-chain transaction. With `wait`, the server waits a while for the transaction
    /// to be rolled back, or for this chain's event to be committed.
    pub async fn transact(
        &self,
        transaction: &NewTransaction,
        wait: bool,
    ) -> Result<Transaction, Error> {
        let wait = [("wait", wait.then_some(Wait::Committed))];
        json(self.request(Method::POST, &["cross-chain"]).query(&wait).json(transaction)).await
    }

    /// Lists the cross-chain transactions, from or to this chain, that are waiting for the other
    /// chain.
    pub async fn unfinished_transactions(&self) -> Result<Vec<Transaction>, Error> {
        json(self.request(Method::GET, &["cross-chain"])).await
    }

    /// Ends an unfinished transaction without the other chain. This chain records the settlement.
    pub async fn settle(&self, id: &str, settlement: Settlement) -> Result<Done, Error> {
        let request = self.request(Method::POST, &["cross-chain", "-", "settle"]);
        json(request.query(&[("id", id)]).query(&[("action", settlement)])).await
    }

    /// Returns the status of a cross-chain transaction from or to this chain.
    pub async fn transaction(&self, id: &str, wait: bool) -> Result<Transaction, Error> {
        let wait = [("wait", wait.then_some(Wait::Committed))];
        json(self.request(Method::GET, &["cross-chain", id]).query(&wait)).await
    }
}
