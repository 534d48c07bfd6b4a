//! Builds the answers to searches, summaries and reads of an entity, from one snapshot of the index.

use std::{collections::BTreeMap, ops::Range};

use axum::http::StatusCode;
use selvage_api::{EntityState, EventSummary, RawJson, SearchPage, SummaryBucket};
use selvage_event::{View, limits::ENTITY_CHARS_MAX};
use selvage_serve::api::Error;
use serde_json::value::RawValue;

use crate::{
    counts::{self, Tally},
    matches::{Matches, Scope},
    parameters::{self, AsOf, Cursor, Search, Summary},
    reader::{self, not_json},
    record::Record,
    store::{self, Order, Snapshot},
    views,
};

/// A page ends with the event that takes it past this many stored bytes.
pub(crate) const PAGE_BYTES_MAX: usize = 8 << 20;

/// Why a request that is well formed has no answer.
pub(crate) enum Failure {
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

/// The index as it was at `height`, when the chain had `events` events.
pub(crate) struct Chain<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) height: u64,
    pub(crate) events: u64,
}

impl Chain<'_> {
    /// Returns a page of `search`, which ends early if it reaches the end of the blocks `window`.
    pub(crate) async fn page(
        mut self,
        chain: &str,
        search: Search,
        window: Option<Range<u64>>,
    ) -> Result<SearchPage, Failure> {
        let Search { filter, order, limit, cursor } = search;
        // Each new event takes the place of an older one among the latest events. All pages of such
        // a search therefore cover the same blocks, and its cursors name the last of those.
        let is_pinned = filter.latest;
        let mut sequences = 0..self.events;
        if let Some(cursor) = cursor {
            let events = self.check_cursor(cursor).await?;
            // How many events precede the point at which the previous page ended.
            let boundary = match order {
                Order::Ascending => cursor.sequence.wrapping_add(1),
                Order::Descending => cursor.sequence,
            };
            // Going back, only a window can end after the last event.
            let names_an_event = matches!((order, &window), (Order::Descending, None));
            if boundary > events || (boundary == events && names_an_event) {
                return Err(foreign(cursor));
            }
            if is_pinned {
                (self.height, self.events) = (cursor.block + 1, events);
            }
            sequences = match order {
                Order::Ascending => boundary..self.events,
                Order::Descending => 0..boundary,
            };
        }
        // The position and the block from which the search continues after the window.
        let mut after_window = None;
        if let Some(Range { start, end }) = window {
            let first = self.events_before(start).await?.max(sequences.start).min(sequences.end);
            sequences = first..self.events_before(end).await?.min(sequences.end).max(first);
            after_window = match order {
                Order::Ascending => {
                    (end < self.height).then(|| (sequences.end.wrapping_sub(1), end))
                }
                Order::Descending => start.checked_sub(1).map(|block| (first, block)),
            };
        }
        let scope =
            Scope { events: self.events, sequences, order, with_json: true, expected: limit + 1 };
        let mut matches = Matches::new(self.snapshot, filter, scope).await?;
        let (mut events, mut bytes, mut last, mut next_cursor) = (Vec::new(), 0, (0, 0), None);
        while let Some(found) = matches.next().await? {
            if events.len() == limit || bytes > PAGE_BYTES_MAX {
                next_cursor = Some(self.cursor(last.0, last.1).await?);
                break;
            }
            events.push(found.annotated(chain).ok_or_else(not_json)?);
            bytes += found.record.json.map_or(0, |json| json.len());
            bytes += found.entity_details.map_or(0, |json| json.len());
            last = (if is_pinned { self.height - 1 } else { found.record.block }, found.position);
        }
        if let Some(cursor) = next_cursor.as_mut().filter(|_| window.is_some()) {
            let records = reader::records(self.snapshot, vec![last.1], false).await?;
            *cursor += &format!(".{}", records.get(&last.1).ok_or_else(reader::missing)?.block);
        } else if let Some((sequence, block)) = after_window {
            next_cursor =
                Some(format!("{}.{block}", self.cursor(self.height - 1, sequence).await?));
        }
        Ok(SearchPage { events, next_cursor, indexed_height: self.height })
    }

    /// Returns how many of the chain's events are in the blocks before `block`.
    async fn events_before(&self, block: u64) -> Result<u64, Failure> {
        Ok(match block.min(self.height).checked_sub(1) {
            Some(last) => reader::block(self.snapshot, last).await?.events,
            None => 0,
        })
    }

    pub(crate) async fn cursor(&self, block: u64, sequence: u64) -> Result<String, Failure> {
        let [a, b, c, d, ..] = reader::block(self.snapshot, block).await?.hash;
        Ok(Cursor { block, sequence, hash: [a, b, c, d] }.to_string())
    }

    /// Checks that the cursor's block is on this chain, and returns the number of events up to the
    /// end of that block.
    pub(crate) async fn check_cursor(&self, cursor: Cursor) -> Result<u64, Failure> {
        if cursor.block < self.height {
            let block = reader::block(self.snapshot, cursor.block).await?;
            if block.hash.starts_with(&cursor.hash) {
                return Ok(block.events);
            }
        }
        Err(foreign(cursor))
    }

    pub(crate) async fn entity(&self, id: String, as_of: AsOf) -> Result<EntityState, Failure> {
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
        let (ids, events) = ([&*id], state.latest + 1);
        let view = views::read(self.snapshot, &ids, events).await?.swap_remove(0).view;
        let (details, types) = details_and_types(&view)?;
        let last = views::last_events(self.snapshot, &ids, events).await?[0];
        let sequences = Vec::from_iter([Some(state.latest), last].into_iter().flatten());
        let mut records = reader::records(self.snapshot, sequences, true).await?;
        let last_event_id = last.map(|sequence| records[&sequence].id().to_owned());
        let record = records.remove(&state.latest).ok_or_else(reader::missing)?;
        let (block, index) = (record.block, record.index);
        Ok(EntityState {
            entity_id: id,
            version: state.version.0,
            state: raw_event(self.snapshot, record).await?,
            details,
            types,
            last_event_id,
            block,
            index,
            indexed_height: self.height,
        })
    }

    pub(crate) async fn summary(&self, summary: Summary) -> Result<EventSummary, Failure> {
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

/// How many events of each type an entity has.
type Types = BTreeMap<String, u64>;

/// Returns the details and the types of `view` as the API shows them.
pub(crate) fn details_and_types(
    view: &View,
) -> Result<(Option<RawJson>, Option<Types>), store::Error> {
    let details = view.details_json().map(RawValue::from_string).transpose();
    Ok((details.map_err(|_| not_json())?, view.types().cloned()))
}

/// Returns the event `record` exactly as it is stored, however large it is.
pub(crate) async fn raw_event(
    snapshot: &Snapshot,
    record: Record,
) -> Result<RawJson, store::Error> {
    let json = reader::with_json(snapshot, record).await?.json;
    json.and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(not_json)
}

fn foreign(cursor: Cursor) -> Failure {
    let message = format!(
        "The cursor's block {} is not on this chain: the cursor is another chain's, or this chain \
         was restored without that block. Start the search again without a cursor",
        cursor.block
    );
    Error::new(StatusCode::CONFLICT, message).into()
}
