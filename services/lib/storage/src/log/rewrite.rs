//! Replacing records that a log already holds, in order to change or repair them.

use std::ops::Range;

use bytes::Bytes;

use super::{
    Log,
    frame::Header,
    segment::{self, Active},
};
use crate::{Error, Format, Result, disk::Access};

impl Log {
    /// Calls `change` for each record, and durably replaces the record if `change` returns a new
    /// one. Record numbers do not change. For a damaged record `change` receives `None`, and if it
    /// returns no replacement, that whole segment is left unchanged.
    ///
    /// Each segment is replaced atomically, so a crash leaves some segments rewritten and the rest
    /// unchanged. Readers see each record in either its old or its new form.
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

    /// Does what [`Self::rewrite`] does, for only the segment that holds record `number`. It fails if
    /// a record there is damaged. Returns the number that follows the segment's last record.
    pub fn rewrite_segment(
        &mut self,
        number: u64,
        change: impl Fn(u64, &Bytes) -> Option<Vec<u8>>,
    ) -> Result<u64> {
        self.sync()?;
        let (numbers, is_closed) = {
            let segments = self.reader.0.segments.read();
            match number < segments.active.first {
                true => (segments.closed_range(number), true),
                false => (segments.active.first..segments.active.next(), false),
            }
        };
        let (mut records, mut is_changed) = (Vec::new(), false);
        for number in numbers.clone() {
            let old =
                self.reader.read(number)?.ok_or_else(|| self.reader.gap(number..numbers.end))?;
            let new = change(number, &old);
            is_changed |= new.is_some();
            records.push(new.map_or(old, Bytes::from));
        }
        if is_changed {
            self.replace_segment(numbers.start, &records, is_closed)?;
        }
        Ok(numbers.end)
    }

    /// Returns the numbers of the records that [`Self::repair`] needs in order to repair record
    /// `number`, which must be within the log. They are the records of its segment, or of the
    /// missing segments that held it. If that segment is the active one, this closes it.
    pub fn prepare_repair(&self, number: u64) -> Result<Range<u64>> {
        if number >= self.reader.0.active(|active| active.first) {
            self.close_segment()?;
        }
        if let Err(Error::Gap { numbers, .. }) = self.reader.read(number) {
            return Ok(numbers);
        }
        Ok(self.reader.0.segments.read().closed_range(number))
    }

    /// Replaces the segment that starts at record `first` with `records`, atomically and durably.
    /// Appends and reads can continue meanwhile. `records` must be the range that
    /// [`Self::prepare_repair`] returned, or a prefix of it, in which case the rest are missing
    /// afterwards.
    pub fn repair(&self, first: u64, records: &[Bytes]) -> Result<()> {
        self.replace_segment(first, records, true)
    }

    fn replace_segment(&self, first: u64, records: &[Bytes], is_closed: bool) -> Result<()> {
        self.change(|shared| {
            let version = shared.active(|active| active.version);
            let (mut bytes, mut table) = (Format { version, ..shared.format }.header(), Vec::new());
            for (number, record) in (first..).zip(records) {
                // The file is synced before it is renamed, so each header can state that everything
                // before it is synced.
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
