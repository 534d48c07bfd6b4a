//! Serial execution of a [`Run`], in memory.
//!
//! A decision depends only on the run, on which transaction ids are already stored, and on the
//! versions that the keys had before the run. Those inputs are either looked up or guessed. The
//! guess is that no id is stored and that the first transaction to read each key has the current
//! version. Every part of the guess becomes a precondition of the changes, so if they commit, a
//! lookup would have led to the same decision.

use selvage_ledger::{Height, Status, Version};
use selvage_state::{
    Changes, Check, Insert, LookupResult, NamespaceChanges, Outcome, Overwrite, Update,
};

use crate::run::{Access, Member, Run, WriteCount};

/// The result of executing a run.
pub(crate) struct Decision<'a> {
    /// The status of each member of the run, in order.
    pub(crate) statuses: Vec<Status>,
    /// The changes to commit. The caller fills in their incarnation.
    pub(crate) changes: Changes<'a>,
    /// Whether the run had an id that was already stored or an MVCC conflict. A guess tends to be
    /// wrong for such a run.
    pub(crate) has_conflict: bool,
}

/// Executes `run`, given the result of looking up [`Run::ids`] and [`Run::keys_read`].
pub(crate) fn from_lookup<'a>(run: &'a Run, found: &LookupResult) -> Decision<'a> {
    let mut versions: Vec<_> = found.versions.iter().map(|versions| versions.iter()).collect();
    let states = run.keys.iter().map(|key| {
        let version = key.is_read.then(|| versions[key.namespace].next()).flatten();
        KeyState { before: version.map(|version| WriteCount::of(*version)), ..KeyState::default() }
    });
    execute(run, found.statuses.clone(), states.collect())
}

/// Executes `run` on guessed inputs, without reading the database.
pub(crate) fn from_guess<'a>(run: &'a Run) -> Decision<'a> {
    execute(run, vec![None; run.ids.len()], vec![KeyState::default(); run.keys.len()])
}

/// The state of one key during the execution of a run.
#[derive(Clone, Copy, Default)]
struct KeyState<'a> {
    /// The key's write count before the run, once it has been looked up or guessed.
    before: Option<WriteCount>,
    guessed: bool,
    /// How many writes to the key the run has committed so far. `value` is the last one's value.
    writes: u64,
    value: &'a [u8],
}

impl KeyState<'_> {
    /// Returns whether the key's write count equals `claimed`, the count that a transaction read.
    /// If the stored count has not been looked up yet, this assumes that it does.
    fn has_count(&mut self, claimed: WriteCount) -> bool {
        let before = claimed.0.checked_sub(self.writes).filter(|_| claimed <= WriteCount::MAX);
        // If the claim is out of range, no state of the database could make it true.
        let Some(before) = before.map(WriteCount) else { return false };
        self.guessed |= self.before.is_none();
        *self.before.get_or_insert(before) == before
    }
}

fn execute<'a>(
    run: &'a Run,
    mut taken: Vec<Option<Outcome>>,
    mut states: Vec<KeyState<'a>>,
) -> Decision<'a> {
    let replayed = taken.iter().any(Option::is_some);
    let mut stored = Vec::with_capacity(run.ids.len());
    let mut decide = |member: &Member| match member {
        Member::Unstored(status) => *status,
        &Member::Stored { id, height, ref accesses } => {
            let outcome = taken[id].get_or_insert_with(|| {
                let status = match accesses.clone() {
                    Ok(accesses) => apply(&run.accesses[accesses], &mut states),
                    Err(status) => status,
                };
                stored.push((run.ids[id], Outcome { height, status }));
                Outcome { height, status }
            });
            status_at(height, outcome)
        }
    };
    let statuses: Vec<_> = run.members.iter().map(&mut decide).collect();
    Decision {
        has_conflict: replayed || statuses.contains(&Status::MVCC_CONFLICT),
        statuses,
        changes: Changes { incarnation: "", statuses: stored, namespaces: rows(run, &states) },
    }
}

/// Returns the status of the entry at `height`, given the outcome stored under its id. The first
/// entry to use an id keeps its status when it is replayed, and any other entry is a duplicate.
fn status_at(height: Height, first: &Outcome) -> Status {
    if first.height == height { first.status } else { Status::DUPLICATE_TX_ID }
}

/// Validates one transaction's reads, and applies its writes if they are all current.
fn apply<'a>(accesses: &'a [Access], states: &mut [KeyState<'a>]) -> Status {
    let current =
        |access: &Access| access.read.is_none_or(|count| states[access.key].has_count(count));
    if !accesses.iter().all(current) {
        return Status::MVCC_CONFLICT;
    }
    for access in accesses {
        if let Some(value) = &access.write {
            states[access.key].writes += 1;
            states[access.key].value = value;
        }
    }
    Status::COMMITTED
}

/// Builds the row changes, with one change for each key however many members wrote it.
fn rows<'a>(run: &'a Run, states: &[KeyState<'a>]) -> Vec<NamespaceChanges<'a>> {
    let empty = |&id| NamespaceChanges { id, ..NamespaceChanges::default() };
    let mut namespaces: Vec<_> = run.namespaces.iter().map(empty).collect();
    for (key, &KeyState { before, guessed, writes, value }) in run.keys.iter().zip(states) {
        let (rows, key) = (&mut namespaces[key.namespace], key.bytes);
        match (before.map(WriteCount::version), writes) {
            (Some(version), 0) if guessed => rows.checks.push(Check { key, version }),
            (_, 0) => {}
            (None, _) => rows.overwrites.push(Overwrite { key, value, writes }),
            (Some(None), _) => {
                let version = Version::after_writes(None, writes);
                rows.inserts.push(Insert { key, value, version });
            }
            (Some(Some(from)), _) => {
                let to = Version::after_writes(Some(from), writes);
                rows.updates.push(Update { key, value, from, to });
            }
        }
    }
    namespaces
}
