//! Journal compaction: taking snapshots and purging the entries that they cover. This keeps the
//! journal short, and removes the text of rejected events from it.

use std::{convert::Infallible, future::pending, time::Duration};

use tokio::time::sleep;

use super::Replica;
use crate::{leader::RETRY_PAUSE, ledger::Progress, raft::LogId};

/// How long after a rejection its event is purged from the journal. One purge covers all rejections
/// in that time.
const SWEEP_DELAY: Duration = Duration::from_secs(5);
/// The chain store is synced after this many bytes of journal. That keeps the sync short when a
/// segment is closed, during which no entry can be applied.
const SYNC_BYTES: u64 = 4 << 20;

impl Replica {
    pub(super) async fn compact_journal(&self) -> Infallible {
        tokio::select! {
            never = self.take_snapshots() => never,
            never = self.purge_behind_snapshots() => never,
            never = self.sweep_rejections() => never,
            never = self.sync_ahead() => never,
        }
    }

    /// Takes a snapshot after every `journal.snapshot-bytes` of applied entries.
    async fn take_snapshots(&self) -> Infallible {
        let interval = u64::from(self.ledger.setup.config.journal.snapshot_bytes).max(1);
        let mut last = 0;
        loop {
            let Progress { index, journal_bytes, .. } = self.applied_bytes(last + interval).await;
            let _ = self.raft.trigger().snapshot().await;
            // Raft ignores the request while it is still saving the previous snapshot, so it may
            // have to be repeated.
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
            self.write_files(|ledger| ledger.chain_store.sync_records()).await;
        }
    }

    /// Waits until `bytes` of journal have been applied since the replica started.
    async fn applied_bytes(&self, bytes: u64) -> Progress {
        let mut progress = self.ledger.progress();
        let reached = progress.wait_for(|it| it.journal_bytes >= bytes).await.map(|it| *it);
        reached.expect("the ledger holds the sender")
    }

    /// After each snapshot, purges the entries that it covers, except for the last
    /// `journal.kept-entries`.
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

    /// Purges the journal after each rejection, because it still holds the event's text. This also
    /// runs after a start, in case the previous run stopped first.
    async fn sweep_rejections(&self) -> Infallible {
        let (mut progress, mut swept) = (self.ledger.progress(), 0);
        while progress.wait_for(|progress| progress.extent.rejections > swept).await.is_ok() {
            sleep(SWEEP_DELAY).await;
            let rejections = progress.borrow().extent.rejections;
            if self.purge_whole_journal().await {
                swept = rejections;
            }
        }
        pending().await
    }

    /// Closes the newest segment, takes a snapshot, and purges all closed segments. Returns false if
    /// that did not finish, as happens when the entries are slow to be committed.
    pub(super) async fn purge_whole_journal(&self) -> bool {
        // An entry is applied once the other replicas have stored it, and may still be queued here.
        // This waits for the queue, so that no such entry lands in the next segment.
        if self.journal.delete_purged().await.is_err() {
            return false;
        }
        let journal = self.journal.clone();
        let close = self.write_files(move |_| {
            let log = journal.log().read();
            log.close_segment()?;
            Ok(log.reader().numbers().end.saturating_sub(1))
        });
        let Some(last) = close.await else { return false };
        let wait = || self.raft.wait(Some(SWEEP_DELAY));
        let is_through = move |id: Option<LogId>| id.is_some_and(|id| id.index >= last);
        wait().metrics(|it| is_through(it.last_applied), "applied").await.is_ok()
            && self.raft.trigger().snapshot().await.is_ok()
            && wait().metrics(|it| is_through(it.snapshot), "in a snapshot").await.is_ok()
            && self.raft.trigger().purge_log(last).await.is_ok()
            && wait().metrics(|it| is_through(it.purged), "purged").await.is_ok()
            && self.journal.delete_purged().await.is_ok()
    }
}
