//! The fields of a feed's event that the forwarder reads, and the filter that selects events.

use selvage_client::rest::{FeedQuery, Status, Wait};
use serde::Deserialize;

/// The fields that the filter and the CloudEvent's attributes need.
#[derive(Debug, Deserialize)]
pub(crate) struct Event {
    pub(crate) event_id: String,
    pub(crate) entity_id: String,
    pub(crate) event_type: String,
    /// When the event was recorded, in Unix seconds.
    pub(crate) timestamp: f64,
    pub(crate) chain: String,
    pub(crate) block: u64,
    pub(crate) status: Status,
}

/// Selects events by their outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Statuses {
    /// Only the events that have changed their entity's state.
    #[default]
    Committed,
    /// Only the events whose expected version was wrong.
    Conflict,
    /// Every event, once it has its final outcome.
    Any,
    /// Every event as soon as it is in a block, without its outcome.
    Ordered,
}

/// Selects the events to deliver. An event must match one value of each list that is not empty.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// The ids of entities.
    pub entity_ids: Vec<String>,
    /// The prefixes of entities' ids.
    pub entity_prefixes: Vec<String>,
    /// The types of events.
    pub event_types: Vec<String>,
    /// The outcomes.
    pub statuses: Statuses,
}

impl Filter {
    /// Returns the query for the events after `cursor`. A query takes only one prefix and one type,
    /// so it may select too much, and [`Self::selects`] has the last word.
    pub(crate) fn query(&self, cursor: Option<String>) -> FeedQuery {
        let only = |values: &[String]| values.first().filter(|_| values.len() == 1).cloned();
        FeedQuery {
            cursor,
            entity_prefix: only(&self.entity_ids).or(only(&self.entity_prefixes)),
            event_type: only(&self.event_types),
            wait: (self.statuses == Statuses::Ordered).then_some(Wait::Ordered),
            ..FeedQuery::default()
        }
    }

    pub(crate) fn selects(&self, event: &Event) -> bool {
        let lists = |values: &[String], value| values.is_empty() || values.contains(value);
        let has_prefix = |prefix: &String| event.entity_id.starts_with(prefix);
        let has_status = match self.statuses {
            Statuses::Committed => event.status == Status::Committed,
            Statuses::Conflict => event.status == Status::Conflict,
            Statuses::Any | Statuses::Ordered => true,
        };
        has_status
            && lists(&self.entity_ids, &event.entity_id)
            && lists(&self.event_types, &event.event_type)
            && (self.entity_prefixes.is_empty() || self.entity_prefixes.iter().any(has_prefix))
    }
}
