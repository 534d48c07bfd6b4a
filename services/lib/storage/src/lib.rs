//! What a node keeps on its volume, over one small [`Disk`] trait.
//!
//! A [`Log`] is a sequence of numbered records. The journal is one, and so is the [`BlockStore`].
//! An [`Index`] finds things in logs, and can be rebuilt from them.
//! Every file starts with its [`Format`]'s name and version, and every byte read is checksummed.
//! All calls block: async callers use a thread of their own or `spawn_blocking`.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod blocks;
mod directory;
pub mod disk;
mod format;
mod index;
mod log;

use std::{
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use selvage_ledger::BlockNumber;

pub use blocks::{BlockReader, BlockStore};
pub use directory::Directory;
pub use disk::{Disk, RealDisk};
pub use format::Format;
pub use index::Index;
pub use log::{Log, LogReader};

/// The result of a storage call.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a storage call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The disk failed or is full. Opening the store again may help.
    #[error("cannot {action} {}", path.display())]
    Io {
        /// What was tried, such as `sync`.
        action: &'static str,
        /// On what.
        path: PathBuf,
        /// What the disk said.
        source: io::Error,
    },
    /// Somebody else writes there.
    #[error("{} is in use by another process; stop it, or choose another directory", .0.display())]
    Locked(PathBuf),
    /// Bytes that were once synced have changed. The file is left as it was found.
    #[error("{} is damaged at byte {offset}: {what}", path.display())]
    Corrupt {
        /// The file.
        path: PathBuf,
        /// Where the damaged part starts.
        offset: u64,
        /// What is wrong there.
        what: &'static str,
    },
    /// A file that was once synced is gone.
    #[error("{} is missing, and the other files show that it was there", .0.display())]
    Missing(PathBuf),
    /// A segment is gone from before a log's newest.
    #[error("{records} {} to {} are missing, from {} on", numbers.start, numbers.end - 1, path.display())]
    Gap {
        /// The first file that is missing.
        path: PathBuf,
        /// What the log's records are called.
        records: &'static str,
        /// Those that it lacks.
        numbers: Range<u64>,
    },
    /// A later release wrote the file, which is left as it was found.
    #[error(
        "{} has {} format {found}, and this release reads up to {}; use a newer release",
        path.display(), format.name, format.version
    )]
    Newer {
        /// The file.
        path: PathBuf,
        /// What this release writes.
        format: Format,
        /// The file's version.
        found: u32,
    },
    /// After a failed write nobody knows what the disk holds, until the store is opened again.
    #[error("{} takes no writes after a failed one", .0.display())]
    Halted(PathBuf),
    /// The block is not the next one.
    #[error("the block store expects block {0} next")]
    OutOfOrder(BlockNumber),
    /// The record is over [`Log::RECORD_BYTES_MAX`].
    #[error("a record of {0} bytes is over the limit of {max}", max = Log::RECORD_BYTES_MAX)]
    TooLarge(usize),
}

impl Error {
    /// The file that has changed or is gone, if that is the error. Trying again cannot help then.
    pub fn damaged_path(&self) -> Option<&Path> {
        match self {
            Self::Corrupt { path, .. } | Self::Missing(path) | Self::Gap { path, .. } => Some(path),
            _ => None,
        }
    }

    /// Whether there is no such store or file at all.
    pub fn is_not_found(&self) -> bool {
        use io::ErrorKind::{NotADirectory, NotFound};
        matches!(self, Self::Io { source, .. } if matches!(source.kind(), NotFound | NotADirectory))
    }
}
