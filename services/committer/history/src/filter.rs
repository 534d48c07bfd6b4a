//! The conditions of a search: which events match them, and where the index lists those events.
//!
//! The checks here define the answer. The index only has to list every event that passes them.

use std::ops::Range;

use selvage_api::Status;
use selvage_event::{Owner, json::Json, limits::DEPTH_MAX};

use crate::{
    details,
    keys::{self, Term, Time},
    postings::Lookup,
    record::{DAY_MICROS, Record},
    store::Error,
};

/// A period that touches at most this many days is looked up day by day. A longer one is found by
/// reading the times of all events.
const DAY_LOOKUPS_MAX: i64 = 32;
/// The period that has no bounds.
pub(crate) const ALWAYS: Range<i64> = i64::MIN..i64::MAX;

/// An event matches if it meets every condition. An empty list is not a condition.
#[derive(Clone)]
pub(crate) struct Filter {
    pub(crate) entity_ids: Vec<String>,
    pub(crate) entity_prefixes: Vec<String>,
    pub(crate) event_types: Vec<String>,
    pub(crate) submitters: Vec<String>,
    pub(crate) organisations: Vec<String>,
    pub(crate) statuses: Vec<Status>,
    pub(crate) occurred: Range<i64>,
    pub(crate) recorded: Range<i64>,
    pub(crate) details: Vec<details::Condition>,
    /// Whether the event must still be its entity's state. The reader checks this.
    pub(crate) latest: bool,
    /// The only party whose events the client may read.
    pub(crate) party: Option<Owner>,
}

impl Filter {
    /// Checks the conditions that need neither the event's JSON nor other events.
    pub(crate) fn accepts_fields(&self, record: &Record) -> bool {
        let allows = |wanted: &[String], value: Option<&String>| {
            wanted.is_empty() || value.is_some_and(|value| wanted.contains(value))
        };
        let has_prefix = |prefix: &String| record.entity.starts_with(prefix);
        self.accepts_kind(record.outcome(), &record.event_type)
            && self.occurred.contains(&record.occurred_at)
            && self.recorded.contains(&record.recorded_at)
            && allows(&self.entity_ids, Some(&record.entity))
            && allows(&self.submitters, record.submitted_by.as_ref())
            && allows(&self.organisations, record.organisation.as_ref())
            && (self.entity_prefixes.is_empty() || self.entity_prefixes.iter().any(has_prefix))
            && self.party.as_ref().is_none_or(|party| party.is_same_party(&record.owner()))
    }

    /// Checks the conditions on an event's outcome and type.
    pub(crate) fn accepts_kind(&self, outcome: Status, event_type: &String) -> bool {
        self.statuses.contains(&outcome)
            && (self.event_types.is_empty() || self.event_types.contains(event_type))
    }

    /// Returns whether the only conditions are on the outcome, the type and the time of occurrence,
    /// by which the index keeps counts.
    pub(crate) fn has_only_counted_conditions(&self) -> bool {
        // The fields are all listed, so that a new condition cannot be overlooked here.
        let Self {
            event_types: _,
            statuses: _,
            occurred: _,
            entity_ids,
            entity_prefixes,
            submitters,
            organisations,
            recorded,
            details,
            latest,
            party,
        } = self;
        [entity_ids, entity_prefixes, submitters, organisations].iter().all(|it| it.is_empty())
            && *recorded == ALWAYS
            && details.is_empty()
            && !latest
            && party.is_none()
    }

    /// Checks the conditions on details against an event's JSON.
    pub(crate) fn accepts_details(&self, json: &[u8]) -> Result<bool, Error> {
        // A signed event holds its details a second time, two levels down.
        let event = str::from_utf8(json).ok().and_then(|it| Json::parse(it, DEPTH_MAX + 2).ok());
        let event = event.ok_or_else(|| Error::unusable("an event is not valid JSON"))?;
        Ok(event.get("details").is_some_and(|it| self.details.iter().all(|each| each.holds(it))))
    }

    /// Returns groups of lookups. Every matching event is found by some lookup of each group.
    pub(crate) fn lookups(&self) -> Vec<Vec<Lookup>> {
        let each = |names: &[String], term: fn(&str) -> Term| {
            names.iter().map(|name| term(name).into()).collect()
        };
        let entities = (self.entity_ids.iter())
            .flat_map(|id| self.commit_states().map(move |it| Term::entity(id, it).into()));
        let party = self.party.iter().flat_map(|Owner { name, organisation }| {
            let by_name = name.as_deref().map(Term::submitter);
            by_name.into_iter().chain(organisation.as_deref().map(Term::organisation))
        });
        let only_uncommitted = !self.statuses.contains(&Status::Committed);
        let groups: [Vec<Lookup>; 8] = [
            entities.collect(),
            each(&self.event_types, Term::event_type),
            each(&self.submitters, Term::submitter),
            each(&self.organisations, Term::organisation),
            party.map(Lookup::from).collect(),
            Vec::from_iter(only_uncommitted.then(|| Term::uncommitted().into())),
            period_lookups(Time::Occurred, &self.occurred),
            period_lookups(Time::Recorded, &self.recorded),
        ];
        let details = self.details.iter().map(details::Condition::lookups);
        groups.into_iter().filter(|group| !group.is_empty()).chain(details).collect()
    }

    /// Returns the ranges of keys whose posting lists hold the events with a wanted entity prefix.
    pub(crate) fn prefix_keys(&self) -> Vec<Range<Vec<u8>>> {
        (self.entity_prefixes.iter())
            .flat_map(|prefix| self.commit_states().map(move |it| keys::entity_prefix(prefix, it)))
            .collect()
    }

    /// Yields `true` if committed events are wanted, and `false` if others are.
    fn commit_states(&self) -> impl Iterator<Item = bool> {
        [true, false].into_iter().filter(|is_committed| {
            self.statuses.iter().any(|status| (*status == Status::Committed) == *is_committed)
        })
    }
}

fn period_lookups(time: Time, period: &Range<i64>) -> Vec<Lookup> {
    let last = period.end.saturating_sub(1).max(period.start);
    let lookup = |term| Lookup { term, values: period.start..=last };
    let [first_day, last_day] = [period.start, last].map(|micros| micros.div_euclid(DAY_MICROS));
    if *period == ALWAYS {
        Vec::new()
    } else if last_day - first_day < DAY_LOOKUPS_MAX {
        (first_day..=last_day).map(|day| lookup(Term::day(time, day))).collect()
    } else {
        vec![lookup(Term::any_day(time))]
    }
}
