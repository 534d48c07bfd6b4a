//! The views after corrections that Seal entries have carried, until the table has saved them.
//!
//! Without these, following a correction would need its entity's history, which may be pruned. A
//! restart finds them in the journal. They are saved to a file before a snapshot lets Raft purge that.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use selvage_core::Head;
use selvage_proto::selvage::v1::raft::Cut;
use selvage_storage::{Directory, Format};

use crate::Error;

const FORMAT: Format = Format { name: "corrected views", magic: *b"SLVGCORR", version: 1 };
const FILE: &str = "corrected";
/// No further views are kept beyond this size. Only a table that is far behind can reach it, and that
/// is brought up to date from another replica.
const BYTES_MAX: usize = 64 << 20;

#[derive(Default)]
pub(super) struct CorrectedViews {
    kept: Mutex<Kept>,
    /// Held while the file is written.
    saving: Mutex<()>,
}

#[derive(Default)]
struct Kept {
    file: File,
    bytes: usize,
    is_changed: bool,
}

#[derive(Clone, Message)]
struct File {
    /// The hash and the views of each block, by the height after it.
    #[prost(btree_map = "uint64, message", tag = 1)]
    cuts: BTreeMap<u64, Cut>,
}

impl CorrectedViews {
    /// Loads the file in `directory`. A damaged one counts as empty. Performs blocking I/O.
    pub(super) fn load(directory: &Directory) -> Self {
        let file: File = directory.load(FILE, FORMAT).ok().flatten().unwrap_or_default();
        let kept = Kept { bytes: file.encoded_len(), file, is_changed: false };
        Self { kept: Mutex::new(kept), saving: Mutex::default() }
    }

    /// Keeps the views in `cut`, whose block takes the chain to `height`.
    pub(super) fn keep(&self, height: u64, cut: &Cut) {
        let kept = &mut *self.kept.lock();
        if kept.bytes < BYTES_MAX {
            // The bytes are copied, because a slice would keep a whole batch of entries in memory.
            let copy = |(id, view): (&String, &Bytes)| (id.clone(), Bytes::copy_from_slice(view));
            let corrected_views = cut.corrected_views.iter().map(copy).collect();
            let cut = Cut { hash: cut.hash.to_vec().into(), corrected_views, ..Cut::default() };
            (kept.bytes, kept.is_changed) = (kept.bytes + cut.encoded_len(), true);
            kept.file.cuts.insert(height, cut);
        }
    }

    /// Returns the views of the block that ends with `head`, by the ids of its corrections.
    pub(super) fn of(&self, head: &Head) -> BTreeMap<String, Bytes> {
        let kept = self.kept.lock();
        let cut = kept.file.cuts.get(&head.height).filter(|cut| cut.hash == head.hash[..]);
        cut.map(|cut| cut.corrected_views.clone()).unwrap_or_default()
    }

    /// Drops the views of the first `height` blocks.
    pub(super) fn drop_through(&self, height: u64) {
        let kept = &mut *self.kept.lock();
        if kept.file.cuts.first_key_value().is_some_and(|(first, _)| *first <= height) {
            kept.file.cuts = kept.file.cuts.split_off(&(height + 1));
            (kept.bytes, kept.is_changed) = (kept.file.encoded_len(), true);
        }
    }

    /// Saves the views if they have changed, in the directory that `open` prepares.
    /// Performs blocking I/O.
    pub(super) fn save<'a>(
        &self,
        open: impl FnOnce() -> Result<&'a Directory, Error>,
    ) -> Result<(), Error> {
        let _alone = self.saving.lock();
        let changed = {
            let kept = &mut *self.kept.lock();
            std::mem::take(&mut kept.is_changed).then(|| kept.file.clone())
        };
        let Some(file) = changed else { return Ok(()) };
        let saved = open().and_then(|directory| Ok(directory.save(FILE, FORMAT, &file)?));
        self.kept.lock().is_changed |= saved.is_err();
        saved
    }
}
