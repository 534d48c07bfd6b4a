//! Recovering the accepted events that are not yet in a block or rejected, from surviving journals
//! and backups.

use std::{
    collections::{HashMap, HashSet},
    time::Instant,
};

use selvage_core::{State, id_of, member_ids};
use selvage_event::RESTORE_ID_PREFIX;
use selvage_ledger::{BlockNumber, block};
use selvage_proto::selvage::v1::raft::{Admitted, Entry, Snapshot, entry::Kind};
use selvage_storage::{Directory, Error, Result};

use crate::raft::{Journal, Machine};

/// Replays a replica's `journal`, and returns the resulting state. Seal entries after the snapshot
/// are skipped, because their blocks may never have reached the disk. Errors from unreadable parts
/// are added to `damage`.
///
/// A journal does not record which entries are committed, so all are replayed. That is safe,
/// because the sender of an uncommitted event got no answer, or was told that the outcome is
/// unknown. Performs blocking I/O.
pub(super) fn replay(journal: &Directory, damage: &mut Vec<Error>) -> Result<Snapshot> {
    let saved = Machine::saved(journal).unwrap_or_else(|error| {
        damage.push(error);
        None
    });
    let (log, cut) = Journal::salvage(journal)?;
    damage.extend(cut);
    let (mut applied, now) = (saved.as_ref().and_then(|it| it.applied), Instant::now());
    let mut state = match saved.map(|saved| State::restore(saved, "", now)) {
        Some(restored) => restored.map_err(|_| log.corrupt("its snapshot cannot be applied"))?,
        None => State::new(&block::new(BlockNumber::GENESIS, &[], Vec::new()), ""),
    };
    let first = applied.map_or(0, |id| id.index + 1);
    // After a gap, the count of accepted envelopes no longer shows which Accept entries took
    // effect, so all of them are applied.
    let mut has_gap = log.numbers().start > first;
    for index in log.numbers().skip_while(|index| *index < first) {
        let entry = log.decode(index).map_err(|error| damage.push(error));
        let Ok(Some(Entry { id, kind })) = entry else {
            has_gap = true;
            continue;
        };
        applied = id;
        let Some(
            kind @ (Kind::Accept(_)
            | Kind::Record(_)
            | Kind::Cross(_)
            | Kind::Lockdown(_)
            | Kind::Declare(_)),
        ) = kind
        else {
            continue;
        };
        if has_gap && let Kind::Accept(accept) = &kind {
            (state.accepted, state.lockdown) = (accept.after, false);
            state.declaration.lockdown = false;
        }
        if let Some(transition) = state.plan(kind, now).expect("these kinds of entry cannot fail") {
            state.commit(transition);
        }
    }
    Ok(Snapshot { applied, ..state.snapshot() })
}

/// Merges the unfinished events of all `states`. Each id is kept once, and events for which
/// `has_verdict` is true are dropped. An atomic group is kept or dropped as a whole.
///
/// If the states differ about an id, the one with the most advanced journal wins, as it would in an
/// election.
pub(super) fn merge(
    mut states: Vec<Snapshot>,
    has_verdict: impl Fn(&Admitted) -> bool,
) -> Snapshot {
    states.sort_by_key(|state| (state.applied.map(|id| (id.term, id.index)), state.accepted));
    let (mut merged, mut taken) = (Snapshot::default(), HashSet::new());
    let mut take_ids = |admitted: &&Admitted| {
        let is_free = !ids(admitted).any(|id| taken.contains(&id));
        if is_free {
            taken.extend(ids(admitted));
        }
        is_free
    };
    for state in states.iter().rev() {
        // If an id occurs twice in one journal, its first event was rejected, so the last one
        // counts.
        let placed = || state.unsealed.iter().zip(0..);
        let last: HashMap<_, _> =
            placed().flat_map(|(it, place)| ids(it).map(move |id| (id, place))).collect();
        let unsealed = placed().filter(|(it, place)| ids(it).all(|id| last[&id] == *place));
        // The event of an earlier restore is dropped. If it never reached a block, that restore
        // never took effect.
        let is_pending = |it: &&Admitted| {
            !id_of(&it.envelope).starts_with(RESTORE_ID_PREFIX) && !has_verdict(it)
        };
        let pending = unsealed.map(|(admitted, _)| admitted).filter(is_pending);
        merged.unsealed.extend(pending.filter(&mut take_ids).cloned());
    }
    for state in states.into_iter().rev() {
        merged.held.extend(state.held.iter().filter(&mut take_ids).cloned());
        merged.unconfirmed.extend(state.unconfirmed);
    }
    merged
}

/// Iterates over the ids that an envelope takes: its own, and those of an atomic group's events.
pub(super) fn ids(admitted: &Admitted) -> impl Iterator<Item = String> + use<> {
    [id_of(&admitted.envelope).to_owned()].into_iter().chain(member_ids(&admitted.envelope))
}

#[cfg(test)]
mod tests {
    use selvage_event::{Event, Group};

    use super::*;

    fn admitted(ids: &[&str]) -> Admitted {
        let event = |id: &&str| Event {
            entity: (*id).into(),
            ..Event::system(id, "made", "{}", Default::default()).unwrap()
        };
        let envelope = match Group::new(ids.iter().map(event).collect()) {
            Ok(group) => group.wrap("test", "events", |_| Default::default()),
            Err(_) => event(&ids[0]).wrap("test", "events", |_| Default::default()),
        };
        Admitted { envelope, ..Admitted::default() }
    }

    #[test]
    fn merge_keeps_a_group_whole_or_drops_it_if_any_of_its_ids_is_taken() {
        let state = |accepted, all: &[&[&str]]| Snapshot {
            accepted,
            unsealed: all.iter().map(|ids| admitted(ids)).collect(),
            ..Snapshot::default()
        };
        let newer = state(9, &[&["rejected", "a"], &["a"], &["b", "c"]]);
        let older = state(1, &[&["c"], &["a", "d"], &["c", "b"], &["d", "e"]]);
        let kept = [&["a"][..], &["b", "c"], &["d", "e"]].map(admitted);
        assert_eq!(merge(vec![older, newer], |_| false).unsealed, kept);
    }
}
