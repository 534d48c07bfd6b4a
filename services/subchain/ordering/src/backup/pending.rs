//! The accepted events that a restored chain still owes a verdict, from the copies that are left.

use std::collections::{HashMap, HashSet};

use selvage_event::RESTORE_ID_PREFIX;
use selvage_proto::{
    common::Block,
    selvage::v1::raft::{Admitted, Entry, Snapshot, entry::Kind},
};
use selvage_storage::{Directory, Error, Result};
use tokio::time::Instant;

use crate::{
    archive::id_of,
    raft::{Journal, Machine},
    state::State,
};

/// The state of the replica whose `journal` this is, as if nothing had been sealed since its
/// snapshot: the blocks of a seal may never have reached the disk. `damage` gets what is in the way.
///
/// A journal does not say which entries are committed, so all count. The sender of one that was not
/// has had no answer, or was told that the event may be on record. It blocks on the disk.
pub(super) fn replay(journal: &Directory, damage: &mut Vec<Error>) -> Result<Snapshot> {
    let saved = Machine::saved(journal).unwrap_or_else(|error| {
        damage.push(error);
        None
    });
    let (log, cut) = Journal::salvage(journal)?;
    damage.extend(cut);
    let (mut applied, now) = (saved.as_ref().and_then(|it| it.applied), Instant::now());
    let mut state =
        saved.map_or_else(|| State::new(&Block::default()), |it| State::restore(it, "", now));
    let first = applied.map_or(0, |id| id.index + 1);
    // After a gap, the count of accepted envelopes cannot tell which entries took effect.
    let mut has_gap = log.numbers().start > first;
    for index in log.numbers().skip_while(|index| *index < first) {
        let entry = log.decode(index).map_err(|error| damage.push(error));
        let Ok(Some(Entry { id, kind })) = entry else {
            has_gap = true;
            continue;
        };
        applied = id;
        match kind {
            Some(Kind::Accept(accept)) => {
                if has_gap {
                    (state.accepted, state.lockdown) = (accept.after, false);
                    state.declaration.lockdown = false;
                }
                state.accept(accept, "", now);
            }
            Some(Kind::Cross(step)) => state.cross(step, "", now),
            Some(Kind::Lockdown(lockdown)) => state.lockdown = lockdown,
            Some(Kind::Declare(declaration)) => state.declaration = declaration,
            _ => {}
        }
    }
    Ok(Snapshot { applied, ..state.snapshot() })
}

/// All that is unfinished in any of `states`, each id once, and none that `has_verdict`.
///
/// Where they differ about an id, the most advanced journal counts, as it would in an election.
pub(super) fn merge(
    mut states: Vec<Snapshot>,
    has_verdict: impl Fn(&Admitted) -> bool,
) -> Snapshot {
    states.sort_by_key(|state| (state.applied.map(|id| (id.term, id.index)), state.accepted));
    let (mut merged, mut taken) = (Snapshot::default(), HashSet::new());
    let id = |admitted: &Admitted| id_of(&admitted.envelope).to_owned();
    for state in states.iter().rev() {
        // An id that one journal has twice was rejected the first time.
        let last: HashMap<_, _> = state.unsealed.iter().map(id).zip(0..).collect();
        let unsealed = state.unsealed.iter().zip(0..).filter(|(it, place)| last[&id(it)] == *place);
        // An earlier restore that nobody consented to has not happened.
        let is_owed = |it: &&Admitted| !id(it).starts_with(RESTORE_ID_PREFIX) && !has_verdict(it);
        let owed = unsealed.map(|(admitted, _)| admitted).filter(is_owed);
        merged.unsealed.extend(owed.filter(|it| taken.insert(id(it))).cloned());
    }
    for state in states.into_iter().rev() {
        merged.held.extend(state.held.into_iter().filter(|it| taken.insert(id(it))));
        merged.untold.extend(state.untold);
    }
    merged
}
