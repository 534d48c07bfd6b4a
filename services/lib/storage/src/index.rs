//! An on-disk multimap from hashed keys to positions, stored as sorted files called runs.
//!
//! With random keys, a B-tree would rewrite a page for each insert. Here new pairs collect in
//! memory, and a checkpoint writes them out in order, merged with the runs that are not much
//! larger. Writes are therefore sequential, a lookup reads at most one page from each of a few runs,
//! and only one stored pair in 128 stays in memory. All but the largest runs also have a Bloom filter
//! there. Every page has a checksum, so damage causes an error and never a wrong answer.
//!
//! Keys are 64-bit hashes and may collide, so the caller must check the record at each position
//! that it gets.

mod memory;
mod run;

use std::{collections::BTreeMap, mem, sync::Arc};

use itertools::Itertools;
use parking_lot::{Mutex, RwLock};
use prost::Message;

use self::{
    memory::Memory,
    run::{Pair, Run},
};
use crate::{Directory, Format, Result, disk::Lock};

const FORMAT: Format = Format { name: "index", magic: *b"SLVGINDX", version: 1 };
const MANIFEST: &str = "manifest";

/// Each run is at least this many times the size of the next newer one.
const GROWTH: u64 = 4;

/// An index that threads may share. A checkpoint blocks neither inserts nor lookups.
pub struct Index {
    directory: Directory,
    levels: RwLock<Levels>,
    /// The log positions that the last checkpoint covers. The lock is held during a checkpoint, so
    /// that only one runs at a time.
    covered: Mutex<Vec<u64>>,
    _lock: Lock,
}

/// The three places in which a pair can be.
struct Levels {
    /// The pairs inserted since the last checkpoint began.
    fresh: Memory,
    /// The pairs that the current checkpoint is writing to disk.
    frozen: Arc<Memory>,
    /// The runs on disk, oldest first.
    runs: Arc<[Arc<Run>]>,
}

/// The file that lists the current runs. Replacing it commits a checkpoint.
#[derive(Message)]
struct Manifest {
    /// The number of pairs in each run, by its id.
    #[prost(btree_map = "uint64, uint64", tag = 1)]
    runs: BTreeMap<u64, u64>,
    #[prost(uint64, repeated, tag = 2)]
    covered: Vec<u64>,
}

impl Index {
    /// Opens or creates the index in `directory`, as of its last checkpoint.
    pub fn open(directory: &Directory) -> Result<Self> {
        let lock = directory.own()?;
        let Manifest { runs, covered } = directory.load(MANIFEST, FORMAT)?.unwrap_or_default();
        let runs =
            runs.into_iter().map(|(id, pairs)| Run::open(directory, id, pairs).map(Arc::new));
        let levels =
            Levels { fresh: Memory::default(), frozen: Arc::default(), runs: runs.try_collect()? };
        let (levels, covered) = (RwLock::new(levels), Mutex::new(covered));
        Ok(Self { directory: directory.clone(), levels, covered, _lock: lock })
    }

    /// Empties the index in `directory`, even if it is damaged. The index must not be open.
    pub fn clear(directory: &Directory) -> Result<()> {
        let _lock = directory.own()?;
        directory.save(MANIFEST, FORMAT, &Manifest::default())
    }

    /// Returns the log positions that were passed to the last checkpoint. After opening the index,
    /// the caller must insert the pairs for all later records again.
    pub fn covered(&self) -> Vec<u64> {
        self.covered.lock().clone()
    }

    /// Returns how many pairs have been inserted since the last checkpoint began.
    pub fn unsaved(&self) -> usize {
        self.levels.read().fresh.len()
    }

    /// Inserts key-value pairs. Inserting a pair that is already present changes nothing.
    pub fn insert(&self, pairs: &[(u64, u64)]) {
        self.levels.write().fresh.extend(pairs);
    }

    /// Returns up to `limit` values of `key` that are at least `start`, in ascending order.
    pub fn values(&self, key: u64, start: u64, limit: usize) -> Result<Vec<u64>> {
        let (levels, mut values) = (self.levels.read(), Vec::new());
        levels.fresh.find(key, start, limit, &mut values);
        levels.frozen.find(key, start, limit, &mut values);
        let runs: Vec<_> = levels.runs.iter().filter(|run| run.may_contain(key)).cloned().collect();
        drop(levels);
        for run in runs {
            for pair in run.from((key, start)).take(limit) {
                match pair? {
                    (found, value) if found == key => values.push(value),
                    _ => break,
                }
            }
        }
        values.sort_unstable();
        values.dedup();
        values.truncate(limit);
        Ok(values)
    }

    /// Reads the last page and the filter of each run, in order to find damage.
    pub fn check_ends(&self) -> Result<()> {
        let runs = Arc::clone(&self.levels.read().runs);
        runs.iter().try_for_each(|run| run.check_end())
    }

    /// Makes all inserted pairs durable, together with `covered`, which says how far the caller has
    /// indexed each of its logs.
    pub fn checkpoint(&self, covered: Vec<u64>) -> Result<()> {
        let mut last_covered = self.covered.lock();
        let (frozen, old) = {
            let Levels { fresh, frozen, runs } = &mut *self.levels.write();
            // `frozen` still has pairs if the last checkpoint failed.
            fresh.extend(&frozen.sorted());
            *frozen = Arc::new(mem::take(fresh));
            (Arc::clone(frozen), Arc::clone(runs))
        };
        let pairs = frozen.sorted();
        let runs = if pairs.is_empty() { old.to_vec() } else { self.merge(&pairs, &old)? };
        let manifest =
            Manifest { runs: runs.iter().map(|run| (run.id, run.pairs)).collect(), covered };
        self.directory.save(MANIFEST, FORMAT, &manifest)?;
        *last_covered = manifest.covered;
        {
            let mut levels = self.levels.write();
            (levels.frozen, levels.runs) = (Arc::default(), runs.into());
        }
        // Delete the runs that were just merged, and any that a crash or `clear` left behind.
        let live: Vec<_> = manifest.runs.into_keys().map(Run::name).collect();
        let mut names = self.directory.list()?;
        names.retain(|name| name.contains(".run") && !live.contains(name));
        names.iter().try_for_each(|name| self.directory.remove(name))
    }

    /// Writes the sorted `pairs` to a new run, merged with the newest runs that are not much larger, and
    /// returns the new list of runs.
    fn merge(&self, pairs: &[Pair], runs: &[Arc<Run>]) -> Result<Vec<Arc<Run>>> {
        let (mut kept, mut size) = (runs.len(), pairs.len() as u64);
        while kept > 0 && runs[kept - 1].pairs < GROWTH * size {
            kept -= 1;
            size += runs[kept].pairs;
        }
        // An error sorts before every pair, so that it ends the merge at once.
        let before = |a: &Result<Pair>, b: &Result<Pair>| a.as_ref().ok() < b.as_ref().ok();
        let merged = (runs[kept..].iter().map(|run| run.from((0, 0))).kmerge_by(before))
            .merge_by(pairs.iter().copied().map(Ok), before)
            .dedup_by(|a, b| a.is_ok() && a.as_ref().ok() == b.as_ref().ok());
        let id = runs.last().map_or(0, |newest| newest.id + 1);
        let run = Arc::new(Run::write(&self.directory, id, size, merged)?);
        Ok(runs[..kept].iter().cloned().chain([run]).collect())
    }
}
