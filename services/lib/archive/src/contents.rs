//! The head of an archive, and [`Contents`], which is what an archive holds at one moment.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use selvage_proto::{MESSAGE_BYTES_MAX, selvage::v1::raft::Snapshot};

use crate::{
    Archive, Error, Kind, Pack, Result,
    codec::{self, Packed},
    object,
};

/// A head can be superseded between listing and reading it. This many are tried.
const HEAD_ATTEMPTS: usize = 4;

/// The part of an archive that is not in packs.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Head {
    pub(crate) genesis_hash: Bytes,
    /// For each [`Kind`], the records that followed the last pack.
    pub(crate) tails: [Pack; 2],
    pub(crate) state: Option<Snapshot>,
}

/// The stored form of a [`Head`].
#[derive(Message)]
pub(crate) struct StoredHead {
    #[prost(bytes = "bytes", tag = 1)]
    genesis_hash: Bytes,
    #[prost(message, optional, tag = 2)]
    blocks: Option<Packed>,
    #[prost(message, optional, tag = 3)]
    rejections: Option<Packed>,
    /// The encoded state, compressed.
    #[prost(bytes = "bytes", optional, tag = 4)]
    state: Option<Bytes>,
}

impl Head {
    /// Returns `None` if the head is larger than a reader accepts.
    pub(crate) fn compress(&self) -> Option<StoredHead> {
        let [blocks, rejections] = Kind::ALL.map(|it| self.tails[it as usize].compress(it));
        let (blocks, rejections) = (Some(blocks?), Some(rejections?));
        let state = self.state.as_ref().map(Message::encode_to_vec);
        let fits = state.as_ref().is_none_or(|state| state.len() <= MESSAGE_BYTES_MAX);
        let state = state.as_deref().map(codec::compress);
        fits.then(|| StoredHead {
            genesis_hash: self.genesis_hash.clone(),
            blocks,
            rejections,
            state,
        })
    }

    fn expand(StoredHead { genesis_hash, blocks, rejections, state }: StoredHead) -> Option<Self> {
        let state = match state {
            Some(state) => Some(
                Snapshot::decode(Bytes::from(codec::expand(&state, MESSAGE_BYTES_MAX)?)).ok()?,
            ),
            None => None,
        };
        Some(Self { genesis_hash, tails: [blocks?.expand()?, rejections?.expand()?], state })
    }
}

/// What an archive holds at one moment: its newest head, and its packs.
///
/// A writer creates packs before the head that follows them. So after an interruption, the packs
/// can reach further than the head says. They count all the same.
#[derive(Clone)]
pub struct Contents {
    pub(crate) archive: Arc<Archive>,
    /// The generations of the heads, oldest first.
    pub(crate) generations: Vec<u64>,
    pub(crate) head: Arc<Head>,
    /// For each [`Kind`], how many records are in packs.
    pub(crate) packed: [u64; 2],
    /// For each [`Kind`], the last record of the packs that the head does not cover, and its number.
    beyond_head: [Option<(u64, Bytes)>; 2],
}

impl Archive {
    /// Reads what the archive holds now.
    pub fn contents(self: &Arc<Self>) -> Result<Contents> {
        self.noting_outage(self.newest_head().and_then(|(all, head)| self.with_packs(all, head)))
    }

    /// Reads what the archive holds without its head, which may be damaged.
    pub fn salvage(self: &Arc<Self>) -> Result<Contents> {
        self.with_packs(Vec::new(), Arc::default())
    }

    fn newest_head(&self) -> Result<(Vec<u64>, Arc<Head>)> {
        let (heads, mut newest) = (self.heads(), 0);
        for _ in 0..HEAD_ATTEMPTS {
            let generations = object::numbers(&heads, None)?;
            let Some(&generation) = generations.last() else { return Ok(Default::default()) };
            newest = generation;
            let known = self.head.lock().clone().filter(|(known, _)| *known == newest);
            let head = match known {
                Some((_, head)) => Some(head),
                None => object::read(&heads, newest, Head::expand)?.map(Arc::new),
            };
            if let Some(head) = head {
                *self.head.lock() = Some((newest, Arc::clone(&head)));
                return Ok((generations, head));
            }
        }
        Err(Error::Raced(heads.url_of(&object::name(newest + 1))))
    }

    fn with_packs(self: &Arc<Self>, generations: Vec<u64>, head: Arc<Head>) -> Result<Contents> {
        let mut packed = head.tails.each_ref().map(|tail| tail.first);
        let mut beyond_head = [None, None];
        for (kind, packed) in Kind::ALL.into_iter().zip(&mut packed) {
            if let Some(&last) = object::numbers(&self.packs(kind), packed.checked_sub(1))?.last() {
                let pack = self.download(kind, last)?;
                *packed = pack.end();
                beyond_head[kind as usize] =
                    pack.records.last().map(|it| (pack.end() - 1, Bytes::copy_from_slice(it)));
            }
        }
        Ok(Contents { archive: Arc::clone(self), generations, head, packed, beyond_head })
    }
}

impl Contents {
    /// Returns the archive.
    pub fn archive(&self) -> &Arc<Archive> {
        &self.archive
    }

    /// Returns whether nothing has been written to the archive.
    pub fn is_empty(&self) -> bool {
        self.generations.is_empty() && self.packed == [0, 0]
    }

    /// Fails if the archive has packs but no head, so that its newest records may be lost.
    pub fn require_head(&self) -> Result<()> {
        match self.generations.is_empty() && !self.is_empty() {
            true => Err(Error::Missing(self.archive.heads().url_of("*"))),
            false => Ok(()),
        }
    }

    /// Fails if the head names another block 0 than the one with this hash.
    pub fn require_chain(&self, genesis_hash: &[u8]) -> Result<()> {
        match self.generations.is_empty() || self.head.genesis_hash == genesis_hash {
            true => Ok(()),
            false => Err(Error::Foreign(self.archive.url().into(), "another chain")),
        }
    }

    /// Returns the chain's state at the last commit, if there has been one.
    pub fn state(&self) -> Option<&Snapshot> {
        self.head.state.as_ref()
    }

    /// Returns a height up to which every erasure has been carried out in the archive.
    pub fn purged_height(&self) -> u64 {
        // An older head may hold the values of events that were pending then.
        let state = self.state().filter(|_| self.generations.len() == 1);
        state.and_then(|state| state.extent).map_or(0, |extent| extent.blocks)
    }

    /// Returns how many records of `kind` are in packs. Only those stay where they are for ever.
    pub fn packed(&self, kind: Kind) -> u64 {
        self.packed[kind as usize]
    }

    /// Returns how many records of `kind` the archive holds.
    pub fn count(&self, kind: Kind) -> u64 {
        self.packed(kind).max(self.head.tails[kind as usize].end())
    }

    /// Reads record `number`, or returns `None` if it is past the end.
    pub fn read(&self, kind: Kind, number: u64) -> Result<Option<Bytes>> {
        match number < self.packed(kind) {
            true => self.archive.read(kind, number, |_| true).map(Some),
            false => Ok(self.head.tails[kind as usize].get(number).cloned()),
        }
    }

    /// Returns the URL of the object that holds record `number`, which has just been read.
    pub fn url_of(&self, kind: Kind, number: u64) -> String {
        match self.generations.last().filter(|_| number >= self.packed(kind)) {
            Some(generation) => self.archive.heads().url_of(&object::name(*generation)),
            None => self.archive.url_of(kind, number),
        }
    }

    /// Returns the last record of the head, and of any packs that reach further, with their
    /// numbers. If a chain has these records, the archive is a prefix of it. It reads the bucket only
    /// for a record that the head covers, so a failure never hides one that is beyond the head.
    pub fn last_records(&self, kind: Kind) -> Result<Vec<(u64, Bytes)>> {
        let (tail, count) = (&self.head.tails[kind as usize], self.count(kind));
        let mut last = Vec::from_iter(tail.records.last().map(|it| (tail.end() - 1, it.clone())));
        last.extend(self.beyond_head[kind as usize].clone());
        if count > 0 && last.is_empty() {
            last.extend(self.read(kind, count - 1)?.map(|record| (count - 1, record)));
        }
        Ok(last)
    }
}
