//! Changing records that a log already holds.

use std::ops::Range;

use bytes::Bytes;

use super::{
    Log,
    frame::Header,
    segment::{self, Active},
};
use crate::{Error, Format, Result, disk::Access};

impl Log {
    /// Durably replaces each record for which `change` gives another. Numbers stay as they are.
    /// For a damaged record `change` gets `None`, and unless it gives a record, that whole segment
    /// stays as it is.
    ///
    /// A segment is replaced in one step, so a crash leaves some segments changed and the others as
    /// they were. Readers get each record in its old or its new form.
    pub fn rewrite(&mut self, change: impl Fn(Option<&Bytes>) -> Option<Vec<u8>>) -> Result<()> {
        self.sync()?;
        let mut firsts = self.reader.0.segments.read().closed.clone();
        let (newest, end) = self.reader.0.active(|active| (active.first, active.next()));
        firsts.extend([newest, end]);
        'segments: for (place, &[first, end]) in firsts.array_windows().enumerate() {
            let (mut records, mut is_changed) = (Vec::new(), false);
            for number in first..end {
                let old = match self.reader.read(number) {
                    Err(error) if error.damaged_path().is_some() => None,
                    read => read?,
                };
                let new = change(old.as_ref());
                is_changed |= new.is_some();
                let Some(record) = new.map(Bytes::from).or(old) else { continue 'segments };
                records.push(record);
            }
            if is_changed {
                self.replace_segment(first, &records, place + 2 < firsts.len())?;
            }
        }
        Ok(())
    }

    /// The records that [`Self::mend`] needs in order to replace record `number`, which the log must
    /// hold: those of its segment, which this closes, or of the missing segments that held it.
    pub fn prepare_mending(&self, number: u64) -> Result<Range<u64>> {
        if number >= self.reader.0.active(|active| active.first) {
            self.close_segment()?;
        }
        if let Err(Error::Gap { numbers, .. }) = self.reader.read(number) {
            return Ok(numbers);
        }
        let segments = self.reader.0.segments.read();
        let after = segments.closed.partition_point(|first| *first <= number);
        let first = segments.closed[..after].last().copied().unwrap_or(number);
        Ok(first..segments.closed.get(after).copied().unwrap_or(segments.active.first))
    }

    /// Durably makes `records` the segment that starts with record `first`, in one step, while
    /// appends and reads go on. They are those that [`Self::prepare_mending`] named, or the first
    /// of them, and the others are then missing.
    pub fn mend(&self, first: u64, records: &[Bytes]) -> Result<()> {
        self.replace_segment(first, records, true)
    }

    fn replace_segment(&self, first: u64, records: &[Bytes], is_closed: bool) -> Result<()> {
        self.change(|shared| {
            let version = shared.active(|active| active.version);
            let (mut bytes, mut table) = (Format { version, ..shared.format }.header(), Vec::new());
            for (number, record) in (first..).zip(records) {
                // The file gets its name only after a sync, so each frame vouches for all before it.
                let offset = bytes.len() as u32;
                table.extend(offset.to_le_bytes());
                bytes.extend(Header::of(record, number, offset).encode(offset));
                bytes.extend_from_slice(record);
            }
            if is_closed {
                bytes.extend(table);
            }
            shared.directory.publish(&segment::name(first), |file| file.write(0, &bytes))?;
            if is_closed {
                let closed = &mut shared.segments.write().closed;
                if let Err(place) = closed.binary_search(&first) {
                    closed.insert(place, first);
                }
            } else {
                let active = Active::open(&shared.directory, shared.format, first, Access::Write)?;
                *self.synced.lock() = active.end;
                shared.segments.write().active = active;
            }
            Ok(())
        })
    }
}
