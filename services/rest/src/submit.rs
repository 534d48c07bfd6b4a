//! Submitting events. Whatever is refused here has left no record.

use std::sync::Arc;

use axum::{
    Json,
    body::Bytes,
    extract::{Request as HttpRequest, State},
    http::{HeaderValue, StatusCode, request::Parts},
    response::Response,
};
use selvage_client::rest::{BulkOutcome, BulkResult, Outcome, Refusal, Status};
use selvage_event::{
    Event, Form, Invalid, Problem, Request, Submitter, json,
    limits::{BULK_BYTES_MAX, EVENT_BYTES_MAX},
};
use selvage_ordering::{Admission, Chain, Submission};
use selvage_runtime::api::{Caller, Error, Path, Query, Violation, budget};
use serde_json::{Value, json};

use crate::{
    Api, Certifier, body, chains, off_reactor, outcome::Watch, server::now, spans::Traced,
};

/// How many bulk requests are prepared and submitted at a time, which bounds their memory and threads.
pub(crate) const BULKS_MAX: usize = 16;
/// A larger event is prepared off the reactor. For a smaller one the hop costs more than the work.
const INLINE_BYTES_MAX: usize = 8 << 10;
const IDEMPOTENCY_KEY: &str = "Idempotency-Key";

pub(crate) async fn one(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
    request: HttpRequest,
) -> Response {
    let mut traced = Traced::single(request.headers());
    let submitted = submit(&api, &name, &query, request, Form::Plain, &mut traced).await;
    traced.answer(submitted.map(|(status, outcome)| (status, Json(outcome))))
}

pub(crate) async fn signed(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
    request: HttpRequest,
) -> Response {
    let mut traced = Traced::single(request.headers());
    let submitted = submit(&api, &name, &query, request, Form::Signed, &mut traced).await;
    traced.answer(submitted.map(|(status, outcome)| (status, Json(signed_answer(outcome)))))
}

fn signed_answer(outcome: Outcome) -> Value {
    let mut body = json!(outcome);
    body["event_hash"] = outcome.event_id.into();
    body["timestamp"] = now().as_secs_f64().into();
    if outcome.status == Status::Pending {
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
) -> Result<(StatusCode, Outcome), Error> {
    let (head, body) = request.into_parts();
    let (body, share) = body::read(body, &head.headers, EVENT_BYTES_MAX).await?;
    let chain = api.chain(name)?;
    let watch = Watch::new(api, &chain, query)?;
    let intake = Intake::new(api, &chain, &head)?;

    let is_small = body.len() <= INLINE_BYTES_MAX;
    let prepare = move || intake.prepare(&body, form);
    let (id, mut submission) = if is_small { prepare() } else { off_reactor(prepare).await? }?;
    traced.follow(&id, &mut submission);
    let duplicate = is_duplicate(chain.submit(submission).await, &chain, &id)?;
    drop(share);
    let mut outcome = watch.acknowledged(id, duplicate).await;
    watch.ask_committer([&mut outcome]).await;
    Ok((watch.http_status([&outcome]), outcome))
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
) -> Result<(StatusCode, Json<BulkOutcome>), Error> {
    let (head, body) = request.into_parts();
    let (body, share) = body::read(body, &head.headers, BULK_BYTES_MAX).await?;
    let turn = budget::turn(&api.0.bulk_turns).await?;
    let chain = api.chain(name)?;
    let watch = Watch::new(api, &chain, query)?;
    let intake = Intake::new(api, &chain, &head)?;

    let (ids, mut submissions) = off_reactor(move || intake.prepare_all(&body)).await??;
    traced.follow_some(ids.iter().flatten(), &mut submissions);
    let mut admissions = chain.submit_all(submissions).await.into_iter();
    drop((turn, share));

    let mut acknowledge = |id: String| {
        let duplicate = is_duplicate(admissions.next().unwrap_or(Admission::Unknown), &chain, &id)?;
        Ok(watch.pending(id, duplicate))
    };
    let mut results: Vec<Result<_, Error>> = ids.into_iter().map(|id| acknowledge(id?)).collect();
    watch.ask_chain(results.iter_mut().flatten()).await;
    watch.ask_committer(results.iter_mut().flatten()).await;
    let status = watch.http_status(results.iter().flatten());
    Ok((status, Json(sum_up(results)?)))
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

/// What a request's head says about each event in its body.
struct Intake {
    chain: Chain,
    certifier: Arc<Certifier>,
    caller: Option<Arc<Caller>>,
    key: Option<String>,
}

/// For each event its id or why it is refused, and a submission for each id.
type Prepared = (Vec<Result<String, Error>>, Vec<Submission>);

impl Intake {
    fn new(api: &Api, chain: &Chain, head: &Parts) -> Result<Self, Error> {
        Ok(Self {
            chain: chain.clone(),
            certifier: Arc::clone(&api.0.certifier),
            caller: head.extensions.get().cloned(),
            key: idempotency_key(head)?,
        })
    }

    fn prepare_all(&self, body: &[u8]) -> Result<Prepared, Error> {
        let text = json::decode(body).map_err(invalid)?;
        let events = selvage_event::split_bulk(&text).map_err(invalid)?;
        let mut submissions = Vec::with_capacity(events.len());
        let ids = events.into_iter().enumerate().map(|(index, text)| {
            let request = Request::parse(text, Form::Plain, self.chain.name()).map_err(invalid)?;
            let key = self.key.as_ref().map(|key| format!("{key}:{index}"));
            let id = request.id().map(Ok).or(key.as_deref().map(check_key)).transpose()?;
            let (id, submission) = self.wrap(&request, id)?;
            submissions.push(submission);
            Ok(id)
        });
        Ok((ids.collect(), submissions))
    }

    fn prepare(&self, body: &[u8], form: Form) -> Result<(String, Submission), Error> {
        let (text, key) = (json::decode(body).map_err(invalid)?, self.key.as_deref());
        let request = Request::parse(&text, form, self.chain.name()).map_err(invalid)?;
        if request.id().zip(key).is_some_and(|(id, key)| id != key) {
            return Err(bad_key("Input should equal the body's event_id, if both are sent"));
        }
        self.wrap(&request, request.id().or(key))
    }

    fn wrap(&self, request: &Request, id: Option<&str>) -> Result<(String, Submission), Error> {
        if let Some(signer) = request.signer() {
            self.certifier.trust(signer).map_err(|why| Error::new(StatusCode::FORBIDDEN, why))?;
        }
        let caller = self.caller.as_deref();
        let event = request.admit(selvage_event::Admission {
            id: &id.map_or_else(fresh_id, Into::into),
            time: now(),
            submitter: Submitter {
                name: caller.map(|caller| &*caller.name),
                organisation: caller.and_then(|caller| caller.organisation.as_deref()),
            },
        });
        let envelope = envelope(&self.chain, &event)?;
        Ok((event.id, envelope.into()))
    }
}

pub(crate) fn envelope(chain: &Chain, event: &Event) -> Result<Bytes, Error> {
    let identity = chain.identity();
    let endorser = identity.endorser().ok_or_else(|| {
        let message = "This chain takes no events: its identity has no endorsement key";
        Error::new(StatusCode::CONFLICT, message)
    })?;
    Ok(event.wrap(identity.channel_id(), identity.namespace(), |tx| endorser.endorse(tx)))
}

pub(crate) fn fresh_id() -> String {
    format!("{:032x}", rand::random::<u128>())
}

pub(crate) fn idempotency_key(head: &Parts) -> Result<Option<String>, Error> {
    let Some(key) = head.headers.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    let key = str::from_utf8(key.as_bytes()).map_err(|_| bad_key("Input should be UTF-8"))?;
    Ok(Some(check_key(key)?.into()))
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
        Admission::IdConflict => {
            conflict(format!("event_id: '{id}' is already the id of an event with other content"))
        }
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

pub(crate) fn invalid(invalid: impl Into<Invalid>) -> Error {
    let violation = |Problem { kind, path, message }| {
        Violation::new(kind, std::iter::once("body".to_owned()).chain(path), message)
    };
    Error::invalid(invalid.into().0.into_iter().map(violation).collect())
}

fn check_key(key: &str) -> Result<&str, Error> {
    Request::check_id(key).map(|()| key).map_err(|problem| bad_key(&problem.message))
}

fn bad_key(message: &str) -> Error {
    Violation::new("value_error", ["header", IDEMPOTENCY_KEY], message).into()
}
