//! The objects that hold the erasable values of an archive or a backup.
//!
//! An object holds the records of a range of blocks. Its name also has the height that the chain had
//! when it was written. A changed object is thus a new one, and the old one is deleted afterwards. If
//! objects start at the same block, the latest counts, so a slow writer cannot undo an erasure.
//!
//! An empty object named `gap-START-END` marks blocks whose object is lost. If somebody puts that object
//! back, the mark tells any later writer that it may have missed erasures.

use std::{cmp::Reverse, fmt, ops::Range};

use bytes::Bytes;
use selvage_proto::selvage::v1::ValueBatch;

use crate::{Bucket, Error, Result, object};

/// The name of an object of values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueObject {
    /// The first block.
    pub start: u64,
    /// The block after the last.
    pub end: u64,
    /// The height of the chain when the object was written.
    pub height: u64,
}

impl fmt::Display for ValueObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", object::name(self.start), self.end, self.height)
    }
}

impl ValueObject {
    pub(crate) fn covers(&self, block: u64) -> bool {
        (self.start..self.end).contains(&block)
    }

    fn parse(name: &str) -> Option<Self> {
        let mut numbers = name.split('-').map(|number| number.parse().ok());
        let it = Self { start: numbers.next()??, end: numbers.next()??, height: numbers.next()?? };
        (it.start < it.end && it.to_string() == name).then_some(it)
    }
}

/// The objects of values that a copy had when they were listed.
pub struct ValueObjects {
    bucket: Bucket,
    /// The objects that count, in order. There are gaps only where an object is lost.
    pub current: Vec<ValueObject>,
    /// The objects that later ones have superseded.
    pub superseded: Vec<ValueObject>,
    /// The gaps that a writer has marked.
    pub marked_gaps: Vec<Range<u64>>,
}

impl ValueObjects {
    /// Lists the objects in `bucket`.
    pub fn list(bucket: Bucket) -> Result<Self> {
        let names = bucket.list("")?;
        let marked_gaps = names.iter().filter_map(|name| marked_gap(name)).collect();
        let mut all = Vec::from_iter(names.iter().filter_map(|name| ValueObject::parse(name)));
        all.sort_by_key(|it| (it.start, Reverse((it.height, it.end))));
        let mut end = 0;
        let (current, superseded) = all.into_iter().partition(|it: &ValueObject| {
            let is_current = it.start >= end;
            end = if is_current { it.end } else { end };
            is_current
        });
        Ok(Self { bucket, current, superseded, marked_gaps })
    }

    /// Returns the place of the objects.
    pub fn bucket(&self) -> &Bucket {
        &self.bucket
    }

    /// Returns the position in `current` of the object that covers `block`.
    pub fn position(&self, block: u64) -> Option<usize> {
        let at = self.current.partition_point(|it| it.end <= block);
        self.current.get(at).filter(|it| it.start <= block).map(|_| at)
    }

    /// Returns the object that covers `block`. An interrupted writer may have left that to a
    /// superseded one.
    pub fn covering(&self, block: u64) -> Option<ValueObject> {
        let spare =
            || self.superseded.iter().filter(|it| it.covers(block)).max_by_key(|it| it.height);
        self.position(block).map(|at| &self.current[at]).or_else(spare).copied()
    }

    /// Reads an object.
    pub fn read(&self, name: ValueObject) -> Result<ValueBatch> {
        let fits = |it: ValueBatch| ((it.start, it.end) == (name.start, name.end)).then_some(it);
        let found = object::read_named(&self.bucket, &name.to_string(), fits)?;
        found.ok_or_else(|| Error::Missing(self.bucket.url_of(&name.to_string())))
    }

    /// Writes `batch` as of the chain's `height`, and returns the object's name.
    pub fn write(&self, batch: &ValueBatch, height: u64) -> Result<ValueObject> {
        let name = ValueObject { start: batch.start, end: batch.end, height };
        self.bucket.put(&name.to_string(), object::frame(batch)).map(|()| name)
    }

    /// Deletes an object, if it exists.
    pub fn delete(&self, name: ValueObject) -> Result<()> {
        self.bucket.delete(&name.to_string())
    }

    /// Marks those of `gaps` that are new, and removes the marks of all others.
    pub fn mark_gaps(&self, gaps: &[Range<u64>]) -> Result<()> {
        let name = |gap: &Range<u64>| format!("gap-{}-{}", gap.start, gap.end);
        for gap in gaps.iter().filter(|gap| !self.marked_gaps.contains(gap)) {
            self.bucket.put(&name(gap), Bytes::new())?;
        }
        let mut closed = self.marked_gaps.iter().filter(|gap| !gaps.contains(gap));
        closed.try_for_each(|gap| self.bucket.delete(&name(gap)))
    }
}

/// Returns the gap that an object with this name marks.
fn marked_gap(name: &str) -> Option<Range<u64>> {
    let (start, end) = name.strip_prefix("gap-")?.split_once('-')?;
    Some(start.parse().ok()?..end.parse().ok()?)
}
