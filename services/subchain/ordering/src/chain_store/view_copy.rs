//! Both sides of copying the entities' views from one replica to another, in pieces.
//!
//! The sender reads a snapshot of its table. The receiver merges the changed views into its own table,
//! follows no blocks meanwhile, and then takes on the snapshot's height. Unless it says otherwise,
//! every method performs blocking I/O.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use selvage_core::Head;
use selvage_proto::selvage::v1::raft::{FetchViews, ViewPiece};
use selvage_storage::table::Snapshot;

use super::{ChainStore, view_store::first_piece};
use crate::Error;

/// A piece covers at most this much of the table, and one more view.
const PIECE_BYTES_MAX: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Copying {
    /// The snapshot that each other replica is reading, and whether it has done so lately.
    lent: Mutex<BTreeMap<u64, (Arc<Snapshot>, bool)>>,
    /// Held by the one task that may receive views.
    pub(crate) turn: tokio::sync::Mutex<()>,
    /// Whether views are being received, so that the table must not follow the blocks.
    pub(super) is_receiving: AtomicBool,
}

impl Copying {
    /// Drops the snapshots that have not been read since the last call. It performs no I/O.
    pub(crate) fn drop_idle_snapshots(&self) {
        self.lent.lock().retain(|_, (_, is_read)| std::mem::take(is_read));
    }

    /// Lets the table follow the blocks again. It performs no I/O.
    pub(crate) fn stop_receiving(&self) {
        self.is_receiving.store(false, SeqCst);
    }
}

impl ChainStore {
    /// Answers the replica `caller`. Returns `None` if this replica lacks the views that it asks for.
    pub(crate) fn share_views(
        &self,
        caller: u64,
        FetchViews { start, height, cursor }: FetchViews,
    ) -> Result<Option<ViewPiece>, Error> {
        if self.views.height() < height.max(1) {
            return Ok(None);
        }
        let (store, lent) = (self.view_store()?, &self.views.copying.lent);
        let Ok(cursor) = cursor[..].try_into() else {
            let snapshot = Arc::new(store.table.snapshot());
            lent.lock().insert(caller, (Arc::clone(&snapshot), true));
            return Ok(Some(first_piece(&snapshot)));
        };
        let snapshot = lent.lock().get_mut(&caller).map(|(snapshot, is_read)| {
            *is_read = true;
            Arc::clone(snapshot)
        });
        let bytes = self.views.checkpoint_bytes.min(PIECE_BYTES_MAX);
        (snapshot.filter(|it| first_piece(it).height == height))
            .map(|snapshot| store.piece(&snapshot, start, cursor, bytes))
            .transpose()
    }

    /// Returns whether the views are short of `height`, and their next block has been pruned.
    pub(crate) fn views_need_archive(&self, height: u64) -> Result<bool, Error> {
        Ok(self.view_store()?.height() < height.min(self.first_local_block()))
    }

    /// Stops the table from following the blocks until [`Copying::stop_receiving`], and returns its
    /// height. Returns `None` if the snapshot that `first` announces is not of this chain, or is not
    /// ahead of the table.
    pub(crate) fn start_receiving_views(&self, first: &ViewPiece) -> Result<Option<u64>, Error> {
        let store = self.view_store()?;
        let _not_following = self.views.precomputed.lock();
        let fits =
            store.height() < first.height && self.has_hash(first.height, &first.head_hash)?;
        self.views.copying.is_receiving.store(fits, SeqCst);
        Ok(fits.then(|| store.height()))
    }

    /// Stores the next piece of that snapshot.
    pub(crate) fn receive_views(&self, piece: ViewPiece) -> Result<(), Error> {
        let (store, ViewPiece { height, head_hash, records, cursor }) = (self.view_store()?, piece);
        store.merge(records)?;
        if cursor.is_empty() {
            let hash =
                head_hash[..].try_into().or(Err(Error::Inconsistent("a hash is invalid")))?;
            store.advance(Vec::new(), &Head { height, hash, stamp: Bytes::new() });
        }
        if cursor.is_empty() || store.table.unsaved_bytes() > self.views.checkpoint_bytes {
            self.checkpoint_views()?;
        }
        Ok(())
    }
}
