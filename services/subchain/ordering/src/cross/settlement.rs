//! Letting an administrator finish a cross-chain transaction whose peer is permanently gone.
//!
//! A settlement journals the same step that the peer's message would have caused. The step carries
//! an event that records the settlement, so the chain gets both or neither.

use selvage_core::level;
use selvage_event::Event;
use selvage_ledger::TxId;
use selvage_proto::selvage::v1::{
    cross::{Decision, Step, step::Phase},
    raft::forward::Work,
};
use serde_json::json;

use crate::{Chain, CrossChainTransaction, TransactionState, Unavailable, setup};

/// What an administrator does with an unfinished transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// At the destination: commits the prepared event.
    Commit,
    /// At the destination: rolls the prepared event back.
    Rollback,
    /// At the source: stops sending the decision to the destination. The decision itself remains in
    /// force.
    Forget,
}

/// Why a transaction was not settled.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettleError {
    /// The transaction is already finished, or never existed.
    #[error("the chain has no unfinished transaction with this id")]
    NotUnfinished,
    /// The action does not apply to the transaction's status, for this reason.
    #[error("{0}")]
    NotApplicable(&'static str),
    /// The chain cannot answer now. Trying again is safe.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl Chain {
    /// Returns the transactions that count against the chain's limits, with their ids. A
    /// rolled-back transaction is listed until its destination has confirmed the rollback.
    pub async fn unfinished(&self) -> Result<Vec<(String, CrossChainTransaction)>, Unavailable> {
        let replica = self.synced_replica().await?;
        Ok(replica.ledger.state().transactions.unfinished().collect())
    }

    /// Finishes a transaction without its peer, and records that on the chain as the decision of
    /// `administrator`.
    pub async fn settle(
        &self,
        id: &str,
        settlement: Settlement,
        administrator: &str,
    ) -> Result<(), SettleError> {
        self.require_format_level(level::SETTLEMENTS).await?;
        let found = self.unfinished().await?.into_iter().find(|(other, _)| other == id);
        let (_, CrossChainTransaction { source, destination, tx_state }) =
            found.ok_or(SettleError::NotUnfinished)?;
        let (action, phase) = phase(&tx_state, settlement)?;
        let details = json!({
            "transaction_id": id,
            "source": source,
            "destination": destination,
            "action": action,
            "administrator": administrator,
        });
        let (record_id, now) = (
            format!("SYSTEM:settled:{:032x}", rand::random::<u128>()),
            self.setup.clock.certain_time()?,
        );
        let event = Event::system(&record_id, "transaction_settled", &details.to_string(), now);
        let record = setup::wrap(self.identity(), &event.expect("the details are valid"));
        let received_micros = now.as_micros() as u64;
        let step = Step { id: id.into(), phase: Some(phase), record, received_micros };
        self.command(Work::Cross(step)).await?;

        // The step had no effect if the peer's own message, or another administrator, came first.
        let replica = self.synced_replica().await?;
        let records = replica.ledger.read(move |ledger| ledger.records(TxId(&record_id))).await?;
        if records.is_empty() { Err(SettleError::NotUnfinished) } else { Ok(()) }
    }
}

/// Returns the action's name and the step that performs it, or why the action does not apply.
fn phase(
    tx_state: &TransactionState,
    settlement: Settlement,
) -> Result<(&'static str, Phase), SettleError> {
    let decide = |commit, reason: &str| Phase::Decide(Decision { commit, reason: reason.into() });
    match (tx_state, settlement) {
        (TransactionState::Pending, _) => Err(SettleError::NotApplicable(
            "it is not decided yet, and rolls back by itself after cross-chain.prepare-timeout",
        )),
        (TransactionState::Prepared, Settlement::Commit) => Ok(("commit", decide(true, ""))),
        (TransactionState::Prepared, Settlement::Rollback) => {
            Ok(("rollback", decide(false, "an administrator rolled it back")))
        }
        (TransactionState::Prepared, Settlement::Forget) => Err(SettleError::NotApplicable(
            "it is prepared here and needs a decision: commit or rollback",
        )),
        (_, Settlement::Forget) => Ok(("forget", Phase::Confirm(()))),
        _ => Err(SettleError::NotApplicable(
            "this chain's decision is final, so the only action left is forget",
        )),
    }
}
