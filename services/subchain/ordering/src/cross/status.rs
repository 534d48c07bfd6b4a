//! Looking up the status of a cross-chain transaction, whether or not it is finished.

use std::{sync::Arc, time::Duration};

use selvage_core::{
    cross::{CrossChainTransaction, TransactionState, decision},
    rejection::Summary,
};
use selvage_ledger::TxId;
use selvage_proto::selvage::v1::cross::Decision;
use tokio::time::timeout;

use crate::{Chain, Error, Lookup, Unavailable, Verdict, ledger::ReplicaLedger};

impl Chain {
    /// Returns the transaction with this id, if there is one. Waits up to `max_wait` for its status
    /// to become final.
    pub async fn transaction(
        &self,
        id: &str,
        max_wait: Duration,
    ) -> Result<Option<CrossChainTransaction>, Unavailable> {
        let replica = self.synced_replica().await?;
        let (ledger, mut progress) = (&replica.ledger, replica.ledger.progress());
        let finished = async {
            while ledger.state().transactions.state_of(id).is_some()
                && progress.changed().await.is_ok()
            {}
        };
        ledger.halt.token.run_until_cancelled(timeout(max_wait, finished)).await;
        let (id, viewer) = (id.to_owned(), Arc::clone(&self.viewer));
        let look = move |ledger: &ReplicaLedger| {
            let namespace = ledger.setup.identity.namespace();
            let record =
                look_up(ledger, &id)?.filter(|it| viewer.may_see(&id, &it.found, namespace));
            Ok(record.and_then(|Record { summary, tx_state, .. }| {
                let (source, destination) = summary.route()?;
                Some(CrossChainTransaction { source, destination, tx_state })
            }))
        };
        ledger.read(look).await
    }
}

/// An accepted envelope, and the status of its transaction if it is part of one.
pub(super) struct Record {
    found: Lookup,
    pub(super) summary: Summary,
    pub(super) tx_state: TransactionState,
}

/// Returns the cross-chain event with this id, or else any other envelope that has the id. Performs
/// blocking I/O.
pub(super) fn look_up(ledger: &ReplicaLedger, id: &str) -> Result<Option<Record>, Error> {
    let state = ledger.state();
    let unsealed = state.unsealed(id).map(|unsealed| {
        let decided = match decision(&unsealed.admitted) {
            Some(Decision { commit: false, reason }) => {
                TransactionState::RolledBack(reason.clone())
            }
            _ => TransactionState::Committed,
        };
        let found = Lookup { envelope: unsealed.envelope().clone(), verdict: Verdict::Pending };
        (found, state.transactions.state_of(id).unwrap_or(decided))
    });
    drop(state);
    let sealed = ledger.chain_store.records(TxId(id))?.into_iter().map(|found| {
        let tx_state = match &found.verdict {
            Verdict::Rejected(reason) => TransactionState::RolledBack(reason.clone()),
            _ => ledger.state().transactions.state_of(id).unwrap_or(TransactionState::Committed),
        };
        (found, tx_state)
    });
    let records = unsealed.into_iter().chain(sealed).map(|(found, tx_state)| {
        let summary = Summary::of(&found.envelope, ledger.setup.identity.namespace());
        Record { found, summary, tx_state }
    });
    Ok(records.min_by_key(|record| record.summary.route().is_none()))
}
