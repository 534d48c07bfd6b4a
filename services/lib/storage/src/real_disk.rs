//! The implementation of [`Disk`] on the operating system's file system.

use std::{
    fs, io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{self, Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use crate::disk::{Access, Disk, File, Inode, Lock};

/// The machine's own file system.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RealDisk;

impl Disk for RealDisk {
    fn create_directory(&self, path: &Path) -> io::Result<()> {
        let path = path::absolute(path)?;
        let missing = path.ancestors().take_while(|directory| !directory.is_dir()).count();
        fs::create_dir_all(&path)?;
        path.ancestors().skip(1).take(missing).try_for_each(|parent| self.sync_directory(parent))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        fs::read_dir(path)?.map(|entry| entry.map(name)).collect()
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let create = access == Access::Create;
        let mut options = fs::File::options();
        options.read(true).write(access != Access::Read).create(create).truncate(create);
        Ok(Box::new(RealFile { file: options.open(path)?, path: path.into() }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn inode(&self, path: &Path) -> io::Result<Inode> {
        let metadata = fs::metadata(path)?;
        let created = metadata.created().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        let nanos = |seconds, nanos| Duration::new(seconds as u64, nanos as u32).as_nanos() as u64;
        Ok(Inode {
            number: metadata.ino(),
            created_nanos: created.unwrap_or_default().as_nanos() as u64,
            modified_nanos: nanos(metadata.mtime(), metadata.mtime_nsec()),
            changed_nanos: nanos(metadata.ctime(), metadata.ctime_nsec()),
        })
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        let file = fs::File::options().append(true).create(true).open(path)?;
        file.try_lock()?;
        Ok(Box::new(Locked(file)))
    }
}

struct RealFile {
    file: fs::File,
    path: PathBuf,
}

impl File for RealFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()?;
        let open = self.file.metadata()?;
        match fs::metadata(&self.path) {
            Ok(named) if (named.dev(), named.ino()) == (open.dev(), open.ino()) => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Err(io::Error::other("the file was replaced or removed while in use")),
        }
    }
}

struct Locked(fs::File);

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing the file would not release the lock while a child process that is just starting
        // still shares the descriptor.
        let _ = self.0.unlock();
    }
}
