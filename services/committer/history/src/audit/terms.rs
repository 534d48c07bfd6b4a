//! Compares an index's posting lists, counts and blocks with those of the reference.

use std::future::ready;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use selvage_state::audit::{Difference, DifferenceKind, Dump, join, quote};

use super::reference;
use crate::{
    keys, postings,
    store::{Error, Row, Snapshot, dump},
};

/// The part of a row that does not depend on where batches ended.
#[derive(PartialEq)]
enum Content {
    /// The values of one event's postings under one term.
    Postings(Vec<[i64; 4]>),
    /// The whole value of a row that is not a posting list, or is a damaged one.
    Bytes(Vec<u8>),
}

/// Reports each difference in the rows, apart from the timeline and the checkpoints. The index has
/// `height` whole blocks.
pub(super) async fn compare(
    dump: &Dump,
    reference: &Snapshot,
    height: u64,
    report: &mut impl FnMut(Difference),
) -> Result<(), Error> {
    // The reference takes the indexed part of an unfinished block for a whole block. Its rows also
    // include its position.
    let unfinished = keys::block(height);
    let is_compared = move |row: &Row| {
        ready(!row.key.starts_with(b"T") && row.key != b"P" && row.key != unfinished)
    };
    let visit = |key: Vec<u8>, expected: Option<Content>, found: Option<Content>| {
        let kind = match (&expected, &found) {
            _ if expected == found => return,
            (Some(_), Some(_)) => DifferenceKind::Changed("it has another value".into()),
            (Some(_), None) => DifferenceKind::Missing,
            (None, _) => DifferenceKind::Extra,
        };
        let row = describe(&key, matches!(expected.or(found), Some(Content::Postings(_))));
        report(Difference { table: dump::TERMS_TABLE.into(), row, kind });
    };
    let expected = contents(reference::rows(reference).try_filter(is_compared));
    join(expected, contents(dump::rows(dump, dump::Rows::Others)), visit).await.map(drop)
}

fn contents(
    rows: impl Stream<Item = Result<Row, Error>>,
) -> impl Stream<Item = Result<(Vec<u8>, Content), Error>> {
    rows.map_ok(|row| stream::iter(split(row)).map(Ok)).try_flatten()
}

/// Splits a posting list into an item for each event, under the key of a list that starts there.
fn split(row: Row) -> Vec<(Vec<u8>, Content)> {
    let is_list = !matches!(row.key.first(), Some(b'B' | b'C' | b'R'));
    let list = is_list.then(|| postings::decode(&row).ok()).flatten();
    // A search seeks by key, so a list counts only under the key of its first event.
    let Some(list) = list.filter(|list| row.key.ends_with(&list[0].sequence.to_be_bytes())) else {
        return vec![(row.key, Content::Bytes(row.value))];
    };
    let term = &row.key[..row.key.len() - size_of::<u64>()];
    let items = list.chunk_by(|a, b| a.sequence == b.sequence).map(|postings| {
        let mut values = Vec::from_iter(postings.iter().map(|posting| posting.values));
        values.sort_unstable();
        ([term, &postings[0].sequence.to_be_bytes()].concat(), Content::Postings(values))
    });
    items.collect()
}

fn describe(key: &[u8], is_posting: bool) -> String {
    match (key.split_last_chunk(), keys::parse_count(key)) {
        (Some((term, sequence)), _) if is_posting => {
            format!("event {} under the term {}", u64::from_be_bytes(*sequence), quote(term))
        }
        (Some((b"B", number)), _) => format!("block {}", u64::from_be_bytes(*number)),
        (Some((b"R", event)), _) => {
            format!("the correction of event {}", u64::from_be_bytes(*event))
        }
        (_, Some((hour, status, event_type))) => {
            format!("the count of {event_type:?} with status {status} in hour {hour} since 1970")
        }
        _ => format!("the key {}", quote(key)),
    }
}
