//! The relay: verified blocks in, batches for the coordinator out; statuses in, finished blocks out.
//!
//! It keeps two orders that the coordinator's graph does not. An id is in flight at most once, so
//! its first use is the one that gets stored. And a config is in flight alone, so every transaction
//! is judged under the config before it.

use std::collections::{HashMap, VecDeque, hash_map};

use selvage_config::ConfigWithoutId;
use selvage_ledger::{Height, Status};
use selvage_proto::{
    committerpb::TxStatus,
    servicepb::{CoordinatorBatch, TxWithRef},
};

use crate::{Finished, Verified, entry::ScannedEntry};

/// How much the relay takes on. Each limit in bytes can be passed by one block or entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// Transactions that await their status.
    pub waiting: usize,
    /// Bytes of unfinished blocks.
    pub held_bytes: usize,
    /// Entries that go into one batch.
    pub batch_entries: usize,
    /// Their bytes.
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
    /// Consecutive unfinished blocks.
    held: VecDeque<Held>,
    held_bytes: usize,
    /// How many of them have no entry left to send.
    sent_blocks: usize,
    in_flight: HashMap<String, Height>,
    /// Whether what is in flight is a config.
    barrier: bool,
}

struct Held {
    verified: Verified,
    bytes: usize,
    /// One for each entry that has been looked at: 0 while it is in flight.
    statuses: Vec<u8>,
    in_flight: usize,
}

/// The coordinator gave a status that a block cannot hold.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it gave {0} the status {1}")]
pub(crate) struct Unrecordable(pub Height, pub i32);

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
            in_flight: HashMap::new(),
            barrier: false,
        }
    }

    /// Whether another block would soon be of use.
    pub(crate) fn wants_block(&self) -> bool {
        let unsent = self.held.range(self.sent_blocks..);
        let entries = unsent.map(|held| 1 + held.verified.entries().len() - held.statuses.len());
        self.held_bytes < self.limits.held_bytes
            && entries.sum::<usize>() < self.limits.batch_entries
    }

    /// Takes the next block.
    pub(crate) fn push(&mut self, verified: Verified) {
        let (bytes, statuses) = (verified.bytes(), Vec::with_capacity(verified.entries().len()));
        self.held_bytes += bytes;
        self.held.push_back(Held { verified, bytes, statuses, in_flight: 0 });
    }

    /// Whether [`Self::next_batch`] would get any further.
    pub(crate) fn can_send(&self) -> bool {
        self.held.get(self.sent_blocks).is_some_and(|held| {
            let next = held.verified.entries().get(held.statuses.len());
            next.is_none_or(|bytes| {
                self.has_room(ScannedEntry::scan(bytes).is_ok_and(|entry| entry.is_config()))
            })
        })
    }

    /// The next entries that may go, across blocks, and their bytes. It is empty if those entries
    /// all got their status here.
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
            self.held[self.sent_blocks].statuses.push(status.unwrap_or_default().0 as u8);
            (entries, bytes) = (entries + 1, bytes + entry.len());
        }
        (batch, bytes)
    }

    /// Takes a status. One that is not awaited is ignored: Fabric-X's coordinator may hand over
    /// what it owed to an earlier stream.
    pub(crate) fn answer(&mut self, answer: &TxStatus) -> Result<(), Unrecordable> {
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
        if let Some(config) = held.verified.config()
            && Status(answer.status) == Status::COMMITTED
        {
            self.snapshots_reserved = config.reserves_snapshots();
        }
        Ok(())
    }

    /// Whether the oldest block has all its statuses.
    pub(crate) fn has_finished(&self) -> bool {
        self.sent_blocks > 0 && self.held[0].in_flight == 0
    }

    /// The oldest block, once it has all its statuses, and its bytes.
    pub(crate) fn pop_finished(&mut self) -> Option<(Finished, usize)> {
        let held = self.has_finished().then(|| self.held.pop_front())??;
        self.sent_blocks -= 1;
        self.held_bytes -= held.bytes;
        Some((Finished::new(held.verified, held.statuses), held.bytes))
    }

    /// Whether every block that it took has left.
    pub(crate) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// How many transactions await their status.
    pub(crate) fn waiting(&self) -> usize {
        self.in_flight.len()
    }

    fn has_room(&self, for_config: bool) -> bool {
        let limit = if for_config || self.barrier { 1 } else { self.limits.waiting };
        self.in_flight.len() < limit
    }

    /// Adds the next entry to `batch`. The error is a final status that no database keeps.
    fn send(&mut self, entry: ScannedEntry, batch: &mut CoordinatorBatch) -> Result<(), Status> {
        let held = &mut self.held[self.sent_blocks];
        let index = held.statuses.len();
        let height = Height::new(held.verified.number, index as u32);
        let recorded = held.verified.recorded(index);
        if entry.counts_as_nameless(recorded, self.config_without_id) {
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

/// A final status as a block holds it.
pub(crate) fn status_byte(height: Height, status: i32) -> Result<u8, Unrecordable> {
    u8::try_from(status).ok().filter(|byte| *byte != 0).ok_or(Unrecordable(height, status))
}

#[cfg(test)]
mod tests;
