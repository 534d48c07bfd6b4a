//! The chain store: a replica's stored blocks and rejections, an index over both, and the views of the
//! entities that follow from the blocks. If the chain has an archive, older blocks are [`pruned`].
//!
//! Only committed results are stored here, so the chain store may safely be ahead of the applied
//! state, as it is after a restart and during a catch-up. Adding a record that it already has
//! changes nothing. The chain store need not be synced until a snapshot is saved, because until
//! then replaying the journal recreates its records. Every method performs blocking I/O.

mod comparison;
mod corrected_views;
mod damage;
mod effect;
mod history;
mod history_cache;
mod keys;
mod lookup;
pub(crate) mod outline;
mod overlay;
pub(crate) mod pruned;
mod pruned_views;
mod redaction;
mod repair;
mod scrub;
mod view_copy;
mod view_store;
mod views;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use prost::Message;
use selvage_core::{Head, Unsealed, id_of};
use selvage_event::Content;
use selvage_ledger::{BlockNumber, Height, block};
use selvage_proto::{
    common::Block,
    selvage::v1::raft::{Backfill, Extent, Outline, Rejection},
};
use selvage_storage::{self as storage, BlockReader, BlockStore, Format, Index, Log, LogReader};
use tokio::sync::watch;

pub(crate) use self::{
    damage::{Damage, StoreKind},
    effect::Effect,
    history::Reader,
    overlay::Overlay,
    redaction::redact_record,
};
use self::{
    history_cache::HistoryCache,
    keys::{KeyKind, REJECTED, entry_keys, position, rejection_keys},
    pruned::{Kept, Pruned},
    views::Views,
};
use crate::{Error, setup::Setup, values::ValueStore};

pub(crate) const REJECTIONS: Format =
    Format { name: "rejection log", magic: *b"SLVGREJS", version: 1 };
/// The index is checkpointed once this many pairs, about 10 MiB, are only in memory. Snapshots
/// normally checkpoint it sooner, but none is taken during a rebuild or a catch-up.
const UNSAVED_PAIRS_MAX: usize = 400_000;
/// How many bytes of blocks or rejections one call reads. Each slow client holds that much memory.
const READ_BYTES_MAX: usize = 256 << 10;

pub(crate) struct ChainStore {
    /// The write lock is taken only to skip blocks. Appends need just the read lock.
    store: RwLock<BlockStore>,
    blocks: BlockReader,
    pruned: Option<Pruned>,
    /// The write lock is taken only to redact the log. Appends need just the read lock.
    rejections: RwLock<Log>,
    rejection_reader: LogReader,
    index: Index,
    pub(crate) views: Views,
    pub(crate) values: ValueStore,
    histories: HistoryCache,
    /// The newest block. A writer holds this lock until its new records are indexed.
    head: Mutex<Head>,
    /// The block in which an entry was last looked up. Consecutive lookups often hit the same
    /// block.
    recent: Mutex<Option<(BlockNumber, Kept)>>,
    namespace: String,
    /// The damage that reads have found and that is not yet repaired, by file.
    pub(crate) damage: watch::Sender<BTreeMap<PathBuf, Damage>>,
}

impl ChainStore {
    /// Opens the chain store, and indexes the records added since the index's last checkpoint. If
    /// the index is damaged, or `rebuild_index` is set, it indexes all records again. With
    /// `rebuild_index`, the views are built again too.
    pub(crate) fn open(setup: &Setup, rebuild_index: bool) -> Result<Self, Error> {
        let (directory, genesis) = (&setup.directory, setup.identity.genesis());
        let (store, pruned) = Pruned::open(setup)?;
        let blocks = store.reader();
        let first = match &pruned {
            Some(pruned) => pruned.outlines.reader().decode(0)?.and_then(|it: Outline| it.whole),
            None => None,
        };
        match first.map_or_else(|| blocks.read(BlockNumber::GENESIS), |it| Ok(Some(it)))? {
            None => store.append(genesis)?,
            Some(stored) if stored.header == genesis.header => {}
            Some(_) => return Err(Error::OtherChain(directory.path().into())),
        }
        let rejections = Log::open(&directory.join("rejections"), REJECTIONS)?;
        // The oldest rejections are missing. Their ids would count as new, and could be accepted a
        // second time.
        if let oldest @ 1.. = rejections.reader().numbers().start {
            return Err(rejections.reader().gap(0..oldest).into());
        }
        let stored = [store.height(), rejections.reader().numbers().end];

        let place = directory.join("index");
        let fits = |index: &Index| index.covered().iter().zip(&stored).all(|(it, end)| it <= end);
        let index = match Index::open(&place) {
            Ok(index) if fits(&index) && !rebuild_index => index,
            Err(newer @ storage::Error::Newer { .. }) => return Err(newer.into()),
            unusable => {
                drop(unusable);
                tracing::warn!(chain = setup.name, "the index is damaged; rebuilding it");
                Index::clear(&place)?;
                Index::open(&place)?
            }
        };
        let namespace = setup.identity.namespace().into();
        let (rejection_reader, rejections) = (rejections.reader().clone(), RwLock::new(rejections));
        let chain_store = Self {
            store: RwLock::new(store),
            blocks,
            pruned,
            rejections,
            rejection_reader,
            index,
            views: Views::new(setup, rebuild_index),
            values: ValueStore::open(setup, rebuild_index)?,
            histories: HistoryCache::default(),
            head: Mutex::new(Head::of(genesis)),
            recent: Mutex::default(),
            namespace,
            damage: watch::Sender::default(),
        };
        let last = chain_store.kept(BlockNumber(stored[0] - 1))?;
        *chain_store.head.lock() = last.expect("block 0 was stored above").head();
        chain_store.index_the_rest()?;
        Ok(chain_store)
    }

    fn index_the_rest(&self) -> Result<(), Error> {
        let mut done = match self.index.covered()[..] {
            [blocks, rejections] => Extent { blocks, rejections },
            _ => Extent::default(),
        };
        loop {
            if let Some(kept) = self.kept(BlockNumber::after(done.blocks))? {
                match kept {
                    Kept::Block(block) => self.index_block(&block, &Head::of(&block), &[]),
                    Kept::Outline(it) => self.index.insert(&Vec::from_iter(outline::pairs(&it))),
                }
                done.blocks += 1;
            } else if let Some(rejection) = self.rejection(done.rejections)? {
                self.index_rejection(done.rejections, &rejection);
                done.rejections += 1;
            } else {
                return Ok(());
            }
            if self.index.unsaved() > UNSAVED_PAIRS_MAX {
                self.checkpoint(done)?;
            }
        }
    }

    pub(crate) fn extent(&self) -> Extent {
        Extent { blocks: self.blocks.height(), rejections: self.rejection_reader.numbers().end }
    }

    /// Adds a block, and returns whether it is new. `decoded` may hold any number of the block's
    /// first entries, which saves decoding them again.
    pub(crate) fn add_block(
        &self,
        block: &Block,
        decoded: &[Arc<Unsealed>],
    ) -> Result<bool, Error> {
        let mut head = self.head.lock();
        let fits = match self.kept(block::number(block))? {
            Some(stored) if stored.is(block) => return Ok(false),
            Some(_) => false,
            None => head.tip().check_header(block).is_ok(),
        };
        if !fits {
            return Err(Error::Inconsistent("the block store and the journal disagree on a block"));
        }
        self.store.read().append(block)?;
        *head = Head::of(block);
        self.index_block(block, &head, decoded);
        Ok(true)
    }

    /// Adds rejections, the first of which has the number `first`. Returns how many of them are
    /// new.
    pub(crate) fn add_rejections(&self, first: u64, all: &[Rejection]) -> Result<usize, Error> {
        let _adding = self.head.lock();
        let known = self.extent().rejections.checked_sub(first);
        let known = known.ok_or(Error::Inconsistent("rejections are missing"))?;
        let new = &all[all.len().min(known as usize)..];
        for rejection in new {
            let number = self.rejections.read().append(&rejection.encode_to_vec())?;
            self.index_rejection(number, rejection);
        }
        Ok(new.len())
    }

    /// Durably removes the event's text from every rejection that still has it.
    ///
    /// If `can_repair` is set, a damaged record is left as it is. It is later replaced with another
    /// replica's copy, and redacted then.
    pub(crate) fn redact_rejections(&self, can_repair: bool) -> Result<(), Error> {
        let redact = |record: Option<&Bytes>| match record {
            None if can_repair => None,
            _ => redact_record(record, &self.namespace),
        };
        Ok(self.rejections.write().rewrite(redact)?)
    }

    /// Returns the next batch of records for a replica that is catching up. The replica `has` some
    /// blocks and rejections, and needs those up to `wanted`.
    pub(crate) fn backfill(&self, has: Extent, wanted: Extent) -> Result<Backfill, Error> {
        Ok(Backfill {
            blocks: self.blocks(has.blocks..wanted.blocks)?,
            first_rejection: has.rejections,
            rejections: read_some(has.rejections..wanted.rejections, |n| self.rejection(n))?,
            outlines: Vec::new(),
        })
    }

    /// Returns the next batch like [`Self::backfill`], but with outlines in place of pruned blocks
    /// if the replica has an archive. `outlined` then says how many outlines it has.
    pub(crate) fn backfill_outlines(
        &self,
        has: Extent,
        outlined: Option<u64>,
        wanted: Extent,
    ) -> Result<Backfill, Error> {
        let end = self.outlined().unwrap_or_default().min(wanted.blocks);
        match outlined.filter(|_| has.blocks < end) {
            Some(start) => {
                Ok(Backfill { outlines: self.outlines(start..end)?, ..Backfill::default() })
            }
            None => self.backfill(has, wanted),
        }
    }

    /// Stores a batch from [`Self::backfill`], unless that would leave a gap.
    pub(crate) fn add_backfill(&self, backfill: &Backfill) -> Result<(), Error> {
        // A restart may have lost the previous batch. The sender learns from the response where to
        // resume.
        let (has, first_block) = (self.extent(), backfill.blocks.first().map(block::number));
        if backfill.first_rejection > has.rejections
            || first_block.is_some_and(|first| first.blocks_before() > has.blocks)
        {
            return Ok(());
        }
        if !backfill.outlines.is_empty() && self.pruned.is_some() {
            self.adopt_outlines(&backfill.outlines)?;
        }
        backfill.blocks.iter().try_for_each(|block| self.add_block(block, &[]).map(drop))?;
        if !backfill.rejections.is_empty() {
            self.add_rejections(backfill.first_rejection, &backfill.rejections)?;
        }
        if self.index.unsaved() > UNSAVED_PAIRS_MAX { self.sync() } else { Ok(()) }
    }

    /// Makes all records and the index durable, without blocking writers or readers.
    pub(crate) fn sync(&self) -> Result<(), Error> {
        let indexed = {
            let _nobody_adding = self.head.lock();
            self.extent()
        };
        self.values.sync()?;
        self.save_corrected_views()?;
        self.sync_records()?;
        self.checkpoint(indexed)
    }

    /// Makes all blocks and rejections durable, but not the index.
    pub(crate) fn sync_records(&self) -> Result<(), Error> {
        self.store.read().sync()?;
        Ok(self.rejections.read().sync()?)
    }

    fn checkpoint(&self, indexed: Extent) -> Result<(), Error> {
        self.index.checkpoint(vec![indexed.blocks, indexed.rejections]).map_err(Error::of_index)
    }

    /// Reads block `number`, from the archive if it has been pruned.
    pub(crate) fn block(&self, number: BlockNumber) -> Result<Option<Block>, Error> {
        self.kept(number)?.map(|kept| self.whole(kept).map(Arc::unwrap_or_clone)).transpose()
    }

    /// Reads blocks in the order of `numbers`, up to a size limit or the end of the chain.
    pub(crate) fn blocks(&self, numbers: impl Iterator<Item = u64>) -> Result<Vec<Block>, Error> {
        read_some(numbers, |number| self.block(BlockNumber(number)))
    }

    pub(crate) fn rejection(&self, number: u64) -> Result<Option<Rejection>, Error> {
        self.noting_damage(StoreKind::Rejections, number, self.rejection_reader.decode(number))
    }

    /// Returns the first `limit` positions from `start` on that the index has for `key`.
    fn positions(&self, key: u64, start: u64, limit: usize) -> Result<Vec<u64>, Error> {
        self.index.values(key, start, limit).map_err(Error::Index)
    }

    fn index_block(&self, block: &Block, head: &Head, decoded: &[Arc<Unsealed>]) {
        let number = block::number(block);
        let mut pairs = vec![(KeyKind::BlockHash.key(head.hash), number.0)];
        for (index, entry) in block::entries(block).iter().enumerate() {
            let at = position(Height::new(number, index as u32));
            let mut add = |id: &str, content: &Content| {
                pairs.extend(entry_keys(id, content).map(|key| (key, at)));
            };
            match decoded.get(index) {
                Some(decoded) => add(&decoded.id, &decoded.content),
                None => add(id_of(entry), &Content::read(entry, &self.namespace)),
            }
        }
        self.index.insert(&pairs);
    }

    fn index_rejection(&self, number: u64, rejection: &Rejection) {
        let keys = rejection_keys(rejection, &self.namespace);
        self.index.insert(&Vec::from_iter(keys.map(|key| (key, REJECTED | number))));
    }
}

/// Reads records in the order of `numbers`, until one is missing or they reach [`READ_BYTES_MAX`].
fn read_some<M: Message>(
    mut numbers: impl Iterator<Item = u64>,
    read: impl Fn(u64) -> Result<Option<M>, Error>,
) -> Result<Vec<M>, Error> {
    let (mut records, mut bytes) = (Vec::new(), 0);
    while bytes < READ_BYTES_MAX
        && let Some(number) = numbers.next()
    {
        // The records before a damaged one are still returned. The next call starts at the damaged
        // record, and fails.
        let record = match read(number) {
            Ok(Some(record)) => record,
            Err(error) if records.is_empty() => return Err(error),
            _ => break,
        };
        bytes += record.encoded_len();
        records.push(record);
    }
    Ok(records)
}
