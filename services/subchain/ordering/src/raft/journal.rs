//! The journal, which implements Raft's log storage.
//!
//! Writes are queued in memory, where readers see them at once. A single writer takes everything
//! that is queued, writes it in order and syncs once. While it syncs, it holds no lock that readers
//! or appenders wait for.

use std::{
    collections::VecDeque,
    fmt::Debug,
    io, mem,
    ops::{Bound, Range, RangeBounds},
    sync::Arc,
};

use openraft::{
    LogIdOptionExt, LogState, OptionalSend, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use parking_lot::{Mutex, RwLock};
use prost::Message;
use selvage_proto::selvage::v1::raft::{self as pb, Bounds};
use selvage_storage::{Directory, Format, Log, LogReader};
use selvage_task::blocking;
use selvage_telemetry::metrics::Histogram;
use tokio::{sync::oneshot, time::Instant};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    types::{LogId, RaftEntry, Types, Vote},
    wire::{Wire, decode_entry, encode_entry},
};
use crate::{Error, FORMAT_LEVEL, error::Halt, setup::Setup, spans};

/// A journal's version is the format level of its chain.
const FORMAT: Format = Format { name: "journal", magic: *b"SLVGJRNL", version: FORMAT_LEVEL };
const BOUNDS: Format = Format { name: "journal bounds", magic: *b"SLVGBNDS", version: 1 };
const BOUNDS_FILE: &str = "bounds";
pub(super) const SNAPSHOT_FILE: &str = "snapshot";

/// How many bytes of entries stay cached after they are written, for applying and replicating.
const CACHE_BYTES: usize = 16 << 20;
/// Roughly the most bytes of entries that are sent to a follower in one call.
const APPEND_BYTES: usize = 4 << 20;
/// This many consecutive terms without a leader mean that saving a vote takes too long. A replica
/// that merely lacks a quorum starts no new term, because its pre-votes fail.
const LEADERLESS_TERMS_MAX: u32 = 4;
const ELECTION_DOUBLINGS_MAX: u32 = 2;

#[derive(Clone)]
pub(crate) struct Journal(Arc<Shared>);

struct Shared {
    directory: Directory,
    /// Appends and reads take the read lock. The write lock is for truncating, purging and
    /// upgrading, which readers must not see half done.
    log: RwLock<Log>,
    tail: Mutex<Tail>,
    halt: Halt,
    sync_seconds: Histogram,
    may_double_timeout: bool,
    _open: TaskTrackerToken,
}

/// The in-memory end of the journal, which may be ahead of the disk.
#[derive(Default)]
struct Tail {
    bounds: Bounds,
    /// The index after the last entry.
    end: u64,
    /// The newest entries and their sizes. It includes all entries that are not yet on disk.
    cache: VecDeque<(pb::Entry, usize)>,
    cache_bytes: usize,
    /// The writes that are waiting for the disk. Raft waits for their completion before it sends
    /// much more, which bounds this queue.
    jobs: Vec<Job>,
    writing: bool,
    /// How many terms have begun since the last one that had a leader.
    leaderless_terms: u32,
}

enum Job {
    Append(Vec<pb::Entry>, IOFlushed<Types>),
    Truncate(u64, oneshot::Sender<()>),
    SaveVote(Bounds, oneshot::Sender<()>),
    Purge(Bounds, Option<oneshot::Sender<()>>),
}

impl Journal {
    pub(crate) fn directory(setup: &Setup) -> Directory {
        setup.directory.join("journal")
    }

    /// Creates a journal in `directory` that continues from a snapshot, at this release's format
    /// level. The journal stays locked until the result is dropped. Performs blocking I/O.
    pub(crate) fn begin(directory: &Directory, bounds: &Bounds) -> selvage_storage::Result<Log> {
        let mut log = Log::open(directory, FORMAT)?;
        log.upgrade(FORMAT_LEVEL)?;
        directory.save(BOUNDS_FILE, BOUNDS, bounds).map(|()| log)
    }

    /// Returns a reader of the intact entries in `directory`, and the error that ends them if the
    /// journal is damaged. It takes no lock and writes nothing. Performs blocking I/O.
    pub(crate) fn salvage(
        directory: &Directory,
    ) -> selvage_storage::Result<(LogReader, Option<selvage_storage::Error>)> {
        LogReader::salvage(directory, FORMAT)
    }

    /// Opens or creates the replica's journal, and checks that none of its files is missing.
    /// Performs blocking I/O.
    pub(crate) fn open(setup: &Setup, halt: &Halt, open: TaskTrackerToken) -> Result<Self, Error> {
        let directory = Self::directory(setup);
        let segment_bytes = setup.config.journal.snapshot_bytes.min(Log::SEGMENT_BYTES);
        let log = Log::open_or_create(&directory, FORMAT, 1)?;
        let mut log = log.with_loss_detection()?.with_segment_bytes(segment_bytes);
        let bounds: Bounds = directory.load(BOUNDS_FILE, BOUNDS)?.unwrap_or_default();
        let missing =
            |name| Err(selvage_storage::Error::Missing(directory.path().join(name)).into());
        // Only a founder's first entry is written before a vote, so here the vote has been lost. A
        // replica that forgets its vote could vote twice in one term.
        if bounds.vote.is_none() && log.reader().numbers().end > 1 {
            return missing(BOUNDS_FILE);
        }
        // If the snapshot were missing, Raft would replace it with a snapshot of the empty state.
        if bounds.purged.is_some() && !directory.list()?.iter().any(|name| name == SNAPSHOT_FILE) {
            return missing(SNAPSHOT_FILE);
        }
        log.discard_before(first_index(&bounds))?;
        let kept = log.reader().numbers();
        if kept.start > first_index(&bounds) {
            return Err(log.reader().gap(first_index(&bounds)..kept.start).into());
        }
        Ok(Self(Arc::new(Shared {
            directory,
            log: RwLock::new(log),
            tail: Mutex::new(Tail { bounds, end: kept.end, ..Tail::default() }),
            halt: halt.clone(),
            sync_seconds: setup.metrics.journal_sync.clone(),
            may_double_timeout: setup.election_doublings() < ELECTION_DOUBLINGS_MAX,
            _open: open,
        })))
    }

    /// Returns whether the journal has never held a vote or an entry.
    pub(crate) fn is_blank(&self) -> bool {
        let tail = self.0.tail.lock();
        tail.bounds.vote.is_none() && tail.end == 0
    }

    /// Returns the segment files that hold the entries. Their methods perform blocking I/O.
    pub(crate) fn log(&self) -> &RwLock<Log> {
        &self.0.log
    }

    /// Returns whether entries have been purged, which implies that a snapshot has been saved.
    pub(crate) fn is_compacted(&self) -> bool {
        self.0.tail.lock().bounds.purged.is_some()
    }

    /// Reads the file with the vote and the purge position, in order to find damage. Performs
    /// blocking I/O.
    pub(crate) fn check_bounds(&self) -> selvage_storage::Result<()> {
        let (must_exist, directory) = (self.is_compacted(), &self.0.directory);
        match directory.load::<Bounds>(BOUNDS_FILE, BOUNDS)? {
            None if must_exist => {
                Err(selvage_storage::Error::Missing(directory.path().join(BOUNDS_FILE)))
            }
            _ => Ok(()),
        }
    }

    /// Queues a job that rewrites that file from memory, and deletes any purged segments.
    pub(crate) fn rewrite_bounds(&self) {
        self.change(|tail| Job::Purge(tail.bounds, None));
    }

    /// Deletes the closed segments that hold only purged entries, and waits until they are gone. Raft
    /// reports a purge before its job has run, and starts none for a segment that is closed later.
    pub(crate) async fn delete_purged(&self) -> io::Result<()> {
        self.change_durably(|tail, done| Job::Purge(tail.bounds, Some(done))).await
    }

    /// Changes the in-memory tail, and queues the job that makes the same change on disk.
    fn change(&self, change: impl FnOnce(&mut Tail) -> Job) {
        let mut tail = self.0.tail.lock();
        let job = change(&mut tail);
        tail.jobs.push(job);
        if !mem::replace(&mut tail.writing, true) {
            let shared = Arc::clone(&self.0);
            tokio::task::spawn_blocking(move || shared.work());
        }
    }

    /// Calls [`Self::change`], and waits until the job is durable.
    async fn change_durably(
        &self,
        change: impl FnOnce(&mut Tail, oneshot::Sender<()>) -> Job,
    ) -> io::Result<()> {
        let (done, outcome) = oneshot::channel();
        self.change(|tail| change(tail, done));
        outcome.await.map_err(|_| io::Error::other("the journal has stopped"))
    }

    /// Returns the entries in `wanted` that the journal holds, and stops once they reach
    /// `bytes_max`.
    async fn read(&self, wanted: Range<u64>, bytes_max: usize) -> io::Result<Vec<RaftEntry>> {
        let (on_disk, cached) = {
            let tail = self.0.tail.lock();
            let start = wanted.start.max(first_index(&tail.bounds));
            let end = wanted.end.min(tail.end).max(start);
            let cache_start = tail.end - tail.cache.len() as u64;
            let split = cache_start.clamp(start, end);
            let cached = tail.cache.iter().skip(split.saturating_sub(cache_start) as usize);
            let cached = cached.take((end - split) as usize).map(|(entry, _)| Ok(entry.clone()));
            (start..split, take_bytes(cached, bytes_max))
        };
        let entries = if on_disk.is_empty() {
            cached
        } else {
            let shared = Arc::clone(&self.0);
            blocking(move || {
                let log = shared.log.read();
                let stored = on_disk.filter_map(|index| log.reader().decode(index).transpose());
                take_bytes(
                    stored.map(|entry| Ok(entry?)).chain(cached?.into_iter().map(Ok)),
                    bytes_max,
                )
            })
            .await
        };
        let decoded = entries.and_then(|entries| entries.into_iter().map(decode_entry).collect());
        decoded.map_err(|error| self.0.halt.raise(error))
    }
}

impl Shared {
    /// Runs the queued jobs until none is left. Only one thread runs this at a time.
    fn work(&self) {
        loop {
            let jobs = {
                let mut tail = self.tail.lock();
                // After a failure no later job may reach the disk, as it would be out of order.
                if self.halt.token.is_cancelled() {
                    tail.jobs.clear();
                }
                tail.writing = !tail.jobs.is_empty();
                mem::take(&mut tail.jobs)
            };
            if jobs.is_empty() {
                return;
            }
            let mut callbacks = Vec::new();
            let written = self.write(jobs, &mut callbacks).map_err(|error| self.halt.raise(error));
            for callback in callbacks {
                let outcome = written.as_ref().copied();
                callback.io_completed(outcome.map_err(|error| io::Error::other(error.to_string())));
            }
            let stored = self.log.read().reader().numbers().end;
            self.tail.lock().evict_before(stored);
        }
    }

    /// Runs `jobs` in order, with one sync for each run of consecutive appends.
    fn write(&self, jobs: Vec<Job>, callbacks: &mut Vec<IOFlushed<Types>>) -> Result<(), Error> {
        let (mut jobs, mut syncing) = (jobs.into_iter().peekable(), Vec::new());
        while let Some(job) = jobs.next() {
            match job {
                Job::Append(entries, callback) => {
                    callbacks.push(callback);
                    for entry in &entries {
                        if let Some(pb::entry::Kind::Accept(accept)) = &entry.kind {
                            syncing.push(spans::begin(&accept.admitted, "ordering.journal_sync"));
                        }
                    }
                    self.append(&entries)?;
                    if !matches!(jobs.peek(), Some(Job::Append(..))) {
                        let start = Instant::now();
                        self.log.read().sync()?;
                        self.sync_seconds.observe(start.elapsed().as_secs_f64());
                        syncing.clear();
                        callbacks.drain(..).for_each(|callback| callback.io_completed(Ok(())));
                    }
                }
                Job::Truncate(end, done) => {
                    self.log.write().truncate(end)?;
                    let _ = done.send(());
                }
                Job::SaveVote(bounds, done) => {
                    self.directory.save(BOUNDS_FILE, BOUNDS, &bounds)?;
                    let _ = done.send(());
                }
                Job::Purge(bounds, done) => {
                    self.directory.save(BOUNDS_FILE, BOUNDS, &bounds)?;
                    #[cfg(test)]
                    let bounds = if selvage_testkit::Bug::SurvivingValue.is_planted() {
                        Bounds::default()
                    } else {
                        bounds
                    };
                    self.log.write().discard_before(first_index(&bounds))?;
                    let _ = done.map(|done| done.send(()));
                }
            }
        }
        Ok(())
    }

    fn append(&self, entries: &[pb::Entry]) -> Result<(), Error> {
        for entry in entries {
            // A record's number must equal its entry's index. After a snapshot is installed, the
            // log skips ahead to the next index.
            if index(entry) > self.log.read().reader().numbers().end {
                self.log.write().discard_before(index(entry))?;
            }
            if self.log.read().append(&entry.encode_to_vec())? != index(entry) {
                return Err(Error::Inconsistent("the journal's entries are out of order"));
            }
        }
        Ok(())
    }
}

impl Tail {
    /// Shrinks the cache to its limit, but evicts only entries before the index `stored`.
    fn evict_before(&mut self, stored: u64) {
        while self.cache_bytes > CACHE_BYTES
            && let Some((_, bytes)) = self.cache.pop_front_if(|(entry, _)| index(entry) < stored)
        {
            self.cache_bytes -= bytes;
        }
    }

    /// Sets the index of the next entry, which may move forwards or backwards, and drops the cached
    /// entries that no longer precede it directly.
    fn move_end(&mut self, end: u64) {
        let dropped = self.end.checked_sub(end).map_or(usize::MAX, |count| count as usize);
        let kept = self.cache.len().saturating_sub(dropped);
        self.cache_bytes -= self.cache.drain(kept..).map(|(_, bytes)| bytes).sum::<usize>();
        self.end = end;
    }
}

fn index(entry: &pb::Entry) -> u64 {
    entry.id.map_or(0, |id| id.index)
}

fn first_index(bounds: &Bounds) -> u64 {
    bounds.purged.map_or(0, |purged| purged.index + 1)
}

/// Collects entries until their total size reaches `bytes_max`.
fn take_bytes(
    entries: impl Iterator<Item = Result<pb::Entry, Error>>,
    bytes_max: usize,
) -> Result<Vec<pb::Entry>, Error> {
    let (mut taken, mut bytes) = (Vec::new(), 0);
    for entry in entries {
        let entry = entry?;
        bytes += entry.encoded_len();
        taken.push(entry);
        if bytes >= bytes_max {
            break;
        }
    }
    Ok(taken)
}

impl RaftLogReader<Types> for Journal {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<RaftEntry>>
    where
        R: RangeBounds<u64> + Clone + Debug + OptionalSend,
    {
        let start = match range.start_bound() {
            Bound::Included(first) => *first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<RaftEntry>> {
        self.read(start..end, APPEND_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.tail.lock().bounds.vote.map(|vote| Vote::from_wire(Some(vote))))
    }
}

impl RaftLogStorage<Types> for Journal {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (purged, end) = {
            let tail = self.0.tail.lock();
            (Wire::from_wire(tail.bounds.purged), tail.end)
        };
        let last = self.read(end.saturating_sub(1)..end, 0).await?.pop().map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id: purged, last_log_id: last.or(purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.change_durably(|tail, done| {
            let is_new_term = tail.bounds.vote.is_none_or(|old| old.term < vote.leader_id.term);
            tail.leaderless_terms =
                if vote.committed { 0 } else { tail.leaderless_terms + u32::from(is_new_term) };
            tail.bounds.vote = vote.to_wire();
            Job::SaveVote(tail.bounds, done)
        })
        .await?;
        if self.0.may_double_timeout && self.0.tail.lock().leaderless_terms >= LEADERLESS_TERMS_MAX
        {
            return Err(self.0.halt.raise(Error::SlowElections));
        }
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry> + OptionalSend,
    {
        let entries: Vec<_> = entries.into_iter().map(encode_entry).collect();
        self.change(|tail| {
            for entry in &entries {
                tail.move_end(index(entry));
                let bytes = entry.encoded_len();
                tail.cache.push_back((entry.clone(), bytes));
                tail.cache_bytes += bytes;
                tail.end += 1;
            }
            Job::Append(entries, callback)
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.change_durably(|tail, done| {
            tail.move_end(last.next_index().max(first_index(&tail.bounds)).min(tail.end));
            Job::Truncate(tail.end, done)
        })
        .await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.change(|tail| {
            tail.bounds.purged = Some(last).to_wire();
            tail.move_end(tail.end.max(last.index + 1));
            Job::Purge(tail.bounds, None)
        });
        Ok(())
    }
}
