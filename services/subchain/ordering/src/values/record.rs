//! Deleting values from records, and the keys under which records are indexed. It performs no I/O.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use selvage_event::erasable;
use selvage_proto::selvage::v1::{Deletion, ErasableValue, Values};
use sha2::{Digest, Sha256};

/// Some deleted values: the id of each one's first erasure, by digest.
#[derive(Clone, Default)]
pub(crate) struct Erased(HashMap<Bytes, String>);

impl Erased {
    pub(crate) fn add(&mut self, Deletion { digests, erased_by, .. }: &Deletion) {
        for digest in digests {
            // The digest is copied, because a slice would keep a whole record's values in memory.
            self.0.entry(Bytes::copy_from_slice(digest)).or_insert_with(|| erased_by.clone());
        }
    }

    /// Erases those of `values` that are deleted. Returns whether that changed any.
    pub(crate) fn apply(&self, values: &mut [ErasableValue]) -> bool {
        let mut is_changed = false;
        for value in values.iter_mut().filter(|value| value.erased_by.is_empty()) {
            if let Some(erasure_id) = self.0.get(&value.digest) {
                erasable::erase(value, erasure_id);
                is_changed = true;
            }
        }
        is_changed
    }
}

/// Returns the keys of a record's digests and names, each with the record's block.
pub(super) fn index_pairs(record: &Values) -> Vec<(u64, u64)> {
    let details = record.values.iter().filter(|value| !value.is_signature);
    let names: BTreeSet<&str> = details.map(|value| &*value.name).collect();
    let digests = record.values.iter().map(|value| digest_key(&value.digest));
    digests.chain(names.into_iter().map(name_key)).map(|key| (key, record.block)).collect()
}

pub(super) fn digest_key(digest: &[u8]) -> u64 {
    digest.first_chunk().copied().map_or(0, u64::from_le_bytes)
}

/// Returns the key of the blocks that have an erasable detail of this name.
pub(crate) fn name_key(name: &str) -> u64 {
    digest_key(&Sha256::digest(name))
}
