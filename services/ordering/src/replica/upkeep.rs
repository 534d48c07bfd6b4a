//! Keeping a replica's journal short, and free of the text of rejected events.

use std::{convert::Infallible, future::pending, time::Duration};

use tokio::time::sleep;

use super::Replica;
use crate::{blocking, raft::LogId};

/// How long a rejected event's text stays in the journal. Rejections in that time go together.
const SWEEP_DELAY: Duration = Duration::from_secs(5);

impl Replica {
    pub(super) async fn maintain(&self) -> Infallible {
        tokio::select! {
            never = self.take_snapshots() => never,
            never = self.purge_behind_snapshots() => never,
            never = self.sweep_rejections() => never,
            never = self.refresh_volume() => never,
        }
    }

    async fn take_snapshots(&self) -> Infallible {
        let interval = u64::from(self.ledger.setup.config.journal.snapshot_bytes).max(1);
        let (mut progress, mut last) = (self.ledger.progress(), 0);
        loop {
            let due = progress.wait_for(|progress| progress.journal_bytes >= last + interval).await;
            let Ok(bytes) = due.map(|progress| progress.journal_bytes) else {
                return pending().await;
            };
            last = bytes;
            let _ = self.raft.trigger().snapshot().await;
        }
    }

    async fn purge_behind_snapshots(&self) -> Infallible {
        let (kept, mut last) = (self.ledger.setup.config.journal.kept_entries, None);
        while let Ok(now) =
            self.raft.wait(None).metrics(|it| it.snapshot > last, "a snapshot").await
        {
            last = now.snapshot;
            if let Some(through) = last.and_then(|id| id.index.checked_sub(kept)) {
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
