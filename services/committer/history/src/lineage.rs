//! Follows the links between entities, breadth first, only as far as a page needs.
//!
//! A link is an input of a committed event that has not been corrected. The order of the links
//! depends only on the chain, so a page is named by the number of links before it.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use selvage_api::Direction;
use selvage_event::inputs_of;
use selvage_ledger::Hash;

use crate::{
    corrections, filter,
    keys::{self, Term},
    postings::{self, WINDOW},
    reader,
    record::{self, Record},
    store::{Error, Order, Row, Snapshot},
};

/// The memory that one walk may take, and that all paused walks may take together.
pub(crate) const WALK_BYTES_MAX: usize = 64 << 20;
/// The memory that a reached entity takes, beside its id.
const ENTITY_BYTES: usize = 80;
const PAUSED_WALKS_MAX: usize = 64;
/// How many entities are opened at a time, and how many events are read at a time.
const READ_MAX: usize = 256;
/// How many of an entity's posting lists are read at a time.
const READ_ROWS: usize = 16;

/// Everything that the links of a walk depend on.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Start {
    pub(crate) entity: String,
    pub(crate) direction: Direction,
    /// The walk neither lists nor passes through an entity without one of these prefixes.
    pub(crate) entity_prefixes: Option<Vec<String>>,
    /// The hash of the last block that the walk covers, and the number of events up to its end.
    pub(crate) head: (Hash, u64),
}

/// A link, as the walk followed it. Its ends are indexes into [`Walk::entities`].
pub(crate) struct Link {
    pub(crate) near: usize,
    pub(crate) far: usize,
    /// The event that lists the input.
    pub(crate) sequence: u64,
    /// Whether no earlier link reaches `far`.
    pub(crate) is_first: bool,
}

/// A breadth-first search that can be continued.
pub(crate) struct Walk {
    start: Start,
    /// The id and the depth of each entity reached so far, beginning with the start.
    pub(crate) entities: Vec<(Arc<str>, u64)>,
    pub(crate) links: Vec<Link>,
    indexes: HashMap<Arc<str>, usize>,
    /// How many of `entities` have been made sources.
    opened: usize,
    sources: VecDeque<Source>,
    /// Events that have been read but not yet followed, each with the entity that led to it.
    pending: VecDeque<(usize, Record)>,
    entity_bytes: usize,
}

/// The events that link one entity to others, as far as they have been read from its posting lists.
struct Source {
    entity: usize,
    sequences: VecDeque<u64>,
    /// The keys of the lists that are yet to be read.
    unread: Option<Range<Vec<u8>>>,
}

/// The walks whose clients have further pages to fetch, oldest first. Without its walk, a page has
/// to follow the links of all earlier pages again.
#[derive(Default)]
pub(crate) struct PausedWalks(Mutex<VecDeque<(usize, Walk)>>);

impl PausedWalks {
    /// Takes the walk from `start`, or begins a new one.
    pub(crate) fn take(&self, start: Start) -> Walk {
        let mut walks = self.0.lock();
        let paused = walks.iter().position(|(_, walk)| walk.start == start);
        paused.and_then(|at| walks.remove(at)).map_or_else(|| Walk::new(start), |(_, walk)| walk)
    }

    /// Keeps `walk`, and forgets the oldest ones if there is no room.
    pub(crate) fn keep(&self, walk: Walk) {
        let (bytes, mut walks) = (walk.bytes() + walk.buffered_bytes(), self.0.lock());
        walks.push_back((bytes, walk));
        let is_full = |walks: &VecDeque<(usize, Walk)>| {
            walks.len() > PAUSED_WALKS_MAX
                || walks.iter().map(|(bytes, _)| bytes).sum::<usize>() > WALK_BYTES_MAX
        };
        while walks.len() > 1 && is_full(&walks) {
            walks.pop_front();
        }
    }
}

impl Walk {
    pub(crate) fn new(start: Start) -> Self {
        let first: Arc<str> = start.entity.as_str().into();
        Self {
            start,
            entities: vec![(Arc::clone(&first), 0)],
            links: Vec::new(),
            indexes: HashMap::from_iter([(first, 0)]),
            opened: 0,
            sources: VecDeque::new(),
            pending: VecDeque::new(),
            entity_bytes: 0,
        }
    }

    /// Returns how many links lead from the start up to and including `link`.
    pub(crate) fn depth(&self, link: &Link) -> u64 {
        self.entities[link.near].1 + 1
    }

    fn bytes(&self) -> usize {
        self.entity_bytes + size_of_val(&self.links[..])
    }

    fn buffered_bytes(&self) -> usize {
        let events = self.pending.iter().map(|(_, it)| it.json.as_ref().map_or(0, |it| it.len()));
        events.chain(self.sources.iter().map(|it| size_of::<u64>() * it.sequences.len())).sum()
    }

    /// Continues until the walk has `count` links, or one beyond `depth`, or all that there are.
    /// Returns `false` if it would outgrow [`WALK_BYTES_MAX`] before that.
    pub(crate) async fn extend(
        &mut self,
        snapshot: &Snapshot,
        count: usize,
        depth: u64,
    ) -> Result<bool, Error> {
        while self.links.len() < count && self.links.last().is_none_or(|it| self.depth(it) <= depth)
        {
            if self.bytes() > WALK_BYTES_MAX {
                return Ok(false);
            } else if let Some((near, record)) = self.pending.pop_front() {
                self.follow(snapshot, near, record).await?;
            } else if !self.sources.is_empty() {
                self.read_events(snapshot).await?;
            } else if self.opened < self.entities.len() {
                self.open(snapshot).await?;
            } else {
                break;
            }
        }
        Ok(true)
    }

    /// Makes the next entities sources, and reads the first lists of each.
    async fn open(&mut self, snapshot: &Snapshot) -> Result<(), Error> {
        let opened = self.opened..self.entities.len().min(self.opened + READ_MAX);
        let term = match self.start.direction {
            Direction::Forward => Term::input,
            Direction::Back => Term::made,
        };
        let events = self.start.head.1;
        let ranges = self.entities[opened.clone()].iter().map(|(id, _)| term(id).keys(0..events));
        let ranges = Vec::from_iter(ranges);
        let found = snapshot.scan(ranges.clone(), Order::Ascending, READ_ROWS).await?;
        self.opened = opened.end;
        for ((entity, keys), rows) in opened.zip(ranges).zip(found) {
            let mut source = Source { entity, sequences: VecDeque::new(), unread: None };
            source.extend(keys, &rows, events)?;
            self.sources.push_back(source);
        }
        Ok(())
    }

    /// Reads the next events of the sources, in order, and keeps those that are not corrected.
    async fn read_events(&mut self, snapshot: &Snapshot) -> Result<(), Error> {
        let (events, mut taken) = (self.start.head.1, Vec::new());
        while taken.len() < READ_MAX
            && let Some(source) = self.sources.front_mut()
        {
            if let Some(sequence) = source.sequences.pop_front() {
                taken.push((source.entity, sequence));
            } else if let Some(keys) = source.unread.take() {
                let rows = snapshot.scan_one(keys.clone(), Order::Ascending, READ_ROWS).await?;
                source.extend(keys, &rows, events)?;
            } else {
                self.sources.pop_front();
            }
        }
        let sequences = Vec::from_iter(taken.iter().map(|(_, sequence)| *sequence));
        let corrected = corrections::corrected_by(snapshot, &sequences, events).await?;
        let needs_inputs = self.start.direction == Direction::Back;
        let records = reader::records(snapshot, sequences, needs_inputs).await?;
        for (near, sequence) in taken {
            if !corrected.contains_key(&sequence) {
                self.pending.push_back((near, records[&sequence].clone()));
            }
        }
        Ok(())
    }

    /// Adds the links that the event `record` gives the entity `near`.
    async fn follow(
        &mut self,
        snapshot: &Snapshot,
        near: usize,
        record: Record,
    ) -> Result<(), Error> {
        let sequence = record.sequence;
        if self.start.direction == Direction::Forward {
            self.link(near, &record.entity, sequence);
            return Ok(());
        }
        let Record { json, entity, .. } = reader::with_json(snapshot, record).await?;
        let event = json.as_deref().and_then(record::parse).ok_or_else(reader::not_json)?;
        let mut listed = HashSet::default();
        for input in inputs_of(&event) {
            if record::is_link(input, &entity) && listed.insert(input) {
                self.link(near, input, sequence);
            }
        }
        Ok(())
    }

    fn link(&mut self, near: usize, id: &str, sequence: u64) {
        if !filter::has_prefix(id, self.start.entity_prefixes.as_deref()) {
            return;
        }
        let known = self.indexes.get(id).copied();
        let far = known.unwrap_or(self.entities.len());
        if known.is_none() {
            let (id, depth): (Arc<str>, _) = (id.into(), self.entities[near].1 + 1);
            self.entity_bytes += ENTITY_BYTES + id.len();
            self.indexes.insert(Arc::clone(&id), far);
            self.entities.push((id, depth));
        }
        self.links.push(Link { near, far, sequence, is_first: known.is_none() });
    }
}

impl Source {
    /// Takes the `rows` that a read of `keys` gave, up to the chain's first `events` events.
    fn extend(&mut self, keys: Range<Vec<u8>>, rows: &[Row], events: u64) -> Result<(), Error> {
        for (at, row) in rows.iter().enumerate() {
            let sequences = postings::decode(row)?.into_iter().map(|it| it.sequence);
            self.sequences.extend(sequences.filter(|sequence| *sequence < events));
            // Long lists are left for later, so that many open sources take little memory.
            if at + 1 == READ_ROWS || self.sequences.len() >= WINDOW as usize {
                self.unread = Some(keys::successor(&row.key)..keys.end);
                break;
            }
        }
        Ok(())
    }
}
