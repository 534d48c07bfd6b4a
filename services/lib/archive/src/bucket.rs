//! [`Bucket`], a prefix under which objects are stored.

use std::{io, sync::Arc};

use bytes::Bytes;

use crate::{Error, Result};

/// The operations that an archive needs from a store of objects. It is a trait so that tests can
/// supply a store that fails. A path is a list of names, separated by `/`.
pub trait Objects: Send + Sync {
    /// Reads an object, if it exists.
    fn get(&self, path: &str) -> io::Result<Option<Bytes>>;
    /// Writes an object, atomically and durably. Unless `may_replace` is set, it fails with
    /// `AlreadyExists` if there is one.
    fn put(&self, path: &str, bytes: Bytes, may_replace: bool) -> io::Result<()>;
    /// Deletes an object, if it exists.
    fn delete(&self, path: &str) -> io::Result<()>;
    /// Lists, in any order, the paths that start with `prefix` and a `/`, and sort after `after`.
    fn list(&self, prefix: &str, after: &str) -> io::Result<Vec<String>>;
    /// Deletes what interrupted writes have left directly under `prefix`, which no listing shows.
    fn delete_drafts(&self, _prefix: &str) -> io::Result<()> {
        Ok(())
    }
}

/// A prefix in an S3 bucket, or a directory. Cheap to clone.
#[derive(Clone)]
pub struct Bucket {
    objects: Arc<dyn Objects>,
    prefix: String,
    url: String,
}

impl Bucket {
    /// Refers to `prefix` in `objects`. Messages call it `url`.
    pub fn new(objects: Arc<dyn Objects>, prefix: &str, url: &str) -> Self {
        Self { objects, prefix: prefix.into(), url: url.trim_end_matches('/').into() }
    }

    /// Returns the prefix `name` within this one.
    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        Self::new(Arc::clone(&self.objects), &self.path(name), &self.url_of(name))
    }

    /// Returns the URL of this prefix.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns the URL of the object `name`.
    pub fn url_of(&self, name: &str) -> String {
        format!("{}/{name}", self.url)
    }

    /// Reads the object `name`, if it exists.
    pub fn get(&self, name: &str) -> Result<Option<Bytes>> {
        self.objects.get(&self.path(name)).map_err(self.failed("read", name))
    }

    /// Creates or replaces the object `name`, atomically and durably.
    pub fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.objects.put(&self.path(name), bytes, true).map_err(self.failed("write", name))
    }

    /// Creates the object `name`, atomically and durably. Returns false, and changes nothing, if it
    /// exists.
    pub fn create(&self, name: &str, bytes: Bytes) -> Result<bool> {
        match self.objects.put(&self.path(name), bytes, false) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            written => written.map(|()| true).map_err(self.failed("write", name)),
        }
    }

    /// Deletes the object `name`, if it exists.
    pub fn delete(&self, name: &str) -> Result<()> {
        self.objects.delete(&self.path(name)).map_err(self.failed("delete", name))
    }

    /// Deletes what interrupted writes have left here. A write that is under way may fail.
    pub fn delete_drafts(&self) -> Result<()> {
        self.objects.delete_drafts(&self.prefix).map_err(self.failed("clean", ""))
    }

    /// Lists the names that sort after `after`, in order. An empty `after` lists them all.
    pub fn list(&self, after: &str) -> Result<Vec<String>> {
        let start = self.path("");
        let after = if after.is_empty() { String::new() } else { self.path(after) };
        let paths = self.objects.list(&self.prefix, &after).map_err(self.failed("list", ""))?;
        let mut names =
            Vec::from_iter(paths.iter().filter_map(|it| it.strip_prefix(&start)).map(String::from));
        names.sort();
        Ok(names)
    }

    fn path(&self, name: &str) -> String {
        if self.prefix.is_empty() { name.into() } else { format!("{}/{name}", self.prefix) }
    }

    fn failed(&self, action: &'static str, name: &str) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Unavailable { action, url: self.url_of(name), cause: cause.to_string() }
    }
}
