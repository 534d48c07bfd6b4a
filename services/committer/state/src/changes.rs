//! What one commit writes, and what it assumes.

use selvage_ledger::{Height, Status, TxId, Version, namespace};

/// Applied whole if all that it assumes holds, and otherwise not at all.
///
/// An id appears at most once, and so does a key within its namespace. A key inserted into `_meta`
/// creates the namespace of that name.
#[derive(Debug, Default, PartialEq)]
pub struct Changes<'a> {
    /// The incarnation that the database must have. Empty: any.
    pub incarnation: &'a str,
    /// Statuses by transaction id. None of the ids may be stored yet.
    pub statuses: Vec<(TxId<'a>, Outcome)>,
    /// Rows, by namespace.
    pub namespaces: Vec<NamespaceChanges<'a>>,
}

/// What is stored under a transaction id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The entry that used the id.
    pub height: Height,
    /// What became of it.
    pub status: Status,
}

/// One namespace's part of [`Changes`].
#[derive(Debug, Default, PartialEq)]
pub struct NamespaceChanges<'a> {
    /// The namespace.
    pub id: &'a str,
    /// Keys that are only read.
    pub checks: Vec<Check<'a>>,
    /// Keys that must be absent.
    pub inserts: Vec<Insert<'a>>,
    /// Keys that must have a given version.
    pub updates: Vec<Update<'a>>,
    /// Keys that are written whatever their version.
    pub overwrites: Vec<Overwrite<'a>>,
}

/// Assumes a key's version, and writes nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Check<'a> {
    /// The key.
    pub key: &'a [u8],
    /// Its version, or `None` if it must be absent.
    pub version: Option<Version>,
}

/// Creates a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Insert<'a> {
    /// The key.
    pub key: &'a [u8],
    /// Its value.
    pub value: &'a [u8],
    /// Its version, which is above 0 if the commit stands for several writes.
    pub version: Version,
}

/// Takes a key from one version to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Update<'a> {
    /// The key.
    pub key: &'a [u8],
    /// Its new value.
    pub value: &'a [u8],
    /// The version that it must have.
    pub from: Version,
    /// The version that it gets.
    pub to: Version,
}

/// Blind writes to a key, which may or may not exist.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overwrite<'a> {
    /// The key.
    pub key: &'a [u8],
    /// The last value written.
    pub value: &'a [u8],
    /// How many writes this stands for: at least one.
    pub writes: u64,
}

impl<'a> Changes<'a> {
    /// Sorts everything. Neighbours then share index pages, and two commits that overlap meet at
    /// their first common id instead of deadlocking.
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

    /// The namespaces that it creates.
    pub(crate) fn created(&self) -> impl Iterator<Item = &'a str> {
        let meta = self.namespaces.iter().filter(|changes| changes.id == namespace::META);
        meta.flat_map(|meta| &meta.inserts).filter_map(|insert| str::from_utf8(insert.key).ok())
    }

    /// How many statuses and keys it names.
    pub(crate) fn len(&self) -> usize {
        self.statuses.len() + self.namespaces.iter().map(NamespaceChanges::len).sum::<usize>()
    }
}

impl NamespaceChanges<'_> {
    fn len(&self) -> usize {
        self.checks.len() + self.inserts.len() + self.updates.len() + self.overwrites.len()
    }
}

/// Sorts by the first eight bytes as a number, which follows no pointers and settles hash-like
/// keys. The second pass is then linear for those, and completes the job for others.
fn sort<'a, T>(items: &mut [T], key: impl Fn(&T) -> &'a [u8]) {
    items.sort_by_cached_key(|item| {
        let mut head = [0; 8];
        head.iter_mut().zip(key(item)).for_each(|(to, from)| *to = *from);
        u64::from_be_bytes(head)
    });
    items.sort_by_key(key);
}
