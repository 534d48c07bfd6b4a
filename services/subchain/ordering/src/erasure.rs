//! Planning an erasure, recording it, and asking each copy of the chain whether it has finished.

mod plan;

use std::time::Duration;

use futures_util::future::join_all;
use selvage_event::{
    Event, Submitter,
    erasable::{ERASURE_ID_PREFIX, Erasure},
};
use selvage_ledger::BlockNumber;
use selvage_proto::selvage::v1::{Deletion, Values};

pub use self::plan::{ErasurePlan, Target};
use crate::{Admission, Chain, Submission, Unavailable, setup};

/// A copy of a chain's values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Confirmation {
    /// Whether the copy is the archive, and not a replica.
    pub is_archive: bool,
    /// The replica's address, or the archive's URL.
    pub name: String,
    /// Whether the erased values are known to be gone from it.
    pub is_confirmed: bool,
}

impl Chain {
    /// Adds `targets` to `plan`, until it is full.
    pub async fn plan_erasure(
        &self,
        mut plan: ErasurePlan,
        targets: Vec<Target>,
    ) -> Result<ErasurePlan, Unavailable> {
        self.reveal(move |values| {
            targets.iter().try_for_each(|target| plan.add(target, values)).map(|()| plan)
        })
        .await
    }

    /// Submits the event that carries `plan` out, and returns its id with the outcome.
    pub async fn erase(&self, plan: &ErasurePlan, submitter: Submitter<'_>) -> (String, Admission) {
        let id = format!("{ERASURE_ID_PREFIX}{:032x}", rand::random::<u128>());
        let erasure = Erasure { reason: plan.reason.clone(), events: plan.events.clone() };
        let event: Event =
            erasure.event(selvage_event::Admission { id: &id, time: self.now(), submitter });
        let deletion = |(block, digests): (&u64, &Vec<_>)| Deletion {
            block: *block,
            digests: digests.clone(),
            erased_by: id.clone(),
        };
        let values =
            Values { deletions: plan.digests.iter().map(deletion).collect(), ..Values::default() };
        let envelope = setup::wrap(&self.setup.identity, &event);
        let submission = Submission { envelope, values: Some(values.into()), traceparent: None };
        (id, self.submit(submission).await)
    }

    /// Waits up to `max_wait` until the erasable values and the erasures that the chain has accepted
    /// so far are in blocks. Returns whether they are.
    pub async fn seal_values(&self, max_wait: Duration) -> Result<bool, Unavailable> {
        let replica = self.synced_replica().await?;
        let last = {
            let state = replica.ledger.state();
            state.backlog.iter().filter(|it| it.admitted.values.is_some()).last().cloned()
        };
        let Some(last) = last else { return Ok(true) };
        self.flush().await?;
        self.verdicts(vec![last.id.to_string()], max_wait).await?;
        let is_sealed = replica.ledger.state().unsealed(&last.id).is_none();
        Ok(is_sealed)
    }

    /// Asks each copy whether it has carried out the erasures in `block`, or else all erasures so
    /// far. A copy that does not answer has not.
    pub async fn confirmations(
        &self,
        block: Option<BlockNumber>,
    ) -> Result<Vec<Confirmation>, Unavailable> {
        // A replica that is behind does not know of the latest erasures.
        let replica = if block.is_some() { self.replica()? } else { self.synced_replica().await? };
        let height = block.map_or(replica.ledger.state().values.purge_height, |it| it.0 + 1);
        let own = replica.status();
        let ask = async |member: &selvage_proto::selvage::v1::Member| {
            let status = match member.replica_id == own.replica_id {
                true => Some(own.clone()),
                false => replica.probe(&member.address).await,
            };
            let is_confirmed = height == 0 || status.is_some_and(|it| it.purged_height >= height);
            Confirmation { is_archive: false, name: member.address.clone(), is_confirmed }
        };
        let mut copies = join_all(own.members.iter().map(ask)).await;
        copies.extend(replica.archive_purged_height().map(|(name, purged)| Confirmation {
            is_archive: true,
            name,
            is_confirmed: purged >= height,
        }));
        Ok(copies)
    }
}
