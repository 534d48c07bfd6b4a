//! The pruned part of the chain: storing outlines in place of blocks, and reading those blocks from
//! the archive. Every method performs blocking I/O.
//!
//! A block gets its outline only once a replica has read it back from the archive, and the outline
//! is durable before the block is deleted. So the block store never starts after the outlines end.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use selvage_archive::{self as archive, Archive, Kind};
use selvage_core::Head;
use selvage_ledger::BlockNumber;
use selvage_policy::last_config_index;
use selvage_proof::{Hex, LogEntry};
use selvage_proto::{common::Block, selvage::v1::raft::Outline};
use selvage_storage::{BlockStore, Format, Log, LogReader};
use sha2::{Digest, Sha256};

use super::{ChainStore, StoreKind, outline, read_some};
use crate::{Error, setup::Setup};

pub(crate) const OUTLINES: Format = Format { name: "outline log", magic: *b"SLVGOUTL", version: 1 };
pub(crate) const OUTLINES_DIRECTORY: &str = "outlines";
/// How many missing or damaged objects are remembered at once.
const FAULTS_MAX: usize = 16;

/// The files and the archive of a replica that prunes.
pub(super) struct Pruned {
    pub(super) archive: Arc<Archive>,
    /// Record `n` is the outline of block `n`.
    pub(super) outlines: Log,
    /// Held while outlines are added.
    adding: Mutex<()>,
    /// A record in each object that was found missing or damaged, by the text of that error.
    pub(super) faults: Mutex<BTreeMap<String, (Kind, u64)>>,
}

/// What the replica's own disk has of a block.
#[derive(Clone)]
pub(super) enum Kept {
    Block(Arc<Block>),
    Outline(Arc<Outline>),
}

impl Pruned {
    /// Opens the block store, and the outlines if the replica has an archive.
    pub(super) fn open(setup: &Setup) -> Result<(BlockStore, Option<Self>), Error> {
        let store = BlockStore::open_partial(&setup.directory.join("blocks"), BlockStore::FORMAT)?;
        let place = setup.directory.join(OUTLINES_DIRECTORY);
        let Some(archive) = setup.archive.clone() else {
            if LogReader::open(&place, OUTLINES).is_ok_and(|log| !log.numbers().is_empty()) {
                return Err(Error::Setting(
                    "archive.url must be set, because this replica has pruned its older blocks",
                ));
            }
            store.reader().require_from(BlockNumber::GENESIS)?;
            return Ok((store, None));
        };
        let outlines = Log::open(&place, OUTLINES)?;
        let Range { start, end } = outlines.reader().numbers();
        if start > 0 {
            return Err(outlines.reader().gap(0..start).into());
        }
        store.reader().require_from(BlockNumber(end))?;
        let mut store = store.with_segment_bytes(setup.config.archive.segment_bytes.0 as u32);
        // A crash may have come between storing outlines and deleting their blocks.
        store.discard_before(BlockNumber(end))?;
        let (adding, faults) = Default::default();
        Ok((store, Some(Self { archive, outlines, adding, faults })))
    }

    /// Returns the result of reading record `number` from the archive. If its object is missing or
    /// damaged, it also records that for the status.
    pub(super) fn noting_fault<T>(
        &self,
        kind: Kind,
        number: u64,
        read: archive::Result<T>,
    ) -> Result<T, Error> {
        if let Err(error) = &read {
            let mut faults = self.faults.lock();
            if error.is_damage() && faults.len() < FAULTS_MAX {
                faults.insert(error.to_string(), (kind, number));
            }
        }
        Ok(read?)
    }
}

impl Kept {
    pub(super) fn log_entry(&self) -> LogEntry {
        match self {
            Self::Block(block) => LogEntry::of(block).expect("a stored block has a header"),
            Self::Outline(outline) => outline::log_entry(outline),
        }
    }

    /// Returns the head of the chain that ends here. An outline does not have the stamp.
    pub(super) fn head(&self) -> Head {
        match self {
            Self::Block(block) => Head::of(block),
            Self::Outline(it) => {
                Head { height: it.number + 1, hash: outline::hash(it), stamp: Bytes::new() }
            }
        }
    }

    pub(super) fn is(&self, block: &Block) -> bool {
        match self {
            Self::Block(kept) => **kept == *block,
            Self::Outline(outline) => outline::fits(outline, &block.encode_to_vec()),
        }
    }
}

impl ChainStore {
    pub(super) fn pruned(&self) -> Result<&Pruned, Error> {
        self.pruned.as_ref().ok_or(Error::Setting("this replica has no archive.url"))
    }

    /// Returns how many blocks have outlines, or `None` if the replica has no archive. It performs
    /// no I/O.
    pub(crate) fn outlined(&self) -> Option<u64> {
        self.pruned.as_ref().map(|pruned| pruned.outlines.reader().numbers().end)
    }

    pub(super) fn is_outlined(&self, number: u64) -> bool {
        self.outlined().is_some_and(|outlined| number < outlined)
    }

    /// Returns the number of the oldest block on the disk. It performs no I/O.
    pub(crate) fn first_local_block(&self) -> u64 {
        self.blocks.first().0
    }

    /// Returns what the disk has of block `number`. It never reads the archive.
    pub(super) fn kept(&self, number: BlockNumber) -> Result<Option<Kept>, Error> {
        let block = |block| Kept::Block(Arc::new(block));
        // The block is tried first, because it can be pruned at any moment.
        match self.blocks.read(number) {
            Ok(None) | Err(_) if self.is_outlined(number.0) => {
                Ok(self.outline(number.0)?.map(|mut outline| match outline.whole.take() {
                    Some(whole) => block(whole),
                    None => Kept::Outline(Arc::new(outline)),
                }))
            }
            read => Ok(self.noting_damage(StoreKind::Blocks, number.0, read)?.map(block)),
        }
    }

    pub(super) fn outline(&self, number: u64) -> Result<Option<Outline>, Error> {
        let read = self.pruned()?.outlines.reader().decode(number);
        self.noting_damage(StoreKind::Outlines, number, read)
    }

    /// Returns the first few outlines of `numbers`, whether or not their blocks are pruned.
    pub(crate) fn outlines(&self, numbers: Range<u64>) -> Result<Vec<Outline>, Error> {
        read_some(numbers, |number| match self.is_outlined(number) {
            true => self.outline(number),
            false => Ok(self
                .record(Kind::Blocks, number)?
                .and_then(|record| outline::of(&record, &self.namespace))),
        })
    }

    /// Returns the block itself. A pruned one is read from the archive, and checked.
    pub(super) fn whole(&self, kept: Kept) -> Result<Arc<Block>, Error> {
        let outline = match kept {
            Kept::Block(block) => return Ok(block),
            Kept::Outline(outline) => outline,
        };
        let (pruned, number) = (self.pruned()?, outline.number);
        let read = pruned.archive.read(Kind::Blocks, number, |it| outline::fits(&outline, it));
        let block = Block::decode(pruned.noting_fault(Kind::Blocks, number, read)?);
        block.map(Arc::new).or(Err(Error::Inconsistent("an outline is not that of a block")))
    }

    /// Returns the entry of block `number` in the transparency log, and whether the block records a
    /// restore. It never reads the archive.
    pub(crate) fn leaf(&self, number: BlockNumber) -> Result<Option<(LogEntry, bool)>, Error> {
        let is_restore = |it: &Kept| matches!(it, Kept::Block(it) if LogEntry::records_restore(it));
        Ok(self.kept(number)?.map(|kept| (kept.log_entry(), is_restore(&kept))))
    }

    /// Returns whether the store has the block with which `head` ends. It never reads the archive.
    pub(crate) fn has_head(&self, head: &Head) -> Result<bool, Error> {
        let Some(number) = BlockNumber::last_of(head.height) else { return Ok(false) };
        let stamp =
            if head.stamp.is_empty() { [0; 32] } else { Sha256::digest(&head.stamp).into() };
        let wanted = LogEntry::new(Hex(head.hash), Hex(stamp));
        Ok(self.kept(number)?.is_some_and(|kept| kept.log_entry() == wanted))
    }

    /// Returns whether the first `height` blocks end with one that has this hash. It never reads the
    /// archive.
    pub(super) fn has_hash(&self, height: u64, hash: &[u8]) -> Result<bool, Error> {
        let last = BlockNumber::last_of(height).map_or(Ok(None), |number| self.kept(number))?;
        Ok(last.is_some_and(|kept| kept.head().hash == hash))
    }

    /// Returns the number of the last config block up to block `number`. It never reads the archive.
    pub(crate) fn last_config(&self, number: BlockNumber) -> Result<Option<BlockNumber>, Error> {
        Ok(self.kept(number)?.and_then(|kept| match kept {
            Kept::Block(block) => last_config_index(&block).ok(),
            Kept::Outline(outline) => Some(BlockNumber(outline.last_config)),
        }))
    }

    /// Stores the `outlines` of blocks that this replica has read back, and deletes the segments whose
    /// blocks all have outlines.
    pub(crate) fn prune(&self, outlines: &[Outline]) -> Result<(), Error> {
        let pruned = self.pruned()?;
        let _adding = pruned.adding.lock();
        let outlined = append_outlines(&pruned.outlines, outlines)?;
        Ok(self.store.read().log().prune(outlined)?)
    }

    /// Stores the `outlines` of blocks that another replica has pruned. The chain store then counts
    /// as having those blocks.
    pub(super) fn adopt_outlines(&self, outlines: &[Outline]) -> Result<(), Error> {
        let pruned = self.pruned()?;
        let (_adding, mut head) = (pruned.adding.lock(), self.head.lock());
        let is_ours = |it: &Outline| it.number + 1 != head.height || outline::hash(it) == head.hash;
        if !outlines.iter().all(is_ours) {
            return Err(Error::Inconsistent("the block store and the leader disagree on a block"));
        }
        let outlined = append_outlines(&pruned.outlines, outlines)?;
        self.store.write().discard_before(BlockNumber(outlined))?;
        for outline in outlines.iter().filter(|it| it.number < outlined) {
            if outline.number >= head.height {
                self.index.insert(&Vec::from_iter(outline::pairs(outline)));
                let (height, hash) = (outline.number + 1, outline::hash(outline));
                *head = Head { height, hash, stamp: Bytes::new() };
            }
        }
        Ok(())
    }
}

/// Durably appends those of `outlines` that continue the log. Returns how many it then has.
pub(crate) fn append_outlines(log: &Log, outlines: &[Outline]) -> Result<u64, Error> {
    for outline in outlines {
        if outline.number == log.reader().numbers().end {
            log.append(&outline.encode_to_vec())?;
        }
    }
    log.sync()?;
    Ok(log.reader().numbers().end)
}
