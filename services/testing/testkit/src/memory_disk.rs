//! An in-memory disk that tests can fill, break, and cut the power to.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    io::{self, ErrorKind},
    mem,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use selvage_storage::disk::{self, Access, Disk, File, Lock};

/// The unit in which a power cut can tear a write.
const SECTOR_BYTES: usize = 512;

/// An in-memory disk that behaves as badly as POSIX allows: it loses power, fails syncs and fills
/// up.
///
/// Clones refer to the same disk. After a power cut, all existing clones fail for ever, just as a
/// dead process does no more I/O. The disk that the power cut returns replaces them.
#[derive(Clone, Default)]
pub struct MemoryDisk {
    machine: Arc<Machine>,
    boot: u64,
}

#[derive(Default)]
struct Machine {
    state: Mutex<State>,
    syncs_released: Condvar,
}

#[derive(Default)]
struct State {
    boot: u64,
    directories: BTreeSet<PathBuf>,
    names: BTreeMap<PathBuf, Inode>,
    durable_names: BTreeMap<PathBuf, Inode>,
    locks: BTreeSet<PathBuf>,
    /// The space that is left. `None` means unlimited.
    free_bytes: Option<usize>,
    syncs_to_fail: usize,
    /// The directory in which syncs of files block.
    syncs_held: Option<PathBuf>,
    syncs_begun: u64,
    sync_time: Duration,
    largest_sync_bytes: usize,
    /// The number of changes that may still succeed before every call fails. `None` means
    /// unlimited.
    changes_left: Option<usize>,
}

type Inode = Arc<Mutex<Content>>;

struct Content {
    /// The inode number. It is unique across all disks, except that a snapshot keeps it.
    number: u64,
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write(offset, bytes) => {
                file.resize(file.len().max(offset + bytes.len()), 0);
                file[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
            Self::Resize(size) => file.resize(*size, 0),
        }
    }
}

impl MemoryDisk {
    /// Cuts the power, losing every unsynced byte and name. Returns the disk after the reboot.
    #[must_use]
    pub fn cut_power(&self) -> Self {
        self.cut_power_keeping(|| false)
    }

    /// Like [`Self::cut_power`], but calls `keep` to decide whether each unsynced name and sector
    /// reached the disk.
    #[must_use]
    pub fn cut_power_keeping(&self, mut keep: impl FnMut() -> bool) -> Self {
        let mut state = self.machine.state.lock();
        let State { names, durable_names, .. } = &mut *state;
        durable_names.retain(|name, _| names.contains_key(name) || !keep());
        for (name, inode) in mem::take(names) {
            if !durable_names.get(&name).is_some_and(|it| Arc::ptr_eq(it, &inode)) && keep() {
                durable_names.insert(name, inode);
            }
        }
        names.clone_from(durable_names);
        for inode in state.names.values() {
            let Content { visible, durable, unsynced, .. } = &mut *inode.lock();
            unsynced.drain(..).filter(|_| keep()).for_each(|change| change.apply(durable));
            visible.clone_from(durable);
        }
        self.hand_over(&mut state)
    }

    /// Simulates `kill -9`, which ends the process but not the machine. Unsynced data stays
    /// readable, and a later power cut can still lose it. Returns the disk for the next process.
    #[must_use]
    pub fn end_process(&self) -> Self {
        self.hand_over(&mut self.machine.state.lock())
    }

    fn hand_over(&self, state: &mut State) -> Self {
        state.locks.clear();
        state.boot += 1;
        state.changes_left = None;
        self.machine.syncs_released.notify_all();
        Self { machine: Arc::clone(&self.machine), boot: state.boot }
    }

    /// Returns another disk with the same files in new inodes, as `cp` would make it.
    #[must_use]
    pub fn copy(&self) -> Self {
        self.duplicate(|_| next_number())
    }

    /// Returns another disk with the same files and inode numbers, as a volume snapshot would make
    /// it.
    #[must_use]
    pub fn snapshot(&self) -> Self {
        self.duplicate(|number| number)
    }

    fn duplicate(&self, number: impl Fn(u64) -> u64) -> Self {
        let state = self.machine.state.lock();
        let duplicate = |(path, inode): (&PathBuf, &Inode)| {
            let content = inode.lock();
            (path.clone(), Content::inode(number(content.number), content.visible.clone()))
        };
        let names: BTreeMap<_, _> = state.names.iter().map(duplicate).collect();
        let (directories, durable_names) = (state.directories.clone(), names.clone());
        let state = Mutex::new(State { directories, names, durable_names, ..State::default() });
        Self { machine: Arc::new(Machine { state, ..Machine::default() }), boot: 0 }
    }

    /// Fails the next `count` file syncs. As on Linux, the bytes that a failed sync should have
    /// saved stay readable, and no later sync saves them.
    pub fn fail_syncs(&self, count: usize) {
        self.machine.state.lock().syncs_to_fail = count;
    }

    /// Lets files grow by at most `bytes` more in total. `None` removes the limit.
    pub fn set_free_bytes(&self, bytes: Option<usize>) {
        self.machine.state.lock().free_bytes = bytes;
    }

    /// Blocks all file syncs until the returned guard is dropped.
    pub fn hold_syncs(&self) -> HeldSyncs {
        self.hold_syncs_in("")
    }

    /// Does the same for only the files under `directory`.
    pub fn hold_syncs_in(&self, directory: impl Into<PathBuf>) -> HeldSyncs {
        self.machine.state.lock().syncs_held = Some(directory.into());
        HeldSyncs(Arc::clone(&self.machine))
    }

    /// Makes each sync of a file or a directory take this much real time.
    pub fn set_sync_time(&self, time: Duration) {
        self.machine.state.lock().sync_time = time;
    }

    /// Lets `changes` more changes and syncs succeed. All later ones fail, until the power is cut.
    pub fn fail_after(&self, changes: usize) {
        self.machine.state.lock().changes_left = Some(changes);
    }

    /// Returns the most bytes that any one sync has had to write.
    pub fn largest_sync_bytes(&self) -> usize {
        self.machine.state.lock().largest_sync_bytes
    }

    /// Returns the number of file syncs that have begun.
    pub fn syncs(&self) -> u64 {
        self.machine.state.lock().syncs_begun
    }

    /// Returns every file under `directory`, with its content.
    pub fn files(&self, directory: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
        let state = self.machine.state.lock();
        let under = state.names.iter().filter(|(path, _)| path.starts_with(&directory));
        under.map(|(path, inode)| (path.clone(), inode.lock().visible.clone())).collect()
    }

    /// Changes a file's content durably, bypassing the code under test.
    pub fn damage(&self, path: impl AsRef<Path>, change: impl FnOnce(&mut Vec<u8>)) {
        let state = self.machine.state.lock();
        let Content { visible, durable, unsynced, .. } = &mut *state.names[path.as_ref()].lock();
        change(visible);
        durable.clone_from(visible);
        unsynced.clear();
    }

    /// Removes a file durably, bypassing the code under test.
    pub fn lose(&self, path: impl AsRef<Path>) {
        let mut state = self.machine.state.lock();
        state.names.remove(path.as_ref());
        state.durable_names.remove(path.as_ref());
    }

    /// Locks the state for a call that modifies the disk, and counts the call towards
    /// [`Self::fail_after`].
    fn changing(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state()?;
        if let Some(left) = &mut state.changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the power is failing"))?;
        }
        Ok(state)
    }

    fn take_sync_time(&self) {
        let time = self.machine.state.lock().sync_time;
        thread::sleep(time);
    }

    fn state(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.machine.state.lock();
        if state.boot == self.boot { Ok(state) } else { Err(io::Error::other("the power is cut")) }
    }
}

impl fmt::Debug for MemoryDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MemoryDisk(boot {})", self.boot)
    }
}

/// A guard that blocks file syncs until it is dropped.
pub struct HeldSyncs(Arc<Machine>);

impl Drop for HeldSyncs {
    fn drop(&mut self) {
        self.0.state.lock().syncs_held = None;
        self.0.syncs_released.notify_all();
    }
}

impl Disk for MemoryDisk {
    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.state()?.directories.extend(path.ancestors().map(PathBuf::from));
        Ok(())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let state = self.state()?;
        state.directories.get(path).ok_or(ErrorKind::NotFound)?;
        let all = state.names.keys().chain(&state.directories);
        let names = all.filter(|child| child.parent() == Some(path)).filter_map(|c| c.file_name());
        Ok(names.map(|name| name.to_string_lossy().into_owned()).collect())
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        self.take_sync_time();
        let State { names, durable_names, .. } = &mut *self.changing()?;
        durable_names.retain(|name, _| name.parent() != Some(path));
        let inside = names.iter().filter(|(name, _)| name.parent() == Some(path));
        durable_names.extend(inside.map(|(name, inode)| (name.clone(), Arc::clone(inode))));
        Ok(())
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let mut state = self.state()?;
        if access == Access::Create {
            path.parent().and_then(|up| state.directories.get(up)).ok_or(ErrorKind::NotFound)?;
            state.names.insert(path.into(), Content::inode(next_number(), Vec::new()));
        }
        let inode = Arc::clone(state.names.get(path).ok_or(ErrorKind::NotFound)?);
        Ok(Box::new(MemoryFile { disk: self.clone(), path: path.into(), inode }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.changing()?;
        let inode = state.names.remove(from).ok_or(ErrorKind::NotFound)?;
        state.names.insert(to.into(), inode);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.changing()?.names.remove(path).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn inode(&self, path: &Path) -> io::Result<disk::Inode> {
        let number = self.state()?.names.get(path).ok_or(ErrorKind::NotFound)?.lock().number;
        Ok(disk::Inode { number, ..disk::Inode::default() })
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        if !self.state()?.locks.insert(path.into()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(Locked(self.clone(), path.into())))
    }
}

struct Locked(MemoryDisk, PathBuf);

impl Drop for Locked {
    fn drop(&mut self) {
        if let Ok(mut state) = self.0.state() {
            state.locks.remove(&self.1);
        }
    }
}

struct MemoryFile {
    disk: MemoryDisk,
    path: PathBuf,
    inode: Inode,
}

fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Content {
    fn inode(number: u64, bytes: Vec<u8>) -> Inode {
        let (visible, durable) = (bytes.clone(), bytes);
        Arc::new(Mutex::new(Self { number, visible, durable, unsynced: Vec::new() }))
    }

    fn change(&mut self, change: Change) {
        change.apply(&mut self.visible);
        self.unsynced.push(change);
    }
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        let _powered = self.disk.state()?;
        Ok(self.inode.lock().visible.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let _powered = self.disk.state()?;
        let (content, start) = (self.inode.lock(), offset as usize);
        let bytes = content.visible.get(start..start + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.disk.changing()?;
        let (mut content, mut offset) = (self.inode.lock(), offset as usize);
        let growth = (offset + bytes.len()).saturating_sub(content.visible.len());
        let granted = state.free_bytes.map_or(growth, |free| free.min(growth));
        state.free_bytes = state.free_bytes.map(|free| free - granted);

        let mut rest = &bytes[..bytes.len().saturating_sub(growth - granted)];
        while !rest.is_empty() {
            let (sector, after) =
                rest.split_at(rest.len().min(SECTOR_BYTES - offset % SECTOR_BYTES));
            content.change(Change::Write(offset, sector.into()));
            (offset, rest) = (offset + sector.len(), after);
        }
        if granted < growth { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let _powered = self.disk.changing()?;
        self.inode.lock().change(Change::Resize(size as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.take_sync_time();
        let mut state = self.disk.changing()?;
        state.syncs_begun += 1;
        let held = |state: &mut State| {
            state.syncs_held.as_ref().is_some_and(|it| self.path.starts_with(it))
                && state.boot == self.disk.boot
        };
        self.disk.machine.syncs_released.wait_while(&mut state, held);
        drop(state);

        let mut state = self.disk.state()?;
        let mut content = self.inode.lock();
        let changes = mem::take(&mut content.unsynced);
        if state.syncs_to_fail > 0 {
            state.syncs_to_fail -= 1;
            return Err(io::Error::other("the disk reports an I/O error"));
        }
        changes.iter().for_each(|change| change.apply(&mut content.durable));
        let bytes =
            changes.iter().map(|it| if let Change::Write(_, it) = it { it.len() } else { 0 });
        state.largest_sync_bytes = state.largest_sync_bytes.max(bytes.sum());
        let named = state.names.get(&self.path).filter(|inode| Arc::ptr_eq(inode, &self.inode));
        named
            .map(drop)
            .ok_or_else(|| io::Error::other("the file was replaced or removed while in use"))
    }
}
