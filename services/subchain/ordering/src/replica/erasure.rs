//! The tasks that remove erased values from a replica's files, and repair its value log.

use std::{convert::Infallible, ops::Range, sync::atomic::Ordering::SeqCst, time::Duration};

use selvage_proto::selvage::v1::{
    ValueBatch, Values,
    raft::{Response, request::Call},
};
use tokio::time::sleep;

use super::Replica;
use crate::{Unavailable, error::REMEDY, transport::CALL_TIMEOUT};

/// The pause before a purge. One purge covers all erasures in that time.
const PURGE_DELAY: Duration = Duration::from_millis(500);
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
        }
    }

    /// After each erasure, sweeps the value log and purges the journal, which holds each value as it
    /// was accepted. This also runs after a start, in case the previous run stopped first.
    async fn purge_erased(&self) -> Infallible {
        let (mut progress, mut purged) = (self.ledger.progress(), 0);
        loop {
            let is_due = progress.wait_for(|it| it.purge_height > purged).await.is_ok();
            assert!(is_due, "the ledger holds the sender");
            sleep(PURGE_DELAY).await;
            // The files that a rejoining replica has set aside can go only once it is ready.
            let _ = self.unready_reason.subscribe().wait_for(Option::is_none).await;
            let height = progress.borrow().extent.blocks;
            let sweep = self.write_files(|ledger| {
                crate::rejoining::finish(&ledger.setup)?;
                ledger.chain_store.values.sweep(|| ledger.halt.token.is_cancelled())
            });
            let is_swept = sweep.await == Some(true);
            if self.purge_whole_journal().await && is_swept {
                purged = height;
                self.purged_height.store(height, SeqCst);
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

    /// Replaces each damaged segment of the value log with another replica's records.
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
        // No file is changed unless another replica has a copy.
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

    /// Fetches the records of `blocks` from any other member. Also returns a height up to which they
    /// reflect every erasure.
    async fn fetch_values(&self, blocks: Range<u64>) -> Option<(Vec<Values>, u64)> {
        'members: for (id, address) in self.other_members() {
            let (mut records, mut start, mut height) = (Vec::new(), blocks.start, u64::MAX);
            while start < blocks.end {
                let wanted = ValueBatch { start, end: blocks.end, records: Vec::new() };
                match self.peers.call(id, &address, Call::FetchValues(wanted), CALL_TIMEOUT).await {
                    Ok(Response { values: Some(batch), index, .. }) if batch.end > start => {
                        (start, height) = (batch.end, height.min(index));
                        records.extend(batch.records);
                    }
                    _ => continue 'members,
                }
            }
            return Some((records, height));
        }
        None
    }

    /// Answers another replica's request for the records of `blocks`.
    pub(super) async fn share_values(&self, blocks: Range<u64>) -> Result<Response, Unavailable> {
        let index = self.ledger.state().head.height;
        let blocks = blocks.start..blocks.end.min(index);
        let batch = self.ledger.read(move |it| it.chain_store.values.batch(blocks)).await?;
        Ok(Response { values: Some(batch), index, ..Response::default() })
    }
}
