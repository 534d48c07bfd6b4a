//! Intersects posting lists, to list the events that may match a filter in the order of the search.
//!
//! The search visits one window of sequence numbers at each *step*. Step 0 is the first window in
//! the order of the search, so the same code serves both directions. Posting lists are read only
//! as far as needed, and a window is skipped as soon as one condition has no event in it.

use std::{
    collections::{BTreeSet, VecDeque},
    ops::Range,
};

use crate::{
    filter::Filter,
    keys,
    postings::{self, Lookup, Posting, WINDOW},
    reader,
    store::{Error, Order, Row, Snapshot},
};

/// How many rows of each term the first read takes. Each later read takes four times as many.
const FIRST_ROWS: usize = 8;
/// The most rows that one read takes, over all terms, unless the terms are very many.
const READ_ROWS_MAX: usize = 256;
/// Once a condition is known to leave at most this many events, checking them is cheaper than
/// reading more of the other conditions' lists.
const FEW_EVENTS: usize = 256;
/// The lists of entity prefixes are not in chain order, so they must be read whole. If there are
/// more than this many, the prefixes are so common that checking events in order is cheaper.
const PREFIX_ROWS_MAX: usize = 16 * PREFIX_READ_ROWS;
const PREFIX_READ_ROWS: usize = 1024;
/// How many blocks or windows with matching erasable values are read at a time.
const READ_PLACES: usize = 128;

/// The events that may match a filter.
pub(crate) struct Candidates {
    range: ScanRange,
    /// The next step to visit.
    step: u64,
    /// A candidate is listed by at least one source of every group.
    groups: Vec<Vec<PostingCursor>>,
    /// Candidates from the steps already visited, which the caller has not yet taken.
    found: VecDeque<u64>,
    rows_per_read: usize,
}

/// The sequence numbers that a search covers, and its direction.
struct ScanRange {
    sequences: Range<u64>,
    order: Order,
}

/// The postings of one lookup, as far as they have been read.
struct PostingCursor {
    /// The lookup and the keys of its rows that are yet to be read. `None` once all are read.
    unread: Option<(Lookup, Range<Vec<u8>>)>,
    /// All rows of the steps before this one have been read.
    complete_before: u64,
    /// For each row in the order of the search, its step and its events' offsets in their window.
    lists: VecDeque<(u64, Vec<u16>)>,
}

impl Candidates {
    /// Prepares to list the candidates for `filter` among `sequences`.
    pub(crate) async fn new(
        snapshot: &Snapshot,
        filter: &Filter,
        sequences: Range<u64>,
        order: Order,
    ) -> Result<Self, Error> {
        let source = |lookup: Lookup| {
            let keys = lookup.term.keys(sequences.start / WINDOW * WINDOW..sequences.end);
            PostingCursor {
                unread: Some((lookup, keys)),
                complete_before: 0,
                lists: VecDeque::new(),
            }
        };
        let (range, mut groups) = (ScanRange { sequences: sequences.clone(), order }, Vec::new());
        for lookups in filter.lookups() {
            let mut group = Vec::new();
            for lookup in lookups {
                group.push(match lookup.digests.as_ref().and_then(|it| it.blocks()) {
                    Some(blocks) => range.read_blocks(snapshot, &lookup, blocks).await?,
                    None => source(lookup),
                });
            }
            groups.push(group);
        }
        // Exact ids have shorter lists than any prefix of theirs.
        if filter.entity_prefixes.is_some() && filter.entity_ids.is_empty() {
            let source = range.read_prefixes(snapshot, filter.prefix_keys()).await?;
            groups.extend(source.map(|source| vec![source]));
        }
        Ok(Self { range, step: 0, groups, found: VecDeque::new(), rows_per_read: FIRST_ROWS })
    }

    /// Returns the next `count` candidates, or fewer if there are no more.
    pub(crate) async fn take(
        &mut self,
        snapshot: &Snapshot,
        count: usize,
    ) -> Result<Vec<u64>, Error> {
        while self.found.len() < count && self.step < self.range.steps() {
            let step = self.step;
            for source in self.groups.iter_mut().flatten() {
                while source.lists.pop_front_if(|(of, _)| *of < step).is_some() {}
            }
            let earliest =
                |group: &Vec<PostingCursor>| group.iter().map(PostingCursor::earliest_step).min();
            let next = self.groups.iter().filter_map(earliest).max().unwrap_or(step);
            if next > step {
                self.step = next;
            } else if self.groups.iter().flatten().any(|source| source.complete_before <= step) {
                self.read(snapshot).await?;
            } else {
                self.visit();
            }
        }
        Ok(self.found.drain(..count.min(self.found.len())).collect())
    }

    /// Reads more rows, in one round trip, for each source that may lack some of the current step.
    async fn read(&mut self, snapshot: &Snapshot) -> Result<(), Error> {
        let (range, step) = (&self.range, self.step);
        let mut sources: Vec<_> =
            self.groups.iter_mut().flatten().filter(|it| it.complete_before <= step).collect();
        let ranges = sources.iter_mut().map(|source| source.seek(range, step)).collect();
        let limit = self.rows_per_read.min(READ_ROWS_MAX / sources.len()).max(2);
        self.rows_per_read = READ_ROWS_MAX.min(4 * self.rows_per_read);
        let found = snapshot.scan(ranges, range.order, limit).await?;
        for (source, rows) in sources.into_iter().zip(found) {
            source.extend(range, &rows, rows.len() == limit)?;
        }

        let is_read =
            |group: &Vec<PostingCursor>| group.iter().all(|source| source.unread.is_none());
        let events = |group: &Vec<PostingCursor>| {
            group.iter().flat_map(|source| &source.lists).map(|list| list.1.len()).sum::<usize>()
        };
        if self.groups.iter().any(|group| is_read(group) && events(group) <= FEW_EVENTS) {
            self.groups.retain(is_read);
        }
        Ok(())
    }

    /// Finds the candidates of the current step, whose rows have all been read, and moves on.
    fn visit(&mut self) {
        const WORDS: usize = WINDOW as usize / 64;
        let mut common = [u64::MAX; WORDS];
        for group in &self.groups {
            let mut listed = [0_u64; WORDS];
            for source in group {
                let lists = source.lists.iter().take_while(|(step, _)| *step == self.step);
                for offset in lists.flat_map(|(_, offsets)| offsets) {
                    listed[usize::from(offset / 64)] |= 1 << (offset % 64);
                }
            }
            common.iter_mut().zip(listed).for_each(|(common, listed)| *common &= listed);
        }
        let start = self.range.window_start(self.step);
        let words = common.into_iter().enumerate().filter(|(_, bits)| *bits != 0);
        let sequences = words.flat_map(|(word, bits)| {
            let set = (0..64_u64).filter(move |bit| (bits >> bit) & 1 == 1);
            set.map(move |bit| start + 64 * word as u64 + bit)
        });
        let sequences = sequences.filter(|sequence| self.range.sequences.contains(sequence));
        match self.range.order {
            Order::Ascending => self.found.extend(sequences),
            Order::Descending => self.found.extend(sequences.rev()),
        }
        self.step += 1;
    }
}

impl ScanRange {
    fn windows(&self) -> Range<u64> {
        self.sequences.start / WINDOW..self.sequences.end.div_ceil(WINDOW)
    }

    fn steps(&self) -> u64 {
        if self.sequences.is_empty() { 0 } else { self.windows().end - self.windows().start }
    }

    /// Returns the first sequence number of the window that `step` visits.
    fn window_start(&self, step: u64) -> u64 {
        match self.order {
            Order::Ascending => (self.windows().start + step) * WINDOW,
            Order::Descending => (self.windows().end - 1 - step) * WINDOW,
        }
    }

    /// Returns the step that visits `sequence`, unless the search does not cover its window.
    fn step_of(&self, sequence: u64) -> Option<u64> {
        let (windows, window) = (self.windows(), sequence / WINDOW);
        windows.contains(&window).then(|| match self.order {
            Order::Ascending => window - windows.start,
            Order::Descending => windows.end - 1 - window,
        })
    }

    /// Reads the postings of `lookup` in only the windows of `blocks`. Every event with an erasable
    /// detail has the same term, so the whole list is far longer than what matches.
    async fn read_blocks(
        &self,
        snapshot: &Snapshot,
        lookup: &Lookup,
        blocks: &[u64],
    ) -> Result<PostingCursor, Error> {
        let (mut steps, mut lists) = (BTreeSet::new(), VecDeque::new());
        for blocks in blocks.chunks(READ_PLACES) {
            for Range { start, end } in reader::sequences(snapshot, blocks).await? {
                let windows = start / WINDOW..end.div_ceil(WINDOW);
                steps.extend(windows.filter_map(|window| self.step_of(window * WINDOW)));
            }
        }
        for steps in Vec::from_iter(steps).chunks(READ_PLACES) {
            let starts = steps.iter().map(|step| self.window_start(*step));
            let ranges = starts.map(|start| lookup.term.keys(start..start + WINDOW)).collect();
            let found = snapshot.scan(ranges, Order::Ascending, WINDOW as usize).await?;
            for (step, rows) in steps.iter().zip(found) {
                let mut offsets = Vec::new();
                for row in &rows {
                    let postings = postings::decode(row)?;
                    offsets.extend(
                        postings.iter().filter(|it| lookup.accepts(it.values[0])).map(offset),
                    );
                }
                lists.push_back((*step, offsets));
            }
        }
        Ok(PostingCursor { unread: None, complete_before: u64::MAX, lists })
    }

    /// Reads all posting lists in `ranges` into one source, unless there are too many of them.
    async fn read_prefixes(
        &self,
        snapshot: &Snapshot,
        mut ranges: Vec<Range<Vec<u8>>>,
    ) -> Result<Option<PostingCursor>, Error> {
        let (mut lists, mut rows_read) = (Vec::new(), 0);
        while let Some(range) = ranges.pop() {
            if rows_read >= PREFIX_ROWS_MAX {
                return Ok(None);
            }
            let rows = snapshot.scan_one(range.clone(), Order::Ascending, PREFIX_READ_ROWS).await?;
            let last = rows.get(PREFIX_READ_ROWS - 1);
            ranges.extend(last.map(|last| keys::successor(&last.key)..range.end));
            rows_read += rows.len();
            for row in &rows {
                let postings = postings::decode(row)?;
                let step = self.step_of(postings[0].sequence);
                lists.extend(step.map(|step| (step, postings.iter().map(offset).collect())));
            }
        }
        lists.sort_unstable_by_key(|(step, _)| *step);
        Ok(Some(PostingCursor { unread: None, complete_before: u64::MAX, lists: lists.into() }))
    }
}

impl PostingCursor {
    /// Returns the first step at which this source may list an event.
    fn earliest_step(&self) -> u64 {
        self.lists.front().map_or(u64::MAX, |(step, _)| *step).min(self.complete_before)
    }

    /// Skips the rows of the steps before `step`, and returns the keys that are left to read.
    fn seek(&mut self, range: &ScanRange, step: u64) -> Range<Vec<u8>> {
        let (lookup, keys) = self.unread.as_mut().expect("an incomplete source has unread rows");
        let start = range.window_start(step);
        let window = lookup.term.keys(start..start + WINDOW);
        match range.order {
            Order::Ascending => keys.start = window.start.max(keys.start.clone()),
            Order::Descending => keys.end = window.end.min(keys.end.clone()),
        }
        keys.clone()
    }

    /// Takes the rows that a read of [`Self::seek`]'s keys gave.
    fn extend(&mut self, range: &ScanRange, rows: &[Row], has_more: bool) -> Result<(), Error> {
        let (lookup, keys) = self.unread.as_mut().expect("an incomplete source has unread rows");
        for row in rows {
            let postings = postings::decode(row)?;
            let step = range.step_of(postings[0].sequence);
            let step = step.ok_or_else(|| Error::unusable("a posting list has a malformed key"))?;
            let wanted = postings.iter().filter(|it| lookup.accepts(it.values[0]));
            let offsets: Vec<u16> = wanted.map(offset).collect();
            if !offsets.is_empty() {
                self.lists.push_back((step, offsets));
            }
            self.complete_before = step;
        }
        match (rows.last().filter(|_| has_more), range.order) {
            (Some(last), Order::Ascending) => keys.start = keys::successor(&last.key),
            (Some(last), Order::Descending) => keys.end = last.key.clone(),
            (None, _) => (self.unread, self.complete_before) = (None, u64::MAX),
        }
        Ok(())
    }
}

fn offset(posting: &Posting) -> u16 {
    (posting.sequence % WINDOW) as u16
}
