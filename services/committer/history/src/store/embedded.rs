//! The embedded store: a fjall database with three keyspaces, which one process locks.
//!
//! | Keyspace | Key | Value |
//! |---|---|---|
//! | `events` | The sequence number, big-endian | The record in protobuf, without large JSON |
//! | `large` | The sequence number, big-endian | The JSON of a large event |
//! | `terms` | See `keys.rs`. The position is under `P` | The row's value |

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    ops::{Bound, Range},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use fjall::{Database, Guard, Keyspace, PersistMode, Readable};
use prost::Message;
use selvage_task::blocking;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::types::{Error, Order, Position, Row, SMALL_JSON_BYTES, Write};
use crate::record::Record;

const DATABASE_DIRECTORY: &str = "index";
/// This file exists while the database is being opened or replaced. fjall panics at some kinds of
/// damage, so a start that finds the file discards the database instead of crashing again.
const OPENING_FILE: &str = "opening";
const POSITION_KEY: &[u8] = b"P";
const CACHE_BYTES: u64 = 32 << 20;
const MEMTABLE_BYTES: u64 = 16 << 20;
/// Bounds the journal that a start must replay.
const JOURNAL_BYTES_MAX: u64 = 64 << 20;
/// How many keys are counted before the count can be cancelled.
const COUNT_STEP: usize = 10_000;

pub(crate) struct Embedded {
    path: PathBuf,
    /// Each snapshot holds a read lock, so the files are never closed or deleted under it.
    open: Arc<RwLock<Option<Keyspaces>>>,
    /// Whether a write has failed. fjall then takes no other until it is opened again.
    has_failed: AtomicBool,
}

struct Keyspaces {
    events: Keyspace,
    large: Keyspace,
    terms: Keyspace,
    database: Database,
    _directory_lock: File,
}

#[derive(Clone)]
pub(super) struct Snapshot(Arc<View>);

struct View {
    snapshot: fjall::Snapshot,
    keyspaces: OwnedRwLockReadGuard<Option<Keyspaces>, Keyspaces>,
}

impl Embedded {
    /// Opens or creates the store in `path`. Damage or a full disk is left to the indexer, which
    /// repairs the one and waits out the other.
    pub(super) async fn open(path: PathBuf) -> Result<Self, Error> {
        let this = Self { path, open: Arc::default(), has_failed: AtomicBool::new(false) };
        match this.reopen(false).await {
            Ok(()) | Err(Error::Unusable(_) | Error::Unavailable(_)) => Ok(this),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn prepare(&self) -> Result<(), Error> {
        let is_open = self.open.read().await.is_some();
        if self.has_failed.swap(false, Relaxed) || !is_open {
            self.reopen(false).await?;
        }
        Ok(())
    }

    pub(super) async fn reset(&self, position: Position) -> Result<(), Error> {
        self.reopen(true).await?;
        let (records, deleted, inserted) = Default::default();
        let write = Write { base: position.clone(), position, records, deleted, inserted };
        self.write(write).await.map(drop)
    }

    async fn reopen(&self, discard: bool) -> Result<(), Error> {
        let (mut open, path) = (Arc::clone(&self.open).write_owned().await, self.path.clone());
        let reopen = move || {
            *open = None;
            *open = Some(Keyspaces::open(&path, discard)?);
            Ok(())
        };
        // The task fails if fjall panics, in a build that unwinds.
        let panicked = |_| Error::unusable("its files cannot be parsed");
        tokio::task::spawn_blocking(reopen).await.map_err(panicked)?
    }

    pub(super) async fn close(&self) {
        let mut open = Arc::clone(&self.open).write_owned().await;
        blocking(move || *open = None).await;
    }

    /// Applies `write`. The directory has only one writer, so the position cannot have moved.
    pub(super) async fn write(&self, write: Write) -> Result<bool, Error> {
        let apply = move |View { keyspaces, .. }: &View| {
            let Keyspaces { events, large, terms, database, .. } = &**keyspaces;
            let mut batch = database.batch().durability(Some(PersistMode::SyncData));
            for mut record in write.records {
                let key = record.sequence.to_be_bytes();
                if let Some(json) = record.json.take_if(|json| json.len() > SMALL_JSON_BYTES) {
                    batch.insert(large, key, &json[..]);
                }
                batch.insert(events, key, record.encode_to_vec());
            }
            // The changes of a batch have no order, so each key must appear only once.
            for key in write.deleted {
                if write.inserted.binary_search_by(|row| row.key.cmp(&key)).is_err() {
                    batch.remove(terms, key);
                }
            }
            write.inserted.into_iter().for_each(|row| batch.insert(terms, row.key, row.value));
            batch.insert(terms, POSITION_KEY, write.position.encode().into_bytes());
            Ok(batch.commit()?)
        };
        // This stays set if the write fails or is cancelled. The indexer then calls `prepare`,
        // which waits for the write to end.
        self.has_failed.store(true, Relaxed);
        self.snapshot().await?.run(apply).await?;
        self.has_failed.store(false, Relaxed);
        Ok(true)
    }

    pub(super) async fn snapshot(&self) -> Result<Snapshot, Error> {
        let open = Arc::clone(&self.open).read_owned().await;
        let closed = |_| Error::Unavailable("its files are closed".into());
        let keyspaces = OwnedRwLockReadGuard::try_map(open, Option::as_ref).map_err(closed)?;
        Ok(Snapshot(Arc::new(View { snapshot: keyspaces.database.snapshot(), keyspaces })))
    }
}

impl Keyspaces {
    /// Locks `path` and opens its database, or an empty one if `discard`. Performs blocking I/O.
    fn open(path: &Path, discard: bool) -> Result<Self, Error> {
        let failed = |error: io::Error| {
            Error::Unavailable(format!("cannot use {}: {error}", path.display()).into())
        };
        let lock = fs::create_dir_all(path).and_then(|()| File::open(path)).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(path.into()),
            TryLockError::Error(error) => failed(error),
        })?;
        let (directory, marker) = (path.join(DATABASE_DIRECTORY), path.join(OPENING_FILE));
        let discard = discard || marker.exists();
        File::create(&marker).map_err(failed)?;
        if discard && directory.exists() {
            fs::remove_dir_all(&directory).map_err(failed)?;
        }
        let open = || {
            // A release build aborts at a panic, so fjall must not get files that it would panic on.
            selvage_state::inspect_fjall(&directory).map_err(fjall::Error::Io)?;
            let builder = Database::builder(&directory).cache_size(CACHE_BYTES);
            let database = builder.max_journaling_size(JOURNAL_BYTES_MAX).open()?;
            let options = || selvage_state::tree_options(MEMTABLE_BYTES);
            let [events, large, terms] =
                ["events", "large", "terms"].map(|name| database.keyspace(name, options));
            Ok::<_, Error>((events?, large?, terms?, database))
        };
        let opened = open();
        fs::remove_file(marker).map_err(failed)?;
        let (events, large, terms, database) = opened?;
        Ok(Self { events, large, terms, database, _directory_lock: lock })
    }
}

impl Snapshot {
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&View) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let view = Arc::clone(&self.0);
        blocking(move || work(&view)).await
    }

    pub(super) async fn position(&self) -> Result<Option<Vec<u8>>, Error> {
        let stored = self.run(|it| Ok(it.snapshot.get(&it.keyspaces.terms, POSITION_KEY)?)).await?;
        Ok(stored.map(|stored| stored.to_vec()))
    }

    pub(super) async fn scan(
        &self,
        ranges: Vec<Range<Vec<u8>>>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Vec<Row>>, Error> {
        let row = |entry: Guard| {
            let (key, value) = entry.into_inner()?;
            Ok(Row { key: key.to_vec(), value: value.to_vec() })
        };
        self.run(move |View { snapshot, keyspaces }| {
            let scan = |range: Range<Vec<u8>>| match order {
                _ if range.is_empty() => Ok(Vec::new()),
                Order::Ascending => {
                    snapshot.range(&keyspaces.terms, range).take(limit).map(row).collect()
                }
                Order::Descending => {
                    snapshot.range(&keyspaces.terms, range).rev().take(limit).map(row).collect()
                }
            };
            ranges.into_iter().map(scan).collect()
        })
        .await
    }

    pub(super) async fn records(
        &self,
        sequences: Vec<u64>,
        with_json: bool,
    ) -> Result<Vec<Record>, Error> {
        self.run(move |View { snapshot, keyspaces }| {
            let mut records = Vec::with_capacity(sequences.len());
            for sequence in sequences {
                let stored = snapshot.get(&keyspaces.events, sequence.to_be_bytes())?;
                let record = stored.and_then(|stored| Record::decode(&stored[..]).ok());
                records
                    .extend(record.map(|it| Record { json: it.json.filter(|_| with_json), ..it }));
            }
            Ok(records)
        })
        .await
    }

    pub(super) async fn large_json(&self, sequence: u64) -> Result<Option<Bytes>, Error> {
        let key = sequence.to_be_bytes();
        let stored = self.run(move |it| Ok(it.snapshot.get(&it.keyspaces.large, key)?)).await?;
        Ok(stored.map(Bytes::from_owner))
    }

    pub(super) async fn count(&self) -> Result<(u64, u64), Error> {
        let events = self.count_keys(|keyspaces| &keyspaces.events).await?;
        // One of these keys is the position's.
        Ok((events, self.count_keys(|keyspaces| &keyspaces.terms).await?.saturating_sub(1)))
    }

    async fn count_keys(&self, keyspace: fn(&Keyspaces) -> &Keyspace) -> Result<u64, Error> {
        let (mut count, mut start) = (0, Bound::<Vec<u8>>::Unbounded);
        loop {
            let step = move |View { snapshot, keyspaces }: &View| {
                let rest =
                    snapshot.range::<Vec<u8>, _>(keyspace(keyspaces), (start, Bound::Unbounded));
                Ok(rest.take(COUNT_STEP).map(Guard::key).collect::<Result<Vec<_>, _>>()?)
            };
            let keys = self.run(step).await?;
            let Some(last) = keys.last() else { return Ok(count) };
            (count, start) = (count + keys.len() as u64, Bound::Excluded(last.to_vec()));
        }
    }
}

impl From<fjall::Error> for Error {
    fn from(error: fjall::Error) -> Self {
        let first: &(dyn std::error::Error + 'static) = &error;
        let mut causes = std::iter::successors(Some(first), |cause| (*cause).source());
        // A file that is missing or in the way is damage. Other system errors are the disk's.
        let is_disk_fault =
            causes.find_map(|it| it.downcast_ref::<io::Error>()).is_some_and(|io| {
                use ErrorKind::{AlreadyExists, InvalidInput, NotFound};
                io.raw_os_error().is_some()
                    && !matches!(io.kind(), NotFound | AlreadyExists | InvalidInput)
            });
        if is_disk_fault || matches!(error, fjall::Error::Poisoned | fjall::Error::Locked) {
            Self::Unavailable(error.into())
        } else {
            Self::unusable(format!("its files are damaged ({error})"))
        }
    }
}
