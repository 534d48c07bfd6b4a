//! Recognises a file that was imported before and has since changed in most rows, for example
//! because it gained a column or a spreadsheet turned `007` into `7`. Such rows have new ids.
//!
//! A sample of the new rows is compared with the events of their entities. An API key with only the
//! scope `events` may not read those, so the chain is also probed for the ids that the rows would
//! have had before such a change.

mod likeness;
mod probes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use selvage_client::rest::Status;

use self::{
    likeness::Likeness,
    probes::{earlier_ids, paddings},
};
use super::{Import, compare::Overlap, staged::Staged};
use crate::{
    Error,
    read::{
        identity::{ID_PREFIX, event_id},
        stored_row,
    },
};

/// The number of new rows in the sample.
const SAMPLE_ROWS: usize = 64;
/// The most identical rows whose ids are tried, to find out whether a stored event belongs to the
/// same batch.
const EQUAL_ROWS_MAX: u64 = 8;

/// The new rows with the lowest ids. Ids are hashes, so this is a random sample of the file.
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

/// The line number of a row, and the id of an earlier event that it resembles.
pub(super) type Match = (u64, String);

/// Returns the first row that resembles a previously imported event, if most of the file's rows are
/// new and resemble such events. Each event counts at most once, and not at all if it is one of the
/// file's known rows.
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
    'entities: for (entity, unmatched) in &mut entities {
        for entity in [entity.clone()].into_iter().chain(paddings(entity)) {
            if unmatched.is_empty() {
                break;
            }
            let compare = |event: &str| {
                let stored =
                    (!unmatched.is_empty()).then(|| stored_row(event, import.chain.name()));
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
            if !import.trace(&entity, compare).await? {
                break 'entities;
            }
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

/// Returns whether a stored event came from an import with this `batch` name. If the name is empty,
/// any import counts.
fn is_of_batch(stored: &Staged, batch: &str) -> bool {
    let is_source = |digest| (0..EQUAL_ROWS_MAX).any(|it| event_id(digest, it, batch) == stored.id);
    stored.id.starts_with(ID_PREFIX)
        && (batch.is_empty() || stored.digests().into_iter().any(is_source))
}
