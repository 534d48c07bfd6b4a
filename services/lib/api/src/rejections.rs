//! The bodies of the list of a chain's rejected events.

use serde::{Deserialize, Serialize};

/// What a chain keeps of a rejected event. It keeps none of the event's text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    /// The event's id.
    pub event_id: String,
    /// The id of the event's atomic group, if it had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_id: Option<String>,
    /// The time at which the event was rejected.
    pub timestamp: f64,
    /// The name of the API key that sent the event.
    pub submitted_by: Option<String>,
    /// The organisation of that key.
    pub organisation: Option<String>,
    /// The reason, which is usually the message of a rule.
    pub message: String,
}

/// One page of a chain's rejected events, newest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RejectionPage {
    /// The rejected events. For an API key that sees only some of them, a page may be short or
    /// empty although it is not the last.
    pub rejections: Vec<Rejection>,
    /// The cursor that requests the next page, or `None` on the last page.
    pub next_cursor: Option<String>,
}
