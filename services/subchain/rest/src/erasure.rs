//! The routes that erase values, and that report how far an erasure has got.

mod selection;

use std::{collections::BTreeSet, time::Duration};

use axum::{
    Json,
    extract::{Request, State},
    http::StatusCode,
};
use selvage_api::{Erasure, ErasureCopy, ErasureRequest, ErasureStatus, EventFields};
use selvage_event::{
    Event,
    erasable::{self, ErasedFields},
    json,
    limits::{BULK_EVENTS_MAX, ERASABLE_MAX},
};
use selvage_ledger::{BlockNumber, TxId};
use selvage_ordering::{Admission, Chain, Confirmation, ErasurePlan, Verdict};
use selvage_serve::api::{Access, Error, Path, Query, Violation};
use tokio::time::{Instant, sleep};

use self::selection::Selection;
use crate::{
    Api, admission, body,
    error::{invalid, retry_later, unavailable},
    intake::submitter,
    object, tracker,
};

const FIELDS: [&str; 6] = ["event_ids", "entity_id", "search", "fields", "reason", "cursor"];
/// The size limit of a request. It fits 1,000 ids of the greatest length.
const BODY_BYTES_MAX: usize = 2 << 20;
const REASON_CHARS_MAX: usize = 1000;
/// The pause between two rounds of asking the copies.
const POLL_PAUSE: Duration = Duration::from_millis(200);

type Reply = Result<(StatusCode, Json<Erasure>), Error>;

/// Handles `POST erasures`.
pub(crate) async fn post(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
    request: Request,
) -> Reply {
    let (head, body) = request.into_parts();
    let (body, _share) = body::read(body, &head.headers, BODY_BYTES_MAX).await?;
    let (chain, dry_run) = (api.chain(&name)?, query.flag("dry_run")? == Some(true));
    let deadline = Instant::now() + tracker::timeout(&query)?;
    let (selection, plan, is_exact) = parse(&body, dry_run)?;
    let plan = selection.plan(&api, &chain, plan).await?;
    check(&plan, is_exact)?;
    let mut erasure = Erasure {
        more: plan.has_more,
        next_cursor: plan.next_cursor.clone().filter(|_| plan.has_more),
        not_erasable: plan.not_erasable.iter().map(|it| it.event_id.clone()).collect(),
        ..describe(None, plan.events.clone())
    };
    if plan.events.is_empty() {
        // This may be the retry of an erasure that is not finished.
        let deadline = if dry_run { Instant::now() } else { deadline };
        return confirm(&chain, erasure, None, deadline).await;
    } else if dry_run {
        return Ok((StatusCode::OK, Json(Erasure { status: ErasureStatus::Planned, ..erasure })));
    }
    let access = Access::of(&head.extensions);
    let (id, admission) = chain.erase(&plan, submitter(access.caller())).await;
    if admission == Admission::Unknown {
        return Err(retry_later("The erasure may have been recorded; send the request again"));
    }
    admission::is_duplicate(admission, &chain, &id)?;
    let found = chain.wait(TxId(&id), deadline - Instant::now()).await;
    erasure.erasure_id = Some(id);
    match found.ok().flatten().map(|found| found.verdict) {
        Some(Verdict::Ordered(at)) => confirm(&chain, erasure, Some(at.block), deadline).await,
        _ => Ok((StatusCode::ACCEPTED, Json(erasure))),
    }
}

/// Handles `GET erasures/{erasure_id}`, which waits only if the request has a `timeout`.
pub(crate) async fn get(
    State(api): State<Api>,
    Path((name, id)): Path<(String, String)>,
    query: Query,
) -> Reply {
    let chain = api.chain(&name)?;
    let timeout = query.text("timeout").map(|_| tracker::timeout(&query)).transpose()?;
    let deadline = Instant::now() + timeout.unwrap_or_default();
    let found = chain.wait(TxId(&id), deadline - Instant::now()).await.map_err(unavailable)?;
    let found = found.and_then(|found| {
        let event = Event::read(&found.envelope, chain.identity().namespace())?;
        Some((erasable::Erasure::read(&event)?, found.verdict))
    });
    let Some((recorded, verdict)) = found else {
        let message = format!("Erasure '{id:.300}' not found in chain '{name}'");
        return Err(Error::new(StatusCode::NOT_FOUND, message));
    };
    let erasure = describe(Some(id), recorded.events);
    match verdict {
        Verdict::Ordered(at) => confirm(&chain, erasure, Some(at.block), deadline).await,
        _ => Ok((StatusCode::ACCEPTED, Json(erasure))),
    }
}

/// Returns what a request selects, its empty plan, and whether it names the events or the details.
fn parse(body: &[u8], dry_run: bool) -> Result<(Selection, ErasurePlan, bool), Error> {
    let text = json::decode(body).map_err(invalid)?;
    let ErasureRequest { event_ids, entity_id, search, fields, reason, cursor } =
        object::parse(&text, &FIELDS)?;
    for (field, list, most) in
        [("event_ids", &event_ids, BULK_EVENTS_MAX), ("fields", &fields, ERASABLE_MAX)]
    {
        if list.as_ref().is_some_and(|list| !(1..=most).contains(&list.len())) {
            return Err(refuse(field, format!("Input should be a list of 1 to {most} strings")));
        }
    }
    let reason = reason.unwrap_or_default();
    if (reason.trim().is_empty() && !dry_run) || reason.chars().count() > REASON_CHARS_MAX {
        return Err(refuse(
            "reason",
            format!("Input should be a text of 1 to {REASON_CHARS_MAX} characters"),
        ));
    }
    let selection = match (event_ids, entity_id, search) {
        (Some(ids), None, None) => Selection::Events(ids),
        (None, Some(id), None) => Selection::Entity(id),
        (None, None, Some(search)) => Selection::search(&search)?,
        _ => {
            let message = "Give exactly one of event_ids, entity_id and search";
            return Err(Violation::new("value_error", ["body"], message).into());
        }
    };
    let is_exact = fields.is_some() || matches!(selection, Selection::Events(_));
    let mut plan = ErasurePlan::new(fields.into_iter().flatten().collect(), reason);
    if cursor.is_some() {
        // The earlier events of the selection have answered these questions.
        (plan.has_erasable, plan.absent, plan.next_cursor) = (true, BTreeSet::new(), cursor);
    }
    Ok((selection, plan, is_exact))
}

fn refuse(field: &str, message: impl Into<String>) -> Error {
    Violation::new("value_error", ["body", field], message).into()
}

/// Refuses a plan that would leave behind something that was asked for. `is_exact` says whether the
/// request names the events or the details, and does not just mean whatever is erasable.
fn check(plan: &ErasurePlan, is_exact: bool) -> Result<(), Error> {
    if let Some(first) =
        plan.not_erasable.first().filter(|_| is_exact || !(plan.has_erasable || plan.has_more))
    {
        let what = match first.fields.first() {
            Some(name) => {
                format!("The detail '{name:.100}' of the event '{}' was not", first.event_id)
            }
            None => format!("No detail of the event '{}' was", first.event_id),
        };
        let message = format!(
            "{what} sent as erasable, so it is part of a signed block, which cannot change. Nothing \
             was erased"
        );
        let ids = Vec::from_iter(plan.not_erasable.iter().map(|it| it.event_id.clone()));
        return Err(Error::new(StatusCode::CONFLICT, message).with("not_erasable", ids));
    }
    if let Some(name) = plan.absent.first().filter(|_| plan.has_targets && !plan.has_more) {
        return Err(refuse("fields", format!("None of the events has the detail '{name:.100}'")));
    }
    plan.quoted.as_ref().map_or(Ok(()), |name| {
        let message = format!(
            "The reason stays on the chain, so it may not repeat the value of '{name:.100}'"
        );
        Err(refuse("reason", message))
    })
}

/// Describes an erasure that no copy has been asked about.
fn describe(erasure_id: Option<String>, events: Vec<ErasedFields>) -> Erasure {
    let events = events
        .into_iter()
        .map(|ErasedFields { event_id, fields }| EventFields { event_id, fields });
    Erasure {
        erasure_id,
        status: ErasureStatus::Unfinished,
        events: events.collect(),
        more: false,
        next_cursor: None,
        not_erasable: Vec::new(),
        copies: Vec::new(),
    }
}

/// Waits until `deadline` for every copy to confirm the erasure in `block`, or else all erasures.
async fn confirm(
    chain: &Chain,
    mut erasure: Erasure,
    block: Option<BlockNumber>,
    deadline: Instant,
) -> Reply {
    let copy = |Confirmation { is_archive, name, is_confirmed }| ErasureCopy {
        kind: if is_archive { "archive" } else { "replica" }.into(),
        name,
        confirmed: is_confirmed,
    };
    loop {
        // The erasure is recorded, so a replica that stops meanwhile only leaves it unfinished.
        erasure.copies = chain.confirmations(block).await.into_iter().flatten().map(copy).collect();
        if !erasure.copies.is_empty() && erasure.copies.iter().all(|copy| copy.confirmed) {
            erasure.status =
                block.map_or(ErasureStatus::NothingToErase, |_| ErasureStatus::Finished);
            return Ok((StatusCode::OK, Json(erasure)));
        } else if Instant::now() + POLL_PAUSE > deadline {
            return Ok((StatusCode::ACCEPTED, Json(erasure)));
        }
        sleep(POLL_PAUSE).await;
    }
}
