//! Counts the events that match a filter, by type and by hour or day.
//!
//! The index has a row for each hour, outcome and event type, with the number of such events. A
//! filter that asks for nothing else is answered from those rows. Only the events in a period's
//! incomplete first and last hour are then read one by one.

use std::{collections::BTreeMap, ops::Range};

use crate::{
    filter::Filter,
    keys,
    matches::{Matches, Scope},
    record::{self, Found, HOUR_MICROS, Record},
    store::{Error, Order, Row, Snapshot},
};

/// How many rows of counts are read at a time.
const READ_ROWS: usize = 4096;

/// The counts of a summary, while they are being added up.
pub(crate) struct Tally {
    bucket_micros: i64,
    /// The number of events, by the start of their bucket in Unix seconds and by their type.
    pub(crate) counts: BTreeMap<(i64, String), u64>,
}

impl Tally {
    /// The most counts in a summary. Each event type in each bucket is one count.
    pub(crate) const COUNTS_MAX: usize = 10_000;

    pub(crate) fn new(bucket_micros: i64) -> Self {
        Self { bucket_micros, counts: BTreeMap::new() }
    }

    /// Returns whether there are too many counts. Counting stops then, so they are incomplete.
    pub(crate) fn is_too_large(&self) -> bool {
        self.counts.len() > Self::COUNTS_MAX
    }

    fn add(&mut self, micros: i64, event_type: String, count: u64) {
        let start = micros.div_euclid(self.bucket_micros) * (self.bucket_micros / 1_000_000);
        *self.counts.entry((start, event_type)).or_default() += count;
    }
}

/// Returns the changes that add `records` to the stored counts: the keys of the rows to delete, and
/// the rows to insert.
pub(crate) async fn updates(
    snapshot: &Snapshot,
    records: &[Record],
) -> Result<(Vec<Vec<u8>>, Vec<Row>), Error> {
    let mut added = BTreeMap::<_, u64>::new();
    records.iter().for_each(|record| *added.entry(key_of(record)).or_default() += 1);
    let ranges = added.keys().map(|key| key.clone()..keys::successor(key)).collect();
    let stored = snapshot.scan(ranges, Order::Ascending, 1).await?;
    let (mut deleted, mut inserted) = (Vec::new(), Vec::new());
    for ((key, mut count), stored) in added.into_iter().zip(stored) {
        for row in stored {
            count = count.saturating_add(value_of(&row)?);
            deleted.push(row.key);
        }
        inserted.push(Row { key, value: count.to_be_bytes().into() });
    }
    Ok((deleted, inserted))
}

/// Adds to `tally` those of the chain's first `events` events that match `filter`.
pub(crate) async fn count(
    snapshot: &Snapshot,
    filter: Filter,
    events: u64,
    tally: &mut Tally,
) -> Result<(), Error> {
    let Range { start, end } = filter.occurred;
    let first_hour = start.div_euclid(HOUR_MICROS) + i64::from(start % HOUR_MICROS != 0);
    let hours = first_hour..end.div_euclid(HOUR_MICROS);
    if hours.is_empty() || !filter.has_only_counted_conditions() {
        return count_each(snapshot, filter, events, tally).await;
    }
    let whole = hours.start * HOUR_MICROS..hours.end * HOUR_MICROS;
    let during = |occurred| Filter { occurred, ..filter.clone() };
    for part in [start..whole.start, whole.end..end].into_iter().filter(|it| !it.is_empty()) {
        count_each(snapshot, during(part), events, tally).await?;
    }

    // The rows also count the events that were indexed after the request's height.
    let later = scope(events..snapshot.position.events);
    let (mut later, mut excess) =
        (Matches::new(snapshot, during(whole), later).await?, BTreeMap::<_, u64>::new());
    while let Some(Found { record, .. }) = later.next().await? {
        *excess.entry(key_of(&record)).or_default() += 1;
    }

    let mut unread = keys::count(hours.start, 0, "")..keys::count(hours.end, 0, "");
    while !tally.is_too_large() {
        let rows = snapshot.scan_one(unread.clone(), Order::Ascending, READ_ROWS).await?;
        for row in &rows {
            let (hour, status, event_type) = keys::parse_count(&row.key).ok_or_else(malformed)?;
            let excess = excess.get(&row.key).copied().unwrap_or(0);
            let count = value_of(row)?.checked_sub(excess).ok_or_else(malformed)?;
            if count > 0 && filter.accepts_kind(record::outcome(status.into()), &event_type) {
                tally.add(hour * HOUR_MICROS, event_type, count);
            }
        }
        let Some(last) = rows.get(READ_ROWS - 1) else { break };
        unread.start = keys::successor(&last.key);
    }
    Ok(())
}

/// Does what [`count`] does, by reading each matching event.
async fn count_each(
    snapshot: &Snapshot,
    filter: Filter,
    events: u64,
    tally: &mut Tally,
) -> Result<(), Error> {
    let mut matches = Matches::new(snapshot, filter, scope(0..events)).await?;
    while !tally.is_too_large()
        && let Some(Found { record, .. }) = matches.next().await?
    {
        tally.add(record.occurred_at, record.event_type, 1);
    }
    Ok(())
}

fn scope(sequences: Range<u64>) -> Scope {
    let (events, expected) = (sequences.end, usize::MAX);
    Scope { events, sequences, order: Order::Ascending, with_json: false, expected }
}

/// Returns the key of the row that counts `record`.
fn key_of(record: &Record) -> Vec<u8> {
    keys::count(record.occurred_at.div_euclid(HOUR_MICROS), record.status as u8, &record.event_type)
}

fn value_of(row: &Row) -> Result<u64, Error> {
    Ok(u64::from_be_bytes(row.value[..].try_into().map_err(|_| malformed())?))
}

fn malformed() -> Error {
    Error::unusable("a count of events is malformed")
}
