//! A segment: one file of a log, named after the number of its first record.
//!
//! A segment holds a format header followed by frames. When it is full, it is closed by appending a
//! table of the frames' offsets, four bytes each. An old record can therefore be found without a
//! scan and without an index in memory.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::frame::{self, Header};
use crate::{
    Directory, Format, Result, directory::OpenFile, disk::Access, format::RECORD_BYTES_MAX,
};

pub(super) fn name(first: u64) -> String {
    format!("{first:020}.log")
}

/// Returns the number of the first record of each segment in `directory`, in order.
pub(super) fn list(directory: &Directory) -> Result<Vec<u64>> {
    let names = directory.list()?;
    Ok(names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect())
}

/// The last segment of a log, to which records are appended.
pub(super) struct Active {
    pub(super) file: Arc<OpenFile>,
    /// The format version in the segment's header.
    pub(super) version: u32,
    pub(super) first: u64,
    pub(super) offsets: Vec<u32>,
    pub(super) end: u32,
}

impl Active {
    pub(super) fn create(directory: &Directory, format: Format, first: u64) -> Result<Self> {
        directory.publish(&name(first), |file| file.write(0, &format.header()))?;
        Self::open(directory, format, first, Access::Write)
    }

    /// Reads and checks the whole segment. With write access, it also truncates a torn write at the
    /// end and syncs the rest.
    pub(super) fn open(
        directory: &Directory,
        format: Format,
        first: u64,
        access: Access,
    ) -> Result<Self> {
        let file = directory.open(&name(first), access)?;
        let (bytes, version) = file.read_all(format)?;
        let frame::Scan { offsets, end, synced } =
            frame::scan(&bytes, first).map_err(|offset| {
                file.corrupt(offset.into(), "a record that was synced has changed")
            })?;
        if access == Access::Write {
            // After a failed sync, Linux can return cached bytes that it will never write to disk.
            // Writing them again makes the next sync include them.
            file.write(synced.into(), &bytes[synced as usize..end as usize])?;
            file.truncate(end.into())?;
            file.sync()?;
            mark(&file, end, end);
        }
        Ok(Self { file: Arc::new(file), version, first, offsets, end })
    }

    /// Durably writes `format` to the segment's header, if it is a later version than the current
    /// one.
    pub(super) fn upgrade(&mut self, format: Format) -> Result<()> {
        if format.version > self.version {
            self.file.write(0, &format.header())?;
            self.file.sync()?;
            self.version = format.version;
        }
        Ok(())
    }

    /// Returns the number that the next record will get.
    pub(super) fn next(&self) -> u64 {
        self.first + self.offsets.len() as u64
    }

    /// Encodes the table of offsets that is appended when the segment is closed.
    pub(super) fn table(&self) -> Vec<u8> {
        self.offsets.iter().flat_map(|offset| offset.to_le_bytes()).collect()
    }
}

/// Writes a sync mark at the segment's `end`, which records that the first `synced` bytes are
/// durable.
pub(super) fn mark(file: &OpenFile, end: u32, synced: u32) {
    // A failure is ignored: the records are durable without the mark, and if the disk is full, the
    // next append reports it.
    let _ = file.write(end.into(), &Header::mark(synced).encode(end));
}

/// Returns the offset of a record in a closed segment. `from_end` counts back from the segment's
/// end, and is 1 for its last record.
pub(super) fn look_up(file: &OpenFile, format: Format, from_end: u64) -> Result<u32> {
    file.check_format(format, &file.read(0, Format::HEADER_BYTES)?)?;
    let entry = file.size()?.saturating_sub(from_end.saturating_mul(4));
    Ok(file.read(entry, 4)?.as_slice().get_u32_le())
}

/// Returns the number that follows the last record of a closed segment whose first record is
/// `first`. Returns `None` if the end of the file is damaged.
pub(super) fn end(file: &OpenFile, format: Format, first: u64) -> Option<u64> {
    let offset = look_up(file, format, 1).ok()?;
    let last = Header::decode(&file.read(offset.into(), frame::HEADER_BYTES).ok()?, offset)?;
    let table_bytes = 4 * (last.number.checked_sub(first)? + 1);
    let frames_end = u64::from(offset) + frame::HEADER_BYTES as u64 + u64::from(last.length);
    (frames_end + table_bytes == file.size().ok()?).then_some(last.number + 1)
}

/// Reads the frame at `offset`, and checks that it is intact and holds record `number`.
pub(super) fn read(file: &OpenFile, offset: u32, number: u64) -> Result<Bytes> {
    let damaged = || file.corrupt(offset.into(), "a record has changed or is missing");
    let header = Header::decode(&file.read(offset.into(), frame::HEADER_BYTES)?, offset)
        .filter(|header| header.number == number)
        .filter(|header| header.length as usize <= RECORD_BYTES_MAX)
        .ok_or_else(damaged)?;
    let record =
        file.read(u64::from(offset) + frame::HEADER_BYTES as u64, header.length as usize)?;
    if header.matches(&record) { Ok(record.into()) } else { Err(damaged()) }
}
