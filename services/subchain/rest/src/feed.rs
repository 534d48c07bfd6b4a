//! A chain's events with their outcomes, in block order, as server-sent events.
//!
//! Each stream reads the block store at its reader's pace, so a slow reader holds nothing up. A
//! cursor names a block by its hash too: after a restore that lost blocks, a reader is told so.

mod parting;

use std::{collections::VecDeque, convert::Infallible, fmt, sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{
        IntoResponse, Response,
        sse::{Event as Message, KeepAlive, Sse},
    },
};
use futures_util::{StreamExt, stream};
use selvage_api::{Status, Wait};
use selvage_event::{Event, json::Json, limits::BULK_EVENTS_MAX};
use selvage_ledger::{BlockNumber, Height, block};
use selvage_ordering::Chain;
use selvage_proto::common::Block;
use selvage_serve::api::{
    self, Caller, Error, Input, Path, Query, Violation,
    budget::{Turn, Turns},
};
use tokio::time::{Instant, timeout};

use crate::{Api, committer::Committer, off_reactor, outcome, trace::annotated, unavailable};

/// How many streams a server keeps. Each holds a few MiB at most.
pub(crate) const FEEDS_MAX: usize = 128;
/// How many blocks a stream reads at a time.
const STEP_BLOCKS: u64 = 20;
/// The longest that one step waits, for a block or for the Committer.
const STEP_TIME: Duration = Duration::from_secs(5);
/// A key is checked when a stream opens, so a revoked one is served for this long at most.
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

/// A place between entries: in this block, after so many of them.
#[derive(Clone, Copy, PartialEq)]
struct Cursor {
    block: BlockNumber,
    passed: u32,
    /// The start of the block's hash.
    hash: [u8; 4],
}

/// An event passes if it matches a value of each list that is not empty.
struct Filter {
    entity_ids: Vec<String>,
    entity_prefixes: Vec<String>,
    event_types: Vec<String>,
}

struct Feed {
    chain: Chain,
    committer: Option<Committer>,
    filter: Arc<Filter>,
    /// How far the blocks are read.
    read: Cursor,
    /// Events that are read and not yet sent, each with the cursor after it.
    held: VecDeque<(Cursor, Event)>,
    /// Without `follow`: the first block that it leaves out, and how long it waits for an outcome.
    end: Option<(BlockNumber, Duration)>,
    /// Since when the first of `held` has had no outcome.
    waiting_since: Option<Instant>,
    expires: Option<Instant>,
    _place: Turn,
}

/// What a stream sends next, and whether it goes on after that.
enum Step {
    More(Vec<Message>),
    Last(&'static str, String),
}

pub(crate) async fn get(
    State(api): State<Api>,
    Path(name): Path<String>,
    Extension(places): Extension<Arc<Turns>>,
    caller: Option<Extension<Arc<Caller>>>,
    headers: HeaderMap,
    query: Query,
) -> Result<Response, Error> {
    let chain = api.chain(&name)?;
    let follow = query.flag("follow")?;
    let filter = Arc::new(Filter {
        entity_ids: query.list("entity_id")?,
        entity_prefixes: query.all("entity_prefix").map(Into::into).collect(),
        event_types: query.list("event_type")?,
    });
    let (wait, patience) = (outcome::wait(&query)?, outcome::patience(&query)?);
    let place = places.try_take().ok_or_else(|| {
        let message = format!(
            "This server is at its limit of {FEEDS_MAX} feeds, or this key at half of that"
        );
        Error::new(StatusCode::SERVICE_UNAVAILABLE, message)
    })?;
    let height = chain.height().await.map_err(unavailable)?;
    let start = start(&chain, height, &headers, &query).await?;
    let feed = Feed {
        committer: api.committer(&chain).filter(|_| wait != Some(Wait::Ordered)),
        filter,
        chain,
        read: start,
        held: VecDeque::new(),
        end: (follow == Some(false)).then_some((BlockNumber::after(height), patience)),
        waiting_since: None,
        expires: caller.map(|_| Instant::now() + KEYED_TIME_MAX),
        _place: place,
    };
    let steps = stream::unfold((Some(feed), true), async |(feed, is_first)| {
        let mut feed = feed?;
        let step = feed.step(is_first).await;
        Some(match step.unwrap_or_else(|error| Step::Last("failure", error.body().to_string())) {
            Step::More(messages) => (messages, (Some(feed), false)),
            Step::Last(name, data) => {
                (vec![Message::default().event(name).data(data)], (None, false))
            }
        })
    });
    let messages = stream::iter([start.message()]).chain(steps.flat_map(stream::iter));
    let events = Sse::new(messages.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
    // Without this header, nginx holds messages back until its buffer is full.
    Ok(([("x-accel-buffering", "no")], events).into_response())
}

/// Where a request wants to start. A browser that comes back repeats its URL and adds the header.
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
        (None, Some(_)) => BlockNumber::last_of(height).unwrap_or_default(),
        (None, None) => {
            from_block.map(BlockNumber).and_then(BlockNumber::previous).unwrap_or_default()
        }
    };
    let end = chain.block(number).await.map_err(unavailable)?.map(|block| Cursor::after(&block));
    match (given, end) {
        (None, Some(end)) => Ok(end),
        (Some(given), Some(end)) if given.hash == end.hash && given.passed <= end.passed => {
            Ok(given)
        }
        _ => Err(parting::refusal(chain, number).await.unwrap_or_else(unavailable)),
    }
}

impl Feed {
    /// The first step reads the rest of the cursor's own block.
    async fn step(&mut self, is_first: bool) -> Result<Step, Error> {
        if self.expires.is_some_and(|expires| Instant::now() > expires) {
            return Ok(Step::Last("renew", "{}".into()));
        }
        if self.held.is_empty() {
            let first = if is_first { self.read.block } else { self.read.block.next() };
            let step_end = BlockNumber(first.0 + STEP_BLOCKS);
            let end = self.end.map_or(step_end, |(end, _)| end.min(step_end));
            if first >= end {
                return Ok(Step::Last("end", "{}".into()));
            }
            // Waiting for the first block is bounded, so that the key's time is looked at.
            let blocks = match self.chain.blocks(first..end) {
                blocks if is_first => blocks.await,
                blocks => timeout(STEP_TIME, blocks).await.unwrap_or(Ok(Vec::new())),
            };
            let blocks = blocks.map_err(unavailable)?;
            let Some(last) = blocks.last().map(Cursor::after) else {
                return Ok(Step::More(Vec::new()));
            };
            let (chain, filter, from) = (self.chain.clone(), Arc::clone(&self.filter), self.read);
            self.held = off_reactor(move || filter.apply(&chain, &blocks, from)).await?;
            self.read = last;
            if self.held.is_empty() {
                return Ok(Step::More(vec![last.message()]));
            }
        }
        Ok(self.release().await)
    }

    /// Sends the first of the held events, as far as they have their outcomes.
    async fn release(&mut self) -> Step {
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        let ids = self.held.iter().take(BULK_EVENTS_MAX).map(|(_, event)| &*event.id);
        let ids: Vec<&str> = ids.collect();
        let patience = self.end.map_or(STEP_TIME, |(_, patience)| patience.min(STEP_TIME));
        let statuses: Vec<Status> = match &self.committer {
            None => vec![Status::Ordered; ids.len()],
            Some(committer) => {
                let statuses = committer.statuses(&ids, Some(Instant::now() + patience)).await;
                statuses.into_iter().map_while(|status| status.map(outcome::status)).collect()
            }
        };
        if statuses.is_empty() {
            return match self.end {
                Some((_, patience)) if since.elapsed() >= patience => {
                    Step::Last("stalled", "{}".into())
                }
                _ => Step::More(vec![Message::default().comment("waiting for the Committer")]),
            };
        }
        self.waiting_since = None;
        let released = self.held.drain(..statuses.len()).zip(statuses);
        let messages = released.filter_map(|((cursor, event), status)| {
            let height = Height::new(cursor.block, cursor.passed - 1);
            Some(cursor.message().data(annotated(self.chain.name(), height, &event, status)?.get()))
        });
        Step::More(messages.collect())
    }
}

impl Filter {
    /// The events of `blocks` that pass, and that come after `from`.
    fn apply(&self, chain: &Chain, blocks: &[Block], from: Cursor) -> VecDeque<(Cursor, Event)> {
        let mut events = VecDeque::new();
        for block in blocks {
            let end = Cursor::after(block);
            let skipped = if end.block == from.block { from.passed as usize } else { 0 };
            for (passed, entry) in (1..).zip(block::entries(block)).skip(skipped) {
                let event = Event::read(entry, chain.identity().namespace());
                let event = event.filter(|event| self.passes(event));
                events.extend(event.map(|event| (Cursor { passed, ..end }, event)));
            }
        }
        events
    }

    fn passes(&self, event: &Event) -> bool {
        let has_type = |parsed: Json| {
            let kind = parsed.get("event_type").and_then(Json::as_str);
            self.event_types.iter().any(|wanted| kind == Some(wanted))
        };
        let has_prefix = |prefix: &String| event.entity.starts_with(prefix);
        (self.entity_ids.is_empty() || self.entity_ids.contains(&event.entity))
            && (self.entity_prefixes.is_empty() || self.entity_prefixes.iter().any(has_prefix))
            && (self.event_types.is_empty() || event.parse().is_ok_and(has_type))
    }
}

impl Cursor {
    fn after(block: &Block) -> Self {
        let header = block.header.clone().unwrap_or_default();
        let hash = block::hash(&header);
        let passed = block::entries(block).len() as u32;
        Self { block: block::number(block), passed, hash: std::array::from_fn(|byte| hash[byte]) }
    }

    fn parse(text: &str) -> Option<Self> {
        let (block, rest) = text.split_once('.')?;
        let (passed, digits) = rest.split_once('.')?;
        let mut hash = [0; 4];
        hex::decode_to_slice(digits, &mut hash).ok()?;
        Some(Self { block: block.parse().ok()?, passed: passed.parse().ok()?, hash })
    }

    /// A message that moves a reader here. Without data, it does nothing else.
    fn message(self) -> Message {
        Message::default().id(self.to_string())
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.block, self.passed, hex::encode(self.hash))
    }
}
