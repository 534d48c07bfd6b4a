//! Fetches blocks from an ordering service whose parties may fail, lie or withhold blocks.
//!
//! Blocks come from one endpoint at a time, called the *source*. The sidecar moves to the next
//! endpoint when the stream fails or a block does not verify. When the source has been silent for a
//! grace period, the other parties are asked for the header of the next block. A validly signed
//! header proves that the block exists. If the source then stays silent for another period, the
//! party that gave the proof becomes the source.
//!
//! A busy chain therefore needs only one stream, and no party can have a block accepted or another
//! party dropped without valid signatures.

pub(crate) mod fetcher;
mod parties;
pub(crate) mod probe;
pub(crate) mod settings;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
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

use self::{
    parties::{Parties, SUB_CHAIN},
    settings::Orderers,
};
use crate::{
    ChainVerifier, Error, Invalid, Verified,
    metrics::METRICS,
    spans::{Arrival, BlockSpans},
};

/// A connection that has lasted this long counts as a success and resets the backoff, even if it
/// carried no block.
pub(crate) const STABLE_AFTER: Duration = Duration::from_secs(10);

/// Why the sidecar stopped fetching from a source.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Stream(#[from] deliver::Error),
    #[error("its block is refused")]
    Invalid(#[from] Invalid),
    #[error(
        "its block differs from orderer.latest-known-config-block-path, so it has another chain"
    )]
    NotPinned,
    #[error("it is withholding the block")]
    Withholds { prover: usize },
}

/// Streams the verified blocks from `chain`'s next block on, without end. `kept` is a saved
/// config block, which may be newer than `chain`'s active config. `committed` is the database's
/// height.
pub(crate) fn follow(
    orderers: &Arc<Orderers>,
    chain: ChainVerifier,
    kept: Option<&Block>,
    committed: u64,
) -> impl Stream<Item = Result<Verified, Error>> + Send + use<> {
    let mut parties = Parties::new(orderers, kept);
    parties.update(&chain);
    let follower = Follower {
        parties,
        backoff: Backoff::new(&orderers.settings.reconnect),
        grace: orderers.settings.suspicion_grace_period_per_block.0,
        source: 0,
        blocks: None,
        failures: 0,
        not_found: BTreeSet::new(),
        committed,
        chain,
    };
    stream::try_unfold(follower, |mut follower| async {
        Ok(Some((follower.next().await?, follower)))
    })
}

struct Follower {
    chain: ChainVerifier,
    parties: Parties,
    committed: u64,
    /// The index of the endpoint from which blocks are being fetched.
    source: usize,
    blocks: Option<deliver::Blocks>,
    /// How long the source may be silent. This doubles each time a source is dropped for silence,
    /// so that a block which is merely slow to transfer eventually arrives.
    grace: Duration,
    /// How many sources have failed since the last success.
    failures: usize,
    /// The endpoints that have answered `NOT_FOUND` since the last success.
    not_found: BTreeSet<usize>,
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
            if began.elapsed() > STABLE_AFTER {
                self.reset_failures();
            }
            self.leave_source(fault).await?;
        }
    }

    async fn receive(&mut self) -> Result<Verified, Fault> {
        let Self { chain, parties, source, .. } = self;
        let blocks = self.blocks.get_or_insert_with(|| {
            parties.request(*source, chain.next()..=BlockNumber(u64::MAX), |request| request)
        });
        let Delivered { mut block, traces, block_trace } = tokio::select! {
            biased;
            block = blocks.next() => block.unwrap_or(Err(deliver::Error::Ended))?,
            prover = detect_withholding(parties, *source, chain, self.grace) => {
                return Err(Fault::Withholds { prover });
            }
            error = detect_missing_blocks(parties, *source, self.committed, self.grace),
                if chain.next().is_within(self.committed) && is_sub_chain(chain) => return Err(error.into()),
        };
        let at = SystemTime::now();
        if parties.orderers.contradicts(chain.next(), &block) {
            return Err(Fault::NotPinned);
        }
        // Discard any statuses that the orderer sent, because no signature covers them.
        block::set_statuses(&mut block, Bytes::new());
        let mut verified = chain.extend(block)?;
        let (number, entries) = (verified.number, verified.entries().len());
        verified.spans = BlockSpans::begin(Arrival { at, number, entries, traces, block_trace });
        verified.arrived = Some(at);
        Ok(verified)
    }

    fn accept(&mut self, block: Verified) -> Verified {
        self.reset_failures();
        self.grace = self.parties.orderers.settings.suspicion_grace_period_per_block.0;
        if block.config().is_some() && self.parties.update(&self.chain) {
            (self.source, self.blocks) = (0, None);
        }
        block
    }

    fn reset_failures(&mut self) {
        self.failures = 0;
        self.not_found.clear();
        self.backoff.reset();
    }

    /// Moves to another source after `fault`, or fails if the fault is final. In the first round,
    /// each endpoint is tried without a pause and its failure is logged. Later rounds back off and
    /// are not logged.
    async fn leave_source(&mut self, fault: Fault) -> Result<(), Error> {
        let (number, left) = (self.chain.next(), self.source);
        let (reason, next) = match fault {
            Fault::Invalid(why @ Invalid::Fork) => return Err(Error::Block(number, why)),
            Fault::Stream(deliver::Error::Refused(Status::NotFound)) => {
                self.not_found.insert(left);
                ("failure", left + 1)
            }
            Fault::Stream(_) => ("failure", left + 1),
            Fault::Invalid(_) | Fault::NotPinned => ("bad_block", left + 1),
            Fault::Withholds { prover } => {
                self.grace = self.grace.saturating_mul(2);
                ("withholding", prover)
            }
        };
        METRICS.source_changes.get_or_create(&[("reason", reason)]).inc();
        (self.source, self.blocks) = (next % self.parties.len(), None);
        self.failures += 1;
        if is_sub_chain(&self.chain)
            && self.failures >= self.parties.len()
            && self.parties.is_majority(self.not_found.len())
        {
            return Err(Error::Ahead(number.blocks_before().max(self.committed)));
        }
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

/// Returns whether the chain is a SubChain. A SubChain's replica catches up with its leader before
/// it answers `NOT_FOUND`, whereas a party of another orderer may only be lagging.
fn is_sub_chain(chain: &ChainVerifier) -> bool {
    chain.active_config().is_some_and(|it| it.config.consensus_type() == SUB_CHAIN)
}

/// Waits for `grace`, and then checks that the source has as many blocks as the database's height,
/// `committed`. Returns the source's error if it does not, and otherwise never returns.
async fn detect_missing_blocks(
    parties: &Parties,
    source: usize,
    committed: u64,
    grace: Duration,
) -> deliver::Error {
    sleep(grace).await;
    match parties.request_header(source, BlockNumber::after(committed)).next().await {
        Some(Err(error)) => error,
        _ => pending().await,
    }
}

/// Waits for `grace`, then for another party to prove that the next block exists, and then for
/// `grace` again. Returns that party's endpoint. The caller cancels this when the source delivers
/// the block.
async fn detect_withholding(
    parties: &Parties,
    source: usize,
    chain: &ChainVerifier,
    grace: Duration,
) -> usize {
    if !parties.orderers.detects_withholding {
        return pending().await;
    }
    sleep(grace).await;
    let prove = |prover| async move {
        let mut backoff = Backoff::new(&Retry::default());
        loop {
            let reply = parties.request_header(prover, chain.next()).next().await;
            if matches!(reply, Some(Ok(header)) if chain.is_next_header(&header.block)) {
                return prover;
            }
            backoff.pause().await;
        }
    };
    let mut proofs: FuturesUnordered<_> = parties.others(source).map(prove).collect();
    let Some(prover) = proofs.next().await else { return pending().await };
    drop(proofs);
    sleep(grace).await;
    prover
}
