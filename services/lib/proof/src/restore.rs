//! Restores: the places where a chain says that it went on from a copy, and may have forked.
//!
//! Whoever holds the chain's key can write such an event, so it proves nothing by itself. The auditor
//! accepts a restore by its hash, which fixes every entry and time up to the block that records it.
//! Times never go back along a sound chain. So an anchor that is older than that block cannot be of
//! a block that follows it, and only such an anchor is excused.

use std::time::Duration;

use prost::Message;
use selvage_event::{Event, RESTORE_ID_PREFIX, Restore};
use selvage_ledger::{BlockNumber, block, envelope, stamp};
use selvage_proto::{applicationpb::Tx, common::Block};
use sha2::{Digest, Sha256};

use crate::{Checkpoint, Fault, Hex, signed_block::SignedBlock};

/// How far a parent's clock may be ahead of the chain's.
const CLOCK_SKEW_MAX: Duration = Duration::from_secs(300);

/// A restore that an audit has met.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restored {
    /// The block that records it. Those before it are the restored ones.
    pub block: BlockNumber,
    /// The hash of that block's hash and its stamp's hash.
    pub hash: Hex,
    /// When that block was sealed, since the Unix epoch.
    pub time: Duration,
    /// Whether the auditor has accepted it.
    pub is_accepted: bool,
    /// The numbers of the anchored blocks that it gave up, in order. They are known at the end.
    pub given_up: Vec<BlockNumber>,
    /// The hashes of the last restored block and of its stamp.
    kept: [Hex; 2],
}

impl Restored {
    /// The restore that a signed block records, if it records one.
    pub(crate) fn find(block: &Block, accepted: &[Hex]) -> Result<Option<Self>, Fault> {
        // Only the chain itself can give an entry such an id.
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
            given_up: Vec::new(),
            kept: [Hex(restore.head_hash), kept_stamp],
        }))
    }

    /// Whether an anchor that the chain contradicts can be of the history that this restore gave up.
    pub(crate) fn explains(&self, anchor: &Checkpoint) -> bool {
        let follows_the_kept = anchor.number > self.block
            || (anchor.number == self.block && anchor.previous == self.kept);
        follows_the_kept
            && anchor.sealed < self.time
            && anchor.recorded < self.time + CLOCK_SKEW_MAX
    }
}
