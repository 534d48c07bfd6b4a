//! An on-disk map from hashed keys to values, stored as a log-structured merge tree.
//!
//! New values collect in memory. A checkpoint writes them to a sorted file called a run, and a
//! compaction merges runs of similar sizes. A lookup usually reads one bucket of one run. The
//! table's memory does not grow with its keys.
//!
//! The table has no write-ahead log, because its owner can recreate what was written since the last
//! checkpoint. Every read is checked against a checksum, so damage causes an error and never a
//! wrong answer.

mod run;

use std::{
    collections::HashMap,
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use itertools::{Either, Itertools};
use parking_lot::{Mutex, RwLock};
use prost::Message;

pub use self::run::Key;
use self::run::{Record, Run, Shape};
use crate::{Directory, Format, Result, disk::Lock};

const FORMAT: Format = Format { name: "table", magic: *b"SLVGTABL", version: 1 };
const MANIFEST: &str = "manifest";

/// A table that threads may share. Checkpoints and compactions block neither each other, nor writes,
/// nor lookups.
pub struct Table {
    directory: Directory,
    levels: RwLock<Levels>,
    /// The note in the manifest. The lock is held while the manifest is replaced.
    saved_note: Mutex<Bytes>,
    checkpointing: Mutex<()>,
    compacting: Mutex<()>,
    next_run: AtomicU64,
    _lock: Lock,
}

/// The three places in which a value can be, from the newest to the oldest.
#[derive(Default)]
struct Levels {
    /// The values written since the last checkpoint began.
    fresh: HashMap<Key, Bytes>,
    /// The values that the current checkpoint is writing to disk.
    frozen: Arc<HashMap<Key, Bytes>>,
    /// The runs on disk, oldest first.
    runs: Arc<[Arc<Run>]>,
    note: Bytes,
    /// The bytes written since the last checkpoint began, including values since overwritten.
    unsaved_bytes: usize,
}

/// A table's content at one moment. It keeps the files of that moment open, even if a compaction
/// deletes them.
pub struct Snapshot {
    /// The note of the last write that the snapshot holds.
    pub note: Bytes,
    /// The values that were only in memory, in the order of their keys.
    unsaved: Vec<Record>,
    runs: Arc<[Arc<Run>]>,
}

impl Snapshot {
    /// Iterates in order over the keys from `start` on, and their values. The caller must stop at the
    /// first error.
    pub fn records_from(&self, start: Key) -> Result<impl Iterator<Item = Result<(Key, Bytes)>>> {
        let unsaved = &self.unsaved[self.unsaved.partition_point(|(key, _)| *key < start)..];
        let mut sources = vec![Either::Left(unsaved.iter().cloned().map(Ok))];
        for run in self.runs.iter().rev() {
            sources.push(Either::Right(run.records_from(start)?));
        }
        Ok(latest(sources.into_iter()))
    }
}

/// The file that lists the current runs. Replacing it commits a checkpoint or a compaction.
#[derive(Message)]
struct Manifest {
    #[prost(message, repeated, tag = 1)]
    runs: Vec<Shape>,
    #[prost(bytes = "bytes", tag = 2)]
    note: Bytes,
}

impl Table {
    /// Opens or creates the table in `directory`, as of its last checkpoint.
    pub fn open(directory: &Directory) -> Result<Self> {
        let lock = directory.own()?;
        let Manifest { runs, note } = directory.load(MANIFEST, FORMAT)?.unwrap_or_default();
        remove_other_runs(directory, &runs)?;
        let next_run = runs.iter().map(|run| run.id + 1).max().unwrap_or_default();
        let runs = runs.into_iter().map(|shape| Run::open(directory, shape).map(Arc::new));
        let levels = Levels { runs: runs.try_collect()?, note: note.clone(), ..Levels::default() };
        Ok(Self {
            directory: directory.clone(),
            levels: RwLock::new(levels),
            saved_note: Mutex::new(note),
            checkpointing: Mutex::default(),
            compacting: Mutex::default(),
            next_run: next_run.into(),
            _lock: lock,
        })
    }

    /// Empties the table in `directory`, even if it is damaged. The table must not be open.
    pub fn clear(directory: &Directory) -> Result<()> {
        let _lock = directory.own()?;
        directory.save(MANIFEST, FORMAT, &Manifest::default())?;
        remove_other_runs(directory, &[])
    }

    /// Returns the note of the last write that the table holds. It is empty if there is none.
    pub fn note(&self) -> Bytes {
        self.levels.read().note.clone()
    }

    /// Returns how many bytes have been written since the last checkpoint began.
    pub fn unsaved_bytes(&self) -> usize {
        self.levels.read().unsaved_bytes
    }

    /// Sets the values of some keys, together with a `note` in which the caller says how far it has
    /// come. A crash keeps either all of this or none of it.
    pub fn write(&self, values: impl IntoIterator<Item = (Key, Bytes)>, note: Bytes) {
        let levels = &mut *self.levels.write();
        for (key, value) in values {
            levels.unsaved_bytes += key.len() + value.len();
            levels.fresh.insert(key, value);
        }
        levels.unsaved_bytes += note.len();
        levels.note = note;
    }

    /// Returns the latest value of `key`.
    pub fn get(&self, key: &Key) -> Result<Option<Bytes>> {
        let levels = self.levels.read();
        if let Some(value) = levels.fresh.get(key).or_else(|| levels.frozen.get(key)) {
            return Ok(Some(value.clone()));
        }
        let runs = Arc::clone(&levels.runs);
        drop(levels);
        runs.iter().rev().find_map(|run| run.get(key).transpose()).transpose()
    }

    /// Returns the table's present content, which later writes do not change. It performs no I/O.
    pub fn snapshot(&self) -> Snapshot {
        let levels = self.levels.read();
        let frozen = levels.frozen.iter().filter(|(key, _)| !levels.fresh.contains_key(*key));
        let unsaved = frozen.chain(&levels.fresh).map(|(key, value)| (*key, value.clone()));
        let mut unsaved = Vec::from_iter(unsaved);
        let (note, runs) = (levels.note.clone(), Arc::clone(&levels.runs));
        drop(levels);
        unsaved.sort_unstable_by_key(|(key, _)| *key);
        Snapshot { note, unsaved, runs }
    }

    /// Makes all writes so far durable. It calls `sync_source` first, so that the table never gets
    /// ahead of the data that it is derived from.
    pub fn checkpoint(&self, sync_source: impl FnOnce() -> Result<()>) -> Result<()> {
        let _alone = self.checkpointing.lock();
        let (frozen, note) = {
            let Levels { fresh, frozen, note, unsaved_bytes, .. } = &mut *self.levels.write();
            // `frozen` still has values if the last checkpoint failed.
            for (key, value) in frozen.iter() {
                fresh.entry(*key).or_insert_with(|| value.clone());
            }
            (*frozen, *unsaved_bytes) = (Arc::new(mem::take(fresh)), 0);
            (Arc::clone(frozen), note.clone())
        };
        sync_source()?;
        let sorted = frozen.iter().sorted_unstable_by_key(|(key, _)| *key);
        let records = sorted.map(|(key, value)| Ok((*key, value.clone())));
        let run = (!frozen.is_empty()).then(|| self.write_run(frozen.len() as u64, records));
        let run = run.transpose()?;
        self.commit(Some(note), |runs| runs.extend(run))?;
        self.levels.write().frozen = Arc::default();
        Ok(())
    }

    /// Merges the newest runs with the older ones that are not much larger. It gives up, and changes
    /// nothing, once `is_cancelled` returns true.
    pub fn compact(&self, is_cancelled: impl Fn() -> bool) -> Result<()> {
        let _alone = self.compacting.lock();
        let runs = Arc::clone(&self.levels.read().runs);
        let (mut kept, mut bytes) = (runs.len(), 0);
        // This merges like a binary counter, so a value is rewritten once each time that the table
        // doubles, and the number of runs is logarithmic.
        while kept > 0 && (bytes == 0 || 2 * runs[kept - 1].shape.bytes < 3 * bytes) {
            kept -= 1;
            bytes += runs[kept].shape.bytes;
        }
        let merged = &runs[kept..];
        if merged.len() < 2 {
            return Ok(());
        }
        let count = merged.iter().map(|run| run.shape.records).sum();
        let records = latest(merged.iter().rev().map(|run| run.records()));
        let run = self.write_run(count, records.take_while(|_| !is_cancelled()))?;
        if is_cancelled() {
            return self.directory.remove(&run.shape.file_name());
        }
        // Meanwhile, checkpoints have only appended runs.
        self.commit(None, |now| drop(now.splice(kept..runs.len(), [run])))?;
        merged.iter().try_for_each(|run| self.directory.remove(&run.shape.file_name()))
    }

    fn write_run(
        &self,
        count_max: u64,
        sorted: impl Iterator<Item = Result<Record>>,
    ) -> Result<Arc<Run>> {
        let id = self.next_run.fetch_add(1, SeqCst);
        Run::write(&self.directory, id, count_max, sorted).map(Arc::new)
    }

    /// Durably changes the list of runs, and the note if one is given.
    fn commit(&self, note: Option<Bytes>, change: impl FnOnce(&mut Vec<Arc<Run>>)) -> Result<()> {
        let mut saved_note = self.saved_note.lock();
        let mut runs = self.levels.read().runs.to_vec();
        change(&mut runs);
        let note = note.unwrap_or_else(|| saved_note.clone());
        let manifest = Manifest { runs: runs.iter().map(|run| run.shape).collect(), note };
        self.directory.save(MANIFEST, FORMAT, &manifest)?;
        (self.levels.write().runs, *saved_note) = (runs.into(), manifest.note);
        Ok(())
    }
}

/// Iterates in order over the latest record of each key in the sorted `sources`, which are listed
/// newest first.
fn latest(
    sources: impl Iterator<Item = impl Iterator<Item = Result<Record>>>,
) -> impl Iterator<Item = Result<Record>> {
    // An error sorts before every record, so that it ends the merge at once.
    fn key(record: &Result<Record>) -> Option<&Key> {
        record.as_ref().ok().map(|(key, _)| key)
    }
    (sources.enumerate().map(|(age, source)| source.map(move |record| (record, age))))
        .kmerge_by(|a, b| (key(&a.0), a.1) < (key(&b.0), b.1))
        .map(|(record, _)| record)
        .dedup_by(|a, b| key(a) == key(b))
}

/// Deletes the runs, finished or not, that a crash has left behind.
fn remove_other_runs(directory: &Directory, live: &[Shape]) -> Result<()> {
    let live: Vec<_> = live.iter().map(Shape::file_name).collect();
    let mut names = directory.list()?;
    names.retain(|name| name.contains(".run") && !live.contains(name));
    names.iter().try_for_each(|name| directory.remove(name))
}
