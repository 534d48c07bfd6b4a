//! Reads blocks, entities and matching events from a snapshot of the index.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use selvage_ledger::{Hash, Version};
use selvage_task::blocking;

use crate::{
    candidates::Candidates,
    entity::State,
    filter::Filter,
    keys::{self, Term},
    postings::{self, Posting},
    record::Record,
    store::{Error, Order, Snapshot},
};

/// The most events that are read at a time.
const READ_EVENTS_MAX: usize = 1024;
/// How many of an entity's posting lists a read with `as_of` takes at a time.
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
        states.push(last.map(state_of));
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
    let mut end = events.min(u64::from_be_bytes(bound));
    let term = Term::entity(entity, true);
    loop {
        let rows = snapshot.scan_one(term.keys(0..end), Order::Descending, AS_OF_ROWS).await?;
        for row in &rows {
            let postings = postings::decode(row)?;
            let known = postings.iter().rfind(|it| it.sequence < end && it.values[0] <= micros);
            if let Some(posting) = known {
                return Ok(Some(state_of(posting)));
            }
            end = postings[0].sequence;
        }
        if rows.len() < AS_OF_ROWS {
            return Ok(None);
        }
    }
}

fn state_of(posting: &Posting) -> State {
    State { version: Version(posting.values[1] as u64), latest: posting.sequence }
}

/// Reads the event `sequence` with its JSON, however large that is.
pub(crate) async fn event(snapshot: &Snapshot, sequence: u64) -> Result<Record, Error> {
    let record = snapshot.records(vec![sequence], true).await?.swap_remove(0);
    with_json(snapshot, record).await
}

async fn with_json(snapshot: &Snapshot, mut record: Record) -> Result<Record, Error> {
    if record.json.is_none() {
        record.json = Some(snapshot.large_json(record.sequence).await?);
    }
    Ok(record)
}

/// What a search covers and returns.
pub(crate) struct Scope {
    /// How many events the chain has. Later events are ignored, even if the index has them.
    pub(crate) events: u64,
    /// The sequence numbers to search.
    pub(crate) sequences: Range<u64>,
    pub(crate) order: Order,
    /// Whether the caller needs the events' JSON.
    pub(crate) with_json: bool,
    /// How many events the caller expects to take.
    pub(crate) expected: usize,
}

/// The events that match a filter. Each step reads a bounded amount, so dropping this stops the work.
pub(crate) struct Matches<'a> {
    snapshot: &'a Snapshot,
    filter: Arc<Filter>,
    candidates: Candidates,
    events: u64,
    with_json: bool,
    events_per_read: usize,
    /// Events that match. The details of those that were too large to read are not yet checked.
    pending: VecDeque<Record>,
}

impl<'a> Matches<'a> {
    pub(crate) async fn new(
        snapshot: &'a Snapshot,
        filter: Filter,
        scope: Scope,
    ) -> Result<Self, Error> {
        Ok(Self {
            candidates: Candidates::new(snapshot, &filter, scope.sequences, scope.order).await?,
            snapshot,
            events: scope.events,
            with_json: scope.with_json || !filter.details.is_empty(),
            filter: Arc::new(filter),
            events_per_read: scope.expected.min(READ_EVENTS_MAX),
            pending: VecDeque::new(),
        })
    }

    /// Returns the next matching event, or `None` after the last.
    pub(crate) async fn next(&mut self) -> Result<Option<Record>, Error> {
        loop {
            match self.pending.pop_front() {
                Some(record) if record.json.is_some() || !self.with_json => {
                    return Ok(Some(record));
                }
                Some(large) => {
                    let large = with_json(self.snapshot, large).await?;
                    if let Some(record) = self.check_details(vec![large]).await?.pop() {
                        return Ok(Some(record));
                    }
                }
                None if self.read().await? => {}
                None => return Ok(None),
            }
        }
    }

    /// Reads and checks more candidates. Returns `false` if there are none left.
    async fn read(&mut self) -> Result<bool, Error> {
        let sequences = self.candidates.take(self.snapshot, self.events_per_read).await?;
        if sequences.is_empty() {
            return Ok(false);
        }
        self.events_per_read = READ_EVENTS_MAX.min(2 * self.events_per_read);
        let mut records = self.snapshot.records(sequences, self.with_json).await?;
        records.retain(|record| self.filter.accepts_fields(record));
        if self.filter.latest {
            let entities: Vec<&str> = records.iter().map(|record| &*record.entity).collect();
            let mut states = states(self.snapshot, &entities, self.events).await?.into_iter();
            records.retain(|it| states.next().flatten().is_some_and(|s| s.latest == it.sequence));
        }
        self.pending = self.check_details(records).await?.into();
        Ok(true)
    }

    /// Drops those of `records` that have their JSON and fail a condition on details.
    async fn check_details(&self, records: Vec<Record>) -> Result<Vec<Record>, Error> {
        if self.filter.details.is_empty() {
            return Ok(records);
        }
        let filter = Arc::clone(&self.filter);
        let check = move |record: Record| match record.json.as_ref() {
            Some(json) => filter.accepts_details(json).map(|ok| ok.then_some(record)).transpose(),
            None => Some(Ok(record)),
        };
        blocking(move || records.into_iter().filter_map(check).collect()).await
    }
}
