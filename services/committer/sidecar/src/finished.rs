//! A block whose statuses are all final, ready to be stored.

use bytes::Bytes;
use prost::Message;
use selvage_ledger::{BlockNumber, Height, Status, block, namespace::SNAPSHOT};
use selvage_proto::{committerpb::SnapshotState, common::Block};

use crate::{Verified, entry::ScannedEntry};

/// A block whose every entry has its final status.
#[derive(Clone, Debug)]
pub struct Finished {
    /// The block, with the final statuses in its metadata.
    pub(crate) verified: Verified,
    /// The statuses that the block had when it was read, if any.
    recorded: Bytes,
}

/// An entry's previously recorded status, next to the status that it has just been given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// The entry's position in the chain.
    pub height: Height,
    /// The status that the block recorded.
    pub recorded: Status,
    /// The status that the entry has just been given.
    pub found: Status,
}

impl Finished {
    pub(crate) fn new(mut verified: Verified, statuses: Vec<u8>) -> Self {
        assert_eq!(statuses.len(), verified.entries().len(), "every entry has one status");
        let recorded = Bytes::copy_from_slice(block::statuses(&verified.block));
        block::set_statuses(&mut verified.block, statuses.into());
        Self { verified, recorded }
    }

    /// Returns the block, with the final statuses in its metadata.
    pub fn block(&self) -> &Block {
        &self.verified.block
    }

    /// Returns the namespace, key and value of each write of entry `index`, if it has committed.
    pub fn writes(&self, index: u32) -> Vec<(String, Bytes, Bytes)> {
        let is_committed = self.verified.recorded(index as usize) == Status::COMMITTED;
        let entry = self.verified.entries().get(index as usize).filter(|_| is_committed);
        let Some(entry) = entry.and_then(|bytes| ScannedEntry::scan(bytes).ok()) else {
            return Vec::new();
        };
        let mut writes = Vec::new();
        for given in entry.contents().namespaces {
            // A request for a snapshot is recorded under its transaction's id, whatever it writes.
            if given.ns_id == SNAPSHOT && self.verified.active_config().reserves_snapshots() {
                let tx_ref = Some(Height::new(self.number(), index).tx_ref(&*entry.id));
                let state = SnapshotState { tx_ref, ..SnapshotState::default() }.encode_to_vec();
                writes.push((SNAPSHOT.into(), entry.id.to_string().into(), state.into()));
                continue;
            }
            let conditional = given.read_writes.into_iter().map(|it| (it.key, it.value));
            let all =
                conditional.chain(given.blind_writes.into_iter().map(|it| (it.key, it.value)));
            writes.extend(all.map(|(key, value)| (given.ns_id.clone(), key, value)));
        }
        writes
    }

    /// Returns the block's number.
    pub fn number(&self) -> BlockNumber {
        self.verified.number
    }

    /// Returns each entry's height and status, in order.
    pub fn statuses(&self) -> impl Iterator<Item = (Height, Status)> {
        let numbered = (0..).zip(block::statuses(&self.verified.block));
        numbered
            .map(|(index, status)| (Height::new(self.number(), index), Status((*status).into())))
    }

    /// Returns a comparison for each entry that had a recorded status. A recorded 0 means unknown,
    /// and is skipped.
    pub fn comparisons(&self) -> impl Iterator<Item = Comparison> {
        let known = self.statuses().zip(&self.recorded[..]).filter(|(_, recorded)| **recorded != 0);
        known.map(|((height, found), recorded)| Comparison {
            height,
            recorded: Status((*recorded).into()),
            found,
        })
    }

    /// Returns the id of entry `index`, if it has one.
    pub fn tx_id(&self, index: u32) -> Option<String> {
        let bytes = self.verified.entries().get(index as usize)?;
        Some(ScannedEntry::scan(bytes).ok()?.id.into_owned())
    }
}
