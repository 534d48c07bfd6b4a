//! [`Archive`], which finds, reads and caches the packs of one chain.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{
    Bucket, Error, Kind, Pack, Result, Writer, cache::Cache, codec::Packed, contents::Head, object,
};

const CACHE_BYTES_MAX: usize = 64 << 20;
/// How many readers may wait for the bucket.
const READERS_MAX: usize = 128;

/// The archive of one chain. Threads may share it.
pub struct Archive {
    bucket: Bucket,
    /// For each [`Kind`], the first numbers of the packs that have been listed, in order.
    firsts: [Mutex<Vec<u64>>; 2],
    /// The packs that readers have used.
    cache: Cache<(Kind, Arc<Pack>)>,
    /// The head that was read last, and its generation.
    pub(crate) head: Mutex<Option<(u64, Arc<Head>)>>,
    /// The failure of the last request, if the bucket was unavailable.
    outage: Mutex<Option<Error>>,
    /// Held by the one reader that tries the bucket during an outage. The others fail at once.
    probe: Mutex<()>,
    /// Whether the server has been seen to refuse to create an object that exists.
    has_conditional_writes: AtomicBool,
}

impl Archive {
    /// Refers to the archive in `bucket`. It makes no request.
    pub fn new(bucket: Bucket) -> Arc<Self> {
        Arc::new(Self {
            bucket,
            firsts: Default::default(),
            cache: Cache::new(CACHE_BYTES_MAX, READERS_MAX),
            head: Mutex::default(),
            outage: Mutex::default(),
            probe: Mutex::default(),
            has_conditional_writes: AtomicBool::new(false),
        })
    }

    /// Returns the archive's URL.
    pub fn url(&self) -> &str {
        self.bucket.url()
    }

    /// Returns the place for the chain's objects that can be changed and deleted.
    pub fn values(&self) -> Bucket {
        self.bucket.join("values")
    }

    pub(crate) fn owners(&self) -> Bucket {
        self.bucket.join("owners")
    }

    pub(crate) fn heads(&self) -> Bucket {
        self.bucket.join("heads")
    }

    pub(crate) fn packs(&self, kind: Kind) -> Bucket {
        self.bucket.join(kind.folder())
    }

    /// Fails if the server would let one writer replace another's object. It asks the server once.
    pub(crate) fn require_conditional_writes(&self) -> Result<()> {
        if self.has_conditional_writes.load(SeqCst) {
            return Ok(());
        }
        let name = format!("probe-{:016x}", RandomState::new().hash_one(()));
        let create = || self.bucket.create(&name, Bytes::from_static(b"probe"));
        let is_replaced = create().and_then(|_| create());
        self.bucket.delete(&name)?;
        if is_replaced? {
            let lack = "ignores If-None-Match, so writers could overwrite each other";
            return Err(Error::Setting(format!("the server of {} {lack}", self.url())));
        }
        self.has_conditional_writes.store(true, SeqCst);
        Ok(())
    }

    /// Returns why the last request failed, if the bucket was unavailable. It makes no request.
    pub fn outage(&self) -> Option<Error> {
        self.outage.lock().clone()
    }

    /// Drops everything that has been cached, so that the next calls read the bucket.
    pub fn forget(&self) {
        self.firsts.iter().for_each(|firsts| firsts.lock().clear());
        self.cache.clear();
        self.head.lock().take();
    }

    /// Reads record `number`, which must be in a pack. Its object counts as damaged unless
    /// `is_right` accepts the record.
    pub fn read(&self, kind: Kind, number: u64, is_right: impl Fn(&[u8]) -> bool) -> Result<Bytes> {
        let pack =
            self.cached(kind, number).map_or_else(|| self.fetch_for_reader(kind, number), Ok)?;
        let record = pack.get(number).filter(|record| is_right(record));
        // The record is copied, so that it does not keep its whole pack in memory.
        record.map(|record| Bytes::copy_from_slice(record)).ok_or_else(|| {
            self.cache.remove(|(_, cached)| Arc::ptr_eq(cached, &pack));
            self.differs(kind, &pack)
        })
    }

    /// Returns the error for a pack whose records are not the chain's.
    pub fn differs(&self, kind: Kind, pack: &Pack) -> Error {
        Error::Damaged(self.pack_url(kind, pack.first), "its records differ from the chain's")
    }

    /// Returns the error for a missing pack that starts with record `first`.
    pub fn missing(&self, kind: Kind, first: u64) -> Error {
        Error::Missing(self.pack_url(kind, first))
    }

    /// Downloads the pack that holds record `number`, even if it is cached.
    pub fn fetch(&self, kind: Kind, number: u64) -> Result<Pack> {
        self.noting_outage(self.find(kind, number))
    }

    /// Objects may have been lost or put back since they were listed. Listing them all again would be
    /// slow, so this follows the packs from an earlier one, and corrects the list on its way.
    fn find(&self, kind: Kind, number: u64) -> Result<Pack> {
        let (firsts, mut lost) = (&self.firsts[kind as usize], u64::MAX);
        let mut pack = loop {
            let first = self.locate(kind, number)?.unwrap_or_default();
            match self.download(kind, first) {
                Err(Error::Missing(_)) if (1..lost).contains(&first) => {
                    lost = first;
                    firsts.lock().retain(|it| *it != lost);
                }
                other => break other?,
            }
        };
        while pack.end() <= number {
            pack = self.download(kind, pack.end())?;
            let mut firsts = firsts.lock();
            // A pack beyond the last is left for the next listing, so that none is skipped.
            if let Some(at) =
                firsts.binary_search(&pack.first).err().filter(|at| *at < firsts.len())
            {
                firsts.insert(at, pack.first);
            }
        }
        Ok(pack)
    }

    /// Fills the start of the gap in which record `number` lies with a new pack, whose records `read`
    /// supplies. The gap ends at the next pack, or else at `packed`. Returns false, and changes
    /// nothing, if `read` lacks the gap's first record.
    pub fn recreate(
        &self,
        kind: Kind,
        number: u64,
        packed: u64,
        read: impl Fn(u64) -> Option<Bytes>,
    ) -> Result<bool> {
        let firsts = object::numbers(&self.packs(kind), None)?;
        let (before, after) = firsts.split_at(firsts.partition_point(|first| *first <= number));
        let first =
            before.last().map_or(Ok(0), |it| self.download(kind, *it).map(|it| it.end()))?;
        let (mut pack, mut bytes) = (Pack { first, records: Vec::new() }, 0);
        for number in first..after.first().copied().unwrap_or(packed) {
            let Some(record) = read(number).filter(|_| bytes < Writer::PACK_BYTES) else { break };
            bytes += record.len();
            pack.records.push(record);
        }
        if pack.records.is_empty() {
            return Ok(false);
        }
        object::create_compressed(&self.packs(kind), first, pack.compress(kind)).map(|()| true)
    }

    /// Returns the URL of the pack that holds record `number`, which has just been read.
    pub(crate) fn url_of(&self, kind: Kind, number: u64) -> String {
        self.pack_url(kind, self.cached(kind, number).map_or(number, |pack| pack.first))
    }

    fn pack_url(&self, kind: Kind, first: u64) -> String {
        self.packs(kind).url_of(&object::name(first))
    }

    pub(crate) fn download(&self, kind: Kind, first: u64) -> Result<Pack> {
        let expand = |it: Packed| it.expand().filter(|it| it.first == first && it.end() > first);
        object::read(&self.packs(kind), first, expand)?.ok_or_else(|| self.missing(kind, first))
    }

    /// Returns the first number of the last pack that starts at or before record `number`.
    fn locate(&self, kind: Kind, number: u64) -> Result<Option<u64>> {
        let firsts = &self.firsts[kind as usize];
        let last = firsts.lock().last().copied();
        let mut listed = Vec::new();
        if last.is_none_or(|last| last < number) {
            listed = object::numbers(&self.packs(kind), last)?;
        }
        let mut firsts = firsts.lock();
        // Another thread may have extended or cleared the list meanwhile.
        let known = firsts.last().copied();
        if known >= last {
            firsts.extend(listed.into_iter().filter(|first| Some(*first) > known));
        }
        Ok(firsts[..firsts.partition_point(|first| *first <= number)].last().copied())
    }

    fn cached(&self, kind: Kind, number: u64) -> Option<Arc<Pack>> {
        self.cache.find(|it| it.0 == kind && it.1.get(number).is_some()).map(|it| it.1)
    }

    fn fetch_for_reader(&self, kind: Kind, number: u64) -> Result<Arc<Pack>> {
        let _waiting = self.cache.admit_reader().ok_or_else(|| Error::Busy(self.url().into()))?;
        let probe = self.outage().map(|outage| self.probe.try_lock().ok_or(outage)).transpose()?;
        let first = self.locate(kind, number).or_else(|error| self.noting_outage(Err(error)))?;
        let _download = self.cache.lock_download(first.unwrap_or_default());
        if let Some(pack) = self.cached(kind, number) {
            return Ok(pack);
        }
        if let Some(outage) = self.outage().filter(|_| probe.is_none()) {
            return Err(outage);
        }
        let pack = Arc::new(self.fetch(kind, number)?);
        self.cache.insert((kind, Arc::clone(&pack)), pack.records.iter().map(Bytes::len).sum());
        Ok(pack)
    }

    /// Remembers whether `result` shows the bucket to be unavailable, and returns it.
    pub(crate) fn noting_outage<T>(&self, result: Result<T>) -> Result<T> {
        let outage = result.as_ref().err().filter(|it| matches!(it, Error::Unavailable { .. }));
        *self.outage.lock() = outage.cloned();
        result
    }
}
