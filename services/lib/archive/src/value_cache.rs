//! [`ValueCache`], which finds, reads and caches an archive's objects of erasable values.

use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use selvage_proto::selvage::v1::{ErasableValue, ValueBatch};

use crate::{Archive, Error, Result, ValueObject, ValueObjects, cache::Cache, object};

const CACHE_BYTES_MAX: usize = 32 << 20;
/// How many readers may wait for the bucket. During an outage only one may.
const READERS_MAX: usize = 64;
/// A writer can replace an object between listing and reading it. This many listings are tried.
const ATTEMPTS: usize = 3;

type Cached = (ValueObject, Arc<ValueBatch>);

/// Reads the erasable values of single blocks from an archive. Threads may share it.
pub struct ValueCache {
    archive: Arc<Archive>,
    listing: Mutex<Option<Arc<ValueObjects>>>,
    /// The objects that readers have used.
    objects: Cache<Cached>,
}

impl ValueCache {
    /// Creates an empty cache. It makes no request.
    pub fn new(archive: Arc<Archive>) -> Self {
        let objects = Cache::new(CACHE_BYTES_MAX, READERS_MAX);
        Self { archive, listing: Mutex::default(), objects }
    }

    /// Returns the archive's URL.
    pub fn url(&self) -> &str {
        self.archive.url()
    }

    /// Returns what `select` takes from the values of `block`. Their object counts as damaged if it
    /// returns `None`. The values may include some that have been erased since.
    pub fn read<T>(
        &self,
        block: u64,
        select: impl FnOnce(&[ErasableValue]) -> Option<T>,
    ) -> Result<T> {
        let (name, batch) = self.cached(block).map_or_else(|| self.fetch(block), Ok)?;
        let at = batch.records.binary_search_by_key(&block, |record| record.block);
        select(at.map_or(&[], |at| &batch.records[at].values)).ok_or_else(|| {
            self.objects.remove(|(cached, _)| *cached == name);
            self.listing.lock().take();
            let url = self.archive.values().url_of(&name.to_string());
            Error::Damaged(url, "its values differ from the chain's")
        })
    }

    /// Drops everything that has been cached, so that the next calls read the bucket.
    pub fn forget(&self) {
        self.listing.lock().take();
        self.objects.clear();
    }

    fn cached(&self, block: u64) -> Option<Cached> {
        self.objects.find(|(name, _)| name.covers(block))
    }

    fn fetch(&self, block: u64) -> Result<Cached> {
        let ahead = self.objects.admit_reader().ok_or_else(|| Error::Busy(self.url().into()))?;
        let is_probe = match (*ahead, self.archive.outage()) {
            (1.., Some(outage)) => return Err(outage),
            (_, outage) => outage.is_some(),
        };
        for _ in 1..ATTEMPTS {
            match self.download(block, is_probe) {
                Err(error) if error.is_damage() => drop(self.listing.lock().take()),
                other => return other,
            }
        }
        self.download(block, is_probe)
    }

    /// Reads the object of `block`. Unless `is_probe` is set, it gives up if an outage begins first.
    fn download(&self, block: u64, is_probe: bool) -> Result<Cached> {
        let (bucket, known) = (self.archive.values(), self.listing.lock().clone());
        let listing = match known {
            Some(listing) => listing,
            None => Arc::new(self.archive.noting_outage(ValueObjects::list(bucket.clone()))?),
        };
        *self.listing.lock() = Some(Arc::clone(&listing));
        let name = listing.covering(block).ok_or_else(|| {
            let start = listing.current.iter().rfind(|it| it.end <= block).map_or(0, |it| it.end);
            Error::Missing(bucket.url_of(&format!("{}-*", object::name(start))))
        })?;
        let _download = self.objects.lock_download(name.start);
        if let Some(cached) = self.cached(block) {
            return Ok(cached);
        } else if let Some(outage) = self.archive.outage().filter(|_| !is_probe) {
            return Err(outage);
        }
        let batch = Arc::new(self.archive.noting_outage(listing.read(name))?);
        self.objects.insert((name, Arc::clone(&batch)), batch.encoded_len());
        Ok((name, batch))
    }
}
