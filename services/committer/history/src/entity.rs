//! An entity's state as the Committer has it, and the postings of its committed events. It performs
//! no I/O.

use selvage_ledger::{Status, Version};
use xxhash_rust::xxh3::xxh3_64;

use crate::postings::Posting;

/// What an entity's committed events amount to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct State {
    pub(crate) version: Version,
    /// The sequence number of the entity's latest committed event.
    pub(crate) latest: u64,
}

/// Returns an entity's state after its event `sequence`, which got `status`. An entity has no state
/// before its first committed event.
pub(crate) fn fold(before: Option<State>, sequence: u64, status: Status) -> Option<State> {
    if status != Status::COMMITTED {
        return before;
    }
    let version = Version::after_writes(before.map(|state| state.version), 1);
    Some(State { version, latest: sequence })
}

/// What an entity's posting says about one of its committed events.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub(crate) sequence: u64,
    /// The time from which a read with `as_of` sees the event.
    pub(crate) known_at: i64,
    /// The version that the event gave the entity.
    pub(crate) version: u64,
    /// The [`id_hash`] of the event's id.
    pub(crate) id_hash: u32,
    /// The sequence number of the event that opened this event's place in the corrected order. For
    /// an ordinary event, that is its own.
    pub(crate) place: u64,
    pub(crate) is_void: bool,
}

impl Step {
    /// Encodes the step. The last value is 0 for an ordinary event, and then takes no space.
    pub(crate) fn posting(self) -> Posting {
        let correction = (self.sequence - self.place) << 1 | u64::from(self.is_void);
        let values = [self.known_at, self.version as i64, self.id_hash.into(), correction as i64];
        Posting { sequence: self.sequence, values }
    }

    pub(crate) fn of(posting: &Posting) -> Self {
        let Posting { sequence, values: [known_at, version, id_hash, correction] } = *posting;
        let (place, is_void) =
            (sequence.saturating_sub(correction as u64 >> 1), correction & 1 == 1);
        Self {
            sequence,
            known_at,
            version: version as u64,
            id_hash: id_hash as u32,
            place,
            is_void,
        }
    }

    /// Returns the entity's state just after the event.
    pub(crate) fn state(self) -> State {
        State { version: Version(self.version), latest: self.sequence }
    }
}

/// Returns a short hash of an event's id, by which a correction finds its original.
pub(crate) fn id_hash(id: &str) -> u32 {
    (xxh3_64(id.as_bytes()) >> 44) as u32
}
