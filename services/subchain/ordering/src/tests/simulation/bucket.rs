//! A process's access to the bucket. Each request takes time, and one that has been sent takes effect
//! even if the process dies meanwhile.

use std::{fmt::Debug, io, sync::Arc, thread, time::Duration};

use bytes::Bytes;
use selvage_archive::Objects;
use selvage_testkit::MemoryBucket;

use super::{
    life::Life,
    report::{count, digest, trace},
};

pub(super) struct BucketLink {
    pub(super) address: Arc<str>,
    pub(super) bucket: MemoryBucket,
    pub(super) life: Arc<Life>,
}

impl BucketLink {
    fn send<T>(&self, what: impl Debug, request: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if self.life.has_ended() {
            return Err(io::Error::other("the process is dead"));
        }
        let travel = || {
            let longest = if rand::random_ratio(1, 100) { 1000 } else { 10 };
            thread::sleep(Duration::from_millis(rand::random_range(0..longest)));
        };
        travel();
        let result = request();
        trace("bucket", || format!("{} {what:?} {:?}", self.address, result.as_ref().err()));
        travel();
        result.inspect_err(|_| count("bucket request failed"))
    }
}

impl Objects for BucketLink {
    fn get(&self, path: &str) -> io::Result<Option<Bytes>> {
        self.send(("get", path), || self.bucket.get(path))
    }

    fn put(&self, path: &str, bytes: Bytes, may_replace: bool) -> io::Result<()> {
        self.send(("put", path, digest(&bytes)), || self.bucket.put(path, bytes, may_replace))
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        self.send(("delete", path), || self.bucket.delete(path))
    }

    fn list(&self, prefix: &str, after: &str) -> io::Result<Vec<String>> {
        self.send(("list", prefix, after), || self.bucket.list(prefix, after))
    }
}
