//! Finds the events that a request to erase selects.

use std::{collections::HashSet, time::Duration};

use axum::{
    body::{Bytes, to_bytes},
    http::{HeaderMap, StatusCode},
};
use selvage_api::SearchPage;
use selvage_event::{Content, condition, limits::BULK_EVENTS_MAX};
use selvage_ledger::{BlockNumber, Height, TxId};
use selvage_ordering::{Chain, ErasurePlan, Lookup, Target, Verdict};
use selvage_serve::api::{Access, Error};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::refuse;
use crate::{
    Api,
    error::{retry_later, unavailable},
};

/// How long a request waits for the values that were accepted before it to reach a block.
const SEAL_TIMEOUT: Duration = Duration::from_secs(10);
/// After this long, a selection by a search reads no further page, and leaves the rest to its cursor.
const SEARCH_TIME_MAX: Duration = Duration::from_secs(10);
/// How many events are read from the chain at a time.
const STEP: usize = 64;

pub(super) enum Selection {
    Events(Vec<String>),
    Entity(String),
    /// The parameters of a search.
    Search(Vec<(String, String)>),
}

impl Selection {
    /// Parses the query string of a search.
    pub(super) fn search(text: &str) -> Result<Self, Error> {
        let mut pairs: Vec<(String, String)> = serde_urlencoded::from_str(text).unwrap_or_default();
        let has = |name: &str| pairs.iter().any(|pair| pair.0 == name);
        if pairs.is_empty() || ["limit", "cursor", "order"].into_iter().any(has) {
            let message = "Input should be the conditions of a search, such as 'details.driver=Ann', \
                           without limit, cursor and order";
            return Err(refuse("search", message));
        }
        // An event that ended in a conflict has its values too.
        if !has("status") {
            pairs.push(("status".into(), "any".into()));
        }
        pairs.push(("limit".into(), BULK_EVENTS_MAX.to_string()));
        Ok(Self::Search(pairs))
    }

    /// Adds the selected events to `plan`, until it is full. It starts at the plan's `next_cursor`,
    /// and moves that on.
    pub(super) async fn plan(
        self,
        api: &Api,
        chain: &Chain,
        plan: ErasurePlan,
    ) -> Result<ErasurePlan, Error> {
        if !chain.seal_values(SEAL_TIMEOUT).await.map_err(unavailable)? {
            return Err(retry_later(
                "Earlier events are not in a block yet, so nothing was erased",
            ));
        }
        match self {
            Self::Events(ids) => by_ids(chain, plan, ids).await,
            Self::Entity(id) => by_entity(chain, plan, &id).await,
            Self::Search(pairs) => by_search(api, chain, plan, pairs).await,
        }
    }
}

async fn by_ids(
    chain: &Chain,
    mut plan: ErasurePlan,
    mut ids: Vec<String>,
) -> Result<ErasurePlan, Error> {
    let mut seen = HashSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    for ids in ids.chunks(STEP) {
        let mut targets = Vec::new();
        for id in ids {
            let missing = || {
                let message = format!("Event '{id:.300}' not found in chain '{}'", chain.name());
                Error::new(StatusCode::NOT_FOUND, message)
            };
            let found = chain.wait(TxId(id), SEAL_TIMEOUT).await.map_err(unavailable)?;
            let Lookup { envelope, verdict } = found.ok_or_else(missing)?;
            let block = match verdict {
                Verdict::Ordered(at) => at.block,
                // A rejection keeps none of its event's values.
                Verdict::Rejected(_) => continue,
                Verdict::Pending => {
                    return Err(retry_later(format!("Event '{id:.300}' is not in a block yet")));
                }
            };
            let mut events = Content::read(&envelope, chain.identity().namespace()).into_events();
            let json =
                Bytes::copy_from_slice(&events.find(|it| it.id == *id).ok_or_else(missing)?.json);
            targets.push(Target { id: id.clone(), block, json });
        }
        plan = chain.plan_erasure(plan, targets).await.map_err(unavailable)?;
    }
    Ok(plan)
}

async fn by_entity(
    chain: &Chain,
    mut plan: ErasurePlan,
    entity: &str,
) -> Result<ErasurePlan, Error> {
    let position = |cursor: &str| {
        let (block, index) = cursor.split_once('.')?;
        Some(Height::new(BlockNumber(block.parse().ok()?), index.parse().ok()?))
    };
    let malformed = || refuse("cursor", "Input should be the next_cursor of an earlier erasure");
    let mut after =
        plan.next_cursor.as_deref().map(|it| position(it).ok_or_else(malformed)).transpose()?;
    while !plan.has_more {
        plan.next_cursor = after.map(|at| format!("{}.{}", at.block, at.index));
        let events = chain.trace(entity, after, STEP).await.map_err(unavailable)?;
        let Some((last, _)) = events.last() else { break };
        after = Some(*last);
        let targets =
            events.into_iter().map(|(at, it)| Target { id: it.id, block: at.block, json: it.json });
        plan = chain.plan_erasure(plan, targets.collect()).await.map_err(unavailable)?;
    }
    if after.is_none() {
        let message =
            format!("The entity '{entity:.100}' has no event in chain '{}'", chain.name());
        return Err(Error::new(StatusCode::NOT_FOUND, message));
    }
    Ok(plan)
}

async fn by_search(
    api: &Api,
    chain: &Chain,
    mut plan: ErasurePlan,
    mut pairs: Vec<(String, String)>,
) -> Result<ErasurePlan, Error> {
    #[derive(Deserialize)]
    struct Found {
        event_id: String,
        block: u64,
    }

    let (malformed, conditions) =
        (|| retry_later("The history service's answer is malformed"), pairs.len());
    let (access, headers) = (Access::default(), HeaderMap::new());
    let searched = (conditions <= condition::PARAMETERS_MAX).then(|| condition::parse(&pairs).ok());
    plan.searched = searched.flatten().into_iter().flatten().map(|it| it.path[0].clone()).collect();
    let deadline = Instant::now() + SEARCH_TIME_MAX;
    loop {
        pairs.truncate(conditions);
        pairs.extend(plan.next_cursor.clone().map(|cursor| ("cursor".into(), cursor)));
        let query = serde_urlencoded::to_string(&pairs).expect("pairs of strings always serialise");
        let target = format!("/api/ledger/chains/{}/events?{query}", chain.name()).parse();
        let target = target.map_err(|_| refuse("search", "The search is too long"))?;
        let (head, body) = api.ask_history(chain, &access, target, &headers).await?.into_parts();
        let body = to_bytes(body, usize::MAX).await.map_err(|_| malformed())?;
        if head.status != StatusCode::OK {
            let error: Value = serde_json::from_slice(&body).map_err(|_| malformed())?;
            let message = error["message"].as_str().unwrap_or_default();
            return Err(match head.status.is_server_error() {
                true => retry_later(message),
                false => refuse("search", message),
            });
        }
        let page: SearchPage = serde_json::from_slice(&body).map_err(|_| malformed())?;
        let mut targets = Vec::new();
        for event in page.events {
            let Found { event_id, block } =
                serde_json::from_str(event.get()).map_err(|_| malformed())?;
            let json = Bytes::copy_from_slice(event.get().as_bytes());
            targets.push(Target { id: event_id, block: BlockNumber(block), json });
        }
        plan = chain.plan_erasure(plan, targets).await.map_err(unavailable)?;
        let Some(cursor) = page.next_cursor.filter(|_| !plan.has_more) else { return Ok(plan) };
        plan.next_cursor = Some(cursor);
        if Instant::now() > deadline {
            plan.has_more = true;
            return Ok(plan);
        }
    }
}
