//! Submitting events. Whatever is refused here has left no record.

use std::time::Duration;

use axum::{
    Json,
    extract::{Request as HttpRequest, State},
    http::{HeaderValue, StatusCode},
    response::Response,
};
use selvage_api::{BulkOutcome, BulkResult, Outcome, Refusal, Status};
use selvage_event::{
    Form,
    limits::{BULK_BYTES_MAX, EVENT_BYTES_MAX},
};
use selvage_ordering::{Admission, Chain, Submission};
use selvage_serve::api::{Error, Path, Query, Violation};
use serde_json::{Value, json};

use crate::{
    Api, body, chains,
    dry_run::{self, Answer},
    intake::{Intake, Prepared, SCHEMES_LEVEL},
    off_reactor,
    outcome::Watch,
    spans::Traced,
    unavailable,
};

pub(crate) use crate::intake::envelope;

/// How many bulk requests are prepared and submitted at a time, which bounds their memory and threads.
pub(crate) const BULKS_MAX: usize = 16;
/// A larger event is prepared off the reactor. For a smaller one the hop costs more than the work.
const INLINE_BYTES_MAX: usize = 8 << 10;

pub(crate) async fn one(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
    request: HttpRequest,
) -> Response {
    let mut traced = Traced::single(request.headers());
    let submitted = submit(&api, &name, &query, request, Form::Plain, &mut traced).await;
    traced.answer(submitted.map(|(status, answer)| (status, Json(answer))))
}

pub(crate) async fn signed(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
    request: HttpRequest,
) -> Response {
    let mut traced = Traced::single(request.headers());
    let submitted = submit(&api, &name, &query, request, Form::Signed, &mut traced).await;
    let now = api.chain(&name).map(|chain| chain.now()).unwrap_or_default();
    traced.answer(submitted.map(|(status, answer)| (status, Json(signed_answer(answer, now)))))
}

fn signed_answer(answer: Answer<Outcome>, now: Duration) -> Value {
    let mut body = json!(answer);
    body["event_hash"] = answer.outcome.event_id.into();
    body["timestamp"] = now.as_secs_f64().into();
    if answer.outcome.status == Status::Pending {
        body["status"] = "queued".into();
    }
    body
}

async fn submit(
    api: &Api,
    name: &str,
    query: &Query,
    request: HttpRequest,
    form: Form,
    traced: &mut Traced,
) -> Result<(StatusCode, Answer<Outcome>), Error> {
    let (head, body) = request.into_parts();
    let (body, share) = body::read(body, &head.headers, EVENT_BYTES_MAX).await?;
    let chain = api.chain_for(name, &head.extensions)?;
    let (watch, dry_run) = (Watch::new(api, &chain, query)?, query.flag("dry_run")? == Some(true));
    let intake = Intake::new(api, &chain, &head)?;

    let is_small = body.len() <= INLINE_BYTES_MAX;
    let prepare = move || intake.prepare(&body, form);
    let mut events = [Ok(if is_small { prepare() } else { off_reactor(prepare).await? }?)];
    vet(&chain, &mut events).await?;
    let [event] = events;
    if dry_run {
        let mut outcome = dry_run::predict(&chain, &watch, vec![event]).await?.remove(0)?;
        drop(share);
        let status = watch.follow(vec![&mut outcome], dry_run).await;
        return Ok((status, Answer { outcome, dry_run }));
    }
    let Prepared { id, mut submission, .. } = event?;
    traced.follow(&id, &mut submission);
    let duplicate = is_duplicate(chain.submit(submission).await, &chain, &id)?;
    drop(share);
    let mut outcome = watch.acknowledged(id, duplicate).await;
    watch.ask_committer([&mut outcome]).await;
    Ok((watch.http_status([&outcome]), Answer { outcome, dry_run }))
}

pub(crate) async fn bulk(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
    request: HttpRequest,
) -> Response {
    let mut traced = Traced::bulk(request.headers());
    let submitted = submit_all(&api, &name, &query, request, &mut traced).await;
    traced.answer(submitted)
}

async fn submit_all(
    api: &Api,
    name: &str,
    query: &Query,
    request: HttpRequest,
    traced: &mut Traced,
) -> Result<(StatusCode, Json<Answer<BulkOutcome>>), Error> {
    let (head, body) = request.into_parts();
    let (body, share) = body::read(body, &head.headers, BULK_BYTES_MAX).await?;
    let turn = api.0.bulk_turns.take().await?;
    let chain = api.chain_for(name, &head.extensions)?;
    let (watch, dry_run) = (Watch::new(api, &chain, query)?, query.flag("dry_run")? == Some(true));
    let intake = Intake::new(api, &chain, &head)?;

    let mut events = off_reactor(move || intake.prepare_all(&body)).await??;
    vet(&chain, &mut events).await?;
    let mut results = match dry_run {
        true => dry_run::predict(&chain, &watch, events).await?,
        false => record(&chain, &watch, events, traced).await,
    };
    drop((turn, share));
    let status = watch.follow(results.iter_mut().flatten().collect(), dry_run).await;
    Ok((status, Json(Answer { outcome: sum_up(results)?, dry_run })))
}

/// Makes the checks of `events` that need the chain. Most requests need none.
async fn vet(chain: &Chain, events: &mut [Result<Prepared, Error>]) -> Result<(), Error> {
    if events.iter().flatten().any(|event| event.has_jws) {
        chain.require_format_level(SCHEMES_LEVEL).await.map_err(unavailable)?;
    }
    for place in events {
        let Ok(event) = place else { continue };
        let Some(refusal) = event.refusal_if_new.take() else { continue };
        let trials = chain.try_out(vec![event.submission.clone()]).await.map_err(unavailable)?;
        if !trials.iter().any(|trial| trial.admission == Admission::Duplicate) {
            *place = Err(refusal);
        }
    }
    Ok(())
}

async fn record(
    chain: &Chain,
    watch: &Watch,
    events: Vec<Result<Prepared, Error>>,
    traced: &mut Traced,
) -> Vec<Result<Outcome, Error>> {
    let (ids, mut submissions) = split(events);
    traced.follow_some(ids.iter().flatten(), &mut submissions);
    let mut admissions = chain.submit_all(submissions).await.into_iter();
    let mut acknowledge = |id: String| {
        let duplicate = is_duplicate(admissions.next().unwrap_or(Admission::Unknown), chain, &id)?;
        Ok(watch.pending(id, duplicate))
    };
    ids.into_iter().map(|id| acknowledge(id?)).collect()
}

/// For each event its id or why it is refused, and a submission for each id.
pub(crate) fn split(
    events: Vec<Result<Prepared, Error>>,
) -> (Vec<Result<String, Error>>, Vec<Submission>) {
    let mut submissions = Vec::with_capacity(events.len());
    let mut take = |event: Prepared| {
        submissions.push(event.submission);
        event.id
    };
    (events.into_iter().map(|event| event.map(&mut take)).collect(), submissions)
}

/// If the chain could take nothing, the request as a whole gets the 503 that clients retry on.
fn sum_up(results: Vec<Result<Outcome, Error>>) -> Result<BulkOutcome, Error> {
    let accepted = results.iter().flatten().count();
    let success = results.iter().all(|result| result.as_ref().is_ok_and(|outcome| outcome.success));
    let mut errors = results.iter().filter_map(|result| result.as_ref().err());
    let outage = errors.find(|error| accepted == 0 && error.status().is_server_error()).cloned();
    let results: Vec<_> = (results.into_iter())
        .map(|result| result.map_or_else(refused, BulkResult::Accepted))
        .collect();
    match outage {
        Some(error) => Err(error.with("results", json!(results))),
        None => Ok(BulkOutcome { success, accepted, refused: results.len() - accepted, results }),
    }
}

fn refused(error: Error) -> BulkResult {
    let error = error.with("success", false).with("status", "refused");
    let mut other = error.body().as_object().cloned().unwrap_or_default();
    other.remove("status_code");
    let message = other.remove("message").unwrap_or_default();
    BulkResult::Refused(Refusal { status_code: error.status().as_u16(), message, other })
}

/// Whether an event that is on record was so before, or why it is not on record.
pub(crate) fn is_duplicate(admission: Admission, chain: &Chain, id: &str) -> Result<bool, Error> {
    let conflict = |message| Error::new(StatusCode::CONFLICT, message).with("event_id", id);
    // HieraChain's documents put this object in `detail`, and its server puts it in `message`.
    let later = |message: &str, journaled: bool| {
        let object = json!({"message": message, "event_id": id, "journaled": journaled});
        Error::new(StatusCode::SERVICE_UNAVAILABLE, object.clone())
            .with("detail", object)
            .with_header("retry-after", 1.into())
    };
    Err(match admission {
        Admission::Accepted => return Ok(false),
        Admission::Duplicate => return Ok(true),
        // One message for both, since telling them apart would confirm a guess at the content.
        Admission::IdConflict => conflict(format!(
            "event_id: '{id}' is already the id of an event with other content, or of another \
             party's event"
        )),
        Admission::NonceReused => {
            conflict("nonce: this sender has used it within the last 600 seconds".into())
        }
        Admission::Stale => {
            let message = "Input should be within 300 seconds of the server's time";
            Violation::new("value_error", ["body", "timestamp"], message).into()
        }
        Admission::TooLarge => {
            Error::new(StatusCode::PAYLOAD_TOO_LARGE, "The event is too large for a block")
        }
        Admission::Malformed => Error::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "The chain cannot read the event's envelope",
        ),
        Admission::Backpressure => {
            later("The chain has no room for the event; send it again", false)
        }
        Admission::Lockdown => later("The chain is locked down", false)
            .with_header("x-lockdown-mode", HeaderValue::from_static("true")),
        Admission::Unavailable => {
            let (state, reason) = (chains::state(chain), chain.status().reason);
            let message = format!("The chain cannot take events (state '{state}'): {reason}");
            later(message.trim_end_matches([':', ' ']), false)
        }
        Admission::Unknown => {
            later("The event may be on record; send it again with this event_id to find out", true)
        }
    })
}
