//! Adds `corrected_by` to exported events. The feed cannot have it, because it sends each event
//! once, and a correction comes later.

use std::time::Duration;

use selvage_client::rest::{self, Chain, Wait};
use selvage_event::limits::{BULK_BYTES_MAX, BULK_EVENTS_MAX};
use serde::Deserialize;

use crate::retry::RetryPolicy;

/// Events from the feed that are waiting for one lookup of their outcomes.
#[derive(Default)]
pub(super) struct Unmarked {
    events: Vec<String>,
    bytes: usize,
}

impl Unmarked {
    pub(super) fn push(&mut self, event: String) {
        self.bytes += event.len();
        self.events.push(event);
    }

    pub(super) fn is_full(&self) -> bool {
        self.events.len() >= BULK_EVENTS_MAX || self.bytes >= BULK_BYTES_MAX
    }

    /// Returns the events, with `corrected_by` added to those that have been corrected by now.
    pub(super) async fn mark(
        self,
        chain: &Chain,
        policy: RetryPolicy<'_>,
    ) -> Result<Vec<String>, rest::Error> {
        #[derive(Deserialize)]
        struct Event {
            event_id: String,
        }
        let Self { mut events, .. } = self;
        if events.is_empty() {
            return Ok(events);
        }
        let ids = events.iter().map(|it| serde_json::from_str(it).map(|it: Event| it.event_id));
        let ids: Vec<_> =
            ids.collect::<Result<_, _>>().or(Err(rest::Error::Garbled("an event")))?;
        let ask = async || chain.outcomes(&ids, Some((Wait::Ordered, Duration::ZERO))).await;
        for (event, outcome) in events.iter_mut().zip(policy.retry(ask).await?) {
            if let Some(id) = outcome.and_then(|it| it.corrected_by) {
                event.pop();
                *event += &format!(r#","corrected_by":{}}}"#, serde_json::Value::from(id));
            }
        }
        Ok(events)
    }
}
