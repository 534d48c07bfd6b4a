//! The HTTP routes: they wait for the index to catch up, read it within a time limit, and answer.
//!
//! Each answer covers exactly the blocks that the SubChain had when it passed the request on. The
//! sidecar's height would not do, since the database reports a status before the sidecar has stored
//! its block, and that height falls while a Committer is rebuilt.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::{self, FromRequestParts, State},
    http::{StatusCode, request::Parts},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::get,
};
use selvage_api::{
    EntityState, EventSummary, SearchAccess, SearchContext, SearchPage, SummaryBucket,
};
use selvage_event::{Owner, limits::ENTITY_CHARS_MAX};
use selvage_serve::api::{self, Error, Input, Path, Query, budget};
use selvage_telemetry::{Causes, trace::Origin};
use tokio::time::timeout;

use crate::{
    counts::{self, Tally},
    index::Index,
    metrics::METRICS,
    parameters::{self, AsOf, Cursor, Search, Summary},
    reader::{self, Matches, Scope},
    store::{self, Order, Snapshot},
};

/// The paths of the search, entity and summary routes, in that order. Each takes only `GET`.
const PATHS: [&str; 3] = [
    "/api/ledger/chains/{chain}/events",
    "/api/ledger/chains/{chain}/entities/{entity_id}",
    "/api/ledger/chains/{chain}/summary",
];

/// A page ends with the event that takes it past this many stored bytes.
const PAGE_BYTES_MAX: usize = 8 << 20;
/// How long the store may take to begin a snapshot.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(5);

type Pairs = extract::Query<Vec<(String, String)>>;

/// The SubChain's [`SearchContext`], parsed.
struct Context {
    height: u64,
    head_hash: Vec<u8>,
    party: Option<Owner>,
}

enum Request {
    Search { chain: String, search: Search },
    Entity { id: String, as_of: AsOf },
    Summary(Summary),
}

/// Why a request that is well formed has no answer.
enum Failure {
    Store(store::Error),
    Refused(Error),
}

impl From<store::Error> for Failure {
    fn from(error: store::Error) -> Self {
        Self::Store(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

pub(crate) fn router(index: Arc<Index>) -> Router {
    let entity = Input::query(&["id", "as_of", "as_of_block"]).guard(get(get_entity));
    let handlers = [("events", get(get_events)), ("entity", entity), ("summary", get(get_summary))];
    let mut router = Router::new();
    for (path, (name, handler)) in PATHS.into_iter().zip(handlers) {
        router = router.route(path, handler.route_layer(from_fn_with_state(name, observe)));
    }
    router.with_state(index)
}

/// Records a request in the metrics, and in a span if it is sampled.
async fn observe(
    State(route): State<&'static str>,
    request: extract::Request,
    next: Next,
) -> Response {
    let traceparent = request.headers().get("traceparent").and_then(|it| it.to_str().ok());
    let span = traceparent.map_or(Origin::Untraced, Origin::of).serve("history.request");
    let (began, label) = (Instant::now(), [("route", route)]);
    METRICS.requests.get_or_create(&label).inc();
    let response = next.run(request).await;
    METRICS.request_seconds.get_or_create(&label).observe(began.elapsed().as_secs_f64());
    if let Some(span) = span {
        let status = response.status();
        span.text("selvage.route", route).number("http.response.status_code", status.as_u16());
        if status.is_server_error() {
            span.fail(status);
        }
    }
    response
}

impl<S: Sync> FromRequestParts<S> for Context {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let parse = |text| {
            let SearchContext { height, head_hash, access, .. } =
                serde_json::from_str(text).ok()?;
            let party = match access {
                SearchAccess::All => None,
                SearchAccess::Party { name, organisation } => {
                    Some(Owner { name: Some(name), organisation })
                }
            };
            (height > 0).then_some(Self { height, head_hash: hex::decode(head_hash).ok()?, party })
        };
        api::header(&parts.headers, SearchContext::HEADER)?.and_then(parse).ok_or_else(|| {
            let message = format!(
                "The header {} is missing or malformed. This port is only for the SubChain, so \
                 send the request to the SubChain's REST port",
                SearchContext::HEADER
            );
            Error::new(StatusCode::BAD_REQUEST, message)
        })
    }
}

impl Context {
    /// Refuses a client that may read only its own party's events. Any party can change an entity,
    /// so its state tells of the others' events.
    fn check_may_read_state(&self) -> Result<(), Error> {
        let message = "An entity's state depends on other parties' events, so reading it or \
            searching with latest=true needs an API key with the scope 'chains'";
        self.party.as_ref().map_or(Ok(()), |_| Err(Error::new(StatusCode::FORBIDDEN, message)))
    }
}

async fn get_events(
    State(index): State<Arc<Index>>,
    context: Context,
    Path(chain): Path<String>,
    query: Query,
    pairs: Pairs,
) -> Result<Response, Error> {
    let search = Search::parse(&query, &pairs, context.party.clone())?;
    if search.filter.latest {
        context.check_may_read_state()?;
    }
    answer(&index, &context, Request::Search { chain, search }).await
}

async fn get_summary(
    State(index): State<Arc<Index>>,
    context: Context,
    query: Query,
    pairs: Pairs,
) -> Result<Response, Error> {
    let summary = Summary::parse(&query, &pairs, context.party.clone())?;
    if summary.filter.latest {
        context.check_may_read_state()?;
    }
    answer(&index, &context, Request::Summary(summary)).await
}

async fn get_entity(
    State(index): State<Arc<Index>>,
    context: Context,
    Path((_, id)): Path<(String, String)>,
    query: Query,
) -> Result<Response, Error> {
    context.check_may_read_state()?;
    let id = query.text("id").map_or(id, Into::into);
    answer(&index, &context, Request::Entity { id, as_of: AsOf::parse(&query)? }).await
}

async fn answer(index: &Index, context: &Context, request: Request) -> Result<Response, Error> {
    catch_up(index, context.height).await?;
    let _turn = index.readers.take().await?;
    let response = match read_in_time(index, context, request).await {
        Ok(response) => response,
        Err(Failure::Refused(error)) => return Err(error),
        Err(Failure::Store(error)) => {
            index.rebuild_if_unusable(&error);
            // The causes can name hosts and roles, so the client is not told them.
            tracing::debug!("cannot answer a request: {}", Causes(&error));
            return Err(unavailable("store", format!("The search failed, because {error}")));
        }
    };
    // This counts the body against the process's memory budget until the client has read it.
    budget::make_page(async { Ok(response) }).await
}

/// Waits until the index has `height` blocks.
async fn catch_up(index: &Index, height: u64) -> Result<(), Error> {
    let mut indexed = index.height.subscribe();
    if *indexed.borrow() < height {
        index.awaited_height.send_replace(height);
        let reached = async { indexed.wait_for(|indexed| *indexed >= height).await.is_ok() };
        if timeout(index.config.catch_up_timeout.0, reached).await != Ok(true) {
            return Err(lagging(*index.height.borrow(), height));
        }
    }
    Ok(())
}

async fn read_in_time(
    index: &Index,
    context: &Context,
    request: Request,
) -> Result<Response, Failure> {
    let limit = index.config.query_timeout;
    // The database's own limit ends a statement that is still running when this request gives up.
    let opening = index.store.snapshot(limit.0 + Duration::from_secs(1));
    let snapshot = store::within(SNAPSHOT_TIMEOUT, opening).await?;
    let Ok(response) = timeout(limit.0, read(&snapshot, context, request)).await else {
        METRICS.failures.get_or_create(&[("cause", "time_limit")]).inc();
        let message = format!(
            "The request was stopped at the time limit of {limit}, because it had to read too many \
             events. Narrow it, for example with entity_id, event_type, an exact detail, or a \
             shorter period"
        );
        let error = Error::new(StatusCode::UNPROCESSABLE_ENTITY, message);
        return Err(error.with("time_limit_seconds", limit.0.as_secs_f64()).into());
    };
    snapshot.close().await;
    response
}

async fn read(
    snapshot: &Snapshot,
    context: &Context,
    request: Request,
) -> Result<Response, Failure> {
    let height = context.height;
    if snapshot.position.height < height {
        return Err(lagging(snapshot.position.height, height).into());
    }
    let head = reader::block(snapshot, height - 1).await?;
    if head.hash[..] != context.head_hash {
        let message = format!(
            "The history index has another block {} than the chain, so it is from another chain or \
             from before a restore. It is rebuilt once the Committer follows this chain",
            height - 1
        );
        return Err(unavailable("other_chain", message).into());
    }
    let view = View { snapshot, height, events: head.events };
    Ok(match request {
        Request::Search { chain, search } => Json(view.page(&chain, search).await?).into_response(),
        Request::Entity { id, as_of } => Json(view.entity(id, as_of).await?).into_response(),
        Request::Summary(summary) => Json(view.summary(summary).await?).into_response(),
    })
}

fn lagging(indexed: u64, height: u64) -> Error {
    let lag = height.saturating_sub(indexed);
    let message = format!(
        "The history index is {lag} blocks behind the chain: it has {indexed} of {height}. Try again"
    );
    let error = unavailable("lagging", message).with("lag_blocks", lag);
    error.with("indexed_height", indexed).with("chain_height", height)
}

fn unavailable(cause: &'static str, message: String) -> Error {
    METRICS.failures.get_or_create(&[("cause", cause)]).inc();
    Error::new(StatusCode::SERVICE_UNAVAILABLE, message).with_header("retry-after", 1.into())
}

/// The index as it was at `height`, when the chain had `events` events.
struct View<'a> {
    snapshot: &'a Snapshot,
    height: u64,
    events: u64,
}

impl View<'_> {
    async fn page(mut self, chain: &str, search: Search) -> Result<SearchPage, Failure> {
        let Search { filter, order, limit, cursor } = search;
        // Each new event takes the place of an older one among the latest events. All pages of such
        // a search therefore cover the same blocks, and its cursors name the last of those.
        let is_pinned = filter.latest;
        if let Some(cursor) = cursor {
            let events = self.check_cursor(cursor).await?;
            if is_pinned {
                (self.height, self.events) = (cursor.block + 1, events);
            }
        }
        let sequences = match (cursor, order) {
            (None, _) => 0..self.events,
            (Some(cursor), Order::Ascending) => cursor.sequence + 1..self.events,
            (Some(cursor), Order::Descending) => 0..cursor.sequence,
        };
        let scope =
            Scope { events: self.events, sequences, order, with_json: true, expected: limit + 1 };
        let mut matches = Matches::new(self.snapshot, filter, scope).await?;
        let (mut events, mut bytes, mut last, mut next_cursor) = (Vec::new(), 0, (0, 0), None);
        while let Some(record) = matches.next().await? {
            if events.len() == limit || bytes > PAGE_BYTES_MAX {
                let (block, sequence) = last;
                let [a, b, c, d, ..] = reader::block(self.snapshot, block).await?.hash;
                next_cursor = Some(Cursor { block, sequence, hash: [a, b, c, d] }.to_string());
                break;
            }
            events.push(record.annotated(chain).ok_or_else(not_json)?);
            bytes += record.json.map_or(0, |json| json.len());
            last = (if is_pinned { self.height - 1 } else { record.block }, record.sequence);
        }
        Ok(SearchPage { events, next_cursor, indexed_height: self.height })
    }

    /// Checks that the cursor's block is on this chain, and returns the number of events up to the
    /// end of that block.
    async fn check_cursor(&self, cursor: Cursor) -> Result<u64, Failure> {
        if cursor.block < self.height {
            let block = reader::block(self.snapshot, cursor.block).await?;
            if block.hash.starts_with(&cursor.hash) && cursor.sequence < block.events {
                return Ok(block.events);
            }
        }
        let message = format!(
            "The cursor's block {} is not on this chain: the cursor is another chain's, or this \
             chain was restored without that block. Start the search again without a cursor",
            cursor.block
        );
        Err(Error::new(StatusCode::CONFLICT, message).into())
    }

    async fn entity(&self, id: String, as_of: AsOf) -> Result<EntityState, Failure> {
        let (events, when) = match as_of {
            AsOf::Now => (self.events, ""),
            AsOf::Time(_) => (self.events, " at that time"),
            AsOf::Block(number) if number < self.height => {
                (reader::block(self.snapshot, number).await?.events, " at that block")
            }
            AsOf::Block(_) => {
                let last = self.height - 1;
                let message = format!("Input should be at most {last}, the chain's last block");
                return Err(parameters::invalid("as_of_block", message).into());
            }
        };
        let state = match as_of {
            _ if id.chars().count() > ENTITY_CHARS_MAX => None,
            AsOf::Time(micros) => reader::state_at(self.snapshot, &id, micros, events).await?,
            _ => reader::states(self.snapshot, &[&id], events).await?.swap_remove(0),
        };
        let Some(state) = state else {
            let message = format!("The entity '{id:.100}' has no committed event{when}");
            let error = Error::new(StatusCode::NOT_FOUND, message);
            return Err(error.with("indexed_height", self.height).into());
        };
        let record = reader::event(self.snapshot, state.latest).await?;
        let json = record.json.and_then(|json| serde_json::from_slice(&json).ok());
        Ok(EntityState {
            entity_id: id,
            version: state.version.0,
            state: json.ok_or_else(not_json)?,
            details: None,
            types: None,
            last_event_id: None,
            block: record.block,
            index: record.index,
            indexed_height: self.height,
        })
    }

    async fn summary(&self, summary: Summary) -> Result<EventSummary, Failure> {
        let Summary { filter, interval: (interval, micros) } = summary;
        let mut tally = Tally::new(micros);
        counts::count(self.snapshot, filter, self.events, &mut tally).await?;
        if tally.is_too_large() {
            let message = format!(
                "A summary may have at most {} counts, one for each event type in each \
                 {interval}. Ask for a shorter period or fewer event types",
                Tally::COUNTS_MAX
            );
            return Err(parameters::invalid("interval", message).into());
        }
        let (mut by_type, mut buckets) = (BTreeMap::new(), BTreeMap::new());
        for ((start, event_type), count) in tally.counts {
            let empty = SummaryBucket { start, total: 0, by_type: BTreeMap::new() };
            let bucket = buckets.entry(start).or_insert(empty);
            bucket.total += count;
            bucket.by_type.insert(event_type.clone(), count);
            *by_type.entry(event_type).or_default() += count;
        }
        Ok(EventSummary {
            total: by_type.values().sum(),
            by_type,
            interval: interval.into(),
            buckets: buckets.into_values().collect(),
            indexed_height: self.height,
        })
    }
}

fn not_json() -> store::Error {
    store::Error::unusable("an event is not valid JSON")
}
