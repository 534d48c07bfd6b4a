//! The HTTP routes: they wait for the index to catch up, read it within a time limit, and answer.
//!
//! Each answer covers exactly the blocks that the SubChain had when it passed the request on. The
//! sidecar's height would not do, since the database reports a status before the sidecar has stored
//! its block, and that height falls while a Committer is rebuilt.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{self, DefaultBodyLimit, FromRequestParts, State},
    http::{StatusCode, request::Parts},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::get,
};
use selvage_api::{SearchAccess, SearchContext};
use selvage_event::{
    Owner,
    condition::{MATCHES_MAX, Matches},
};
use selvage_serve::api::{self, Error, Input, Path, Query, budget};
use selvage_telemetry::{Causes, trace::Origin};
use tokio::time::timeout;

use crate::{
    answers::{Chain, Failure},
    filter::{self, Filter},
    index::Index,
    lineage_page,
    metrics::METRICS,
    parameters::{AsOf, Lineage, Rights, Search, Summary},
    reader,
    store::{self, Snapshot},
};

/// How long the store may take to begin a snapshot.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(5);

type Pairs = extract::Query<Vec<(String, String)>>;

/// The SubChain's [`SearchContext`], parsed.
struct Context {
    height: u64,
    head_hash: Vec<u8>,
    rights: Rights,
    window: Option<Range<u64>>,
}

enum Request {
    Search { chain: String, search: Search },
    Entity { id: String, as_of: AsOf },
    Summary(Summary),
    Lineage(Lineage),
}

pub(crate) fn router(index: Arc<Index>) -> Router {
    let entity = Input::query(&["id", "as_of", "as_of_block"]).guard(get(get_entity));
    let lineage = Input::query(&["id", "direction", "depth", "limit", "cursor"]);
    let mut router = Router::new();
    for (name, path, handler) in [
        ("events", "events", get(get_events).post(get_events)),
        ("summary", "summary", get(get_summary).post(get_summary)),
        ("entity", "entities/{entity_id}", entity),
        ("lineage", "entities/{entity_id}/lineage", lineage.guard(get(get_lineage))),
    ] {
        let path = format!("/api/ledger/chains/{{chain}}/{path}");
        router = router.route(&path, handler.route_layer(from_fn_with_state(name, observe)));
    }
    // The body has a key and at most a block for each match, and the last block may pass the limit.
    let match_bytes = size_of::<u128>() + size_of::<u64>();
    router.layer(DefaultBodyLimit::max(2 * match_bytes * MATCHES_MAX)).with_state(index)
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
            let SearchContext { height, head_hash, access, entity_prefixes, window } =
                serde_json::from_str(text).ok()?;
            let party = match access {
                SearchAccess::All => None,
                SearchAccess::Party { name, organisation } => {
                    Some(Owner { name: Some(name), organisation })
                }
            };
            let rights = Rights { party, entity_prefixes };
            (height > 0).then_some(Self {
                height,
                head_hash: hex::decode(head_hash).ok()?,
                rights,
                window,
            })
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
        let message = "An entity's state depends on other parties' events, so reading it or its \
            lineage, or searching with latest=true or current=true, needs an API key with the scope \
            'chains' or 'read'";
        let refusal = |_| Err(Error::new(StatusCode::FORBIDDEN, message));
        self.rights.party.as_ref().map_or(Ok(()), refusal)
    }

    /// Returns the entity that a request names, in its parameter `id` or else in its path, provided
    /// that the client may read it. A refusal does not depend on whether the entity exists.
    fn readable_entity(&self, in_path: String, query: &Query) -> Result<String, Error> {
        self.check_may_read_state()?;
        let id = query.text("id").map_or(in_path, Into::into);
        if filter::has_prefix(&id, self.rights.entity_prefixes.as_deref()) {
            return Ok(id);
        }
        let message = format!("The entity '{id:.100}' is outside the caller's entity_prefixes");
        Err(Error::new(StatusCode::FORBIDDEN, message))
    }
}

async fn get_events(
    State(index): State<Arc<Index>>,
    context: Context,
    Path(chain): Path<String>,
    query: Query,
    pairs: Pairs,
    body: Bytes,
) -> Result<Response, Error> {
    let mut search = Search::parse(&query, &pairs, &context.rights)?;
    add_matches(&mut search.filter, &body)?;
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
    body: Bytes,
) -> Result<Response, Error> {
    let mut summary = Summary::parse(&query, &pairs, &context.rights)?;
    add_matches(&mut summary.filter, &body)?;
    if summary.filter.latest {
        context.check_may_read_state()?;
    }
    answer(&index, &context, Request::Summary(summary)).await
}

/// Gives each condition on details the digests of the erasable values that match it. The SubChain
/// posts them in `body`, if there are any.
fn add_matches(filter: &mut Filter, body: &[u8]) -> Result<(), Error> {
    let all =
        Matches::decode(body).filter(|all| all.is_empty() || all.len() == filter.details.len());
    let message = "The body does not list the matches of each condition on details";
    let all = all.ok_or_else(|| Error::new(StatusCode::BAD_REQUEST, message))?;
    filter.details.iter_mut().zip(all).for_each(|(condition, matches)| condition.matches = matches);
    Ok(())
}

async fn get_entity(
    State(index): State<Arc<Index>>,
    context: Context,
    Path((_, id)): Path<(String, String)>,
    query: Query,
) -> Result<Response, Error> {
    let id = context.readable_entity(id, &query)?;
    answer(&index, &context, Request::Entity { id, as_of: AsOf::parse(&query)? }).await
}

async fn get_lineage(
    State(index): State<Arc<Index>>,
    context: Context,
    Path((_, id)): Path<(String, String)>,
    query: Query,
) -> Result<Response, Error> {
    let lineage = Lineage::parse(context.readable_entity(id, &query)?, &query, &context.rights)?;
    answer(&index, &context, Request::Lineage(lineage)).await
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
    let Ok(response) = timeout(limit.0, read(index, &snapshot, context, request)).await else {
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
    index: &Index,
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
    let view = Chain { snapshot, height, events: head.events };
    Ok(match request {
        Request::Search { chain, search } => {
            Json(view.page(&chain, search, context.window.clone()).await?).into_response()
        }
        Request::Entity { id, as_of } => Json(view.entity(id, as_of).await?).into_response(),
        Request::Summary(summary) => Json(view.summary(summary).await?).into_response(),
        Request::Lineage(lineage) => {
            Json(lineage_page::page(view, &index.walks, lineage).await?).into_response()
        }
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
