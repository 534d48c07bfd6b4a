//! Commits a chain's blocks again, with a Committer in this process, and hands back their statuses.

use std::{io, path::Path, sync::Arc};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use futures_util::stream;
use selvage_config::{Client, Database, Sidecar};
use selvage_ledger::{BlockNumber, block};
use selvage_serve::Readiness;
use selvage_sidecar::{ChainVerifier, Error, Finished, Position, Session, Sink, Verified};
use selvage_start::committer::{Committer, Plan};
use selvage_state::Store;
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{audit::Blocks, replay::WAITING_TXS_MAX};

/// How many blocks may wait on each side of the session.
const QUEUED_BLOCKS_MAX: usize = 4;

/// A replay that can be continued.
pub(crate) struct Replayer {
    verifier: ChainVerifier,
    source: mpsc::Sender<Verified>,
    finished: mpsc::Receiver<Finished>,
    session: AbortOnDropHandle<Result<(), Error>>,
    committer: Committer,
}

/// Passes the session's finished blocks back to the [`Replayer`].
struct Forwarder(mpsc::Sender<Finished>);

impl Replayer {
    /// Starts a Committer whose state is in `directory`.
    pub(crate) async fn start(directory: &Path) -> anyhow::Result<Self> {
        let store = Store::open(&Database::embedded(directory)).await?;
        store.check().await?;
        let committer = Committer::start(&store, Plan::default()).await?;
        let settings = Sidecar {
            committer: Client::to([committer.endpoint()]),
            waiting_txs_limit: WAITING_TXS_MAX,
            ..Sidecar::default()
        };
        let session = Session::begin(&settings, Readiness::default()).await?;
        let (source, mut verified) = mpsc::channel(QUEUED_BLOCKS_MAX);
        let (sink, finished) = mpsc::channel(QUEUED_BLOCKS_MAX);
        let session = AbortOnDropHandle::new(tokio::spawn(async move {
            let blocks = stream::poll_fn(move |task| verified.poll_recv(task).map(|it| it.map(Ok)));
            let (sink, stop) = (Arc::new(Forwarder(sink)), CancellationToken::new());
            session.run(Position::default(), blocks, sink, &stop).await
        }));
        Ok(Self { verifier: ChainVerifier::default(), source, finished, session, committer })
    }

    /// Returns the number of the next block to replay.
    pub(crate) fn next(&self) -> BlockNumber {
        self.verifier.next()
    }

    /// Replays `blocks`, which start at [`Self::next`], until `height` blocks are replayed or they
    /// end. Passes each block to `take` with its statuses.
    pub(crate) async fn advance(
        &mut self,
        mut blocks: Blocks,
        height: u64,
        mut take: impl AsyncFnMut(Finished) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let numbers = self.next().blocks_before()..height.min(blocks.height);
        let Self { verifier, source, finished, session, committer } = self;
        let feed = async {
            for number in numbers.clone() {
                let mut block = blocks.next().await?.context("the chain ended early")?;
                // No signature covers the statuses that a block records, so none may be believed.
                block::set_statuses(&mut block, Bytes::new());
                let block = verifier.extend(block);
                let block = block.map_err(|why| Error::Block(BlockNumber(number), why))?;
                // Sending fails only if the session has ended, and the other half reports that.
                if source.send(block).await.is_err() {
                    break;
                }
            }
            anyhow::Ok(())
        };
        let collect = async {
            for _ in numbers.clone() {
                let Some(block) = finished.recv().await else {
                    session.await?.context("the replay failed")?;
                    return Err(anyhow!("the replay ended early"));
                };
                take(block).await?;
            }
            anyhow::Ok(())
        };
        tokio::select! {
            failure = committer.failure() => Err(failure),
            replayed = async { tokio::try_join!(feed, collect) } => replayed.map(drop),
        }
    }

    /// Ends the replay, and stops its Committer.
    pub(crate) async fn stop(self) -> anyhow::Result<()> {
        let Self { source, session, committer, .. } = self;
        drop(source);
        session.await??;
        committer.stop().await
    }
}

impl Sink for Forwarder {
    fn append(&self, block: &Finished) -> Result<(), Error> {
        let ended = |_| Error::Write("the audit".into(), io::ErrorKind::BrokenPipe.into());
        self.0.blocking_send(block.clone()).map_err(ended)
    }

    /// Does nothing, because an audit that is interrupted starts again from block 0.
    fn sync(&self) -> Result<(), Error> {
        Ok(())
    }
}
