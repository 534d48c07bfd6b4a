//! The keys that an entry reads and writes, from which the graph finds its dependencies.

use std::{hash::BuildHasher, sync::LazyLock};

use foldhash::quality::RandomState;
use selvage_ledger::{
    namespace::{CONFIG, CONFIG_KEY, META},
    view::Namespace,
};

/// A resource on which entries can conflict: a row, or a transaction id.
///
/// It is a hash, so that the graph need not store the keys' bytes. A collision only makes two
/// independent transactions wait for each other, and the random seed keeps clients from causing
/// one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(u64);

static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);

impl Key {
    pub(crate) fn row(namespace: &str, key: &[u8]) -> Self {
        Self(SEED.hash_one((namespace, key)))
    }

    pub(crate) fn tx_id(id: &str) -> Self {
        Self(SEED.hash_one(id))
    }
}

/// One entry's use of one key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub(crate) key: Key,
    pub(crate) writes: bool,
    /// Whether the key's previous writer must have its final status before this entry is released.
    /// If not, the two may be released in the same run.
    pub(crate) needs_final: bool,
    /// Whether no earlier entry in the chunk writes the key, so that this access may depend on
    /// earlier chunks.
    pub(crate) may_depend_on_earlier: bool,
    /// Whether no later entry in the chunk writes the key, so that later chunks may depend on this
    /// access.
    pub(crate) visible_to_later: bool,
}

/// Returns an entry's accesses. Each key appears only once, so that the entry never depends on
/// itself.
pub(crate) fn accesses<'a>(
    tx_id: &str,
    namespaces: impl Iterator<Item = Namespace<'a>>,
) -> Vec<Access> {
    let access = |key, writes, needs_final| Access {
        key,
        writes,
        needs_final,
        may_depend_on_earlier: true,
        visible_to_later: true,
    };
    let mut all = Vec::with_capacity(6);
    // An entry counts as writing its id, because only the first entry with an id can commit.
    // Answers are matched by id, so two entries with the same id must not be in flight together.
    all.push(access(Key::tx_id(tx_id), true, true));
    for ns in namespaces {
        // The entry's signatures are verified against the config and the namespace's policy.
        // Verifiers learn of a change to either only after it has committed.
        all.push(access(Key::row(CONFIG, CONFIG_KEY), false, true));
        all.push(access(Key::row(META, ns.id.as_bytes()), false, true));

        let row = |key: &[u8], writes| access(Key::row(ns.id, key), writes, false);
        all.extend(ns.reads_only().map(|read| row(read.key, false)));
        all.extend(ns.read_writes().map(|write| row(write.key, true)));
        all.extend(ns.blind_writes().map(|write| row(write.key, true)));
    }
    all.sort_unstable_by_key(|access| access.key);
    all.dedup_by(|repeat, kept| {
        let same = repeat.key == kept.key;
        kept.writes |= same && repeat.writes;
        kept.needs_final |= same && repeat.needs_final;
        same
    });
    all
}
