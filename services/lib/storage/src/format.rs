//! The header with which every file starts: eight magic bytes that identify the kind of file, a
//! version, and a checksum of both.

use crc32c::crc32c;

/// The maximum size of a record in a log.
pub(crate) const RECORD_BYTES_MAX: usize = 1 << 30;

/// A kind of file, and the version of it that this release writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    /// The name of this kind of file in error messages.
    pub name: &'static str,
    /// The bytes with which every file of this kind starts.
    pub magic: [u8; 8],
    /// The version, which starts at 1. A file with a later version is refused.
    pub version: u32,
}

impl Format {
    pub(crate) const HEADER_BYTES: usize = 16;

    pub(crate) fn header(&self) -> Vec<u8> {
        checksummed([&self.magic[..], &self.version.to_le_bytes()].concat())
    }

    /// Returns the version in the header at the start of `bytes`, or `None` if that is not an intact
    /// header of this kind of file.
    pub(crate) fn version_in(&self, bytes: &[u8]) -> Option<u32> {
        let header = verified(bytes.get(..Self::HEADER_BYTES)?)?;
        Some(u32::from_le_bytes(header.strip_prefix(&self.magic)?.try_into().ok()?))
    }
}

/// Returns `bytes` followed by their CRC-32C.
pub(crate) fn checksummed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32c(&bytes).to_le_bytes());
    bytes
}

/// Checks and removes the checksum that [`checksummed`] added. Returns `None` if it does not match.
pub(crate) fn verified(bytes: &[u8]) -> Option<&[u8]> {
    let (content, checksum) = bytes.split_last_chunk()?;
    (crc32c(content) == u32::from_le_bytes(*checksum)).then_some(content)
}
