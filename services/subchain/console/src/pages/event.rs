//! The event page, and the downloads with which an auditor checks an event.
//!
//! The page takes the event from its receipt. That works for a key that may not read blocks, and on
//! a chain that has no search index.

use askama::Template;
use axum::response::Response;
use jiff::Timestamp;
use selvage_api::{ORDERING_ONLY_HEADER, Outcome, RawJson, Status};
use selvage_event::json::{Json, Style};
use selvage_serve::api::{Error, Query};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use crate::{
    details::{self, Details, Limits},
    download::attachment,
    erased,
    event::{Badge, Event, Reference, Row},
    format::{FULL_CHARS, Time, visible},
    links::{Links, url},
    problem::{Problem, sentence},
    visit::{Frame, NO_PARAMETERS, Visit, body_of, respond},
};

const DETAILS: Limits = Limits { rows: 200, chars: FULL_CHARS };
/// The most characters shown of the stored JSON.
const JSON_CHARS: usize = 20_000;
/// The most inputs that the page lists.
const INPUTS_MAX: usize = 20;
/// Jaeger is searched for spans within this time of the event's block.
const TRACE_MICROS: i64 = 3_600_000_000;

#[derive(Template)]
#[template(path = "event.html")]
struct Page {
    frame: Frame,
    id: String,
    outcome: Badge,
    explanation: String,
    /// The correction or void that has superseded the event.
    correction: Option<Reference>,
    content: Option<Content>,
    /// Why the outcome is not final, or why an event that is in a block cannot be shown.
    problem: Option<Problem>,
    receipt_url: String,
    trace_url: Option<String>,
    now: Time,
}

/// What the page shows of an event that is in a block.
struct Content {
    row: Row,
    facts: Vec<Fact>,
    inputs: Vec<Reference>,
    inputs_omitted: usize,
    details: Details,
    json: String,
    block: SignedBlock,
    block_url: String,
    sealed: Option<Time>,
    index: u32,
    genesis_hash: String,
    /// The outcome that a Committer has signed in the receipt, or why the receipt has none.
    proved_outcome: Result<Badge, String>,
    is_witnessed: bool,
}

/// One of an event's fields other than its details.
struct Fact {
    label: &'static str,
    value: String,
    url: Option<String>,
}

/// The fields of a receipt that the page uses.
#[derive(Deserialize)]
struct Receipt {
    genesis_hash: String,
    event: RawJson,
    block: SignedBlock,
    index: u32,
    outcome: Option<SignedOutcome>,
    checkpoint: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct SignedOutcome {
    status: Status,
}

#[derive(Deserialize)]
struct SignedBlock {
    number: u64,
    hash: String,
    time_micros: i64,
}

/// Handles `GET event`.
pub(super) async fn get(visit: Visit, query: Query) -> Result<Response, Error> {
    let (id, mut problem, mut content) = (super::id(&query)?, None, None);
    let outcome: Outcome = match visit.json("events/-", &[("id", id)]).await {
        // The Committer may be the cause, and the event can be shown without it.
        Err(error) if error.status().is_server_error() => {
            problem = Some(error.into());
            visit.json("events/-", &[("id", id), ("wait", "ordered"), ("timeout", "0")]).await?
        }
        other => other?,
    };
    if outcome.block.is_some() {
        match read_content(&visit, id, outcome.status).await {
            Ok(found) => content = Some(found),
            Err(error) => problem = Some(error.into()),
        }
    }
    let explanation = match outcome.status {
        Status::Committed if content.as_ref().is_some_and(|it| it.row.mark.is_some()) => {
            "The event is in a signed block, and it superseded an earlier event."
        }
        Status::Committed => "The event is in a signed block, and the Committer accepted it.",
        Status::Conflict => {
            "The event is in a signed block, but it changed nothing, because an entity did not \
             have the version that the sender expected."
        }
        Status::Invalid => "The event is in a signed block, but the Committer did not accept it.",
        Status::Pending => "The event is stored, and is waiting for its block.",
        Status::Rejected => {
            "The event failed a rule, so it is in no block and its text is not kept:"
        }
        _ => "The event is in a signed block. No Committer has reported its outcome yet.",
    };
    // The spans of an atomic group carry the id of the group.
    let traced_id = outcome.group_id.as_deref().unwrap_or(id);
    let page = Page {
        frame: visit.frame("", &format!("Event {id}")),
        id: visible(id, FULL_CHARS),
        outcome: outcome.status.into(),
        explanation: match outcome.status {
            Status::Rejected => format!("{explanation} {}", sentence(Some(&outcome.message))),
            _ => explanation.into(),
        },
        trace_url: content
            .as_ref()
            .and_then(|it| trace_url(&visit, traced_id, it.block.time_micros)),
        correction: outcome.corrected_by.as_ref().map(|id| Reference::to_event(id, &visit.links)),
        content,
        problem,
        receipt_url: visit.links.page("receipt", &[("id", id)]),
        now: Time(Timestamp::now()),
    };
    respond(page).await
}

/// Reads the event from its receipt. If no Committer signs its outcome within two seconds, a receipt
/// that proves only its ordering will do.
async fn read_content(visit: &Visit, id: &str, status: Status) -> Result<Content, Error> {
    let route = "events/-/receipt";
    let timeout = if status == Status::Ordered { "0" } else { "2" };
    let (response, why) = match visit.open(route, &[("id", id), ("timeout", timeout)]).await {
        Ok(response) => {
            let why = response.headers().get(ORDERING_ONLY_HEADER).and_then(|it| it.to_str().ok());
            let why = why.unwrap_or_default().to_owned();
            (response, why)
        }
        Err(error) if error.status().is_server_error() => {
            let response = visit.open(route, &[("id", id), ("wait", "ordered")]).await?;
            (response, "no Committer has signed it yet".into())
        }
        Err(error) => return Err(error),
    };
    let convert = move |receipt, links: &Links| Content::new(receipt, &why, links);
    visit.parse(body_of(response).await?, convert).await
}

/// Handles `GET receipt`, which downloads an event's receipt.
pub(super) async fn receipt(visit: Visit, query: Query) -> Result<Response, Error> {
    let response = visit.open("events/-/receipt", &[("id", super::id(&query)?)]).await?;
    Ok(attachment("receipt.json", "application/json", response.into_body()))
}

/// Handles `GET genesis`, which downloads block 0.
pub(super) async fn genesis(visit: Visit) -> Result<Response, Error> {
    let response = visit.open("genesis", NO_PARAMETERS).await?;
    Ok(attachment("genesis.block", "application/octet-stream", response.into_body()))
}

/// Returns the URL of a search in Jaeger for the event's spans, if a Jaeger URL is set.
fn trace_url(visit: &Visit, id: &str, sealed_micros: i64) -> Option<String> {
    let settings = &visit.shared.settings;
    let page = format!("{}/search", settings.jaeger_url.as_ref()?.trim_end_matches('/'));
    let parameters = [
        ("service", settings.jaeger_service.clone()),
        ("tags", json!({"selvage.tx.id": id}).to_string()),
        ("lookback", "custom".into()),
        ("start", (sealed_micros - TRACE_MICROS).to_string()),
        ("end", (sealed_micros + TRACE_MICROS).to_string()),
    ];
    Some(url(&page, &parameters))
}

impl Content {
    /// `ordering_only` is the reason why the receipt has no outcome, if it has none.
    fn new(receipt: Receipt, ordering_only: &str, links: &Links) -> Self {
        let event = Event::parse(&receipt.event);
        let inputs = match event.get("inputs") {
            Some(Json::Array(inputs)) => &inputs[..],
            _ => &[],
        };
        let input = |it: &Json| Some(Reference::to_entity(it.as_str()?, links));
        Self {
            row: event.row(links),
            facts: facts(&event, links),
            inputs: inputs.iter().take(INPUTS_MAX).filter_map(input).collect(),
            inputs_omitted: inputs.len().saturating_sub(INPUTS_MAX),
            details: details::list(&event.details(links), DETAILS, links),
            json: visible(receipt.event.get(), JSON_CHARS),
            block_url: links.block(receipt.block.number),
            sealed: Timestamp::from_microsecond(receipt.block.time_micros).ok().map(Time),
            block: receipt.block,
            index: receipt.index,
            genesis_hash: receipt.genesis_hash,
            proved_outcome: receipt.outcome.map(|it| it.status.into()).ok_or(ordering_only.into()),
            is_witnessed: receipt.checkpoint.is_some(),
        }
    }
}

fn facts(event: &Event, links: &Links) -> Vec<Fact> {
    let text = |field| event.text(field).map(String::from);
    let search = |field| event.text(field).map(|value| links.search(field, value));
    let time = |field| event.time(field).map(|it| it.exact()).or_else(|| text(field));
    let json = |it: &Json| String::from_utf8_lossy(&it.to_vec(Style::AsSent)).into_owned();
    let group = event.get("atomic_group").and_then(|group| {
        let (index, size) = (group.get("index")?.as_f64()?, group.get("size")?.as_f64()?);
        Some(format!("Event {} of {size} in {}", index + 1.0, group.get("id")?.as_str()?))
    });
    let crossing = event.get("cross_chain").and_then(|it| {
        Some(format!(
            "From {} to {}",
            it.get("source")?.as_str()?,
            it.get("destination")?.as_str()?
        ))
    });
    let relation = if event.is_void() { "Withdraws" } else { "Corrects" };
    let mut erased = Vec::from_iter(event.details(links).erased);
    erased.sort_unstable();
    let erased_names = Vec::from_iter(erased.iter().map(|it| it.0)).join(", ");
    let signature = event.get("signature").filter(|it| erased::is_digest(it));
    let facts = [
        ("Entity", text("entity_id"), event.text("entity_id").map(|id| links.entity(id))),
        ("Type", text("event_type"), search("event_type")),
        (relation, text("corrects"), event.text("corrects").map(|id| links.event(id))),
        ("Occurred", time("occurred_at"), None),
        ("Recorded", time("timestamp"), None),
        ("Sent by", text("submitted_by"), search("submitted_by")),
        ("Organisation", text("organisation"), search("organisation")),
        ("Signer's key", text("sender").or_else(|| Some("Not signed by its sender".into())), None),
        ("Signature scheme", text("signature_scheme"), None),
        ("Signature", signature.map(|_| "Erased, because it covered the values".into()), None),
        ("Erased details", erased.first().map(|_| erased_names), erased.pop().map(|it| it.1)),
        ("Expected", event.expectation(), None),
        ("Atomic group", group, None),
        ("Cross-chain", crossing, None),
        ("Off-chain data", text("details_cid"), None),
        ("Its metadata", event.get("details_metadata").map(json), None),
    ];
    let fact = |(label, value, url): (_, Option<String>, _)| {
        Some(Fact { label, value: visible(&value?, FULL_CHARS), url })
    };
    facts.into_iter().filter_map(fact).collect()
}
