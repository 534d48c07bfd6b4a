//! The stored form of an event.

use std::sync::Arc;

use bytes::Bytes;
use selvage_ledger::Hash;

use crate::{
    Correction, Problem, Scheme, erasable, json::Json, jws::SIGNED_TEXT, limits::STORED_DEPTH_MAX,
};

/// The entity of the events that a chain writes itself. No request may use it.
pub const SYSTEM_ENTITY: &str = "SYSTEM";
/// The prefix of those events' ids. No client may use it, or a client could block a system event by
/// taking its id first.
pub const SYSTEM_ID_PREFIX: &str = "SYSTEM:";
/// The prefix of the ids of the system events that record another chain's head.
pub const ANCHOR_ID_PREFIX: &str = "SYSTEM:anchor:";

/// An event in the form in which a chain stores it.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// The event's id. Outside an atomic group, it is also the id of the event's transaction.
    pub id: String,
    /// The entity that the event is about, which is the key that its transaction writes.
    pub entity: String,
    /// The whole event as a JSON object, which is the value that its transaction writes.
    pub json: Bytes,
    /// The version that the entity must have for the write to commit.
    pub expected: Expected,
    /// A hash of the fields that the client sent, except the id. A retry has the same fingerprint.
    pub fingerprint: Hash,
    /// A hash of a signed event's nonce and signer. It includes the signer so that one signer
    /// cannot use up another's nonces.
    pub nonce: Option<Hash>,
    /// A signed event's own `timestamp`, in Unix seconds. It is `None` for other events, which
    /// carry the server's time and so need no check against the clock.
    pub signed_at: Option<f64>,
    /// The id of the atomic group that the event belongs to, if any.
    pub group_id: Option<Arc<str>>,
    /// The event that this one replaces or withdraws, if any.
    pub correction: Option<Correction>,
}

/// The condition that an event puts on its entity's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    /// There is no condition, so the write is blind.
    Anything,
    /// The entity must have no event yet.
    Absent,
    /// The entity must have this version. Its first event gives it version 0, and each later one
    /// adds 1.
    Version(u64),
}

impl Expected {
    /// Returns whether the condition holds for an entity that has `version`, or no event yet.
    pub fn is_met(self, version: Option<u64>) -> bool {
        match self {
            Self::Anything => true,
            Self::Absent => version.is_none(),
            Self::Version(wanted) => version == Some(wanted),
        }
    }
}

impl Event {
    /// Every field that a stored event may have. The first ten are always present.
    pub const FIELDS: [&str; 26] = [
        "event_id",
        "entity_id",
        "event",
        "event_type",
        "timestamp",
        "details",
        "submitted_by",
        "organisation",
        "sender",
        "signature",
        "occurred_at",
        "expected_version",
        "corrects",
        "void",
        "inputs",
        erasable::FIELD,
        "details_cid",
        "details_nonce",
        "details_metadata",
        "nonce",
        "chain_id",
        Scheme::FIELD,
        "signature_content",
        SIGNED_TEXT,
        "cross_chain",
        Self::GROUP_FIELD,
    ];

    /// The stored field that gives an atomic group's id and size, and the event's index in it.
    pub const GROUP_FIELD: &str = "atomic_group";

    /// Returns the id of the transaction that holds the event, under which it gets its status.
    pub fn tx_id(&self) -> &str {
        self.group_id.as_deref().unwrap_or(&self.id)
    }

    /// Returns whether the event withdraws another one.
    pub fn is_void(&self) -> bool {
        self.correction.as_ref().is_some_and(|correction| correction.is_void)
    }

    /// Parses the event's JSON.
    pub fn parse(&self) -> Result<Json<'_>, Problem> {
        parse_stored(&self.json)
    }
}

/// Parses the JSON of a stored event.
pub(crate) fn parse_stored(json: &[u8]) -> Result<Json<'_>, Problem> {
    let text = str::from_utf8(json)
        .map_err(|_| Problem::new("json_invalid", "The event is not valid UTF-8"))?;
    Json::parse(text, STORED_DEPTH_MAX)
}
