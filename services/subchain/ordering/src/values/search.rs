//! Finding the erasable values that meet a search's conditions, in a window of blocks. It performs
//! blocking I/O.

use std::{collections::BTreeSet, ops::Range, time::Duration};

use selvage_event::condition::{Condition, Matches};
use tokio::time::Instant;

use super::{
    Files, ValueStore,
    outline::{self, Outline, outlines, wanted_terms},
    record::name_key,
};
use crate::Error;

/// How many blocks are taken from the index of names at a time.
const STEP_BLOCKS: u64 = 1024;

/// A search among the erasable values of some blocks.
#[derive(Clone, Debug)]
pub struct ValueSearch {
    /// The conditions, each of which is evaluated by itself.
    pub conditions: Vec<Condition>,
    /// If there are any, the values of other entities may be left out.
    pub entities: Vec<String>,
    /// The blocks to search.
    pub blocks: Range<u64>,
    /// Whether the search starts at the last of them.
    pub is_descending: bool,
    /// The search stops after the block in which it passes this many matches.
    pub matches_max: usize,
    /// It also stops after this time, but not before it has made progress.
    pub time_limit: Duration,
}

/// What a [`ValueSearch`] has found.
#[derive(Clone, Debug)]
pub struct ValueMatches {
    /// For each condition, the values that meet it.
    pub matches: Vec<Matches>,
    /// The blocks that were searched.
    pub blocks: Range<u64>,
    /// Why those are not all that were asked for.
    pub stopped_by: Option<SearchLimit>,
}

/// A limit of a [`ValueSearch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchLimit {
    /// The number of matches.
    Matches,
    /// The time.
    Time,
}

/// A condition on a detail that has erasable values, and what has been found for it.
struct Wanted<'a> {
    /// The condition's place in the search.
    place: usize,
    condition: &'a Condition,
    terms: Option<Vec<u32>>,
    keys: Vec<u128>,
    blocks: Vec<u64>,
}

impl Wanted<'_> {
    fn may_match(&self, outline: &Outline) -> bool {
        let has_term = |terms: &Vec<u32>| outline.terms.iter().any(|it| terms.contains(it));
        outline.name == self.condition.path[0] && self.terms.as_ref().is_none_or(has_term)
    }
}

impl ValueStore {
    /// Runs `search`, in only the blocks `among` if those are given. Returns `None` if no condition
    /// names a detail that has ever been erasable.
    pub(crate) fn search(
        &self,
        search: &ValueSearch,
        among: impl FnOnce() -> Result<Option<BTreeSet<u64>>, Error>,
    ) -> Result<Option<ValueMatches>, Error> {
        let (deadline, mut wanted) = (Instant::now() + search.time_limit, Vec::new());
        for (place, condition) in search.conditions.iter().enumerate() {
            if !self.blocks_with(name_key(&condition.path[0]), 0, 1)?.is_empty() {
                let (terms, keys, blocks) = (wanted_terms(condition), Vec::new(), Vec::new());
                wanted.push(Wanted { place, condition, terms, keys, blocks });
            }
        }
        let Some(files) = self.files.get().filter(|_| !wanted.is_empty()) else { return Ok(None) };
        let (among, has, all) = (among()?, self.blocks(), search.blocks.clone());
        let mut left = all.start.max(has.start)..all.end.min(has.end);
        let mut stopped_by = None;
        // Notes that the search has got past `done`, and returns whether it ends there.
        let mut advance = |left: &mut Range<u64>, done: Range<u64>, wanted: &[Wanted]| {
            *left = if search.is_descending { left.start..done.start } else { done.end..left.end };
            if wanted.iter().map(|it| it.keys.len()).sum::<usize>() > search.matches_max {
                stopped_by = Some(SearchLimit::Matches);
            } else if Instant::now() > deadline {
                stopped_by = Some(SearchLimit::Time);
            }
            stopped_by.is_some()
        };
        'search: while !left.is_empty() {
            let (step, mut blocks) =
                self.candidates(files, &wanted, &left, search, among.as_ref())?;
            while let Some(block) =
                if search.is_descending { blocks.pop_last() } else { blocks.pop_first() }
            {
                self.search_block(block, &mut wanted)?;
                if advance(&mut left, block..block + 1, &wanted) {
                    break 'search;
                }
            }
            if advance(&mut left, step, &wanted) {
                break;
            }
        }
        let mut matches = vec![Matches::default(); search.conditions.len()];
        for Wanted { place, keys, blocks, .. } in wanted {
            matches[place] = Matches::new(keys, blocks);
        }
        let blocks = match search.is_descending {
            _ if left.is_empty() => all,
            true => left.end..all.end,
            false => all.start..left.start,
        };
        Ok(Some(ValueMatches {
            matches,
            blocks,
            stopped_by: stopped_by.filter(|_| !left.is_empty()),
        }))
    }

    /// Returns the next few of the blocks `left`, and those among them that may have a match.
    fn candidates(
        &self,
        files: &Files,
        wanted: &[Wanted],
        left: &Range<u64>,
        search: &ValueSearch,
        among: Option<&BTreeSet<u64>>,
    ) -> Result<(Range<u64>, BTreeSet<u64>), Error> {
        let terms = files.terms.read();
        let next = if search.is_descending { left.end - 1 } else { left.start };
        let span = terms.span(next);
        let step = span.clone().unwrap_or_else(|| {
            terms.end().max(next.saturating_sub(STEP_BLOCKS))..next + STEP_BLOCKS
        });
        let (step, mut blocks) =
            (step.start.max(left.start)..step.end.min(left.end), BTreeSet::new());
        if among.is_some_and(|among| among.range(step.clone()).next().is_none()) {
            return Ok((step, blocks));
        }
        for it in wanted {
            if let Some(exact) = it.terms.as_ref().filter(|_| span.is_some()) {
                for term in exact {
                    blocks.extend(terms.blocks(*term, next)?);
                }
                continue;
            }
            let (key, mut start) = (name_key(&it.condition.path[0]), step.start);
            while start < step.end {
                let found = self.blocks_with(key, start, STEP_BLOCKS as usize)?;
                start = found.last().map_or(step.end, |last| last + 1);
                blocks.extend(found);
            }
        }
        blocks.retain(|it| step.contains(it) && among.is_none_or(|among| among.contains(it)));
        Ok((step, blocks))
    }

    /// Adds the matches in `block`. It reads the archive only if an outline may match.
    fn search_block(&self, block: u64, wanted: &mut [Wanted]) -> Result<(), Error> {
        let mut record = self.record(block)?;
        if outlines(&record).any(|outline| wanted.iter().any(|it| it.may_match(&outline))) {
            record = self.whole(record)?;
        }
        for value in &record.values {
            let mut named =
                wanted.iter_mut().filter(|it| it.condition.path[0] == value.name).peekable();
            let Some(json) = named.peek().and_then(|_| outline::parse(value)) else { continue };
            for it in named.filter(|it| it.condition.holds_for(&json)) {
                it.keys.push(Matches::key(&value.digest));
                it.blocks.push(block);
            }
        }
        Ok(())
    }
}
