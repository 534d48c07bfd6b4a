//! Turns a batch of blocks into the rows that index it. It performs no I/O.

use std::collections::BTreeMap;

use foldhash::HashMap;
use selvage_event::{Content, Event, inputs_of, json::Json, limits::ENTITY_CHARS_MAX};
use selvage_ledger::{Status, block, stamp};
use selvage_proto::common::Block;

use crate::{
    details,
    entity::{self, State, Step},
    keys::{self, Term, Time},
    postings::{self, Posting},
    record::{self, DAY_MICROS, Record},
    store::{Position, Row, UnfinishedBlock, Write},
};

/// A batch ends with the entry that takes it to this many terms of details and inputs, even within
/// a block. That bounds the batch's memory.
const BATCH_TERMS_MAX: usize = 500_000;
/// A batch with fewer events is small, and its posting lists are merged with others later.
const SMALL_BATCH_EVENTS: usize = 512;
/// The posting lists of small batches are merged once they hold this many postings together.
const MERGE_POSTINGS: usize = 50_000;
/// A term's lists in one window are merged only if there are at least this many.
const MERGE_ROWS_MIN: usize = 3;

/// The events of consecutive blocks, parsed but not yet folded into their entities.
pub(crate) struct Batch {
    /// The position that the batch continues.
    base: Position,
    /// One row for each block, which holds the number of events so far and the block's hash.
    blocks: Vec<Row>,
    /// The block after those, if some of its entries are in this batch or in earlier ones.
    unfinished: Option<UnfinishedBlock>,
    records: Vec<Record>,
    /// For each record, the time from which a read with `as_of` sees it.
    known_at: Vec<i64>,
    /// The index and the `corrects` of each record that is a committed correction.
    corrections: Vec<(usize, String)>,
    postings: HashMap<Term, Vec<Posting>>,
    detail_terms: usize,
}

/// The posting lists that the latest consecutive small batches wrote, which are yet to be merged.
///
/// Forgetting them, as a restart does, costs only space and speed.
#[derive(Default)]
pub(crate) struct Unmerged {
    /// The revision of the position after the last of those batches.
    revision: u64,
    lists: HashMap<Term, Vec<Vec<Posting>>>,
    postings: usize,
}

impl Batch {
    /// Parses `blocks`, which come next after `base` and have a header and statuses. It stops
    /// early if the batch is full.
    pub(crate) fn parse(base: Position, blocks: &[Block]) -> Self {
        let mut batch = Self {
            unfinished: base.unfinished,
            base,
            blocks: Vec::new(),
            records: Vec::new(),
            known_at: Vec::new(),
            corrections: Vec::new(),
            postings: HashMap::default(),
            detail_terms: 0,
        };
        for block in blocks {
            batch.add_block(block);
            if batch.unfinished.is_some() {
                break;
            }
        }
        batch
    }

    fn add_block(&mut self, block: &Block) {
        let header = block.header.as_ref().expect("the indexer checks each block's header");
        let sealed_at = stamp::read(block).and_then(|it| i64::try_from(it.time_micros).ok());
        let entries = block::entries(block).iter().zip(block::statuses(block));
        let indexed = self.unfinished.take().map_or(0, |it| it.entries as usize);
        for (index, (entry, status)) in (0..).zip(entries).skip(indexed) {
            if self.detail_terms >= BATCH_TERMS_MAX {
                self.unfinished =
                    Some(UnfinishedBlock { hash: block::hash(header), entries: index });
                return;
            }
            let content = Content::read(entry, &self.base.namespace);
            for (group_index, event) in (0..).zip(content.events()) {
                let place = Record {
                    sequence: self.next_sequence(),
                    block: header.number,
                    index,
                    group_index,
                    tx_id: event.tx_id().into(),
                    event_id: event.group_id.is_some().then(|| event.id.clone()),
                    status: (*status).into(),
                    ..Record::default()
                };
                self.add_event(place, event, sealed_at);
            }
        }
        let value = [&self.next_sequence().to_be_bytes()[..], &block::hash(header)].concat();
        self.blocks.push(Row { key: keys::block(header.number), value });
    }

    /// Adds `event` at `place`, unless no SubChain could have written it. Such an imitation can only
    /// come from a Fabric-X orderer, which does not reserve the namespace.
    fn add_event(&mut self, place: Record, event: &Event, sealed_at: Option<i64>) {
        let Ok(json) = event.parse() else { return };
        let text = |field| json.get(field).and_then(Json::as_str).map(String::from);
        let time = |field| json.get(field).and_then(record::micros);
        let (Some(event_type), Some(recorded_at)) = (text("event_type"), time("timestamp")) else {
            return;
        };
        // Both texts become parts of keys, whose length the stores limit.
        let is_too_long = |text: &str| text.chars().count() > ENTITY_CHARS_MAX;
        if !event.json.ends_with(b"}") || is_too_long(&event.entity) || is_too_long(&event_type) {
            return;
        }
        let record = Record {
            entity: event.entity.clone(),
            event_type,
            submitted_by: text("submitted_by"),
            organisation: text("organisation"),
            occurred_at: time("occurred_at").unwrap_or(recorded_at),
            recorded_at,
            json: Some(event.json.clone()),
            is_void: event.is_void(),
            ..place
        };

        let mut terms = json.get("details").map(details::terms).unwrap_or_default();
        if record.is_committed() {
            terms.extend(link_terms(&record, &json));
            let corrects = event.correction.as_ref().map(|it| it.corrects.clone());
            self.corrections.extend(corrects.map(|id| (self.records.len(), id)));
        }
        self.detail_terms += terms.len();
        for (term, value) in terms.into_iter().chain(field_terms(&record)) {
            self.post(term, Posting::new(record.sequence, value));
        }
        // A signer chooses its own timestamp, and must not change what the chain had in the past.
        self.known_at.push(event.signed_at.and(sealed_at).unwrap_or(recorded_at));
        self.records.push(record);
    }

    fn next_sequence(&self) -> u64 {
        self.base.events + self.records.len() as u64
    }

    fn post(&mut self, term: Term, posting: Posting) {
        let postings = self.postings.entry(term).or_insert_with(|| vec![posting]);
        if postings.last() != Some(&posting) {
            postings.push(posting);
        }
    }

    pub(crate) fn records(&self) -> &[Record] {
        &self.records
    }

    /// Returns, for each record, the time from which a read with `as_of` sees it.
    pub(crate) fn known_at(&self) -> &[i64] {
        &self.known_at
    }

    /// Returns the entities whose earlier states [`Self::finish`] needs, in order.
    pub(crate) fn entities(&self) -> Vec<&str> {
        record::entities(&self.records)
    }

    /// Returns the records, with the index and the `corrects` of each committed correction. The
    /// caller gives those records their originals before [`Self::finish`].
    pub(crate) fn corrections(&mut self) -> (&mut [Record], &[(usize, String)]) {
        (&mut self.records, &self.corrections)
    }

    /// Returns the key of the batch's row in the timeline, unless it has no events.
    pub(crate) fn timeline_key(&self) -> Option<Vec<u8>> {
        self.known_at.iter().min().copied().map(keys::timeline)
    }

    /// Completes the batch as one write, which moves the position to `revision`.
    ///
    /// `states` are those of the batch's entities before it. The write also deletes the rows with
    /// the keys `deleted`, and adds the rows `inserted`.
    pub(crate) fn finish(
        mut self,
        mut states: HashMap<String, State>,
        (mut deleted, mut inserted): (Vec<Vec<u8>>, Vec<Row>),
        unmerged: &mut Unmerged,
        revision: u64,
    ) -> Write {
        let (events, unfinished) = (self.next_sequence(), self.unfinished);
        let mut records = std::mem::take(&mut self.records);
        for (at, record) in records.iter_mut().enumerate() {
            let (sequence, before) = (record.sequence, states.get(&record.entity).copied());
            let after = entity::fold(before, sequence, Status(record.status));
            if let Some(state) = after.filter(|state| state.latest == sequence) {
                states.insert(record.entity.clone(), state);
                record.version = Some(state.version.0);
                let step = Step {
                    sequence,
                    known_at: self.known_at[at],
                    version: state.version.0,
                    id_hash: entity::id_hash(record.id()),
                    place: record.place.unwrap_or(sequence),
                    is_void: record.is_void,
                };
                self.post(Term::entity(&record.entity, true), step.posting());
            }
        }

        let timeline =
            self.timeline_key().map(|key| Row { key, value: events.to_be_bytes().into() });
        let height = self.base.height + self.blocks.len() as u64;
        inserted.extend(self.blocks.into_iter().chain(timeline));
        let is_small = records.len() < SMALL_BATCH_EVENTS;
        if unmerged.revision != self.base.revision {
            *unmerged = Unmerged::default();
        } else if !is_small || unmerged.postings >= MERGE_POSTINGS {
            std::mem::take(unmerged).merge(&mut deleted, &mut inserted);
        }
        unmerged.revision = revision;
        for (term, all) in self.postings {
            inserted.extend(postings::by_window(&all).map(|list| postings::encode(&term, list)));
            if is_small {
                unmerged.postings += all.len();
                let lists = postings::by_window(&all).map(Vec::from);
                unmerged.lists.entry(term).or_default().extend(lists);
            }
        }
        // A B-tree takes sorted keys with fewer page accesses.
        inserted.sort_unstable_by(|a, b| a.key.cmp(&b.key));

        let rows = (self.base.rows + inserted.len() as u64).saturating_sub(deleted.len() as u64);
        let position = Position { revision, height, unfinished, events, rows, ..self.base.clone() };
        Write { base: self.base, position, records, deleted, inserted }
    }
}

/// Returns the terms by which a lineage finds the committed `event`, from either end of its links.
fn link_terms(record: &Record, event: &Json) -> Vec<(Term, i64)> {
    let inputs =
        inputs_of(event).filter(|id| !record.is_void && record::is_link(id, &record.entity));
    let mut terms = Vec::from_iter(inputs.map(|id| (Term::input(id), 0)));
    if !terms.is_empty() {
        terms.push((Term::made(&record.entity), 0));
    }
    terms
}

/// Returns the terms of everything but an event's details, its inputs, and the state that it gives
/// its entity.
fn field_terms(record: &Record) -> Vec<(Term, i64)> {
    let mut terms = Vec::with_capacity(9);
    terms.push((Term::event_type(&record.event_type), 0));
    terms.extend(record.submitted_by.iter().map(|name| (Term::submitter(name), 0)));
    terms.extend(record.organisation.iter().map(|name| (Term::organisation(name), 0)));
    for (time, at) in [(Time::Occurred, record.occurred_at), (Time::Recorded, record.recorded_at)] {
        terms.extend([(Term::any_day(time), at), (Term::day(time, at.div_euclid(DAY_MICROS)), at)]);
    }
    if Status(record.status) != Status::COMMITTED {
        terms.extend([(Term::uncommitted(), 0), (Term::entity(&record.entity, false), 0)]);
    }
    terms
}

impl Unmerged {
    /// Replaces each term's lists in each window by one list.
    fn merge(self, deleted: &mut Vec<Vec<u8>>, inserted: &mut Vec<Row>) {
        for (term, lists) in self.lists {
            let mut by_window = BTreeMap::<u64, Vec<Vec<Posting>>>::new();
            for list in lists {
                by_window.entry(list[0].sequence / postings::WINDOW).or_default().push(list);
            }
            for lists in by_window.into_values().filter(|lists| lists.len() >= MERGE_ROWS_MIN) {
                deleted.extend(lists.iter().map(|list| term.key(list[0].sequence)));
                inserted.push(postings::encode(&term, &lists.concat()));
            }
        }
    }
}
