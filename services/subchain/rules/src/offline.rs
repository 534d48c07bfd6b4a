//! Trying rules without a chain, on example events or on an export. This performs no I/O.
//!
//! The events are judged one after another, as a chain would judge them. So later events do not see
//! an event that is rejected.

mod example;

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use selvage_event::{CorrectedOrder, Event, View};

pub use self::example::{Example, ExampleError, Expectation};
use crate::{certifier::Certifier, error::Rejection, facts::Facts};

/// The entities of an imagined chain, in memory.
pub struct Rehearsal<'a> {
    certifier: &'a Certifier,
    views: HashMap<String, View>,
    /// The committed events of the entities that get corrections. No others need to be kept.
    histories: HashMap<String, CorrectedOrder<Bytes>>,
}

impl<'a> Rehearsal<'a> {
    /// Starts an empty chain. `corrected` must hold each entity of which a correction will come.
    pub fn new(certifier: &'a Certifier, corrected: HashSet<String>) -> Self {
        let histories = corrected.into_iter().map(|it| (it, CorrectedOrder::default())).collect();
        Self { certifier, views: HashMap::new(), histories }
    }

    /// Judges one event, or the events of an atomic group, and records them if they pass.
    pub fn submit(&mut self, examples: &[Example]) -> Result<(), Rejection> {
        examples.iter().try_for_each(|example| self.check(example))?;
        let commits = |it: &Example| {
            let version = self.views.get(&it.event.entity).and_then(|view| view.version);
            it.has_committed.unwrap_or_else(|| it.event.expected.is_met(version))
        };
        if examples.iter().all(commits) {
            examples.iter().for_each(|example| self.commit(&example.event));
        }
        Ok(())
    }

    fn check(&self, Example { event, chain, .. }: &Example) -> Result<(), Rejection> {
        let Some(correction) = &event.correction else {
            let absent = View::default();
            let entity = self.views.get(&event.entity).unwrap_or(&absent);
            return self.certifier.certify(chain, event, Facts { entity, corrected: None });
        };
        let empty = CorrectedOrder::default();
        let history = self.histories.get(&event.entity).unwrap_or(&empty);
        let corrected = Some(&history.check(correction)?[..]);
        let entity = history.view(Some(&correction.corrects), |json| json);
        self.certifier.certify(chain, event, Facts { entity: &entity, corrected })
    }

    fn commit(&mut self, event: &Event) {
        let mut history = self.histories.get_mut(&event.entity);
        if let Some(history) = &mut history {
            history.push(&event.id, event.correction.as_ref(), event.json.clone());
        }
        let view = self.views.entry(event.entity.clone()).or_default();
        match history.filter(|_| event.correction.is_some()) {
            Some(history) => *view = history.view(None, |json| json),
            None if self.certifier.names_entity() => view.push(event),
            None => _ = view.add_version(),
        }
    }
}
