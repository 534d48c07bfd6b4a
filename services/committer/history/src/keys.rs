//! The keys of the index's rows. The first byte of a key says what kind of row it is.
//!
//! Most rows are posting lists, whose key is a [`Term`] followed by the sequence number of the
//! list's first event. No term is a prefix of another, so a term's rows are adjacent and in chain
//! order. Changing anything here needs a new `FORMAT` in `store/types.rs`.

use std::ops::Range;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A longer text is replaced by its hash. A shorter one is kept, so that values which count
/// upwards are inserted next to each other in the store.
const INLINE_BYTES_MAX: usize = 40;
/// Ends a text of any length. No UTF-8 text contains this byte.
const END_OF_TEXT: u8 = 0xff;

/// Something that events can have in common, such as a type or the value of a detail.
///
/// Different values may share a term, because a search checks each event that it finds. Only the
/// terms of entities are exact.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Term(Vec<u8>);

/// The hash of a detail's path. Each key is hashed once, however many values lie below it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PathHash(u64);

/// One of an event's two times.
#[derive(Clone, Copy)]
pub(crate) enum Time {
    Occurred = 0,
    Recorded = 1,
}

impl PathHash {
    /// Returns the hash of this path extended by `key`.
    pub(crate) fn child(self, key: &str) -> Self {
        Self(xxh3_64_with_seed(key.as_bytes(), self.0))
    }
}

impl Term {
    /// Returns the term of an entity's committed events, or else of its other events. Each posting
    /// of the former is a [`Step`](crate::entity::Step).
    pub(crate) fn entity(id: &str, is_committed: bool) -> Self {
        Self::of_entity(if is_committed { b"E" } else { b"e" }, id)
    }

    /// Returns the term of the committed events that list the entity `id` in their inputs.
    pub(crate) fn input(id: &str) -> Self {
        Self::of_entity(b"i", id)
    }

    /// Returns the term of those committed events of the entity `id` that have inputs.
    pub(crate) fn made(id: &str) -> Self {
        Self::of_entity(b"m", id)
    }

    fn of_entity(kind: &[u8], id: &str) -> Self {
        Self([kind, id.as_bytes(), &[END_OF_TEXT]].concat())
    }

    /// Returns the term of the events that did not commit.
    pub(crate) fn uncommitted() -> Self {
        Self(b"c".into())
    }

    pub(crate) fn event_type(name: &str) -> Self {
        Self::of_text(b"y", name)
    }

    pub(crate) fn submitter(name: &str) -> Self {
        Self::of_text(b"s", name)
    }

    pub(crate) fn organisation(name: &str) -> Self {
        Self::of_text(b"o", name)
    }

    /// Returns the term of the events that have the value `text` at `path`.
    pub(crate) fn detail(path: PathHash, text: &str) -> Self {
        let mut start = [b'd'; 9];
        start[1..].copy_from_slice(&path.0.to_be_bytes());
        Self::of_text(&start, text)
    }

    /// Returns the term of the events that have a number at `path`. Postings hold the number's rank.
    pub(crate) fn numbers(path: PathHash) -> Self {
        Self([&b"n"[..], &path.0.to_be_bytes()].concat())
    }

    /// Returns the term of the events that have an erasable value at `path`. Postings hold the start
    /// of its digest, which is salted and so says nothing about the value.
    pub(crate) fn erasable(path: PathHash) -> Self {
        Self([&b"x"[..], &path.0.to_be_bytes()].concat())
    }

    /// Returns the term of the events that have too many distinct values at `path` to index.
    pub(crate) fn unindexed_values(path: PathHash) -> Self {
        Self([&b"v"[..], &path.0.to_be_bytes()].concat())
    }

    /// Returns the term of the events whose details have too many paths to index.
    pub(crate) fn unindexed_details() -> Self {
        Self(b"u".into())
    }

    /// Returns the term that every event has. Postings hold the event's `time`.
    pub(crate) fn any_day(time: Time) -> Self {
        Self(vec![b'a', time as u8])
    }

    /// Returns the term of the events whose `time` is on `day` since 1970. Postings hold that time.
    pub(crate) fn day(time: Time, day: i64) -> Self {
        Self([&[b't', time as u8][..], &day.to_be_bytes()].concat())
    }

    fn of_text(start: &[u8], text: &str) -> Self {
        Self(match text.len() {
            length @ ..=INLINE_BYTES_MAX => [start, &[length as u8], text.as_bytes()].concat(),
            _ => [start, &[u8::MAX], &xxh3_64(text.as_bytes()).to_be_bytes()].concat(),
        })
    }

    /// Returns the key of this term's posting list that starts with the event `sequence`.
    pub(crate) fn key(&self, sequence: u64) -> Vec<u8> {
        [&self.0[..], &sequence.to_be_bytes()].concat()
    }

    /// Returns the keys of this term's posting lists that start within `sequences`.
    pub(crate) fn keys(&self, sequences: Range<u64>) -> Range<Vec<u8>> {
        self.key(sequences.start)..self.key(sequences.end)
    }
}

/// Returns the keys of the posting lists of all entities whose id starts with `prefix`.
pub(crate) fn entity_prefix(prefix: &str, is_committed: bool) -> Range<Vec<u8>> {
    let Term(exact) = Term::entity(prefix, is_committed);
    exact[..exact.len() - 1].to_vec()..[&exact[..], &[u8::MAX]].concat()
}

/// Returns the key of the row that describes block `number`.
pub(crate) fn block(number: u64) -> Vec<u8> {
    [&b"B"[..], &number.to_be_bytes()].concat()
}

/// Returns the key of the row which says that the event `sequence` has been corrected. The row holds
/// the correction's sequence number and id.
pub(crate) fn corrected(sequence: u64) -> Vec<u8> {
    [&b"R"[..], &sequence.to_be_bytes()].concat()
}

/// Returns the key of the checkpoint that holds an entity's view just after its event `sequence`.
pub(crate) fn view(entity: &str, sequence: u64) -> Vec<u8> {
    Term::of_entity(b"V", entity).key(sequence)
}

/// Returns the arguments from which [`view`] made `key`.
pub(crate) fn parse_view(key: &[u8]) -> Option<(&str, u64)> {
    let (entity, sequence) = key.strip_prefix(b"V")?.split_last_chunk()?;
    let entity = str::from_utf8(entity.strip_suffix(&[END_OF_TEXT])?).ok()?;
    Some((entity, u64::from_be_bytes(*sequence)))
}

/// Returns the key of the timeline's row for the time `micros`. These keys sort by time.
///
/// The timeline has a row for each batch, under the earliest time at which the chain got one of the
/// batch's events. The row holds how many events the index had after that batch.
pub(crate) fn timeline(micros: i64) -> Vec<u8> {
    [&b"T"[..], &(micros ^ i64::MIN).to_be_bytes()].concat()
}

/// Returns the key of the row that counts the events of one type and status which occurred in `hour`
/// since 1970. These keys sort by hour.
pub(crate) fn count(hour: i64, status: u8, event_type: &str) -> Vec<u8> {
    [&b"C"[..], &(hour ^ i64::MIN).to_be_bytes(), &[status], event_type.as_bytes()].concat()
}

/// Returns the arguments from which [`count`] made `key`.
pub(crate) fn parse_count(key: &[u8]) -> Option<(i64, u8, String)> {
    let (hour, rest) = key.strip_prefix(b"C")?.split_first_chunk()?;
    let (status, event_type) = rest.split_first()?;
    Some((i64::from_be_bytes(*hour) ^ i64::MIN, *status, str::from_utf8(event_type).ok()?.into()))
}

/// Returns the least key that is greater than `key`.
pub(crate) fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}
