//! Questions to all orderers at once, about which blocks their chain has.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};
use selvage_client::deliver;
use selvage_config::Retry;
use selvage_ledger::{BlockNumber, Hash, block};
use selvage_net::Backoff;
use selvage_proto::common::{Block, BlockHeader, Status};
use selvage_telemetry::Causes;
use tokio::time::timeout;

use super::{Orderers, parties::Parties};
use crate::{ChainVerifier, Error, Invalid};

/// How long the orderers have to answer one question.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Survey<'a> {
    orderers: &'a Orderers,
    parties: Parties,
}

impl<'a> Survey<'a> {
    /// `config` is the newest config block that the ledger has kept.
    pub(crate) fn new(orderers: &'a Orderers, config: Option<&Block>) -> Self {
        Self { orderers, parties: Parties::new(orderers, &ChainVerifier::default(), config) }
    }

    /// The height of a SubChain, if one of its replicas tells in time. Other orderers are not asked:
    /// their parties may lie, and a height that is never reached would keep queries refused.
    pub(crate) async fn height(&self) -> Option<u64> {
        if !self.parties.is_sub_chain() {
            return None;
        }
        let newest = self.first(|index| self.parties.ask_newest(self.orderers, index)).await;
        newest.ok().map(|header| BlockNumber(header.number).blocks_through())
    }

    /// Waits until an orderer shows that it has block `number`. Fails if that block has another
    /// `hash`, or if the orderer is a SubChain that lacks it.
    pub(crate) async fn confirm(
        &self,
        number: BlockNumber,
        hash: Option<Hash>,
    ) -> Result<(), Error> {
        let mut backoff = Backoff::new(&Retry::default());
        let ask = |index| {
            self.parties.ask(self.orderers, index, number..=number, deliver::Request::headers_only)
        };
        loop {
            match self.first(ask).await {
                Ok(header) if hash.is_none_or(|hash| hash == block::hash(&header)) => return Ok(()),
                Ok(_) => return Err(Error::Block(number.next(), Invalid::Fork)),
                Err(deliver::Error::Refused(Status::NotFound)) if self.parties.is_sub_chain() => {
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

    /// The first header that any endpoint gives. Without one, a refusal says the most.
    async fn first(
        &self,
        ask: impl Fn(usize) -> deliver::Blocks,
    ) -> Result<BlockHeader, deliver::Error> {
        let mut replies: FuturesUnordered<_> =
            (0..self.parties.len()).map(|index| ask(index).into_future()).collect();
        let mut failure = tonic::Status::deadline_exceeded("no orderer has answered").into();
        while let Ok(Some((reply, _))) = timeout(PATIENCE, replies.next()).await {
            match reply.map(|reply| reply.map(|delivered| delivered.block.header)) {
                Some(Ok(Some(header))) => return Ok(header),
                Some(Err(error))
                    if !matches!(failure, deliver::Error::Refused(Status::NotFound)) =>
                {
                    failure = error;
                }
                _ => {}
            }
        }
        Err(failure)
    }
}
