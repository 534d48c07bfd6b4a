//! A process's access to its disk. Each operation may take time, during which other threads run.
//!
//! Most operations take no time, so a fault scheduled by time would seldom fall between two of them.
//! The [`Life`] schedules those faults by counting operations instead.

use std::{
    fmt::{self, Debug},
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use selvage_storage::{
    Disk,
    disk::{Access, File, Inode, Lock},
};
use selvage_testkit::{Bug, MemoryDisk};

use super::{
    life::Life,
    report::{digest, trace},
};

#[derive(Clone)]
pub(super) struct Drive {
    pub(super) address: Arc<str>,
    pub(super) disk: MemoryDisk,
    pub(super) life: Arc<Life>,
    /// The longest time that a sync takes.
    pub(super) sync_millis: u64,
}

impl Drive {
    /// Performs an operation, after other threads may have run.
    fn perform<T>(
        &self,
        what: impl Debug,
        operation: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        match rand::random_range(0..200) {
            0 => thread::sleep(Duration::from_millis(rand::random_range(0..=self.sync_millis))),
            1..50 => thread::yield_now(),
            _ => {}
        }
        let result = operation();
        trace("disk", || format!("{} {what:?} {:?}", self.address, result.as_ref().err()));
        result
    }

    fn change<T>(&self, what: impl Debug, change: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.perform(what, || self.life.step().and_then(|()| change()))
    }

    /// Performs a sync. It takes effect in the middle of its time, so it may miss a later write.
    fn sync(&self, path: &Path, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let half = || Duration::from_millis(rand::random_range(0..=self.sync_millis / 2));
        thread::sleep(half());
        self.life.await_disk();
        self.change(("sync", path), sync).inspect(|()| thread::sleep(half()))
    }
}

impl Debug for Drive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address)
    }
}

impl Disk for Drive {
    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.change(("create directory", path), || self.disk.create_directory(path))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.perform(("list", path), || self.disk.list(path))
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        self.sync(path, || self.disk.sync_directory(path))
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let open = || self.disk.open(path, access);
        let file = match access {
            Access::Read => self.perform((access, path), open),
            _ => self.change((access, path), open),
        }?;
        let is_faulty = access == Access::Write
            && path.starts_with("/chain/journal")
            && Bug::SkippedSync.is_planted();
        let skips_sync = is_faulty.then(AtomicBool::default);
        Ok(Box::new(DriveFile { drive: self.clone(), path: path.into(), file, skips_sync }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(("rename", from, to), || self.disk.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change(("remove", path), || self.disk.remove(path))
    }

    fn inode(&self, path: &Path) -> io::Result<Inode> {
        self.perform(("inode", path), || self.disk.inode(path))
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        self.perform(("lock", path), || self.disk.lock(path))
    }
}

struct DriveFile {
    drive: Drive,
    path: PathBuf,
    file: Box<dyn File>,
    /// Under [`Bug::SkippedSync`], whether an event has been written since the last sync.
    skips_sync: Option<AtomicBool>,
}

impl File for DriveFile {
    fn size(&self) -> io::Result<u64> {
        self.drive.perform(("size", &self.path), || self.file.size())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let what = ("read", &self.path, offset, buffer.len());
        self.drive.perform(what, || self.file.read_at(offset, buffer))
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if let Some(skips_sync) = &self.skips_sync {
            skips_sync.fetch_or(bytes.windows(6).any(|it| it == b"parcel"), SeqCst);
        }
        let content = fmt::from_fn(|f| f.write_str(&digest(bytes)));
        let what = ("write", &self.path, offset, bytes.len(), content);
        self.drive.change(what, || self.file.write_at(offset, bytes))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.drive.change(("truncate", &self.path, size), || self.file.truncate(size))
    }

    fn sync(&self) -> io::Result<()> {
        let is_skipped = self.skips_sync.as_ref().is_some_and(|it| it.swap(false, SeqCst));
        self.drive.sync(&self.path, || if is_skipped { Ok(()) } else { self.file.sync() })
    }
}
