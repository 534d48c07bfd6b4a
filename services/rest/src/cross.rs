//! Cross-chain transactions. Whatever is refused here has left no record on either chain.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Request as HttpRequest, State},
    http::{StatusCode, request::Parts},
};
use selvage_client::rest::{Transaction, TransactionStatus};
use selvage_event::{Event, Invalid, Request, Submitter, json, limits::EVENT_BYTES_MAX};
use selvage_ordering::{Admission, Chain, Crossing, Offer, Standing};
use selvage_runtime::api::{Caller, Error, Path, Query, Violation};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Api, body, off_reactor, outcome, server::now, submit, unavailable};

/// A misspelt `destination_event` would put the wrong event on a ledger, so it is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
struct Body<'a> {
    transaction_id: Option<String>,
    destination: String,
    #[serde(borrow)]
    event: &'a RawValue,
    #[serde(borrow)]
    destination_event: Option<&'a RawValue>,
}

type Answer = Result<(StatusCode, Json<Transaction>), Error>;

pub(crate) async fn post(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
    request: HttpRequest,
) -> Answer {
    let (head, body) = request.into_parts();
    let (body, share) = body::read(body, &head.headers, EVENT_BYTES_MAX).await?;
    let (chain, patience) = (api.chain(&name)?, patience(&query)?);
    let source = chain.clone();
    let offer = off_reactor(move || offer(&source, &head, &body)).await??;

    let (id, destination) = (offer.event.id.clone(), offer.destination.clone());
    let duplicate = match chain.cross(offer).await {
        Admission::IdConflict => {
            let message = format!("transaction_id: '{id}' is already the id of something else");
            return Err(Error::new(StatusCode::CONFLICT, message));
        }
        admission => submit::is_duplicate(admission, &chain, &id)?,
    };
    drop(share);
    // The acknowledgement stands even if the chain stops before it can say more.
    let crossing = chain.crossing(&id, patience.unwrap_or_default()).await.ok().flatten();
    let pending = Crossing { source: name, destination, standing: Standing::Pending };
    Ok(describe(id, crossing.unwrap_or(pending), patience, Some(duplicate)))
}

pub(crate) async fn get(
    State(api): State<Api>,
    Path((name, id)): Path<(String, String)>,
    query: Query,
) -> Answer {
    let id = query.text("id").map_or(id, Into::into);
    let (chain, patience) = (api.chain(&name)?, patience(&query)?);
    let crossing = chain.crossing(&id, patience.unwrap_or_default()).await.map_err(unavailable)?;
    let crossing = crossing.ok_or_else(|| {
        let message = format!("Transaction '{id:.300}' not found in chain '{name}'");
        Error::new(StatusCode::NOT_FOUND, message)
    })?;
    Ok(describe(id, crossing, patience, None))
}

/// How long to wait for a final status, if at all.
fn patience(query: &Query) -> Result<Option<Duration>, Error> {
    let wait =
        query.parse("wait", || "'committed'".into(), |text| (text == "committed").then_some(()))?;
    Ok(wait.and(Some(outcome::patience(query)?)))
}

fn offer(chain: &Chain, head: &Parts, body: &[u8]) -> Result<Offer, Error> {
    let refuse = |field, message: String| Violation::new("value_error", ["body", field], message);
    let text = json::decode(body).map_err(submit::invalid)?;
    let Body { transaction_id, destination, event, destination_event } =
        serde_json::from_str(&text).map_err(|error| {
            Violation::new("value_error", ["body"], format!("{:.400}", error.to_string()))
        })?;
    let id = match (transaction_id, submit::idempotency_key(head)?) {
        (Some(id), Some(key)) if id != key => {
            let message = "Input should equal the header Idempotency-Key, if both are sent";
            return Err(refuse("transaction_id", message.into()).into());
        }
        (id, key) => id.or(key).unwrap_or_else(submit::fresh_id),
    };
    Request::check_id(&id).map_err(|problem| refuse("transaction_id", problem.message))?;
    if !chain.is_peer(&destination) {
        let message = format!(
            "'{destination:.100}' is not a peer of '{}': each must list the other in spec.peers, or \
             in cross-chain.peers",
            chain.name()
        );
        return Err(refuse("destination", message).into());
    }

    let caller = head.extensions.get::<Arc<Caller>>();
    let submitter = Submitter {
        name: caller.map(|caller| &*caller.name),
        organisation: caller.and_then(|caller| caller.organisation.as_deref()),
    };
    let half = |(field, text): (&str, &RawValue), chain| {
        let admission = selvage_event::Admission { id: &id, time: now(), submitter };
        Event::half(text.get(), chain, admission).map_err(|Invalid(mut problems)| {
            problems.iter_mut().for_each(|problem| problem.path.insert(0, field.into()));
            submit::invalid(Invalid(problems))
        })
    };
    let here = ("event", event);
    let there = destination_event.map_or(here, |text| ("destination_event", text));
    let event = half(here, chain.name())?;
    half(there, &destination)?;
    Ok(Offer { event, destination, destination_event: there.1.get().into() })
}

fn describe(
    transaction_id: String,
    Crossing { source, destination, standing }: Crossing,
    patience: Option<Duration>,
    duplicate: Option<bool>,
) -> (StatusCode, Json<Transaction>) {
    use TransactionStatus as Status;
    let (status, message) = match standing {
        Standing::Pending => (Status::Pending, format!("Waiting for '{destination}' to prepare")),
        Standing::Prepared => (Status::Prepared, format!("Waiting for '{source}' to decide")),
        Standing::InDoubt => {
            (Status::InDoubt, format!("It will commit; '{destination}' has not confirmed yet"))
        }
        Standing::Committed => (Status::Committed, "Committed on both chains".into()),
        Standing::RolledBack(reason) => (Status::RolledBack, reason),
    };
    let timed_out = patience.is_some() && !matches!(status, Status::Committed | Status::RolledBack);
    let success = status != Status::RolledBack;
    (
        if timed_out { StatusCode::ACCEPTED } else { StatusCode::OK },
        Json(Transaction {
            success,
            transaction_id,
            source,
            destination,
            status,
            message,
            duplicate,
        }),
    )
}
