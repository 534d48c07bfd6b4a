//! Finds the reported height: how many blocks' results clients may have seen before a session.
//!
//! A database that may have lost commits refuses queries until it has that many blocks. It keeps
//! the first height that it is given, so one that is too low cannot be corrected later.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use selvage_config::Retry;
use selvage_net::Backoff;

use crate::{
    orderer::{probe::Probe, settings::Orderers},
    store::Store,
};

/// The sources of the reported height, which all sessions of a sidecar share.
pub(crate) struct Reported {
    store: Arc<Store>,
    orderers: Arc<Orderers>,
    /// Whether the ledger was found to lack blocks, and no replica has given its height since. It
    /// outlives a session, because the next one cannot tell a partly refilled ledger from a whole one.
    needs_answer: AtomicBool,
}

impl Reported {
    pub(crate) fn new(store: &Arc<Store>, orderers: &Arc<Orderers>) -> Arc<Self> {
        Arc::new(Self {
            store: Arc::clone(store),
            orderers: Arc::clone(orderers),
            needs_answer: AtomicBool::default(),
        })
    }

    /// Returns the height for a session that is about to start. This process has `fetched` so many
    /// blocks, and the database has `committed` so many.
    ///
    /// The SubChain is asked for its height too, because only that covers blocks that an earlier
    /// process had in flight or stored in a ledger that was lost.
    pub(crate) fn height(
        self: &Arc<Self>,
        fetched: u64,
        committed: u64,
    ) -> impl Future<Output = u64> + Send + use<> {
        // An empty ledger, or one that is behind the database, says nothing about what clients have
        // seen. Such a session needs blocks from the SubChain anyway, so it can wait for an answer.
        self.needs_answer.fetch_or(self.store.height() < committed.max(1), Relaxed);
        let (this, known) = (Arc::clone(self), self.store.announced_height().max(fetched).max(1));
        async move {
            let height = this.ask_sub_chain().await.map_or(known, |height| height.max(known));
            this.store.set_reported_height(height);
            height
        }
    }

    /// Returns the SubChain's height. Returns `None` if the orderer is of another kind, or if no
    /// replica answers and the ledger can stand in for it.
    async fn ask_sub_chain(&self) -> Option<u64> {
        let mut backoff = Backoff::new(&Retry::default());
        loop {
            // A config block that arrived since the last attempt may name other replicas.
            let probe = Probe::new(&self.orderers, self.store.newest_config().as_ref());
            if let Some(height) = probe.height().await {
                self.needs_answer.store(false, Relaxed);
                return Some(height);
            }
            if !(probe.is_sub_chain() && self.needs_answer.load(Relaxed)) {
                return None;
            }
            if !backoff.is_failing() {
                tracing::warn!(
                    "no replica of the SubChain has given its height, which a rebuilt database \
                     needs before it answers queries; trying again"
                );
            }
            backoff.pause().await;
        }
    }
}
