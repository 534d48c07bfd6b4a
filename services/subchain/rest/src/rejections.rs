//! The route that lists a chain's rejected events, one page at a time.

use axum::{Json, extract::State, http::Extensions};
use selvage_api::{Rejection, RejectionPage};
use selvage_ordering::{RejectedEvent, RejectionCursor};
use selvage_serve::api::{Error, Path, Query};

use crate::{Api, error::unavailable};

const LIMIT_DEFAULT: u64 = 100;
const LIMIT_MAX: u64 = 1000;

/// Handles `GET rejections`.
pub(crate) async fn list(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
    extensions: Extensions,
) -> Result<Json<RejectionPage>, Error> {
    let limit = query.number("limit", 1..=LIMIT_MAX)?.unwrap_or(LIMIT_DEFAULT);
    let start = query.parse("cursor", || "a page's next_cursor".into(), cursor)?;
    let chain = api.chain_for(&name, &extensions)?;
    let (events, next) =
        chain.rejections(start.unwrap_or_default(), limit as usize).await.map_err(unavailable)?;
    let show = |RejectedEvent { id, group_id, time, owner, reason }| Rejection {
        event_id: id,
        group_id,
        timestamp: time.as_micros() as f64 / 1e6,
        submitted_by: owner.name,
        organisation: owner.organisation,
        message: reason,
    };
    Ok(Json(RejectionPage {
        rejections: events.into_iter().map(show).collect(),
        next_cursor: next.map(|RejectionCursor { left, listed }| format!("{left}.{listed}")),
    }))
}

fn cursor(text: &str) -> Option<RejectionCursor> {
    let (left, listed) = text.split_once('.')?;
    Some(RejectionCursor { left: left.parse().ok()?, listed: listed.parse().ok()? })
}
