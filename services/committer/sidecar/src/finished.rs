//! A block with all its statuses.

use bytes::Bytes;
use selvage_ledger::{BlockNumber, Height, Status, block};

use crate::{Verified, entry::ScannedEntry};

/// A block whose every entry has its final status.
#[derive(Clone, Debug)]
pub struct Finished {
    /// Its block holds the statuses.
    pub(crate) verified: Verified,
    /// What that block held when it came.
    recorded: Bytes,
}

/// The status that an entry came with, beside the one that it got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// The entry.
    pub height: Height,
    /// What the block said.
    pub recorded: Status,
    /// What it got now.
    pub found: Status,
}

impl Finished {
    pub(crate) fn new(mut verified: Verified, statuses: Vec<u8>) -> Self {
        assert_eq!(statuses.len(), verified.entries().len(), "every entry has one status");
        let recorded = Bytes::copy_from_slice(block::statuses(&verified.block));
        block::set_statuses(&mut verified.block, statuses.into());
        Self { verified, recorded }
    }

    /// The block's number.
    pub fn number(&self) -> BlockNumber {
        self.verified.number
    }

    /// Each entry's status, in order.
    pub fn statuses(&self) -> impl Iterator<Item = (Height, Status)> {
        let numbered = (0..).zip(block::statuses(&self.verified.block));
        numbered
            .map(|(index, status)| (Height::new(self.number(), index), Status((*status).into())))
    }

    /// The entries that came with a status. A recorded 0 means that it was not known.
    pub fn comparisons(&self) -> impl Iterator<Item = Comparison> {
        let known = self.statuses().zip(&self.recorded[..]).filter(|(_, recorded)| **recorded != 0);
        known.map(|((height, found), recorded)| Comparison {
            height,
            recorded: Status((*recorded).into()),
            found,
        })
    }

    /// The id of entry `index`, if it has one.
    pub fn tx_id(&self, index: u32) -> Option<String> {
        let bytes = self.verified.entries().get(index as usize)?;
        Some(ScannedEntry::scan(bytes).ok()?.id.into_owned())
    }
}
