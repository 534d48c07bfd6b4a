//! Reads blocks, events and entities' postings from a snapshot of the index.

use std::ops::Range;

use foldhash::HashMap;
use selvage_ledger::Hash;

use crate::{
    entity::{State, Step},
    keys::{self, Term},
    postings,
    record::Record,
    store::{Error, Order, Row, Snapshot},
};

/// How many posting lists [`read_back`] takes at a time over all entities, unless they are very many.
const READ_ROWS_MAX: usize = 1024;
/// How many of an entity's posting lists a read with `as_of` takes at first.
const AS_OF_ROWS: usize = 4;

/// What the index holds about a block.
pub(crate) struct IndexedBlock {
    /// How many events the chain has up to the end of the block.
    pub(crate) events: u64,
    pub(crate) hash: Hash,
}

/// Reads block `number`, which must be below the snapshot's height.
pub(crate) async fn block(snapshot: &Snapshot, number: u64) -> Result<IndexedBlock, Error> {
    let keys = keys::block(number)..keys::block(number + 1);
    let block = snapshot.scan_one(keys, Order::Ascending, 1).await?.pop().and_then(|row| {
        let (events, hash) = row.value.split_first_chunk()?;
        Some(IndexedBlock { events: u64::from_be_bytes(*events), hash: hash.try_into().ok()? })
    });
    block.ok_or_else(|| Error::unusable(format!("block {number} is missing")))
}

/// Returns the sequence numbers of the events in each of `blocks` that the snapshot has.
pub(crate) async fn sequences(
    snapshot: &Snapshot,
    blocks: &[u64],
) -> Result<Vec<Range<u64>>, Error> {
    let with_previous =
        |it: &u64| keys::block(it.saturating_sub(1))..keys::block(it.saturating_add(1));
    let found =
        snapshot.scan(blocks.iter().map(with_previous).collect(), Order::Ascending, 2).await?;
    let events = |row: &Row| row.value.first_chunk().copied().map(u64::from_be_bytes);
    Ok(found
        .iter()
        .filter_map(|rows| Some(events(rows.first()?)?..events(rows.get(1)?)?))
        .collect())
}

/// Reads the state that each of `entities` has after the chain's first `events` events.
pub(crate) async fn states(
    snapshot: &Snapshot,
    entities: &[&str],
    events: u64,
) -> Result<Vec<Option<State>>, Error> {
    let ranges = entities.iter().map(|id| Term::entity(id, true).keys(0..events)).collect();
    let mut states = Vec::with_capacity(entities.len());
    for rows in snapshot.scan(ranges, Order::Descending, 1).await? {
        let postings = rows.first().map(postings::decode).transpose()?;
        let last = postings.iter().flatten().rfind(|posting| posting.sequence < events);
        states.push(last.map(|posting| Step::of(posting).state()));
    }
    Ok(states)
}

/// Reads the state that `entity` had at the time `micros`, among the first `events` events.
pub(crate) async fn state_at(
    snapshot: &Snapshot,
    entity: &str,
    micros: i64,
    events: u64,
) -> Result<Option<State>, Error> {
    // The timeline gives the last batch with an event that old, so later batches need no reading.
    let earlier = keys::timeline(i64::MIN)..keys::successor(&keys::timeline(micros));
    let Some(batch) = snapshot.scan_one(earlier, Order::Descending, 1).await?.pop() else {
        return Ok(None);
    };
    let bound = batch.value.try_into().map_err(|_| Error::unusable("the timeline is malformed"))?;
    let (unread, mut state) = ([(entity, events.min(u64::from_be_bytes(bound)))], None);
    let visit = |_: usize, step: Step| {
        state = (step.known_at <= micros).then(|| step.state());
        state.is_none()
    };
    read_back(snapshot, &unread, AS_OF_ROWS, visit).await?;
    Ok(state)
}

/// Passes each entity's committed events before a sequence number to `visit`, newest first, with the
/// entity's index, until that returns `false`. The first read takes `first_rows` lists of each
/// entity, and each later one takes more.
pub(crate) async fn read_back(
    snapshot: &Snapshot,
    entities: &[(&str, u64)],
    first_rows: usize,
    mut visit: impl FnMut(usize, Step) -> bool,
) -> Result<(), Error> {
    let mut pending = Vec::from_iter(entities.iter().map(|(_, end)| *end).enumerate());
    let mut limit = first_rows;
    while !pending.is_empty() {
        let keys = |&(at, end): &(usize, u64)| Term::entity(entities[at].0, true).keys(0..end);
        let ranges = Vec::from_iter(pending.iter().map(keys));
        let found = snapshot.scan(ranges, Order::Descending, limit).await?;
        'entities: for ((at, mut end), rows) in std::mem::take(&mut pending).into_iter().zip(found)
        {
            for row in &rows {
                let postings = postings::decode(row)?;
                for step in postings.iter().rev().map(Step::of).filter(|it| it.sequence < end) {
                    if !visit(at, step) || step.version == 0 {
                        continue 'entities;
                    }
                }
                end = postings[0].sequence;
            }
            if rows.len() == limit {
                pending.push((at, end));
            }
        }
        limit = (4 * limit).min(READ_ROWS_MAX / pending.len().max(1)).max(4);
    }
    Ok(())
}

/// Reads the events `sequences`, which may repeat and be in any order. With `with_json`, the events
/// that are not large come with their JSON.
pub(crate) async fn records(
    snapshot: &Snapshot,
    mut sequences: Vec<u64>,
    with_json: bool,
) -> Result<HashMap<u64, Record>, Error> {
    if sequences.is_empty() {
        return Ok(HashMap::default());
    }
    sequences.sort_unstable();
    sequences.dedup();
    let records = snapshot.records(sequences, with_json).await?;
    Ok(records.into_iter().map(|record| (record.sequence, record)).collect())
}

/// Adds its JSON to `record`, if that was left out.
pub(crate) async fn with_json(snapshot: &Snapshot, mut record: Record) -> Result<Record, Error> {
    if record.json.is_none() {
        record.json = Some(snapshot.large_json(record.sequence).await?);
    }
    Ok(record)
}

pub(crate) fn missing() -> Error {
    Error::unusable("an event is missing")
}

pub(crate) fn not_json() -> Error {
    Error::unusable("an event is not valid JSON")
}
