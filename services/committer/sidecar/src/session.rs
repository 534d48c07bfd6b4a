//! A session: the work done over one connection to the coordinator. Blocks come from a source, get
//! their statuses, and go to a sink.
//!
//! ```text
//! source ─► restore (blocks that are already committed) ───┬─► writer ─► sink
//!       └─► relay ◄─► coordinator (all later blocks) ──────┘
//! ```
//!
//! No state is carried between sessions. Each one starts from what the database and the sink hold.

use std::{pin::pin, sync::Arc};

use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use selvage_config::Sidecar;
use selvage_ledger::BlockNumber;
use selvage_proto::servicepb::BlockRef;
use selvage_serve::Readiness;
use selvage_task::queue::{self, Receiver, Sender};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    Error, Finished, Position, Sink, Verified,
    coordinator::Coordinator,
    metrics::METRICS,
    relay::{Limits, Relay},
    restore,
    writer::{ReportedHeight, Writer},
};

const BLOCKS: queue::Limits = queue::Limits { items: 256, bytes: 8 << 20 };
const BATCHES: queue::Limits = queue::Limits { items: 4, bytes: 8 << 20 };
/// How many blocks' statuses are looked up concurrently.
const LOOKUPS_MAX: usize = 4;

/// A connection to an idle coordinator, together with the progress that its database reported.
pub struct Session {
    settings: Sidecar,
    coordinator: Coordinator,
    next: BlockRef,
    reported: ReportedHeight,
    readiness: Readiness,
}

impl Session {
    /// Waits for the coordinator to finish what earlier sessions sent. `readiness` is set once the
    /// session relays blocks.
    pub async fn begin(settings: &Sidecar, readiness: Readiness) -> Result<Self, Error> {
        let coordinator = Coordinator::dial(&settings.committer);
        coordinator.idle().await?;
        let next = coordinator.next_block().await?;
        let reported = async { 0 }.boxed().shared();
        Ok(Self { settings: settings.clone(), coordinator, next, reported, readiness })
    }

    /// Makes a database that may have lost commits refuse queries until it has `height` blocks. The
    /// future is first awaited when the sink has a block, and does not delay commits.
    pub(crate) fn catching_up_to(self, height: impl Future<Output = u64> + Send + 'static) -> Self {
        Self { reported: height.boxed().shared(), ..self }
    }

    pub(crate) fn incarnation(&self) -> &str {
        &self.next.incarnation
    }

    /// Returns how many blocks the database knows to be committed.
    pub fn committed_blocks(&self) -> u64 {
        self.next.number
    }

    /// Returns the latest block from which [`Self::run`] may start. It is the database's last
    /// block, which must be read again to check that the database follows the same chain.
    pub(crate) fn latest_start(&self) -> BlockNumber {
        BlockNumber::last_of(self.committed_blocks()).unwrap_or(BlockNumber::GENESIS)
    }

    /// Passes each of `blocks`, which start at `from`, to `sink` with its statuses. If `blocks`
    /// ends or fails, the blocks already read are finished first.
    ///
    /// This returns early when `stop` is cancelled. The future must not be dropped before it
    /// completes.
    pub async fn run(
        self,
        from: Position,
        blocks: impl Stream<Item = Result<Verified, Error>> + Send + 'static,
        sink: Arc<dyn Sink>,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        assert!(from.chain.next() <= self.latest_start(), "a run must not skip blocks");
        let (source, _reader) = read_ahead(blocks);
        let (finished, to_write) = queue::bounded("sidecar.finished_blocks", BLOCKS);
        let writer = Writer {
            sink,
            coordinator: &self.coordinator,
            database: &self.next,
            reported: self.reported.clone(),
            interval: self.settings.last_committed_block_set_interval.0,
        };
        let ended = stop.child_token();
        let (fed, written) = tokio::join!(
            ended.run_until_cancelled(self.feed(from, source, finished)),
            writer.run(to_write, &ended),
        );
        self.readiness.set(false);
        written.and(fed.unwrap_or(Ok(())))
    }

    /// Sends finished blocks to the writer: first those that the database has already committed,
    /// and then those that go through the coordinator.
    async fn feed(
        &self,
        from: Position,
        source: Receiver<Result<Verified, Error>>,
        finished: Sender<Finished>,
    ) -> Result<(), Error> {
        let Some(first) = source.recv().await.transpose()? else {
            return self.check_reached(from.chain.next());
        };
        // A database that Fabric-X wrote does not record its chain. Check that it has this block's
        // statuses before binding it to this chain.
        if first.number.is_within(self.committed_blocks()) {
            self.restore(first.clone()).await?;
        }
        self.coordinator.claim(first.chain()).await?;
        source.requeue(Ok(first), 0);

        let (mut next, mut snapshots_reserved) = (from.chain.next(), from.snapshots_reserved);
        let passed = source
            .clone()
            .into_stream()
            .take((self.committed_blocks() - next.blocks_before()) as usize);
        let mut restored =
            pin!(passed.map(|block| async { self.restore(block?).await }).buffered(LOOKUPS_MAX));
        while let Some(block) = restored.try_next().await? {
            let reserves = block.verified.reserves_snapshots(block.verified.recorded(0));
            snapshots_reserved = reserves.unwrap_or(snapshots_reserved);
            next = next.next();
            let bytes = block.verified.bytes();
            // Sending fails only if the writer has failed, and the writer reports its own error.
            let _ = finished.send(block, bytes).await;
        }
        self.check_reached(next)?;

        let limits = Limits::new(self.settings.waiting_txs_limit);
        let relay = Relay::new(limits, self.settings.config_without_id, snapshots_reserved);
        self.relay(relay, source, finished).await
    }

    /// Reads the statuses of a block that the database has already committed.
    async fn restore(&self, block: Verified) -> Result<Finished, Error> {
        let last_hash = &self.next.last_block_hash;
        if block.number.blocks_through() == self.committed_blocks()
            && !last_hash.is_empty()
            && *last_hash != block.hash[..]
        {
            return Err(Error::OtherHistory(format!(
                "the database's block {} has another hash",
                block.number
            )));
        }
        let stored = self.coordinator.statuses(&restore::ids(&block)).await?;
        let restored = restore::finish(block, &stored, self.settings.config_without_id);
        // Missing statuses usually mean another chain, but the database may also have just lost
        // commits. In that case a new session can recover.
        if restored.is_err() {
            let now = self.coordinator.next_block().await?;
            if now.number < self.next.number || now.incarnation != self.next.incarnation {
                return Err(tonic::Status::aborted("the database has gone backwards").into());
            }
        }
        restored
    }

    /// Drives the relay until the source ends or an error occurs. No branch waits for a queue, so a
    /// full queue never stops the coordinator's answers from being read.
    async fn relay(
        &self,
        mut relay: Relay,
        source: Receiver<Result<Verified, Error>>,
        finished: Sender<Finished>,
    ) -> Result<(), Error> {
        let (batches, to_send) = queue::bounded("sidecar.batches", BATCHES);
        let mut answers = self.coordinator.process(&self.next.incarnation, to_send.into_stream());
        let ended = || tonic::Status::unavailable("it ended the stream");
        let mut source_end = None;
        self.readiness.set(true);
        loop {
            METRICS.waiting.set(relay.waiting() as i64);
            if let Some(end) = source_end.take_if(|_| relay.is_empty()) {
                return end;
            }
            // Later stages have priority, which frees memory and lets batches grow under a backlog.
            tokio::select! {
                biased;
                Ok(()) = finished.room(), if relay.has_finished() => {
                    if let Some((block, bytes)) = relay.pop_finished() {
                        finished.push(block, bytes);
                    }
                }
                answers = answers.try_next() => {
                    for answer in answers?.ok_or_else(ended)?.status {
                        relay.answer(&answer).map_err(|why| tonic::Status::internal(why.to_string()))?;
                    }
                }
                block = source.recv(), if source_end.is_none() && relay.wants_block() => match block {
                    Some(Ok(block)) => relay.push(block),
                    end => source_end = Some(end.transpose().map(drop)),
                },
                Ok(()) = batches.room(), if relay.can_send() => {
                    let (batch, bytes) = relay.next_batch();
                    let count = batch.txs.len() + batch.rejected.len();
                    if count > 0 {
                        METRICS.sent.inc_by(count as u64);
                        batches.push(batch, bytes);
                    }
                    // Let the batch be sent, and let the writer run, before the next batch is
                    // built.
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    /// Fails if the source ended at `next`, before the database's height.
    fn check_reached(&self, next: BlockNumber) -> Result<(), Error> {
        let height = next.blocks_before();
        match self.committed_blocks() {
            committed if committed <= height => Ok(()),
            committed => Err(Error::OtherHistory(format!(
                "the database has committed {committed} blocks, and this ledger has only {height}"
            ))),
        }
    }
}

/// Polls `blocks` on a separate task, so that verification and relaying can each use a core.
fn read_ahead(
    blocks: impl Stream<Item = Result<Verified, Error>> + Send + 'static,
) -> (Receiver<Result<Verified, Error>>, AbortOnDropHandle<()>) {
    let (sender, receiver) = queue::bounded("sidecar.verified_blocks", BLOCKS);
    let reader = tokio::spawn(async move {
        let mut blocks = pin!(blocks);
        while let Some(block) = blocks.next().await {
            let (bytes, failed) = (block.as_ref().map_or(0, Verified::bytes), block.is_err());
            if sender.send(block, bytes).await.is_err() || failed {
                break;
            }
        }
    });
    (receiver, AbortOnDropHandle::new(reader))
}
