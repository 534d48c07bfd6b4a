//! The tasks that maintain a replica's value log: removing erased values from the files, indexing
//! terms, and finding and repairing damage.

use std::{
    convert::Infallible,
    ops::Range,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use selvage_archive::{Archive, ValueObjects};

use selvage_proto::selvage::v1::{
    ValueBatch, Values,
    raft::{Response, request::Call},
};
use selvage_task::blocking;
use tokio::time::sleep;

use super::Replica;
use crate::{Unavailable, error::REMEDY, transport::CALL_TIMEOUT};

/// The pause before a purge. One purge covers all erasures in that time.
const PURGE_DELAY: Duration = Duration::from_millis(500);
const INDEX_PAUSE: Duration = Duration::from_secs(1);
const REPAIR_PAUSE: Duration = Duration::from_secs(2);
/// The pause before each step of the scrub, and between two complete scrubs.
const SCRUB_PAUSE: Duration = Duration::from_millis(250);
const SCRUB_INTERVAL: Duration = Duration::from_secs(6 * 3600);

impl Replica {
    pub(super) async fn keep_values(&self) -> Infallible {
        tokio::select! {
            never = self.purge_erased() => never,
            never = self.repair_values() => never,
            never = self.scrub_values() => never,
            never = self.index_terms() => never,
        }
    }

    /// Keeps the term index a moment behind the value log. A search reads the records in between.
    async fn index_terms(&self) -> Infallible {
        let (mut progress, values) = (self.ledger.progress(), &self.ledger.chain_store.values);
        loop {
            sleep(INDEX_PAUSE).await;
            progress.mark_unchanged();
            while !values.blocks().is_empty()
                && self.write_files(|it| it.chain_store.values.index_terms()).await == Some(true)
            {
            }
            if values.damage.borrow().is_none() {
                progress.changed().await.expect("the ledger holds the sender");
            }
        }
    }

    /// After each erasure, sweeps the value log and purges the journal, which holds each value as it
    /// was accepted. This also runs after a start, in case the previous run stopped first.
    async fn purge_erased(&self) -> Infallible {
        let (mut progress, mut purged, mut journal_purged) = (self.ledger.progress(), 0, 0);
        loop {
            let is_due = progress.wait_for(|it| it.purge_height > purged).await.is_ok();
            assert!(is_due, "the ledger holds the sender");
            sleep(PURGE_DELAY).await;
            // The files that a rejoining replica has set aside can go only once it is ready.
            let _ = self.unready_reason.subscribe().wait_for(Option::is_none).await;
            let (height, due) = {
                let now = progress.borrow();
                (now.extent.blocks, now.purge_height)
            };
            let sweep = self.write_files(|ledger| {
                crate::rejoining::finish(&ledger.setup)?;
                ledger.chain_store.values.sweep(|| ledger.halt.token.is_cancelled())
            });
            let is_swept = sweep.await == Some(true);
            if journal_purged < due && self.purge_whole_journal().await {
                journal_purged = height;
            }
            if is_swept {
                purged = journal_purged;
                self.purged_height.store(purged, SeqCst);
            } else {
                sleep(REPAIR_PAUSE).await;
            }
        }
    }

    /// Reads the whole value log after the start and then periodically, in order to find damage.
    async fn scrub_values(&self) -> Infallible {
        loop {
            let mut blocks = self.ledger.chain_store.values.blocks();
            while !blocks.is_empty() {
                sleep(SCRUB_PAUSE).await;
                let rest = blocks.clone();
                let batch = self.ledger.read(move |it| it.chain_store.values.batch(rest)).await;
                blocks.start = batch.map_or(blocks.start + 1, |batch| batch.end);
            }
            sleep(SCRUB_INTERVAL).await;
        }
    }

    /// Replaces each damaged segment of the value log with the records of another replica or the archive.
    async fn repair_values(&self) -> Infallible {
        let (setup, damage) = (&self.ledger.setup, &self.ledger.chain_store.values.damage);
        let mut changes = damage.subscribe();
        loop {
            let found = changes.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
            let (block, cause) = found.expect("the value store holds the sender");
            tracing::error!(chain = setup.name, "{cause}. {REMEDY}");
            while self.repair_segment(block).await.is_none() {
                sleep(REPAIR_PAUSE).await;
            }
            tracing::info!(chain = setup.name, "the value log is repaired");
            setup.metrics.repairs.inc();
            damage.send_replace(None);
        }
    }

    async fn repair_segment(&self, block: u64) -> Option<()> {
        // No file is changed unless there is another copy.
        let Some(_) = self.fetch_values(block..block + 1).await else {
            // An administrator may have put the file back.
            return self
                .ledger
                .read(move |it| it.chain_store.values.record(block))
                .await
                .ok()
                .map(drop);
        };
        let blocks =
            self.write_files(move |it| it.chain_store.values.prepare_repair(block)).await?;
        let (records, height) = self.fetch_values(blocks.clone()).await?;
        let repair =
            self.write_files(move |it| it.chain_store.values.repair(blocks, &records, height));
        repair.await?.then_some(())
    }

    /// Fetches the records of `blocks` from any other member, or else from the archive. Also returns
    /// a height up to which they reflect every erasure.
    async fn fetch_values(&self, blocks: Range<u64>) -> Option<(Vec<Values>, u64)> {
        let is_usable = |batch: &ValueBatch| {
            self.ledger.setup.archive.is_some()
                || batch.records.iter().all(|it| it.outlines.is_none())
        };
        'members: for (id, address) in self.other_members() {
            let (mut records, mut start, mut height) = (Vec::new(), blocks.start, u64::MAX);
            while start < blocks.end {
                let wanted = ValueBatch { start, end: blocks.end, records: Vec::new() };
                match self.peers.call(id, &address, Call::FetchValues(wanted), CALL_TIMEOUT).await {
                    Ok(Response { values: Some(batch), index, .. })
                        if batch.end > start && is_usable(&batch) =>
                    {
                        (start, height) = (batch.end, height.min(index));
                        records.extend(batch.records);
                    }
                    _ => continue 'members,
                }
            }
            return Some((records, height));
        }
        let (archive, end) = (self.ledger.setup.archive.clone()?, self.ledger.state().values.end);
        blocking(move || archived_values(&archive, blocks.start..blocks.end.min(end))).await
    }

    /// Answers another replica's request for the records of `blocks`.
    pub(super) async fn share_values(&self, blocks: Range<u64>) -> Result<Response, Unavailable> {
        let index = self.ledger.state().head.height;
        let blocks = blocks.start..blocks.end.min(index);
        let batch = self.ledger.read(move |it| it.chain_store.values.batch(blocks)).await?;
        Ok(Response { values: Some(batch), index, ..Response::default() })
    }
}

/// Reads the records of `blocks` from `archive`, if it has them all. Also returns a height up to which
/// they reflect every erasure. Performs blocking I/O.
fn archived_values(archive: &Arc<Archive>, blocks: Range<u64>) -> Option<(Vec<Values>, u64)> {
    let height = archive.contents().ok()?.purged_height();
    let objects = ValueObjects::list(archive.values()).ok().filter(|_| height >= blocks.end)?;
    let (mut records, mut next) = (Vec::new(), blocks.start);
    while next < blocks.end {
        let batch = objects.read(objects.current[objects.position(next)?]).ok()?;
        records.extend(batch.records.into_iter().filter(|it| blocks.contains(&it.block)));
        next = batch.end;
    }
    Some((records, height))
}
