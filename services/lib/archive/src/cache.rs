//! [`Cache`], which keeps the objects that readers have downloaded most recently.

use std::{
    collections::VecDeque,
    ops::Deref,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use parking_lot::{Mutex, MutexGuard};

const OBJECTS_MAX: usize = 256;
/// How many objects are downloaded for readers at once.
const DOWNLOADS_MAX: usize = 8;

/// A cache that drops its least recently used objects beyond a total size or [`OBJECTS_MAX`], but
/// never its newest. Threads may share it.
pub(crate) struct Cache<T> {
    bytes_max: usize,
    /// The objects, least recently used first, each with its size.
    objects: Mutex<VecDeque<(T, usize)>>,
    downloads: [Mutex<()>; DOWNLOADS_MAX],
    /// How many readers are waiting for the bucket, and how many may.
    readers: AtomicUsize,
    readers_max: usize,
}

impl<T: Clone> Cache<T> {
    pub(crate) fn new(bytes_max: usize, readers_max: usize) -> Self {
        Self {
            bytes_max,
            objects: Mutex::default(),
            downloads: Default::default(),
            readers: AtomicUsize::new(0),
            readers_max,
        }
    }

    /// Counts the caller as waiting for the bucket until it drops the result, which holds the number
    /// of readers that were waiting already. Returns `None` if too many were. Each reader holds a
    /// thread, so the limit keeps a slow bucket from taking the threads that the chain needs.
    pub(crate) fn admit_reader(&self) -> Option<impl Deref<Target = usize>> {
        let readers = &self.readers;
        let ahead = scopeguard::guard(readers.fetch_add(1, SeqCst), move |_| {
            readers.fetch_sub(1, SeqCst);
        });
        (*ahead < self.readers_max).then_some(ahead)
    }

    /// Returns the most recently used object that `is_wanted` accepts, and counts that as a use.
    pub(crate) fn find(&self, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
        let mut objects = self.objects.lock();
        let place = objects.iter().rposition(|(object, _)| is_wanted(object))?;
        let used = objects.remove(place)?;
        objects.push_back(used.clone());
        Some(used.0)
    }

    pub(crate) fn insert(&self, object: T, bytes: usize) {
        let mut objects = self.objects.lock();
        objects.push_back((object, bytes));
        while objects.len() > OBJECTS_MAX
            || (objects.len() > 1 && objects.iter().map(|it| it.1).sum::<usize>() > self.bytes_max)
        {
            objects.pop_front();
        }
    }

    pub(crate) fn remove(&self, is_unwanted: impl Fn(&T) -> bool) {
        self.objects.lock().retain(|(object, _)| !is_unwanted(object));
    }

    pub(crate) fn clear(&self) {
        self.objects.lock().clear();
    }

    /// Waits for the turn to download the object that starts at the number `first`. Readers of one
    /// object take the same lock, so they share a download if they look in the cache again.
    pub(crate) fn lock_download(&self, first: u64) -> MutexGuard<'_, ()> {
        // Objects often have the same length, so the number is mixed before it is reduced.
        self.downloads[crc32c::crc32c(&first.to_le_bytes()) as usize % DOWNLOADS_MAX].lock()
    }
}
