//! Replacing the values that the archive has by their outlines, and reading them from there. Every
//! method performs blocking I/O, unless it says otherwise.
//!
//! The replica's own record decides which values exist. So an erasure takes effect at once, whatever
//! the archive holds, and no object can bring a value back.

use std::{collections::HashMap, ops::Range, sync::atomic::Ordering::SeqCst};

use bytes::Bytes;
use prost::Message;
use selvage_archive::{self as archive, ValueCache};
use selvage_event::erasable;
use selvage_proto::selvage::v1::{ErasableValue, Values};

use super::{
    ValueStore,
    outline::{self, Outline, outline_all, outlines},
    record::digest_key,
};
use crate::Error;

/// How many blocks a replica remembers in which its reads have met an erased value.
const UNERASED_MAX: usize = 1024;

impl ValueStore {
    pub(super) fn archive(&self) -> Result<&ValueCache, Error> {
        let lack = "archive.url must be set, because this replica has pruned erasable values";
        self.archive.as_ref().ok_or(Error::Setting(lack))
    }

    /// Drops what has been cached of the archive. It performs no I/O.
    pub(crate) fn forget_archived(&self) {
        self.archive.iter().for_each(ValueCache::forget);
    }

    /// Returns the block after the last one that may have a pruned value. It performs no I/O.
    pub(crate) fn pruned_end(&self) -> u64 {
        self.pruned_end.load(SeqCst)
    }

    /// Returns the first block whose values may not be pruned yet. It performs no I/O.
    pub(crate) fn unpruned_start(&self) -> u64 {
        self.unpruned_start.load(SeqCst).max(self.blocks().start)
    }

    /// Announces that the values before the block `end` will soon be pruned. It performs no I/O.
    pub(crate) fn announce_pruning(&self, end: u64) {
        self.announced_end.fetch_max(end, SeqCst);
    }

    /// Returns the block before which values are pruned, or soon will be. It performs no I/O.
    pub(crate) fn announced_end(&self) -> u64 {
        self.announced_end.load(SeqCst).max(self.pruned_end())
    }

    /// Returns whether the value with this digest may be pruned, now or soon.
    pub(crate) fn may_be_pruned(&self, digest: &[u8]) -> Result<bool, Error> {
        Ok(self.blocks_with_digest(digest)?.first().is_some_and(|it| *it < self.announced_end()))
    }

    /// Returns whether any of `blocks` has a pruned value, or cannot be read.
    pub(crate) fn has_pruned(&self, blocks: Range<u64>) -> bool {
        let is_whole = |block| self.record(block).is_ok_and(|record| record.outlines.is_none());
        !(blocks.start.max(self.blocks().start)..blocks.end).all(is_whole)
    }

    /// Returns `record` with the values for which it has outlines.
    pub(super) fn whole(&self, mut record: Values) -> Result<Values, Error> {
        if record.outlines.is_some() {
            let values = self.archived(record.block, outlines(&record).collect())?;
            record.values.extend(values);
            record.outlines = None;
        }
        Ok(record)
    }

    /// Reads the values of `block` that have the outlines `wanted` from the archive, and checks them
    /// against their digests. One may be erased there, if this replica is behind.
    fn archived(&self, block: u64, wanted: Vec<Outline>) -> Result<Vec<ErasableValue>, Error> {
        let read = self.archive()?.read(block, |values| {
            let whole = values.iter().filter(|value| value.erased_by.is_empty()).count();
            let mut unerased = self.unerased.lock();
            if whole > wanted.len() && unerased.len() < UNERASED_MAX {
                unerased.insert(block);
            }
            drop(unerased);
            select(values, &wanted)
        });
        if let Some(error) = read.as_ref().err().filter(|error| error.is_damage()) {
            *self.archive_fault.lock() = Some((block, error.to_string()));
        }
        Ok(read?)
    }

    /// Describes an object of values that is missing or damaged, if one is known. It performs no I/O.
    pub(crate) fn archive_fault(&self) -> Option<String> {
        self.archive_fault.lock().clone().map(|(_, cause)| cause)
    }

    /// Reads the object that was missing or damaged again, and `count` random ones.
    pub(crate) fn scrub_archive(&self, count: usize) {
        let fault = self.archive_fault.lock().clone();
        if count > 0 {
            self.forget_archived();
        }
        let check = |block| self.archived(block, outlines(&self.record(block)?).collect());
        if fault.is_some_and(|(block, _)| check(block).is_ok()) {
            self.archive_fault.lock().take();
        }
        let pruned = self.blocks().start..self.pruned_end();
        for _ in 0..if pruned.is_empty() { 0 } else { count } {
            // The read itself records any fault.
            let _ = check(rand::random_range(pruned.clone()));
        }
    }

    /// Returns the block before which the log is not among its newest `keep_bytes`.
    pub(crate) fn excess_end(&self, keep_bytes: u64) -> Result<u64, Error> {
        let Some(files) = self.files.get() else { return Ok(0) };
        Ok(files.reader.excess(keep_bytes)?.last().map_or(0, |segment| segment.numbers.end))
    }

    /// Fails unless the archive has every value before the block `end` that is not pruned yet.
    pub(crate) fn read_back(&self, end: u64) -> Result<(), Error> {
        self.forget_archived();
        for block in self.unpruned_start()..end {
            let record = self.record(block)?;
            if record.values.iter().any(|value| value.erased_by.is_empty()) {
                let found = self.archived(block, outline_all(&record).collect())?;
                if found.iter().any(|value| !value.erased_by.is_empty()) {
                    return Err(archive::Error::Raced(self.archive()?.url().into()).into());
                }
            }
        }
        Ok(())
    }

    /// Replaces the values before the block `end`, which have been read back, by their outlines. It
    /// stops at a damaged segment.
    pub(crate) fn prune(&self, end: u64) -> Result<(), Error> {
        let Some(files) = self.files.get() else { return Ok(()) };
        // The archive's writer must know, even after a crash, which objects it cannot write again.
        self.pruned_end.fetch_max(end, SeqCst);
        self.sync()?;
        let change = |block: u64, record: &Bytes| {
            let mut record = Values::decode(record.clone()).ok().filter(|_| block < end)?;
            outline::prune(&mut record).then(|| record.encode_to_vec())
        };
        while self.unpruned_start() < end {
            let next = self.unpruned_start();
            let rewritten = files.log.write().rewrite_segment(next, change);
            match self.noting_damage(next, rewritten) {
                Err(error) if error.is_repairable() => break,
                next => self.unpruned_start.store(next?.min(end), SeqCst),
            }
        }
        Ok(())
    }
}

/// Returns those of `values` that have the outlines `wanted`, unless one is missing or altered.
fn select(values: &[ErasableValue], wanted: &[Outline]) -> Option<Vec<ErasableValue>> {
    let by_key: HashMap<_, _> = values.iter().map(|it| (digest_key(&it.digest), it)).collect();
    let find = |outline: &Outline| {
        let value = by_key.get(&outline.key).filter(|value| erasable::is_intact(value))?;
        // The bytes are copied, so that they do not keep their whole object in memory.
        let [digest, salt, json] =
            [&value.digest, &value.salt, &value.json].map(|it| Bytes::copy_from_slice(it));
        let erased_by = value.erased_by.clone();
        (value.name == outline.name).then(|| ErasableValue {
            salt,
            json,
            erased_by,
            ..outline.blank(digest)
        })
    };
    wanted.iter().map(find).collect()
}

/// Replaces the values of `record` by their outlines, if they are all among the `archived` ones.
pub(crate) fn prune_if_archived(record: &mut Values, archived: &[ErasableValue]) {
    let found = select(archived, &Vec::from_iter(outline_all(record)));
    if found.is_some_and(|found| found.iter().all(|value| value.erased_by.is_empty())) {
        outline::prune(record);
    }
}
