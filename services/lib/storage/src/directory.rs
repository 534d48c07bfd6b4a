//! A place on a [`Disk`], whose errors name their file.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use prost::Message;

use crate::{
    Disk, Error, Format, RealDisk, Result,
    disk::{Access, File, Inode, Lock},
    format::{checksummed, verified},
};

const LOCK: &str = "lock";
/// How the name of a file ends that has been set aside.
const SET_ASIDE: &str = ".damaged";

/// A directory on a disk. It need not exist yet.
#[derive(Clone, Debug)]
pub struct Directory {
    disk: Arc<dyn Disk>,
    path: PathBuf,
}

impl Directory {
    /// `path` on `disk`.
    pub fn new(disk: impl Disk + 'static, path: impl Into<PathBuf>) -> Self {
        Self { disk: Arc::new(disk), path: path.into() }
    }

    /// `path` on the machine's own file system.
    pub fn real(path: impl Into<PathBuf>) -> Self {
        Self::new(RealDisk, path)
    }

    /// Its subdirectory `name`.
    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        Self { disk: Arc::clone(&self.disk), path: self.path.join(name) }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes it if need be, and becomes its one writer for as long as the lock lives.
    pub fn own(&self) -> Result<Lock> {
        self.disk.create_directory(&self.path).map_err(failed("create", &self.path))?;
        let path = self.path.join(LOCK);
        self.disk.lock(&path).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => Error::Locked(self.path.clone()),
            _ => failed("lock", &path)(error),
        })
    }

    /// The names in it, sorted.
    pub fn list(&self) -> Result<Vec<String>> {
        let mut names = self.disk.list(&self.path).map_err(failed("list", &self.path))?;
        names.sort();
        Ok(names)
    }

    /// Makes `message` the content of the file `name`, durably and in one step.
    pub fn save(&self, name: &str, format: Format, message: &impl Message) -> Result<()> {
        let bytes = [format.header(), checksummed(message.encode_to_vec())].concat();
        self.publish(name, |file| file.write(0, &bytes))
    }

    /// What [`Self::save`] last wrote there, if anything.
    pub fn load<M: Message + Default>(&self, name: &str, format: Format) -> Result<Option<M>> {
        let file = match self.open(name, Access::Read) {
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => {
                return Ok(None);
            }
            file => file?,
        };
        let bytes = file.read(0, file.size()? as usize)?;
        format.check(&file, &bytes)?;
        let message = verified(&bytes[Format::HEADER_BYTES..]).and_then(|it| M::decode(it).ok());
        let damaged = || file.corrupt(Format::HEADER_BYTES as u64, "its checksum is wrong");
        message.ok_or_else(damaged).map(Some)
    }

    /// The inode of the file `name`, if there is such a file.
    pub fn inode(&self, name: &str) -> Result<Option<Inode>> {
        let path = self.path.join(name);
        match self.disk.inode(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            inode => inode.map(Some).map_err(failed("read", &path)),
        }
    }

    /// Renames the files whose names are `chosen`, so that no store finds them any more. The last goes
    /// first, so that a crash leaves no gap in a log.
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

    /// Makes the file `name` from what `write` writes. A crash leaves it whole or as it was.
    pub(crate) fn publish(
        &self,
        name: &str,
        write: impl FnOnce(&OpenFile) -> Result<()>,
    ) -> Result<()> {
        let draft = self.open(&format!("{name}.draft"), Access::Create)?;
        write(&draft)?;
        draft.sync()?;
        let renamed = self.disk.rename(&draft.path, &self.path.join(name));
        renamed.map_err(failed("rename", &draft.path))?;
        self.sync()
    }

    pub(crate) fn open(&self, name: &str, access: Access) -> Result<OpenFile> {
        let path = self.path.join(name);
        Ok(OpenFile { file: self.disk.open(&path, access).map_err(failed("open", &path))?, path })
    }

    /// Removes a file durably, so that removals reach the disk in their order.
    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        self.disk.remove(&path).map_err(failed("remove", &path))?;
        self.sync()
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.disk.sync_directory(&self.path).map_err(failed("sync", &self.path))
    }
}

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
                Err(self.corrupt(offset, "it ends too soon"))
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

    pub(crate) fn corrupt(&self, offset: u64, what: &'static str) -> Error {
        Error::Corrupt { path: self.path.clone(), offset, what }
    }
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { action, path: path.into(), source }
}
