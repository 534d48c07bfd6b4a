//! A multimap from hashed keys to positions, kept as sorted runs.
//!
//! Random keys make a B-tree rewrite a page per key. Here new pairs gather in memory, and a
//! checkpoint writes them out in order, merged with the runs that are not much larger. So writes
//! are sequential, a lookup reads a page from each of a few runs, and memory holds one pair in 128.
//! Every page is checksummed, so damage is an error and never a wrong answer.
//!
//! Keys are 64-bit hashes and may collide: the caller checks what it finds at each position.

mod run;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use itertools::Itertools;
use parking_lot::{Mutex, RwLock};
use prost::Message;

use self::run::Run;
use crate::{Directory, Format, Result, disk::Lock};

const FORMAT: Format = Format { name: "index", magic: *b"SLVGINDX", version: 1 };
const MANIFEST: &str = "manifest";

/// Each run is at least this many times the size of the next newer one.
const GROWTH: u64 = 4;

/// A key and one of its values.
type Pair = (u64, u64);

/// An index. Threads may share it: a checkpoint holds up neither inserts nor lookups.
pub struct Index {
    directory: Directory,
    levels: RwLock<Levels>,
    /// What the last checkpoint covers. Held through the next one.
    covered: Mutex<Vec<u64>>,
    _lock: Lock,
}

struct Levels {
    fresh: BTreeSet<Pair>,
    /// What a checkpoint is writing out.
    frozen: Arc<BTreeSet<Pair>>,
    /// Oldest first.
    runs: Arc<[Arc<Run>]>,
}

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
            Levels { fresh: BTreeSet::new(), frozen: Arc::default(), runs: runs.try_collect()? };
        let (levels, covered) = (RwLock::new(levels), Mutex::new(covered));
        Ok(Self { directory: directory.clone(), levels, covered, _lock: lock })
    }

    /// Empties the index in `directory`, whatever state it is in. Nobody may have it open.
    pub fn clear(directory: &Directory) -> Result<()> {
        let _lock = directory.own()?;
        directory.save(MANIFEST, FORMAT, &Manifest::default())
    }

    /// What was given to the last checkpoint. The caller inserts again what came after.
    pub fn covered(&self) -> Vec<u64> {
        self.covered.lock().clone()
    }

    /// How many pairs are in memory only.
    pub fn unsaved(&self) -> usize {
        self.levels.read().fresh.len()
    }

    /// Adds pairs of a key and a value. Adding one again changes nothing.
    pub fn insert(&self, pairs: &[(u64, u64)]) {
        self.levels.write().fresh.extend(pairs);
    }

    /// The first `limit` values of `key` from `start` on, in order.
    pub fn values(&self, key: u64, start: u64, limit: usize) -> Result<Vec<u64>> {
        let range = (key, start)..=(key, u64::MAX);
        let levels = self.levels.read();
        let in_memory = [&levels.fresh, &levels.frozen].map(|set| set.range(range.clone()));
        let mut values: Vec<u64> =
            in_memory.into_iter().flat_map(|pairs| pairs.take(limit).map(|pair| pair.1)).collect();
        let runs = Arc::clone(&levels.runs);
        drop(levels);
        for run in runs.iter() {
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

    /// Makes every pair so far durable, along with how much of each log they cover.
    pub fn checkpoint(&self, covered: Vec<u64>) -> Result<()> {
        let mut last_covered = self.covered.lock();
        let (frozen, old) = {
            let Levels { fresh, frozen, runs } = &mut *self.levels.write();
            // `frozen` still has pairs if the last checkpoint failed.
            fresh.extend(frozen.iter());
            *frozen = Arc::new(mem::take(fresh));
            (Arc::clone(frozen), Arc::clone(runs))
        };
        let runs = if frozen.is_empty() { old.to_vec() } else { self.merge(&frozen, &old)? };
        let manifest =
            Manifest { runs: runs.iter().map(|run| (run.id, run.pairs)).collect(), covered };
        self.directory.save(MANIFEST, FORMAT, &manifest)?;
        *last_covered = manifest.covered;
        {
            let mut levels = self.levels.write();
            (levels.frozen, levels.runs) = (Arc::default(), runs.into());
        }
        // Beside the runs just merged, this finds those that a crash or a clearing left.
        let live: Vec<_> = manifest.runs.into_keys().map(Run::name).collect();
        let mut names = self.directory.list()?;
        names.retain(|name| name.contains(".run") && !live.contains(name));
        names.iter().try_for_each(|name| self.directory.remove(name))
    }

    /// The runs after `pairs` have been added to them.
    fn merge(&self, pairs: &BTreeSet<Pair>, runs: &[Arc<Run>]) -> Result<Vec<Arc<Run>>> {
        let (mut kept, mut size) = (runs.len(), pairs.len() as u64);
        while kept > 0 && runs[kept - 1].pairs < GROWTH * size {
            kept -= 1;
            size += runs[kept].pairs;
        }
        // An error sorts first, so that it comes out at once.
        let before = |a: &Result<Pair>, b: &Result<Pair>| a.as_ref().ok() < b.as_ref().ok();
        let merged = (runs[kept..].iter().map(|run| run.from((0, 0))).kmerge_by(before))
            .merge_by(pairs.iter().copied().map(Ok), before)
            .dedup_by(|a, b| a.is_ok() && a.as_ref().ok() == b.as_ref().ok());
        let id = runs.last().map_or(0, |newest| newest.id + 1);
        let run = Arc::new(Run::write(&self.directory, id, merged)?);
        Ok(runs[..kept].iter().cloned().chain([run]).collect())
    }
}
