//! The embedded store's fjall database while it is open. Opening it verifies its content against
//! the stored checksum.

use std::{error::Error as _, io};

use fjall::{
    Database, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode, Readable, Snapshot,
    config::PartitioningPolicy,
};
use parking_lot::Mutex;
use uuid::Uuid;

use super::{checksum::Checksum, codec::split_value, files::Files, key_filter::KeyFilter};
use crate::{Error, Outage, metadata::LAST_BLOCK};

const CACHE_BYTES: u64 = 64 << 20;
/// How much each tree buffers in memory before it writes a file.
const MEMTABLE_BYTES: u64 = 32 << 20;
/// The limit on the journal's size, and so on how much of it must be replayed at startup.
const JOURNAL_BYTES_MAX: u64 = 128 << 20;

/// Returns the options for a new tree whose memory does not grow with its content.
///
/// By default, fjall keeps the whole filter and index of a new file in memory until it rewrites that
/// file, which it never does if keys arrive in order. In parts, they go through the cache instead.
pub fn tree_options(memtable_bytes: u64) -> KeyspaceCreateOptions {
    KeyspaceCreateOptions::default()
        .max_memtable_size(memtable_bytes)
        .filter_block_partitioning_policy(PartitioningPolicy::all(true))
        .index_block_partitioning_policy(PartitioningPolicy::all(true))
}

pub(super) struct Trees {
    /// A snapshot of the state after the last completed commit. All reads use it.
    committed: Mutex<Snapshot>,
    /// The checksum and the keys of `committed`. A write holds this lock from its first check until
    /// `committed` includes the write.
    writer: Mutex<(Checksum, KeyFilter)>,
    pub(super) state: Keyspace,
    pub(super) statuses: Keyspace,
    pub(super) metadata: Keyspace,
    database: Database,
    /// A new value for each opening, because the files can lose commits only while they are closed.
    pub(super) incarnation: String,
}

impl Trees {
    /// Opens or creates the trees, and reads all of their content to verify it. Performs blocking
    /// I/O.
    pub(super) fn open(files: &Files) -> Result<Self, Error> {
        super::files::inspect_fjall(&files.trees()).map_err(fjall::Error::Io)?;
        let opened = Database::builder(files.trees())
            .cache_size(CACHE_BYTES)
            .max_journaling_size(JOURNAL_BYTES_MAX)
            .open();
        let database = match opened {
            Err(fjall::Error::Locked) => return Err(Error::InUse(files.path.clone())),
            opened => opened?,
        };
        let options = || tree_options(MEMTABLE_BYTES);
        let this = Self {
            state: database.keyspace("state", options)?,
            statuses: database.keyspace("status", options)?,
            metadata: database.keyspace("metadata", options)?,
            committed: database.snapshot().into(),
            writer: Mutex::default(),
            database,
            incarnation: Uuid::new_v4().simple().to_string(),
        };
        this.verify()?;
        Ok(this)
    }

    /// Adds all rows and statuses to the writer's checksum and filter, and fails unless the checksum
    /// equals the one that the last write stored.
    fn verify(&self) -> Result<(), Error> {
        let (snapshot, (checksum, keys)) = (self.snapshot(), &mut *self.writer.lock());
        for entry in snapshot.iter(&self.state) {
            let (key, stored) = entry.into_inner()?;
            checksum.move_row(&key, None, split_value(&stored)?.0);
            keys.insert(&key);
        }
        for entry in snapshot.iter(&self.statuses) {
            let (id, outcome) = entry.into_inner()?;
            checksum.add_status(&id, &outcome);
            keys.insert(&id);
        }
        let is_intact = match snapshot.get(&self.metadata, Checksum::KEY)? {
            Some(recorded) => *recorded == checksum.encode(),
            None if snapshot.is_empty(&self.metadata)? => *checksum == Checksum::default(),
            // Release 0.1.0 stored no checksum. Even block 0 adds a row and a status, so neither
            // tree may be empty once a block is recorded.
            None => {
                !snapshot.contains_key(&self.metadata, LAST_BLOCK)?
                    || !(snapshot.is_empty(&self.state)? || snapshot.is_empty(&self.statuses)?)
            }
        };
        let mismatch =
            || Outage::Damaged.because("its rows and statuses do not match their checksum");
        is_intact.then_some(()).ok_or_else(mismatch)
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.committed.lock().clone()
    }

    /// Calls `fill` under the write lock to build a batch, and then commits the batch. It is synced
    /// before any reader sees it. `fill` must add each row and status to the checksum and the filter.
    pub(super) fn write(
        &self,
        fill: impl FnOnce(&mut OwnedWriteBatch, &mut Checksum, &mut KeyFilter) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (stored_checksum, keys) = &mut *self.writer.lock();
        let mut checksum = *stored_checksum;
        let mut batch = self.database.batch().durability(Some(PersistMode::SyncData));
        fill(&mut batch, &mut checksum, keys)?;
        if !batch.is_empty() {
            batch.insert(&self.metadata, Checksum::KEY, checksum.encode());
            batch.commit()?;
            (*stored_checksum, *self.committed.lock()) = (checksum, self.database.snapshot());
        }
        Ok(())
    }
}

impl From<fjall::Error> for Error {
    fn from(error: fjall::Error) -> Self {
        use io::ErrorKind::{AlreadyExists, InvalidData, InvalidInput, NotFound, UnexpectedEof};
        let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
        let Some(io) = causes.find_map(|cause| cause.downcast_ref::<io::Error>()) else {
            return match error {
                fjall::Error::Poisoned => Outage::Disk.because("an earlier write has failed"),
                error => Outage::Damaged.because(error),
            };
        };
        let is_damage = io.raw_os_error().is_none()
            || matches!(
                io.kind(),
                AlreadyExists | InvalidData | InvalidInput | NotFound | UnexpectedEof
            );
        (if is_damage { Outage::Damaged } else { Outage::Disk }).because(io.to_string())
    }
}
