//! What transactions contend for.

use std::{hash::BuildHasher, sync::LazyLock};

use foldhash::quality::RandomState;
use selvage_ledger::{
    namespace::{CONFIG, CONFIG_KEY, META},
    view::Namespace,
};

/// Something that transactions contend for: a row, or a transaction id.
///
/// It is a hash, so that the graph holds no key's bytes. A collision only makes two independent
/// transactions wait for each other, and the seed is random.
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
    /// The key's last writer must be final first: sharing a run with it is not enough.
    pub(crate) firm: bool,
    /// Nothing before it in its chunk writes the key, so it may depend on earlier chunks.
    pub(crate) faces_earlier: bool,
    /// Nothing after it in its chunk writes the key, so later chunks may depend on it.
    pub(crate) faces_later: bool,
}

/// Every key that an entry uses, once each, so that it never waits for itself.
pub(crate) fn accesses<'a>(
    tx_id: &str,
    namespaces: impl Iterator<Item = Namespace<'a>>,
) -> Vec<Access> {
    let access =
        |key, writes, firm| Access { key, writes, firm, faces_earlier: true, faces_later: true };
    let mut all = Vec::with_capacity(6);
    // The first entry with an id uses it up. Answers are matched by id, so the next must not be in
    // flight beside it.
    all.push(access(Key::tx_id(tx_id), true, true));
    for ns in namespaces {
        // Its signatures are judged by these two rows, and verifiers learn only of final changes.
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
        kept.firm |= same && repeat.firm;
        same
    });
    all
}
