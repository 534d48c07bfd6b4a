//! Passes a search on to the history service, together with the erasable values that match it.
//!
//! The service has only their digests. A page of events needs the matches in a *window* of blocks that
//! starts at its cursor. The window is widened until the page is full, or until that takes too long.
//! The page is then short, and its cursor names the block at which the next window starts.

use std::{ops::Range, time::Duration};

use axum::{
    body::{Bytes, to_bytes},
    http::{StatusCode, uri::PathAndQuery},
    response::Response,
};
use selvage_api::SearchContext;
use selvage_event::condition::{self, MATCHES_MAX, Matches};
use selvage_ordering::{SearchLimit, ValueMatches, ValueSearch};
use selvage_serve::api::Error;
use serde::Deserialize;

use crate::{error::retry_later, reveal::pairs};

/// How long the values of one window may be searched.
const WINDOW_TIME_MAX: Duration = Duration::from_secs(3);
/// The same, for a request that needs the matches of the whole chain at once.
const WHOLE_TIME_MAX: Duration = Duration::from_secs(10);
/// Each further window for a page may have this many times as many matches.
const GROWTH: usize = 8;
/// The most matches in a window, which leaves room for those of its last block.
const WINDOW_MATCHES_MAX: usize = MATCHES_MAX / 2;

/// Returns the answer to `target` on a chain of `height` blocks. `find` searches the erasable values,
/// and `ask` sends the service the window and the matches.
pub(super) async fn answer<F, A>(
    target: &PathAndQuery,
    height: u64,
    find: impl Fn(ValueSearch) -> F,
    ask: impl Fn(Option<Range<u64>>, Bytes) -> A,
) -> Result<Response, Error>
where
    F: Future<Output = Result<Option<ValueMatches>, Error>>,
    A: Future<Output = Result<Response, Error>>,
{
    let Some((mut search, is_windowed)) = plan(target, height) else {
        return ask(None, Bytes::new()).await;
    };
    loop {
        let Some(ValueMatches { matches, blocks, stopped_by }) = find(search.clone()).await? else {
            return ask(None, Bytes::new()).await;
        };
        if let Some(limit) = stopped_by.filter(|_| !is_windowed) {
            return Err(too_wide(limit));
        }
        let window = is_windowed.then(|| blocks.clone());
        let response = ask(window, Matches::encode(&matches).into()).await?;
        if stopped_by != Some(SearchLimit::Matches) || search.matches_max >= WINDOW_MATCHES_MAX {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await.map_err(|it| retry_later(it.to_string()))?;
        if next_block(&body).is_none_or(|block| blocks.contains(&block)) {
            return Ok(Response::from_parts(head, body.into()));
        }
        search.matches_max = WINDOW_MATCHES_MAX.min(GROWTH * search.matches_max);
    }
}

/// Returns the first search of values for `target`, and whether a window is enough. Returns `None` if
/// it has no condition on details, or is malformed, which the service then says.
fn plan(target: &PathAndQuery, height: u64) -> Option<(ValueSearch, bool)> {
    let pairs = pairs(target);
    let conditions = (pairs.len() <= condition::PARAMETERS_MAX).then(|| condition::parse(&pairs));
    let conditions = conditions?.ok().filter(|all| !all.is_empty())?;
    let text = |name: &str| pairs.iter().find(|it| it.0 == name).map(|it| &*it.1);
    // Different events, anywhere in the chain, may have set the different details of an entity.
    let spans_events = text("current").is_some_and(|it| it != "false")
        && conditions.iter().any(|it| it.path[0] != conditions[0].path[0]);
    let is_windowed = target.path().ends_with("/events") && !spans_events;
    let mut search = ValueSearch {
        conditions,
        entities: pairs.iter().filter(|it| it.0 == "entity_id").map(|it| it.1.clone()).collect(),
        blocks: 0..height,
        is_descending: text("order") == Some("desc"),
        matches_max: MATCHES_MAX,
        time_limit: WHOLE_TIME_MAX,
    };
    if is_windowed {
        let limit = text("limit").and_then(|it| it.parse::<u16>().ok()).unwrap_or(100).max(1);
        (search.matches_max, search.time_limit) = (2 * usize::from(limit), WINDOW_TIME_MAX);
        match text("cursor").and_then(SearchContext::next_block).map(|it| it.min(height)) {
            Some(next) if search.is_descending => search.blocks.end = height.min(next + 1),
            next => search.blocks.start = next.unwrap_or(0),
        }
    }
    Some((search, is_windowed))
}

/// Returns the block at which the page after `page` starts, if there is one.
fn next_block(page: &[u8]) -> Option<u64> {
    #[derive(Deserialize)]
    struct Page {
        next_cursor: String,
    }
    SearchContext::next_block(&serde_json::from_slice::<Page>(page).ok()?.next_cursor)
}

fn too_wide(limit: SearchLimit) -> Error {
    let why = match limit {
        SearchLimit::Matches => format!("its conditions match over {MATCHES_MAX} erasable values"),
        SearchLimit::Time => {
            format!("reading the erasable values took over {} seconds", WHOLE_TIME_MAX.as_secs())
        }
    };
    let message = format!(
        "The request was stopped, because {why}. Narrow it with entity_id or an exact value, or list \
         the events page by page, with at most one detail if current=true"
    );
    Error::new(StatusCode::UNPROCESSABLE_ENTITY, message)
}
