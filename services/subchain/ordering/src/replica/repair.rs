//! Repairing a running replica's blocks and rejections from the other replicas, or the archive.
//!
//! Any read that finds damage records it, including those of the background scrub. The segment is
//! then rewritten from its own intact records and from other replicas' copies of the rest. Every
//! replica stores the same records, so any replica that can read one can supply it.

use std::{collections::BTreeSet, convert::Infallible, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use selvage_core::level;
use selvage_proto::selvage::v1::raft::request::Call;
use selvage_storage::Log;
use selvage_task::blocking;
use tokio::time::sleep;

use super::Replica;
use crate::{
    chain_store::{Damage, StoreKind},
    error::REMEDY,
    ledger::ReplicaLedger,
    transport::CALL_TIMEOUT,
};

/// The pause before a failed repair is tried again.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// The most bytes that one step rewrites. This is enough for any single segment.
const STEP_BYTES: usize = 2 * Log::SEGMENT_BYTES as usize;

impl Replica {
    /// Logs each damaged file once, and keeps trying to repair it.
    pub(super) async fn repair_damage(&self) -> Infallible {
        let (setup, known) = (&self.ledger.setup, &self.ledger.chain_store.damage);
        let (mut changes, mut logged) = (known.subscribe(), BTreeSet::new());
        loop {
            let all = changes.wait_for(|all| !all.is_empty()).await.map(|all| all.clone());
            for (path, damage) in all.expect("the chain store holds the sender") {
                if logged.insert(path.clone()) {
                    tracing::error!(chain = setup.name, "{}. {REMEDY}", damage.cause);
                }
                if self.repair(&damage).await.is_some() {
                    tracing::info!(chain = setup.name, "{} is repaired", path.display());
                    setup.metrics.repairs.inc();
                    known.send_modify(|all| drop(all.remove(&path)));
                    logged.remove(&path);
                }
            }
            if !logged.is_empty() {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Repairs the segment that holds a damaged record. Returns `None` if the record still cannot
    /// be read.
    async fn repair(&self, &Damage { store, number, .. }: &Damage) -> Option<()> {
        // The record is read first, because an administrator may have put the file back. A gap of
        // many segments takes several steps.
        while self.read_own(store, number..number + 1).await.is_none() {
            // No file is changed unless another replica has a copy of the record.
            self.fetch(store, number..number + 1).await?;
            let Range { start, end } = self
                .write_files(move |ledger| ledger.chain_store.prepare_repair(store, number))
                .await?;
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
            let repair = move |ledger: &ReplicaLedger| {
                let redacts = || ledger.state().config.allows(level::REDACTED_REJECTIONS);
                ledger.chain_store.repair(store, start, records, redacts)
            };
            self.write_files(repair).await.filter(|fits| *fits)?;
            if is_last {
                return self.read_own(store, number..number + 1).await.map(drop);
            }
        }
        Some(())
    }

    /// Reads the first few records of `numbers` from this replica. Returns `None` if the first
    /// cannot be read.
    async fn read_own(&self, store: StoreKind, numbers: Range<u64>) -> Option<Vec<Bytes>> {
        let ledger = Arc::clone(&self.ledger);
        let part = blocking(move || ledger.chain_store.fetch(store.fetch(numbers))).await;
        Some(store.records(&part.ok()?)).filter(|records| !records.is_empty())
    }

    /// Fetches the first few records of `numbers` from another member, or else from the archive.
    async fn fetch(&self, store: StoreKind, numbers: Range<u64>) -> Option<Vec<Bytes>> {
        let (ledger, first) = (Arc::clone(&self.ledger), numbers.start);
        match self.fetch_from_members(store, numbers).await {
            None => {
                blocking(move || Some(vec![ledger.chain_store.archived_record(store, first)?]))
                    .await
            }
            found => found,
        }
    }

    /// Fetches the first few records of `numbers` from any member that can read the first.
    async fn fetch_from_members(
        &self,
        store: StoreKind,
        numbers: Range<u64>,
    ) -> Option<Vec<Bytes>> {
        let fetch = store.fetch(numbers);
        let others = self.other_members();
        let ask = async |(id, address): (&u64, &String)| {
            let answer = self.peers.call(*id, address, Call::Fetch(fetch), CALL_TIMEOUT).await;
            let part = answer.ok().and_then(|answer| answer.records).unwrap_or_default();
            Some(store.records(&part)).filter(|records| !records.is_empty()).ok_or(())
        };
        // All members are asked at once, so that one that is down causes no delay.
        let asked: Vec<_> = others.iter().map(ask).map(Box::pin).collect();
        if asked.is_empty() {
            return None;
        }
        futures_util::future::select_ok(asked).await.ok().map(|(records, _)| records)
    }
}
