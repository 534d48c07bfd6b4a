//! Building the blocks and rejections that a Seal entry describes.
//!
//! A Seal does not repeat the envelopes. It gives their positions in the backlog, and the hash and
//! signature of each block, so every replica builds the blocks itself and checks their hashes.

use std::sync::Arc;

use selvage_ledger::{BlockNumber, block};
use selvage_proto::{
    common::Block,
    selvage::v1::raft::{Rejection, Seal},
};

use crate::{
    backlog::{Backlog, Unsealed},
    error::Error,
    head::Head,
};

/// The records that a Seal entry produces, which the replica must store.
pub struct Sealed {
    /// The journal entry. It has one cut for each of `blocks`.
    pub seal: Seal,
    /// Each new block, with the submitted envelopes that are its first entries. The block's copy of
    /// an event may have a newer endorsement.
    pub blocks: Vec<(Block, Vec<Arc<Unsealed>>)>,
    /// The new rejections. The first has the number `seal.rejections`.
    pub rejections: Vec<Rejection>,
}

impl Sealed {
    /// Builds the records of `seal` on top of `head`. The rejections still hold their events' text.
    pub(crate) fn build(seal: Seal, head: &Head, backlog: &Backlog) -> Result<Self, Error> {
        let reject = |(position, reason): (&u32, &String)| {
            let envelope = backlog.queue.get(*position as usize)?.envelope().clone();
            Some(Rejection { envelope, reason: reason.clone(), time_micros: seal.time_micros })
        };
        let rejections = seal.rejected.iter().map(reject).collect::<Option<_>>();

        let queued = (0..).zip(backlog.iter());
        let mut passed = queued.filter(|(position, _)| !seal.rejected.contains_key(position));
        let (mut blocks, mut previous) = (Vec::new(), head.hash);
        for (number, cut) in (head.height..).map(BlockNumber).zip(&seal.cuts) {
            let taken = passed.by_ref().take(cut.envelopes as usize);
            let submitted: Vec<_> = taken.map(|(_, unsealed)| Arc::clone(unsealed)).collect();
            let placed = submitted.iter().zip(0..);
            let entries = placed.map(|(it, at)| cut.replacements.get(&at).unwrap_or(it.envelope()));
            let entries = entries.chain(&cut.additions).cloned();
            let unsigned = block::new(number, &previous, entries.collect());
            previous = Head::of(&unsigned).hash;
            if cut.hash != previous[..] {
                return Err(Error::Diverged);
            }
            blocks.push((Block { metadata: cut.metadata.clone(), ..unsigned }, submitted));
        }
        Ok(Self { seal, blocks, rejections: rejections.ok_or(Error::Diverged)? })
    }
}
