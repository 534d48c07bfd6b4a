//! `?dry_run=true`: the answer that a submission would get, with nothing recorded.

use std::collections::HashMap;

use selvage_api::Outcome;
use selvage_ordering::{Admission, Chain, Trial};
use selvage_serve::api::Error;
use serde::Serialize;

use crate::{intake::Prepared, outcome::Watch, submit, unavailable};

/// Below this format level a replica may still run release 0.1.0, which records a dry run. So a
/// client that has had one answered can send its events to any replica.
const LEVEL: u32 = 2;

/// An answer to a submission, which says so if it was a dry run.
#[derive(Serialize)]
pub(crate) struct Answer<T> {
    #[serde(flatten)]
    pub outcome: T,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

/// What would become of each of `events`. A repeat of an event on record is `pending` here, and
/// `watch` takes it further.
pub(crate) async fn predict(
    chain: &Chain,
    watch: &Watch,
    events: Vec<Result<Prepared, Error>>,
) -> Result<Vec<Result<Outcome, Error>>, Error> {
    chain.require_format_level(LEVEL).await.map_err(unavailable)?;
    let (ids, submissions) = submit::split(events);
    let mut trials = chain.try_out(submissions).await.map_err(unavailable)?.into_iter();
    let mut rejections = HashMap::new();
    let mut predict = |id: String| {
        let unknown = Trial { admission: Admission::Unavailable, rejection: None };
        let Trial { admission, rejection } = trials.next().unwrap_or(unknown);
        // Whatever went wrong, a dry run has left no record.
        let admission =
            if admission == Admission::Unknown { Admission::Unavailable } else { admission };
        let duplicate = submit::is_duplicate(admission, chain, &id)?;
        // A repeat within the request shares the verdict of its first copy.
        rejections.extend(rejection.map(|message| (id.clone(), message)));
        let rejection = rejections.get(&id).cloned();
        Ok(watch.predicted(id, duplicate, rejection))
    };
    Ok(ids.into_iter().map(|id| predict(id?)).collect())
}
