//! Rewriting the value log's segments, to remove deleted values or to repair damage.

use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use bytes::Bytes;
use prost::Message;
use selvage_proto::selvage::v1::Values;

use super::{ValueStore, outline};
use crate::Error;

impl ValueStore {
    /// Removes every value that has been deleted so far from the files. Returns false if a damaged
    /// segment must be repaired first, or if it was cancelled.
    pub(crate) fn sweep(&self, is_cancelled: impl Fn() -> bool) -> Result<bool, Error> {
        let Some(files) = self.files.get() else { return Ok(true) };
        let (end, unswept) = {
            let _nobody_adding = self.swept.lock();
            (files.reader.numbers().end, self.unswept.read().clone())
        };
        let change = |block: u64, record: &Bytes| {
            let (erased, mut record) = (unswept.get(&block)?, Values::decode(record.clone()).ok()?);
            erased.apply(&mut record).then(|| record.encode_to_vec())
        };
        let (mut next, mut is_complete) = (files.reader.numbers().start, true);
        while let Some((&block, _)) = unswept.range(next..).next().filter(|it| *it.0 < end) {
            if is_cancelled() {
                return Ok(false);
            }
            let rewritten = files.log.write().rewrite_segment(block, change);
            next = match self.noting_damage(block, rewritten) {
                Err(error) if error.is_repairable() => {
                    is_complete = false;
                    block + 1
                }
                next => next?,
            };
        }
        let is_complete = is_complete && self.sweep_terms(unswept.keys().copied())?;
        if is_complete {
            let mut swept = self.swept.lock();
            *swept = end.max(*swept);
            // A block that has had another deletion since then is swept again.
            let is_done =
                |block: &u64, now: &_| unswept.get(block).is_some_and(|it| Arc::ptr_eq(it, now));
            self.unswept.write().retain(|block, now| !is_done(block, now));
        }
        Ok(is_complete)
    }

    /// Prepares to replace the segment that holds the record of `block`, and returns its blocks.
    pub(crate) fn prepare_repair(&self, block: u64) -> Result<Range<u64>, Error> {
        let files = self.files.get().ok_or(Error::Inconsistent("the value log is missing"))?;
        Ok(files.log.read().prepare_repair(block)?)
    }

    /// Replaces the records of `blocks` with another replica's `records`, which reflect the erasures
    /// in the first `height` blocks. Returns false, and changes nothing, if they could bring back a
    /// value that has been swept.
    pub(crate) fn repair(
        &self,
        blocks: Range<u64>,
        records: &[Values],
        height: u64,
    ) -> Result<bool, Error> {
        let swept = self.swept.lock();
        let Some(files) = self.files.get().filter(|_| *swept <= height) else { return Ok(false) };
        let (first, mut records) = (blocks.start, records.iter().cloned().peekable());
        let (log, unswept) = (files.log.write(), self.unswept.read());
        let encode = |block| {
            let mut record = records.next_if(|it| it.block == block).unwrap_or_default();
            // A sweep that is under way may already have passed this segment.
            unswept.get(&block).map(|erased| erased.apply(&mut record));
            if block < self.unpruned_start() {
                outline::prune(&mut record);
            } else if record.outlines.is_some() {
                self.pruned_end.fetch_max(block + 1, SeqCst);
            }
            Bytes::from(record.encode_to_vec())
        };
        log.repair(first, &Vec::from_iter(blocks.map(encode)))?;
        Ok(true)
    }
}
