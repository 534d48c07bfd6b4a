//! The routes that look up the outcomes of events by id.

use axum::{
    Json,
    extract::{Request, State},
    http::{Extensions, StatusCode},
    response::{IntoResponse, Response},
};
use selvage_api::{Outcome, Outcomes};
use selvage_event::{Object, json, limits::BULK_EVENTS_MAX};
use selvage_serve::api::{Error, Path, Query, Violation, budget::OUTCOMES};

use crate::{
    Api, body,
    error::invalid,
    offload::offload,
    tracker::{TRACKED_BYTES, Tracker},
};

/// The size limit of a request for many outcomes. It fits 1,000 ids of the greatest length.
const IDS_BYTES_MAX: usize = 2 << 20;

/// Handles `GET events/{event_id}`.
pub(crate) async fn get(
    State(api): State<Api>,
    Path((name, id)): Path<(String, String)>,
    query: Query,
    extensions: Extensions,
) -> Result<(StatusCode, Json<Outcome>), Error> {
    let id = query.text("id").map_or(id, Into::into);
    let tracker = Tracker::new(&api, &api.chain_for(&name, &extensions)?, &query)?;
    let verdict = tracker.verdict(&id).await?.ok_or_else(|| {
        Error::new(StatusCode::NOT_FOUND, format!("Event '{id:.300}' not found in chain '{name}'"))
    })?;
    let mut outcome = tracker.describe(id, verdict);
    tracker.ask_committer([&mut outcome]).await?;
    tracker.add_corrections([&mut outcome]).await?;
    Ok((tracker.http_status([&outcome]), Json(outcome)))
}

/// Handles `POST outcomes`, which returns the outcomes of many events in the order of their ids.
pub(crate) async fn many(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
    request: Request,
) -> Result<Response, Error> {
    let (head, body) = request.into_parts();
    let (body, _share) = body::read(body, &head.headers, IDS_BYTES_MAX).await?;
    let tracker = Tracker::new(&api, &api.chain_for(&name, &head.extensions)?, &query)?;
    let ids = offload(move || event_ids(&body)).await?;
    let mut share = OUTCOMES.share();
    share.grow_to(ids.len() * TRACKED_BYTES)?;
    let verdicts = tracker.verdicts(ids.clone()).await?;
    let describe = |(id, verdict): (_, Option<_>)| Some(tracker.describe(id, verdict?));
    let mut outcomes: Vec<_> = ids.into_iter().zip(verdicts).map(describe).collect();
    tracker.ask_committer(outcomes.iter_mut().flatten()).await?;
    tracker.add_corrections(outcomes.iter_mut().flatten()).await?;
    let answer = (tracker.http_status(outcomes.iter().flatten()), Json(Outcomes { outcomes }));
    Ok(share.hold_until_sent(answer.into_response()).await)
}

fn event_ids(body: &[u8]) -> Result<Vec<String>, Error> {
    let text = json::decode(body).map_err(invalid)?;
    let list = match text.trim_start().starts_with('{') {
        true => Object::parse(&text, &["event_ids"]).map_err(invalid)?.get("event_ids"),
        false => None,
    };
    let ids = list.and_then(|list| serde_json::from_str::<Vec<String>>(list).ok());
    ids.filter(|ids| ids.len() <= BULK_EVENTS_MAX).ok_or_else(|| {
        let message = format!("Input should be an array of at most {BULK_EVENTS_MAX} strings");
        Violation::new("list_type", ["body", "event_ids"], message).into()
    })
}
