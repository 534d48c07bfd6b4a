//! The result of looking up an id.

use bytes::Bytes;
use selvage_core::id_of;
use selvage_event::GROUP_ID_PREFIX;
use selvage_ledger::Height;

/// An accepted envelope and its verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    /// The envelope as it was first submitted. A rejected envelope is redacted. For an event of an
    /// atomic group, it is the envelope of the whole group.
    pub envelope: Bytes,
    /// Whether the envelope is pending, rejected or in a block.
    pub verdict: Verdict,
}

/// The verdict on an id, without its envelope.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventVerdict {
    /// The verdict on the envelope that has the id.
    pub verdict: Verdict,
    /// The id of that envelope, if it is an atomic group.
    pub group_id: Option<String>,
}

impl From<Verdict> for EventVerdict {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, group_id: None }
    }
}

impl From<Lookup> for EventVerdict {
    fn from(Lookup { envelope, verdict }: Lookup) -> Self {
        let group_id = Some(id_of(&envelope)).filter(|id| id.starts_with(GROUP_ID_PREFIX));
        Self { verdict, group_id: group_id.map(Into::into) }
    }
}

/// The status of an accepted envelope. `Rejected` and `Ordered` are final.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The envelope is waiting for the rules or for its block.
    Pending,
    /// A rule rejected the envelope, with this message.
    Rejected(String),
    /// The envelope is in a block, at this height.
    Ordered(Height),
}
