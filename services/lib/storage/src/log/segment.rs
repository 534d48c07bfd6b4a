//! One file of a log, named after its first record's number.
//!
//! It holds a format header and frames. Once full, it is closed with a table of the frames'
//! offsets, four bytes each, so that finding an old record takes no memory and no scan.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::frame::{self, Header};
use crate::{Directory, Format, Result, directory::OpenFile, disk::Access};

pub(super) fn name(first: u64) -> String {
    format!("{first:020}.log")
}

/// The first numbers of the segments in `directory`, in order.
pub(super) fn list(directory: &Directory) -> Result<Vec<u64>> {
    let names = directory.list()?;
    Ok(names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect())
}

/// The last segment, which takes appends.
pub(super) struct Active {
    pub(super) file: Arc<OpenFile>,
    /// The version of the format that its header names.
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

    /// Reads and checks the whole segment. A writer also cuts off a torn tail, and makes the rest
    /// durable.
    pub(super) fn open(
        directory: &Directory,
        format: Format,
        first: u64,
        access: Access,
    ) -> Result<Self> {
        let file = directory.open(&name(first), access)?;
        let bytes = file.read(0, file.size()?.min(u32::MAX.into()) as usize)?;
        let version = format.check(&file, &bytes)?;
        let frame::Scan { offsets, end, synced } =
            frame::scan(&bytes, first).map_err(|offset| {
                file.corrupt(offset.into(), "a record that was synced has changed")
            })?;
        if access == Access::Write {
            // After a failed sync, Linux shows bytes that it will never save unless they are
            // written again.
            file.write(synced.into(), &bytes[synced as usize..end as usize])?;
            file.truncate(end.into())?;
            file.sync()?;
            mark(&file, end, end);
        }
        Ok(Self { file: Arc::new(file), version, first, offsets, end })
    }

    /// Durably makes its header name `format`, if that is a later version.
    pub(super) fn upgrade(&mut self, format: Format) -> Result<()> {
        if format.version > self.version {
            self.file.write(0, &format.header())?;
            self.file.sync()?;
            self.version = format.version;
        }
        Ok(())
    }

    /// The number of the next record.
    pub(super) fn next(&self) -> u64 {
        self.first + self.offsets.len() as u64
    }

    /// The table that closes it.
    pub(super) fn table(&self) -> Vec<u8> {
        self.offsets.iter().flat_map(|offset| offset.to_le_bytes()).collect()
    }
}

/// Leaves word at a segment's `end` of how much of it is `synced`.
pub(super) fn mark(file: &OpenFile, end: u32, synced: u32) {
    // The records are safe without it, and a disk that is too full for it fails the next append.
    let _ = file.write(end.into(), &Header::mark(synced).encode(end));
}

/// Where a closed segment keeps the record that is `from_end` before the next segment's first.
pub(super) fn look_up(file: &OpenFile, format: Format, from_end: u64) -> Result<u32> {
    format.check(file, &file.read(0, Format::HEADER_BYTES)?)?;
    let entry = file.size()?.saturating_sub(from_end.saturating_mul(4));
    Ok(file.read(entry, 4)?.as_slice().get_u32_le())
}

/// The number after the last record of a closed segment that starts with `first`, if its end is whole.
pub(super) fn end(file: &OpenFile, format: Format, first: u64) -> Option<u64> {
    let offset = look_up(file, format, 1).ok()?;
    let last = Header::decode(&file.read(offset.into(), frame::HEADER_BYTES).ok()?, offset)?;
    let table_bytes = 4 * (last.number.checked_sub(first)? + 1);
    let frames_end = u64::from(offset) + frame::HEADER_BYTES as u64 + u64::from(last.length);
    (frames_end + table_bytes == file.size().ok()?).then_some(last.number + 1)
}

pub(super) fn read(file: &OpenFile, offset: u32, number: u64) -> Result<Bytes> {
    let damaged = || file.corrupt(offset.into(), "a record has changed or is missing");
    let header = Header::decode(&file.read(offset.into(), frame::HEADER_BYTES)?, offset)
        .filter(|header| header.number == number)
        .filter(|header| header.length as usize <= super::Log::RECORD_BYTES_MAX)
        .ok_or_else(damaged)?;
    let record =
        file.read(u64::from(offset) + frame::HEADER_BYTES as u64, header.length as usize)?;
    if header.matches(&record) { Ok(record.into()) } else { Err(damaged()) }
}
