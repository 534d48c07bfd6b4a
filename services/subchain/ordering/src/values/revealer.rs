//! Looking erasable values up by their digests.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use selvage_event::erasable::{self, ErasableValue};
use selvage_ledger::Hash;

use super::{Guesses, ValueStore, outline::outlines, record::digest_key};
use crate::Error;

/// How many of the records that it has read a [`Revealer`] keeps.
const RECORDS_MAX: usize = 8;

/// Puts a chain's erasable values back in what readers are shown. It remembers what it has read, so
/// it must not outlive one request. Its methods perform blocking I/O.
pub struct Revealer<'a> {
    store: &'a ValueStore,
    /// The values of the last records that were read, newest first.
    recent: VecDeque<HashMap<u64, ErasableValue>>,
    /// If these are given, they stand in for pruned values, and the archive is never read.
    guesses: Option<&'a Guesses>,
    bytes: usize,
}

impl<'a> Revealer<'a> {
    pub(crate) fn new(store: &'a ValueStore) -> Self {
        Self { store, recent: VecDeque::new(), guesses: None, bytes: 0 }
    }

    /// Creates a revealer that only compares pruned values with `guesses`.
    pub(crate) fn guessing(store: &'a ValueStore, guesses: &'a Guesses) -> Self {
        Self { guesses: Some(guesses), ..Self::new(store) }
    }

    /// Returns the value with this digest, if a block has it.
    pub(crate) fn find(&mut self, digest: &Hash) -> Result<Option<ErasableValue>, Error> {
        let key = digest_key(digest);
        let look_up = |values: &HashMap<u64, ErasableValue>| {
            values.get(&key).filter(|value| digest.starts_with(&value.digest)).cloned()
        };
        let mut found = self.recent.iter().find_map(look_up);
        if found.is_none() {
            for block in self.store.blocks_with_digest(digest)? {
                let record = self.store.record(block)?;
                let is_pruned = outlines(&record).any(|outline| outline.key == key);
                let values = match self.guesses {
                    Some(guesses) => guesses.fill(record),
                    None if is_pruned => self.store.whole(record)?.values,
                    None => record.values,
                };
                let values = values.into_iter().map(|it| (digest_key(&it.digest), it)).collect();
                found = found.or_else(|| look_up(&values));
                self.recent.truncate(RECORDS_MAX - 1);
                self.recent.push_front(values);
            }
        }
        self.bytes += found.as_ref().map_or(0, |value| value.json.len());
        Ok(found)
    }

    /// Returns the stored `json` of an event with its values, and with a mark for each erased one.
    pub fn event(&mut self, json: &Bytes) -> Result<Bytes, Error> {
        erasable::reveal(json, &mut |digest: &Hash| self.find(digest))
    }

    /// Does the same for the JSON of an entity's details.
    pub fn details(&mut self, json: &str) -> Result<String, Error> {
        erasable::reveal_details(json, &mut |digest: &Hash| self.find(digest))
    }

    /// Returns the disclosures of those values of a stored event that are not erased.
    pub fn disclosures(&mut self, json: &[u8]) -> Result<Vec<String>, Error> {
        let mut disclosures = Vec::new();
        for slot in erasable::slots(json) {
            let value = self.find(&slot.digest)?.filter(|value| value.erased_by.is_empty());
            disclosures.extend(value.as_ref().map(erasable::disclosure));
        }
        Ok(disclosures)
    }

    /// Returns the size of the values that have been looked up so far.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
