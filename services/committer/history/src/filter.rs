//! The conditions of a search: which events match them, and where the index lists those events.
//!
//! The checks here define the answer. The index only has to list every event that passes them.

use std::ops::Range;

use selvage_api::Status;
use selvage_event::{Owner, View};

use crate::{
    details,
    keys::{self, Term, Time},
    postings::Lookup,
    reader,
    record::{self, DAY_MICROS, Record},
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
    /// The prefixes that the search asks for and the client may read. Here an empty list does count,
    /// and matches nothing.
    pub(crate) entity_prefixes: Option<Vec<String>>,
    pub(crate) event_types: Vec<String>,
    pub(crate) submitters: Vec<String>,
    pub(crate) organisations: Vec<String>,
    pub(crate) statuses: Vec<Status>,
    pub(crate) occurred: Range<i64>,
    pub(crate) recorded: Range<i64>,
    pub(crate) details: Vec<details::Condition>,
    /// Whether the event must be its entity's last one, in the corrected order.
    pub(crate) latest: bool,
    /// Whether `details` apply to the entity and not to the event. It implies `latest`.
    pub(crate) current: bool,
    /// Whether the event must be neither a void nor corrected.
    pub(crate) standing: bool,
    /// The only party whose events the client may read.
    pub(crate) party: Option<Owner>,
}

impl Filter {
    /// Returns the filter that every committed event matches.
    pub(crate) fn committed() -> Self {
        Self {
            entity_ids: Vec::new(),
            entity_prefixes: None,
            event_types: Vec::new(),
            submitters: Vec::new(),
            organisations: Vec::new(),
            statuses: vec![Status::Committed],
            occurred: ALWAYS,
            recorded: ALWAYS,
            details: Vec::new(),
            latest: false,
            current: false,
            standing: false,
            party: None,
        }
    }

    /// Checks the conditions on an entity's id.
    pub(crate) fn accepts_entity(&self, id: &String) -> bool {
        (self.entity_ids.is_empty() || self.entity_ids.contains(id))
            && has_prefix(id, self.entity_prefixes.as_deref())
    }

    /// Checks the conditions that need neither the event's JSON nor other events.
    pub(crate) fn accepts_fields(&self, record: &Record) -> bool {
        let allows = |wanted: &[String], value: Option<&String>| {
            wanted.is_empty() || value.is_some_and(|value| wanted.contains(value))
        };
        self.accepts_kind(record.outcome(), &record.event_type)
            && self.occurred.contains(&record.occurred_at)
            && self.recorded.contains(&record.recorded_at)
            && self.accepts_entity(&record.entity)
            && allows(&self.submitters, record.submitted_by.as_ref())
            && allows(&self.organisations, record.organisation.as_ref())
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
            current,
            standing,
            party,
        } = self;
        [entity_ids, submitters, organisations].iter().all(|it| it.is_empty())
            && entity_prefixes.is_none()
            && *recorded == ALWAYS
            && details.is_empty()
            && !(*latest || *current || *standing)
            && party.is_none()
    }

    /// Checks the conditions on details against an event's JSON.
    pub(crate) fn accepts_details(&self, json: &[u8]) -> Result<bool, Error> {
        let event = record::parse(json).ok_or_else(reader::not_json)?;
        Ok(event.get("details").is_some_and(|it| self.details.iter().all(|each| each.holds(it))))
    }

    /// Checks the conditions on details against an entity's view.
    pub(crate) fn accepts_view(&self, view: &View) -> bool {
        self.details.is_empty()
            || view.details_json().is_some_and(|json| {
                let details = record::parse(json.as_bytes());
                details.is_some_and(|it| self.details.iter().all(|each| each.holds(&it)))
            })
    }

    /// Returns the distinct top-level details that the conditions name, in the order of the request.
    pub(crate) fn detail_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for name in self.details.iter().map(|condition| &condition.path[0]) {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        names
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
        let details = self.details.iter().map(details::lookups);
        groups.into_iter().filter(|group| !group.is_empty()).chain(details).collect()
    }

    /// Returns the ranges of keys whose posting lists hold the events with a wanted entity prefix.
    pub(crate) fn prefix_keys(&self) -> Vec<Range<Vec<u8>>> {
        (self.entity_prefixes.iter().flatten())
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

/// Returns whether the entity `id` starts with one of `prefixes`. `None` allows every id.
pub(crate) fn has_prefix(id: &str, prefixes: Option<&[String]>) -> bool {
    prefixes.is_none_or(|prefixes| prefixes.iter().any(|prefix| id.starts_with(prefix)))
}

/// Returns the prefixes of the ids that are both `wanted` and `allowed`. If `wanted` is empty, every
/// id is wanted.
pub(crate) fn common_prefixes(
    wanted: Vec<String>,
    allowed: Option<&[String]>,
) -> Option<Vec<String>> {
    let Some(allowed) = allowed else { return (!wanted.is_empty()).then_some(wanted) };
    let narrower = allowed.iter().filter(|it| wanted.is_empty() || has_prefix(it, Some(&wanted)));
    let common = wanted.iter().filter(|it| has_prefix(it, Some(allowed))).chain(narrower);
    let mut common = Vec::from_iter(common.cloned());
    common.sort_unstable();
    common.dedup();
    Some(common)
}

fn period_lookups(time: Time, period: &Range<i64>) -> Vec<Lookup> {
    let last = period.end.saturating_sub(1).max(period.start);
    let lookup = |term| Lookup { term, values: period.start..=last, digests: None };
    let [first_day, last_day] = [period.start, last].map(|micros| micros.div_euclid(DAY_MICROS));
    if *period == ALWAYS {
        Vec::new()
    } else if last_day - first_day < DAY_LOOKUPS_MAX {
        (first_day..=last_day).map(|day| lookup(Term::day(time, day))).collect()
    } else {
        vec![lookup(Term::any_day(time))]
    }
}
