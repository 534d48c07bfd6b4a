//! Submits an atomic group (`events/bulk?atomic=true`), which the chain takes or refuses as a whole.

use std::time::Duration;

use axum::http::StatusCode;
use selvage_api::Outcome;
use selvage_ordering::{Admission, Chain, DryRun, ENVELOPE_BYTES_MAX, Verdict, Viewer};
use selvage_serve::api::{Error, Violation};

use crate::{
    admission::is_duplicate, intake::PreparedGroup, spans::RequestSpans, tracker::Tracker,
};

/// Submits `group`, or predicts the result in a dry run, and returns a result for each event.
///
/// A permanent refusal fails the whole request. After a temporary one, each result is a 503 with
/// its event's id, which a client that chose no ids needs for its retry.
pub(crate) async fn submit(
    chain: &Chain,
    tracker: &Tracker,
    PreparedGroup { group_id, event_ids, mut submission }: PreparedGroup,
    dry_run: bool,
    spans: &mut RequestSpans,
) -> Result<Vec<Result<Outcome, Error>>, Error> {
    let bytes = submission.bytes();
    let DryRun { admission, rejection } = if dry_run {
        tracker.in_time(chain.dry_run(vec![submission])).await?.remove(0)
    } else {
        spans.trace_event(group_id.as_ref().unwrap_or(&event_ids[0]), &mut submission);
        let admission = tracker.limit(chain.submit(submission)).await;
        DryRun { admission: admission.unwrap_or(Admission::Unknown), rejection: None }
    };
    let admission = match admission {
        Admission::IdConflict => return Err(id_conflict(chain, tracker, event_ids).await),
        Admission::NonceReused => {
            let message = "nonce: a sender has used one of the group's nonces within the last 600 \
                seconds, or uses it twice in the group";
            return Err(Error::new(StatusCode::CONFLICT, message));
        }
        Admission::Stale => {
            let message = "Each signed timestamp should be within 300 seconds of the server's time";
            return Err(Violation::new("value_error", ["body", "events"], message).into());
        }
        Admission::TooLarge => {
            let message = format!(
                "The atomic group takes {bytes} bytes as one transaction, which is over the limit \
                 of {ENVELOPE_BYTES_MAX} bytes"
            );
            return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        // A dry run never leaves a record, so it must not report "may have been recorded".
        Admission::Unknown if dry_run => Admission::Unavailable,
        other => other,
    };
    let acknowledge = |id: String| -> Result<Outcome, Error> {
        let duplicate = is_duplicate(admission, chain, &id)?;
        let outcome = match dry_run {
            true => tracker.predicted(id, duplicate, rejection.clone()),
            false => tracker.pending(id, duplicate),
        };
        Ok(Outcome { group_id: group_id.clone(), ..outcome })
    };
    Ok(event_ids.into_iter().map(acknowledge).collect())
}

/// Returns the 409 for a group that has a taken id, and names that id if it can be looked up.
/// Sending the event alone would reveal just as much.
async fn id_conflict(chain: &Chain, tracker: &Tracker, ids: Vec<String>) -> Error {
    let advice = "Nothing was recorded. A retry must have exactly the same events as the first try";
    let Some(id) = tracker.limit(first_taken(chain, &ids)).await.flatten() else {
        let message = format!("event_id: one of the group's ids is already taken. {advice}");
        return Error::new(StatusCode::CONFLICT, message);
    };
    let message = format!(
        "event_id: '{id}' is already taken, by another party, by other content, or by an event \
         that was not sent in this same group. {advice}"
    );
    Error::new(StatusCode::CONFLICT, message).with("event_id", id)
}

/// Returns the first of `ids` that any party has pending or in a block, or else the first that the
/// caller can see as rejected.
async fn first_taken<'a>(chain: &Chain, ids: &'a [String]) -> Option<&'a str> {
    let unrestricted = chain.clone().for_viewer(Viewer::default());
    let all = unrestricted.verdicts(ids.into(), Duration::ZERO).await.ok()?;
    let is_live = |verdict: &Verdict| !matches!(verdict, Verdict::Rejected(_));
    let index = match all.iter().position(|it| it.as_ref().is_some_and(|it| is_live(&it.verdict))) {
        Some(index) => index,
        None => {
            let own = chain.verdicts(ids.into(), Duration::ZERO).await.ok()?;
            own.iter().position(Option::is_some)?
        }
    };
    Some(&ids[index])
}
