//! Follows the changes of a key file.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use selvage_telemetry::Causes;
use tokio::time::Instant;

use super::file::{Digest, FormatError, KeyFile};
use crate::api::caller::Caller;

/// How often the key file is checked for changes. Its content is compared, because a mounted Secret
/// is swapped behind a symbolic link, and modification times can be too coarse to show an edit.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Why a key file cannot be used. The message never contains a whole key.
#[derive(Debug, thiserror::Error)]
pub enum KeysError {
    /// The file is missing or unreadable.
    #[error("cannot read the API key file {0}")]
    Read(PathBuf, #[source] io::Error),
    /// The file's content is invalid.
    #[error("the API key file {0} is not valid: {1}")]
    Invalid(PathBuf, FormatError),
}

/// A key file, and the keys that were last loaded from it.
pub(super) struct WatchedKeyFile {
    path: PathBuf,
    read_at: Instant,
    /// The content at the last read, even if it was invalid, so that each error is logged once.
    content: Option<Vec<u8>>,
    /// The keys by their hashes, so that the duration of a lookup reveals nothing about any key.
    keys: HashMap<Digest, Arc<Caller>>,
}

impl WatchedKeyFile {
    pub(super) fn open(path: &Path) -> Result<Self, KeysError> {
        let mut file = Self {
            path: path.into(),
            read_at: Instant::now(),
            content: None,
            keys: HashMap::new(),
        };
        file.load(fs::read(path))?;
        Ok(file)
    }

    /// Returns the holder of the key with this digest, and how many keys there are.
    pub(super) fn find(&mut self, key: &Digest) -> Option<(Arc<Caller>, usize)> {
        let now = Instant::now();
        if now >= self.read_at + RELOAD_INTERVAL {
            self.read_at = now;
            self.reload();
        }
        Some((Arc::clone(self.keys.get(key)?), self.keys.len()))
    }

    fn reload(&mut self) {
        let read = fs::read(&self.path);
        if read.as_ref().ok() == self.content.as_ref() {
            return;
        }
        match self.load(read) {
            Ok(()) => tracing::info!(keys = self.keys.len(), "reloaded {}", self.path.display()),
            Err(error) => tracing::warn!("keeping the previous API keys: {}", Causes(&error)),
        }
    }

    fn load(&mut self, read: io::Result<Vec<u8>>) -> Result<(), KeysError> {
        self.content = None;
        let content = read.map_err(|error| KeysError::Read(self.path.clone(), error))?;
        let parsed = KeyFile::parse(self.content.insert(content));
        let file = parsed.map_err(|why| KeysError::Invalid(self.path.clone(), why))?;
        self.keys = file.keys().iter().map(|key| (key.digest, Arc::clone(&key.caller))).collect();
        Ok(())
    }
}
