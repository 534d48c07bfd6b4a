//! Looking up the status of a cross-chain transaction, whether or not it is finished.

use std::{sync::Arc, time::Duration};

use selvage_core::{
    cross::{Crossing, Standing, decision},
    rejection::Summary,
};
use selvage_ledger::TxId;
use selvage_proto::selvage::v1::cross::Decision;
use tokio::time::timeout;

use crate::{Chain, Error, Found, Unavailable, Verdict, ledger::ReplicaLedger};

impl Chain {
    /// Returns the transaction with this id, if there is one. Waits up to `max_wait` for its status
    /// to become final.
    pub async fn crossing(
        &self,
        id: &str,
        max_wait: Duration,
    ) -> Result<Option<Crossing>, Unavailable> {
        let replica = self.synced_replica().await?;
        let (ledger, mut progress) = (&replica.ledger, replica.ledger.progress());
        let finished = async {
            while ledger.state().transactions.standing(id).is_some()
                && progress.changed().await.is_ok()
            {}
        };
        ledger.halt.token.run_until_cancelled(timeout(max_wait, finished)).await;
        let (id, asker) = (id.to_owned(), Arc::clone(&self.asker));
        let look = move |ledger: &ReplicaLedger| {
            let namespace = ledger.setup.identity.namespace();
            let record = look_up(ledger, &id)?.filter(|it| asker.may_see(&it.found, namespace));
            Ok(record.and_then(|Record { summary, standing, .. }| {
                let (source, destination) = summary.route()?;
                Some(Crossing { source, destination, standing })
            }))
        };
        ledger.read(look).await
    }
}

/// An accepted envelope, and the status of its transaction if it is part of one.
pub(super) struct Record {
    found: Found,
    pub(super) summary: Summary,
    pub(super) standing: Standing,
}

/// Returns the cross-chain event with this id, or else any other envelope that has the id. Performs
/// blocking I/O.
pub(super) fn look_up(ledger: &ReplicaLedger, id: &str) -> Result<Option<Record>, Error> {
    let state = ledger.state();
    let unsealed = state.unsealed(id).map(|unsealed| {
        let decided = match decision(&unsealed.admitted) {
            Some(Decision { commit: false, reason }) => Standing::RolledBack(reason.clone()),
            _ => Standing::Committed,
        };
        let found = Found { envelope: unsealed.envelope().clone(), verdict: Verdict::Pending };
        (found, state.transactions.standing(id).unwrap_or(decided))
    });
    drop(state);
    let sealed = ledger.archive.records(TxId(id))?.into_iter().map(|found| {
        let standing = match &found.verdict {
            Verdict::Rejected(reason) => Standing::RolledBack(reason.clone()),
            _ => ledger.state().transactions.standing(id).unwrap_or(Standing::Committed),
        };
        (found, standing)
    });
    let records = unsealed.into_iter().chain(sealed).map(|(found, standing)| {
        let summary = Summary::of(&found.envelope, ledger.setup.identity.namespace());
        Record { found, summary, standing }
    });
    Ok(records.min_by_key(|record| record.summary.route().is_none()))
}
