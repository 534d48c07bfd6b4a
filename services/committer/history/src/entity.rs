//! Folds events into an entity's state, as the Committer does. It performs no I/O.

use selvage_ledger::{Status, Version};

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
