//! An empty file which records that an import has started and not finished.
//!
//! To the chain, an interrupted import that is run again looks like a new file that begins with
//! known rows. The marker distinguishes the two. Without a marker the user is asked to decide, so a
//! failure to write one is not an error.

use std::{
    fs,
    path::{Path, PathBuf},
};

pub(super) struct Marker(Option<PathBuf>);

impl Marker {
    /// Returns the marker of the import whose server, chain and rows have this `hash`.
    pub(super) fn new(directory: Option<&Path>, hash: &[u8]) -> Self {
        Self(directory.map(|directory| directory.join(hex::encode(hash))))
    }

    pub(super) fn is_set(&self) -> bool {
        self.0.as_deref().is_some_and(Path::exists)
    }

    pub(super) fn set(&self) {
        let _ = self.0.as_deref().and_then(Path::parent).map(fs::create_dir_all);
        let _ = self.0.as_deref().map(fs::File::create);
    }

    pub(super) fn clear(&self) {
        let _ = self.0.as_deref().map(fs::remove_file);
    }
}
