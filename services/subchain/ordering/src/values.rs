//! The value store: the erasable values of a replica's blocks.
//!
//! It is a log with one record for each block from the first that has a value, so a record's number
//! is its block's. A record holds the values that its block adds, and names those that it deletes.
//! The log is therefore complete in itself, and is copied without the blocks. A chain without
//! erasable values has no such files.
//!
//! A deletion hides its values at once, and a later [sweep](ValueStore::sweep) removes them from the
//! files. If the chain has an archive, older values are [`pruned`] to [`outline`]s. Every method
//! performs blocking I/O.

mod lists;
mod outline;
mod pruned;
mod record;
mod revealer;
mod search;
mod sweep;
mod terms;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::{Mutex, RwLock};
use prost::Message;
use selvage_archive::ValueCache;
use selvage_proto::selvage::v1::{ValueBatch, Values};
use selvage_storage::{self as storage, Directory, Format, Index, Log, LogReader};
use selvage_telemetry::Causes;
use tokio::sync::watch;

#[cfg(test)]
pub(crate) use self::outline::hashes;
pub(crate) use self::{outline::Guesses, pruned::prune_if_archived, record::Erased};
use self::{
    record::{digest_key, index_pairs},
    terms::Terms,
};
pub use self::{
    revealer::Revealer,
    search::{SearchLimit, ValueMatches, ValueSearch},
};
use crate::{Error, setup::Setup};

/// The name of the log's directory within a chain's.
pub(crate) const DIRECTORY: &str = "value-log";
pub(crate) const FORMAT: Format = Format { name: "value log", magic: *b"SLVGVALS", version: 1 };
/// A deletion rewrites its whole segment, so segments are small.
const SEGMENT_BYTES: u32 = 2 << 20;
/// A batch ends once it has this many bytes, or covers this many blocks.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_BLOCKS: u64 = 4096;
/// The index is checkpointed once this many pairs are only in memory.
const UNSAVED_PAIRS_MAX: usize = 400_000;

pub(crate) struct ValueStore {
    /// The chain's directory.
    directory: Directory,
    segment_bytes: u32,
    files: OnceLock<Files>,
    archive: Option<ValueCache>,
    /// All values before this block are pruned.
    unpruned_start: AtomicU64,
    /// No value from this block on is pruned.
    pruned_end: AtomicU64,
    /// The values before this block are about to be pruned.
    announced_end: AtomicU64,
    /// A block whose object in the archive was found missing or damaged, and the cause.
    archive_fault: Mutex<Option<(u64, String)>>,
    /// The blocks in which a read has found that the archive still has an erased value.
    pub(crate) unerased: Mutex<BTreeSet<u64>>,
    /// The deletions in the records before this one are all swept. Writers hold this lock.
    swept: Mutex<u64>,
    /// The values that are deleted but may still be in the files, by block.
    unswept: RwLock<BTreeMap<u64, Arc<Erased>>>,
    /// A record that cannot be read and is not yet repaired, and the cause.
    pub(crate) damage: watch::Sender<Option<(u64, String)>>,
}

struct Files {
    /// The write lock is taken only to rewrite a segment.
    log: RwLock<Log>,
    reader: LogReader,
    /// Finds a value's block by its digest, and the blocks that have values of a name. It covers the
    /// end of the log, and the positions of the sweep and of the pruning.
    index: Index,
    checkpointing: Mutex<()>,
    terms: RwLock<Terms>,
}

impl ValueStore {
    /// Opens a replica's store.
    pub(crate) fn open(setup: &Setup, rebuild_index: bool) -> Result<Self, Error> {
        let segment_bytes = setup.config.archive.segment_bytes.0.min(SEGMENT_BYTES.into()) as u32;
        let archive = setup.archive.clone().map(ValueCache::new);
        let store = Self::load(&setup.directory, archive, segment_bytes, rebuild_index)?;
        if store.pruned_end() > 0 {
            store.archive()?;
        }
        Ok(store)
    }

    /// Opens the store that a restore fills in a chain's `directory`.
    pub(crate) fn create(directory: &Directory) -> Result<Self, Error> {
        Self::load(directory, None, SEGMENT_BYTES, true)
    }

    /// Opens the store in a chain's `directory`, and reads the records that its index lacks.
    fn load(
        directory: &Directory,
        archive: Option<ValueCache>,
        segment_bytes: u32,
        rebuild_index: bool,
    ) -> Result<Self, Error> {
        let store = Self {
            directory: directory.clone(),
            segment_bytes,
            files: OnceLock::new(),
            archive,
            unpruned_start: AtomicU64::new(0),
            pruned_end: AtomicU64::new(0),
            announced_end: AtomicU64::new(0),
            archive_fault: Mutex::default(),
            unerased: Mutex::default(),
            swept: Mutex::default(),
            unswept: RwLock::default(),
            damage: watch::Sender::default(),
        };
        let names = match directory.join(DIRECTORY).list() {
            Err(error) if error.is_not_found() => return Ok(store),
            names => names?,
        };
        // An interrupted rewrite leaves a draft, whose values no later sweep would find.
        for draft in names.iter().filter(|name| name.ends_with(".draft")) {
            directory.join(DIRECTORY).remove(draft)?;
        }
        if names.iter().any(|name| name.ends_with(".log")) {
            let files = store.open_files(0, rebuild_index)?;
            let Range { start, end } = files.reader.numbers();
            let covered = |at: usize| files.index.covered().get(at).copied().unwrap_or(0);
            let swept = covered(1).max(start);
            store.unpruned_start.store(covered(2), SeqCst);
            store.pruned_end.store(covered(3), SeqCst);
            *store.swept.lock() = swept;
            for block in swept..end {
                store.note(files, &files.reader.decode(block)?.unwrap_or_default());
                if files.index.unsaved() > UNSAVED_PAIRS_MAX {
                    store.checkpoint(files, block, swept)?;
                }
            }
        }
        Ok(store)
    }

    /// Opens the files. If the log is new, it starts at the block `first`.
    fn open_files(&self, first: u64, rebuild_index: bool) -> Result<&Files, Error> {
        let log = Log::open_at(&self.directory.join(DIRECTORY), FORMAT, first)?;
        let (reader, place) = (log.reader().clone(), self.directory.join("value-index"));
        let fits = |index: &Index| index.covered().iter().all(|it| *it <= reader.numbers().end);
        let open_terms = |is_suspect| Terms::open(&self.directory, reader.numbers(), is_suspect);
        let (terms, index) = match Index::open(&place) {
            Ok(index) if fits(&index) && !rebuild_index => (open_terms(false)?, index),
            Err(newer @ storage::Error::Newer { .. }) => return Err(newer.into()),
            unusable => {
                drop(unusable);
                let terms = open_terms(true)?;
                Index::clear(&place)?;
                (terms, Index::open(&place)?)
            }
        };
        let log = RwLock::new(log.with_segment_bytes(self.segment_bytes));
        Ok(self.files.get_or_init(|| Files {
            log,
            reader,
            index,
            checkpointing: Mutex::default(),
            terms: RwLock::new(terms),
        }))
    }

    /// Returns the blocks that the store has records for. It performs no I/O.
    pub(crate) fn blocks(&self) -> Range<u64> {
        self.files.get().map_or(0..0, |files| files.reader.numbers())
    }

    /// Fails unless the store has the records of all the blocks `needed`.
    pub(crate) fn check_covers(&self, needed: Range<u64>) -> Result<(), Error> {
        let has = self.blocks();
        match self.files.get() {
            _ if needed.is_empty() => Ok(()),
            Some(files) if has.start > needed.start => {
                Err(files.reader.gap(needed.start..has.start).into())
            }
            _ if has.end >= needed.end => Ok(()),
            _ => Err(Error::StoreCutShort(
                self.directory.path().join(DIRECTORY),
                has.end.max(needed.start)..needed.end,
            )),
        }
    }

    /// Adds those of `records` that are new. They must be all the records from the store's end up to
    /// the block `end`. They are durable when this returns, so no stored block lacks its values.
    pub(crate) fn add(&self, records: &[Values], end: u64) -> Result<(), Error> {
        let adding = self.swept.lock();
        let files = match (self.files.get(), records.first()) {
            (Some(files), _) => files,
            (None, Some(first)) => self.open_files(first.block, true)?,
            (None, None) => return Ok(()),
        };
        let (log, first) = (files.log.read(), files.reader.numbers().end);
        let mut new = records.iter().skip_while(|record| record.block < first).peekable();
        let has_new = new.peek().is_some();
        for block in first..end {
            let record = new.next_if(|record| record.block == block);
            log.append(&record.map(Message::encode_to_vec).unwrap_or_default())?;
            record.into_iter().for_each(|record| self.note(files, record));
        }
        if has_new {
            log.sync()?;
        }
        drop((log, adding));
        if files.index.unsaved() > UNSAVED_PAIRS_MAX { self.sync() } else { Ok(()) }
    }

    /// Indexes a record, and hides the values that it deletes.
    fn note(&self, files: &Files, record: &Values) {
        files.index.insert(&index_pairs(record));
        files.index_lists(record);
        if record.outlines.is_some() {
            self.pruned_end.fetch_max(record.block + 1, SeqCst);
        }
        if !record.deletions.is_empty() {
            self.forget_archived();
        }
        for deletion in &record.deletions {
            Arc::make_mut(self.unswept.write().entry(deletion.block).or_default()).add(deletion);
        }
    }

    /// Makes the log and its index durable.
    pub(crate) fn sync(&self) -> Result<(), Error> {
        let Some(files) = self.files.get() else { return Ok(()) };
        let (end, swept) = {
            let (mut swept, end) = (self.swept.lock(), files.reader.numbers().end);
            if self.unswept.read().is_empty() {
                *swept = end;
            }
            (end, *swept)
        };
        files.log.read().sync()?;
        self.checkpoint(files, end, swept)
    }

    fn checkpoint(&self, files: &Files, end: u64, swept: u64) -> Result<(), Error> {
        // Checkpoints are taken in turn, so that none stores older positions than the one before.
        let _alone = files.checkpointing.lock();
        let covered = vec![end, swept, self.unpruned_start.load(SeqCst), self.pruned_end()];
        files.index.checkpoint(covered).map_err(Error::of_index)
    }

    /// Returns the record of `block` without its deleted values. It is empty if there is none. It
    /// never reads the archive.
    pub(crate) fn record(&self, block: u64) -> Result<Values, Error> {
        let Some(files) = self.files.get() else { return Ok(Values::default()) };
        // The lock is held during the read, so that a sweep cannot forget the deletions meanwhile.
        let unswept = self.unswept.read();
        let record = self.noting_damage(block, files.reader.decode(block))?;
        let mut record: Values = record.unwrap_or_default();
        if let Some(erased) = unswept.get(&block) {
            erased.apply(&mut record);
        }
        Ok(record)
    }

    /// Returns the first few records of `blocks`. The replica must have applied those blocks.
    pub(crate) fn batch(&self, blocks: Range<u64>) -> Result<ValueBatch, Error> {
        self.batch_of(blocks, Ok)
    }

    /// Does what [`Self::batch`] does, but with the pruned values in place of their outlines.
    pub(crate) fn whole_batch(&self, blocks: Range<u64>) -> Result<ValueBatch, Error> {
        self.batch_of(blocks, |record| self.whole(record))
    }

    fn batch_of(
        &self,
        blocks: Range<u64>,
        convert: impl Fn(Values) -> Result<Values, Error>,
    ) -> Result<ValueBatch, Error> {
        let (has, mut records, mut bytes) = (self.blocks(), Vec::new(), 0);
        let first = blocks.start.max(has.start);
        for block in first..blocks.end.min(has.end) {
            if bytes >= BATCH_BYTES || block - first >= BATCH_BLOCKS {
                return Ok(ValueBatch { start: blocks.start, end: block, records });
            }
            let record = convert(self.record(block)?)?;
            bytes += record.encoded_len();
            records.extend((record.block > 0).then_some(record));
        }
        Ok(ValueBatch { start: blocks.start, end: blocks.end, records })
    }

    /// Returns the blocks that may have the value with this digest.
    fn blocks_with_digest(&self, digest: &[u8]) -> Result<Vec<u64>, Error> {
        self.blocks_with(digest_key(digest), 0, usize::MAX)
    }

    /// Returns the first `limit` blocks from `start` on that the index has for `key`.
    fn blocks_with(&self, key: u64, start: u64, limit: usize) -> Result<Vec<u64>, Error> {
        let Some(files) = self.files.get() else { return Ok(Vec::new()) };
        files.index.values(key, start, limit).map_err(Error::Index)
    }

    /// Returns `result`. If it shows that a file is damaged, also records that for the repair task.
    fn noting_damage<T>(&self, block: u64, result: storage::Result<T>) -> Result<T, Error> {
        if let Err(error) = &result
            && error.damaged_path().is_some()
            && self.damage.borrow().is_none()
        {
            self.damage.send_replace(Some((block, Causes(error).to_string())));
        }
        Ok(result?)
    }
}
