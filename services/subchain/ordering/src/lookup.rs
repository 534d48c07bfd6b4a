//! Looking up the verdict on an id, and waiting for it to become final.
//!
//! An id can have several records: at most one envelope that is pending or in a block, and one
//! rejection for each party whose event with that id was rejected. The caller's party decides which
//! record is returned.

use std::{future::pending, sync::Arc, time::Duration};

use selvage_core::level;
use selvage_ledger::TxId;
use selvage_proto::selvage::v1::raft::forward::Work;
use tokio::time::{Instant, timeout_at};

use crate::{Chain, EventVerdict, Lookup, Unavailable, Verdict, Viewer, replica::Replica};

impl Chain {
    /// Returns a handle to the same chain that looks up ids and cross-chain transactions on behalf
    /// of `viewer`.
    #[must_use]
    pub fn for_viewer(mut self, viewer: Viewer) -> Self {
        self.viewer = Arc::new(viewer);
        self
    }

    /// Returns the envelope that was accepted under `id`, and its verdict.
    pub async fn find(&self, id: TxId<'_>) -> Result<Option<Lookup>, Unavailable> {
        let replica = self.replica()?;
        let found = self.find_here(&replica, id).await?;
        self.confirm(&replica, id, found).await
    }

    /// Returns `found` if it is final. Otherwise catches up with the leader and looks `id` up again.
    async fn confirm(
        &self,
        replica: &Replica,
        id: TxId<'_>,
        found: Option<Lookup>,
    ) -> Result<Option<Lookup>, Unavailable> {
        let namespace = self.identity().namespace();
        if found.as_ref().is_some_and(|found| self.viewer.is_final(found, namespace)) {
            return Ok(found);
        }
        match replica.catch_up(self.leader_timeout()).await {
            Ok(()) => self.find_here(replica, id).await,
            Err(unavailable) => {
                found.filter(|it| it.verdict == Verdict::Pending).map(Some).ok_or(unavailable)
            }
        }
    }

    /// Looks up `id` like [`Self::find`], but waits up to `max_wait` for a final verdict. Unless
    /// the chain is busy, waiting makes the leader cut the envelope's block at once.
    pub async fn wait(
        &self,
        id: TxId<'_>,
        max_wait: Duration,
    ) -> Result<Option<Lookup>, Unavailable> {
        let (replica, deadline) = (self.replica()?, Instant::now() + max_wait);
        let is_pending = |found: &Option<Lookup>| {
            found.as_ref().is_some_and(|found| found.verdict == Verdict::Pending)
        };
        let found = self.find_here(&replica, id).await?;
        if !is_pending(&found) {
            let found = self.confirm(&replica, id, found).await?;
            if !is_pending(&found) {
                return Ok(found);
            }
        }
        sealed(&replica, &[id.into()], deadline).await;
        self.find_here(&replica, id).await
    }

    /// Returns the verdict on each of `ids`, and waits like [`Self::wait`]. It catches up with the
    /// leader only once for all of them.
    pub async fn verdicts(
        &self,
        ids: Vec<String>,
        max_wait: Duration,
    ) -> Result<Vec<Option<EventVerdict>>, Unavailable> {
        let (replica, deadline) = (self.replica()?, Instant::now() + max_wait);
        replica.catch_up(self.leader_timeout()).await?;
        sealed(&replica, &ids, deadline).await;
        let viewer = Arc::clone(&self.viewer);
        replica.ledger.read(move |ledger| viewer.verdicts(ledger, &ids)).await
    }

    /// Returns the verdict on `id` if its block has been pruned, and the replica can tell without
    /// the archive. If it returns `None`, use [`Self::find`].
    pub async fn pruned_verdict(&self, id: &str) -> Result<Option<EventVerdict>, Unavailable> {
        let ledger = &self.replica()?.ledger;
        if ledger.chain_store.first_local_block() == 0 || ledger.pending(TxId(id)).is_some() {
            return Ok(None);
        }
        let (viewer, id) = (Arc::clone(&self.viewer), id.to_owned());
        ledger.read(move |ledger| viewer.pruned_verdict(ledger, TxId(&id))).await
    }

    /// Returns the id of the atomic group in a block that has the event `id`, if there is one. It
    /// ignores the viewer.
    pub async fn ordered_group_of(&self, id: &str) -> Result<Option<String>, Unavailable> {
        let replica = self.replica()?;
        let find_ordered = async || {
            let id = id.to_owned();
            let records = replica.ledger.read(move |it| it.chain_store.records(TxId(&id))).await?;
            let ordered = records.into_iter().find(|it| matches!(it.verdict, Verdict::Ordered(_)));
            Ok::<_, Unavailable>(ordered.map(EventVerdict::from))
        };
        let mut found = find_ordered().await?;
        if found.is_none() {
            replica.catch_up(self.leader_timeout()).await?;
            found = find_ordered().await?;
        }
        Ok(found.and_then(|found| found.group_id))
    }

    /// Looks up `id` in this replica's own state, which may be behind the leader's.
    async fn find_here(
        &self,
        replica: &Replica,
        id: TxId<'_>,
    ) -> Result<Option<Lookup>, Unavailable> {
        let (viewer, id) = (Arc::clone(&self.viewer), String::from(id));
        replica.ledger.read(move |ledger| viewer.find(ledger, TxId(&id))).await
    }
}

/// Waits until none of `ids` is pending, or until `deadline`. It also asks the leader to cut their
/// block early.
async fn sealed(replica: &Replica, ids: &[String], deadline: Instant) {
    let (ledger, max_wait) = (&replica.ledger, deadline - Instant::now());
    if max_wait.is_zero() {
        return;
    }
    let mut progress = ledger.progress();
    let sealed = async {
        for id in ids {
            while ledger.state().unsealed(id).is_some() && progress.changed().await.is_ok() {}
        }
    };
    let newest = {
        let state = ledger.state();
        let unsealed = ids.iter().filter_map(|id| Some((state.unsealed(id)?.since, id)));
        unsealed.max().filter(|_| state.config.allows(level::EARLY_CUTS)).map(|(_, id)| id.clone())
    };
    let request_cut = async {
        if let Some(id) = newest {
            let _ = replica.forward(Work::CutEarly(id), max_wait).await;
        }
        pending().await
    };
    tokio::select! {
        _ = ledger.halt.token.run_until_cancelled(timeout_at(deadline, sealed)) => {}
        () = request_cut => {}
    }
}
