//! Posting lists, which name the events that have a term, and their stored form.
//!
//! A stored list starts with a byte that says how many values each posting has. Each posting then
//! follows as variable-length differences from the posting before it.

use std::ops::RangeInclusive;

use prost::encoding::{decode_varint, encode_varint};
use selvage_event::condition::Matches;

use crate::{
    keys::Term,
    store::{Error, Row},
};

/// Sequence numbers are divided into windows of this many events, and no stored list spans two
/// windows. That bounds a row's size, and lets a search seek to any event.
pub(crate) const WINDOW: u64 = 4096;
/// The range of a [`Lookup`] that accepts every posting.
const ANY_VALUE: RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// Says that the event `sequence` has a term. What `values` mean depends on the term.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Posting {
    pub(crate) sequence: u64,
    pub(crate) values: [i64; 4],
}

impl Posting {
    /// Returns a posting that has only its first value.
    pub(crate) fn new(sequence: u64, value: i64) -> Self {
        Self { sequence, values: [value, 0, 0, 0] }
    }
}

/// Selects the events that have `term`, and whose posting's first value is within `values`.
pub(crate) struct Lookup {
    pub(crate) term: Term,
    pub(crate) values: RangeInclusive<i64>,
    /// If this is set, that value must also be the prefix of one of these digests.
    pub(crate) digests: Option<Matches>,
}

impl Lookup {
    pub(crate) fn accepts(&self, value: i64) -> bool {
        self.values.contains(&value)
            && self.digests.as_ref().is_none_or(|it| it.has_prefix(value as u32))
    }
}

impl From<Term> for Lookup {
    fn from(term: Term) -> Self {
        Self { term, values: ANY_VALUE, digests: None }
    }
}

/// Splits `postings`, which are in chain order, into the lists that are stored as one row each.
pub(crate) fn by_window(postings: &[Posting]) -> impl Iterator<Item = &[Posting]> {
    postings.chunk_by(|a, b| a.sequence / WINDOW == b.sequence / WINDOW)
}

/// Encodes one of the lists that [`by_window`] gives.
pub(crate) fn encode(term: &Term, postings: &[Posting]) -> Row {
    let used = |it: &Posting| it.values.iter().rposition(|value| *value != 0);
    let width = postings.iter().filter_map(used).max().map_or(0, |last| last + 1);
    let first = postings[0].sequence;
    let (mut value, mut previous) =
        (vec![width as u8], Posting { sequence: first, values: [0; 4] });
    for posting in postings {
        encode_varint(posting.sequence - previous.sequence, &mut value);
        for (now, before) in posting.values.iter().zip(previous.values).take(width) {
            let step = now.wrapping_sub(before);
            // Zigzag encoding keeps small negative differences short.
            encode_varint(((step << 1) ^ (step >> 63)) as u64, &mut value);
        }
        previous = *posting;
    }
    Row { key: term.key(first), value }
}

/// Decodes a row that [`encode`] made. The result is never empty.
pub(crate) fn decode(row: &Row) -> Result<Vec<Posting>, Error> {
    let decode = || {
        let first = u64::from_be_bytes(*row.key.last_chunk()?);
        let (width, mut rest) = row.value.split_first()?;
        let (mut postings, mut posting) = (Vec::new(), Posting { sequence: first, values: [0; 4] });
        while postings.is_empty() || !rest.is_empty() {
            posting.sequence = posting.sequence.checked_add(decode_varint(&mut rest).ok()?)?;
            for value in posting.values.get_mut(..usize::from(*width))? {
                let zigzag = decode_varint(&mut rest).ok()?;
                *value = value.wrapping_add((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
            postings.push(posting);
        }
        (posting.sequence / WINDOW == first / WINDOW).then_some(postings)
    };
    decode().ok_or_else(|| Error::unusable("a posting list cannot be decoded"))
}
