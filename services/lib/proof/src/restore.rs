//! Finds the restores in a chain, which are the points at which it continued from a backup and may
//! have forked.
//!
//! Whoever holds the chain's key can write a restore event, so the event proves nothing by itself.
//! The auditor accepts a restore by its hash, which covers every entry and time up to the block
//! that records it. Times never go back along a sound chain, so an anchor that is older than that
//! block cannot belong to a later block. Only such an anchor may contradict the chain.

use std::time::Duration;

use prost::Message;
use selvage_event::{Event, RESTORE_ID_PREFIX, Restore};
use selvage_ledger::{BlockNumber, block, envelope, stamp};
use selvage_proto::{applicationpb::Tx, common::Block};
use sha2::{Digest, Sha256};

use crate::{Fault, Hex, VerifiedAnchor, signed_block::SignedBlock};

/// How far a parent's clock may be ahead of the anchored chain's clock.
const CLOCK_SKEW_MAX: Duration = Duration::from_secs(300);

/// A restore that an audit has found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restored {
    /// The block that records the restore. All earlier blocks came from the backup.
    pub block: BlockNumber,
    /// The hash that identifies the restore. It covers that block's hash and the hash of its stamp.
    pub hash: Hex,
    /// The time at which that block was sealed, since the Unix epoch.
    pub time: Duration,
    /// Whether the auditor has accepted the restore.
    pub is_accepted: bool,
    /// The numbers of the anchored blocks that the restore lost, in order. The list is complete
    /// only once the audit has finished.
    pub lost_anchors: Vec<BlockNumber>,
    /// The hashes of the last restored block and of its stamp.
    kept: [Hex; 2],
}

impl Restored {
    /// Returns the restore that a signed block records, if any.
    pub(crate) fn find(block: &Block, accepted: &[Hex]) -> Result<Option<Self>, Fault> {
        // Clients cannot use this id prefix, so only the chain itself can have written such an
        // entry.
        let mut claims = block::entries(block).iter().enumerate().filter_map(|(index, entry)| {
            let scanned = envelope::scan(entry).ok()?;
            scanned.tx_id.starts_with(RESTORE_ID_PREFIX).then_some((index, entry, scanned.data))
        });
        let Some((index, entry, data)) = claims.next() else { return Ok(None) };
        if index > 0 || claims.next().is_some() {
            return Err(Fault::Stamp("it has a restore event that is not its first entry"));
        }
        let read = || {
            let namespace = Tx::decode(data).ok()?.namespaces.pop()?.ns_id;
            let restore = Restore::read(&Event::read(entry, &namespace)?)?;
            Some((restore, block.header.as_ref()?, stamp::read(block)?, stamp::hash(block)?))
        };
        let (restore, header, stamp, stamp_hash) =
            read().ok_or(Fault::Stamp("its restore event is malformed"))?;
        if restore.height != header.number || header.previous_hash != restore.head_hash[..] {
            return Err(Fault::Stamp("its restore event does not name the blocks before it"));
        }
        let hash = Hex(Sha256::digest([block::hash(header), stamp_hash].concat()).into());
        let kept_stamp =
            Hex::from_slice(&stamp.previous_stamp_hash).unwrap_or(SignedBlock::NO_STAMP);
        Ok(Some(Self {
            block: block::number(block),
            hash,
            time: Duration::from_micros(stamp.time_micros),
            is_accepted: accepted.contains(&hash),
            lost_anchors: Vec::new(),
            kept: [Hex(restore.head_hash), kept_stamp],
        }))
    }

    /// Returns whether an anchor that the chain contradicts may belong to the history that this
    /// restore lost.
    pub(crate) fn explains(&self, anchor: &VerifiedAnchor) -> bool {
        let follows_the_kept = anchor.number > self.block
            || (anchor.number == self.block && anchor.previous == self.kept);
        follows_the_kept
            && anchor.sealed < self.time
            && anchor.recorded < self.time + CLOCK_SKEW_MAX
    }
}
