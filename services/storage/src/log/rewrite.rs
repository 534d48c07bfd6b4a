//! Changing records that a log already holds.

use bytes::Bytes;

use super::{
    Log,
    frame::Header,
    segment::{self, Active},
};
use crate::{Error, Format, Result, disk::Access};

impl Log {
    /// Durably replaces each record for which `change` gives another. Numbers stay as they are.
    /// For a damaged record `change` gets `None`, and the record becomes empty unless it gives another.
    ///
    /// A segment is replaced in one step, so a crash leaves some segments changed and the others as
    /// they were. Readers get each record in its old or its new form.
    pub fn rewrite(&mut self, change: impl Fn(Option<&Bytes>) -> Option<Vec<u8>>) -> Result<()> {
        self.sync()?;
        let mut firsts = self.reader.0.segments.read().closed.clone();
        let (newest, end) = self.reader.0.active(|active| (active.first, active.next()));
        firsts.extend([newest, end]);
        for (place, &[first, end]) in firsts.array_windows().enumerate() {
            let (mut records, mut is_changed) = (Vec::new(), false);
            for number in first..end {
                let old = match self.reader.read(number) {
                    Err(Error::Corrupt { .. }) => None,
                    read => read?,
                };
                let new = change(old.as_ref());
                is_changed |= new.is_some() || old.is_none();
                records.push(new.map(Bytes::from).or(old).unwrap_or_default());
            }
            if is_changed {
                self.replace_segment(first, &records, place + 2 < firsts.len())?;
            }
        }
        Ok(())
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
            if !is_closed {
                let active = Active::open(&shared.directory, shared.format, first, Access::Write)?;
                *self.synced.lock() = active.end;
                shared.segments.write().active = active;
            }
            Ok(())
        })
    }
}
