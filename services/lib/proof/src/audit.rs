//! Checking a whole chain, a block at a time. Only its anchors and restores stay in memory.

use std::{cmp::Reverse, fmt, mem::take, ops::RangeInclusive};

use selvage_ledger::{BlockNumber, Hash, Mismatch, Tip, block, envelope, merkle, stamp};
use selvage_policy::BlockError;
use selvage_proto::common::Block;

use crate::{Checkpoint, Genesis, GenesisError, Hex, Restored};

/// An audit under way. Every block so far is sound.
#[derive(Debug)]
pub struct Audit {
    genesis: Genesis,
    summary: Summary,
    /// Of the newest block. Block 0 has no stamp.
    stamp_hash: Option<Hash>,
    time_micros: u64,
    /// The anchors still to be met, lowest last, each with its place in the parent's order.
    ahead: Vec<(usize, Checkpoint)>,
    /// The same for those that were met.
    met: Vec<(usize, Checkpoint)>,
    /// The same for those that the chain contradicts and a restore may explain, with what differs.
    forked: Vec<(usize, Checkpoint, &'static str)>,
    /// The hashes of the restores that the auditor accepts.
    accepted: Vec<Hex>,
    restores: Vec<Restored>,
}

/// A chain that has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// How many blocks it has.
    pub blocks: u64,
    /// How many entries they hold.
    pub entries: u64,
    /// The hash of block 0.
    pub genesis_hash: Hex,
    /// The hash of its last block.
    pub head_hash: Hex,
    /// How many anchors it agrees with.
    pub anchors: usize,
    /// The last block that they vouch for.
    pub anchored: Option<BlockNumber>,
    /// How many blocks set the time back, on record, because the time before them was wrong.
    pub clock_corrections: u64,
    /// The last of those blocks.
    pub last_clock_correction: Option<BlockNumber>,
}

/// Where a chain first goes wrong.
#[derive(Debug)]
pub struct Finding {
    /// The first bad block is one of these. The evidence does not always single it out.
    pub blocks: RangeInclusive<BlockNumber>,
    /// What is wrong.
    pub fault: Fault,
}

/// What is wrong with a block. *Altered* needs no key, and *rewritten* needs the chain's own.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// Its source has it, but cannot give it.
    #[error("was altered: {0}")]
    Unreadable(String),
    /// It is no block 0 at all.
    #[error("was altered: {0}")]
    Genesis(GenesisError),
    /// Its header or stamp has changed.
    #[error("was altered: {0}")]
    Signature(BlockError),
    /// Its entries have changed.
    #[error("was altered: its entries do not have the hash in its header")]
    DataHash,
    /// Another block stands where it should be.
    #[error("was dropped: block {0} is in its place")]
    Displaced(BlockNumber),
    /// The chain ends before it.
    #[error("was dropped: the chain has no blocks")]
    Empty,
    /// The chain ends before a block that it has signed.
    #[error("was dropped: the chain ends there, but block {0} was anchored")]
    Short(BlockNumber),
    /// The chain has signed another history, which its parent remembers.
    #[error("was rewritten: the parent holds another {0} for block {1}, signed by this chain")]
    Anchor(&'static str, BlockNumber),
    /// It is the start of another chain.
    #[error("was rewritten: it has the hash {found}, and should have {expected}")]
    OtherGenesis {
        /// The hash of the block 0 that is trusted.
        expected: Hex,
        /// The hash of this one.
        found: Hex,
    },
    /// Two signed neighbours disagree.
    #[error("was rewritten: both are signed, but the later names another {0} for the earlier")]
    Link(&'static str),
    /// It is signed, but no ordering service would have made it.
    #[error("was rewritten: it is signed, but {0}")]
    Stamp(&'static str),
    /// The chain went on from a copy, and the auditor has not agreed to that. It is the last check.
    #[error("records a restore that is not accepted; nothing else is wrong up to block {0}")]
    Unaccepted(BlockNumber),
}

impl Audit {
    /// Starts at a chain's block 0, which must be `trusted` if there is such a one.
    pub fn start(block: &Block, trusted: Option<&Genesis>) -> Result<Self, Finding> {
        let genesis = Genesis::new(block).map_err(|error| match error {
            GenesisError::Number(found) => {
                Finding::at(BlockNumber::GENESIS, Fault::Displaced(found))
            }
            _ => Finding::at(BlockNumber::GENESIS, Fault::Genesis(error)),
        })?;
        let found = genesis.hash();
        if let Some(expected) = trusted.map(Genesis::hash).filter(|hash| *hash != found) {
            return Err(Finding::at(BlockNumber::GENESIS, Fault::OtherGenesis { expected, found }));
        }
        let entries = block::entries(block).len() as u64;
        let (genesis_hash, head_hash) = (found, found);
        let summary = Summary {
            blocks: 1,
            entries,
            genesis_hash,
            head_hash,
            anchors: 0,
            anchored: None,
            clock_corrections: 0,
            last_clock_correction: None,
        };
        let (ahead, met, forked, accepted, restores) = Default::default();
        let (stamp_hash, time_micros) = (None, 0);
        Ok(Self {
            genesis,
            summary,
            stamp_hash,
            time_micros,
            ahead,
            met,
            forked,
            accepted,
            restores,
        })
    }

    /// The block 0 that it started from.
    pub fn genesis(&self) -> &Genesis {
        &self.genesis
    }

    /// Holds the blocks to come to these anchors, which are in their parent's order.
    pub fn expect(&mut self, checkpoints: Vec<Checkpoint>) {
        self.ahead = checkpoints.into_iter().enumerate().collect();
        self.ahead.sort_by_key(|(place, checkpoint)| Reverse((checkpoint.number, *place)));
    }

    /// Accepts the restores to come that have these hashes.
    pub fn accept(&mut self, restores: &[Hex]) {
        self.accepted.extend(restores);
    }

    /// The restores that it has met.
    pub fn restores(&self) -> &[Restored] {
        &self.restores
    }

    /// Checks the next block. A restore is noted here, and judged by [`Audit::finish`].
    pub fn check(&mut self, block: &Block) -> Result<(), Finding> {
        let number = BlockNumber::after(self.summary.blocks);
        let here = |fault| Finding::at(number, fault);
        self.genesis.check_signature(block).map_err(|error| here(Fault::Signature(error)))?;
        let tip = Tip { next: number, hash: Some(self.summary.head_hash.0) };
        let linked_header = match tip.check(block) {
            Ok(header) => Some(header),
            Err(Mismatch::PreviousHash) => None,
            Err(Mismatch::NoHeader) => return Err(here(Fault::Signature(BlockError::Incomplete))),
            Err(Mismatch::Number(found)) => return Err(here(Fault::Displaced(found))),
            Err(Mismatch::DataHash) => return Err(here(Fault::DataHash)),
        };
        let entries = block::entries(block);
        let stamp = stamp::read(block).ok_or_else(|| here(Fault::Stamp("has no stamp")))?;

        let link = |what| Finding { blocks: self.head()..=number, fault: Fault::Link(what) };
        let header = linked_header.ok_or_else(|| link("hash"))?;
        if stamp.previous_stamp_hash != self.stamp_hash.as_ref().map_or(&[][..], |hash| hash) {
            return Err(link("time or Merkle root"));
        }
        if stamp.entries as usize != entries.len() || stamp.merkle_root != merkle::root(entries)[..]
        {
            return Err(here(Fault::Stamp("its Merkle root is not that of its entries")));
        }
        if stamp.time_micros < self.time_micros {
            let last = entries.last().and_then(|entry| envelope::scan(entry).ok());
            if last.is_none_or(|last| *last.tx_id != stamp::correction_id(number)) {
                return Err(here(Fault::Stamp("its time is before that of the block before it")));
            }
            self.summary.clock_corrections += 1;
            self.summary.last_clock_correction = Some(number);
        }

        self.restores.extend(Restored::find(block, &self.accepted).map_err(here)?);
        self.summary.blocks += 1;
        self.summary.entries += entries.len() as u64;
        self.summary.head_hash = Hex(block::hash(header));
        (self.stamp_hash, self.time_micros) = (stamp::hash(block), stamp.time_micros);
        self.meet_anchors(number)
    }

    fn meet_anchors(&mut self, number: BlockNumber) -> Result<(), Finding> {
        while let Some((place, anchor)) = self.ahead.pop_if(|(_, next)| next.number <= number) {
            let differs = if anchor.hash != self.summary.head_hash {
                "hash"
            } else if Some(anchor.stamp_hash.0) != self.stamp_hash {
                "hash of the blocks' times"
            } else {
                self.met.push((place, anchor));
                continue;
            };
            if !self.restores.iter().any(|restore| restore.explains(&anchor)) {
                return Err(self.contradiction(place, anchor.number, differs));
            }
            self.forked.push((place, anchor, differs));
        }
        Ok(())
    }

    /// The finding for the anchor of block `number` that the parent holds at `place`.
    fn contradiction(&self, place: usize, number: BlockNumber, differs: &'static str) -> Finding {
        // One that the parent recorded later may be the forger's own.
        let earlier = self.met.iter().rfind(|(at, met)| *at < place && met.number < number);
        let first = earlier.map_or(BlockNumber::GENESIS, |(_, met)| met.number).next();
        Finding { blocks: first..=number, fault: Fault::Anchor(differs, number) }
    }

    /// Lists an anchor with the first restore that gave it up. Returns whether there is one.
    fn give_up(&mut self, place: usize, anchor: &Checkpoint) -> bool {
        // An anchor that follows one of the new history was made after the restore, whatever its times.
        let had_seen = |restore: &Restored| {
            self.met.iter().any(|(at, met)| *at < place && met.number >= restore.block)
        };
        let restore = self.restores.iter_mut().find(|it| it.explains(anchor) && !had_seen(it));
        restore.map(|restore| restore.given_up.push(anchor.number)).is_some()
    }

    /// Ends the audit, after the chain's last block. Only [`Audit::restores`] is of use after it.
    pub fn finish(&mut self) -> Result<Summary, Finding> {
        for (place, anchor, differs) in take(&mut self.forked) {
            if !self.give_up(place, &anchor) {
                return Err(self.contradiction(place, anchor.number, differs));
            }
        }
        let beyond = take(&mut self.ahead).into_iter().rev();
        let dropped = beyond.filter(|(place, anchor)| !self.give_up(*place, anchor));
        if let Some(last) = dropped.map(|(_, anchor)| anchor.number).max() {
            return Err(Finding::at(self.head().next(), Fault::Short(last)));
        }
        if let Some(restore) = self.restores.iter().find(|restore| !restore.is_accepted) {
            return Err(Finding::at(restore.block, Fault::Unaccepted(self.head())));
        }
        let anchored = self.met.last().map(|(_, anchor)| anchor.number);
        Ok(Summary { anchors: self.met.len(), anchored, ..self.summary })
    }

    /// Returns the last block that has passed.
    fn head(&self) -> BlockNumber {
        BlockNumber::last_of(self.summary.blocks).expect("an audit starts with block 0")
    }
}

impl Finding {
    /// A fault of one block.
    pub fn at(block: BlockNumber, fault: Fault) -> Self {
        Self { blocks: block..=block, fault }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.blocks.clone().into_inner() {
            (first, last) if first == last => write!(f, "block {first} {}", self.fault),
            (first, last) if first.next() == last => {
                write!(f, "block {first} or {last} {}", self.fault)
            }
            (first, last) => write!(f, "a block from {first} to {last} {}", self.fault),
        }
    }
}

impl std::error::Error for Finding {}
