//! The frame format, and the scan that distinguishes a torn write from corruption. This file does
//! no I/O.
//!
//! A frame is a header followed by a record. Each header records how much of its segment had been
//! synced when the frame was written. If a later header shows that damaged bytes had been synced,
//! the damage is corruption. Any other damage is a write that a crash interrupted, and that write
//! was never acknowledged.

use bytes::{Buf, BufMut};
use crc32c::{crc32c, crc32c_append};

use crate::Format;

pub(super) const HEADER_BYTES: usize = 24;

/// The value of `length` that identifies a sync mark, which is a header without a record. A mark is
/// written after each sync, so that the last records also have a later header. The next frame
/// overwrites it.
const MARK: u32 = u32::MAX;

pub(super) struct Header {
    pub(super) length: u32,
    synced: u32,
    pub(super) number: u64,
    checksum: u32,
}

impl Header {
    pub(super) fn of(record: &[u8], number: u64, synced: u32) -> Self {
        Self { length: record.len() as u32, synced, number, checksum: crc32c(record) }
    }

    pub(super) fn mark(synced: u32) -> Self {
        Self { length: MARK, synced, number: 0, checksum: 0 }
    }

    pub(super) fn matches(&self, record: &[u8]) -> bool {
        crc32c(record) == self.checksum
    }

    /// Encodes the header. Its checksum is seeded with `offset`, so the header is valid only at
    /// that position in a file.
    pub(super) fn encode(&self, offset: u32) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEADER_BYTES);
        bytes.put_u32_le(self.length);
        bytes.put_u32_le(self.synced);
        bytes.put_u64_le(self.number);
        bytes.put_u32_le(self.checksum);
        bytes.put_u32_le(crc32c_append(offset, &bytes));
        bytes
    }

    pub(super) fn decode(bytes: &[u8], offset: u32) -> Option<Self> {
        let (mut fields, own) = bytes.get(..HEADER_BYTES)?.split_last_chunk()?;
        (crc32c_append(offset, fields) == u32::from_le_bytes(*own)).then(|| Self {
            length: fields.get_u32_le(),
            synced: fields.get_u32_le(),
            number: fields.get_u64_le(),
            checksum: fields.get_u32_le(),
        })
    }
}

/// The intact records that [`scan`] found in a segment.
pub(super) struct Scan {
    /// The offset of each record's frame.
    pub(super) offsets: Vec<u32>,
    /// The offset at which the last intact frame ends.
    pub(super) end: u32,
    /// How many bytes of the segment are known to have been synced.
    pub(super) synced: u32,
}

/// Finds the intact records in a segment whose first record has the number `first`. If the segment
/// is corrupt, the error is the offset of the corruption.
pub(super) fn scan(segment: &[u8], first: u64) -> Result<Scan, u32> {
    let header_at = |offset: u32| Header::decode(segment.get(offset as usize..)?, offset);
    let start = Format::HEADER_BYTES as u32;
    let mut scan = Scan { offsets: Vec::new(), end: start, synced: start };
    while let Some(header) = header_at(scan.end) {
        scan.synced = header.synced.min(scan.end);
        let record = segment[scan.end as usize + HEADER_BYTES..].get(..header.length as usize);
        if !record.is_some_and(|record| header.matches(record)) {
            break;
        }
        if header.number != first + scan.offsets.len() as u64 {
            return Err(scan.end);
        }
        scan.offsets.push(scan.end);
        scan.end += HEADER_BYTES as u32 + header.length;
    }
    let proves_synced =
        |at| header_at(at).is_some_and(|later| (scan.end + 1..=at).contains(&later.synced));
    if (scan.end + 1..segment.len() as u32).any(proves_synced) { Err(scan.end) } else { Ok(scan) }
}
