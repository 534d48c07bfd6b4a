//! The first bytes of every file: eight that say what it is, its version, and their checksum.

use crc32c::crc32c;

use crate::{Error, Result, directory::OpenFile};

/// A kind of file, and the version of it that this release writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    /// What messages call it.
    pub name: &'static str,
    /// The file's first bytes.
    pub magic: [u8; 8],
    /// From 1. Later versions are refused.
    pub version: u32,
}

impl Format {
    pub(crate) const HEADER_BYTES: usize = 16;

    pub(crate) fn header(&self) -> Vec<u8> {
        checksummed([&self.magic[..], &self.version.to_le_bytes()].concat())
    }

    /// Checks that `file`, which starts with `bytes`, has this format. Returns the file's version.
    pub(crate) fn check(&self, file: &OpenFile, bytes: &[u8]) -> Result<u32> {
        let header = bytes.get(..Self::HEADER_BYTES).and_then(verified);
        let version = header.and_then(|header| header.strip_prefix(&self.magic)?.try_into().ok());
        match version.map(u32::from_le_bytes) {
            Some(found) if found <= self.version => Ok(found),
            Some(found) => Err(Error::Newer { path: file.path().into(), format: *self, found }),
            None => Err(file.corrupt(0, "it does not start as a file of its kind does")),
        }
    }
}

/// `bytes`, followed by their CRC-32C.
pub(crate) fn checksummed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32c(&bytes).to_le_bytes());
    bytes
}

/// What [`checksummed`] was given, if it is intact.
pub(crate) fn verified(bytes: &[u8]) -> Option<&[u8]> {
    let (content, checksum) = bytes.split_last_chunk()?;
    (crc32c(content) == u32::from_le_bytes(*checksum)).then_some(content)
}
