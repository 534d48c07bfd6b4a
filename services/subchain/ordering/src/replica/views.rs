//! The tasks that keep the entities' views up to date, save them and merge their files.

use std::{convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep};

use super::Replica;
use crate::{Error, ledger::ReplicaLedger};

/// The other replicas are asked for their views this often before the archive is read instead.
const COPY_ATTEMPTS: usize = 3;
/// After that, they are asked again at this interval.
const COPY_INTERVAL: Duration = Duration::from_secs(5);

impl Replica {
    pub(super) async fn keep_views(&self) -> Infallible {
        tokio::select! {
            never = self.follow_blocks() => never,
            never = self.meet_demand() => never,
            never = self.checkpoint_views() => never,
            never = self.compact_views() => never,
            never = self.drop_idle_snapshots() => never,
        }
    }

    /// Builds the views up to the chain's present height, if the replica needs them. Meanwhile it
    /// gives that as the reason why the replica is not ready.
    pub(super) async fn build_views(&self) {
        if let Some(height) = self.height_for_views() {
            let reason = format!("the replica is building its entity views from {height} blocks");
            self.unready_reason.send_replace(Some(reason));
            self.follow_to(height).await;
        }
    }

    /// Followers keep their views too, so that a new leader can judge events at once.
    async fn follow_blocks(&self) -> Infallible {
        let mut progress = self.ledger.progress();
        loop {
            let seen = progress.borrow_and_update().extent.blocks;
            if let Some(height) = self.height_for_views() {
                self.follow_to(height).await;
            }
            let grown = progress.wait_for(|progress| progress.extent.blocks != seen).await;
            grown.map(drop).expect("the ledger holds the sender");
        }
    }

    /// Builds the views as far as a read asks for, which it may do although no rule needs them.
    async fn meet_demand(&self) -> Infallible {
        let demand = &self.ledger.chain_store.views.demand;
        let mut changes = demand.subscribe();
        loop {
            let wanted = changes.wait_for(|height| *height > 0).await.map(|height| *height);
            let wanted = wanted.expect("the chain store holds the sender");
            self.follow_to(wanted).await;
            demand.send_modify(|height| {
                if *height <= wanted {
                    *height = 0;
                }
            });
        }
    }

    fn height_for_views(&self) -> Option<u64> {
        let state = self.ledger.state();
        self.ledger.setup.rules.need_views(&state).then_some(state.head.height)
    }

    /// Brings the views up to `height`. It prefers another replica's views to pruned blocks, and also
    /// turns to those if the archive fails.
    async fn follow_to(&self, height: u64) {
        let (mut misses, mut next_copy) = (0, Instant::now());
        loop {
            let may_copy = Instant::now() >= next_copy;
            let follow = move |ReplicaLedger { chain_store, .. }: &ReplicaLedger| {
                if may_copy && chain_store.views_need_archive(height)? {
                    return Ok(None);
                }
                match chain_store.follow_views(height) {
                    Err(Error::Archive(_)) if may_copy => Ok(None),
                    followed => followed.map(Some),
                }
            };
            match self.ledger.read(follow).await {
                Ok(Some(true)) => return,
                Ok(Some(false)) => {}
                Ok(None) => {
                    if !self.copy_views().await {
                        misses += 1;
                        sleep(self.ledger.setup.tick()).await;
                        if misses >= COPY_ATTEMPTS {
                            next_copy = Instant::now() + COPY_INTERVAL;
                        }
                    }
                }
                // The failure has been reported, and a damaged block will be repaired.
                Err(_) => sleep(self.ledger.setup.tick()).await,
            }
        }
    }

    async fn checkpoint_views(&self) -> Infallible {
        loop {
            self.ledger.chain_store.views.checkpoint_due.notified().await;
            self.write_files(|ledger| ledger.chain_store.checkpoint_views()).await;
        }
    }

    async fn compact_views(&self) -> Infallible {
        loop {
            self.ledger.chain_store.views.compaction_due.notified().await;
            self.write_files(|ledger| {
                ledger.chain_store.compact_views(|| ledger.halt.token.is_cancelled())
            })
            .await;
        }
    }
}
