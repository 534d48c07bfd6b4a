//! Compares an index in PostgreSQL with the one that its chain gives.
//!
//! The indexer's own code builds a [`Reference`] in a scratch directory. Two correct indexes can
//! still have different rows, because a posting list and a row of the timeline end where a batch
//! happened to end. So lists are compared posting by posting, and the timeline is checked against
//! the events' times.

mod checkpoints;
mod reference;
mod terms;
mod timeline;

use prost::Message;
use selvage_proto::common::Block;
use selvage_state::audit::{Difference, DifferenceKind, Dump, join, quote};

pub use self::reference::Reference;
use crate::{
    record::Record,
    store::{Error, Position, dump},
};

/// How much of its chain an index says it holds.
#[derive(Clone, Debug)]
pub struct Extent(Position);

/// What a database has in place of an index.
#[derive(Debug)]
pub enum Found {
    /// The database has no index.
    Nothing,
    /// An index that can be compared.
    Index(Extent),
    /// An index whose position is so wrong that its rows cannot be compared.
    Unusable(Difference),
}

/// Reads how far the index in `dump` goes. It should index `namespace`.
pub async fn find(dump: &Dump, namespace: &str) -> Result<Found, Error> {
    let why = match dump::position(dump).await {
        Ok(None) => return Ok(Found::Nothing),
        Ok(Some(it)) if it.namespace == namespace => return Ok(Found::Index(Extent(it))),
        Ok(Some(it)) => format!("it indexes the namespace {:?}, not {namespace:?}", it.namespace),
        Err(Error::Unusable(why)) => why,
        Err(error) => return Err(error),
    };
    Ok(Found::Unusable(wrong_position(why)))
}

impl Extent {
    /// Returns how many blocks the index holds in full.
    pub fn height(&self) -> u64 {
        self.0.height
    }

    /// Gives `reference` as much of `block` as the index holds. The block has its statuses.
    pub async fn fill(&self, reference: &mut Reference, block: Block) -> Result<(), Error> {
        reference.add_within(block, &self.0).await
    }
}

/// Reports each way in which the index in `dump` differs from `reference`, which has been given the
/// chain's blocks for this `extent`. Returns the number of events in the index.
pub async fn compare(
    dump: &Dump,
    extent: &Extent,
    mut reference: Reference,
    report: &mut impl FnMut(Difference),
) -> Result<u64, Error> {
    let Extent(claimed) = extent;
    let (snapshot, times) = reference.finish().await?;
    let Position { height, events, .. } = snapshot.position;
    if claimed.height > height {
        report(wrong_position(format!("it has {} blocks, and the chain {height}", claimed.height)));
    } else if claimed.events != events {
        report(wrong_position(format!("it counts {} events, and not {events}", claimed.events)));
    }

    let visit = |sequence, expected: Option<Record>, found: Option<Option<Record>>| {
        let kind = match (&expected, &found) {
            (Some(expected), Some(Some(found))) => match changed_columns(expected, found) {
                Some(columns) => DifferenceKind::Changed(format!("it differs in {columns}")),
                None => return,
            },
            (Some(_), Some(None)) => DifferenceKind::Changed("it cannot be decoded".into()),
            (Some(_), None) => DifferenceKind::Missing,
            (None, _) => DifferenceKind::Extra,
        };
        let id = expected.or(found.flatten()).map(|it| it.event_id.unwrap_or(it.tx_id));
        let id = id.map_or_else(String::new, |id| format!(", id {}", quote(id.as_bytes())));
        let row = format!("event {sequence}{id}");
        report(Difference { table: dump::EVENTS_TABLE.into(), row, kind });
    };
    let found = join(reference::events(&snapshot), dump::events(dump), visit).await?;
    terms::compare(dump, &snapshot, claimed.height, report).await?;
    timeline::check(dump, times, events, report).await?;
    snapshot.close().await;
    checkpoints::check(dump, &reference, report).await?;
    reference.close().await;
    Ok(found)
}

/// Names the columns in which two records differ, or returns `None` if they are equal.
fn changed_columns(a: &Record, b: &Record) -> Option<String> {
    if a.encode_to_vec() == b.encode_to_vec() {
        return None;
    }
    let columns = [
        ("block", a.block != b.block),
        ("index", a.index != b.index),
        ("group_index", a.group_index != b.group_index),
        ("tx_id", a.tx_id != b.tx_id),
        ("event_id", a.event_id != b.event_id),
        ("status", a.status != b.status),
        ("version", a.version != b.version),
        ("entity", a.entity != b.entity),
        ("event_type", a.event_type != b.event_type),
        ("submitted_by", a.submitted_by != b.submitted_by),
        ("organisation", a.organisation != b.organisation),
        ("occurred_at", a.occurred_at != b.occurred_at),
        ("recorded_at", a.recorded_at != b.recorded_at),
        ("corrects", a.corrects != b.corrects),
        ("place", a.place != b.place),
        ("is_void", a.is_void != b.is_void),
        ("body", a.json != b.json),
    ];
    let names = Vec::from_iter(columns.into_iter().filter(|it| it.1).map(|(name, _)| name));
    Some(if names.is_empty() { "a column".into() } else { names.join(", ") })
}

fn wrong_position(why: String) -> Difference {
    let (table, row) = (dump::POSITION_TABLE.into(), "the position".into());
    Difference { table, row, kind: DifferenceKind::Changed(why) }
}
