//! Works out what each event in an entity's timeline changed.
//!
//! A correction is compared with the event that it replaces. Any other event is compared with the
//! entity's last event in the corrected order, as the chain knew that order at the time.

use std::collections::HashMap;

use selvage_api::{RawJson, Status};

use crate::{
    details::{self, Changes, Limits},
    event::{Event, Reference, Row},
    links::Links,
};

const CHANGES: Limits = Limits { rows: 12, chars: 120 };

/// One event of the timeline.
pub(crate) struct Entry {
    pub row: Row,
    pub changes: Changes,
    /// Why the event did not change the state, if it did not.
    pub failure: Option<String>,
    /// The event that this one corrects or withdraws.
    pub original: Option<Reference>,
    pub is_void: bool,
    /// The correction or void that has superseded this event.
    pub correction: Option<Reference>,
}

/// Builds the entries for `events`. `earlier` has the committed events just before those. Both are
/// newest first, and so is the result.
pub(crate) fn entries(events: &[RawJson], earlier: &[RawJson], links: &Links) -> Vec<Entry> {
    // The corrected order, in which a void leaves its place empty.
    let mut places = Vec::<Option<&RawJson>>::new();
    // The place of each event. One that corrects an event from before `earlier` has none.
    let mut place_of = HashMap::<String, usize>::new();
    let mut entries = Vec::new();
    for (at, raw) in Vec::from_iter(events.iter().chain(earlier)).into_iter().enumerate().rev() {
        let event = Event::parse(raw);
        let place = match event.text("corrects") {
            Some(original) => place_of.get(original).copied(),
            None => Some(places.len()),
        };
        if at < events.len() {
            let before = match place {
                _ if event.is_void() => None,
                Some(place) if place == places.len() => places.iter().rev().find_map(|it| *it),
                place => place.and_then(|place| places[place]),
            };
            entries.push(Entry::new(&event, before.map(Event::parse).as_ref(), links));
        }
        if let Some(place) = place.filter(|_| event.status() == Status::Committed) {
            places.resize(places.len().max(place + 1), None);
            places[place] = (!event.is_void()).then_some(raw);
            place_of.extend(event.text("event_id").map(|id| (id.into(), place)));
        }
    }
    entries.reverse();
    entries
}

impl Entry {
    fn new(event: &Event, before: Option<&Event>, links: &Links) -> Self {
        let failure = match (event.status(), event.expectation()) {
            (Status::Committed, _) => None,
            (Status::Conflict, _) if event.get("atomic_group").is_some() => {
                Some("Its atomic group lost a conflict".into())
            }
            (Status::Conflict, Some(expected)) => {
                Some(format!("It expected {expected} and lost a conflict"))
            }
            _ => Some("The Committer did not accept it".into()),
        };
        let before = before.map(|it| it.details(links)).unwrap_or_default();
        let reference = |field| event.text(field).map(|id| Reference::to_event(id, links));
        Self {
            row: event.row(links),
            changes: details::compare(&before, &event.details(links), CHANGES, links),
            failure,
            original: reference("corrects"),
            is_void: event.is_void(),
            correction: reference("corrected_by"),
        }
    }
}
