//! One opening of the embedded store's trees, which are checked against their tally first.

use std::{error::Error as _, io};

use fjall::{
    Database, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode, Readable, Snapshot,
};
use parking_lot::Mutex;
use uuid::Uuid;

use super::{View, files::Files, split_value, tally::Tally};
use crate::{Error, Outage, history::LAST_BLOCK};

const CACHE_BYTES: u64 = 64 << 20;
/// Each tree buffers this much before it writes a file.
const MEMTABLE_BYTES: u64 = 32 << 20;
/// Bounds the journal that a start must read.
const JOURNAL_BYTES_MAX: u64 = 128 << 20;

pub(super) struct Trees {
    /// The state after the last whole commit. All reads go through it.
    committed: Mutex<Snapshot>,
    /// The tally of `committed`. It is held from a write's first check until the write shows there.
    writer: Mutex<Tally>,
    pub(super) state: Keyspace,
    pub(super) statuses: Keyspace,
    pub(super) metadata: Keyspace,
    database: Database,
    /// New at each opening, since the files can only have gone backwards while they were closed.
    pub(super) incarnation: String,
}

impl Trees {
    /// Opens or creates the trees, and reads all of them. Performs blocking I/O.
    pub(super) fn open(files: &Files) -> Result<Self, Error> {
        files.inspect().map_err(fjall::Error::Io)?;
        let opened = Database::builder(files.trees())
            .cache_size(CACHE_BYTES)
            .max_journaling_size(JOURNAL_BYTES_MAX)
            .open();
        let database = match opened {
            Err(fjall::Error::Locked) => return Err(Error::InUse(files.path.clone())),
            opened => opened?,
        };
        let options = || KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE_BYTES);
        let this = Self {
            state: database.keyspace("state", options)?,
            statuses: database.keyspace("status", options)?,
            metadata: database.keyspace("metadata", options)?,
            committed: database.snapshot().into(),
            writer: Mutex::default(),
            database,
            incarnation: Uuid::new_v4().simple().to_string(),
        };
        *this.writer.lock() = this.verify()?;
        Ok(this)
    }

    /// Counts all rows and statuses, and compares that with the tally of the last write.
    fn verify(&self) -> Result<Tally, Error> {
        let (snapshot, mut tally) = (self.snapshot(), Tally::default());
        for entry in snapshot.iter(&self.state) {
            let (key, stored) = entry.into_inner()?;
            tally.move_row(&key, None, split_value(&stored)?.0);
        }
        for entry in snapshot.iter(&self.statuses) {
            let (id, outcome) = entry.into_inner()?;
            tally.add_status(&id, &outcome);
        }
        let is_whole = match snapshot.get(&self.metadata, Tally::KEY)? {
            Some(recorded) => *recorded == tally.encode(),
            None if snapshot.is_empty(&self.metadata)? => tally == Tally::default(),
            // Release 0.1.0 kept no tally. Block 0 alone gives a row and a status.
            None => {
                !snapshot.contains_key(&self.metadata, LAST_BLOCK)?
                    || !(snapshot.is_empty(&self.state)? || snapshot.is_empty(&self.statuses)?)
            }
        };
        let lacking = || Outage::Damaged.because("its rows and statuses are not those it wrote");
        is_whole.then_some(tally).ok_or_else(lacking)
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.committed.lock().clone()
    }

    /// Lets `fill` see the latest state and fill a batch, which is synced before anybody sees it.
    pub(super) fn write(
        &self,
        fill: impl FnOnce(View, &mut OwnedWriteBatch, &mut Tally) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut writer = self.writer.lock();
        let mut tally = *writer;
        let mut batch = self.database.batch().durability(Some(PersistMode::SyncData));
        fill(View { store: self, snapshot: self.snapshot() }, &mut batch, &mut tally)?;
        if !batch.is_empty() {
            batch.insert(&self.metadata, Tally::KEY, tally.encode());
            batch.commit()?;
            (*writer, *self.committed.lock()) = (tally, self.database.snapshot());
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
