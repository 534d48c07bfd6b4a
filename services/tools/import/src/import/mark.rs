//! An empty file that says that an import has begun and not ended.
//!
//! To the chain, the rest of an interrupted import looks like a new file that starts with rows it
//! has. The mark tells them apart. Without one the user is asked, so it is no error if it cannot be
//! kept.

use std::{
    fs,
    path::{Path, PathBuf},
};

pub(super) struct Mark(Option<PathBuf>);

impl Mark {
    /// The mark of the import whose server, chain and rows have this `hash`.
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
