//! Reads the views of entities at any point of the chain.
//!
//! A view is the latest usable checkpoint, with the events after it folded in. A checkpoint is
//! unusable if a later correction takes a place that it covers.

use std::collections::BTreeMap;

use foldhash::HashSet;
use prost::Message;
use selvage_event::{
    View,
    json::{Json, Style},
};
use selvage_task::blocking;

use crate::{
    entity::Step,
    keys, reader,
    record::{self, Record},
    store::{Error, Order, Snapshot},
};

/// The most entities whose views a caller should hold at a time, since each may take a mebibyte.
pub(crate) const ENTITIES_MAX: usize = 64;
/// How many events are read and folded at a time.
const FOLD_EVENTS: usize = 1024;

/// An entity's view, and what it took to get it.
#[derive(Default)]
pub(crate) struct Folded {
    /// The view, without its last event. [`last_events`] finds that more cheaply.
    pub(crate) view: View,
    /// The committed events after the checkpoint, newest first.
    pub(crate) steps: Vec<Step>,
}

/// Reads the view that each of `entities` has after the chain's first `events` events.
pub(crate) async fn read(
    snapshot: &Snapshot,
    entities: &[&str],
    events: u64,
) -> Result<Vec<Folded>, Error> {
    fold(snapshot, plan(snapshot, entities, events, events).await?, None).await
}

/// Does what [`read`] does for one entity, using only checkpoints before the event `checkpoints_end`.
/// With `only`, all other details of the folded events are left out, so they do not count towards
/// the view's limit.
pub(crate) async fn read_one(
    snapshot: &Snapshot,
    entity: &str,
    events: u64,
    checkpoints_end: u64,
    only: Option<Vec<String>>,
) -> Result<Folded, Error> {
    let planned = plan(snapshot, &[entity], events, checkpoints_end).await?;
    Ok(fold(snapshot, planned, only).await?.swap_remove(0))
}

/// Finds each entity's checkpoint, among those before the event `checkpoints_end`, and the events
/// that have to be folded into it.
async fn plan(
    snapshot: &Snapshot,
    entities: &[&str],
    events: u64,
    checkpoints_end: u64,
) -> Result<Vec<Folded>, Error> {
    let mut all = Vec::from_iter(entities.iter().map(|_| Folded::default()));
    // For each entity, the earliest place that an event after its checkpoint is known to take.
    let mut earliest = vec![checkpoints_end; entities.len()];
    let mut pending = Vec::from_iter(0..entities.len());
    while !pending.is_empty() {
        let usable =
            |&at: &usize| keys::view(entities[at], 0)..keys::view(entities[at], earliest[at]);
        let usable = Vec::from_iter(pending.iter().map(usable));
        let checkpoints = snapshot.scan(usable, Order::Descending, 1).await?;
        let (mut starts, mut unread) = (vec![0; entities.len()], Vec::new());
        for (&at, mut rows) in pending.iter().zip(checkpoints) {
            all[at].view = View::default();
            if let Some(row) = rows.pop() {
                let decoded = keys::parse_view(&row.key).zip(View::decode(&row.value[..]).ok());
                let ((_, sequence), view) =
                    decoded.ok_or_else(|| Error::unusable("a view cannot be decoded"))?;
                (starts[at], all[at].view) = (sequence + 1, view);
            }
            unread.push((entities[at], all[at].steps.last().map_or(events, |it| it.sequence)));
        }
        let visit = |index: usize, step: Step| {
            let at = pending[index];
            let is_later = step.sequence >= starts[at];
            if is_later {
                earliest[at] = earliest[at].min(step.place);
                all[at].steps.push(step);
            }
            is_later
        };
        reader::read_back(snapshot, &unread, 16, visit).await?;
        pending.retain(|&at| earliest[at] < starts[at]);
    }
    Ok(all)
}

/// Folds those of each entity's steps that stand into its view, in the corrected order.
async fn fold(
    snapshot: &Snapshot,
    mut all: Vec<Folded>,
    only: Option<Vec<String>>,
) -> Result<Vec<Folded>, Error> {
    let mut standing = Vec::new();
    for (at, Folded { view, steps }) in all.iter_mut().enumerate() {
        view.version = steps.first().map(|it| it.version).or(view.version);
        let mut holders = BTreeMap::new();
        for step in steps.iter() {
            holders.entry(step.place).or_insert(*step);
        }
        standing.extend(holders.into_values().filter(|it| !it.is_void).map(|it| (at, it)));
    }
    for chunk in standing.chunks(FOLD_EVENTS) {
        let sequences = Vec::from_iter(chunk.iter().map(|(_, step)| step.sequence));
        let mut records = reader::records(snapshot, sequences, true).await?;
        let mut loaded = Vec::new();
        for (index, (at, step)) in chunk.iter().enumerate() {
            let record = records.remove(&step.sequence).ok_or_else(reader::missing)?;
            let is_large = record.json.is_none();
            loaded.push((*at, step.version, reader::with_json(snapshot, record).await?));
            // Folding at each large event keeps only one of them in memory.
            if is_large || index + 1 == chunk.len() {
                let (loaded, only) = (std::mem::take(&mut loaded), only.clone());
                all = blocking(move || apply(all, loaded, only.as_deref())).await?;
            }
        }
    }
    Ok(all)
}

/// Folds in `events`, each of which has its entity's index and the version that it gave the entity.
fn apply(
    mut all: Vec<Folded>,
    events: Vec<(usize, u64, Record)>,
    only: Option<&[String]>,
) -> Result<Vec<Folded>, Error> {
    for (at, version, record) in events {
        let (view, json) = (&mut all[at].view, record.json.unwrap_or_default());
        match only {
            None => view.apply(version, &json),
            Some(names) => view.apply(version, &with_only(&json, names)?),
        }
        view.last = None;
    }
    Ok(all)
}

/// Returns the event `json` without any details but `names`.
fn with_only(json: &[u8], names: &[String]) -> Result<Vec<u8>, Error> {
    let mut event = record::parse(json).ok_or_else(reader::not_json)?;
    if let Json::Object(fields) = &mut event
        && let Some((_, Json::Object(details))) = fields.iter_mut().find(|it| it.0 == "details")
    {
        details.retain(|(name, _)| names.iter().any(|wanted| wanted == name));
    }
    Ok(event.to_vec(Style::AsSent))
}

/// Finds the last event in the corrected order that each of `entities` has after the chain's first
/// `events` events. It reads postings only, and only back to that event's place.
pub(crate) async fn last_events(
    snapshot: &Snapshot,
    entities: &[&str],
    events: u64,
) -> Result<Vec<Option<u64>>, Error> {
    let (mut last, mut taken) = (vec![None::<Step>; entities.len()], HashSet::default());
    let visit = |at: usize, step: Step| {
        let is_holder = !taken.contains(&(at, step.place));
        if step.place != step.sequence {
            taken.insert((at, step.place));
        }
        if is_holder && !step.is_void && last[at].is_none_or(|it| it.place < step.place) {
            last[at] = Some(step);
        }
        last[at].is_none_or(|it| it.place < step.sequence)
    };
    let unread = Vec::from_iter(entities.iter().map(|id| (*id, events)));
    reader::read_back(snapshot, &unread, 1, visit).await?;
    Ok(last.into_iter().map(|step| Some(step?.sequence)).collect())
}
