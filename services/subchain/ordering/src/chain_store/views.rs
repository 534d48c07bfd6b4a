//! Keeping the entities' views in step with the blocks.
//!
//! The store is opened only when something first needs it, so a chain that needs no views has no
//! files for them. Unless it says otherwise, every method performs blocking I/O.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Instant,
};

use bytes::Bytes;
use parking_lot::Mutex;
use selvage_core::{Head, Unsealed};
use selvage_ledger::{BlockNumber, block};
use selvage_proto::{
    common::Block,
    selvage::v1::raft::{Admitted, Cut},
};
use selvage_storage::{Directory, table::Key};
use tokio::sync::{Notify, watch};

use super::{
    ChainStore,
    corrected_views::CorrectedViews,
    overlay::Overlay,
    view_copy::Copying,
    view_store::{Subject, ViewStore},
};
use crate::{Error, clock::monotonic_now, setup::Setup};

/// A checkpoint is due after this many blocks, however little they changed. That bounds the blocks
/// that a restart reads again.
const UNSAVED_BLOCKS_MAX: u64 = 1000;
/// If checkpoints fall this many behind, following the blocks waits for one.
const CHECKPOINTS_BEHIND_MAX: usize = 4;

pub(crate) struct Views {
    directory: Directory,
    store: OnceLock<ViewStore>,
    /// Whether the files must be cleared when they are opened, because damage was found.
    is_suspect: bool,
    /// A checkpoint is due once this many bytes are only in memory.
    pub(super) checkpoint_bytes: usize,
    /// The lock is held while the store is opened or advanced.
    pub(super) precomputed: Mutex<Option<Precomputed>>,
    corrected: CorrectedViews,
    pub(crate) copying: Copying,
    /// The height up to which a read waits for the views, or 0 if none does.
    pub(crate) demand: watch::Sender<u64>,
    /// The height after the last correction that was folded from its history, if the replica prunes.
    /// Doing so again after a restart may need the archive, so a checkpoint is due at once.
    corrected_height: AtomicU64,
    pub(crate) checkpoint_due: Notify,
    pub(crate) compaction_due: Notify,
}

/// The changes that the leader computed while it judged the blocks from `start` up to `head`. They
/// spare it from computing them again once those blocks are stored.
pub(super) struct Precomputed {
    start: u64,
    head: Head,
    changes: Vec<(Key, Bytes)>,
}

impl Views {
    pub(super) fn new(setup: &Setup, is_suspect: bool) -> Self {
        let directory = setup.directory.join("views");
        Self {
            corrected: CorrectedViews::load(&directory),
            copying: Copying::default(),
            directory,
            store: OnceLock::new(),
            is_suspect,
            checkpoint_bytes: setup.config.journal.snapshot_bytes as usize / 4,
            precomputed: Mutex::default(),
            demand: watch::Sender::default(),
            corrected_height: AtomicU64::new(0),
            checkpoint_due: Notify::new(),
            compaction_due: Notify::new(),
        }
    }

    /// Returns how many blocks the views have followed. It performs no I/O.
    pub(crate) fn height(&self) -> u64 {
        self.store.get().map_or(0, ViewStore::height)
    }

    /// Asks for the views to be built in the background up to `wanted`, and returns the error for the
    /// read that waits for them. It performs no I/O.
    fn wait_for(&self, wanted: u64) -> Error {
        self.demand.send_modify(|height| *height = wanted.max(*height));
        Error::ViewsBehind
    }

    /// Returns a future that ends once a read that failed with [`Error::ViewsBehind`] can be retried.
    /// It performs no I/O, and does not keep the chain store open.
    pub(crate) fn demand_met(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut demand = self.demand.subscribe();
        async move { _ = demand.wait_for(|height| *height == 0).await }
    }
}

impl ChainStore {
    pub(super) fn view_store(&self) -> Result<&ViewStore, Error> {
        if let Some(store) = self.views.store.get() {
            return Ok(store);
        }
        let _alone = self.views.precomputed.lock();
        if let Some(store) = self.views.store.get() {
            return Ok(store);
        }
        let fits = |height, hash: &[u8]| Ok(!self.views.is_suspect && self.has_hash(height, hash)?);
        let opened = ViewStore::open(&self.views.directory, fits)?;
        Ok(self.views.store.get_or_init(|| opened))
    }

    /// Brings the views a few blocks closer to `height`, and returns whether they have reached it. While
    /// they are being copied from another replica, it fails with [`Error::ViewsBehind`].
    pub(crate) fn follow_views(&self, height: u64) -> Result<bool, Error> {
        let store = self.view_store()?;
        if store.height() >= height {
            return Ok(true);
        }
        if store.table.unsaved_bytes() > CHECKPOINTS_BEHIND_MAX * self.views.checkpoint_bytes {
            self.checkpoint_views()?;
        }
        let mut precomputed = self.views.precomputed.lock();
        if self.views.copying.is_receiving.load(SeqCst) {
            return Err(self.views.wait_for(height));
        }
        // A block's hash covers all earlier blocks, so changes with the same head are for these.
        let fits = |it: &mut Precomputed| {
            it.start == store.height() && it.head.height <= height && it.head == *self.head.lock()
        };
        if let Some(Precomputed { changes, head, .. }) = precomputed.take_if(fits) {
            store.advance(changes, &head);
        }
        let now = monotonic_now();
        for block in self.blocks(store.height()..height)? {
            let head = Head::of(&block);
            store.advance(self.changes(&block, &head, now)?, &head);
        }
        let saved = store.saved_height.load(SeqCst);
        if store.table.unsaved_bytes() > self.views.checkpoint_bytes
            || store.height() > saved + UNSAVED_BLOCKS_MAX
            || (saved + 1..=store.height()).contains(&self.views.corrected_height.load(SeqCst))
        {
            self.views.checkpoint_due.notify_one();
        }
        Ok(store.height() >= height)
    }

    /// Computes the changes that `block` makes to the views, which must have reached it.
    fn changes(
        &self,
        block: &Block,
        head: &Head,
        now: Instant,
    ) -> Result<Vec<(Key, Bytes)>, Error> {
        let corrected_views = self.views.corrected.of(head);
        let envelopes = Vec::from_iter(block::entries(block).iter().map(|entry| {
            let admitted = Admitted { envelope: entry.clone(), ..Admitted::default() };
            Arc::new(Unsealed::new(admitted, &self.namespace, now))
        }));
        let mut events = envelopes.iter().flat_map(|unsealed| unsealed.content.events());
        if self.pruned.is_some()
            && events.any(|it| it.correction.is_some() && !corrected_views.contains_key(&it.id))
        {
            self.views.corrected_height.store(head.height, SeqCst);
        }
        Overlay::changes_of(
            self,
            block::number(block).blocks_before(),
            envelopes.into_iter(),
            corrected_views,
        )
    }

    /// Keeps the views after the corrections of `block`, which `cut` has sealed and which is about to
    /// be stored. It performs no I/O.
    pub(crate) fn keep_corrected_views(&self, block: BlockNumber, cut: &Cut) {
        if !cut.corrected_views.is_empty() && self.pruned.is_some() {
            self.views.corrected.keep(block.blocks_through(), cut);
        }
    }

    pub(super) fn save_corrected_views(&self) -> Result<(), Error> {
        // Opening the store creates the directory.
        self.views.corrected.save(|| self.view_store().map(|_| &self.views.directory))
    }

    /// Keeps the `changes` of the blocks from `start` up to `head`, which are about to be sealed. It
    /// performs no I/O.
    pub(crate) fn keep_precomputed(&self, start: u64, head: Head, changes: Vec<(Key, Bytes)>) {
        *self.views.precomputed.lock() = Some(Precomputed { start, head, changes });
    }

    /// Returns whether the atomic group with this id, which is in `block`, ended in a conflict. If the
    /// views have not reached that block, it asks for them to be built in the background up to the
    /// height `wanted`, and fails with [`Error::ViewsBehind`].
    pub(super) fn had_conflict(
        &self,
        group_id: &str,
        block: BlockNumber,
        wanted: u64,
    ) -> Result<bool, Error> {
        let store = self.view_store()?;
        if !block.is_within(store.height()) {
            return Err(self.views.wait_for(wanted));
        }
        Ok(store.get(&Subject::GroupInConflict.key(group_id))?.is_some())
    }

    pub(crate) fn checkpoint_views(&self) -> Result<(), Error> {
        let store = self.view_store()?;
        let height = store.height();
        store.saved_height.store(height, SeqCst);
        store.table.checkpoint(|| self.store.read().sync())?;
        self.views.corrected.drop_through(height);
        self.views.compaction_due.notify_one();
        Ok(())
    }

    pub(crate) fn compact_views(&self, is_cancelled: impl Fn() -> bool) -> Result<(), Error> {
        self.view_store()?.table.compact(is_cancelled).map_err(Error::of_index)
    }
}
