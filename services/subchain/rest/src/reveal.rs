//! Puts erasable values back in the events and details that a Committer answers with. A Committer has
//! only their digests.

use axum::{
    body::{Body, Bytes, to_bytes},
    http::{StatusCode, uri::PathAndQuery},
    response::Response,
};
use selvage_event::{erasable::has_digests, json::rewrite};
use selvage_ordering::{Chain, Revealer};
use selvage_serve::api::{Error, budget};

use crate::{
    blocks::PAGE_BYTES_MAX,
    error::{retry_later, unavailable},
};

/// The places of stored events in the answers of the query service and the history service.
const EVENTS: [&[&str]; 5] =
    [&["events", "*"], &["state"], &["entities", "*", "last"], &["value"], &["rows", "*", "value"]];
/// The places of entities' details in those answers.
const DETAILS: [&[&str]; 3] =
    [&["events", "*", "entity_details"], &["details"], &["entities", "*", "details"]];

/// Returns the answer that `ask` gives for `target`, with the erasable values. If those make a page
/// too large, it asks for a shorter one.
pub(crate) async fn answer<F: Future<Output = Result<Response, Error>>>(
    chain: &Chain,
    mut target: PathAndQuery,
    ask: impl Fn(PathAndQuery) -> F,
) -> Result<Response, Error> {
    loop {
        let (head, body) = ask(target.clone()).await?.into_parts();
        let body = to_bytes(body, usize::MAX).await.map_err(|it| retry_later(it.to_string()))?;
        if head.status != StatusCode::OK || !has_digests(&body) {
            return Ok(Response::from_parts(head, body.into()));
        }
        let shorter = shorter_page(&target);
        let bytes_max = if shorter.is_some() { PAGE_BYTES_MAX } else { usize::MAX };
        let revealed = chain.reveal(move |values| reveal(&body, values, bytes_max));
        match (revealed.await.map_err(unavailable)?, shorter) {
            (Some(text), _) => {
                let response = Response::from_parts(head, Body::from(text));
                return budget::make_page(async { Ok(response) }).await;
            }
            (None, shorter) => target = shorter.expect("only a page has a limit on its size"),
        }
    }
}

/// Returns `answer` with its values, or `None` if they have over `bytes_max` bytes.
fn reveal(
    answer: &[u8],
    values: &mut Revealer,
    bytes_max: usize,
) -> Result<Option<String>, selvage_ordering::Error> {
    let mut text = String::from_utf8_lossy(answer).into_owned();
    let places = EVENTS.map(|path| (path, true)).into_iter().chain(DETAILS.map(|it| (it, false)));
    for (path, is_event) in places {
        let mut change = |json: &str| match is_event {
            _ if values.bytes() > bytes_max || !has_digests(json.as_bytes()) => Ok(None),
            true => (values.event(&Bytes::copy_from_slice(json.as_bytes())))
                .map(|event| Some(String::from_utf8_lossy(&event).into())),
            false => values.details(json).map(Some),
        };
        text = rewrite(&text, path, &mut change)?.unwrap_or(text);
    }
    Ok((values.bytes() <= bytes_max).then_some(text))
}

/// Returns `target` with a quarter of its `limit`, unless that is 1. Only a page can be too large:
/// any other answer has one event and one entity's details.
fn shorter_page(target: &PathAndQuery) -> Option<PathAndQuery> {
    let mut pairs = pairs(target);
    let limit = pairs.iter().find(|it| it.0 == "limit").and_then(|it| it.1.parse().ok());
    let limit = Some(limit.unwrap_or(100_u64)).filter(|limit| *limit > 1)?;
    pairs.retain(|(name, _)| name != "limit");
    pairs.push(("limit".into(), limit.div_ceil(4).to_string()));
    format!("{}?{}", target.path(), serde_urlencoded::to_string(pairs).ok()?).parse().ok()
}

pub(crate) fn pairs(target: &PathAndQuery) -> Vec<(String, String)> {
    serde_urlencoded::from_str(target.query().unwrap_or_default()).unwrap_or_default()
}
