//! The relay turns verified blocks into batches for the coordinator, and turns the coordinator's
//! statuses into finished blocks. It does no I/O.
//!
//! The relay enforces two ordering rules, without relying on the coordinator's graph. Only one
//! entry with a given id is in flight at a time, so the first use of an id is the one that is
//! stored. A config is in flight alone, so every transaction is validated under the config that
//! precedes it.

use std::collections::{VecDeque, hash_map};

use foldhash::HashMap;
use selvage_config::ConfigWithoutId;
use selvage_ledger::{Height, Status};
use selvage_proto::{
    committerpb::TxStatus,
    servicepb::{CoordinatorBatch, TxWithRef},
};

use crate::{Finished, Verified, entry::ScannedEntry};

/// The relay's limits. Each limit in bytes can be exceeded by one block or one entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The most transactions that may be waiting for their status.
    pub waiting: usize,
    /// The most bytes of unfinished blocks.
    pub held_bytes: usize,
    /// The most entries in one batch.
    pub batch_entries: usize,
    /// The most bytes in one batch.
    pub batch_bytes: usize,
}

impl Limits {
    pub(crate) fn new(waiting: usize) -> Self {
        Self {
            waiting: waiting.max(1),
            held_bytes: 96 << 20,
            batch_entries: 1000,
            batch_bytes: 4 << 20,
        }
    }
}

pub(crate) struct Relay {
    limits: Limits,
    config_without_id: ConfigWithoutId,
    snapshots_reserved: bool,
    /// The unfinished blocks, in order and without gaps.
    held: VecDeque<PendingBlock>,
    held_bytes: usize,
    /// How many blocks at the front of `held` have no entries left to send.
    sent_blocks: usize,
    /// The height of each entry that is waiting for its status, by id.
    in_flight: HashMap<String, Height>,
    /// Whether the entry in flight is a config, so that nothing else may be sent.
    barrier: bool,
}

/// A block whose statuses are not all known yet.
struct PendingBlock {
    verified: Verified,
    bytes: usize,
    /// The status of each entry that has been processed so far. It is 0 while the entry is in
    /// flight.
    statuses: Vec<u8>,
    in_flight: usize,
}

/// A status that cannot be stored in a block, because it is 0 or does not fit in a byte.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} was given the status {1}, which a block cannot store")]
pub(crate) struct InvalidStatus(pub Height, pub i32);

impl Relay {
    pub(crate) fn new(
        limits: Limits,
        config_without_id: ConfigWithoutId,
        snapshots_reserved: bool,
    ) -> Self {
        Self {
            limits,
            config_without_id,
            snapshots_reserved,
            held: VecDeque::new(),
            held_bytes: 0,
            sent_blocks: 0,
            in_flight: HashMap::default(),
            barrier: false,
        }
    }

    /// Returns whether the relay has room for another block and is running short of entries to
    /// send.
    pub(crate) fn wants_block(&self) -> bool {
        let unsent = self.held.range(self.sent_blocks..);
        let entries = unsent.map(|held| 1 + held.verified.entries().len() - held.statuses.len());
        self.held_bytes < self.limits.held_bytes
            && entries.sum::<usize>() < self.limits.batch_entries
    }

    /// Adds the next block.
    pub(crate) fn push(&mut self, verified: Verified) {
        let (bytes, statuses) = (verified.bytes(), Vec::with_capacity(verified.entries().len()));
        self.held_bytes += bytes;
        self.held.push_back(PendingBlock { verified, bytes, statuses, in_flight: 0 });
    }

    /// Returns whether [`Self::next_batch`] would make progress.
    pub(crate) fn can_send(&self) -> bool {
        self.held.get(self.sent_blocks).is_some_and(|held| {
            let next = held.verified.entries().get(held.statuses.len());
            next.is_none_or(|bytes| {
                self.has_room(ScannedEntry::scan(bytes).is_ok_and(|entry| entry.is_config()))
            })
        })
    }

    /// Returns a batch of the next entries that may be sent, which can span blocks, and its size in
    /// bytes. The batch is empty if the relay itself gave all of those entries their final status.
    pub(crate) fn next_batch(&mut self) -> (CoordinatorBatch, usize) {
        let (mut batch, mut entries, mut bytes) = (CoordinatorBatch::default(), 0, 0);
        while entries < self.limits.batch_entries
            && bytes < self.limits.batch_bytes
            && let Some(held) = self.held.get(self.sent_blocks)
        {
            let Some(entry) = held.verified.entries().get(held.statuses.len()).cloned() else {
                self.sent_blocks += 1;
                continue;
            };
            let scanned = ScannedEntry::scan(&entry);
            if !self.has_room(scanned.as_ref().is_ok_and(ScannedEntry::is_config)) {
                break;
            }
            let status = scanned.and_then(|entry| self.send(entry, &mut batch)).err();
            self.held[self.sent_blocks]
                .statuses
                .push(status.unwrap_or(Status::UNSPECIFIED).0 as u8);
            (entries, bytes) = (entries + 1, bytes + entry.len());
        }
        (batch, bytes)
    }

    /// Records a status from the coordinator. A status that is not awaited is ignored, because
    /// Fabric-X's coordinator may send statuses that belong to an earlier stream.
    pub(crate) fn answer(&mut self, answer: &TxStatus) -> Result<(), InvalidStatus> {
        let Some(tx) = &answer.r#ref else { return Ok(()) };
        let height = Height::from(tx);
        if self.in_flight.get(&tx.tx_id) != Some(&height) {
            return Ok(());
        }
        let status = status_byte(height, answer.status)?;
        self.in_flight.remove(&tx.tx_id);
        self.barrier = false;

        let offset = height.block.0 - self.held[0].verified.number.0;
        let held = &mut self.held[offset as usize];
        held.statuses[height.index as usize] = status;
        held.in_flight -= 1;
        held.verified.spans.answered(height.index);
        let reserves = held.verified.reserves_snapshots(Status(answer.status));
        self.snapshots_reserved = reserves.unwrap_or(self.snapshots_reserved);
        Ok(())
    }

    /// Returns whether the oldest block has all of its statuses.
    pub(crate) fn has_finished(&self) -> bool {
        self.sent_blocks > 0 && self.held[0].in_flight == 0
    }

    /// Removes and returns the oldest block with its size in bytes, if it has all of its statuses.
    pub(crate) fn pop_finished(&mut self) -> Option<(Finished, usize)> {
        let held = self.has_finished().then(|| self.held.pop_front())??;
        self.sent_blocks -= 1;
        self.held_bytes -= held.bytes;
        Some((Finished::new(held.verified, held.statuses), held.bytes))
    }

    /// Returns whether the relay holds no blocks.
    pub(crate) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Returns how many transactions are waiting for their status.
    pub(crate) fn waiting(&self) -> usize {
        self.in_flight.len()
    }

    fn has_room(&self, for_config: bool) -> bool {
        let limit = if for_config || self.barrier { 1 } else { self.limits.waiting };
        self.in_flight.len() < limit
    }

    /// Adds the next entry to `batch`. If the entry is not sent, the error is its final status,
    /// which the database does not store.
    fn send(&mut self, entry: ScannedEntry, batch: &mut CoordinatorBatch) -> Result<(), Status> {
        let held = &mut self.held[self.sent_blocks];
        let index = held.statuses.len();
        let height = Height::new(held.verified.number, index as u32);
        let recorded = held.verified.recorded(index);
        if entry.counts_as_missing_id(recorded, self.config_without_id) {
            return Err(Status::MISSING_TX_ID);
        }
        let hash_map::Entry::Vacant(slot) = self.in_flight.entry(entry.id.to_string()) else {
            return Err(Status::DUPLICATE_TX_ID);
        };
        slot.insert(height);
        held.in_flight += 1;
        self.barrier = entry.is_config();

        let content = entry.to_tx(recorded, self.snapshots_reserved);
        let tx = height.tx_ref(entry.id);
        batch.traces.extend(held.verified.spans.sent(height, &tx.tx_id));
        match content {
            Ok(content) => batch.txs.push(TxWithRef { r#ref: Some(tx), content: Some(content) }),
            Err(status) => batch.rejected.push(status.of(tx)),
        }
        Ok(())
    }
}

/// Converts a final status to the byte that a block stores.
pub(crate) fn status_byte(height: Height, status: i32) -> Result<u8, InvalidStatus> {
    u8::try_from(status).ok().filter(|byte| *byte != 0).ok_or(InvalidStatus(height, status))
}

#[cfg(test)]
mod tests;
