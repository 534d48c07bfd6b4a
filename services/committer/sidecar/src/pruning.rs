//! Keeps the ledger within `ledger.keep-bytes`.
//!
//! Each old segment is verified, and its blocks' outlines are made durable. The segment is deleted
//! once an orderer has supplied its first and last blocks, which shows that the chain has the same
//! blocks and still serves them. Outlines are written even while no orderer does, so that the
//! segments can later be deleted from a disk that has filled up meanwhile.

use std::{sync::Arc, time::Duration};

use selvage_ledger::BlockNumber;
use selvage_storage::Segment;
use selvage_task::blocking;
use selvage_telemetry::Causes;
use tokio::time::{Instant, sleep};

use crate::{Error, cursor::Cursor, ledger::outline::Stored, orderer::fetcher::Fetcher};

/// The shortest pause between rounds.
const PAUSE: Duration = Duration::from_millis(500);
/// The pause after a round that has failed.
const RETRY_PAUSE: Duration = Duration::from_secs(3);
/// Measuring the ledger opens each of its files, so the pause is at least this many times as long.
const PAUSE_PER_MEASUREMENT: u32 = 100;

pub(crate) struct Pruner {
    pub fetcher: Arc<Fetcher>,
    pub keep_bytes: u64,
}

impl Pruner {
    /// Prunes until a failed write has halted the ledger, which must then be reopened.
    pub(crate) async fn run(&self) -> Error {
        loop {
            match self.round().await {
                Ok(pause) => sleep(pause).await,
                Err(error @ Error::Storage(selvage_storage::Error::Halted(_))) => return error,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Prunes all that it can, and reports a failure in the log and the gauge. Returns the pause
    /// before the next round.
    pub(crate) async fn round(&self) -> Result<Duration, Error> {
        let pruned = self.prune_excess().await;
        let was_failing = self.fetcher.store().set_pruning_failing(pruned.is_err());
        match &pruned {
            Err(error) if !was_failing => {
                tracing::warn!("keeping more blocks than ledger.keep-bytes: {}", Causes(error));
            }
            Ok(_) if was_failing => tracing::info!("the ledger is being pruned again"),
            _ => {}
        }
        pruned
    }

    async fn prune_excess(&self) -> Result<Duration, Error> {
        let (store, keep_bytes, began) = (self.fetcher.store(), self.keep_bytes, Instant::now());
        let ledger = store.ledger();
        let excess = store.read(move |ledger| ledger.excess(keep_bytes)).await?;
        let pause = PAUSE.max(began.elapsed() * PAUSE_PER_MEASUREMENT);
        let mut supplied = Ok(());
        for segment in excess {
            let end = BlockNumber::after(segment.numbers.end);
            let (own, measured) = (Arc::clone(store), Arc::clone(&ledger));
            blocking(move || own.change(&measured, |it| it.outline_before(&measured, end))).await?;
            if supplied.is_ok() {
                supplied = self.confirm(segment).await;
            }
            if supplied.is_ok() {
                let (own, measured) = (Arc::clone(store), Arc::clone(&ledger));
                blocking(move || own.change(&measured, |it| it.prune_before(end))).await?;
            }
        }
        supplied.map(|()| pause)
    }

    /// Fetches the first and the last of the blocks that would be lost with `segment`.
    async fn confirm(&self, Segment { numbers, .. }: Segment) -> Result<(), Error> {
        let ends = self.fetcher.store().read(move |ledger| {
            let numbers =
                (numbers.start.max(ledger.inherited_height())..numbers.end).map(BlockNumber);
            let mut lost = numbers.filter_map(|number| match ledger.outline(number) {
                Ok(Some(Stored::Whole(_))) => None,
                other => Some(other.map(|_| number)),
            });
            lost.next().into_iter().chain(lost.next_back()).collect::<Result<Vec<_>, _>>()
        });
        for number in ends.await? {
            Cursor::new(&self.fetcher).fetch(number).await?;
        }
        Ok(())
    }
}
