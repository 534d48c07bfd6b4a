//! The last stage of a session, which appends finished blocks to the sink and records the progress
//! in the database.
//!
//! The sink is synced before the database's block number moves past a block, and only then. A tail
//! that a power cut takes is therefore fetched and committed again, which changes nothing.

use std::{iter, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::{BoxFuture, Shared};
use selvage_ledger::{BlockNumber, Hash};
use selvage_proto::servicepb::BlockRef;
use selvage_task::{blocking, queue::Receiver};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{Error, Finished, coordinator::Coordinator};

/// How long a session that is ending waits for its final progress to be recorded.
const FINAL_RECORD_TIMEOUT: Duration = Duration::from_secs(3);
/// The most blocks that are appended in one blocking task.
const GROUP_MAX: usize = 64;

/// The destination of finished blocks. Its methods may perform blocking I/O.
pub trait Sink: Send + Sync {
    /// Receives the next block of a session.
    fn append(&self, block: &Finished) -> Result<(), Error>;

    /// Makes all appended blocks durable.
    fn sync(&self) -> Result<(), Error>;
}

/// Resolves to the number of blocks that the database must have before it answers queries, or to 0
/// if that is unknown.
pub(crate) type ReportedHeight = Shared<BoxFuture<'static, u64>>;

pub(crate) struct Writer<'a> {
    pub sink: Arc<dyn Sink>,
    pub coordinator: &'a Coordinator,
    /// The database's progress when the session began.
    pub database: &'a BlockRef,
    pub reported: ReportedHeight,
    /// The minimum time between two updates of the database's block number.
    pub interval: Duration,
}

/// The number and hash of the last appended block. It is `None` until the sink has reached the
/// database's last block.
type Progress = Option<(BlockNumber, Hash)>;

impl Writer<'_> {
    /// Runs until `blocks` has ended and no write to the sink is in progress. A failure cancels
    /// `ended`, and the caller must then close `blocks`.
    pub(crate) async fn run(
        &self,
        blocks: Receiver<Finished>,
        ended: &CancellationToken,
    ) -> Result<(), Error> {
        let (progress, changes) = watch::channel(None);
        let (appended, recorded) = tokio::join!(
            async {
                let _ends_the_rest = ended.drop_guard_ref();
                self.append(blocks, &progress).await
            },
            async {
                let _ends_the_rest = ended.drop_guard_ref();
                ended.run_until_cancelled(self.keep_recording(changes)).await
            },
        );
        appended.and(recorded.unwrap_or(Ok(())))?;

        let last = *progress.borrow();
        match timeout(FINAL_RECORD_TIMEOUT, self.record(last)).await {
            // Failing to record the final progress is harmless: the next session only repeats a few
            // blocks.
            Err(_) | Ok(Err(Error::Coordinator(_))) => Ok(()),
            Ok(recorded) => recorded,
        }
    }

    async fn append(
        &self,
        blocks: Receiver<Finished>,
        progress: &watch::Sender<Progress>,
    ) -> Result<(), Error> {
        while let Some(first) = blocks.recv().await {
            let more = iter::from_fn(|| blocks.try_recv());
            let group: Vec<Finished> = iter::once(first).chain(more).take(GROUP_MAX).collect();
            let last = group.last().map(|block| (block.number(), block.verified.hash));
            let sink = Arc::clone(&self.sink);
            blocking(move || group.iter().try_for_each(|block| sink.append(block))).await?;
            // Never record a block before the database's last, because Fabric-X's VC would move its
            // block number backwards. The last block itself is recorded again, which tells a new
            // incarnation on an idle chain that it has caught up.
            if last.is_some_and(|(number, _)| number.blocks_through() >= self.database.number) {
                progress.send_replace(last);
            }
        }
        Ok(())
    }

    async fn keep_recording(&self, mut progress: watch::Receiver<Progress>) -> Result<(), Error> {
        while progress.changed().await.is_ok() {
            let last = *progress.borrow_and_update();
            self.record(last).await?;
            // Queries are refused until the block that completes a catch-up is recorded, so that
            // block cuts the pause short.
            let reported = self.reported.clone().await;
            let reaches =
                |it: &Progress| it.is_some_and(|(number, _)| number.blocks_through() >= reported);
            let mut later = progress.clone();
            _ = timeout(self.interval, later.wait_for(|now| reaches(now) && !reaches(&last))).await;
        }
        Ok(())
    }

    /// Syncs the sink, and then records `progress` as the database's last committed block.
    async fn record(&self, progress: Progress) -> Result<(), Error> {
        let Some((number, hash)) = progress else { return Ok(()) };
        let sink = Arc::clone(&self.sink);
        blocking(move || sink.sync()).await?;
        let block = BlockRef {
            number: number.0,
            incarnation: self.database.incarnation.clone(),
            last_block_hash: Bytes::copy_from_slice(&hash),
            reported_height: self.reported.clone().await,
        };
        Ok(self.coordinator.set_last_block(block).await?)
    }
}
