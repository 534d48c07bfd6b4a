//! A replica's work in the background: it keeps the journal short and free of the text of rejected
//! events, and the other files synced and whole.

use std::{convert::Infallible, future::pending, time::Duration};

use selvage_task::blocking;
use tokio::time::sleep;

use super::Replica;
use crate::{leader::RETRY_PAUSE, ledger::Progress, raft::LogId, rejoining};

/// How long a rejected event's text stays in the journal. Rejections in that time go together.
const SWEEP_DELAY: Duration = Duration::from_secs(5);
/// After this much journal the blocks are synced. Closing a segment syncs whatever is left, and no
/// entry is applied meanwhile.
const SYNC_BYTES: u64 = 4 << 20;

impl Replica {
    pub(super) async fn maintain(&self) -> Infallible {
        tokio::select! {
            never = self.take_snapshots() => never,
            never = self.purge_behind_snapshots() => never,
            never = self.sweep_rejections() => never,
            never = self.refresh_volume() => never,
            never = self.sync_ahead() => never,
            never = self.check_slowly() => never,
            never = self.mend_damage() => never,
            never = self.finish_rejoining() => never,
        }
    }

    async fn take_snapshots(&self) -> Infallible {
        let interval = u64::from(self.ledger.setup.config.journal.snapshot_bytes).max(1);
        let mut last = 0;
        loop {
            let Progress { index, journal_bytes, .. } = self.applied_bytes(last + interval).await;
            let _ = self.raft.trigger().snapshot().await;
            // Raft drops the request if it is still saving the snapshot before.
            let wait = self.raft.wait(Some(self.ledger.setup.tick()));
            match wait.metrics(|it| it.snapshot.is_some_and(|it| it.index >= index), "saved").await
            {
                Ok(_) => last = journal_bytes,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    async fn sync_ahead(&self) -> Infallible {
        let mut last = 0;
        loop {
            last = self.applied_bytes(last + SYNC_BYTES).await.journal_bytes;
            self.change(|ledger| ledger.archive.sync_records()).await;
        }
    }

    /// Waits until so many bytes of journal have been applied since the start.
    async fn applied_bytes(&self, bytes: u64) -> Progress {
        let mut progress = self.ledger.progress();
        let reached = progress.wait_for(|it| it.journal_bytes >= bytes).await.map(|it| *it);
        reached.expect("the ledger holds the sender")
    }

    async fn finish_rejoining(&self) -> Infallible {
        let _ = self.impediment.subscribe().wait_for(Option::is_none).await;
        self.change(|ledger| Ok(rejoining::finish(&ledger.setup)?)).await;
        pending().await
    }

    async fn purge_behind_snapshots(&self) -> Infallible {
        let (kept, mut last) = (self.ledger.setup.config.journal.kept_entries, None);
        while let Ok(now) =
            self.raft.wait(None).metrics(|it| it.snapshot > last, "a snapshot").await
        {
            // Entries can be large, so none is kept from before the previous snapshot.
            let previous = last.map(|id: LogId| id.index);
            last = now.snapshot;
            if let Some(through) = last.and_then(|id| id.index.checked_sub(kept)).max(previous) {
                let _ = self.raft.trigger().purge_log(through).await;
            }
        }
        pending().await
    }

    /// After each rejection, drops the segment that holds the event. A start does so too, in case
    /// the last run did not get to it.
    async fn sweep_rejections(&self) -> Infallible {
        let (mut progress, mut swept) = (self.ledger.progress(), 0);
        while progress.wait_for(|progress| progress.extent.rejections > swept).await.is_ok() {
            sleep(SWEEP_DELAY).await;
            let (rejections, journal) = (progress.borrow().extent.rejections, self.journal.clone());
            let close = move || {
                let log = journal.log().read();
                log.close_segment().map(|()| log.reader().numbers().end.saturating_sub(1))
            };
            match blocking(close).await {
                Ok(last) if self.drop_journal_through(last).await => swept = rejections,
                Ok(_) => {}
                Err(error) => drop(self.ledger.halt.raise(error)),
            }
        }
        pending().await
    }

    /// Returns whether that is done. It is not if the entries are slow to be committed.
    async fn drop_journal_through(&self, last: u64) -> bool {
        let wait = || self.raft.wait(Some(SWEEP_DELAY));
        let is_through = move |id: Option<LogId>| id.is_some_and(|id| id.index >= last);
        wait().metrics(|it| is_through(it.last_applied), "applied").await.is_ok()
            && self.raft.trigger().snapshot().await.is_ok()
            && wait().metrics(|it| is_through(it.snapshot), "in a snapshot").await.is_ok()
            && self.raft.trigger().purge_log(last).await.is_ok()
            && wait().metrics(|it| is_through(it.purged), "purged").await.is_ok()
    }

    async fn refresh_volume(&self) -> Infallible {
        loop {
            sleep(self.ledger.setup.tick()).await;
            // A failure stops the replica.
            let _ = self.volume.refresh().await;
        }
    }
}
