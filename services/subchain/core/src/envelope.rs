//! Reading an envelope's id, and the party that submitted it.

use selvage_event::{Event, Owner};
use selvage_ledger::envelope;

/// Returns the envelope's transaction id, or an empty string if it is malformed or has no id.
pub fn id_of(entry: &[u8]) -> &str {
    envelope::scan(entry).map_or("", |scanned| scanned.tx_id.0)
}

/// The client that is charged for an event when a limit is shared out among clients.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Party {
    /// All the API keys of this organisation.
    Organisation(String),
    /// The API key with this name, which belongs to no organisation.
    Key(String),
}

impl Party {
    /// Returns the party that submitted `event`, or `None` if it was submitted without an API key.
    /// This parses the event's JSON.
    pub fn of(event: &Event) -> Option<Self> {
        let Owner { name, organisation } = event.owner();
        Self::named(name, organisation)
    }

    /// Returns the party of the API key that has this `name` and `organisation`.
    pub fn named(name: Option<String>, organisation: Option<String>) -> Option<Self> {
        organisation.map(Self::Organisation).or(name.map(Self::Key))
    }
}
