//! Reads the ledger's blocks whether or not they have been pruned.

use std::{collections::VecDeque, panic, sync::Arc};

use futures_util::{Stream, stream};
use prost::Message;
use selvage_ledger::{BlockNumber, block};
use selvage_proto::common::Block;
use selvage_task::blocking;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Blocks, ChainVerifier, Error, LedgerReader, Verified,
    ledger::outline::Stored,
    orderer::fetcher::{BATCH_BYTES, Fetcher, Wanted},
};

/// The most blocks that are fetched with one request.
const WINDOW_MAX: usize = 1024;

/// One reader of the ledger. While it reads pruned blocks in order, it fetches them in growing
/// batches. It keeps no stream to an orderer open between batches, so a reader that stalls holds up
/// no other.
pub(crate) struct Cursor {
    fetcher: Arc<Fetcher>,
    /// Consecutive blocks that have been fetched and not read yet.
    ahead: VecDeque<Block>,
    /// How many blocks to ask for next.
    window: usize,
}

impl Cursor {
    pub(crate) fn new(fetcher: &Arc<Fetcher>) -> Self {
        Self { fetcher: Arc::clone(fetcher), ahead: VecDeque::new(), window: 1 }
    }

    /// Waits until the ledger has reached block `number`, and returns it with its statuses.
    pub(crate) async fn read(&mut self, number: BlockNumber) -> Result<Block, Error> {
        if let Some(block) = self.ahead.pop_front() {
            if block::number(&block) == number {
                return Ok(block);
            }
            *self = Self::new(&self.fetcher);
        }
        match self.fetcher.store().stored(number).await? {
            Stored::Whole(block) => Ok(block),
            Stored::Pruned(_) => self.fetch(number).await,
        }
    }

    /// Fetches block `number`, which has an outline, from an orderer.
    pub(crate) async fn fetch(&mut self, number: BlockNumber) -> Result<Block, Error> {
        let (fetcher, window) = (Arc::clone(&self.fetcher), self.window);
        // The future of a stalled client is not polled, and must not keep its turn to fetch.
        let fetch = AbortOnDropHandle::new(tokio::spawn(async move {
            let wanted = fetcher.store().read(move |ledger| wanted(ledger, number, window)).await?;
            fetcher.fetch(wanted).await
        }));
        let blocks = fetch.await.map_err(|error| match error.try_into_panic() {
            Ok(reason) => panic::resume_unwind(reason),
            Err(_) => Error::Unfetched(number, "the sidecar is stopping".into()),
        })??;
        let bytes: usize = blocks.iter().map(Message::encoded_len).sum();
        let fitting = blocks.len() * BATCH_BYTES / bytes.max(1);
        self.window = fitting.clamp(1, WINDOW_MAX.min(2 * window));
        self.ahead = blocks.into();
        Ok(self.ahead.pop_front().expect("a fetch returns at least one block"))
    }

    /// Streams and verifies the blocks from `chain`'s next block up to `height`.
    pub(crate) fn verified(
        self,
        chain: ChainVerifier,
        height: u64,
    ) -> impl Stream<Item = Result<Verified, Error>> + Send {
        stream::try_unfold((self, chain), move |(mut cursor, mut chain)| async move {
            let number = chain.next();
            if !number.is_within(height) {
                return Ok(None);
            }
            let block = cursor.read(number).await?;
            blocking(move || {
                let block = chain.extend(block).map_err(|why| Error::Block(number, why))?;
                Ok(Some((block, (cursor, chain))))
            })
            .await
        })
    }
}

/// Reads the outlines of up to `count` blocks from `first` on, and stops before a config block.
/// Performs blocking I/O.
fn wanted(ledger: &LedgerReader, first: BlockNumber, count: usize) -> Result<Wanted, Error> {
    let mut outlines = Vec::new();
    for number in (first.0..).map(BlockNumber).take(count) {
        let Some(Stored::Pruned(outline)) = ledger.outline(number)? else { break };
        outlines.push(outline);
    }
    let replaced = || Error::Unfetched(first, "the ledger is being replaced".into());
    let config = ledger.read(outlines.first().ok_or_else(replaced)?.config_block())?;
    Ok(Wanted { first, outlines, config })
}
