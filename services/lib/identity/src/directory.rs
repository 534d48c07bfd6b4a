//! Reads and writes the directory that holds a chain's identity. Every function performs blocking
//! I/O.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::Path,
};

use crate::{ChainIdentity, Error, file};

impl ChainIdentity {
    /// Loads an identity from a directory, such as a mounted Secret.
    pub fn read(directory: &Path) -> Result<Self, Error> {
        Self::from_files(&read_files(directory)?).map_err(Error::in_file(directory.display()))
    }

    /// Loads the identity in `directory` again. Returns `None` if its files are still this one's.
    pub fn read_if_changed(&self, directory: &Path) -> Result<Option<Self>, Error> {
        let changed = Some(read_files(directory)?).filter(|files| *files != self.files.0);
        let identity = changed.map(|files| Self::from_files(&files)).transpose();
        identity.map_err(Error::in_file(directory.display()))
    }

    /// Writes the files to `directory`, which must be absent or empty. The write is atomic and
    /// durable, and only the current user can read the files.
    pub fn write(&self, directory: &Path) -> Result<(), Error> {
        let write = || {
            let directory = std::path::absolute(directory)?;
            let parent = directory.parent().unwrap_or(&directory);
            fs::create_dir_all(parent)?;
            let private = Permissions::from_mode(0o700);
            let draft = tempfile::Builder::new().permissions(private).tempdir_in(parent)?;
            for (name, content) in &self.files.0 {
                let path = draft.path().join(name);
                let mut file =
                    File::options().write(true).create_new(true).mode(0o600).open(path)?;
                file.write_all(content)?;
                file.sync_all()?;
            }
            File::open(&draft)?.sync_all()?;
            fs::rename(&draft, &directory)?;
            File::open(parent)?.sync_all()
        };
        write().map_err(Error::at(directory))
    }

    /// Applies `change` to the identity in `directory`, durably, and returns the result. The
    /// directory is locked meanwhile, so that two processes cannot lose each other's keys. After a
    /// crash it holds a usable identity with every key that it had before.
    pub fn update(
        directory: &Path,
        change: impl FnOnce(&Self) -> Result<Self, Error>,
    ) -> Result<Self, Error> {
        let lock = File::open(directory).and_then(|lock| lock.lock().map(|()| lock));
        let lock = lock.map_err(Error::at(directory))?;
        let old = Self::read(directory)?;
        let new = change(&old)?;
        for name in file::ALL.into_iter().rev() {
            let written = match new.files.0.get(name) {
                content if content == old.files.0.get(name) => continue,
                Some(content) => replace(directory, name, content),
                None => fs::remove_file(directory.join(name)),
            };
            let synced = written.and_then(|()| lock.sync_all());
            synced.map_err(|error| Error::Write(directory.join(name), error))?;
        }
        Ok(new)
    }
}

fn read_files(directory: &Path) -> Result<BTreeMap<String, Vec<u8>>, Error> {
    fs::metadata(directory).map_err(Error::at(directory))?;
    let mut files = BTreeMap::new();
    for name in file::ALL {
        match fs::read(directory.join(name)) {
            Ok(content) => drop(files.insert(name.into(), content)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(Error::Io(directory.join(name), error)),
        }
    }
    Ok(files)
}

/// Replaces or creates one file atomically. It keeps the file's owner and mode, and a new file gets
/// those of the orderer's key, so that the services can still read it.
fn replace(directory: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let path = directory.join(name);
    let model = fs::metadata(&path).or_else(|_| fs::metadata(directory.join(file::ORDERER_KEY)))?;
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    draft.write_all(content)?;
    let own = draft.as_file().metadata()?;
    if (own.uid(), own.gid()) != (model.uid(), model.gid()) {
        fchown(draft.as_file(), Some(model.uid()), Some(model.gid()))?;
    }
    draft.as_file().set_permissions(model.permissions())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}
