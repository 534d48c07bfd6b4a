//! The route that returns an entity's history, one page at a time.

use std::{fmt, str::FromStr};

use axum::{
    Json,
    extract::State,
    response::{IntoResponse, Response},
};
use selvage_api::{RawJson, Status, Trace, Wait};
use selvage_event::{Event, erasable::has_digests, limits::BULK_EVENTS_MAX};
use selvage_ledger::Height;
use selvage_ordering::Chain;
use selvage_serve::api::{Access, Error, Path, Query, budget};
use serde_json::Value;

use crate::{
    Api,
    blocks::{self, PAGE_BYTES_MAX},
    committer::Unreported,
    error::{retry_later, unavailable},
    offload::offload,
    tracker,
};

/// The most events in a page. It is also the default, because HieraChain's clients never request a
/// second page.
const LIMIT_MAX: usize = BULK_EVENTS_MAX;
/// How many events are read from the chain between checks of the page's size in bytes.
const STEP: usize = 64;
/// One step of a page or a feed takes no more events once their erasable values have this size.
const STEP_BYTES: usize = 2 << 20;

/// An event's chain and position. Its text is the cursor of the page that starts after that event.
#[derive(Clone)]
struct Position {
    chain: String,
    height: Height,
}

#[derive(Default)]
struct Page {
    events: Vec<(Position, Event, Status)>,
    bytes: usize,
    has_more: bool,
}

/// Handles `GET entities/{entity_id}/trace`.
pub(crate) async fn get(
    State(api): State<Api>,
    Path(entity_id): Path<String>,
    query: Query,
    access: Access,
) -> Result<Response, Error> {
    let entity_id = query.text("id").map_or(entity_id, Into::into);
    access.check_entity(&entity_id)?;
    blocks::check_resolve_cid(&query)?;
    let limit = query.number("limit", 1..=LIMIT_MAX as u64)?.map_or(LIMIT_MAX, |n| n as usize);
    let cursor: Option<Position> =
        query.parse("cursor", || "a page's next_cursor".into(), |text| text.parse().ok())?;
    let asks_committer = tracker::wait(&query)? != Some(Wait::Ordered);
    let mut chains = match query.text("chain_name") {
        Some(name) => vec![access.check_chain(name).and_then(|()| api.chain(name))?],
        None => api.0.host.chains(),
    };
    chains.retain(|chain| access.grants().may_use_chain(chain.name()));
    let read = async {
        let mut page = Page::default();
        for chain in &chains {
            let after = match &cursor {
                Some(cursor) if chain.name() < &*cursor.chain => continue,
                Some(cursor) if chain.name() == cursor.chain => Some(cursor.height),
                _ => None,
            };
            page.fill(chain, &entity_id, after, limit).await?;
        }
        let bytes = page.bytes;
        Ok((page, bytes))
    };
    // A Committer may be slow, so the request holds no slot for building a page while it waits for
    // statuses.
    let (mut page, share) = budget::gather(read).await?;
    for added in page.events.chunk_by_mut(|a, b| a.0.chain == b.0.chain) {
        if asks_committer && let Some(committer) = api.committer(&api.chain(&added[0].0.chain)?) {
            let ids: Vec<&str> = added.iter().map(|(_, event, _)| event.tx_id()).collect();
            let mut statuses = committer.statuses(&ids, None).await;
            let mut unreported = Vec::new();
            for ((position, event, _), status) in added.iter().zip(&mut statuses) {
                if status.is_none() {
                    unreported.push(Unreported {
                        id: event.tx_id(),
                        height: position.height,
                        status,
                    });
                }
            }
            committer.recover(unreported).await.map_err(|why| retry_later(why.to_string()))?;
            for ((_, _, status), committed) in added.iter_mut().zip(statuses) {
                *status = committed.map_or(*status, tracker::status);
            }
        }
    }
    for added in page.events.chunk_by_mut(|a, b| a.0.chain == b.0.chain) {
        let ids = added.iter().map(|(_, event, _)| event.id.clone()).collect();
        let corrections =
            api.chain(&added[0].0.chain)?.corrected_by(ids).await.map_err(unavailable)?;
        for ((_, event, _), correction) in added.iter_mut().zip(corrections) {
            if let Some((id, members)) = correction.zip(event.json.strip_suffix(b"}")) {
                let end = format!(r#","corrected_by":{}}}"#, Value::from(id));
                event.json = [members, end.as_bytes()].concat().into();
            }
        }
    }
    let show = move || (Json(page.show(entity_id)).into_response(), share).0;
    budget::make_page(async { Ok(offload(show).await) }).await
}

impl Page {
    /// Adds the entity's events on `chain` that come after the position `after`, until one does not
    /// fit in the page.
    async fn fill(
        &mut self,
        chain: &Chain,
        entity: &str,
        mut after: Option<Height>,
        limit: usize,
    ) -> Result<(), Error> {
        while !self.has_more {
            let step = STEP.min(limit + 1 - self.events.len());
            let found = chain.trace(entity, after, step).await.map_err(unavailable)?;
            let (found, is_cut) = with_values(chain, found, |(_, event)| event).await?;
            let is_last = !is_cut && found.len() < step;
            for (height, event) in found {
                if self.events.len() == limit || self.bytes > PAGE_BYTES_MAX {
                    self.has_more = true;
                    break;
                }
                after = Some(height);
                self.bytes += event.json.len();
                self.events.push((
                    Position { chain: chain.name().into(), height },
                    event,
                    Status::Ordered,
                ));
            }
            if is_last {
                break;
            }
        }
        Ok(())
    }

    fn show(&self, entity_id: String) -> Trace {
        let mut chains: Vec<_> =
            self.events.iter().map(|(position, ..)| position.chain.clone()).collect();
        chains.dedup();
        let last = self.events.last().filter(|_| self.has_more);
        Trace {
            entity_id,
            chains,
            events: (self.events.iter())
                .filter_map(|(at, event, status)| annotated(&at.chain, at.height, event, *status))
                .collect(),
            next_cursor: last.map(|(position, ..)| position.to_string()),
        }
    }
}

/// Puts the erasable values in the events of `items`. It drops the items from where the values have
/// filled a step, and also returns whether there were any such.
pub(crate) async fn with_values<T: Send + 'static>(
    chain: &Chain,
    mut items: Vec<T>,
    event: fn(&mut T) -> &mut Event,
) -> Result<(Vec<T>, bool), Error> {
    if !items.iter_mut().any(|item| has_digests(&event(item).json)) {
        return Ok((items, false));
    }
    let reveal = chain.reveal(move |values| {
        for at in 0..items.len() {
            if values.bytes() > STEP_BYTES {
                items.truncate(at);
                return Ok((items, true));
            }
            let json = &mut event(&mut items[at]).json;
            *json = values.event(json)?;
        }
        Ok((items, false))
    });
    reveal.await.map_err(unavailable)
}

/// Returns an event's stored JSON with the fields `chain`, `block`, `index` and `status` appended.
/// A chain's name never needs escaping.
pub(crate) fn annotated(
    chain: &str,
    height: Height,
    event: &Event,
    status: Status,
) -> Option<RawJson> {
    let members = str::from_utf8(&event.json).ok()?.strip_suffix('}')?;
    let Height { block, index } = height;
    let more = format!(r#""chain":"{chain}","block":{block},"index":{index},"status":"{status}""#);
    serde_json::value::RawValue::from_string(format!("{members},{more}}}")).ok()
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.height.block, self.height.index, self.chain)
    }
}

impl FromStr for Position {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.splitn(3, '.');
        let mut next = || parts.next().unwrap_or_default();
        let height = Height { block: next().parse()?, index: next().parse()? };
        Ok(Self { chain: next().into(), height })
    }
}
