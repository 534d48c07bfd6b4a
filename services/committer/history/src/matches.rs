//! Lists the events that match a filter, by checking the candidates that the index gives.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use selvage_task::blocking;

use crate::{
    candidates::Candidates,
    corrections, current,
    filter::Filter,
    reader,
    record::{self, Found, Record},
    store::{Error, Order, Snapshot},
    views,
};

/// The most events that are read at a time.
const READ_EVENTS_MAX: usize = 1024;

/// What a search covers and returns.
pub(crate) struct Scope {
    /// How many events the chain has. Later events are ignored, even if the index has them.
    pub(crate) events: u64,
    /// The positions to search. See [`Found::position`].
    pub(crate) sequences: Range<u64>,
    pub(crate) order: Order,
    /// Whether the caller shows the events, and so needs their JSON and their corrections.
    pub(crate) with_json: bool,
    /// How many events the caller expects to take.
    pub(crate) expected: usize,
}

/// The events that match a filter. Each step reads a bounded amount, so dropping this stops the work.
pub(crate) struct Matches<'a> {
    snapshot: &'a Snapshot,
    filter: Arc<Filter>,
    /// With `current=true`, the detail by which entities are found.
    anchor: Option<String>,
    candidates: Candidates,
    events: u64,
    is_shown: bool,
    /// Whether each event's own details have to be checked.
    checks_details: bool,
    events_per_read: usize,
    /// Events that match. The details of those that were too large to read are not yet checked.
    pending: VecDeque<Found>,
}

impl<'a> Matches<'a> {
    pub(crate) async fn new(
        snapshot: &'a Snapshot,
        filter: Filter,
        scope: Scope,
    ) -> Result<Self, Error> {
        let anchor = match filter.current {
            true => current::anchor(snapshot, &filter, scope.events).await?,
            false => None,
        };
        let setters = anchor.as_ref().map(|anchor| current::setters(&filter, anchor));
        let listed = setters.as_ref().unwrap_or(&filter);
        Ok(Self {
            candidates: Candidates::new(snapshot, listed, scope.sequences, scope.order).await?,
            snapshot,
            anchor,
            events: scope.events,
            is_shown: scope.with_json,
            checks_details: !filter.current && !filter.details.is_empty(),
            filter: Arc::new(filter),
            events_per_read: scope.expected,
            pending: VecDeque::new(),
        })
    }

    /// Returns the next matching event, or `None` after the last.
    pub(crate) async fn next(&mut self) -> Result<Option<Found>, Error> {
        loop {
            match self.pending.pop_front() {
                Some(found) if found.record.json.is_some() || !self.needs_json() => {
                    return Ok(Some(found));
                }
                Some(mut large) => {
                    large.record = reader::with_json(self.snapshot, large.record).await?;
                    if let Some(found) = self.check_details(vec![large]).await?.pop() {
                        return Ok(Some(found));
                    }
                }
                None if self.read().await? => {}
                None => return Ok(None),
            }
        }
    }

    fn needs_json(&self) -> bool {
        self.is_shown || self.checks_details
    }

    /// Reads and checks more candidates. Returns `false` if there are none left.
    async fn read(&mut self) -> Result<bool, Error> {
        let most = if self.filter.current { views::ENTITIES_MAX } else { READ_EVENTS_MAX };
        let count = self.events_per_read.min(most);
        let sequences = self.candidates.take(self.snapshot, count).await?;
        if sequences.is_empty() {
            return Ok(false);
        }
        self.events_per_read = 2 * count;
        let Self { snapshot, filter, anchor, events, is_shown, .. } = &*self;
        let mut records = snapshot.records(sequences, self.needs_json() && !filter.current).await?;
        match anchor {
            Some(_) => records.retain(|it| it.is_committed() && filter.accepts_entity(&it.entity)),
            None => records.retain(|it| filter.accepts_fields(it)),
        }
        let found = if filter.current {
            current::select(snapshot, filter, anchor.as_deref(), records, *events, *is_shown)
                .await?
        } else if filter.latest {
            self.check_details(self.keep_last(records).await?).await?
        } else {
            self.check_details(self.mark_corrected(records).await?).await?
        };
        self.pending = found.into();
        Ok(true)
    }

    /// Keeps those of `records` that are their entity's last event. Such an event always stands.
    async fn keep_last(&self, mut records: Vec<Record>) -> Result<Vec<Found>, Error> {
        let entities = record::entities(&records);
        let mut last = views::last_events(self.snapshot, &entities, self.events).await?;
        last.sort_unstable();
        records.retain(|record| last.binary_search(&Some(record.sequence)).is_ok());
        Ok(records.into_iter().map(Found::from).collect())
    }

    /// Adds each event's correction, and drops the events that do not stand if the filter says so.
    async fn mark_corrected(&self, records: Vec<Record>) -> Result<Vec<Found>, Error> {
        let mut found = Vec::from_iter(records.into_iter().map(Found::from));
        if self.is_shown || self.filter.standing {
            let sequences = Vec::from_iter(found.iter().map(|it| it.position));
            let mut ids = corrections::corrected_by(self.snapshot, &sequences, self.events).await?;
            found.iter_mut().for_each(|it| it.corrected_by = ids.remove(&it.position));
        }
        if self.filter.standing {
            found.retain(|it| it.corrected_by.is_none() && !it.record.is_void);
        }
        Ok(found)
    }

    /// Drops those of `events` that have their JSON and fail a condition on details.
    async fn check_details(&self, events: Vec<Found>) -> Result<Vec<Found>, Error> {
        if !self.checks_details {
            return Ok(events);
        }
        let filter = Arc::clone(&self.filter);
        let check = move |found: Found| match found.record.json.as_ref() {
            Some(json) => filter.accepts_details(json).map(|ok| ok.then_some(found)).transpose(),
            None => Some(Ok(found)),
        };
        blocking(move || events.into_iter().filter_map(check).collect()).await
    }
}
