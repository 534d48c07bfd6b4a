//! The routes that submit events. A request that gets a 4xx has left no record.

use std::time::Duration;

use axum::{
    Json,
    body::Bytes,
    extract::{Request as HttpRequest, State},
    http::StatusCode,
    response::Response,
};
use selvage_api::{BulkOutcome, BulkResult, IdPrefix, Outcome, Refusal, Status};
use selvage_event::{
    Form,
    limits::{BULK_BYTES_MAX, EVENT_BYTES_MAX},
};
use selvage_ordering::{ATOMIC_GROUPS, Admission, Chain, Submission};
use selvage_serve::api::{
    Access, Error, Path, Query,
    budget::{OUTCOMES, Reservation},
};
use serde_json::{Value, json};

use crate::{
    Api,
    admission::is_duplicate,
    atomic,
    batcher::Single,
    body,
    dry_run::{self, Submitted},
    error::message,
    intake::{EXTENDED_EVENTS_LEVEL, Intake, Prepared, Signing, Unwrapped, split},
    offload::offload,
    spans::RequestSpans,
    tracker::{TRACKED_BYTES, Tracker},
};

/// The largest event that is prepared on the request's own thread. Up to this size, switching to
/// another thread would cost more than the work.
const INLINE_BYTES_MAX: usize = 8 << 10;

/// Handles `POST events`.
pub(crate) async fn one(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
    request: HttpRequest,
) -> Response {
    let mut spans = RequestSpans::single(request.headers());
    let submitted = submit(&api, &name, &query, request, Form::Plain, &mut spans).await;
    spans.finish(submitted.map(|(status, answer)| (status, Json(answer))))
}

/// Handles `GET id-prefix`. The answer depends only on the caller, so the chain need not exist yet.
pub(crate) async fn id_prefix(access: Access) -> Json<IdPrefix> {
    Json(IdPrefix { event_id_prefix: access.grants().id_prefix().into() })
}

/// Handles `POST secure-events`, which requires a signature.
pub(crate) async fn signed(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
    request: HttpRequest,
) -> Response {
    let mut spans = RequestSpans::single(request.headers());
    let submitted = submit(&api, &name, &query, request, Form::Signed, &mut spans).await;
    spans.finish(submitted.and_then(|(status, answer)| {
        Ok((status, Json(signed_response(answer, api.chain(&name)?.now()))))
    }))
}

/// Converts an outcome to the format of HieraChain's route `secure-events`.
fn signed_response(answer: Submitted<Outcome>, now: Duration) -> Value {
    let mut body = json!(answer);
    body["event_hash"] = answer.outcome.event_id.into();
    body["timestamp"] = now.as_secs_f64().into();
    if answer.outcome.status == Status::Pending {
        body["status"] = "queued".into();
    }
    body
}

/// Validates and submits one event, or predicts its outcome in a dry run.
async fn submit(
    api: &Api,
    name: &str,
    query: &Query,
    request: HttpRequest,
    form: Form,
    spans: &mut RequestSpans,
) -> Result<(StatusCode, Submitted<Outcome>), Error> {
    // A server holds this future for each waiting client, so the rarer steps are boxed.
    let (head, body) = request.into_parts();
    let (body, share) = body::read(body, &head.headers, EVENT_BYTES_MAX).await?;
    let chain = api.chain_for_sender(name, &head.extensions)?;
    let (tracker, dry_run) =
        (Tracker::new(api, &chain, query)?, query.flag("dry_run")? == Some(true));
    let intake = Intake::new(&chain, &head)?;
    drop(head);

    let outcome = if dry_run || body.len() > INLINE_BYTES_MAX {
        let is_small = body.len() <= INLINE_BYTES_MAX;
        let prepare = move || intake.prepare(&body, form);
        let event = if is_small { prepare() } else { Box::pin(offload(prepare)).await }?;
        Box::pin(submit_alone(&chain, &tracker, event, share, dry_run, spans)).await?
    } else {
        let (event, party) = (intake.validate_single(&body, form)?, intake.party());
        drop((intake, body));
        if event.refusal_if_new.is_some() || event.event.correction.is_some() {
            Box::pin(submit_alone(&chain, &tracker, event.wrap(&chain)?, share, false, spans))
                .await?
        } else {
            if event.needs_level {
                Box::pin(tracker.in_time(chain.require_format_level(EXTENDED_EVENTS_LEVEL)))
                    .await?;
            }
            let Unwrapped { event, values, .. } = event;
            let (id, mut submission) =
                (event.id.clone(), Submission::with_values(Bytes::new(), values));
            spans.trace_event(&id, &mut submission);
            let batched = api.submit_in_batch(&chain, Single { event, submission, party, share });
            let admission = tracker.limit(batched).await.transpose()?;
            acknowledge(&chain, &tracker, id, admission)?
        }
    };
    // A new event is pending, unless the request waits for more.
    let needs_lookup = dry_run || outcome.duplicate == Some(true) || tracker.time_left().is_some();
    let (status, outcome) = match needs_lookup {
        true => Box::pin(tracker.track_one(outcome, dry_run)).await?,
        false => (StatusCode::OK, outcome),
    };
    Ok((status, Submitted::new(outcome, dry_run)))
}

/// Submits an event that does not fit a batch, or predicts its outcome in a dry run.
async fn submit_alone(
    chain: &Chain,
    tracker: &Tracker,
    event: Prepared,
    _share: Reservation<'static>,
    dry_run: bool,
    spans: &mut RequestSpans,
) -> Result<Outcome, Error> {
    let mut events = [Ok(event)];
    check_with_chain(chain, tracker, &mut events).await?;
    let [event] = events;
    if dry_run {
        return dry_run::predict(chain, tracker, vec![event]).await?.remove(0);
    }
    let Prepared { id, mut submission, .. } = event?;
    spans.trace_event(&id, &mut submission);
    acknowledge(chain, tracker, id, tracker.limit(chain.submit(submission)).await)
}

/// Returns the acknowledgement or refusal of the event `id`. It has no admission if time ran out.
fn acknowledge(
    chain: &Chain,
    tracker: &Tracker,
    id: String,
    admission: Option<Admission>,
) -> Result<Outcome, Error> {
    let duplicate = is_duplicate(admission.unwrap_or(Admission::Unknown), chain, &id)?;
    Ok(tracker.pending(id, duplicate))
}

/// Handles `POST events/bulk`.
pub(crate) async fn bulk(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
    request: HttpRequest,
) -> Response {
    // An atomic group is one transaction, so it is traced like a single event.
    let mut spans = match query.flag("atomic") {
        Ok(Some(true)) => RequestSpans::single(request.headers()),
        _ => RequestSpans::bulk(request.headers()),
    };
    let mut outcomes = OUTCOMES.share();
    let submitted = submit_all(&api, &name, &query, request, &mut outcomes, &mut spans).await;
    outcomes.hold_until_sent(spans.finish(submitted)).await
}

async fn submit_all(
    api: &Api,
    name: &str,
    query: &Query,
    request: HttpRequest,
    outcomes: &mut Reservation<'static>,
    spans: &mut RequestSpans,
) -> Result<(StatusCode, Json<Submitted<BulkOutcome>>), Error> {
    let (head, body) = request.into_parts();
    let (body, share) = body::read(body, &head.headers, BULK_BYTES_MAX).await?;
    let chain = api.chain_for_sender(name, &head.extensions)?;
    let (tracker, dry_run) =
        (Tracker::new(api, &chain, query)?, query.flag("dry_run")? == Some(true));
    let turn = tracker.limit(api.0.bulk_permits.take()).await.ok_or_else(Error::busy)??;
    outcomes.grow_to(body.len())?;
    let intake = Intake::new(&chain, &head)?;

    let mut results = if query.flag("atomic")? == Some(true) {
        tracker.in_time(chain.require_format_level(ATOMIC_GROUPS)).await?;
        let group = offload(move || intake.prepare_group(&body)).await?;
        atomic::submit(&chain, &tracker, group, dry_run, spans).await?
    } else {
        let signing = match dry_run {
            true => Signing::DryRun,
            false => Signing::With(api.0.host.config().p256_implementation),
        };
        let mut events = offload(move || intake.prepare_all(&body, signing)).await?;
        check_with_chain(&chain, &tracker, &mut events).await?;
        match dry_run {
            true => dry_run::predict(&chain, &tracker, events).await?,
            false => record(&chain, &tracker, events, spans).await,
        }
    };
    outcomes.resize(results.iter().map(bytes_while_tracked).sum());
    drop((turn, share));
    let status = tracker.track(&mut results, dry_run).await;
    let mut submitted = Submitted::new(bulk_response(results)?, dry_run);
    if dry_run {
        submitted.rules_read_entity = chain.rules().is_none_or(|rules| rules.names_entity());
        submitted.erasable = chain.always_erasable();
        if submitted.outcome.accepted == 0 {
            let access = Access::of(&head.extensions);
            submitted.lists = dry_run::ErasableLists::of(&chain, &tracker, &access).await?;
        }
    }
    Ok((status, Json(submitted)))
}

/// Estimates the memory that an event's result holds until the response is made. A refusal is a tree
/// of JSON values, which takes many times the size of its message.
fn bytes_while_tracked(result: &Result<Outcome, Error>) -> usize {
    TRACKED_BYTES + result.as_ref().err().map_or(0, |error| 16 * message(error).len())
}

/// Makes the checks that need the chain: the format level for newer fields, and whether an event that is
/// valid only as a retry really is one. Most requests need neither.
async fn check_with_chain(
    chain: &Chain,
    tracker: &Tracker,
    events: &mut [Result<Prepared, Error>],
) -> Result<(), Error> {
    if events.iter().flatten().any(|event| event.needs_level) {
        tracker.in_time(chain.require_format_level(EXTENDED_EVENTS_LEVEL)).await?;
    }
    for place in events {
        let Ok(event) = place else { continue };
        let Some(refusal) = event.refusal_if_new.take() else { continue };
        let trials = tracker.in_time(chain.dry_run(vec![event.submission.clone()])).await?;
        if !trials.iter().any(|trial| trial.admission == Admission::Duplicate) {
            *place = Err(refusal);
        }
    }
    Ok(())
}

/// Submits the prepared `events` in order, and returns each one's acknowledgement or refusal.
async fn record(
    chain: &Chain,
    tracker: &Tracker,
    events: Vec<Result<Prepared, Error>>,
    spans: &mut RequestSpans,
) -> Vec<Result<Outcome, Error>> {
    let (ids, mut submissions) = split(events);
    spans.trace_bulk(ids.iter().flatten(), &mut submissions);
    let mut admissions = tracker.limit(chain.submit_all(submissions)).await.into_iter().flatten();
    ids.into_iter().map(|id| acknowledge(chain, tracker, id?, admissions.next())).collect()
}

/// Builds the response to a bulk request. If no event was accepted and one met a server error, the
/// whole request gets that error, because clients retry on a 503.
fn bulk_response(results: Vec<Result<Outcome, Error>>) -> Result<BulkOutcome, Error> {
    let accepted = results.iter().flatten().count();
    let rejected = results.iter().flatten().filter(|it| it.status == Status::Rejected).count();
    let success = results.iter().all(|result| result.as_ref().is_ok_and(|outcome| outcome.success));
    let mut errors = results.iter().filter_map(|result| result.as_ref().err());
    let outage = errors.find(|error| accepted == 0 && error.status().is_server_error()).cloned();
    let results: Vec<_> = (results.into_iter())
        .map(|result| result.map_or_else(refused, BulkResult::Accepted))
        .collect();
    match outage {
        Some(error) => Err(error.with("results", json!(results))),
        None => {
            let refused = results.len() - accepted;
            Ok(BulkOutcome { success, accepted, refused, rejected, results })
        }
    }
}

/// Converts an event's error to its result in a bulk response.
fn refused(error: Error) -> BulkResult {
    let error = error.with("success", false).with("status", "refused");
    let mut other = error.body().as_object().expect("an error's body is an object").clone();
    other.remove("status_code");
    let message = other.remove("message").expect("an error's body has a message");
    BulkResult::Refused(Refusal { status_code: error.status().as_u16(), message, other })
}
