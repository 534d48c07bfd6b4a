//! A simulated machine whose process can die, or whose disk can fail, at any single file operation.
//!
//! Disk operations take no simulated time, so a fault scheduled by time would never fall between a
//! write and its sync. These faults are scheduled by counting operations instead.

use std::{
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use selvage_storage::{
    Directory, Disk,
    disk::{Access, File, Inode, Lock},
};
use selvage_testkit::MemoryDisk;

use super::{
    life::{Life, Trap},
    network::Network,
};
use crate::{Chain, Error, setup::Setup, tests::rig::Node};

pub(super) struct Machine {
    pub(super) node: Node,
    pub(super) life: Arc<Life>,
    /// The running chain, or `None` if the process is stopped or could not start.
    pub(super) chain: Option<Chain>,
    syncs: Syncs,
}

/// Whether the journal really syncs an event before it is acknowledged. Skipping the sync proves
/// that the simulation can detect a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syncs {
    Honest,
    Skipped,
}

impl Machine {
    pub(super) fn new(node: Node, syncs: Syncs) -> Self {
        node.found_if_first();
        Self { node, life: Arc::default(), chain: None, syncs }
    }

    /// Starts a process. Its replica takes `id` if the volume is empty.
    pub(super) async fn boot(
        &mut self,
        network: &Arc<Network>,
        id: u64,
        trap: Option<(u32, Trap)>,
    ) -> Result<(), Error> {
        self.life = Arc::default();
        self.life.set_trap(trap);
        let (disk, life) = (self.node.disk.clone(), Arc::clone(&self.life));
        let link = network.link(&self.node.address, &self.life);
        let setup = Setup {
            directory: Directory::new(Drive { disk, life, syncs: self.syncs }, "/chain"),
            transport: link.clone(),
            cross_transport: link,
            next_id: id.into(),
            ..self.node.setup()
        };
        let chain = Chain::start(setup).await.inspect_err(|_| self.life.end())?;
        network.listen(&self.node.address, &self.life, chain.clone());
        self.chain = Some(chain);
        Ok(())
    }

    /// Ends the process. `aftermath` computes the disk that the next process finds.
    pub(super) fn stop(&mut self, aftermath: impl FnOnce(&MemoryDisk) -> MemoryDisk) {
        self.life.end();
        self.node.disk = aftermath(&self.node.disk);
        self.chain = None;
    }
}

#[derive(Debug)]
struct Drive {
    disk: MemoryDisk,
    life: Arc<Life>,
    syncs: Syncs,
}

impl Disk for Drive {
    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.life.step().and_then(|()| self.disk.create_directory(path))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.disk.list(path)
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        self.life.step().and_then(|()| self.disk.sync_directory(path))
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        if access != Access::Read {
            self.life.step()?;
        }
        let in_journal = path.starts_with("/chain/journal") && access == Access::Write;
        Ok(Box::new(DriveFile {
            file: self.disk.open(path, access)?,
            life: Arc::clone(&self.life),
            syncs: if in_journal { self.syncs } else { Syncs::Honest },
            has_new_event: AtomicBool::new(false),
        }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.life.step().and_then(|()| self.disk.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.life.step().and_then(|()| self.disk.remove(path))
    }

    fn inode(&self, path: &Path) -> io::Result<Inode> {
        self.disk.inode(path)
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        self.disk.lock(path)
    }
}

struct DriveFile {
    file: Box<dyn File>,
    life: Arc<Life>,
    syncs: Syncs,
    has_new_event: AtomicBool,
}

impl File for DriveFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if self.syncs == Syncs::Skipped && bytes.windows(6).any(|it| it == b"parcel") {
            self.has_new_event.store(true, SeqCst);
        }
        self.life.step().and_then(|()| self.file.write_at(offset, bytes))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.life.step().and_then(|()| self.file.truncate(size))
    }

    fn sync(&self) -> io::Result<()> {
        self.life.step()?;
        if self.has_new_event.swap(false, SeqCst) { Ok(()) } else { self.file.sync() }
    }
}
