//! Finds the event that each correction replaces, and the correction that has replaced an event.

use foldhash::{HashMap, HashSet};

use crate::{
    entity::{self, Step},
    keys, reader,
    record::Record,
    store::{Error, Order, Row, Snapshot},
};

/// An event's entity and its own id.
type Name = (String, String);

/// An event that may be corrected.
#[derive(Clone, Copy)]
struct Original {
    sequence: u64,
    place: u64,
}

/// Gives each correction among a batch's `records` its original and its place, and returns the rows
/// that mark the originals. The batch follows the chain's first `events` events.
///
/// `named` has the index and the `corrects` of each committed correction. As in
/// [`selvage_event::CorrectedOrder`], one whose original is unknown or already corrected opens a
/// place of its own.
pub(crate) async fn resolve(
    snapshot: &Snapshot,
    records: &mut [Record],
    named: &[(usize, String)],
    events: u64,
) -> Result<Vec<Row>, Error> {
    if named.is_empty() {
        return Ok(Vec::new());
    }
    let name = |record: &Record| (record.entity.clone(), record.id().to_owned());
    let wanted: HashMap<usize, Name> =
        named.iter().map(|(at, id)| (*at, (records[*at].entity.clone(), id.clone()))).collect();
    let mut earlier: HashSet<Name> = wanted.values().cloned().collect();
    for record in records.iter().filter(|it| it.is_committed()) {
        earlier.remove(&name(record));
    }
    let mut originals = find(snapshot, earlier, events).await?;
    let sequences = Vec::from_iter(originals.values().map(|it| it.sequence));
    let corrected = corrected_by(snapshot, &sequences, events).await?;
    originals.retain(|_, it| !corrected.contains_key(&it.sequence));

    let mut rows = Vec::new();
    for (at, record) in records.iter_mut().enumerate().filter(|(_, it)| it.is_committed()) {
        let sequence = record.sequence;
        if let Some(original) = wanted.get(&at).and_then(|name| originals.remove(name)) {
            (record.corrects, record.place) = (Some(original.sequence), Some(original.place));
            let value = [&sequence.to_be_bytes()[..], record.id().as_bytes()].concat();
            rows.push(Row { key: keys::corrected(original.sequence), value });
        }
        originals
            .insert(name(record), Original { sequence, place: record.place.unwrap_or(sequence) });
    }
    Ok(rows)
}

/// Looks for the committed events `names` among the chain's first `events` events.
///
/// There is no index by event id, because every event would pay for it. Instead an entity's postings
/// hold a hash of each id, and are read from the newest back to the wanted one.
async fn find(
    snapshot: &Snapshot,
    mut names: HashSet<Name>,
    events: u64,
) -> Result<HashMap<Name, Original>, Error> {
    let mut found = HashMap::default();
    // The first pass stops at the first posting with each hash. That may be another event's, so the
    // second pass tries all postings for the names that are left.
    for stops_early in [true, false] {
        let mut hashes = HashMap::<&str, HashSet<u32>>::default();
        for (entity, id) in &names {
            hashes.entry(entity).or_default().insert(entity::id_hash(id));
        }
        let (entities, mut hashes): (Vec<_>, Vec<_>) =
            hashes.into_iter().map(|(entity, hashes)| ((entity, events), hashes)).unzip();
        let mut places = HashMap::default();
        let visit = |at: usize, step: Step| {
            if hashes[at].contains(&step.id_hash) {
                places.insert(step.sequence, step.place);
                if stops_early {
                    hashes[at].remove(&step.id_hash);
                }
            }
            !hashes[at].is_empty()
        };
        reader::read_back(snapshot, &entities, 4, visit).await?;
        let sequences = Vec::from_iter(places.keys().copied());
        for (sequence, record) in reader::records(snapshot, sequences, false).await? {
            if let Some(name) = names.take(&(record.entity.clone(), record.id().to_owned())) {
                found.insert(name, Original { sequence, place: places[&sequence] });
            }
        }
    }
    Ok(found)
}

/// Returns the id of the correction of each of the events `sequences` that has one among the chain's
/// first `events` events. The result may also have other events.
pub(crate) async fn corrected_by(
    snapshot: &Snapshot,
    sequences: &[u64],
    events: u64,
) -> Result<HashMap<u64, String>, Error> {
    let (Some(&first), Some(&last)) = (sequences.iter().min(), sequences.iter().max()) else {
        return Ok(HashMap::default());
    };
    // Corrections are rare, so one short scan usually finds all of them.
    let (span, limit) = (keys::corrected(first)..keys::corrected(last + 1), sequences.len() + 1);
    let mut rows = snapshot.scan_one(span, Order::Ascending, limit).await?;
    if rows.len() == limit {
        let each = sequences.iter().map(|it| keys::corrected(*it)..keys::corrected(it + 1));
        let each = Vec::from_iter(each);
        rows = snapshot.scan(each, Order::Ascending, 1).await?.concat();
    }
    let mut found = HashMap::default();
    for row in &rows {
        let decoded = row.key.last_chunk().zip(row.value.split_first_chunk());
        let (original, (sequence, id)) = decoded.ok_or_else(malformed)?;
        if u64::from_be_bytes(*sequence) < events {
            let id = str::from_utf8(id).map_err(|_| malformed())?;
            found.insert(u64::from_be_bytes(*original), id.to_owned());
        }
    }
    Ok(found)
}

fn malformed() -> Error {
    Error::unusable("the row of a correction is malformed")
}
