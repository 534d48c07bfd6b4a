//! The little of a file system that storage needs, so that tests can supply one that fails.

mod real;

use std::{fmt::Debug, io, path::Path};

pub use real::RealDisk;

/// A file system. A file's bytes are durable after [`File::sync`], and its name after
/// [`Disk::sync_directory`] of its parent; a power cut may undo anything else.
pub trait Disk: Debug + Send + Sync {
    /// Makes a directory and its parents, durably.
    fn create_directory(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory, in any order.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    /// Makes a directory's names durable.
    fn sync_directory(&self, path: &Path) -> io::Result<()>;
    /// Opens a file.
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>>;
    /// Renames a file within its directory, replacing any other in one step.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file's name. Those who have it open can still read it.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// What tells a file from a copy of it.
    fn inode(&self, path: &Path) -> io::Result<Inode>;
    /// Takes a lock that lasts as long as the value or the process. `WouldBlock` if it is taken.
    fn lock(&self, path: &Path) -> io::Result<Lock>;
}

/// What a file system knows about a file, by which it can be told from a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inode {
    /// Its number, which a later file may get once this one is removed.
    pub number: u64,
    /// When it was made, in nanoseconds since 1970. It is 0 where the file system does not say.
    pub created_nanos: u64,
    /// When its bytes last changed. A program that copies the file may set this to any time.
    pub modified_nanos: u64,
    /// When its bytes, its name or its owner last changed.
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
    /// Its size in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer` from `offset`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes `bytes` at `offset`. A failed call may have written some of them.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Cuts it to `size` bytes.
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Makes its bytes durable. Fails if its path now names another file or none, since a restart
    /// would not find them.
    fn sync(&self) -> io::Result<()>;
}

/// A lock, released when dropped.
pub type Lock = Box<dyn Send + Sync>;
