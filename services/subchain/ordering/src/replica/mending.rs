//! Mending a running replica's blocks and rejections from the other replicas.
//!
//! Any read that meets damage notes it, and a slow check reads what nobody else does. The segment
//! is then written anew, from its own intact records and the others' copies of the rest. Every
//! replica stores the same final records, so any that can read one will do.

use std::{collections::BTreeSet, convert::Infallible, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use selvage_proto::selvage::v1::raft::{Fetch, request::Call};
use selvage_storage::Log;
use selvage_task::blocking;
use tokio::time::sleep;

use super::Replica;
use crate::{
    Error,
    archive::{Damage, Store},
    error::REMEDY,
    ledger::ReplicaLedger,
    level,
    raft::CALL_TIMEOUT,
};

/// The pause before each 256 KiB that the check reads, which makes about 4 MiB a second.
const CHECK_PAUSE: Duration = Duration::from_millis(60);
/// The pause between two checks of everything.
const CHECK_INTERVAL: Duration = Duration::from_secs(6 * 3600);
/// The pause before another try at what could not be mended.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// The most that is mended in one step. It covers any one segment.
const STEP_BYTES: usize = 2 * Log::SEGMENT_BYTES as usize;

impl Replica {
    /// For people: the damage that is known and not mended yet, if there is any.
    pub(crate) fn damage(&self) -> Option<String> {
        let all = self.ledger.archive.damage.borrow();
        all.values().next().map(|damage| format!("{}. {REMEDY}", damage.cause))
    }

    pub(super) async fn check_slowly(&self) -> Infallible {
        loop {
            let extent = self.ledger.archive.extent();
            for (store, end) in
                [(Store::Blocks, extent.blocks), (Store::Rejections, extent.rejections)]
            {
                // From anywhere, so that a replica which restarts often still reads everything.
                let start = rand::random_range(0..=end);
                for mut numbers in [start..end, 0..start] {
                    while !numbers.is_empty() {
                        sleep(CHECK_PAUSE).await;
                        let ledger = Arc::clone(&self.ledger);
                        numbers = blocking(move || ledger.archive.check(store, numbers)).await;
                    }
                }
            }
            sleep(CHECK_INTERVAL).await;
        }
    }

    pub(super) async fn mend_damage(&self) -> Infallible {
        let (setup, known) = (&self.ledger.setup, &self.ledger.archive.damage);
        let (mut changes, mut logged) = (known.subscribe(), BTreeSet::new());
        loop {
            let all = changes.wait_for(|all| !all.is_empty()).await.map(|all| all.clone());
            for (path, damage) in all.unwrap_or_default() {
                if logged.insert(path.clone()) {
                    tracing::error!(chain = setup.name, "{}. {REMEDY}", damage.cause);
                }
                if self.mend(&damage).await.is_some() {
                    tracing::info!(chain = setup.name, "{} is mended", path.display());
                    setup.meters.mended.inc();
                    known.send_modify(|all| drop(all.remove(&path)));
                    logged.remove(&path);
                }
            }
            if !logged.is_empty() {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// `None` if the record still cannot be read.
    async fn mend(&self, &Damage { store, number, .. }: &Damage) -> Option<()> {
        // Somebody may have put the file back, and many missing segments take several steps.
        while self.read_own(store, number..number + 1).await.is_none() {
            // Nothing is touched unless there is a copy.
            self.fetch(store, number..number + 1).await?;
            let Range { start, end } =
                self.change(move |ledger| ledger.archive.prepare_mending(store, number)).await?;
            let (mut records, mut bytes) = (Vec::new(), 0);
            while bytes < STEP_BYTES && start + (records.len() as u64) < end {
                let rest = start + records.len() as u64..end;
                let part = match self.read_own(store, rest.clone()).await {
                    Some(own) => own,
                    None => self.fetch(store, rest).await?,
                };
                bytes += part.iter().map(Bytes::len).sum::<usize>();
                records.extend(part);
            }
            let is_last = start + records.len() as u64 > number;
            let mend = move |ledger: &ReplicaLedger| {
                let redacts = || ledger.state().format_level >= level::REDACTED_REJECTIONS;
                ledger.archive.mend(store, start, records, redacts)
            };
            self.change(mend).await.filter(|fits| *fits)?;
            if is_last {
                return self.read_own(store, number..number + 1).await.map(drop);
            }
        }
        Some(())
    }

    /// The first few of `numbers`, if this replica can read the first.
    async fn read_own(&self, store: Store, numbers: Range<u64>) -> Option<Vec<Bytes>> {
        let (ledger, start, end) =
            (Arc::clone(&self.ledger), store.extent(numbers.start), store.extent(numbers.end));
        let part = blocking(move || ledger.archive.backfill(start, end)).await;
        Some(store.records(&part.ok()?)).filter(|records| !records.is_empty())
    }

    /// The first few of `numbers`, from any member that can read the first.
    async fn fetch(&self, store: Store, numbers: Range<u64>) -> Option<Vec<Bytes>> {
        let fetch = Fetch {
            start: Some(store.extent(numbers.start)),
            end: Some(store.extent(numbers.end)),
        };
        let others = self.other_members();
        let ask = async |(id, address): (&u64, &String)| {
            let answer = self.peers.call(*id, address, Call::Fetch(fetch), CALL_TIMEOUT).await;
            let part = answer.ok().and_then(|answer| answer.records).unwrap_or_default();
            Some(store.records(&part)).filter(|records| !records.is_empty()).ok_or(())
        };
        // All are asked at once, so that one that is down holds nothing up.
        let asked: Vec<_> = others.iter().map(ask).map(Box::pin).collect();
        if asked.is_empty() {
            return None;
        }
        futures_util::future::select_ok(asked).await.ok().map(|(records, _)| records)
    }

    /// Runs a change of the files off the async threads. Its failure stops the replica.
    pub(super) async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&ReplicaLedger) -> Result<T, Error> + Send + 'static,
    ) -> Option<T> {
        let ledger = Arc::clone(&self.ledger);
        blocking(move || change(&ledger).map_err(|error| ledger.halt.raise(error)).ok()).await
    }
}
