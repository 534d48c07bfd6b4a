//! Listing a chain's rejected events, newest first.

use std::time::Duration;

use selvage_core::{id_of, member_ids, rejection::Summary};
use selvage_event::Owner;

use crate::{Chain, Error, Unavailable, Viewer, ledger::ReplicaLedger};

/// The most rejections that are read for one page. For a caller who may see few of them, a page can
/// therefore be short.
const READS_MAX: usize = 10_000;

/// What a chain keeps of a rejected event or transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RejectedEvent {
    /// The event's id.
    pub id: String,
    /// The id of its atomic group, if it had one.
    pub group_id: Option<String>,
    /// When it was rejected, since the Unix epoch.
    pub time: Duration,
    /// The holder of the API key that sent it.
    pub owner: Owner,
    /// The reason, as its sender was told.
    pub reason: String,
}

/// A place in the list of rejected events. The default is before the newest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RejectionCursor {
    /// How many rejections are left, including the one in which the place is.
    pub left: u64,
    /// How many events of that rejection's atomic group have been listed.
    pub listed: usize,
}

impl Default for RejectionCursor {
    fn default() -> Self {
        Self { left: u64::MAX, listed: 0 }
    }
}

impl Chain {
    /// Returns up to `limit` rejected events that the viewer may see, from `start` on. Also returns
    /// where the list continues, unless it has ended.
    pub async fn rejections(
        &self,
        start: RejectionCursor,
        limit: usize,
    ) -> Result<(Vec<RejectedEvent>, Option<RejectionCursor>), Unavailable> {
        let (replica, viewer) = (self.synced_replica().await?, self.viewer.clone());
        replica.ledger.read(move |ledger| page(ledger, &viewer, start, limit)).await
    }
}

fn page(
    ledger: &ReplicaLedger,
    viewer: &Viewer,
    start: RejectionCursor,
    limit: usize,
) -> Result<(Vec<RejectedEvent>, Option<RejectionCursor>), Error> {
    let (count, mut events) = (start.left.min(ledger.state().rejections), Vec::new());
    for (reads, number) in (0..count).rev().enumerate() {
        let mut next = RejectionCursor { left: number + 1, listed: 0 };
        if reads == READS_MAX {
            return Ok((events, Some(next)));
        }
        // An empty rejection stands for one that was damaged beyond repair.
        let stored = ledger.chain_store.rejection(number)?;
        let Some(rejection) = stored.filter(|it| !it.envelope.is_empty()) else { continue };
        let owner = Summary::of(&rejection.envelope, ledger.setup.identity.namespace()).owner();
        if !viewer.may_see_rejection_of(&owner) {
            continue;
        }
        let (id, mut ids) = (id_of(&rejection.envelope), member_ids(&rejection.envelope));
        let group_id = (!ids.is_empty()).then(|| id.to_owned());
        ids.extend(group_id.is_none().then(|| id.to_owned()));
        next.listed = if next.left == start.left { start.listed } else { 0 };
        for id in ids.into_iter().rev().skip(next.listed) {
            if events.len() == limit {
                return Ok((events, Some(next)));
            }
            next.listed += 1;
            events.push(RejectedEvent {
                id,
                group_id: group_id.clone(),
                time: Duration::from_micros(rejection.time_micros),
                owner: owner.clone(),
                reason: rejection.reason.clone(),
            });
        }
    }
    Ok((events, None))
}
