//! The routes that begin a cross-chain transaction and report its status. A request that is refused
//! here has left no record on either chain.

use std::time::Duration;

use axum::{
    Json,
    extract::{Request as HttpRequest, State},
    http::{Extensions, StatusCode, request::Parts},
};
use selvage_api::{Status as EventStatus, Transaction, TransactionStatus};
use selvage_event::{Event, Request, json, jws, limits::EVENT_BYTES_MAX};
use selvage_ordering::{
    Admission, Chain, CrossChainTransaction, TransactionRequest, TransactionState,
};
use selvage_serve::api::{Access, Error, Path, Query, Violation};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    Api, admission, body, bounds,
    error::{bad_header, invalid, invalid_within},
    intake, object,
    offload::offload,
    tracker::Tracker,
};

const FIELDS: [&str; 4] = ["transaction_id", "destination", "event", "destination_event"];

#[derive(Deserialize)]
struct Body<'a> {
    transaction_id: Option<String>,
    destination: String,
    #[serde(borrow)]
    event: &'a RawValue,
    #[serde(borrow)]
    destination_event: Option<&'a RawValue>,
}

/// A transaction's status and, once it is committed, the status of this chain's event.
#[derive(Serialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    transaction: Transaction,
    #[serde(skip_serializing_if = "Option::is_none")]
    event_status: Option<EventStatus>,
}

type Reply = Result<(StatusCode, Json<Report>), Error>;

/// Handles `POST cross-chain`, which begins a transaction with this chain as its source.
pub(crate) async fn post(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
    request: HttpRequest,
) -> Reply {
    let (head, body) = request.into_parts();
    let (body, share) = body::read(body, &head.headers, EVENT_BYTES_MAX).await?;
    if query.flag("dry_run")? == Some(true) {
        let message = "A cross-chain transaction has no dry run; try each event on its own chain";
        return Err(Violation::new("value_error", ["query", "dry_run"], message).into());
    }
    let chain = api.chain_for_sender(&name, &head.extensions)?;
    let (tracker, source) = (Tracker::new(&api, &chain, &query)?, chain.clone());
    let proposal = offload(move || proposal(&source, &head, &body)).await?;

    let (id, destination) = (proposal.event.id.clone(), proposal.destination.clone());
    let admission = tracker.limit(chain.begin_transaction(proposal)).await;
    let duplicate = match admission.unwrap_or(Admission::Unknown) {
        Admission::IdConflict => {
            let message = format!("transaction_id: '{id}' is already the id of something else");
            return Err(Error::new(StatusCode::CONFLICT, message));
        }
        other => admission::is_duplicate(other, &chain, &id)?,
    };
    drop(share);
    // The transaction is durable, so it is acknowledged even if the chain fails to report its
    // progress.
    let crossing = chain.transaction(&id, tracker.time_left().unwrap_or(Duration::ZERO));
    let crossing = tracker.in_time(crossing).await;
    let pending =
        CrossChainTransaction { source: name, destination, tx_state: TransactionState::Pending };
    let crossing = crossing.ok().flatten().unwrap_or(pending);
    report(&tracker, describe(id, crossing, Some(duplicate))).await
}

/// Handles `GET cross-chain/{transaction_id}`.
pub(crate) async fn get(
    State(api): State<Api>,
    Path((name, id)): Path<(String, String)>,
    query: Query,
    extensions: Extensions,
) -> Reply {
    let id = query.text("id").map_or(id, Into::into);
    let chain = api.chain_for(&name, &extensions)?;
    let tracker = Tracker::new(&api, &chain, &query)?;
    let crossing = chain.transaction(&id, tracker.time_left().unwrap_or(Duration::ZERO));
    let crossing = tracker.in_time(crossing).await?.ok_or_else(|| {
        let message = format!("Transaction '{id:.300}' not found in chain '{name}'");
        Error::new(StatusCode::NOT_FOUND, message)
    })?;
    report(&tracker, describe(id, crossing, None)).await
}

/// Builds the response for `transaction`. The decision to commit only releases this chain's event
/// for ordering, so a request that waits then also waits for that event.
async fn report(tracker: &Tracker, mut transaction: Transaction) -> Reply {
    let (code, event_status) = match transaction.status {
        TransactionStatus::Committed => {
            // Unless this request began the transaction, its event is looked up as a retry would be.
            let is_known = transaction.duplicate != Some(false);
            let event = tracker.pending(transaction.transaction_id.clone(), is_known);
            let (code, event) = tracker.track_one(event, false).await?;
            if code != StatusCode::OK || !event.success {
                transaction.message = format!(
                    "Both chains have decided to commit; the event here is {}",
                    event.status
                );
            }
            (code, Some(event.status))
        }
        TransactionStatus::RolledBack => (StatusCode::OK, None),
        _ => (tracker.time_left().map_or(StatusCode::OK, |_| StatusCode::ACCEPTED), None),
    };
    Ok((code, Json(Report { transaction, event_status })))
}

/// Parses a request, and validates both its events as each chain will. The caller's limits apply to
/// both.
fn proposal(chain: &Chain, head: &Parts, body: &[u8]) -> Result<TransactionRequest, Error> {
    let refuse = |field, message: String| Violation::new("value_error", ["body", field], message);
    if head.headers.contains_key(jws::HEADER) {
        let message = "A cross-chain event is signed with HieraChain's scheme";
        return Err(bad_header(jws::HEADER, message));
    }
    let access = Access::of(&head.extensions);
    let text = json::decode(body).map_err(invalid)?;
    let Body { transaction_id, destination, event, destination_event } =
        object::parse(&text, &FIELDS)?;
    let id = match (transaction_id, intake::idempotency_key(head)?) {
        (Some(id), Some(key)) if id != key => {
            let message = "Input should equal the header Idempotency-Key, if both are sent";
            return Err(refuse("transaction_id", message.into()).into());
        }
        (id, key) => id.or(key).unwrap_or_else(|| intake::fresh_id(&access)),
    };
    Request::check_id(&id).map_err(|problem| refuse("transaction_id", problem.message))?;
    access.check(|grants| grants.check_peer(&destination))?;
    if !chain.is_peer(&destination) {
        let message = format!(
            "'{destination:.100}' is not a peer of '{}': each must list the other in spec.peers, or \
             in cross-chain.peers",
            chain.name()
        );
        return Err(refuse("destination", message).into());
    }

    let submitter = intake::submitter(access.caller());
    let admission = selvage_event::Admission { id: &id, time: chain.now(), submitter };
    let always_erasable = chain.always_erasable();
    let half = |(field, text): (&str, &RawValue), chain| {
        let event = Event::cross_chain_part(text.get(), chain, admission)
            .map_err(|it| invalid_within(field, it))?;
        // The chain conceals the values itself. This only finds out whether it can.
        event.clone().conceal(&always_erasable).map_err(|it| invalid_within(field, it.into()))?;
        bounds::check_write(&access, &event).map(|()| event)
    };
    let here = ("event", event);
    let there = destination_event.map_or(here, |text| ("destination_event", text));
    let event = half(here, chain.name())?;
    half(there, &destination)?;
    Ok(TransactionRequest { event, destination, destination_event: there.1.get().into() })
}

/// Converts the ordering service's record of a transaction to its REST form.
pub(crate) fn describe(
    transaction_id: String,
    CrossChainTransaction { source, destination, tx_state }: CrossChainTransaction,
    duplicate: Option<bool>,
) -> Transaction {
    use TransactionStatus as Status;
    let (status, message) = match tx_state {
        TransactionState::Pending => {
            (Status::Pending, format!("Waiting for '{destination}' to prepare"))
        }
        TransactionState::Prepared => {
            (Status::Prepared, format!("Waiting for '{source}' to decide"))
        }
        TransactionState::InDoubt => {
            (Status::InDoubt, format!("It will commit; '{destination}' has not confirmed yet"))
        }
        TransactionState::Committed => (Status::Committed, "Committed on both chains".into()),
        TransactionState::RolledBack(reason) => (Status::RolledBack, reason),
    };
    let success = status != Status::RolledBack;
    Transaction { success, transaction_id, source, destination, status, message, duplicate }
}
