//! Audits a whole chain, one block at a time. Only the chain's configs, anchors and restores are
//! kept in memory.

use std::{cmp::Reverse, mem::take};

use selvage_ledger::{BlockNumber, Hash, Mismatch, Tip, block, envelope, merkle, stamp};
use selvage_policy::BlockError;
use selvage_proto::common::Block;

use crate::{ConfigPath, Fault, Finding, Genesis, GenesisError, Hex, Restored, VerifiedAnchor};

/// An audit in progress. Every block that it has accepted so far is sound.
#[derive(Debug)]
pub struct Audit {
    /// The config blocks among the checked blocks.
    path: ConfigPath,
    /// The config blocks that the auditor knows from elsewhere.
    known: ConfigPath,
    summary: Summary,
    /// The hash of the last checked block's stamp. It is `None` for block 0, which has no stamp.
    stamp_hash: Option<Hash>,
    /// The time of the last checked block.
    time_micros: u64,
    /// The anchors of blocks that have not been checked yet, with the lowest block last. Here and
    /// below, each anchor is paired with its position in the parent's order.
    upcoming: Vec<(usize, VerifiedAnchor)>,
    /// The anchors that matched their blocks.
    matched: Vec<(usize, VerifiedAnchor)>,
    /// The anchors that the chain contradicts but that a restore may explain, each with the name of
    /// the value that differs.
    forked: Vec<(usize, VerifiedAnchor, &'static str)>,
    /// The hashes of the restores that the auditor accepts.
    accepted: Vec<Hex>,
    restores: Vec<Restored>,
}

/// The totals of a chain that has passed its audit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The number of blocks.
    pub blocks: u64,
    /// The number of entries in those blocks.
    pub entries: u64,
    /// The hash of block 0.
    pub genesis_hash: Hex,
    /// The hash of the last block.
    pub head_hash: Hex,
    /// The number of anchors that match the chain.
    pub anchors: usize,
    /// The last block that one of those anchors covers.
    pub anchored: Option<BlockNumber>,
    /// The number of config blocks after block 0.
    pub config_changes: usize,
    /// The block that holds the config in force.
    pub last_config: BlockNumber,
    /// The number of blocks that set the time back and record that they correct a wrong clock.
    pub clock_corrections: u64,
    /// The last block that corrected the clock.
    pub last_clock_correction: Option<BlockNumber>,
}

impl Audit {
    /// Starts an audit at a chain's block 0, which must equal `trusted` if that is given.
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
            config_changes: 0,
            last_config: BlockNumber::GENESIS,
            clock_corrections: 0,
            last_clock_correction: None,
        };
        let (upcoming, matched, forked, accepted, restores) = Default::default();
        let (stamp_hash, time_micros) = (None, 0);
        Ok(Self {
            path: ConfigPath::new(&genesis),
            known: ConfigPath::new(&genesis),
            summary,
            stamp_hash,
            time_micros,
            upcoming,
            matched,
            forked,
            accepted,
            restores,
        })
    }

    /// Continues an earlier audit, which has passed the blocks up to `last` and found the config
    /// blocks in `path`. The totals of entries and of clock corrections leave those blocks out.
    pub fn resume(path: ConfigPath, last: &Block) -> Result<Self, Finding> {
        let mut audit = Self::start(path.genesis().0.block(), None)?;
        let number = block::number(last);
        let Some(header) = last.header.as_ref().filter(|_| number > BlockNumber::GENESIS) else {
            return Ok(audit);
        };
        path.check_signature(last).map_err(|it| Finding::at(number, Fault::Signature(it)))?;
        audit.summary = Summary {
            blocks: number.next().blocks_before(),
            head_hash: Hex(block::hash(header)),
            config_changes: path.configs().len() - 1,
            last_config: path.latest().number(),
            ..audit.summary
        };
        audit.stamp_hash = stamp::hash(last);
        audit.time_micros = stamp::read(last).map_or(0, |stamp| stamp.time_micros);
        Ok(Self { path, ..audit })
    }

    /// Returns the block 0 at which the audit started.
    pub fn genesis(&self) -> &Genesis {
        self.path.genesis()
    }

    /// Returns the config blocks that have passed.
    pub fn path(&self) -> &ConfigPath {
        &self.path
    }

    /// Sets the config blocks that the chain must have. Without them, the holder of a replaced key
    /// can show a history in which the key was never replaced.
    pub fn expect_configs(&mut self, known: ConfigPath) {
        self.known = known;
    }

    /// Sets the anchors that the remaining blocks must match. They must be in the order in which
    /// the parent recorded them.
    pub fn expect(&mut self, checkpoints: Vec<VerifiedAnchor>) {
        self.upcoming = checkpoints.into_iter().enumerate().collect();
        self.upcoming.sort_by_key(|(place, checkpoint)| Reverse((checkpoint.number, *place)));
    }

    /// Tells the audit to accept the restores with these hashes, if it finds them in later blocks.
    pub fn accept(&mut self, restores: &[Hex]) {
        self.accepted.extend(restores);
    }

    /// Returns the restores that the audit has found so far.
    pub fn restores(&self) -> &[Restored] {
        &self.restores
    }

    /// Checks the next block. A restore is only recorded here, and [`Audit::finish`] judges it.
    pub fn check(&mut self, block: &Block) -> Result<(), Finding> {
        let number = BlockNumber::after(self.summary.blocks);
        let here = |fault| Finding::at(number, fault);
        self.path.check_signature(block).map_err(|error| {
            let retired = self.path.replacement_of_signer(block);
            here(retired.map_or(Fault::Signature(error), Fault::RetiredKey))
        })?;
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
        let sets_time_back = stamp.time_micros < self.time_micros;
        if sets_time_back {
            let last = entries.last().and_then(|entry| envelope::scan(entry).ok());
            if last.is_none_or(|last| *last.tx_id != stamp::correction_id(number)) {
                return Err(here(Fault::Stamp("its time is before that of the block before it")));
            }
        }
        let restore = Restored::find(block, &self.accepted).map_err(here)?;
        if self.known.config_in(number).is_some_and(|it| it.hash().0 != block::hash(header)) {
            let blocks = self.known.signer_of(number).number().next()..=number;
            return Err(Finding { blocks, fault: Fault::OtherConfig(number) });
        }
        if entries.iter().any(|entry| envelope::is_config(entry)) {
            self.path.push(block).map_err(|error| here(Fault::Config(error)))?;
            self.summary.config_changes += 1;
            self.summary.last_config = number;
        }

        if sets_time_back {
            self.summary.clock_corrections += 1;
            self.summary.last_clock_correction = Some(number);
        }
        self.restores.extend(restore);
        self.summary.blocks += 1;
        self.summary.entries += entries.len() as u64;
        self.summary.head_hash = Hex(block::hash(header));
        (self.stamp_hash, self.time_micros) = (stamp::hash(block), stamp.time_micros);
        self.match_anchors(number)
    }

    /// Compares the block that has just been checked with its anchors.
    fn match_anchors(&mut self, number: BlockNumber) -> Result<(), Finding> {
        while let Some((place, anchor)) = self.upcoming.pop_if(|(_, next)| next.number <= number) {
            let differs = if anchor.hash != self.summary.head_hash {
                "hash"
            } else if Some(anchor.stamp_hash.0) != self.stamp_hash {
                "hash of the blocks' times"
            } else {
                self.matched.push((place, anchor));
                continue;
            };
            if !self.restores.iter().any(|restore| restore.explains(&anchor)) {
                return Err(self.contradiction(place, anchor.number, differs));
            }
            self.forked.push((place, anchor, differs));
        }
        Ok(())
    }

    /// Returns the finding for a contradicted anchor of block `number`, which is at `place` in the
    /// parent's order.
    fn contradiction(&self, place: usize, number: BlockNumber, differs: &'static str) -> Finding {
        // Only anchors recorded before this one narrow the range, because a later one may be the
        // forger's own.
        let earlier =
            self.matched.iter().rfind(|(at, matched)| *at < place && matched.number < number);
        let first = earlier.map_or(BlockNumber::GENESIS, |(_, matched)| matched.number).next();
        Finding { blocks: first..=number, fault: Fault::Anchor(differs, number) }
    }

    /// Attributes an anchor to the first restore that explains the loss of its block. Returns
    /// whether there is such a restore.
    fn attribute_to_restore(&mut self, place: usize, anchor: &VerifiedAnchor) -> bool {
        // If the parent had already recorded an anchor of the new history, this one was made after
        // the restore, whatever its times say.
        let had_seen = |restore: &Restored| {
            self.matched.iter().any(|(at, matched)| *at < place && matched.number >= restore.block)
        };
        let restore = self.restores.iter_mut().find(|it| it.explains(anchor) && !had_seen(it));
        restore.map(|restore| restore.lost_anchors.push(anchor.number)).is_some()
    }

    /// Ends the audit after the chain's last block. Afterwards, only [`Audit::restores`] is
    /// meaningful.
    pub fn finish(&mut self) -> Result<Summary, Finding> {
        for (place, anchor, differs) in take(&mut self.forked) {
            if !self.attribute_to_restore(place, &anchor) {
                return Err(self.contradiction(place, anchor.number, differs));
            }
        }
        let beyond = take(&mut self.upcoming).into_iter().rev();
        let dropped = beyond.filter(|(place, anchor)| !self.attribute_to_restore(*place, anchor));
        if let Some(last) = dropped.map(|(_, anchor)| anchor.number).max() {
            return Err(Finding::at(self.head().next(), Fault::Short(last)));
        }
        let last_known = self.known.latest().number();
        if last_known > self.head() {
            return Err(Finding::at(self.head().next(), Fault::BeforeConfig(last_known)));
        }
        if let Some(restore) = self.restores.iter().find(|restore| !restore.is_accepted) {
            return Err(Finding::at(restore.block, Fault::Unaccepted(self.head())));
        }
        let anchored = self.matched.last().map(|(_, anchor)| anchor.number);
        Ok(Summary { anchors: self.matched.len(), anchored, ..self.summary })
    }

    /// Returns the last block that has passed.
    fn head(&self) -> BlockNumber {
        BlockNumber::last_of(self.summary.blocks).expect("an audit starts with block 0")
    }
}
