//! The bodies of the routes that erase values.

use serde::{Deserialize, Serialize};

/// A request to erase values. It must have exactly one of `event_ids`, `entity_id` and `search`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErasureRequest {
    /// Selects these events, at most 1,000.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event_ids: Option<Vec<String>>,
    /// Selects the events of this entity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entity_id: Option<String>,
    /// Selects the events that match this query string of a search, such as `details.driver=Ann`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<String>,
    /// The details to erase. By default, all erasable details of the events are erased.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<Vec<String>>,
    /// Why the values are erased. It stays on the chain. A dry run needs none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// What an erasure deletes, and how far it has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasure {
    /// The id of the event that records the erasure. It is `None` if nothing was recorded.
    pub erasure_id: Option<String>,
    /// How far the erasure has got.
    pub status: ErasureStatus,
    /// The details that it deletes.
    pub events: Vec<EventFields>,
    /// Whether more events match than one erasure takes, so that the request must be repeated.
    pub more: bool,
    /// The ids of the first 1,000 selected events that have no erasable value, and stay as they are.
    pub not_erasable: Vec<String>,
    /// The copies of the values that Selvage can reach.
    pub copies: Vec<ErasureCopy>,
}

/// How far an erasure has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErasureStatus {
    /// This is a dry run, and nothing was erased.
    Planned,
    /// A copy has not yet confirmed this erasure, or, if there was nothing to erase, an earlier one.
    Unfinished,
    /// Every copy has confirmed that the values are gone.
    Finished,
    /// No selected event has a value left to erase.
    NothingToErase,
}

/// Some details of one event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventFields {
    /// The event's id.
    pub event_id: String,
    /// The names of the details.
    pub fields: Vec<String>,
}

/// A copy of a chain's erasable values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErasureCopy {
    /// `replica` or `archive`.
    pub kind: String,
    /// The replica's address, or the archive's URL.
    pub name: String,
    /// Whether the erased values are known to be gone from it.
    pub confirmed: bool,
}
