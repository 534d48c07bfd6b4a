//! Whose an event is.

use crate::Event;

/// The holder of the API key that came with an event. Without keys, both parts are absent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    /// The key's name.
    pub name: Option<String>,
    /// Its organisation, if it has one.
    pub organisation: Option<String>,
}

impl Owner {
    /// Whether the two are one party. Keys of one organisation are, and a key that has none stands
    /// for itself.
    pub fn is_same_party(&self, other: &Self) -> bool {
        match (&self.organisation, &other.organisation) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.name == other.name,
        }
    }
}

impl Event {
    /// Who submitted it.
    pub fn owner(&self) -> Owner {
        let Ok(event) = self.parse() else { return Owner::default() };
        let text = |field| Some(event.get(field)?.as_str()?.to_owned());
        Owner { name: text("submitted_by"), organisation: text("organisation") }
    }
}
