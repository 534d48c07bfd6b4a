//! Fetches pruned blocks from the orderers again, and checks them against their outlines.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::StreamExt;
use parking_lot::Mutex;
use prost::Message;
use selvage_client::deliver;
use selvage_ledger::{BlockNumber, block};
use selvage_proto::common::Block;
use selvage_task::blocking;
use selvage_telemetry::Causes;
use tokio::{sync::Semaphore, time::timeout};

use super::{parties::Parties, settings::Orderers};
use crate::{
    Error,
    ledger::outline::{Difference, Outline},
    metrics::METRICS,
    store::Store,
};

/// A fetch ends with the block that takes it past this size.
pub(crate) const BATCH_BYTES: usize = 1 << 20;
/// How many fetches may run at the same time.
const CONCURRENT_FETCHES: usize = 8;
/// How long to wait for a turn to fetch, and for each block from an orderer.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Consecutive pruned blocks, which all have the same active config.
pub(crate) struct Wanted {
    pub first: BlockNumber,
    /// The blocks' outlines. There is at least one.
    pub outlines: Vec<Outline>,
    pub config: Block,
}

/// Why an orderer did not supply a block.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Stream(#[from] deliver::Error),
    #[error(transparent)]
    Differs(#[from] Difference),
    #[error("it sent nothing for {TIMEOUT:?}")]
    Silent,
}

pub(crate) struct Fetcher {
    store: Arc<Store>,
    orderers: Arc<Orderers>,
    /// The connections, with the number of the config block that they were made for.
    parties: Mutex<Option<(Option<BlockNumber>, Arc<Parties>)>>,
    /// The index of the endpoint that last supplied a block, which is asked first.
    preferred: AtomicUsize,
    permits: Semaphore,
}

impl Fetcher {
    pub(crate) fn new(store: &Arc<Store>, orderers: &Arc<Orderers>) -> Arc<Self> {
        Arc::new(Self {
            store: Arc::clone(store),
            orderers: Arc::clone(orderers),
            parties: Mutex::default(),
            preferred: AtomicUsize::default(),
            permits: Semaphore::new(CONCURRENT_FETCHES),
        })
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Returns the first of the `wanted` blocks, and as many of the others as fit in a batch, with
    /// their statuses. It asks each endpoint at most once.
    pub(crate) async fn fetch(&self, wanted: Wanted) -> Result<Vec<Block>, Error> {
        let (wanted, parties) = (Arc::new(wanted), self.parties());
        let unavailable = |why: String| Error::Unfetched(wanted.first, why);
        let Ok(_permit) = timeout(TIMEOUT, self.permits.acquire()).await else {
            return Err(unavailable("too many pruned blocks are being fetched".into()));
        };
        let (preferred, mut faults) = (self.preferred.load(Relaxed), Vec::new());
        for index in (0..parties.len()).map(|step| (preferred + step) % parties.len()) {
            match fetch_from(&parties, index, &wanted).await {
                Ok(blocks) => {
                    self.preferred.store(index, Relaxed);
                    METRICS.fetched.inc_by(blocks.len() as u64);
                    return Ok(blocks);
                }
                Err(fault) => {
                    let reason = match fault {
                        Fault::Differs(_) => "bad_block",
                        Fault::Stream(_) | Fault::Silent => "failure",
                    };
                    METRICS.fetch_failures.get_or_create(&[("reason", reason)]).inc();
                    faults.push(format!("{}: {}", parties.endpoint(index), Causes(&fault)));
                }
            }
        }
        Err(unavailable(faults.join("; ")))
    }

    fn parties(&self) -> Arc<Parties> {
        let config = self.store.newest_config();
        let (number, known) = (config.as_ref().map(block::number), &mut *self.parties.lock());
        known.take_if(|(made_for, _)| *made_for != number);
        let connect = || (number, Arc::new(Parties::new(&self.orderers, config.as_ref())));
        Arc::clone(&known.get_or_insert_with(connect).1)
    }
}

async fn fetch_from(
    parties: &Parties,
    index: usize,
    wanted: &Arc<Wanted>,
) -> Result<Vec<Block>, Fault> {
    let last = BlockNumber(wanted.first.0 + wanted.outlines.len() as u64 - 1);
    let mut replies = parties.request(index, wanted.first..=last, |request| request);
    let (mut blocks, mut bytes) = (Vec::new(), 0);
    while blocks.len() < wanted.outlines.len() && bytes < BATCH_BYTES {
        let reply = timeout(TIMEOUT, replies.next()).await.map_err(|_| Fault::Silent);
        match reply.and_then(|reply| Ok(reply.unwrap_or(Err(deliver::Error::Ended))?.block)) {
            Ok(block) => {
                bytes += block.encoded_len();
                blocks.push(block);
            }
            Err(fault) if blocks.is_empty() => return Err(fault),
            // The fault concerns a later block, which the reader may never ask for.
            Err(_) => break,
        }
    }
    drop(replies);
    let wanted = Arc::clone(wanted);
    blocking(move || {
        let pairs = wanted.outlines.iter().zip(blocks);
        let mut filled = pairs.map(|(outline, block)| outline.fill(block, &wanted.config));
        let first = filled.next().transpose()?;
        Ok(first.into_iter().chain(filled.map_while(Result::ok)).collect())
    })
    .await
}
