//! Running cross-chain transactions in both directions, and checking that each commits on both
//! chains or on neither.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::{calls::timed, report::count, violation::Violation};
use crate::{
    Admission, Chain, TransactionRequest, TransactionState,
    tests::{cross::offer, rig::ordered},
};

pub(super) const CHAIN: &str = "a";
pub(super) const PARTNER: &str = "b";

/// For each transaction id: whether it was acknowledged, and each reported outcome, where true
/// means commit.
#[derive(Default)]
pub(super) struct Crossings(Mutex<BTreeMap<String, (bool, Vec<bool>)>>);

impl Crossings {
    /// Begins a transaction at `source` with events of these two types, and waits briefly for its
    /// outcome.
    pub(super) async fn cross(&self, source: &Chain, id: &str, [here, there]: [&str; 2]) {
        let destination = if source.name() == CHAIN { PARTNER } else { CHAIN }.into();
        self.0.lock().entry(id.into()).or_default();
        let request = TransactionRequest { destination, ..offer(id, here, there) };
        let (_, admission) = timed(source, ("begin", id), source.begin_transaction(request)).await;
        let wait = source.transaction(id, Duration::from_secs(1));
        let crossing = timed(source, ("transaction", id), wait).await.1.ok().flatten();
        let mut all = self.0.lock();
        let (acknowledged, ends) = all.entry(id.into()).or_default();
        *acknowledged |= admission == Admission::Accepted;
        ends.extend(crossing.and_then(|it| end(&it.tx_state)));
        ends.extend((here == "bad" || there == "bad").then_some(false));
    }

    /// Waits until neither chain has a transaction left to finish.
    pub(super) async fn settle(&self, both: [&Chain; 2]) {
        let is_busy = async |chain: &Chain| {
            let Ok(replica) = chain.replica() else { return true };
            let behind = replica.catch_up(chain.leader_timeout()).await.is_err();
            behind || replica.ledger.state().transactions.snapshot() != Default::default()
        };
        while is_busy(both[0]).await || is_busy(both[1]).await {
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Checks every transaction, once they have all settled.
    pub(super) async fn check(&self, both: [&Chain; 2]) -> Result<(), Violation> {
        let blocks = [ordered(both[0]).await.concat(), ordered(both[1]).await.concat()];
        let all = self.0.lock().clone();
        for (id, (acknowledged, mut ends)) in all {
            let mut is_known = false;
            for chain in both {
                let crossing = chain.transaction(&id, Duration::ZERO).await;
                let crossing = crossing.map_err(|error| Violation::Stuck(error.to_string()))?;
                is_known |= crossing.is_some();
                ends.extend(crossing.and_then(|it| end(&it.tx_state)));
            }
            let times = blocks.each_ref().map(|ids| ids.iter().filter(|it| **it == id).count());
            let committed = times == [1, 1];
            if acknowledged && !is_known {
                return Err(Violation::Lost(id));
            }
            if !(committed || times == [0, 0]) || ends.contains(&!committed) {
                return Err(Violation::Split(id));
            }
            count(if committed { "crossing committed" } else { "crossing left out" });
        }
        Ok(())
    }
}

/// Returns whether a transaction has committed, or `None` if it is undecided.
fn end(tx_state: &TransactionState) -> Option<bool> {
    match tx_state {
        TransactionState::Committed | TransactionState::InDoubt => Some(true),
        TransactionState::RolledBack(_) => Some(false),
        TransactionState::Pending | TransactionState::Prepared => None,
    }
}
