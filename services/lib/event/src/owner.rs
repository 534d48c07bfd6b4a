//! Identifies the party that submitted an event.

use crate::{Event, json::Json};

/// The holder of the API key that submitted an event. Both fields are `None` on a server without
/// API keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    /// The key's name.
    pub name: Option<String>,
    /// The key's organisation, if it has one.
    pub organisation: Option<String>,
}

impl Owner {
    /// Returns the holder of the API key that submitted a stored event.
    pub(crate) fn of(event: &Json) -> Self {
        let text = |field| Some(event.get(field)?.as_str()?.to_owned());
        Self { name: text("submitted_by"), organisation: text("organisation") }
    }

    /// Returns whether two keys belong to the same party. If both have an organisation, the
    /// organisations are compared. Otherwise the keys' names are compared.
    pub fn is_same_party(&self, other: &Self) -> bool {
        match (&self.organisation, &other.organisation) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.name == other.name,
        }
    }
}

impl Event {
    /// Returns the holder of the API key that submitted the event.
    pub fn owner(&self) -> Owner {
        // Pruning calls this for every event, so the other fields are skipped and not parsed.
        #[derive(serde::Deserialize)]
        struct Stored {
            submitted_by: Option<String>,
            organisation: Option<String>,
        }
        let owner = |it: Stored| Owner { name: it.submitted_by, organisation: it.organisation };
        serde_json::from_slice(&self.json).map(owner).unwrap_or_default()
    }
}
