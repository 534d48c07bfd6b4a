//! The file system operations that storage needs. They are traits so that tests can supply a disk
//! that fails.

use std::{fmt::Debug, io, path::Path};

/// A file system. A file's bytes are durable after [`File::sync`], and its name after
/// [`Disk::sync_directory`] of its parent; a power cut may undo anything else.
pub trait Disk: Debug + Send + Sync {
    /// Creates a directory and its parents, durably.
    fn create_directory(&self, path: &Path) -> io::Result<()>;
    /// Lists the names in a directory, in any order.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    /// Makes the creations, renames and removals in a directory durable.
    fn sync_directory(&self, path: &Path) -> io::Result<()>;
    /// Opens a file.
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>>;
    /// Renames a file within its directory. If `to` exists, it is replaced atomically.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file's name. Handles that are already open can still read the file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Returns the metadata that distinguishes a file from a copy of it.
    fn inode(&self, path: &Path) -> io::Result<Inode>;
    /// Takes an exclusive lock, which is released when the result is dropped or the process ends.
    /// Fails with `WouldBlock` if the lock is already held.
    fn lock(&self, path: &Path) -> io::Result<Lock>;
}

/// File metadata that distinguishes a file from a copy of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inode {
    /// The inode number. The file system may reuse it once the file is removed.
    pub number: u64,
    /// When the file was created, in nanoseconds since 1970. It is 0 if the file system does not
    /// record this.
    pub created_nanos: u64,
    /// When the file's content last changed (`mtime`). A program that copies the file may set this
    /// to any time.
    pub modified_nanos: u64,
    /// When the file's content, name or owner last changed (`ctime`).
    pub changed_nanos: u64,
}

/// What a file is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reading a file that exists.
    Read,
    /// Reading and writing a file that exists.
    Write,
    /// Reading and writing a file that starts out empty.
    Create,
}

/// An open file.
pub trait File: Send + Sync {
    /// Returns the file's size in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Reads exactly enough bytes to fill `buffer`, starting at `offset`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes `bytes` at `offset`. A failed call may have written some of them.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Truncates the file to `size` bytes.
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Makes the file's content durable. Fails if the file has been removed or replaced since it
    /// was opened, because a restart would not find the content.
    fn sync(&self) -> io::Result<()>;
}

/// A file lock, which is released when it is dropped.
pub type Lock = Box<dyn Send + Sync>;
