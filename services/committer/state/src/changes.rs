//! The input of a commit, which is its writes and their preconditions, and the result of a lookup.

use selvage_ledger::{Height, Status, TxId, Version, namespace};

/// The writes of one commit. They are applied atomically if all their preconditions hold, and
/// otherwise not at all.
///
/// Each transaction id may appear only once, and each key only once in its namespace. Inserting a
/// key into `_meta` creates the namespace of that name.
#[derive(Debug, Default, PartialEq)]
pub struct Changes<'a> {
    /// The incarnation that the database must have. If it is empty, any incarnation is accepted.
    pub incarnation: &'a str,
    /// Statuses by transaction id. None of the ids may be stored yet.
    pub statuses: Vec<(TxId<'a>, Outcome)>,
    /// The changes to rows, grouped by namespace.
    pub namespaces: Vec<NamespaceChanges<'a>>,
}

/// What is stored under a transaction id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The position in the chain of the first entry that used the id.
    pub height: Height,
    /// That entry's final status.
    pub status: Status,
}

/// One namespace's part of [`Changes`].
#[derive(Debug, Default, PartialEq)]
pub struct NamespaceChanges<'a> {
    /// The namespace's id.
    pub id: &'a str,
    /// Keys that must have a given version, and are not written.
    pub checks: Vec<Check<'a>>,
    /// Keys that must be absent, and are created.
    pub inserts: Vec<Insert<'a>>,
    /// Keys that must have a given version, and are updated.
    pub updates: Vec<Update<'a>>,
    /// Keys that are written whatever their version.
    pub overwrites: Vec<Overwrite<'a>>,
}

/// A precondition on a key's version, with no write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Check<'a> {
    /// The key.
    pub key: &'a [u8],
    /// The version that the key must have, or `None` if the key must be absent.
    pub version: Option<Version>,
}

/// The creation of a key that must be absent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Insert<'a> {
    /// The key.
    pub key: &'a [u8],
    /// The key's value.
    pub value: &'a [u8],
    /// The key's version. It is above 0 if the commit merges several writes to the key.
    pub version: Version,
}

/// A write to a key that must have a given version.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Update<'a> {
    /// The key.
    pub key: &'a [u8],
    /// The key's new value.
    pub value: &'a [u8],
    /// The version that the key must have before the commit.
    pub from: Version,
    /// The version that the key has after the commit.
    pub to: Version,
}

/// Blind writes to a key, which may or may not exist.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overwrite<'a> {
    /// The key.
    pub key: &'a [u8],
    /// The last value written.
    pub value: &'a [u8],
    /// How many writes are merged into this one. It is at least 1.
    pub writes: u64,
}

/// The result of [`Store::look_up`](crate::Store::look_up), in the order of its arguments.
#[derive(Debug, Default, PartialEq)]
pub struct LookupResult {
    /// The incarnation in which the values were read.
    pub incarnation: String,
    /// The stored outcome of each transaction id.
    pub statuses: Vec<Option<Outcome>>,
    /// For each namespace, the version of each key.
    pub versions: Vec<Vec<Option<Version>>>,
}

impl<'a> Changes<'a> {
    /// Sorts the statuses, namespaces and keys. Consecutive writes then touch the same index pages,
    /// and two overlapping commits conflict at their first common id instead of deadlocking.
    pub(crate) fn sort(&mut self) {
        sort(&mut self.statuses, |(id, _)| id.as_bytes());
        self.namespaces.retain(|namespace| namespace.len() > 0);
        self.namespaces.sort_unstable_by_key(|namespace| namespace.id);
        for namespace in &mut self.namespaces {
            sort(&mut namespace.checks, |check| check.key);
            sort(&mut namespace.inserts, |insert| insert.key);
            sort(&mut namespace.updates, |update| update.key);
            sort(&mut namespace.overwrites, |overwrite| overwrite.key);
        }
    }

    /// Returns the ids of the namespaces that the commit creates.
    pub(crate) fn created(&self) -> impl Iterator<Item = &'a str> {
        let meta = self.namespaces.iter().filter(|changes| changes.id == namespace::META);
        meta.flat_map(|meta| &meta.inserts).filter_map(|insert| str::from_utf8(insert.key).ok())
    }

    /// Returns the total number of statuses and keys.
    pub(crate) fn len(&self) -> usize {
        self.statuses.len() + self.namespaces.iter().map(NamespaceChanges::len).sum::<usize>()
    }
}

impl NamespaceChanges<'_> {
    fn len(&self) -> usize {
        self.checks.len() + self.inserts.len() + self.updates.len() + self.overwrites.len()
    }
}

/// Sorts `items` by `key` in two passes. The first compares only the first eight bytes, as a cached
/// number, which is fast and fully orders keys that are hashes. The second pass then takes linear
/// time for such keys, and finishes the sort for others.
fn sort<'a, T>(items: &mut [T], key: impl Fn(&T) -> &'a [u8]) {
    items.sort_by_cached_key(|item| {
        let mut head = [0; 8];
        head.iter_mut().zip(key(item)).for_each(|(to, from)| *to = *from);
        u64::from_be_bytes(head)
    });
    items.sort_by_key(key);
}
