//! Ending, by hand, the transactions whose peer is gone.
//!
//! The step is the one that the peer's message would have caused. It carries the event that records
//! it, so the chain has both or neither.

use selvage_event::Event;
use selvage_proto::selvage::v1::{
    cross::{Decision, Step, step::Phase},
    raft::forward::Work,
};
use serde_json::json;

use super::{Crossing, Standing};
use crate::{Chain, Unavailable, level, setup};

/// What an administrator does with an unfinished transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// At the destination: commits the prepared event.
    Commit,
    /// At the destination: rolls it back.
    Rollback,
    /// At the source: stops telling the destination of the decision, which stands.
    Forget,
}

/// Why a transaction was not settled.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsettled {
    /// It is finished, or there never was one.
    #[error("the chain has no unfinished transaction with this id")]
    NotUnfinished,
    /// The settlement does not apply to it, for this reason.
    #[error("{0}")]
    Unfit(&'static str),
    /// The chain cannot tell now. Asking again is safe.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl Chain {
    /// The transactions that count against its limits, by id. One that is rolled back is among them
    /// until its destination has confirmed that.
    pub async fn unfinished(&self) -> Result<Vec<(String, Crossing)>, Unavailable> {
        let replica = self.replica()?;
        replica.catch_up(self.patience()).await?;
        Ok(replica.ledger.state().book.unfinished().collect())
    }

    /// Ends a transaction without its peer, and records that as the choice of `administrator`.
    pub async fn settle(
        &self,
        id: &str,
        settlement: Settlement,
        administrator: &str,
    ) -> Result<(), Unsettled> {
        self.require_format_level(level::SETTLEMENTS).await?;
        let found = self.unfinished().await?.into_iter().find(|(other, _)| other == id);
        let (_, Crossing { source, destination, standing }) =
            found.ok_or(Unsettled::NotUnfinished)?;
        let (action, phase) = phase(&standing, settlement).map_err(Unsettled::Unfit)?;
        let details = json!({
            "transaction_id": id,
            "source": source,
            "destination": destination,
            "action": action,
            "administrator": administrator,
        });
        let (record_id, now) =
            (format!("SYSTEM:settled:{:032x}", rand::random::<u128>()), self.now());
        let event = Event::system(&record_id, "transaction_settled", &details.to_string(), now);
        let record = setup::wrap(self.identity(), &event.expect("the details are valid"));
        let received_micros = now.as_micros() as u64;
        let step = Step { id: id.into(), phase: Some(phase), record, received_micros };
        self.command(Work::Cross(step)).await?;

        // The peer's own message, or another administrator, may have come first.
        let replica = self.replica()?;
        replica.catch_up(self.patience()).await?;
        let records = replica.ledger.read(move |ledger| ledger.records(&record_id)).await?;
        if records.is_empty() { Err(Unsettled::NotUnfinished) } else { Ok(()) }
    }
}

/// The settlement's name and its step, or why it does not apply.
fn phase(
    standing: &Standing,
    settlement: Settlement,
) -> Result<(&'static str, Phase), &'static str> {
    let decide = |commit, reason: &str| Phase::Decide(Decision { commit, reason: reason.into() });
    match (standing, settlement) {
        (Standing::Pending, _) => {
            Err("it is not decided yet, and rolls back by itself after cross-chain.prepare-timeout")
        }
        (Standing::Prepared, Settlement::Commit) => Ok(("commit", decide(true, ""))),
        (Standing::Prepared, Settlement::Rollback) => {
            Ok(("rollback", decide(false, "an administrator rolled it back")))
        }
        (Standing::Prepared, Settlement::Forget) => {
            Err("it is prepared here and needs a decision: commit or rollback")
        }
        (_, Settlement::Forget) => Ok(("forget", Phase::Confirm(()))),
        _ => Err("this chain has decided it for good, so the only action left is forget"),
    }
}
