//! File operations within one directory of a [`Disk`]. Every error names the file that it concerns.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use prost::Message;

use crate::{
    Disk, Error, Format, Result,
    disk::{Access, File, Inode, Lock},
    format::{checksummed, verified},
    real_disk::RealDisk,
};

const LOCK: &str = "lock";
/// The suffix that [`Directory::set_aside`] adds to a file's name.
const SET_ASIDE: &str = ".damaged";

/// A directory on a disk. It need not exist yet.
#[derive(Clone, Debug)]
pub struct Directory {
    disk: Arc<dyn Disk>,
    path: PathBuf,
}

impl Directory {
    /// Refers to the directory `path` on `disk`.
    pub fn new(disk: impl Disk + 'static, path: impl Into<PathBuf>) -> Self {
        Self { disk: Arc::new(disk), path: path.into() }
    }

    /// Refers to the directory `path` on the machine's own file system.
    pub fn real(path: impl Into<PathBuf>) -> Self {
        Self::new(RealDisk, path)
    }

    /// Returns the subdirectory `name`.
    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        Self { disk: Arc::clone(&self.disk), path: self.path.join(name) }
    }

    /// Returns the directory's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates the directory if necessary, and locks it against other writers until the lock is
    /// dropped.
    pub fn own(&self) -> Result<Lock> {
        self.disk.create_directory(&self.path).map_err(failed("create", &self.path))?;
        let path = self.path.join(LOCK);
        self.disk.lock(&path).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => Error::Locked(self.path.clone()),
            _ => failed("lock", &path)(error),
        })
    }

    /// Lists the names in the directory, in sorted order.
    pub fn list(&self) -> Result<Vec<String>> {
        let mut names = self.disk.list(&self.path).map_err(failed("list", &self.path))?;
        names.sort();
        Ok(names)
    }

    /// Replaces the content of the file `name` with `message`, atomically and durably.
    pub fn save(&self, name: &str, format: Format, message: &impl Message) -> Result<()> {
        let bytes = [format.header(), checksummed(message.encode_to_vec())].concat();
        self.publish(name, |file| file.write(0, &bytes))
    }

    /// Reads the message that [`Self::save`] last wrote to the file `name`. Returns `None` if there
    /// is no such file.
    pub fn load<M: Message + Default>(&self, name: &str, format: Format) -> Result<Option<M>> {
        let file = match self.open(name, Access::Read) {
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => {
                return Ok(None);
            }
            file => file?,
        };
        let (bytes, _) = file.read_all(format)?;
        let message = verified(&bytes[Format::HEADER_BYTES..]).and_then(|it| M::decode(it).ok());
        let damaged = || file.corrupt(Format::HEADER_BYTES as u64, "its checksum is wrong");
        message.ok_or_else(damaged).map(Some)
    }

    /// Returns the inode of the file `name`, or `None` if there is no such file.
    pub fn inode(&self, name: &str) -> Result<Option<Inode>> {
        let path = self.path.join(name);
        match self.disk.inode(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            inode => inode.map(Some).map_err(failed("read", &path)),
        }
    }

    /// Renames each file for which `chosen` returns true, so that no store finds it any more. Files
    /// are renamed in descending order, so that a crash cannot leave a gap in a log.
    pub fn set_aside(&self, chosen: impl Fn(&str) -> bool) -> Result<()> {
        for name in self.list()?.iter().rev() {
            if name != LOCK && !name.ends_with(SET_ASIDE) && chosen(name) {
                let (from, to) = (self.path.join(name), self.path.join(name.clone() + SET_ASIDE));
                self.disk.rename(&from, &to).map_err(failed("rename", &from))?;
                self.sync()?;
            }
        }
        Ok(())
    }

    /// Removes the files that have been set aside.
    pub fn remove_set_aside(&self) -> Result<()> {
        let names = self.list()?;
        names.iter().filter(|name| name.ends_with(SET_ASIDE)).try_for_each(|name| self.remove(name))
    }

    /// Creates or replaces the file `name` atomically: `write` fills a temporary file, which is
    /// then synced and renamed.
    pub(crate) fn publish(
        &self,
        name: &str,
        write: impl FnOnce(&OpenFile) -> Result<()>,
    ) -> Result<()> {
        let temporary = self.open(&format!("{name}.draft"), Access::Create)?;
        write(&temporary)?;
        temporary.sync()?;
        let renamed = self.disk.rename(&temporary.path, &self.path.join(name));
        renamed.map_err(failed("rename", &temporary.path))?;
        self.sync()
    }

    pub(crate) fn open(&self, name: &str, access: Access) -> Result<OpenFile> {
        let path = self.path.join(name);
        Ok(OpenFile { file: self.disk.open(&path, access).map_err(failed("open", &path))?, path })
    }

    /// Removes a file and syncs the directory, so that successive removals reach the disk in order.
    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        self.disk.remove(&path).map_err(failed("remove", &path))?;
        self.sync()
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.disk.sync_directory(&self.path).map_err(failed("sync", &self.path))
    }
}

/// An open file together with its path, which its errors name.
pub(crate) struct OpenFile {
    file: Box<dyn File>,
    path: PathBuf,
}

impl OpenFile {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn size(&self) -> Result<u64> {
        self.file.size().map_err(failed("read", &self.path))
    }

    pub(crate) fn read(&self, offset: u64, count: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        match self.file.read_at(offset, &mut bytes) {
            Ok(()) => Ok(bytes),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(self.corrupt(offset, "it is truncated"))
            }
            Err(error) => Err(failed("read", &self.path)(error)),
        }
    }

    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_at(offset, bytes).map_err(failed("write", &self.path))
    }

    pub(crate) fn truncate(&self, size: u64) -> Result<()> {
        self.file.truncate(size).map_err(failed("truncate", &self.path))
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.file.sync().map_err(failed("sync", &self.path))
    }

    /// Checks that this file, which starts with `bytes`, has `format`. Returns the file's version.
    pub(crate) fn check_format(&self, format: Format, bytes: &[u8]) -> Result<u32> {
        match format.version_in(bytes) {
            Some(found) if found <= format.version => Ok(found),
            Some(found) => Err(Error::Newer { path: self.path.clone(), format, found }),
            None => Err(self.corrupt(0, "its format header is not valid")),
        }
    }

    /// Reads the whole file, up to 4 GiB, and checks its format. Returns its bytes and its version.
    pub(crate) fn read_all(&self, format: Format) -> Result<(Vec<u8>, u32)> {
        let bytes = self.read(0, self.size()?.min(u32::MAX.into()) as usize)?;
        self.check_format(format, &bytes).map(|version| (bytes, version))
    }

    /// Returns an error which says that this file is damaged at `offset`.
    pub(crate) fn corrupt(&self, offset: u64, what: &'static str) -> Error {
        Error::Corrupt { path: self.path.clone(), offset, what }
    }
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { action, path: path.into(), source }
}
