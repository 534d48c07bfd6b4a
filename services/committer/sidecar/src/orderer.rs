//! Following an ordering service whose parties may fail, lie or hold blocks back.
//!
//! One party is the *source* of blocks. It is left for the next when its stream fails or a block
//! does not verify. When it has been silent for a grace period, the others are asked for the header
//! of the awaited block. A well-signed header proves that the block exists: if the source stays
//! silent for another period, the party that gave the proof takes its place. So a busy chain costs
//! one stream, and no party can get a block accepted, or another party dropped, on its word alone.

mod parties;
mod survey;

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures_util::{
    Stream, StreamExt,
    stream::{self, FuturesUnordered},
};
use selvage_client::deliver::{self, Delivered};
use selvage_config::Retry;
use selvage_ledger::{BlockNumber, block};
use selvage_net::Backoff;
use selvage_proto::common::{Block, Status};
use selvage_telemetry::Causes;
use tokio::time::{Instant, sleep};

use self::parties::Parties;
use crate::{
    ChainVerifier, Error, Invalid, Verified,
    metrics::METRICS,
    service::SETTLED,
    spans::{Arrival, BlockSpans},
};

pub(crate) use self::{parties::Orderers, survey::Survey};

/// The consensus type in a SubChain's config.
const SUB_CHAIN: &str = "selvage";

/// Why a source was left.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Stream(#[from] deliver::Error),
    #[error("its block is refused")]
    Invalid(#[from] Invalid),
    #[error(
        "its block is not the one in orderer.latest-known-config-block-path, so it has another chain"
    )]
    NotPinned,
    #[error("it holds the block back")]
    Withholds { witness: usize },
}

impl Orderers {
    /// The blocks after `chain`, for ever. `kept` is a config block that may be newer than the chain's.
    /// The database has `committed` so many blocks.
    pub(crate) fn follow(
        self: Arc<Self>,
        chain: ChainVerifier,
        kept: Option<&Block>,
        committed: u64,
    ) -> impl Stream<Item = Result<Verified, Error>> + Send + use<> {
        let follower = Follower {
            parties: Parties::new(&self, &chain, kept),
            backoff: Backoff::new(&self.settings.reconnect),
            grace: self.settings.suspicion_grace_period_per_block.0,
            source: 0,
            blocks: None,
            failures: 0,
            committed,
            orderers: self,
            chain,
        };
        stream::try_unfold(follower, |mut follower| async {
            Ok(Some((follower.next().await?, follower)))
        })
    }
}

struct Follower {
    orderers: Arc<Orderers>,
    chain: ChainVerifier,
    parties: Parties,
    committed: u64,
    /// The endpoint that blocks come from.
    source: usize,
    blocks: Option<deliver::Blocks>,
    /// Doubles with each source that is left for silence, so that a block which is merely slow to
    /// arrive does in the end.
    grace: Duration,
    /// How many sources have failed since the last success.
    failures: usize,
    backoff: Backoff,
}

impl Follower {
    async fn next(&mut self) -> Result<Verified, Error> {
        loop {
            if self.parties.is_empty() {
                return Err(Error::setting(
                    "orderer.endpoints",
                    "is empty, and the newest channel config names no orderer that delivers blocks",
                ));
            }
            let began = Instant::now();
            let fault = match self.receive().await {
                Ok(block) => return Ok(self.accept(block)),
                Err(fault) => fault,
            };
            if began.elapsed() > SETTLED {
                self.forget_failures();
            }
            self.leave_source(fault).await?;
        }
    }

    async fn receive(&mut self) -> Result<Verified, Fault> {
        let Self { orderers, chain, parties, source, .. } = self;
        let blocks = self.blocks.get_or_insert_with(|| {
            parties.ask(orderers, *source, chain.next()..=BlockNumber(u64::MAX), |request| request)
        });
        let Delivered { mut block, traces, block_trace } = tokio::select! {
            biased;
            block = blocks.next() => block.unwrap_or(Err(deliver::Error::Ended))?,
            witness = suspect(orderers, parties, *source, chain, self.grace) => {
                return Err(Fault::Withholds { witness });
            }
            lack = lack(orderers, parties, *source, self.committed, self.grace),
                if chain.next().is_within(self.committed) && is_sub_chain(chain) => return Err(lack.into()),
        };
        let at = SystemTime::now();
        if orderers.contradicts(chain.next(), &block) {
            return Err(Fault::NotPinned);
        }
        // No signature covers statuses, so an orderer has no say in them.
        block::set_statuses(&mut block, Bytes::new());
        let mut verified = chain.extend(block)?;
        let (number, entries) = (verified.number, verified.entries().len());
        verified.spans = BlockSpans::begin(Arrival { at, number, entries, traces, block_trace });
        verified.arrived = Some(at);
        Ok(verified)
    }

    fn accept(&mut self, block: Verified) -> Verified {
        self.forget_failures();
        self.grace = self.orderers.settings.suspicion_grace_period_per_block.0;
        if block.config().is_some() && self.parties.update(&self.orderers, &self.chain) {
            (self.source, self.blocks) = (0, None);
        }
        block
    }

    fn forget_failures(&mut self) {
        self.failures = 0;
        self.backoff.reset();
    }

    /// Tries each endpoint at once and logs why it failed. Later rounds are paced and quiet.
    async fn leave_source(&mut self, fault: Fault) -> Result<(), Error> {
        let (number, left) = (self.chain.next(), self.source);
        let (reason, next) = match fault {
            Fault::Invalid(why @ Invalid::Fork) => return Err(Error::Block(number, why)),
            Fault::Stream(deliver::Error::Refused(Status::NotFound))
                if is_sub_chain(&self.chain) =>
            {
                return Err(Error::Ahead(number.blocks_before().max(self.committed)));
            }
            Fault::Stream(_) => ("failure", left + 1),
            Fault::Invalid(_) | Fault::NotPinned => ("bad_block", left + 1),
            Fault::Withholds { witness } => {
                self.grace = self.grace.saturating_mul(2);
                ("withholding", witness)
            }
        };
        METRICS.source_changes.get_or_create(&[("reason", reason)]).inc();
        (self.source, self.blocks) = (next % self.parties.len(), None);
        self.failures += 1;
        if self.failures <= self.parties.len() {
            let endpoint = self.parties.endpoint(left);
            tracing::warn!("cannot get block {number} from {endpoint}: {}", Causes(&fault));
        }
        if self.failures.is_multiple_of(self.parties.len()) && !self.backoff.pause().await {
            return Err(Error::Orderer(number, fault.into()));
        }
        Ok(())
    }
}

/// A SubChain's replica asks its leader before it says that it lacks a block, so that is final.
/// Another orderer's party may only be lagging.
fn is_sub_chain(chain: &ChainVerifier) -> bool {
    chain.governing().is_some_and(|it| it.config.consensus_type() == SUB_CHAIN)
}

/// After `grace`, returns the source's refusal if it has fewer blocks than are `committed`.
async fn lack(
    orderers: &Orderers,
    parties: &Parties,
    source: usize,
    committed: u64,
    grace: Duration,
) -> deliver::Error {
    sleep(grace).await;
    let number = BlockNumber::after(committed);
    let mut next = parties.ask(orderers, source, number..=number, deliver::Request::headers_only);
    match next.next().await {
        Some(Err(error)) => error,
        _ => pending().await,
    }
}

/// Returns an endpoint of another party that has proved for `grace` that the next block exists.
async fn suspect(
    orderers: &Orderers,
    parties: &Parties,
    source: usize,
    chain: &ChainVerifier,
    grace: Duration,
) -> usize {
    if !orderers.watches {
        return pending().await;
    }
    sleep(grace).await;
    let prove = |witness| async move {
        let mut backoff = Backoff::new(&Retry::default());
        loop {
            let wanted = chain.next()..=chain.next();
            let reply =
                parties.ask(orderers, witness, wanted, deliver::Request::headers_only).next().await;
            if matches!(reply, Some(Ok(header)) if chain.is_next_header(&header.block)) {
                return witness;
            }
            backoff.pause().await;
        }
    };
    let mut proofs: FuturesUnordered<_> = parties.others(source).map(prove).collect();
    let Some(witness) = proofs.next().await else { return pending().await };
    drop(proofs);
    sleep(grace).await;
    witness
}
