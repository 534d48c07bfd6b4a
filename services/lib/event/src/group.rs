//! Atomic groups: events that share one transaction, so that all of them commit or none does.

use std::{collections::HashMap, sync::Arc};

use selvage_ledger::Hash;
use sha2::{Digest, Sha256};

use crate::{Event, Invalid, Problem, object::PROBLEMS_MAX};

/// The prefix of the id of a group's transaction. Clients may not use it, because it starts with
/// [`SYSTEM_ID_PREFIX`](crate::SYSTEM_ID_PREFIX).
pub const GROUP_ID_PREFIX: &str = "SYSTEM:group:";

/// Two or more events that have distinct ids and entities, and commit together.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    /// The events, in the order in which they were sent. Each has the group's id.
    pub(crate) events: Vec<Event>,
}

impl Group {
    /// Forms a group of `events`, and adds the field [`Event::GROUP_FIELD`] to each of them.
    ///
    /// The group's id is a hash of the events' ids, in sorted order. A retry therefore has the same
    /// id, and two groups can share an id only if they compete for the same event ids anyway. The
    /// content is not hashed, because the id of a rejected group is kept and must not reveal it.
    pub fn new(mut events: Vec<Event>) -> Result<Self, Invalid> {
        check(&events)?;
        let id: Arc<str> =
            format!("{GROUP_ID_PREFIX}{}", hex::encode(digest(&events, |_| &[]))).into();
        let (field, size) = (Event::GROUP_FIELD, events.len());
        for (index, event) in events.iter_mut().enumerate() {
            let end = format!(r#","{field}":{{"id":"{id}","index":{index},"size":{size}}}}}"#);
            event.json = [&event.json[..event.json.len() - 1], end.as_bytes()].concat().into();
            event.group_id = Some(Arc::clone(&id));
        }
        Ok(Self { events })
    }

    /// Returns the id of the group's transaction.
    pub fn id(&self) -> &str {
        self.events[0].tx_id()
    }

    /// Returns the events, in the order in which they were sent.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Returns a hash that is the same for every retry of the group, whatever its order.
    pub fn fingerprint(&self) -> Hash {
        digest(&self.events, |event| &event.fingerprint)
    }
}

/// Checks that there are at least two events, and that no two have the same entity or id.
fn check(events: &[Event]) -> Result<(), Invalid> {
    if events.len() < 2 {
        let problem = Problem::new("too_short", "A group should have at least 2 events");
        return Err(problem.within("events").into());
    }
    let (mut first_uses, mut problems) = (HashMap::new(), Vec::new());
    for (index, event) in events.iter().enumerate() {
        for (field, value) in [("entity_id", &event.entity), ("event_id", &event.id)] {
            let first = *first_uses.entry((field, value)).or_insert(index);
            if first != index && problems.len() < PROBLEMS_MAX {
                let message = format!(
                    "An atomic group may have each {field} only once, and event {first} also has \
                     '{value:.100}'"
                );
                let problem = Problem::new("value_error", message);
                problems.push(problem.within(field).within(index).within("events"));
            }
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(Invalid(problems)) }
}

/// Hashes the id of each event followed by `more` of that event, in the order of the ids.
fn digest(events: &[Event], more: impl Fn(&Event) -> &[u8]) -> Hash {
    let mut sorted = Vec::from_iter(events);
    sorted.sort_unstable_by_key(|event| &event.id);
    let mut hash = Sha256::new_with_prefix(GROUP_ID_PREFIX);
    for event in sorted {
        hash.update((event.id.len() as u64).to_be_bytes());
        hash.update(&event.id);
        hash.update(more(event));
    }
    hash.finalize().into()
}
