//! The system event that records an erasure.

use serde::{Deserialize, Serialize};

use crate::{
    Admission, Event, Request, SYSTEM_ENTITY, fields::Fields, json::Json, limits::DEPTH_MAX,
};

/// The prefix of the ids of erasure events.
pub const ERASURE_ID_PREFIX: &str = "SYSTEM:erasure:";

/// The details of an erasure event. They stay on the chain, so they never say how the events were
/// selected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasure {
    /// Why the values were erased.
    pub reason: String,
    /// What was erased.
    pub events: Vec<ErasedFields>,
}

/// Some details of one event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErasedFields {
    /// The event's id.
    pub event_id: String,
    /// The names of the details.
    pub fields: Vec<String>,
}

impl Erasure {
    /// Builds the event that records this erasure. Its id must start with [`ERASURE_ID_PREFIX`].
    pub fn event(&self, admission: Admission) -> Event {
        let details = serde_json::to_string(self).expect("strings always serialise");
        let fields = Fields(vec![
            ("entity_id".into(), SYSTEM_ENTITY.into()),
            ("event_type".into(), "erasure".into()),
            ("details".into(), Json::parse(&details, DEPTH_MAX).expect("the details are shallow")),
        ]);
        Request { fields, signed: None }.admit(admission)
    }

    /// Returns the erasure that `event` records, or `None` if it is another kind of event.
    pub fn read(event: &Event) -> Option<Self> {
        #[derive(Deserialize)]
        struct Stored {
            details: Erasure,
        }

        event.id.starts_with(ERASURE_ID_PREFIX).then_some(())?;
        serde_json::from_slice(&event.json).ok().map(|Stored { details }| details)
    }
}
