//! The term index, which finds the blocks that may have an exact erasable value.
//!
//! It divides the chain into *spans* of blocks. A span's pairs of a term and a block are spread over
//! [`PAGES`] records of a log, so a lookup reads one small record for each span, and an erasure
//! rewrites one segment. The index is derived from the value log, and is built again if it is damaged.
//! Every method performs blocking I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use bytes::Bytes;
use prost::Message;
use selvage_storage::{self as storage, Directory, Format, Log};

use super::{ValueStore, outline::outline_all};
use crate::Error;

const DIRECTORY: &str = "value-terms";
const FORMAT: Format = Format { name: "term index", magic: *b"SLVGTERM", version: 1 };
const SEGMENT_BYTES: u32 = 1 << 20;
const PAGES: u64 = 64;
/// A span ends once it has this many pairs, or this many blocks. Tests need several spans.
const SPAN_SIZE: u64 = if cfg!(test) { 8 } else { 1 << 16 };
/// How many records one step of the indexing reads.
const STEP_BLOCKS: u64 = 256;

pub(super) struct Terms {
    log: Log,
    /// The block after each stored span.
    ends: Vec<u64>,
    /// The pairs of the blocks that follow the stored spans, up to the block `next`.
    pending: BTreeSet<(u32, u64)>,
    next: u64,
}

/// The pairs of one span whose terms leave the same remainder.
#[derive(Clone, Message)]
struct Page {
    /// The block after the span.
    #[prost(uint64, tag = 1)]
    end: u64,
    #[prost(fixed32, repeated, tag = 2)]
    terms: Vec<u32>,
    /// For each term, how far its block is before `end`.
    #[prost(uint64, repeated, tag = 3)]
    distances: Vec<u64>,
}

impl Page {
    fn new(end: u64, pairs: impl IntoIterator<Item = (u32, u64)>) -> Self {
        let (terms, distances) = pairs.into_iter().map(|(term, block)| (term, end - block)).unzip();
        Self { end, terms, distances }
    }

    fn pairs(&self) -> impl Iterator<Item = (u32, u64)> {
        self.terms.iter().zip(&self.distances).map(|(term, distance)| (*term, self.end - distance))
    }
}

impl Terms {
    /// Opens the index in a `chain`'s directory, for a value log that has `blocks`. It starts empty
    /// if `is_suspect` is set, or if it is damaged or does not fit.
    pub(super) fn open(
        chain: &Directory,
        blocks: Range<u64>,
        is_suspect: bool,
    ) -> storage::Result<Self> {
        let directory = chain.join(DIRECTORY);
        let remove = |suffix: &str| {
            let _owner = directory.own()?;
            let names = directory.list()?;
            names.iter().filter(|it| it.ends_with(suffix)).try_for_each(|it| directory.remove(it))
        };
        // An interrupted rewrite leaves a draft, whose terms no later sweep would find.
        remove(".draft")?;
        match Self::load(&directory, blocks.start) {
            Ok(terms) if !is_suspect && terms.next <= blocks.end => Ok(terms),
            Err(newer @ storage::Error::Newer { .. }) => Err(newer),
            unusable => {
                drop(unusable);
                remove(".log")?;
                Self::load(&directory, blocks.start)
            }
        }
    }

    fn load(directory: &Directory, first_block: u64) -> storage::Result<Self> {
        let mut log = Log::open(directory, FORMAT)?.with_segment_bytes(SEGMENT_BYTES);
        let spans = log.reader().numbers().end / PAGES;
        // A crash may have left part of a span.
        log.truncate(spans * PAGES)?;
        let end = |span| Ok(page(&log, span * PAGES)?.end);
        let ends = (0..spans).map(end).collect::<storage::Result<Vec<_>>>()?;
        let next = ends.last().copied().unwrap_or(first_block);
        Ok(Self { log, ends, pending: BTreeSet::new(), next })
    }

    /// Returns the span that has `block`, as far as it is indexed, or `None` if `block` is not.
    pub(super) fn span(&self, block: u64) -> Option<Range<u64>> {
        let at = self.ends.partition_point(|end| *end <= block);
        let start = self.ends[..at].last().copied().unwrap_or(0);
        (block < self.next).then(|| start..self.ends.get(at).copied().unwrap_or(self.next))
    }

    /// Returns the first block that is not indexed.
    pub(super) fn end(&self) -> u64 {
        self.next
    }

    /// Returns the blocks that have `term`, in the span that has `block`.
    pub(super) fn blocks(&self, term: u32, block: u64) -> Result<Vec<u64>, Error> {
        let span = self.ends.partition_point(|end| *end <= block);
        if span == self.ends.len() {
            return Ok(self.pending.range((term, 0)..=(term, u64::MAX)).map(|it| it.1).collect());
        }
        let page = page(&self.log, span as u64 * PAGES + u64::from(term) % PAGES);
        Ok(page
            .map_err(Error::of_index)?
            .pairs()
            .filter(|it| it.0 == term)
            .map(|it| it.1)
            .collect())
    }

    fn store_span(&mut self) -> storage::Result<()> {
        let mut pages = vec![Vec::new(); PAGES as usize];
        self.pending.iter().for_each(|pair| pages[pair.0 as usize % PAGES as usize].push(*pair));
        for pairs in pages {
            self.log.append(&Page::new(self.next, pairs).encode_to_vec())?;
        }
        self.ends.push(self.next);
        self.pending.clear();
        self.log.sync()
    }

    /// Durably removes each pair of the blocks in `remaining` whose term is not listed there.
    fn retain(&mut self, remaining: &BTreeMap<u64, BTreeSet<u32>>) -> storage::Result<()> {
        let stays =
            |(term, block): &(u32, u64)| remaining.get(block).is_none_or(|it| it.contains(term));
        self.pending.retain(stays);
        let change = |_, record: &Bytes| {
            let old = Page::decode(record.clone()).ok()?;
            let new = Page::new(old.end, old.pairs().filter(stays));
            (new.terms.len() < old.terms.len()).then(|| new.encode_to_vec())
        };
        let mut next = 0;
        for block in remaining.keys() {
            let span = self.ends.partition_point(|end| end <= block) as u64;
            next = next.max(span * PAGES);
            while next < (span + 1).min(self.ends.len() as u64) * PAGES {
                next = self.log.rewrite_segment(next, change)?;
            }
        }
        Ok(())
    }
}

impl ValueStore {
    /// Indexes the terms of a few more blocks. Returns whether further blocks are waiting.
    pub(crate) fn index_terms(&self) -> Result<bool, Error> {
        let Some(files) = self.files.get() else { return Ok(false) };
        // The lock is held while the records are read, so that a sweep cannot miss their terms.
        let (mut terms, end) = (files.terms.write(), self.blocks().end);
        for block in terms.next..end.min(terms.next + STEP_BLOCKS) {
            let Some(found) = self.terms_of(block)? else { return Ok(false) };
            terms.pending.extend(found.into_iter().map(|term| (term, block)));
            terms.next = block + 1;
            let start = terms.ends.last().copied().unwrap_or(self.blocks().start);
            if (terms.pending.len() as u64).max(terms.next.saturating_sub(start)) >= SPAN_SIZE {
                // After a crash, the index must not reach further than the value log.
                files.log.read().sync()?;
                terms.store_span()?;
                break;
            }
        }
        Ok(terms.next < end)
    }

    /// Removes the terms of the values that `blocks` no longer have. Returns false if a damaged
    /// record must be repaired first.
    pub(super) fn sweep_terms(&self, blocks: impl Iterator<Item = u64>) -> Result<bool, Error> {
        let Some(files) = self.files.get() else { return Ok(true) };
        let blocks = Vec::from_iter(blocks);
        for blocks in blocks.chunks(STEP_BLOCKS as usize) {
            let (mut terms, mut remaining) = (files.terms.write(), BTreeMap::new());
            for &block in blocks {
                let Some(found) = self.terms_of(block)? else { return Ok(false) };
                remaining.insert(block, found);
            }
            terms.retain(&remaining).map_err(Error::of_index)?;
        }
        Ok(true)
    }

    /// Returns the terms of the values of `block`, or `None` if its record is damaged.
    fn terms_of(&self, block: u64) -> Result<Option<BTreeSet<u32>>, Error> {
        match self.record(block) {
            Err(error) if error.is_repairable() => Ok(None),
            record => {
                Ok(Some(outline_all(&record?).flat_map(|it| it.terms.into_owned()).collect()))
            }
        }
    }
}

fn page(log: &Log, number: u64) -> storage::Result<Page> {
    log.reader().decode(number)?.ok_or_else(|| log.reader().gap(number..number + 1))
}
