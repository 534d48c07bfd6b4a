//! What is final: blocks, rejections, and an index to both.
//!
//! Only committed verdicts come here, so the archive may run ahead of the applied state, as it
//! does after a restart and during a catch-up. Adding what it has already changes nothing. It is
//! synced only for a snapshot: until then the journal can make it again. Every call blocks.

mod damage;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use prost::Message;
use selvage_event::Event;
use selvage_ledger::{BlockNumber, Hash, Height, block, envelope};
use selvage_proto::{
    common::Block,
    selvage::v1::raft::{Backfill, Extent, Rejection},
};
use selvage_storage::{self as storage, BlockReader, BlockStore, Format, Index, Log, LogReader};
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use crate::{
    Error, Found, Verdict,
    rejection::{Summary, redact_record},
    setup::Setup,
    stamp,
    state::{Head, Unsealed},
};

pub(crate) use self::damage::{Damage, Store};

pub(crate) const REJECTIONS: Format =
    Format { name: "rejection log", magic: *b"SLVGREJS", version: 1 };
/// About 10 MiB of index, for the times when no snapshot saves it: rebuilding and catching up.
const UNSAVED_PAIRS_MAX: usize = 400_000;
/// How many bytes of blocks or rejections one call reads. Each stalled reader holds that much.
const READ_BYTES_MAX: usize = 256 << 10;

/// What the index finds. The numbers are part of its format.
#[derive(Clone, Copy)]
enum By {
    Id = 0,
    Entity = 1,
    Nonce = 2,
    BlockHash = 3,
}

impl By {
    /// Nobody can make names collide in numbers, as the hash is a cryptographic one.
    fn key(self, name: impl AsRef<[u8]>) -> u64 {
        let hash = Sha256::new_with_prefix([self as u8]).chain_update(name).finalize();
        u64::from_le_bytes(std::array::from_fn(|byte| hash[byte]))
    }
}

/// A position is a block's number above an entry's index, or a rejection's number with this bit.
const REJECTED: u64 = 1 << 63;
const INDEX_BITS: u32 = 24;

fn position(Height { block, index }: Height) -> u64 {
    block.0.min((REJECTED >> INDEX_BITS) - 1) << INDEX_BITS
        | u64::from(index.min((1 << INDEX_BITS) - 1))
}

fn height(position: u64) -> Height {
    Height::new(BlockNumber(position >> INDEX_BITS), (position % (1 << INDEX_BITS)) as u32)
}

pub(crate) struct Archive {
    store: BlockStore,
    blocks: BlockReader,
    /// Locked for writing only to redact them.
    rejections: RwLock<Log>,
    rejection_reader: LogReader,
    index: Index,
    /// The newest block. Whoever adds to the archive holds this until that is indexed.
    head: Mutex<Head>,
    /// The block that was last looked into. Neighbouring entries tend to be sought together.
    recent: Mutex<Arc<Block>>,
    namespace: String,
    /// What reads have found and nothing has mended yet, by file.
    pub(crate) damage: watch::Sender<BTreeMap<PathBuf, Damage>>,
}

impl Archive {
    /// Opens it, and indexes what came after the last checkpoint: everything, if the index is lost.
    pub(crate) fn open(setup: &Setup, distrust_index: bool) -> Result<Self, Error> {
        let (directory, genesis) = (&setup.directory, setup.identity.genesis());
        let store = BlockStore::open(&directory.join("blocks"))?;
        let blocks = store.reader();
        match blocks.read(BlockNumber::GENESIS)? {
            None => store.append(genesis)?,
            Some(stored) if stored.header == genesis.header => {}
            Some(_) => return Err(Error::OtherChain(directory.path().into())),
        }
        let rejections = Log::open(&directory.join("rejections"), REJECTIONS)?;
        // Their ids would count as new, and could get a second verdict.
        if let oldest @ 1.. = rejections.reader().numbers().start {
            return Err(rejections.reader().gap(0..oldest).into());
        }
        let stored = [store.height(), rejections.reader().numbers().end];

        let place = directory.join("index");
        let fits = |index: &Index| index.covered().iter().zip(&stored).all(|(it, end)| it <= end);
        let index = match Index::open(&place) {
            Ok(index) if fits(&index) && !distrust_index => index,
            Err(newer @ storage::Error::Newer { .. }) => return Err(newer.into()),
            unusable => {
                drop(unusable);
                tracing::warn!(chain = setup.name, "the index is damaged; rebuilding it");
                Index::clear(&place)?;
                Index::open(&place)?
            }
        };
        let head = Mutex::new(Head::of(&blocks.last()?.unwrap_or_default()));
        let namespace = setup.identity.namespace().into();
        let (rejection_reader, rejections) = (rejections.reader().clone(), RwLock::new(rejections));
        let archive = Self {
            store,
            blocks,
            rejections,
            rejection_reader,
            index,
            head,
            recent: Mutex::default(),
            namespace,
            damage: watch::Sender::default(),
        };
        archive.index_the_rest()?;
        Ok(archive)
    }

    fn index_the_rest(&self) -> Result<(), Error> {
        let mut done = match self.index.covered()[..] {
            [blocks, rejections] => Extent { blocks, rejections },
            _ => Extent::default(),
        };
        loop {
            if let Some(block) = self.blocks.read(BlockNumber::after(done.blocks))? {
                self.index_block(&block, &Head::of(&block), &[]);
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

    /// Adds a block, and returns whether it is new. `read` is any number of its first entries, which
    /// then need not be decoded again.
    pub(crate) fn add_block(&self, block: &Block, read: &[Arc<Unsealed>]) -> Result<bool, Error> {
        let mut head = self.head.lock();
        let fits = match self.blocks.read(block::number(block))? {
            Some(stored) if stored == *block => return Ok(false),
            Some(_) => false,
            None => head.tip().check_header(block).is_ok(),
        };
        if !fits {
            return Err(Error::Inconsistent("the block store and the journal have other blocks"));
        }
        self.store.append(block)?;
        *head = Head::of(block);
        self.index_block(block, &head, read);
        Ok(true)
    }

    /// Adds rejections that are numbered from `first`, and returns how many are new.
    pub(crate) fn add_rejections(&self, first: u64, all: &[Rejection]) -> Result<usize, Error> {
        let _adding = self.head.lock();
        let known = self.extent().rejections.checked_sub(first);
        let known = known.ok_or(Error::Inconsistent("rejections are missing"))?;
        let new = all.get(known as usize..).unwrap_or_default();
        for rejection in new {
            let number = self.rejections.read().append(&rejection.encode_to_vec())?;
            self.index_rejection(number, rejection);
        }
        Ok(new.len())
    }

    /// Durably removes the text from the rejections that still have theirs.
    ///
    /// If other replicas `can_mend` a damaged segment, it is left to them, and loses its text then.
    pub(crate) fn redact_rejections(&self, can_mend: bool) -> Result<(), Error> {
        let redact = |record: Option<&Bytes>| match record {
            None if can_mend => None,
            _ => redact_record(record, &self.namespace),
        };
        Ok(self.rejections.write().rewrite(redact)?)
    }

    /// The next part of what a replica that `has` so much lacks to have all that is `wanted`.
    pub(crate) fn backfill(&self, has: Extent, wanted: Extent) -> Result<Backfill, Error> {
        Ok(Backfill {
            blocks: self.blocks(has.blocks..wanted.blocks)?,
            first_rejection: has.rejections,
            rejections: read_some(has.rejections..wanted.rejections, |n| self.rejection(n))?,
        })
    }

    pub(crate) fn add_backfill(&self, backfill: &Backfill) -> Result<(), Error> {
        // A restart may have undone the part before. The answer tells the leader where to go on.
        let (has, first_block) = (self.extent(), backfill.blocks.first().map(Head::of));
        if backfill.first_rejection > has.rejections
            || first_block.is_some_and(|first| first.height > has.blocks + 1)
        {
            return Ok(());
        }
        backfill.blocks.iter().try_for_each(|block| self.add_block(block, &[]).map(drop))?;
        if !backfill.rejections.is_empty() {
            self.add_rejections(backfill.first_rejection, &backfill.rejections)?;
        }
        if self.index.unsaved() > UNSAVED_PAIRS_MAX { self.sync() } else { Ok(()) }
    }

    /// Makes everything so far durable, without holding up those who add or read.
    pub(crate) fn sync(&self) -> Result<(), Error> {
        let indexed = {
            let _nobody_adding = self.head.lock();
            self.extent()
        };
        self.sync_records()?;
        self.checkpoint(indexed)
    }

    /// As [`Self::sync`], without the index.
    pub(crate) fn sync_records(&self) -> Result<(), Error> {
        self.store.sync()?;
        Ok(self.rejections.read().sync()?)
    }

    fn checkpoint(&self, indexed: Extent) -> Result<(), Error> {
        self.index.checkpoint(vec![indexed.blocks, indexed.rejections]).map_err(|error| match error
        {
            storage::Error::Corrupt { .. } => Error::Index(error),
            _ => error.into(),
        })
    }

    pub(crate) fn block(&self, number: BlockNumber) -> Result<Option<Block>, Error> {
        self.noting_damage(Store::Blocks, number.0, self.blocks.read(number))
    }

    /// The block that holds the entry at `at`, or an empty one if there is none.
    fn block_at(&self, at: Height) -> Result<Arc<Block>, Error> {
        let recent = Arc::clone(&self.recent.lock());
        if recent.header.as_ref().is_some_and(|header| header.number == at.block.0) {
            return Ok(recent);
        }
        let block = Arc::new(self.block(at.block)?.unwrap_or_default());
        *self.recent.lock() = Arc::clone(&block);
        Ok(block)
    }

    /// The first few of these blocks, as far as they exist.
    pub(crate) fn blocks(&self, numbers: impl Iterator<Item = u64>) -> Result<Vec<Block>, Error> {
        read_some(numbers, |number| self.block(BlockNumber(number)))
    }

    pub(crate) fn block_by_hash(&self, hash: &Hash) -> Result<Option<Block>, Error> {
        let numbers = self.positions(By::BlockHash.key(hash), 0, usize::MAX)?;
        first(numbers, |number| {
            Ok(self.block(BlockNumber(number))?.filter(|it| Head::of(it).hash == *hash))
        })
    }

    /// The entry with this id, if a block has one, and then its rejections, oldest first.
    pub(crate) fn records(&self, id: &str) -> Result<Vec<Found>, Error> {
        let mut records = Vec::new();
        for position in self.positions(By::Id.key(id), 0, usize::MAX)? {
            let found = if position & REJECTED == 0 {
                let at = height(position);
                let envelope = entry(&*self.block_at(at)?, at).cloned();
                envelope.map(|envelope| Found { envelope, verdict: Verdict::Ordered(at) })
            } else {
                let rejection = self.rejection(position ^ REJECTED)?;
                rejection.map(|it| Found {
                    envelope: it.envelope,
                    verdict: Verdict::Rejected(it.reason),
                })
            };
            records.extend(found.filter(|found| id_of(&found.envelope) == id));
        }
        Ok(records)
    }

    /// Whether a rejection may have this id. It reads the index alone.
    pub(crate) fn may_have_rejected(&self, id: &str) -> bool {
        self.rejection_reader.numbers().end > 0
            && !self.positions(By::Id.key(id), REJECTED, 1).is_ok_and(|found| found.is_empty())
    }

    /// The verdicts on the first of `ids`, as far as they follow the entry at `at` in its block and
    /// are `wanted`.
    pub(crate) fn following(
        &self,
        at: Height,
        ids: &[String],
        wanted: impl Fn(&str, &Found) -> bool,
    ) -> Result<Vec<Verdict>, Error> {
        let block = self.block_at(at)?;
        let entries = (0..).zip(block::entries(&block)).skip(at.index as usize + 1);
        let verdict = |((index, entry), id): ((u32, &Bytes), &String)| {
            let verdict = Verdict::Ordered(Height::new(at.block, index));
            let found = Found { envelope: entry.clone(), verdict };
            (id_of(entry) == id && wanted(id, &found)).then_some(found.verdict)
        };
        Ok(entries.zip(ids).map_while(verdict).collect())
    }

    /// The time of the newest verdict on an event with this nonce.
    pub(crate) fn nonce_used_micros(&self, nonce: &Hash) -> Result<Option<u64>, Error> {
        let positions = self.positions(By::Nonce.key(nonce), 0, usize::MAX)?;
        let (ordered, rejected) =
            positions.split_at(positions.partition_point(|it| *it < REJECTED));
        let has_it = |event: Option<Event>| event.is_some_and(|event| event.nonce == Some(*nonce));
        let ordered = first(ordered.iter().rev(), |position| {
            let at = height(*position);
            let block = self.block_at(at)?;
            Ok(stamp(&block).filter(|_| has_it(self.event(&block, at))).map(|it| it.time_micros))
        })?;
        let rejected = first(rejected.iter().rev(), |position| {
            let is_meant = |it: &Rejection| self.nonce(it) == Some(*nonce);
            Ok(self.rejection(position ^ REJECTED)?.filter(is_meant).map(|it| it.time_micros))
        })?;
        Ok(ordered.max(rejected))
    }

    pub(crate) fn trace(
        &self,
        entity: &str,
        after: Option<Height>,
        limit: usize,
    ) -> Result<Vec<(Height, Event)>, Error> {
        let mut events = Vec::new();
        let mut start = after.map_or(0, |after| position(after) + 1);
        loop {
            let positions = self.positions(By::Entity.key(entity), start, limit - events.len())?;
            let Some(last) = positions.last() else { return Ok(events) };
            start = last + 1;
            for at in positions.into_iter().map(height) {
                let block = self.block_at(at)?;
                // A copy, so that the page does not keep whole blocks in memory.
                let copied = |it: Event| Event { json: Bytes::copy_from_slice(&it.json), ..it };
                let event = self.event(&block, at).filter(|event| event.entity == entity);
                events.extend(event.map(|event| (at, copied(event))));
            }
        }
    }

    fn event(&self, block: &Block, at: Height) -> Option<Event> {
        Event::read(entry(block, at)?, &self.namespace)
    }

    fn rejection(&self, number: u64) -> Result<Option<Rejection>, Error> {
        self.noting_damage(Store::Rejections, number, self.rejection_reader.decode(number))
    }

    fn nonce(&self, rejection: &Rejection) -> Option<Hash> {
        Summary::of(&rejection.envelope, &self.namespace).nonce()
    }

    /// Where `key` may be.
    fn positions(&self, key: u64, start: u64, limit: usize) -> Result<Vec<u64>, Error> {
        self.index.values(key, start, limit).map_err(Error::Index)
    }

    fn index_block(&self, block: &Block, head: &Head, read: &[Arc<Unsealed>]) {
        let number = block::number(block);
        let mut pairs = vec![(By::BlockHash.key(head.hash), number.0)];
        let mut add = |index: usize, id: &str, event: Option<&Event>| {
            let at = position(Height::new(number, index as u32));
            pairs.push((By::Id.key(id), at));
            if let Some(event) = event {
                pairs.push((By::Entity.key(&event.entity), at));
                pairs.extend(event.nonce.map(|nonce| (By::Nonce.key(nonce), at)));
            }
        };
        for (index, entry) in block::entries(block).iter().enumerate() {
            match read.get(index) {
                Some(read) => add(index, &read.id, read.event.as_ref()),
                None => add(index, id_of(entry), Event::read(entry, &self.namespace).as_ref()),
            }
        }
        self.index.insert(&pairs);
    }

    fn index_rejection(&self, number: u64, rejection: &Rejection) {
        let mut keys = vec![By::Id.key(id_of(&rejection.envelope))];
        keys.extend(self.nonce(rejection).map(|nonce| By::Nonce.key(nonce)));
        self.index.insert(&Vec::from_iter(keys.into_iter().map(|key| (key, REJECTED | number))));
    }
}

pub(crate) fn id_of(entry: &[u8]) -> &str {
    envelope::scan(entry).map_or("", |scanned| scanned.tx_id.0)
}

fn entry(block: &Block, at: Height) -> Option<&Bytes> {
    block::entries(block).get(at.index as usize)
}

/// What `check` makes of the first candidate that it does not pass over.
fn first<C, T>(
    candidates: impl IntoIterator<Item = C>,
    check: impl Fn(C) -> Result<Option<T>, Error>,
) -> Result<Option<T>, Error> {
    candidates.into_iter().find_map(|candidate| check(candidate).transpose()).transpose()
}

fn read_some<M: Message>(
    mut numbers: impl Iterator<Item = u64>,
    read: impl Fn(u64) -> Result<Option<M>, Error>,
) -> Result<Vec<M>, Error> {
    let (mut records, mut bytes) = (Vec::new(), 0);
    while bytes < READ_BYTES_MAX
        && let Some(number) = numbers.next()
    {
        // What comes before a damaged record is given out. The next read starts there, and fails.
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
