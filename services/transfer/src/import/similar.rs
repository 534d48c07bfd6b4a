//! Recognising a file that was imported before and has changed in most of its rows, as when it has
//! gained a column or a spreadsheet has turned `007` into `7`. Its rows then have new ids.
//!
//! A sample of the new rows is compared with their entities' events. That cannot find an entity
//! whose own id has lost its zeros, and a key with only the scope `events` may not do it. So the
//! chain is also asked for the ids that the rows would have had before such a change.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use selvage_client::rest::Status;
use selvage_event::{json::Json, limits::DEPTH_MAX};

use super::{Import, compare::Overlap, staged::Staged};
use crate::{
    Error,
    read::{
        identity::{Gist, ID_PREFIX, Release, event_id},
        stored_row,
    },
};

/// How many new rows are compared.
const SAMPLE_ROWS: usize = 64;
/// How many of a row's last values are left out or padded, and with how many zeros at most.
const PROBED_VALUES_MAX: usize = 12;
const PROBED_ZEROS_MAX: usize = 6;
/// Among how many equal rows an event is looked for, to learn whether it is of the same batch.
const EQUAL_ROWS_MAX: u64 = 8;

/// The new rows with the lowest ids. Ids are hashes, so these are spread over the file.
#[derive(Default)]
pub(super) struct Sample(BTreeMap<String, Staged>);

impl Sample {
    pub(super) fn offer(&mut self, row: &Staged) {
        let is_full = self.0.len() == SAMPLE_ROWS;
        if !is_full || self.0.last_key_value().is_some_and(|(last, _)| row.id < *last) {
            self.0.insert(row.id.clone(), row.clone());
            if is_full {
                self.0.pop_last();
            }
        }
    }
}

/// The line of a row, and the id of an earlier event that it resembles.
pub(super) type Match = (u64, String);

/// If most of the file's rows are new and resemble earlier imported events: the first that does.
/// An event that a known row accounts for, or that another row resembles, does not count again.
pub(super) async fn find(import: &Import<'_>, overlap: &Overlap) -> Result<Option<Match>, Error> {
    let (new, sampled) = (overlap.rows - overlap.known, overlap.sample.0.len() as u64);
    let is_most = |matches: usize| 2 * matches as u64 * new > overlap.rows * sampled;
    if !is_most(sampled as usize) {
        return Ok(None);
    }
    let mut entities: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for row in overlap.sample.0.values() {
        let likeness = Likeness::of(&row.request);
        entities.entry(row.names().entity_id).or_default().push((row, likeness));
    }
    let mut matches: HashMap<String, u64> = HashMap::new();
    for (entity, unmatched) in &mut entities {
        let compare = |event: &str| {
            let stored = (!unmatched.is_empty()).then(|| stored_row(event, import.chain.name()));
            let Some(stored) = stored.flatten().map(|row| Staged::new(0, row)) else {
                return Ok(());
            };
            let likeness = Likeness::of(&stored.request);
            if let Some(place) = unmatched.iter().position(|(_, it)| it.resembles(&likeness))
                && is_of_batch(&stored, import.batch)
                && overlap.claimed.get(&[stored.id.as_bytes()])? == 0
            {
                matches.insert(stored.id, unmatched.swap_remove(place).0.line);
            }
            Ok(())
        };
        if !import.trace(entity, compare).await? {
            break;
        }
    }

    let rows = entities.values().flatten().map(|(row, _)| row);
    let probes: Vec<_> = rows.flat_map(|row| earlier_ids(row, import.batch)).collect();
    let outcomes = import.outcomes(probes.iter().map(|(_, id)| &**id)).await?;
    for ((line, id), outcome) in probes.into_iter().zip(outcomes) {
        if outcome.is_some_and(|it| it.status != Status::Rejected)
            && overlap.claimed.get(&[id.as_bytes()])? == 0
            && !matches.values().any(|matched| *matched == line)
        {
            matches.entry(id).or_insert(line);
        }
    }
    let is_most = is_most(matches.len());
    Ok(matches.into_iter().map(|(id, line)| (line, id)).min().filter(|_| is_most))
}

/// Whether an import gave an event its id. A batch's name sets it apart from every other import.
fn is_of_batch(stored: &Staged, batch: &str) -> bool {
    let is_source = |digest| (0..EQUAL_ROWS_MAX).any(|it| event_id(digest, it, batch) == stored.id);
    stored.id.starts_with(ID_PREFIX)
        && (batch.is_empty() || stored.digests().into_iter().any(is_source))
}

/// What two events of one entity are compared in.
#[derive(Default)]
struct Likeness {
    kind: String,
    time: Option<Timestamp>,
    /// Without zeros in front.
    values: HashMap<String, String>,
}

impl Likeness {
    fn of(request: &str) -> Self {
        let Ok(event) = Json::parse(request, DEPTH_MAX + 1) else { return Self::default() };
        let time = event.get("occurred_at").and_then(|time| match time.as_str() {
            Some(text) => text.parse().ok(),
            None => Timestamp::from_microsecond((time.as_f64()? * 1e6).round() as i64).ok(),
        });
        let values = Gist::of(&event, Release::First).0.into_iter();
        Self {
            kind: event.get("event_type").and_then(Json::as_str).unwrap_or_default().into(),
            time,
            values: values.map(|(name, it)| (name, it.trim_start_matches('0').into())).collect(),
        }
    }

    /// Where a time is missing, as in daily counts, the values that both have must agree instead.
    fn resembles(&self, other: &Self) -> bool {
        let agrees = |(name, value)| other.values.get(name).is_none_or(|it| it == value);
        self.kind == other.kind
            && match self.time.zip(other.time) {
                Some((one, other)) => one == other,
                None => self.values.iter().all(agrees),
            }
    }
}

/// The ids that a row would have without one or several of its details, or with zeros in front of
/// one or all of its whole numbers.
fn earlier_ids(row: &Staged, batch: &str) -> Vec<Match> {
    let Ok(event) = Json::parse(&row.request, DEPTH_MAX + 1) else { return Vec::new() };
    let mut digests = Vec::new();
    let mut gists = vec![Gist::of(&event, Release::Current).0, Gist::of(&event, Release::First).0];
    gists.dedup();
    for parts in gists {
        let places = (0..parts.len()).rev().take(PROBED_VALUES_MAX);
        let is_whole = |at: &usize| parts[*at].1.bytes().all(|byte| byte.is_ascii_digit());
        let mut probe = |change: &dyn Fn(&mut Gist)| {
            let mut changed = Gist(parts.clone());
            change(&mut changed);
            digests.push(changed.digest());
        };
        for at in places.clone() {
            probe(&|Gist(parts)| drop(parts.remove(at)));
            probe(&|Gist(parts)| parts.truncate(at));
        }
        for zeros in 1..=PROBED_ZEROS_MAX {
            let whole = || places.clone().filter(is_whole);
            for at in whole() {
                probe(&|Gist(parts)| parts[at].1.insert_str(0, &"0".repeat(zeros)));
            }
            probe(&|Gist(parts)| {
                whole().for_each(|at| parts[at].1.insert_str(0, &"0".repeat(zeros)))
            });
        }
    }
    digests.sort_unstable();
    digests.dedup();
    digests.into_iter().map(|it| (row.line, event_id(&hex::encode(it), 0, batch))).collect()
}
