//! The fields of an event that decide who may correct it.

use crate::{Owner, Problem, cross, event::parse_stored, inputs_of, json::Json};

/// A stored event that a correction names.
pub struct Original<'a>(Json<'a>);

impl<'a> Original<'a> {
    /// Parses the event's stored JSON.
    pub fn parse(json: &'a [u8]) -> Result<Self, Problem> {
        parse_stored(json).map(Self)
    }

    /// Returns the holder of the API key that submitted the event.
    pub fn owner(&self) -> Owner {
        Owner::of(&self.0)
    }

    /// Returns the event's type.
    pub fn event_type(&self) -> &str {
        self.0.get("event_type").and_then(Json::as_str).unwrap_or_default()
    }

    /// Lists the entities that the event's entity was made from.
    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        inputs_of(&self.0)
    }

    /// Returns whether the event is one of the two events of a cross-chain transaction.
    pub fn is_cross_chain(&self) -> bool {
        self.0.get(cross::FIELD).is_some()
    }
}
