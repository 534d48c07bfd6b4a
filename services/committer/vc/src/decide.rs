//! Serial execution of a [`Run`], in memory.
//!
//! A decision is a function of the run, of which ids are taken, and of the versions that its keys
//! had before it. Those are either looked up or guessed. The guess is that no id is taken and that
//! the first reader of each key is right, and every part of it becomes a condition of the changes.
//! So if the changes of a guess commit, a look-up would have led to the same decision.

use selvage_ledger::{Height, Status, Version};
use selvage_state::{Changes, Check, Found, Insert, NamespaceChanges, Outcome, Overwrite, Update};

use crate::run::{Access, Age, Member, Run};

pub(crate) struct Decision<'a> {
    /// One for each member.
    pub(crate) statuses: Vec<Status>,
    /// They name no incarnation yet.
    pub(crate) changes: Changes<'a>,
    /// Whether it met a stored id or a conflict, on which a guess tends to fail.
    pub(crate) surprising: bool,
}

/// Decides from the answer to a look-up of [`Run::ids`] and [`Run::keys_read`].
pub(crate) fn from_facts<'a>(run: &'a Run, found: &Found) -> Decision<'a> {
    let mut versions: Vec<_> = found.versions.iter().map(|versions| versions.iter()).collect();
    let cells = run.keys.iter().map(|key| {
        let version = key.is_read.then(|| versions[key.namespace].next()).flatten();
        Cell { before: version.map(|version| Age::of(*version)), ..Cell::default() }
    });
    execute(run, found.statuses.clone(), cells.collect())
}

/// Decides without reading anything.
pub(crate) fn from_a_guess<'a>(run: &'a Run) -> Decision<'a> {
    execute(run, vec![None; run.ids.len()], vec![Cell::default(); run.keys.len()])
}

/// One key, as the run goes by.
#[derive(Clone, Copy, Default)]
struct Cell<'a> {
    /// Its age before the run, once that has mattered.
    before: Option<Age>,
    guessed: bool,
    /// The writes committed so far in the run, and the last one's value.
    writes: u64,
    value: &'a [u8],
}

impl Cell<'_> {
    /// Whether the key now has the age that a reader `claimed`.
    fn agrees_with(&mut self, claimed: Age) -> bool {
        let before = claimed.0.checked_sub(self.writes).filter(|_| claimed <= Age::MAX);
        // No state of the database could make such a claim true.
        let Some(before) = before.map(Age) else { return false };
        self.guessed |= self.before.is_none();
        *self.before.get_or_insert(before) == before
    }
}

fn execute<'a>(
    run: &'a Run,
    mut taken: Vec<Option<Outcome>>,
    mut cells: Vec<Cell<'a>>,
) -> Decision<'a> {
    let replayed = taken.iter().any(Option::is_some);
    let mut stored = Vec::with_capacity(run.ids.len());
    let mut decide = |member: &Member| match member {
        Member::Unstored(status) => *status,
        &Member::Stored { id, height, ref accesses } => {
            let outcome = taken[id].get_or_insert_with(|| {
                let status = match accesses.clone() {
                    Ok(accesses) => apply(&run.accesses[accesses], &mut cells),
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
        surprising: replayed || statuses.contains(&Status::MVCC_CONFLICT),
        statuses,
        changes: Changes { incarnation: "", statuses: stored, namespaces: rows(run, &cells) },
    }
}

/// An id belongs to the first entry that used it, which gets the same answer however often it asks.
fn status_at(height: Height, first: &Outcome) -> Status {
    if first.height == height { first.status } else { Status::DUPLICATE_TX_ID }
}

fn apply<'a>(accesses: &'a [Access], cells: &mut [Cell<'a>]) -> Status {
    let current =
        |access: &Access| access.read.is_none_or(|age| cells[access.key].agrees_with(age));
    if !accesses.iter().all(current) {
        return Status::MVCC_CONFLICT;
    }
    for access in accesses {
        if let Some(value) = &access.write {
            cells[access.key].writes += 1;
            cells[access.key].value = value;
        }
    }
    Status::COMMITTED
}

/// One change for each key, however many members wrote it.
fn rows<'a>(run: &'a Run, cells: &[Cell<'a>]) -> Vec<NamespaceChanges<'a>> {
    let empty = |&id| NamespaceChanges { id, ..NamespaceChanges::default() };
    let mut namespaces: Vec<_> = run.namespaces.iter().map(empty).collect();
    for (key, &Cell { before, guessed, writes, value }) in run.keys.iter().zip(cells) {
        let (rows, key) = (&mut namespaces[key.namespace], key.bytes);
        match (before.map(Age::version), writes) {
            (Some(version), 0) if guessed => rows.checks.push(Check { key, version }),
            (_, 0) => {}
            (None, _) => rows.overwrites.push(Overwrite { key, value, writes }),
            (Some(None), _) => rows.inserts.push(Insert {
                key,
                value,
                version: Version::after_writes(None, writes),
            }),
            (Some(Some(from)), _) => rows.updates.push(Update {
                key,
                value,
                from,
                to: Version::after_writes(Some(from), writes),
            }),
        }
    }
    namespaces
}
