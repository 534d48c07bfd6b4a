//! Deleting values from records, and the keys under which records are indexed. It performs no I/O.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use selvage_event::erasable;
use selvage_proto::selvage::v1::{Deletion, Values};
use sha2::{Digest, Sha256};

use super::outline::{outlines, pack};

/// Some deleted values: each one's digest and the id of its first erasure, by [`digest_key`].
#[derive(Clone, Default)]
pub(crate) struct Erased(HashMap<u64, (Bytes, String)>);

impl Erased {
    pub(crate) fn add(&mut self, Deletion { digests, erased_by, .. }: &Deletion) {
        for digest in digests {
            // The digest is copied, because a slice would keep a whole record's values in memory.
            let deleted = || (Bytes::copy_from_slice(digest), erased_by.clone());
            self.0.entry(digest_key(digest)).or_insert_with(deleted);
        }
    }

    /// Erases the deleted values of `record`, or their outlines. Returns whether that changed it.
    pub(crate) fn apply(&self, record: &mut Values) -> bool {
        let (deleted, kept): (Vec<_>, Vec<_>) =
            outlines(record).partition(|outline| self.0.contains_key(&outline.key));
        let blanks = Vec::from_iter(deleted.iter().map(|it| it.blank(self.0[&it.key].0.clone())));
        if !blanks.is_empty() {
            record.outlines = pack(kept);
            record.values.extend(blanks);
        }
        let mut is_changed = false;
        for value in record.values.iter_mut().filter(|value| value.erased_by.is_empty()) {
            if let Some((_, erasure_id)) = self.0.get(&digest_key(&value.digest)) {
                erasable::erase(value, erasure_id);
                is_changed = true;
            }
        }
        is_changed
    }
}

/// Returns the keys of a record's digests and names, each with the record's block.
pub(super) fn index_pairs(record: &Values) -> Vec<(u64, u64)> {
    let whole = record.values.iter().map(|it| (digest_key(&it.digest), &*it.name, it.is_signature));
    let pruned = outlines(record).map(|it| (it.key, it.name, it.is_signature));
    let all = Vec::from_iter(whole.chain(pruned));
    let names: BTreeSet<&str> = all.iter().filter(|it| !it.2).map(|it| it.1).collect();
    let keys = all.iter().map(|it| it.0).chain(names.into_iter().map(name_key));
    keys.map(|key| (key, record.block)).collect()
}

pub(super) fn digest_key(digest: &[u8]) -> u64 {
    digest.first_chunk().copied().map_or(0, u64::from_le_bytes)
}

/// Returns the key of the blocks that have an erasable detail of this name.
pub(super) fn name_key(name: &str) -> u64 {
    digest_key(&Sha256::digest(name))
}
