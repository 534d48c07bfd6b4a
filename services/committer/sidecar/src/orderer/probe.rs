//! Asks all orderers at once which blocks their chain has.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use selvage_client::deliver;
use selvage_config::Retry;
use selvage_ledger::{BlockNumber, Hash, block};
use selvage_net::Backoff;
use selvage_proto::common::{Block, BlockHeader, Status};
use selvage_telemetry::Causes;
use tokio::time::timeout;

use super::{parties::Parties, settings::Orderers};
use crate::{Error, Invalid};

/// How long to wait for the next reply from any orderer.
const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

/// Connections to all orderers, for one-off questions.
pub(crate) struct Probe(Parties);

impl Probe {
    /// Connects to the orderers. `config` is the newest config block that was saved in the ledger.
    pub(crate) fn new(orderers: &Arc<Orderers>, config: Option<&Block>) -> Self {
        Self(Parties::new(orderers, config))
    }

    pub(crate) fn is_sub_chain(&self) -> bool {
        self.0.is_sub_chain()
    }

    /// Returns the greatest height that a SubChain's replicas report in time, since any of them may
    /// lag. Other orderers are not asked, because a party could lie, and a height that is never
    /// reached would make the query service refuse reads for ever.
    pub(crate) async fn height(&self) -> Option<u64> {
        if !self.0.is_sub_chain() {
            return None;
        }
        let ask = async |index| {
            let newest = timeout(REPLY_TIMEOUT, self.0.request_newest(index).next()).await;
            Some(BlockNumber(newest.ok()??.ok()?.block.header?.number).blocks_through())
        };
        join_all((0..self.0.len()).map(ask)).await.into_iter().max()?
    }

    /// Waits until an orderer shows that it has block `number`. Fails if that block's hash is not
    /// `hash`, or if a majority of a SubChain's replicas lack the block.
    pub(crate) async fn confirm(
        &self,
        number: BlockNumber,
        hash: Option<Hash>,
    ) -> Result<(), Error> {
        let mut backoff = Backoff::new(&Retry::default());
        loop {
            match self.first(|index| self.0.request_header(index, number)).await {
                Ok(header) if hash.is_none_or(|hash| hash == block::hash(&header)) => return Ok(()),
                Ok(_) => return Err(Error::Block(number.next(), Invalid::Fork)),
                Err(deliver::Error::Refused(Status::NotFound)) if self.0.is_sub_chain() => {
                    return Err(Error::Ahead(number.blocks_through()));
                }
                Err(_) if backoff.is_failing() => {}
                Err(error) => tracing::warn!(
                    "keeping the damaged ledger until an orderer has block {number}: {}",
                    Causes(&error)
                ),
            }
            backoff.pause().await;
        }
    }

    /// Sends a request to every endpoint, and returns the first header that arrives. If none does,
    /// the error is `NOT_FOUND` only if a majority of the endpoints gave that answer.
    async fn first(
        &self,
        request: impl Fn(usize) -> deliver::Blocks,
    ) -> Result<BlockHeader, deliver::Error> {
        let mut replies: FuturesUnordered<_> =
            (0..self.0.len()).map(|index| request(index).into_future()).collect();
        let mut failure = tonic::Status::deadline_exceeded("too few orderers have answered").into();
        let mut not_found = 0;
        while let Ok(Some((reply, _))) = timeout(REPLY_TIMEOUT, replies.next()).await {
            match reply.map(|reply| reply.map(|delivered| delivered.block.header)) {
                Some(Ok(Some(header))) => return Ok(header),
                Some(Err(deliver::Error::Refused(Status::NotFound))) => not_found += 1,
                Some(Err(error)) => failure = error,
                _ => {}
            }
        }
        match self.0.is_majority(not_found) {
            true => Err(deliver::Error::Refused(Status::NotFound)),
            false => Err(failure),
        }
    }
}
