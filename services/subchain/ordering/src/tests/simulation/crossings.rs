//! Running cross-chain transactions in both directions, and checking that each commits on both
//! chains or on neither.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::history::Violation;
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
        let admission = source
            .begin_transaction(TransactionRequest { destination, ..offer(id, here, there) })
            .await;
        let crossing = source.transaction(id, Duration::from_secs(1)).await.ok().flatten();
        let mut all = self.0.lock();
        let (acknowledged, ends) = all.entry(id.into()).or_default();
        *acknowledged |= admission == Admission::Accepted;
        ends.extend(crossing.and_then(|it| end(&it.tx_state)));
        ends.extend((here == "bad" || there == "bad").then_some(false));
    }

    /// Waits until neither chain has a transaction left to finish, and checks them all.
    pub(super) async fn check(&self, both: [&Chain; 2]) -> Result<Vec<String>, Violation> {
        let is_busy = async |chain: &Chain| {
            let Ok(replica) = chain.replica() else { return true };
            let behind = replica.catch_up(chain.leader_timeout()).await.is_err();
            behind || replica.ledger.state().transactions.snapshot() != Default::default()
        };
        while is_busy(both[0]).await || is_busy(both[1]).await {
            sleep(Duration::from_millis(200)).await;
        }
        let blocks = [ordered(both[0]).await.concat(), ordered(both[1]).await.concat()];
        let (all, mut tally) = (self.0.lock().clone(), Vec::new());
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
            tally.push(format!("crossing {}", if committed { "committed" } else { "left out" }));
        }
        Ok(tally)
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
