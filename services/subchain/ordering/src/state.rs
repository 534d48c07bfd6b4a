//! The replicated state, and what each journal entry does to it. No I/O, no clock and no rule, so
//! every replica computes the same blocks.
//!
//! The leader decides, looking at this state: which ids are new, which envelopes are rejected, where
//! blocks end. Each entry names the state that was looked at, and does nothing in any other. So an
//! entry that a deposed leader wrote late can neither double an envelope nor fork the chain.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use selvage_event::{ANCHOR_ID_PREFIX, Event};
use selvage_ledger::{BlockNumber, Hash, Tip, block, stamp};
use selvage_proto::{
    common::Block,
    selvage::v1::{
        Declaration,
        cross::Step,
        raft::{Accept, Admitted, Extent, Rejection, Seal, Snapshot},
    },
};
use tokio::time::Instant;

use crate::{Error, archive::id_of, cross::Book, level, rejection};

/// An envelope that is accepted and has no verdict yet.
pub(crate) struct Unsealed {
    pub(crate) admitted: Admitted,
    pub(crate) id: Arc<str>,
    pub(crate) event: Option<Event>,
    /// When this replica learned of it. Not replicated: only the batch timeout looks at it.
    pub(crate) since: Instant,
}

impl Unsealed {
    pub(crate) fn new(admitted: Admitted, namespace: &str, since: Instant) -> Self {
        let id = id_of(&admitted.envelope).into();
        Self { id, event: Event::read(&admitted.envelope, namespace), admitted, since }
    }

    pub(crate) fn envelope(&self) -> &Bytes {
        &self.admitted.envelope
    }

    pub(crate) fn nonce(&self) -> Option<&Hash> {
        self.event.as_ref()?.nonce.as_ref()
    }
}

/// Unsealed envelopes, oldest first, and found by id and nonce.
#[derive(Default)]
pub(crate) struct Backlog {
    queue: VecDeque<Arc<Unsealed>>,
    by_id: HashMap<Arc<str>, Arc<Unsealed>>,
    nonces: HashSet<Hash>,
    bytes: usize,
}

impl Backlog {
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Unsealed>> {
        self.queue.iter()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn push(&mut self, unsealed: Unsealed) {
        let unsealed = Arc::new(unsealed);
        self.bytes += unsealed.envelope().len();
        self.nonces.extend(unsealed.nonce());
        self.by_id.insert(Arc::clone(&unsealed.id), Arc::clone(&unsealed));
        self.queue.push_back(unsealed);
    }

    /// Removes those that `seal` rejects or puts in a block.
    fn remove(&mut self, seal: &Seal) {
        let mut in_blocks: u32 = seal.cuts.iter().map(|cut| cut.envelopes).sum();
        let mut places = 0..;
        self.queue.retain(|unsealed| {
            if !places.next().is_some_and(|place| seal.rejected.contains_key(&place)) {
                let Some(left) = in_blocks.checked_sub(1) else { return true };
                in_blocks = left;
            }
            self.bytes -= unsealed.envelope().len();
            self.by_id.remove(&unsealed.id);
            unsealed.nonce().map(|nonce| self.nonces.remove(nonce));
            false
        });
    }
}

/// What the next block builds on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Head {
    pub(crate) height: u64,
    pub(crate) hash: Hash,
    /// The newest block's encoded stamp.
    pub(crate) stamp: Bytes,
}

impl Head {
    pub(crate) fn of(block: &Block) -> Self {
        let header = block.header.clone().unwrap_or_default();
        let stamp = stamp::encoded(block).unwrap_or_default();
        Self { height: header.number + 1, hash: block::hash(&header), stamp }
    }

    pub(crate) fn tip(&self) -> Tip {
        Tip { next: BlockNumber::after(self.height), hash: Some(self.hash) }
    }
}

/// What a [`Seal`] adds to the archive.
pub(crate) struct Sealed {
    /// Each block, and the submitted envelopes that it starts with.
    pub(crate) blocks: Vec<(Block, Vec<Arc<Unsealed>>)>,
    pub(crate) rejections: Vec<Rejection>,
}

pub(crate) struct State {
    pub(crate) format_level: u32,
    pub(crate) head: Head,
    pub(crate) rejections: u64,
    /// How many envelopes were ever accepted.
    pub(crate) accepted: u64,
    /// How many entries the blocks hold.
    pub(crate) entries: u64,
    /// How many of those are other chains' heads.
    pub(crate) anchors: u64,
    pub(crate) backlog: Backlog,
    pub(crate) book: Book,
    /// The lockdown that REST switches. The declaration has another.
    pub(crate) lockdown: bool,
    pub(crate) declaration: Declaration,
}

impl State {
    pub(crate) fn new(genesis: &Block) -> Self {
        Self {
            format_level: 1,
            head: Head::of(genesis),
            rejections: 0,
            accepted: 0,
            entries: block::entries(genesis).len() as u64,
            anchors: 0,
            backlog: Backlog::default(),
            book: Book::default(),
            lockdown: false,
            declaration: Declaration::default(),
        }
    }

    pub(crate) fn is_locked_down(&self) -> bool {
        self.lockdown || self.declaration.lockdown
    }

    pub(crate) fn extent(&self) -> Extent {
        Extent { blocks: self.head.height, rejections: self.rejections }
    }

    /// The envelope with this id, if it is accepted and has no verdict yet.
    pub(crate) fn unsealed(&self, id: &str) -> Option<&Unsealed> {
        self.backlog.by_id.get(id).map(Arc::as_ref).or_else(|| self.book.held(id))
    }

    /// Whether such an envelope has this nonce.
    pub(crate) fn has_nonce(&self, nonce: &Hash) -> bool {
        self.backlog.nonces.contains(nonce) || self.book.has_nonce(nonce)
    }

    /// Returns whether it took effect.
    pub(crate) fn accept(&mut self, accept: Accept, namespace: &str, now: Instant) -> bool {
        if accept.after != self.accepted || self.is_locked_down() {
            return false;
        }
        self.accepted += accept.admitted.len() as u64;
        for admitted in accept.admitted {
            if let Some(free) = self.book.admit(Unsealed::new(admitted, namespace, now)) {
                self.backlog.push(free);
            }
        }
        true
    }

    /// Even a lockdown lets a decision in: its event is accepted already, and waits for the resume.
    pub(crate) fn cross(&mut self, step: Step, namespace: &str, now: Instant) {
        let is_recorded = !step.record.is_empty() && self.book.awaits(&step);
        let (envelope, received_micros) = (step.record.clone(), step.received_micros);
        if let Some(released) = self.book.step(step, now) {
            self.backlog.push(released);
        }
        if is_recorded {
            let record = Admitted { envelope, received_micros, ..Admitted::default() };
            self.accepted += 1;
            self.backlog.push(Unsealed::new(record, namespace, now));
        }
    }

    /// What `seal` makes, if it takes effect. Once that is stored, [`Self::advance`] follows.
    pub(crate) fn sealed(&self, seal: &Seal, namespace: &str) -> Result<Option<Sealed>, Error> {
        let current =
            seal.previous_hash == self.head.hash[..] && seal.rejections == self.rejections;
        if !current || self.is_locked_down() {
            return Ok(None);
        }
        let diverged =
            || Error::Inconsistent("the leader sealed other entries than this replica has");
        let reject = |(place, reason): (&u32, &String)| {
            let envelope = self.backlog.queue.get(*place as usize)?.envelope().clone();
            let whole =
                Rejection { envelope, reason: reason.clone(), time_micros: seal.time_micros };
            Some(if self.format_level >= level::REDACTED_REJECTIONS {
                rejection::redact(whole, namespace)
            } else {
                whole
            })
        };
        let rejections = seal.rejected.iter().map(reject).collect::<Option<_>>();

        let places = (0..).zip(self.backlog.iter());
        let mut passed = places.filter(|(place, _)| !seal.rejected.contains_key(place));
        let (mut blocks, mut previous) = (Vec::new(), self.head.hash);
        for (number, cut) in (self.head.height..).map(BlockNumber).zip(&seal.cuts) {
            let taken = passed.by_ref().take(cut.envelopes as usize);
            let submitted: Vec<_> = taken.map(|(_, unsealed)| Arc::clone(unsealed)).collect();
            let entries = submitted.iter().map(|it| it.envelope()).chain(&cut.additions).cloned();
            let unsigned = block::new(number, &previous, entries.collect());
            previous = Head::of(&unsigned).hash;
            if cut.hash != previous[..] {
                return Err(diverged());
            }
            blocks.push((Block { metadata: cut.metadata.clone(), ..unsigned }, submitted));
        }
        Ok(Some(Sealed { blocks, rejections: rejections.ok_or_else(diverged)? }))
    }

    pub(crate) fn advance(&mut self, seal: &Seal, sealed: &Sealed) {
        self.backlog.remove(seal);
        self.rejections += sealed.rejections.len() as u64;
        let blocks = sealed.blocks.iter().map(|(block, _)| block);
        self.entries += blocks.clone().map(|block| block::entries(block).len() as u64).sum::<u64>();
        let submitted = sealed.blocks.iter().flat_map(|(_, submitted)| submitted);
        self.anchors += submitted.filter(|it| it.id.starts_with(ANCHOR_ID_PREFIX)).count() as u64;
        if let Some(newest) = blocks.last() {
            self.head = Head::of(newest);
        }
    }

    /// A snapshot, but for the fields that are Raft's.
    pub(crate) fn snapshot(&self) -> Snapshot {
        let (held, untold) = self.book.snapshot();
        Snapshot {
            format_level: self.format_level,
            held,
            untold,
            anchors: self.anchors,
            extent: Some(self.extent()),
            head_hash: Bytes::copy_from_slice(&self.head.hash),
            head_stamp: self.head.stamp.clone(),
            accepted: self.accepted,
            entries: self.entries,
            unsealed: self.backlog.iter().map(|unsealed| unsealed.admitted.clone()).collect(),
            lockdown: self.lockdown,
            declaration: Some(self.declaration.clone()),
            ..Snapshot::default()
        }
    }

    pub(crate) fn restore(snapshot: Snapshot, namespace: &str, now: Instant) -> Self {
        let Extent { blocks, rejections } = snapshot.extent.unwrap_or_default();
        let hash = snapshot.head_hash[..].try_into().unwrap_or_default();
        let (mut backlog, read) = (Backlog::default(), |it| Unsealed::new(it, namespace, now));
        snapshot.unsealed.into_iter().map(read).for_each(|it| backlog.push(it));
        Self {
            format_level: level::stated(snapshot.format_level),
            head: Head { height: blocks, hash, stamp: snapshot.head_stamp },
            rejections,
            accepted: snapshot.accepted,
            entries: snapshot.entries,
            anchors: snapshot.anchors,
            backlog,
            book: Book::restore(snapshot.held, snapshot.untold, namespace, now),
            lockdown: snapshot.lockdown,
            declaration: snapshot.declaration.unwrap_or_default(),
        }
    }
}
