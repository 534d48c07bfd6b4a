//! Searches with `current=true`, whose conditions on details apply to entities and not to events.
//!
//! Each of an entity's details was set by exactly one event, which the index lists under that value.
//! So the search picks one top-level detail as its *anchor*, and visits the events that the index
//! lists for it. An event stands for its entity if the entity still has the anchor from that event.

use std::{cmp::Reverse, sync::Arc};

use foldhash::HashMap;
use selvage_event::View;
use selvage_task::blocking;

use crate::{
    candidates::Candidates,
    filter::Filter,
    reader,
    record::{self, Found, Record},
    store::{Error, Order, Snapshot},
    views,
};

/// How many events of each detail are counted, to find the one that the fewest events have.
const PROBE_EVENTS: usize = 1024;

/// Picks the anchor of `filter`, unless it has no condition on details. The choice depends only on
/// the chain's first `events` events, so it is the same for every page and in both stores.
pub(crate) async fn anchor(
    snapshot: &Snapshot,
    filter: &Filter,
    events: u64,
) -> Result<Option<String>, Error> {
    let names = filter.detail_names();
    // The probes count the events of all entities, of which a client may have no right to learn.
    if names.len() < 2 || filter.entity_prefixes.is_some() {
        return Ok(names.into_iter().next());
    }
    let mut rarest = None;
    for condition in &filter.details {
        let only = Filter { details: vec![condition.clone()], ..Filter::committed() };
        let mut candidates = Candidates::new(snapshot, &only, 0..events, Order::Ascending).await?;
        let found = candidates.take(snapshot, PROBE_EVENTS).await?;
        let frequency = (found.len(), Reverse(found.last().copied()));
        if rarest.is_none_or(|(least, _)| frequency < least) {
            rarest = Some((frequency, &condition.path[0]));
        }
    }
    Ok(rarest.map(|(_, name)| name.clone()))
}

/// Returns the filter that finds every event which may have set a matching entity's `anchor`.
pub(crate) fn setters(filter: &Filter, anchor: &str) -> Filter {
    Filter {
        entity_ids: filter.entity_ids.clone(),
        entity_prefixes: filter.entity_prefixes.clone(),
        details: filter.details.iter().filter(|it| it.path[0] == anchor).cloned().collect(),
        ..Filter::committed()
    }
}

/// Returns the last event of each matching entity for which one of `candidates` stands. Without an
/// anchor, an entity's last event stands for it.
pub(crate) async fn select(
    snapshot: &Snapshot,
    filter: &Arc<Filter>,
    anchor: Option<&str>,
    candidates: Vec<Record>,
    events: u64,
    with_json: bool,
) -> Result<Vec<Found>, Error> {
    let entities = record::entities(&candidates);
    let last_events = views::last_events(snapshot, &entities, events).await?;
    let folded = views::read(snapshot, &entities, events).await?;
    let mut known = HashMap::default();
    for ((entity, last), folded) in entities.into_iter().zip(last_events).zip(folded) {
        let Some(last) = last else { continue };
        let (shown, mut view) = (folded.view.details_json(), folded.view);
        // An entity is found even if its details are too large to show.
        if shown.is_none() && anchor.is_some() {
            let only = Some(filter.detail_names());
            view = views::read_one(snapshot, entity, events, 0, only).await?.view;
        }
        known.insert(entity, (last, view, shown));
    }

    let mut standing = Vec::new();
    for Record { entity, sequence, version, .. } in &candidates {
        let stands = |(last, view, _): &(u64, View, Option<String>)| match anchor {
            Some(name) => version.is_some() && view.set_by(name) == *version,
            None => last == sequence,
        };
        if known.get(&**entity).is_some_and(stands) {
            standing.extend(known.remove(&**entity).map(|it| (*sequence, it)));
        }
    }
    let conditions = Arc::clone(filter);
    let matching = blocking(move || {
        standing.retain(|(_, (_, view, _))| conditions.accepts_view(view));
        standing
    })
    .await;

    let sequences = Vec::from_iter(matching.iter().map(|(_, (last, ..))| *last));
    let mut records = reader::records(snapshot, sequences, with_json).await?;
    let mut found = Vec::new();
    for (position, (last, _, shown)) in matching {
        let record = records.remove(&last).ok_or_else(reader::missing)?;
        if filter.accepts_fields(&record) {
            let entity_details = Some(shown.unwrap_or_else(|| "null".into()));
            found.push(Found { position, record, corrected_by: None, entity_details });
        }
    }
    Ok(found)
}
