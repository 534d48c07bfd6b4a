//! The errors of every store in this crate.

use std::{
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use selvage_ledger::BlockNumber;

use crate::format::{Format, RECORD_BYTES_MAX};

/// The result of a storage call.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a storage call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The disk failed or is full. Opening the store again may help.
    #[error("cannot {action} {}", path.display())]
    Io {
        /// The operation that failed, such as `sync`.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// Another process holds the directory's lock.
    #[error("{} is in use by another process; stop it, or choose another directory", .0.display())]
    Locked(PathBuf),
    /// Bytes that had been synced have changed. The file is left as it was found.
    #[error("{} is damaged at byte {offset}: {what}", path.display())]
    Corrupt {
        /// The file that the error concerns.
        path: PathBuf,
        /// The offset at which the damage starts.
        offset: u64,
        /// A description of the damage.
        what: &'static str,
    },
    /// A file that had been synced is missing.
    #[error("{} is missing, but the other files show that it existed", .0.display())]
    Missing(PathBuf),
    /// A log is missing a segment other than its newest.
    #[error("{records} {} to {} are missing, from {} on", numbers.start, numbers.end - 1, path.display())]
    Gap {
        /// The first file that is missing.
        path: PathBuf,
        /// The word for the log's records in the message, such as `blocks`.
        records: &'static str,
        /// The numbers of the missing records.
        numbers: Range<u64>,
    },
    /// A later release wrote the file, which is left as it was found.
    #[error(
        "{} has {} format {found}, and this release reads up to {}; use a newer release",
        path.display(), format.name, format.version
    )]
    Newer {
        /// The file that the error concerns.
        path: PathBuf,
        /// The format that this release writes.
        format: Format,
        /// The file's version.
        found: u32,
    },
    /// An earlier write failed, so the content of the disk is unknown. The store accepts no more
    /// writes until it is opened again.
    #[error("{} accepts no more writes, because an earlier write failed", .0.display())]
    Halted(PathBuf),
    /// The block to append is not the next one. The value is the expected number.
    #[error("the block store expects block {0} next")]
    OutOfOrder(BlockNumber),
    /// The record has more than [`Log::RECORD_BYTES_MAX`](crate::Log::RECORD_BYTES_MAX) bytes.
    #[error("a record of {0} bytes is over the limit of {RECORD_BYTES_MAX}")]
    TooLarge(usize),
}

impl Error {
    /// Returns the path of the damaged or missing file, if this error reports one. Retrying cannot
    /// fix such an error.
    pub fn damaged_path(&self) -> Option<&Path> {
        match self {
            Self::Corrupt { path, .. } | Self::Missing(path) | Self::Gap { path, .. } => Some(path),
            _ => None,
        }
    }

    /// Returns whether the store or file does not exist at all.
    pub fn is_not_found(&self) -> bool {
        use io::ErrorKind::{NotADirectory, NotFound};
        matches!(self, Self::Io { source, .. } if matches!(source.kind(), NotFound | NotADirectory))
    }
}
