//! The embedded store's directory: its lock, its format file, and checks on fjall's files.
//!
//! ```text
//! format           the version of the stored formats
//! trees/           the fjall database
//! trees.damaged/   the last one that was found damaged, which nothing reads
//! ```

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Write as _},
    path::{Path, PathBuf},
};

use xxhash_rust::xxh3::xxh3_128;

use crate::{Error, format::FORMAT, metadata::check_format};

/// How many bytes the disk must accept before a store that failed to write is reopened.
const PROBE_BYTES: usize = 1 << 20;

/// The store's directory, locked by this process. The lock is kept while the trees are closed and
/// reopened.
pub(super) struct Files {
    pub(super) path: PathBuf,
    _lock: File,
}

impl Files {
    /// Creates or locks the directory, and checks its format.
    pub(super) fn lock(path: PathBuf) -> Result<Self, Error> {
        let lock = fs::create_dir_all(&path).and_then(|()| File::open(&path));
        let lock = lock.map_err(|error| Error::Directory(path.clone(), error.into()))?;
        try_lock(&lock, &path)?;
        let this = Self { path, _lock: lock };
        match fs::read(this.path.join("format")).map(|recorded| check_format(&recorded)) {
            Ok(Ok(())) => {}
            Ok(Err(error @ Error::NewerFormat(_))) => {
                return Err(Error::Directory(this.path.join("format"), error.into()));
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(this.unusable(error)),
            // A missing or damaged format file is rewritten. That is safe because the trees are
            // verified when they are opened.
            _ => this.write_format().map_err(|error| this.unusable(error))?,
        }
        Ok(this)
    }

    pub(super) fn trees(&self) -> PathBuf {
        self.path.join("trees")
    }

    fn write_format(&self) -> io::Result<()> {
        let temporary = self.path.join("format.new");
        let mut file = File::create(&temporary)?;
        writeln!(file, "{FORMAT}")?;
        file.sync_all()?;
        fs::rename(temporary, self.path.join("format"))?;
        File::open(&self.path)?.sync_all()
    }

    /// Renames `trees/` to `trees.damaged/`, replacing any earlier copy, and returns the new path.
    pub(super) fn set_aside(&self) -> Result<PathBuf, Error> {
        // A process of release 0.1.0 may be using the trees, and it locks only this file.
        if let Ok(lock) = File::open(self.trees().join("lock")) {
            try_lock(&lock, &self.path)?;
        }
        let aside = self.path.join("trees.damaged");
        let moved = || {
            if aside.try_exists()? {
                fs::remove_dir_all(&aside)?;
            }
            if self.trees().try_exists()? {
                fs::rename(self.trees(), &aside)?;
            }
            File::open(&self.path)?.sync_all()
        };
        moved().map_err(|error| self.unusable(error))?;
        Ok(aside)
    }

    /// Checks that the disk accepts writes, by writing and syncing a temporary file.
    pub(super) fn probe(&self) -> io::Result<()> {
        let path = self.path.join("probe");
        let mut file = File::create(&path)?;
        fs::remove_file(&path)?;
        file.write_all(&vec![1; PROBE_BYTES])?;
        file.sync_data()
    }

    fn unusable(&self, error: io::Error) -> Error {
        Error::Directory(self.path.clone(), error.into())
    }
}

/// Detects the damage that fjall would ignore or panic on: a missing journal, and a tree whose
/// manifest is missing or has changed. `trees` is the directory of a closed fjall database. Damage
/// is reported as `InvalidData`.
pub fn inspect_fjall(trees: &Path) -> io::Result<()> {
    if !trees.try_exists()? {
        return Ok(());
    }
    if !list(trees)?.iter().any(|path| path.extension().is_some_and(|it| it == "jnl")) {
        return Err(damage(trees, "has no journal"));
    }
    for tree in list(&trees.join("keyspaces"))?.iter().filter(|path| path.is_dir()) {
        // The file `current` holds the manifest's number, followed by the manifest's checksum.
        let current = tree.join("current");
        let bytes = read(&current)?;
        let parts =
            bytes.split_first_chunk().and_then(|(id, rest)| Some((id, rest.first_chunk()?)));
        let (id, checksum) = parts.ok_or_else(|| damage(&current, "is too short"))?;
        let manifest = tree.join(format!("v{}", u64::from_le_bytes(*id)));
        if xxh3_128(&read(&manifest)?) != u128::from_le_bytes(*checksum) {
            return Err(damage(&manifest, "does not match the checksum in `current`"));
        }
    }
    Ok(())
}

fn try_lock(lock: &File, directory: &Path) -> Result<(), Error> {
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::InUse(directory.into()),
        TryLockError::Error(error) => Error::Directory(directory.into(), error.into()),
    })
}

fn list(directory: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect()
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    fs::read(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => damage(path, "is missing"),
        _ => error,
    })
}

fn damage(path: &Path, what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("{} {what}", path.display()))
}
