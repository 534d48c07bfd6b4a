//! Dry runs (`?dry_run=true`), which predict the response to a submission and record nothing.

use std::collections::{BTreeSet, HashMap};

use selvage_api::Outcome;
use selvage_ordering::{Admission, Chain, DryRun};
use selvage_serve::api::{Access, Error};
use serde::Serialize;

use crate::{
    admission,
    intake::{self, Prepared, party},
    tracker::Tracker,
};

/// The format level that dry runs need. Below it, a replica may still run release 0.1.0, which
/// would record the events. So once any replica has answered a dry run, every replica supports
/// them.
const LEVEL: u32 = 2;

/// The response to a submission, with the field `dry_run` added if nothing was recorded.
#[derive(Serialize)]
pub(crate) struct Submitted<T> {
    #[serde(flatten)]
    pub outcome: T,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    /// In the dry run of a bulk request, whether a verdict can depend on its entity's earlier events.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rules_read_entity: bool,
    /// In the dry run of a bulk request, the details that the chain makes erasable in every event.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub erasable: Vec<String>,
    #[serde(flatten)]
    pub lists: ErasableLists,
}

impl<T> Submitted<T> {
    /// Returns an answer without the fields that only the dry run of a bulk request has.
    pub(crate) fn new(outcome: T, dry_run: bool) -> Self {
        let lists = ErasableLists::default();
        Self { outcome, dry_run, rules_read_entity: false, erasable: Vec::new(), lists }
    }
}

/// The lists of erasable details that a chain's events have had, for a client that derives its ids from
/// the other details. Only the dry run of a bulk request without a valid event has them.
#[derive(Default, Serialize)]
pub(crate) struct ErasableLists {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    erasable_lists: BTreeSet<BTreeSet<String>>,
    /// Whether the lists are only those of the caller's party's pending events. The caller can
    /// find its other events with a search.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    erasable_lists_incomplete: bool,
}

impl ErasableLists {
    /// Returns the lists that `access` may see. A hash confirms a guess at a name, and the chain does
    /// not index lists by party or entity, so only a caller who may read every event gets them all.
    pub(crate) async fn of(
        chain: &Chain,
        tracker: &Tracker,
        access: &Access,
    ) -> Result<Self, Error> {
        let grants = access.grants();
        let reads_all = grants.reads_all_parties() && grants.entity_prefixes().is_none();
        let all = tracker.in_time(chain.erasable_lists()).await?;
        if let Some(erasable_lists) = all.filter(|lists| reads_all || lists.is_empty()) {
            return Ok(Self { erasable_lists, erasable_lists_incomplete: false });
        }
        let erasable_lists = tracker.in_time(chain.pending_erasable_lists(party(access))).await?;
        Ok(Self { erasable_lists, erasable_lists_incomplete: true })
    }
}

/// Predicts the result of submitting each of `events`. An event that the chain already has is
/// returned as `pending`, and the caller looks up its real status with `tracker`.
pub(crate) async fn predict(
    chain: &Chain,
    tracker: &Tracker,
    events: Vec<Result<Prepared, Error>>,
) -> Result<Vec<Result<Outcome, Error>>, Error> {
    tracker.in_time(chain.require_format_level(LEVEL)).await?;
    let (ids, submissions) = intake::split(events);
    let mut trials = tracker.in_time(chain.dry_run(submissions)).await?.into_iter();
    let mut rejections = HashMap::new();
    let mut predict = |id: String| {
        let unknown = DryRun { admission: Admission::Unavailable, rejection: None };
        let DryRun { admission, rejection } = trials.next().unwrap_or(unknown);
        // A dry run never leaves a record, so a failure is never reported as "may have been
        // recorded".
        let admission =
            if admission == Admission::Unknown { Admission::Unavailable } else { admission };
        let duplicate = admission::is_duplicate(admission, chain, &id)?;
        // If an event appears twice in the request, the second copy gets the verdict of the first.
        rejections.extend(rejection.map(|message| (id.clone(), message)));
        let rejection = rejections.get(&id).cloned();
        Ok(tracker.predicted(id, duplicate, rejection))
    };
    Ok(ids.into_iter().map(|id| predict(id?)).collect())
}
