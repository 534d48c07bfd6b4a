//! Bringing the erasable values of an archive or a backup up to date. Every method performs blocking
//! I/O.

use std::{
    collections::{BTreeMap, HashSet},
    mem,
    ops::Range,
};

use prost::Message;
use selvage_archive::{self as archive, ValueObject, ValueObjects};
use selvage_event::erasable;
use selvage_proto::selvage::v1::{Deletion, ValueBatch, Values};

use super::Snapshot;
use crate::{Error, values::Erased};

/// Each erasure rewrites whole objects, so they are not filled beyond this.
const OBJECT_BYTES_MAX: usize = 1 << 20;

/// Adds a chain's new values to a copy, and carries out its new erasures there. It must finish before
/// any new block is added, so that the copy never has a block without its values and deletions.
pub struct ValueWriter {
    /// The copy's objects. [`Self::finish`] deletes the superseded ones.
    objects: ValueObjects,
    /// The records after those objects.
    tail: ValueBatch,
    /// An object is written again with more records until it has this many bytes.
    object_bytes: usize,
    /// The block up to which the copy needs records, and the chain's height.
    end: u64,
    height: u64,
    /// The chain may have no other copy of the values before this block.
    pruned_end: u64,
    /// The deletions that may not have been carried out, by the block of their values.
    erased: BTreeMap<u64, Erased>,
}

impl ValueWriter {
    /// Starts to bring a copy that has `blocks` blocks up to `state`. Its `objects` must have been
    /// listed before `state` was taken, so that no other writer of them knew a later state. No object
    /// is filled beyond `pack_bytes`.
    pub fn new(
        objects: ValueObjects,
        blocks: u64,
        state: &Snapshot,
        pack_bytes: usize,
    ) -> Result<Self, Error> {
        Self::for_archive(objects, blocks, state, pack_bytes, 0, |_| false)
    }

    /// Does what [`Self::new`] does, for a copy that may be the only one with the values before the
    /// block `pruned_end`. `is_pruned` says whether some blocks really have a pruned value.
    pub(crate) fn for_archive(
        mut objects: ValueObjects,
        blocks: u64,
        state: &Snapshot,
        pack_bytes: usize,
        pruned_end: u64,
        is_pruned: impl Fn(Range<u64>) -> bool,
    ) -> Result<Self, Error> {
        if pruned_end > blocks {
            return Err(archive::Error::Missing(objects.bucket().url_of("*")).into());
        }
        let (end, height) =
            (state.values.unwrap_or_default().end, state.extent.unwrap_or_default().blocks);
        // What follows a gap is copied again. So are the records of blocks that the copy lacks: a
        // run was interrupted, and the chain may have been restored without them since.
        // But a gap stays if its values are pruned, and no superseded object has them either.
        let is_lost = |gap: Range<u64>| {
            let overlaps = |it: &ValueObject| it.start < gap.end && gap.start < it.end;
            gap.end <= pruned_end && !objects.superseded.iter().any(overlaps) && is_pruned(gap)
        };
        let mut has = 0;
        let follows = |it: &&ValueObject| {
            let gap = mem::replace(&mut has, it.end)..it.start;
            it.start < blocks && (gap.is_empty() || is_lost(gap))
        };
        let kept = objects.current.iter().take_while(follows).count();
        let last = objects.current[..kept].last().copied();
        let has = last.map_or(0, |it| it.end);
        let has = if has < pruned_end && is_lost(has..pruned_end) { pruned_end } else { has };
        objects.superseded.extend(objects.current.drain(kept..));
        let tail = ValueBatch { start: has, end: has, records: Vec::new() };
        let object_bytes = pack_bytes.min(OBJECT_BYTES_MAX);
        let mut writer =
            Self { objects, tail, object_bytes, end, height, pruned_end, erased: BTreeMap::new() };
        if let Some(last) =
            last.filter(|it| it.end > blocks || (pruned_end <= it.start && it.end < end))
        {
            let mut batch = writer.read(last)?;
            if last.end > blocks || batch.encoded_len() < object_bytes {
                batch.records.retain(|record| record.block < blocks);
                writer.tail = ValueBatch { end: last.end.min(blocks), ..batch };
                writer.objects.superseded.extend(writer.objects.current.pop());
            }
        }
        Ok(writer)
    }

    /// Returns the blocks whose records must still be added, if there are any.
    pub fn wanted(&self) -> Option<Range<u64>> {
        Some(self.tail.end..self.end).filter(|blocks| !blocks.is_empty())
    }

    /// Adds the first few of the wanted records.
    pub fn add(&mut self, ValueBatch { start, end, records }: ValueBatch) -> Result<(), Error> {
        let is_next = start == self.tail.end && start < end && end <= self.end;
        let is_sound = |it: &Values| {
            (start..end).contains(&it.block)
                && it.outlines.is_none()
                && it.values.iter().all(erasable::is_intact)
        };
        if !(is_next
            && records.is_sorted_by(|a, b| a.block < b.block)
            && records.iter().all(is_sound))
        {
            return Err(Error::Inconsistent("the chain's erasable values are not sound"));
        }
        // The chain has already left out of these records what it has erased.
        for deletion in records.iter().flat_map(|record| &record.deletions) {
            self.erased.entry(deletion.block).or_default().add(deletion);
        }
        self.tail.records.extend(records);
        self.tail.end = end;
        if self.tail.encoded_len() >= self.object_bytes { self.flush() } else { Ok(()) }
    }

    /// Erases the values that are erased in `record` from the copy too, if it still has them.
    pub(crate) fn erase_again(&mut self, record: &Values) {
        for value in record.values.iter().filter(|value| !value.erased_by.is_empty()) {
            let (digests, erased_by) = (vec![value.digest.clone()], value.erased_by.clone());
            let deletion = Deletion { block: record.block, digests, erased_by };
            self.erased.entry(record.block).or_default().add(&deletion);
        }
    }

    /// Returns the ranges of blocks whose objects are lost and cannot be written again.
    pub(crate) fn gaps(&self) -> Vec<Range<u64>> {
        let ends = [0].into_iter().chain(self.objects.current.iter().map(|it| it.end));
        let starts = self.objects.current.iter().map(|it| it.start).chain([self.tail.start]);
        ends.zip(starts).map(|(end, start)| end..start).filter(|gap| !gap.is_empty()).collect()
    }

    /// Returns the gaps that an earlier writer has marked, and that are wholly or partly closed now.
    pub(crate) fn closed_gaps(&self) -> Vec<Range<u64>> {
        let (gaps, marked) = (self.gaps(), self.objects.marked_gaps.iter());
        let closed = marked.filter(|gap| !gaps.contains(gap));
        closed.map(|gap| gap.start..gap.end.min(self.end)).collect()
    }

    /// Writes the rest, replaces the objects that hold erased values, and deletes the old ones.
    pub fn finish(mut self) -> Result<(), Error> {
        self.flush()?;
        let mut affected =
            Vec::from_iter(self.erased.keys().filter_map(|it| self.objects.position(*it)));
        affected.dedup();
        for at in affected {
            let name = self.objects.current[at];
            let mut batch = self.read(name)?;
            if self.erase(&mut batch) {
                self.objects.current[at] = self.objects.write(&batch, self.height)?;
                self.objects.superseded.push(name);
            }
        }
        let current: HashSet<_> = self.objects.current.iter().collect();
        for name in self.objects.superseded.iter().filter(|it| !current.contains(it)) {
            self.objects.delete(*name)?;
        }
        if !self.erased.is_empty() {
            self.objects.bucket().delete_drafts()?;
        }
        Ok(self.objects.mark_gaps(&self.gaps())?)
    }

    fn flush(&mut self) -> Result<(), Error> {
        let end = self.tail.end;
        let mut batch =
            mem::replace(&mut self.tail, ValueBatch { start: end, end, records: Vec::new() });
        if batch.start < end {
            self.erase(&mut batch);
            let name = self.objects.write(&batch, self.height)?;
            self.objects.current.push(name);
        }
        Ok(())
    }

    /// Carries out the deletions in `batch`. Returns whether that changed it.
    fn erase(&self, batch: &mut ValueBatch) -> bool {
        let erase = |it: &mut Values| Some(self.erased.get(&it.block)?.apply(it));
        batch.records.iter_mut().filter_map(erase).filter(|is_changed| *is_changed).count() > 0
    }

    /// Reads an object. A damaged one is deleted, because no erasure could change it. The next run
    /// then copies its records again. If those are pruned, it is left to an administrator.
    fn read(&self, name: ValueObject) -> Result<ValueBatch, Error> {
        let batch = self.objects.read(name);
        if matches!(batch, Err(archive::Error::Damaged(..))) && name.start >= self.pruned_end {
            self.objects.delete(name)?;
        }
        Ok(batch?)
    }
}
