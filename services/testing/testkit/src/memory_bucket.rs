//! A bucket in memory, which can be made to fail.

use std::{collections::BTreeMap, io, sync::Arc};

use bytes::Bytes;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use selvage_archive::{Bucket, Objects};

/// A bucket in memory. Its clones share the objects.
#[derive(Clone, Default)]
pub struct MemoryBucket(Arc<Mutex<State>>, Option<IsAlive>);

/// Tells whether the process that makes the requests is still running.
type IsAlive = Arc<dyn Fn() -> bool + Send + Sync>;

#[derive(Default)]
struct State {
    objects: BTreeMap<String, Bytes>,
    /// How many more requests succeed, if an outage is due.
    requests_left: Option<u64>,
    /// Whether the first request that fails still takes effect.
    loses_answer: bool,
    reads: u64,
    listings: u64,
}

impl MemoryBucket {
    /// Returns the whole bucket, whose URL is `memory://bucket`.
    pub fn bucket(&self) -> Bucket {
        Bucket::new(Arc::new(self.clone()), "", "memory://bucket")
    }

    /// Returns the whole bucket for a simulated process, whose requests fail once it has ended.
    pub fn bucket_while(&self, is_alive: impl Fn() -> bool + Send + Sync + 'static) -> Bucket {
        Self(Arc::clone(&self.0), Some(Arc::new(is_alive))).bucket()
    }

    /// Lets `requests` more requests succeed, and fails all later ones. If `loses_answer` is set, the
    /// first of those takes effect all the same.
    pub fn fail_after(&self, requests: u64, loses_answer: bool) {
        let mut state = self.0.lock();
        (state.requests_left, state.loses_answer) = (Some(requests), loses_answer);
    }

    /// Ends an outage.
    pub fn heal(&self) {
        self.0.lock().requests_left = None;
    }

    /// Gives access to the objects, by path.
    pub fn objects(&self) -> MappedMutexGuard<'_, BTreeMap<String, Bytes>> {
        MutexGuard::map(self.0.lock(), |state| &mut state.objects)
    }

    /// Returns how often an object has been downloaded.
    pub fn reads(&self) -> u64 {
        self.0.lock().reads
    }

    /// Returns how often objects have been listed.
    pub fn listings(&self) -> u64 {
        self.0.lock().listings
    }

    fn request<T>(&self, work: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        let state = &mut *self.0.lock();
        if self.1.as_ref().is_some_and(|is_alive| !is_alive()) {
            return Err(io::Error::other("the process has ended"));
        }
        if state.requests_left == Some(0) {
            if std::mem::take(&mut state.loses_answer) {
                let _ = work(state);
            }
            return Err(io::Error::other("the bucket is down"));
        }
        state.requests_left = state.requests_left.map(|left| left - 1);
        work(state)
    }
}

impl Objects for MemoryBucket {
    fn get(&self, path: &str) -> io::Result<Option<Bytes>> {
        self.request(|state| {
            state.reads += 1;
            Ok(state.objects.get(path).cloned())
        })
    }

    fn put(&self, path: &str, bytes: Bytes, may_replace: bool) -> io::Result<()> {
        self.request(|state| {
            if !may_replace && state.objects.contains_key(path) {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            state.objects.insert(path.into(), bytes);
            Ok(())
        })
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        self.request(|state| Ok(state.objects.remove(path))).map(drop)
    }

    fn list(&self, prefix: &str, after: &str) -> io::Result<Vec<String>> {
        let prefix = format!("{prefix}/");
        let is_listed = |path: &&String| path.starts_with(&prefix) && path.as_str() > after;
        self.request(|state| {
            state.listings += 1;
            Ok(state.objects.keys().filter(is_listed).cloned().collect())
        })
    }
}
