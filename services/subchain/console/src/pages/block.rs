//! The block page: a block's hashes and signer, and its events with their outcomes.

use std::{collections::HashMap, time::Duration};

use askama::Template;
use axum::{http::StatusCode, response::Response};
use futures_util::StreamExt;
use jiff::Timestamp;
use selvage_api::{Block, ChainSummary, Status};
use selvage_event::SYSTEM_ENTITY;
use selvage_serve::api::{Error, Query};
use serde::Deserialize;
use tokio::time::timeout;

use crate::{
    event::{self, Row},
    format::{Time, count},
    links::Links,
    visit::{Frame, NO_PARAMETERS, Visit, respond},
};

const PAGE_EVENTS: usize = 50;
/// How long the page waits for the outcomes of its events.
const OUTCOMES_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Template)]
#[template(path = "block.html")]
struct Page {
    frame: Frame,
    /// The block without its events.
    block: Block,
    sealed: Option<Time>,
    rows: Vec<Row>,
    /// Which of the block's events the page lists, in words.
    range: String,
    /// Whether the outcome of some listed event could not be read.
    lacks_outcomes: bool,
    previous_url: Option<String>,
    following_url: Option<String>,
    first_url: Option<String>,
    next_url: Option<String>,
    now: Time,
}

/// The fields of a message of the feed that the page uses.
#[derive(Deserialize)]
struct Reported {
    event_id: String,
    block: u64,
    status: Status,
}

/// Returns whether `text` has the form of a block's number or hash.
pub(super) fn is_id(text: &str) -> bool {
    text.parse::<u64>().is_ok() || (text.len() == 64 && hex::decode(text).is_ok())
}

/// Handles `GET block`. Without an `id`, it shows the newest block.
pub(super) async fn get(visit: Visit, query: Query) -> Result<Response, Error> {
    let chains: Vec<ChainSummary> = visit.json("/api/ledger/chains", NO_PARAMETERS).await?;
    let height = chains.iter().find(|it| it.name == visit.chain).map_or(0, |it| it.block_count);
    let id = query.text("id").map_or_else(|| height.saturating_sub(1).to_string(), Into::into);
    if !is_id(&id) {
        let message = "A block is named by its number, or by its hash of 64 hex digits";
        return Err(Error::new(StatusCode::NOT_FOUND, message));
    }
    let offset = query.number("offset", 0..=u32::MAX.into())?.unwrap_or(0) as usize;
    let convert = move |mut block: Block, links: &Links| {
        let events: Vec<_> = block.events.drain(..).skip(offset).take(PAGE_EVENTS).collect();
        (block, event::rows(&events, links))
    };
    let body = visit.get(&format!("blocks/{id}"), NO_PARAMETERS).await?;
    let (block, mut rows) = visit.parse(body, convert).await?;

    // The API shows an entry that is not an event as a placeholder, which has no page or outcome.
    let is_placeholder = |row: &Row| {
        row.entity == SYSTEM_ENTITY && matches!(&*row.kind, "genesis" | "config" | "transaction")
    };
    rows.iter_mut().filter(|row| is_placeholder(row)).for_each(|row| row.url.clear());
    let events = rows.iter_mut().filter(|row| !row.url.is_empty());
    let mut unreported: HashMap<_, _> = events.map(|row| (row.id.clone(), row)).collect();
    let _ = timeout(OUTCOMES_TIMEOUT, add_outcomes(&visit, block.index, &mut unreported)).await;
    let lacks_outcomes = !unreported.is_empty();

    let (number, end, links) = (block.index, offset + rows.len(), &visit.links);
    let [first, last, all] = [offset + 1, end, block.events_count].map(|it| count(it as u64));
    let page = Page {
        frame: visit.frame("blocks", &format!("Block {number}")),
        sealed: Time::from_seconds(block.timestamp),
        range: match rows.len() {
            0 => format!("None of {all}"),
            listed if listed == block.events_count => format!("{all} in this block"),
            _ => format!("{first} to {last} of {all}"),
        },
        rows,
        lacks_outcomes,
        previous_url: number.checked_sub(1).map(|it| links.block(it)),
        following_url: (number + 1 < height).then(|| links.block(number + 1)),
        first_url: (offset > 0).then(|| links.block(number)),
        next_url: (end < block.events_count)
            .then(|| links.page("block", &[("id", number), ("offset", end as u64)])),
        block,
        now: Time(Timestamp::now()),
    };
    respond(page).await
}

/// Sets the outcomes of the rows in `unreported`, and removes those rows from it. It reads the
/// feed, which is the only `GET` route that gives the outcomes of a whole block.
async fn add_outcomes(visit: &Visit, block: u64, unreported: &mut HashMap<String, &mut Row>) {
    if unreported.is_empty() {
        return;
    }
    let from = block.to_string();
    let parameters = [("from_block", &*from), ("follow", "false"), ("timeout", "1")];
    let Ok(feed) = visit.open("feed", &parameters).await else { return };
    // Within one process, each chunk of the body is one whole message.
    let mut messages = feed.into_body().into_data_stream();
    while !unreported.is_empty()
        && let Some(Ok(message)) = messages.next().await
    {
        let data = message.split(|it| *it == b'\n').find_map(|it| it.strip_prefix(b"data:"));
        match data.and_then(|data| serde_json::from_slice::<Reported>(data).ok()) {
            Some(event) if event.block > block => return,
            Some(event) => {
                if let Some(row) = unreported.remove(&event.event_id) {
                    row.outcome = event.status.into();
                }
            }
            None => {}
        }
        tokio::task::yield_now().await;
    }
}
