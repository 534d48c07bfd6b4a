//! Streams a chain's events with their statuses, in block order, as server-sent events.
//!
//! Each stream reads the block store at its own client's pace, so a slow client delays nobody else.

mod cursor;
mod fork;

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::State,
    http::{Extensions, HeaderMap},
    response::{
        IntoResponse, Response,
        sse::{Event as Message, KeepAlive, Sse},
    },
};
use futures_util::{StreamExt, stream};
use selvage_api::{Status, Wait};
use selvage_event::{Content, Event, json::Json, limits::BULK_EVENTS_MAX};
use selvage_ledger::{BlockNumber, Height, block};
use selvage_ordering::Chain;
use selvage_proto::common::Block;
use selvage_serve::api::{
    self, Access, Error, Input, Path, Query, Validity, Violation,
    budget::{FairSemaphore, Permit},
};
use tokio::time::Instant;

use self::cursor::Cursor;
use crate::{
    Api,
    committer::Committer,
    entity_history::{annotated, with_values},
    error::{retry_later, unavailable},
    offload::offload,
    tracker,
};

/// The most feeds that a server keeps open. Each holds at most a few MiB.
pub(crate) const FEEDS_MAX: usize = 128;
/// How many blocks a stream reads at a time.
const STEP_BLOCKS: u64 = 20;
/// The longest that one step waits for a block or for the Committer.
const STEP_TIME: Duration = Duration::from_secs(5);
/// The lifetime of a stream that uses an API key or a token. A token's signature is checked only when
/// the stream opens, so this bounds how long one is served whose issuer has withdrawn its key.
const KEYED_TIME_MAX: Duration = Duration::from_secs(600);

pub(crate) const INPUT: Input = Input {
    repeatable: &["entity_id", "entity_prefix", "event_type"],
    ..Input::query(&[
        "cursor",
        "from_block",
        "entity_id",
        "entity_prefix",
        "event_type",
        "wait",
        "follow",
        "timeout",
    ])
};

/// Selects events. An event must match at least one value of each list that is not empty.
struct Filter {
    /// An event must also be about an entity that the client may read.
    access: Access,
    entity_ids: Vec<String>,
    entity_prefixes: Vec<String>,
    event_types: Vec<String>,
}

/// The state of one open stream.
struct Feed {
    chain: Chain,
    committer: Option<Committer>,
    filter: Arc<Filter>,
    /// The position up to which blocks have been read.
    read: Cursor,
    /// The events that have been read but not yet sent.
    unsent: VecDeque<Unsent>,
    /// For `follow=false`, the first block to leave out, and how long to wait for a status.
    end: Option<(BlockNumber, Duration)>,
    /// When the stream began to wait for the status of the first unsent event.
    waiting_since: Option<Instant>,
    /// The stream's key or token and the end of its lifetime, unless the server is open to all.
    admission: Option<(Validity, Instant)>,
    /// The stream's share of [`FEEDS_MAX`], which is released when the stream ends.
    _slot: Permit,
}

/// An event that is waiting to be sent.
struct Unsent {
    event: Event,
    /// The position of the event's entry.
    height: Height,
    /// The cursor that follows the event.
    cursor: Cursor,
}

/// The result of one step: messages to send, or the name and data of the stream's last message.
enum Step {
    More(Vec<Message>),
    Last(&'static str, String),
}

/// Handles `GET feed`.
pub(crate) async fn get(
    State(api): State<Api>,
    Path(name): Path<String>,
    Extension(slots): Extension<Arc<FairSemaphore>>,
    extensions: Extensions,
    headers: HeaderMap,
    query: Query,
) -> Result<Response, Error> {
    let chain = api.chain(&name)?;
    let follow = query.flag("follow")?;
    let filter = Arc::new(Filter {
        access: Access::of(&extensions),
        entity_ids: query.list("entity_id")?,
        entity_prefixes: query.all("entity_prefix").map(Into::into).collect(),
        event_types: query.list("event_type")?,
    });
    let (wait, timeout) = (tracker::wait(&query)?, tracker::timeout(&query)?);
    if wait != Some(Wait::Ordered) {
        api.check_can_commit(&chain)?;
    }
    let slot = slots.try_take().ok_or_else(|| {
        retry_later(format!(
            "This server is at its limit of {FEEDS_MAX} feeds, or this API key is at half of that"
        ))
    })?;
    let height = tracker::in_time(Some(Instant::now() + timeout), chain.height()).await?;
    let start = start(&chain, height, &headers, &query).await?;
    let feed = Feed {
        committer: api.configured_committer(&name).filter(|_| wait != Some(Wait::Ordered)),
        filter,
        chain,
        read: start,
        unsent: VecDeque::new(),
        end: (follow == Some(false)).then_some((BlockNumber::after(height), timeout)),
        waiting_since: None,
        admission: extensions.get().cloned().zip(Some(Instant::now() + KEYED_TIME_MAX)),
        _slot: slot,
    };
    let steps = stream::unfold((Some(feed), true), async |(feed, is_first)| {
        let mut feed = feed?;
        let step = feed.step(is_first).await;
        Some(match step.unwrap_or_else(|error| Step::Last("failure", error.body().to_string())) {
            // A step can wait for seconds, so the key is checked after it, just before sending.
            Step::More(_) if !feed.is_admitted() => {
                (vec![Message::default().event("renew").data("{}")], (None, false))
            }
            Step::More(messages) => (messages, (Some(feed), false)),
            Step::Last(name, data) => {
                (vec![Message::default().event(name).data(data)], (None, false))
            }
        })
    });
    let messages = stream::iter([start.message()]).chain(steps.flat_map(stream::iter));
    let events = Sse::new(messages.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
    // Without this header, nginx delays messages until its buffer is full.
    Ok(([("x-accel-buffering", "no")], events).into_response())
}

/// Returns the position at which a request starts. `Last-Event-ID` overrides the query, because a
/// browser that reconnects repeats its original URL and adds that header.
async fn start(
    chain: &Chain,
    height: u64,
    headers: &HeaderMap,
    query: &Query,
) -> Result<Cursor, Error> {
    let header = api::header(headers, "Last-Event-ID")?.filter(|id| !id.is_empty());
    let (text, place) = match header {
        Some(id) => (Some(id), ["header", "Last-Event-ID"]),
        None => (query.text("cursor"), ["query", "cursor"]),
    };
    let from_block = query.number("from_block", 0..=height)?;
    let given = text.filter(|text| *text != "now").map(|text| {
        let message = "Input should be 'now', or the id of a message of this feed";
        Cursor::parse(text).ok_or_else(|| Violation::new("value_error", place, message))
    });
    let given = given.transpose()?;
    let number = match (given, text) {
        (Some(cursor), _) => cursor.block,
        (None, Some(_)) => BlockNumber::last_of(height).unwrap_or(BlockNumber::GENESIS),
        (None, None) => from_block.and_then(BlockNumber::last_of).unwrap_or(BlockNumber::GENESIS),
    };
    let end = chain.block(number).await.map_err(unavailable)?.map(|block| Cursor::after(&block));
    match (given, end) {
        (None, Some(end)) => Ok(end),
        (Some(given), Some(end)) if given.hash == end.hash && given.offset <= end.offset => {
            Ok(given)
        }
        _ => Err(fork::lost_cursor(chain, number).await.unwrap_or_else(unavailable)),
    }
}

impl Feed {
    /// Returns whether the client may be sent more without showing its key or token again.
    fn is_admitted(&self) -> bool {
        let holds =
            |(validity, end): &(Validity, Instant)| Instant::now() <= *end && validity.holds();
        self.admission.as_ref().is_none_or(holds)
    }

    /// Reads more blocks if no events are unsent, and returns the messages that are ready. The
    /// first step starts in the cursor's own block, and later steps in the block after it.
    async fn step(&mut self, is_first: bool) -> Result<Step, Error> {
        if self.unsent.is_empty() {
            let first = if is_first { self.read.block } else { self.read.block.next() };
            let step_end = BlockNumber(first.0 + STEP_BLOCKS);
            let end = self.end.map_or(step_end, |(end, _)| end.min(step_end));
            if first >= end {
                return Ok(Step::Last("end", "{}".into()));
            }
            // The wait for a new block is bounded, so that an idle stream still expires.
            let blocks = match self.chain.blocks(first..end) {
                blocks if is_first => blocks.await,
                blocks => tokio::time::timeout(STEP_TIME, blocks).await.unwrap_or(Ok(Vec::new())),
            };
            let blocks = blocks.map_err(unavailable)?;
            let Some(last) = blocks.last().map(Cursor::after) else {
                return Ok(Step::More(Vec::new()));
            };
            let (chain, filter, from) = (self.chain.clone(), Arc::clone(&self.filter), self.read);
            self.unsent = offload(move || filter.apply(&chain, &blocks, from)).await;
            self.read = last;
            if self.unsent.is_empty() {
                return Ok(Step::More(vec![last.message()]));
            }
        }
        self.release().await
    }

    /// Returns the messages for the unsent events, up to the first one that has no final status
    /// yet.
    async fn release(&mut self) -> Result<Step, Error> {
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        let ids = self.unsent.iter().take(BULK_EVENTS_MAX).map(|it| it.event.tx_id());
        let ids: Vec<&str> = ids.collect();
        let step_end = Instant::now() + STEP_TIME;
        let deadline = self.end.map_or(step_end, |(_, timeout)| step_end.min(since + timeout));
        let statuses: Vec<Status> = match &self.committer {
            None => vec![Status::Ordered; ids.len()],
            Some(committer) => {
                let statuses = committer.statuses(&ids, Some(deadline)).await;
                statuses.into_iter().map_while(|status| status.map(tracker::status)).collect()
            }
        };
        if statuses.is_empty() {
            return Ok(match self.end {
                Some((_, timeout)) if since.elapsed() >= timeout => {
                    Step::Last("stalled", "{}".into())
                }
                _ => Step::More(vec![Message::default().comment("waiting for the Committer")]),
            });
        }
        self.waiting_since = None;
        // The values are read last, because they may have been erased during the wait.
        let events = self.unsent.iter().take(statuses.len()).map(|it| it.event.clone()).collect();
        let (events, _) = with_values(&self.chain, events, |event| event).await?;
        let released = self.unsent.drain(..events.len()).zip(events).zip(statuses);
        let messages = released.filter_map(|((Unsent { height, cursor, .. }, event), status)| {
            Some(cursor.message().data(annotated(self.chain.name(), height, &event, status)?.get()))
        });
        Ok(Step::More(messages.collect()))
    }
}

impl Filter {
    /// Returns the events of `blocks` that match the filter and come after the position `from`.
    fn apply(&self, chain: &Chain, blocks: &[Block], from: Cursor) -> VecDeque<Unsent> {
        let mut events = VecDeque::new();
        for block in blocks {
            let end = Cursor::after(block);
            let skipped = if end.block == from.block { from.offset } else { 0 };
            let mut before = 0;
            for (index, entry) in (0..).zip(block::entries(block)) {
                let content = Content::read(entry, chain.identity().namespace());
                let (height, count) =
                    (Height::new(end.block, index), content.events().len().max(1));
                for (offset, event) in (before + 1..).zip(content.into_events()) {
                    if offset > skipped && self.matches(&event) {
                        events.push_back(Unsent {
                            event,
                            height,
                            cursor: Cursor { offset, ..end },
                        });
                    }
                }
                before += count as u32;
            }
        }
        events
    }

    fn matches(&self, event: &Event) -> bool {
        let has_type = |parsed: Json| {
            let kind = parsed.get("event_type").and_then(Json::as_str);
            self.event_types.iter().any(|wanted| kind == Some(wanted))
        };
        let has_prefix = |prefix: &String| event.entity.starts_with(prefix);
        self.access.grants().may_use_entity(&event.entity)
            && (self.entity_ids.is_empty() || self.entity_ids.contains(&event.entity))
            && (self.entity_prefixes.is_empty() || self.entity_prefixes.iter().any(has_prefix))
            && (self.event_types.is_empty() || event.parse().is_ok_and(has_type))
    }
}
